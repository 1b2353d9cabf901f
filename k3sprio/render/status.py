"""A status as lines of plain text, for `status`, `explain`, `plan` and the dashboard."""

import math
import textwrap
from collections.abc import Sequence

from k3sprio.model.names import title_of
from k3sprio.model.printing import printable
from k3sprio.model.quantities import MIB, cpu_quantity
from k3sprio.model.status import Amounts, NodeStatus, PoolStatus, RoomStatus, Status, WorkloadStatus
from k3sprio.render.drain import drain_lines
from k3sprio.render.figures import UNKNOWN, cores, counted, cpu_and_memory, duration, size
from k3sprio.render.outlook import answer_lines, rough
from k3sprio.render.tables import section, table

_ROLES = ("priority", "batch", "normal")
_MOST_EXPLAINED = 10  # on lines of their own, beyond which the table is hard to read


def workload_title(pod: WorkloadStatus) -> str:
    return title_of(pod["namespace"], pod["name"])


def status_lines(status: Status, *, everything: bool = False, columns: int = 0) -> list[str]:
    """Normal and finished workloads are only counted, unless they have a warning."""
    pods = [pod for pod in status["pods"] if everything or _matters(pod)]
    lines = [printable(status["summary"]), "", *node_lines(status["node"], status["pool"])]
    if network := status["sections"].get("network", {}).get("summary"):
        lines.append(f"Network   {printable(network)}")
    lines += [*_room_lines(status), ""]
    if pods:
        lines += workload_table(pods, columns)
    else:
        lines += [
            "No priority or batch work. To see what to label, run: sudo k3sprio suggest",
        ]
    lines += _hidden_lines(len(status["pods"]) - len(pods), "--all")
    lines += drain_lines(status["drain"]) if status["drain"] else []
    problems = [
        f"{condition['type']}={condition['status']}: {condition['message']}"
        for condition in status["sections"].get("health", {}).get("conditions", ())
        if condition["status"] != "False"
    ]
    lines += warning_lines(pods) + section("Node problems", problems)
    return lines + section("Notices", status["notices"])


def plan_lines(status: Status) -> list[str]:
    """A status that was worked out from saved objects."""
    pods = [
        p for p in status["pods"] if _matters(p) or (p["settings"] and p["state"] != "finished")
    ]
    rows = [("WORKLOAD", "ROLE", "ACTION", "CPU", "RAM", "REASON")]
    for pod in sorted(
        pods, key=lambda pod: (pod["role"] != "priority", pod["queue_position"] or 0)
    ):
        needs = cpu_quantity(pod["charge"]["cpu_millis"]), size(pod["charge"]["memory_bytes"])
        why = f"{pod['reason']}: {pod['message']}"
        rows.append((workload_title(pod), pod["role"], pod["action"], *needs, why))
    lines = [printable(status["summary"]), "", *(table(rows) if pods else ())]
    if not pods:
        lines.append("To see what to label, give the same files to k3sprio suggest.")
    lines += _hidden_lines(len(status["pods"]) - len(pods), "--json") + pool_lines(status["pool"])
    return lines + warning_lines(pods) + section("Notices", status["notices"])


def node_lines(node: NodeStatus, pool: PoolStatus) -> list[str]:
    cpu, memory = zip(
        *map(cpu_and_memory, (node["used"], node["capacity"], pool["charged"], pool["size"])),
        strict=True,
    )
    swap, pressure = node["swap"], node["pressure"]
    swap_size = swap["disk_bytes"] + swap["zram_bytes"]
    swap_use = f"{size(swap['used_bytes'])} of {size(swap_size)}"
    swap_detail = (
        f"{size(swap['disk_bytes'])} disk, {size(swap['zram_bytes'])} zram; "
        f"{size(swap['written_today_bytes'])} written today"
    )
    if budget_bytes := swap["daily_write_budget_bytes"]:
        swap_detail += f" of a budget of {size(budget_bytes)}"
    waits = "unavailable"
    if pressure:
        waits = (
            f"CPU {pressure['cpu_percent']:.0f}%, memory {pressure['memory_percent']:.0f}%, "
            f"I/O {pressure['io_percent']:.0f}% (share of time that work waited)"
        )
    needs = [f"batch work needs {needed}" for _, _, needed, _ in (cpu, memory)]
    if _admits_more(pool):
        both = zip((cpu, memory), cpu_and_memory(pool["admitted"]), strict=True)
        needs = [f"running batch work needs {each[2]}, admitted {more}" for each, more in both]
    usage = [
        (f"{used} of {capacity}", f"{need}, and its pool is {pooled}")
        for (used, capacity, _, pooled), need in zip((cpu, memory), needs, strict=True)
    ] + [(swap_use, swap_detail) if swap_size else ("none", "")]
    names = ("CPU", "RAM", "Swap", "Pressure")
    rows = list(zip(names, [*table(usage), waits], strict=True))
    if (celsius := node["cpu_celsius"]) is not None:
        rows.append(("Heat", f"the CPU is at {celsius:.0f} °C"))
    if node["on_battery"] is not None:
        rows.append(("Power", "battery" if node["on_battery"] else "mains"))
    return table(rows)


