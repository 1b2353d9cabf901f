"""The history as plain text."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

from k3sprio.history.moments import local_time
from k3sprio.history.records import Episode, HeldBack, Row
from k3sprio.history.report import Report
from k3sprio.model.events import SELF, Verb
from k3sprio.model.names import title_of
from k3sprio.model.printing import printable
from k3sprio.model.reasons import Reason
from k3sprio.render.figures import counted, duration, size
from k3sprio.render.tables import section, table

MOST_REPORTED = 20  # of each list; the JSON has all
RECENT_EVENTS = 15  # in the explanation of one workload
EPISODE_HEADINGS = ("BEGAN", "PRIORITY", "STARTUP", "LASTED", "HELD BACK")
_seconds = partial(duration, tenths=True)


def entry_lines(rows: Iterable[Row], sample: Iterable[Row]) -> Iterator[str]:
    """The columns fit the sample, and widen when a row needs it."""
    width = max((len(_title(row)) for row in sample), default=0)
    for row in rows:
        width = max(width, len(_title(row)))
        yield f"{local_time(row['at'])}  {row['action']:16}  {_title(row):{width}}  {_story(row)}"


def recent_lines(rows: Sequence[Row]) -> list[str]:
    """A section with one workload's events."""
    cells = [(local_time(row["at"]), row["action"], _story(row)) for row in rows]
    return section("History", table(cells))


def recalled_lines(last: Row, rows: Sequence[Row], *, gone: bool) -> list[str]:
    """A workload of which only the history can tell."""
    fate = "is gone" if gone else "is known only from the history"
    about = printable(f"{last['role']} {last['kind']} {last['uid']}")
    return [f"{_title(last)} ({about}) {fate}.", *recent_lines(rows)]


def episode_rows(episodes: Iterable[Episode]) -> Iterator[tuple[str, ...]]:
    for episode in episodes:
        lasted = duration(episode["duration_s"]) + ("+" if episode["ended_at"] is None else "")
        held = [
            f"{title_of(each['namespace'], each['name'])}: {_waits(each)}"
            for each in episode["held_back"]
        ] or ["nothing"]
        title = title_of(episode["namespace"], episode["name"])
        began = local_time(episode["started_at"])
        yield began, title, _seconds(episode["startup_s"]), lasted, held[0]
        yield from (("", "", "", "", more) for more in held[1:])


def report_lines(report: Report) -> list[str]:
    heading = f"From {local_time(report['since_at'])} to {local_time(report['until_at'])}"
    if (first_at := report["recorded_since_at"]) is None:
        return [f"{heading}: nothing is recorded."]
    if first_at > report["since_at"]:
        heading += f"; the history begins {local_time(first_at)}"
    held = [
        (title_of(each["namespace"], each["name"]), _waits(each)) for each in report["held_back"]
    ]
    evictions = [f"{counted(report['evictions'], 'pod')}, when RAM and swap were both full"]
    return [
        heading,
        *section("Priority work", _priority_lines(report)),
        *section("Held back", _listing(held)),
        *section("Batch work preserved", _preserved_lines(report)),
        *section("Swap", _swap_lines(report)),
        *section("Killed", _kill_lines(report)),
        *section("Evicted by k3sprio", evictions if report["evictions"] else []),
    ]


def _kill_lines(report: Report) -> list[str]:
    kills = [
        (
            local_time(kill["at"]),
            title_of(kill["namespace"], kill["name"]),
            kill["reason"] + (", restarted" if kill["action"] == Verb.RESTART else ""),
        )
        for kill in reversed(report["kills"])
    ]
    lines = [_tally(report["kills_by_reason"], "kill"), *_listing(kills)] if kills else []
    if report["evictions"]:
        lines.append(f"{counted(report['evictions'], 'eviction')} by k3sprio: see below")
    if misdated := report["misdated_kills"]:
        lines.append(
            f"{counted(len(misdated), 'kill')} stamped by a wrong clock, perhaps in this period; "
            "--json lists all"
        )
    if restarts := report["other_restarts_by_reason"]:
        lines.append(f"not known to be kills: {_tally(restarts, 'restart')}")
    if report["gaps"]:
        lines.append("entries were lost in this period, and kills may be among them")
    return lines or ["none"]


def _tally(by_reason: Mapping[str, int], noun: str) -> str:
    counts = ", ".join(f"{count} {reason}" for reason, count in by_reason.items())
    return f"{counted(sum(by_reason.values()), noun)} ({counts})"


def _priority_lines(report: Report) -> list[str]:
    priority = report["priority"]
    times = counted(priority["episodes"], "time")
    lines = [f"active {times}, for {duration(priority['active_s'])} in all"]
    if priority["starts"]:
        lines.append(
            f"{counted(priority['starts'], 'start')}, from when k3sprio saw the pod until it ran: "
            f"median {_seconds(priority['startup_median_s'])}, "
            f"95th percentile {_seconds(priority['startup_p95_s'])}, "
            f"longest {_seconds(priority['startup_max_s'])}"
        )
    return lines


def _preserved_lines(report: Report) -> list[str]:
    preserved = report["preserved"]
    if not preserved["made_way"]:
        return ["no batch work was throttled or paused for priority work"]
    lines = [
        f"{counted(preserved['made_way'], 'workload')} throttled or paused for priority work",
        f"{preserved['workloads']} of them had no kill or restart, "
        f"and {preserved['succeeded']} of those succeeded",
    ]
    if preserved["cpu_s"]:
        lines.append(f"{duration(preserved['cpu_s'])} of CPU time would have been lost to a kill")
    return lines


def _swap_lines(report: Report) -> list[str]:
    swap = report["swap"]
    per_day = swap["written_bytes_per_day"]
    rate = "" if per_day is None else f" ({size(per_day)} a day)"
    return [
        f"batch memory swapped out by k3sprio: {size(swap['pushed_bytes'])}",
        f"written by the whole node (sampled every 10m): {size(swap['written_bytes'])}{rate}",
    ]


def _listing(rows: Sequence[Sequence[str]]) -> list[str]:
    more = len(rows) - MOST_REPORTED
    rest = [f"and {more} more; --json lists all"] if more > 0 else []
    return table(rows[:MOST_REPORTED]) + rest or ["none"]


def _title(row: Row) -> str:
    return printable(title_of(row["namespace"], row["name"])) or "-"


def _story(row: Row) -> str:
    told = row["message"].endswith(row["reason"]) or row["reason"] == Reason.SERVICE
    notes = [] if told else [row["reason"]]
    notes += [] if row["actor"] == SELF else [f"by {row['actor']}"]
    return printable(f"{row['message']} ({', '.join(notes)})" if notes else row["message"])


def _waits(held: HeldBack) -> str:
    waits_s = held["paused_s"], held["throttled_s"], held["queued_s"]
    states = zip(("paused", "throttled", "queued"), waits_s, strict=True)
    return ", ".join(f"{state} {_seconds(seconds)}" for state, seconds in states if seconds)
