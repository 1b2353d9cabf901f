"""A report as plain text. It opens with a few lines that stand on their own."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from k3sprio.history.moments import local_time
from k3sprio.history.report import OwnerFigures, Report
from k3sprio.model.events import Verb
from k3sprio.model.names import title_of
from k3sprio.render.figures import counted, duration, share, size
from k3sprio.render.history import lost_time_text
from k3sprio.render.outlook import WAITED_FOR
from k3sprio.render.tables import section, table

MOST_REPORTED = 20  # of each list; the JSON has all
_NOTICED_S = 1
_seconds = partial(duration, tenths=True)


def report_lines(report: Report) -> list[str]:
    since_at, until = report["since_at"], local_time(report["until_at"])
    if (first_at := report["recorded_since_at"]) is None or first_at > report["until_at"]:
        return [f"From {local_time(since_at)} to {until}: nothing is recorded."]
    heading = f"k3sprio from {local_time(max(since_at, first_at))}"
    heading += f"{', when its history begins,' * (first_at > since_at)} to {until}"
    answers = {
        "Avoided": _avoided(report),
        "Batch work": _given(report),
        "Priority work": _waited(report),
        "Lost": _lost(report),
        "Disk": _written(report),
    }
    rows = [
        (name * (number == 0), line)
        for name, lines in answers.items()
        for number, line in enumerate(lines)
    ]
    if (old_at := report["version_1_until_at"]) and old_at > since_at:
        rows.append(
            (
                "Note",
                f"The release that ran until {local_time(old_at)} recorded no avoided kills and "
                "no waits, and overstated what batch work gave up",
            )
        )
    held = [(title_of(e["namespace"], e["name"]), lost_time_text(e)) for e in report["held_back"]]
    return [
        heading,
        "",
        *table(rows, indent="  "),
        *section(
            "Priority work: its longest start, and its waits",
            _owner_lines(report["priority"]["owners"]),
        ),
        *section("Batch work held back, for any reason", _listing(held)),
        *section("Killed", _kill_lines(report)),
    ]


def _avoided(report: Report) -> Iterator[str]:
    saved = report["preserved"]
    if saved["preemptions"]:
        cost = f", which would have cost {duration(saved['cpu_s'])} of CPU time"
        yield f"{counted(saved['preemptions'], 'kill')} by preemption{cost * bool(saved['cpu_s'])}"
    if in_vain := saved["made_way"] - saved["workloads"]:
        yield f"Not counted: {counted(in_vain, 'pod')} that escaped preemption, but did not finish"
    if pending := report["priority"]["pending_avoided"]:
        yield f"{counted(pending, 'priority pod')} would have stayed Pending behind batch work"
    if not (saved["made_way"] or pending):
        yield "No kill: stock Kubernetes would have preempted no batch work either"


def _given(report: Report) -> Iterator[str]:
    given = report["given"]
    if lost := lost_time_text(given):
        yield f"{counted(given['workloads'], 'workload')} gave way to priority work: {lost}"
    else:
        yield "Gave no time to priority work"


def _waited(report: Report) -> Iterator[str]:
    priority = report["priority"]
    if not priority["owners"]:
        yield "There was none"
    if priority["starts"] == 1:
        yield f"1 start, which took {_seconds(priority['startup_max_s'])} from creation to running"
    elif priority["starts"]:
        yield (
            f"{priority['starts']} starts, from creation to running: "
            f"median {_seconds(priority['startup_median_s'])}, "
            f"longest {_seconds(priority['startup_max_s'])}"
        )
    if priority["unstarted"]:
        pods, longest = counted(priority["unstarted"], "pod"), _seconds(priority["unstarted_max_s"])
        yield f"{pods} did not start, after waiting for up to {longest}"
    if priority["owners"]:
        yield from _worst_waits([each for each in priority["owners"] if each["active_s"]])


def _worst_waits(owners: Sequence[OwnerFigures]) -> Iterator[str]:
    """For each resource, the owner that waited for the largest share of its time."""
    unmeasured, unnoticed = [], []
    for index, resource in enumerate(WAITED_FOR):
        waits = [(s, each) for each in owners if (s := _waits_s(each)[index]) is not None]
        if not waits:
            unmeasured.append(resource)
        elif noticed := [(s, each) for s, each in waits if s >= _NOTICED_S]:
            seconds, worst = max(noticed, key=lambda wait: wait[0] / wait[1]["active_s"])
            who = title_of(worst["namespace"], worst["name"].rpartition("/")[2])
            yield f"Waited most for {resource}: {who}, {share(seconds, worst['active_s'])}"
        else:
            unnoticed.append(resource)
    if unnoticed:
        yield f"None waited as much as a second for {' or '.join(unnoticed)}"
    if unmeasured and owners:
        yield f"Waits for {' and '.join(unmeasured)} were not measured"


def _lost(report: Report) -> list[str]:
    lines = []
    if report["kills"]:
        cost = f", at a cost of at least {duration(report['lost_cpu_s'])} of CPU time"
        lines.append(_tally(report["kills_by_reason"], "kill") + cost * (report["lost_cpu_s"] >= 1))
    if evictions := report["evictions"]:
        lines.append(f"{counted(evictions, 'eviction')} by k3sprio, when RAM and swap were full")
    if misdated := report["misdated_kills"]:
        lines.append(
            f"{counted(len(misdated), 'kill')} stamped by a wrong clock, perhaps in this period; "
            "--json lists all"
        )
    if restarts := report["other_restarts_by_reason"]:
        lines.append(f"Not known to be kills: {_tally(restarts, 'restart')}")
    if report["gaps"]:
        lines.append("Entries were lost in this period, and kills may be among them")
    return lines or ["No batch work was killed"]


def _written(report: Report) -> Iterator[str]:
    swap = report["swap"]
    written_bytes, per_day = swap["written_bytes"], swap["written_bytes_per_day"]
    rate = f" ({size(per_day)} a day)" if per_day else ""
    yield f"The node wrote {size(written_bytes) if written_bytes else 'nothing'} to swap{rate}"
    if pushed_bytes := swap["pushed_bytes"]:
        unwritten = "; the rest went to zswap or had a copy" * (pushed_bytes > written_bytes)
        yield f"k3sprio swapped out {size(pushed_bytes)} of batch memory{unwritten}"


def _waits_s(owner: OwnerFigures) -> tuple[float | None, ...]:
    return owner["cpu_wait_s"], owner["memory_wait_s"], owner["io_wait_s"]


def _owner_lines(owners: Sequence[OwnerFigures]) -> list[str]:
    heading = ("NAMESPACE", "WORKLOAD", "PODS", "ACTIVE", "START", "CPU", "MEMORY", "DISK")
    rows = [
        (
            each["namespace"] or "-",
            each["name"],
            str(each["pods"]),
            duration(each["active_s"]),
            _seconds(each["startup_max_s"]),
            *map(_seconds, _waits_s(each)),
        )
        for each in owners
    ]
    return _listing(rows, heading) if rows else []


def _kill_lines(report: Report) -> list[str]:
    return _listing(
        [
            (
                local_time(kill["at"]),
                title_of(kill["namespace"], kill["name"]),
                kill["reason"] + (", restarted" if kill["action"] == Verb.RESTART else ""),
                f"{duration(kill['cpu_s'])} of CPU time" if kill["cpu_s"] else "",
            )
            for kill in reversed(report["kills"])
        ]
    )


def _tally(by_reason: Mapping[str, int], noun: str) -> str:
    counts = ", ".join(f"{count} {reason}" for reason, count in by_reason.items())
    return f"{counted(sum(by_reason.values()), noun)} ({counts})"


def _listing(rows: Sequence[Sequence[str]], heading: Sequence[str] = ()) -> list[str]:
    more = len(rows) - MOST_REPORTED
    rest = [f"and {more} more; --json lists all"] if more > 0 else []
    shown = [heading, *rows[:MOST_REPORTED]] if heading else rows[:MOST_REPORTED]
    return table(shown, right=range(2, len(heading))) + rest