def room_text(room: RoomStatus) -> str:
    text = f"{size(room['free_bytes'] + room['copied_bytes'])} at once"
    if room["swappable_bytes"] < MIB:
        return text
    swap_out_s = room["swap_out_s"]
    when = "by swapping" if swap_out_s is None else f"in {duration(math.ceil(swap_out_s))}"
    return f"{text}, {size(room['swappable_bytes'])} more {when}"


def _room_lines(status: Status) -> list[str]:
    rows = [
        f"{size(each['size_bytes'])} for {each['holder']}, "
        f"expires in {duration(each['expires_in_s'])}"
        for each in status["reservations"]
    ]
    if missing_bytes := status["room"]["missing_bytes"]:
        rows.append(f"{size(missing_bytes)} is still to be freed.")
    room = f"Room      new priority work can have {room_text(status['room'])}"
    if (copied_bytes := status["room"]["copied_bytes"]) >= MIB:
        room += f"; {size(copied_bytes)} is copied ahead"
    return [room, *section("Reserved", rows)]


def workload_table(pods: Sequence[WorkloadStatus], columns: int = 0) -> list[str]:
    """Priority work first; the queue in its order. The sentences go where `columns` has room."""
    pods = sorted(pods, key=_place)
    rows = [("WORKLOAD", "ROLE", "STATE", "CPU", "RAM", "SWAP", "HELD", "ENDS IN", "REASON")]
    rows += [
        (
            workload_title(pod),
            pod["role"],
            _state(pod),
            cores(pod["cpu_millis"]),
            size(pod["memory_bytes"]),
            size(pod["swap_bytes"]),
            duration(pod["held_back_s"]),
            rough(pod["ends_in_s"]),
            pod["reason"],
        )
        for pod in pods
    ]
    if all(pod["ends_in_s"] is None for pod in pods):
        heading, *lines = table([(*row[:7], row[8]) for row in rows], right=range(3, 7))
    else:
        heading, *lines = table(rows, right=range(3, 8))
    if not columns:
        return [heading, *lines]
    width = max(map(len, (heading, *lines))) + 2
    explained = [heading]
    for line, pod in zip(lines, pods, strict=True):
        sentence = printable(pod["message"])
        if pod["blockers"] and pod["blockers"][0] not in pod["message"]:
            sentence += printable(f". It waits for {pod['waits_for']}")
        if width + len(sentence) <= columns:
            explained.append(line.ljust(width) + sentence)
        elif pod["role"] == "batch" and pod["reason"] != "room" and len(pods) <= _MOST_EXPLAINED:
            explained += [
                line,
                *textwrap.wrap(sentence, columns, initial_indent="  ", subsequent_indent="  "),
            ]
        else:
            explained.append(line)
    return explained


def warning_lines(pods: Sequence[WorkloadStatus]) -> list[str]:
    """A section of their promises at risk, if any."""
    warnings = [(pod, warning["message"]) for pod in pods for warning in pod["warnings"]]
    return section("At risk", [f"{workload_title(pod)}: {text}" for pod, text in warnings])


def pool_lines(pool: PoolStatus, *more: tuple[str, Amounts]) -> list[str]:
    """A section with the pool's arithmetic, and any further rows under it."""
    reserved = pool["reserved"]["memory_bytes"]
    terms = [
        ("  allocatable", pool["allocatable"]),
        ("- margin", pool["margin"]),
        ("- system", pool["system"]),
        ("- other pods and reservations" if reserved else "- other pods", pool["others"]),
        *([("+ overcommit", pool["overcommit"])] if any(pool["overcommit"].values()) else []),
        ("= pool" if all(pool["size"].values()) else "= pool, never below 0", pool["size"]),
        *(
            [("  of that, lent by priority work", pool["lent"])]
            if any(pool["lent"].values())
            else []
        ),
        ("  needed by running batch", pool["charged"]),
        *([("  needed by admitted batch", pool["admitted"])] if _admits_more(pool) else []),
        *((f"  {name}", amounts) for name, amounts in more),
    ]
    rows = [("Batch pool", "CPU", "MEMORY"), *((f"  {n}", *cpu_and_memory(a)) for n, a in terms)]
    return ["", *table(rows, right=(1, 2))]


