"""The order and the columns of the workload table and the queue."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from k3sprio.model.reasons import Reason
from k3sprio.model.status import WorkloadStatus
from k3sprio.render.figures import UNKNOWN, cores, cpu_and_memory, duration, size
from k3sprio.render.outlook import estimate_text, outlook_text, rough, waits_text
from k3sprio.render.status import workload_title
from k3sprio.tui.spans import ROLE_TONES, STATE_TONES, Line, Tone, matches, name_line, span
from k3sprio.tui.table import Column, width_left

WorkloadColumn = Column[WorkloadStatus]
_REASON_WIDTH = max(map(len, Reason))
_WIDE = 100
_SHORT_ROLES = {"priority": "prio", "normal": "norm"}


def _urgency(pod: WorkloadStatus) -> tuple[bool, int]:
    if pod["state"] == "finished":
        return True, 0
    if pod["role"] == "batch":
        return False, {"pause": 1, "throttle": 2}.get(pod["action"], 3)
    return False, 0 if pod["role"] == "priority" else 4 if pod["warnings"] else 5


def _largest_first(key: str) -> Callable[[Any], float]:
    return lambda pod: -(pod[key] or 0)


SORT_KEYS: dict[str, Callable[[WorkloadStatus], Any]] = {  # in the order of the columns
    "name": workload_title,
    "role": _urgency,
    "state": lambda pod: (pod["action"] == "none", pod["state"]),
    "cpu": _largest_first("cpu_millis"),
    "ram": _largest_first("memory_bytes"),
    "swap": _largest_first("swap_bytes"),
    "held": _largest_first("held_back_s"),
    "ends": lambda pod: math.inf if pod["ends_in_s"] is None else pod["ends_in_s"],
    "reason": lambda pod: pod["reason"],
}


@dataclass(frozen=True, slots=True)
class Order:
    by: str = "role"
    reverse: bool = False

    def next(self) -> "Order":
        names = list(SORT_KEYS)
        return Order(names[(names.index(self.by) + 1) % len(names)])

    def sorted(self, pods: Iterable[WorkloadStatus]) -> list[WorkloadStatus]:
        return sorted(
            sorted(pods, key=workload_title), key=SORT_KEYS[self.by], reverse=self.reverse
        )


def wanted(pod: WorkloadStatus, needle: str) -> bool:
    return not needle or matches(
        needle, workload_title(pod), pod["role"], pod["state"], pod["reason"]
    )


def note(pod: WorkloadStatus) -> str:
    """What comes next is first and short, since a narrow screen cuts the end off."""
    next_run_s = pod["next_run_s"]
    ahead = f"Runs in {duration(next_run_s)}, or sooner" if next_run_s else outlook_text(pod)
    return ". ".join(filter(None, (ahead, estimate_text(pod), waits_text(pod), pod["message"])))


def _name(pods: Sequence[WorkloadStatus], room: int) -> WorkloadColumn:
    def cell(pod: WorkloadStatus) -> Line:
        if pod["warnings"]:
            return [("! ", Tone.BAD), *name_line(pod["namespace"], pod["name"], width - 2)]
        return name_line(pod["namespace"], pod["name"], width)

    longest = max((len(workload_title(pod)) + 2 for pod in pods), default=0)
    width = max(12, min(longest, room))
    return Column("NAME", width, cell)


def _figure(heading: str, key: str, show: Callable[[float], str], width: int) -> WorkloadColumn:
    def cell(pod: Any) -> Line:
        amount = pod[key]
        return [(UNKNOWN if amount is None else show(amount), Tone.PLAIN if amount else Tone.QUIET)]

    return Column(heading, width, cell, right=True)


def _reason(width: int) -> WorkloadColumn:
    def cell(pod: WorkloadStatus) -> Line:
        if pod["role"] == "normal":
            return [span(indent + pod["reason"], Tone.QUIET)]
        if width < 3 * _REASON_WIDTH:
            return [span(indent + pod["reason"])]
        name = span(indent + pod["reason"].ljust(_REASON_WIDTH + 1))
        return [name, span(pod["message"], Tone.QUIET)]

    indent = " " if width > _REASON_WIDTH else ""
    return Column(indent + "REASON", width, cell)


def _around(
    middle: list[WorkloadColumn], pods: Sequence[WorkloadStatus], width: int
) -> list[WorkloadColumn]:
    """The name, then `middle`, then the reason in what is left."""
    room = width_left(width, [*middle, _reason(_REASON_WIDTH)])
    columns = [_name(pods, min(room, width // 3)), *middle]
    return [*columns, _reason(width_left(width, columns))]


def workload_columns(
    pods: Sequence[WorkloadStatus], order: Order, width: int
) -> list[WorkloadColumn]:
    air = 0 if width < _WIDE else 2

    def role(pod: WorkloadStatus) -> Line:
        word = pod["role"] if air else _SHORT_ROLES.get(pod["role"], pod["role"])
        return [span(word, ROLE_TONES.get(pod["role"], Tone.QUIET))]

    def state(pod: WorkloadStatus) -> Line:
        return [span(pod["state"], STATE_TONES.get(pod["state"], Tone.QUIET))]

    middle = [
        Column("ROLE", 9 if air else 5, role),
        Column("STATE", 9 + air, state),
        _figure("CPU", "cpu_millis", cores, 4 + air),
        _figure("RAM", "memory_bytes", size, 6 + air),
        _figure("SWAP", "swap_bytes", size, 6 + air),
        _figure("HELD", "held_back_s", duration, 6 + air),
    ]
    if air or order.by == "ends":
        middle.append(_figure("ENDS", "ends_in_s", rough, 6 + air))
    mark = "▴" if order.reverse else "▾"
    return [
        replace(column, title=column.title + mark)
        if column.title.strip().lower() == order.by
        else column
        for column in _around(middle, pods, width)
    ]


def queue_columns(pods: Sequence[WorkloadStatus], width: int) -> list[WorkloadColumn]:
    def requests(pod: WorkloadStatus) -> Line:
        return [span("{} CPU, {}".format(*cpu_and_memory(pod["ledger"])))]

    middle = [
        _figure("PLACE", "queue_position", str, 5),
        Column("REQUESTS", 17, requests, right=True),
        _figure("WAITED", "held_back_s", duration, 7),
        _figure("STARTS", "starts_in_s", rough, 7),
    ]
    if width >= _WIDE:
        middle.append(_figure("ENDS", "ends_in_s", rough, 7))
    return _around(middle, pods, width)