def explain_lines(
    pod: WorkloadStatus, pool: PoolStatus | None = None, others: Sequence[WorkloadStatus] = ()
) -> list[str]:
    """`others` are the node's workloads, of which it shows those that the pod waits for."""
    state, held_s = _state(pod), pod["held_back_s"]
    if pod["action"] == "throttle" and (held_s or 0) < 1:
        state += ", which has cost it no time"
    elif held_s is not None:
        state += f", held back for {duration(held_s)}"
    facts = [
        ("State", state),
        ("Why", f"{pod['message']} ({pod['reason']})"),
        ("Role", f"{pod['role']} ({pod['role_source']})"),
    ]
    if pod["memory_bytes"] is not None:
        use = f"{cores(pod['cpu_millis'])} CPU, {size(pod['memory_bytes'])} RAM"
        facts.append(("Uses", f"{use}, {size(pod['swap_bytes'])} swap"))
    if copied_bytes := pod["copied_bytes"]:
        facts.append(("Copied", f"{size(copied_bytes)} of its RAM is in swap too"))
    caps = [f"{cores(pod['cpu_cap_millis'])} CPU"] if pod["cpu_cap_millis"] is not None else []
    caps += [f"{size(pod['memory_cap_bytes'])} RAM"] if pod["memory_cap_bytes"] is not None else []
    facts += [("Capped at", ", ".join(caps))] if caps else []
    requests = "{} CPU, {} RAM".format(*cpu_and_memory(pod["requests"]))
    if pod["ledger"] != pod["requests"]:
        requests += "; originally {} CPU, {} RAM".format(*cpu_and_memory(pod["ledger"]))
    facts.append(("Requests", requests))

    lines = [printable(f"{workload_title(pod)} ({pod['kind']} {pod['uid']})")]
    if answers := answer_lines(pod):
        lines += [*(f"  {printable(each)}" for each in answers), ""]
    lines += table(facts, indent="  ")
    blockers = [each for each in others if workload_title(each) in pod["blockers"]]
    lines += section("In its way", _blocker_lines(blockers) if blockers else [])
    lines += section("At risk", [warning["message"] for warning in pod["warnings"]])
    lines += section("Expect", pod["notes"])
    if pool:
        own = "this workload counts as" if pod["role"] == "batch" else "its part of other pods"
        lines += pool_lines(pool, (own, pod["charge"]))
    lines += section("Settings", table(list(pod["settings"].items())))
    return lines + _container_lines(pod)


def _blocker_lines(pods: Sequence[WorkloadStatus]) -> list[str]:
    rows = [
        (
            workload_title(pod),
            pod["role"],
            "{} CPU, {}".format(*cpu_and_memory(pod["ledger"])),
            size(pod["memory_bytes"]),
            rough(pod["ends_in_s"]),
        )
        for pod in pods
    ]
    heading = ("WORKLOAD", "ROLE", "REQUESTS", "RAM", "ENDS IN")
    return table([heading, *rows], right=range(2, 5))


def _container_lines(pod: WorkloadStatus) -> list[str]:
    frozen = {True: "yes", False: "no", None: UNKNOWN}
    rows = [
        (
            container["name"],
            str(container["restarts"]),
            frozen[container["frozen"]],
            size(container["swap_bytes"]),
            size(container["swap_allowance_bytes"]),
            container["swap_note"],
        )
        for container in pod["containers"]
    ]
    heading = ("NAME", "RESTARTS", "PAUSED", "SWAP", "SWAP LIMIT", "WHY")
    return section("Containers", table([heading, *rows], right=(1, 3, 4)) if rows else [])


def _admits_more(pool: PoolStatus) -> bool:
    return pool["admitted"] != pool["charged"]


def _hidden_lines(hidden: int, flag: str) -> list[str]:
    workloads = counted(hidden, "normal or finished workload")
    return [f"Not shown: {workloads}. Add {flag} to list all."] if hidden else []


def _matters(pod: WorkloadStatus) -> bool:
    return pod["state"] != "finished" and bool(pod["role"] != "normal" or pod["warnings"])


def _place(pod: WorkloadStatus) -> tuple[int, int, str]:
    return _ROLES.index(pod["role"]), pod["queue_position"] or 0, workload_title(pod)


def _state(pod: WorkloadStatus) -> str:
    return f"{pod['state']} #{pod['queue_position']}" if pod["queue_position"] else pod["state"]
