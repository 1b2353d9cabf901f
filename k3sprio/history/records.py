"""What the history answers with. It is the JSON of `history`, so keys are only ever added."""

from dataclasses import dataclass
from typing import TypedDict

from k3sprio.model.workloads import Word


class SpanState(Word):
    """Where several fall in one column of a timeline, the first listed shows."""

    PAUSED = "paused"
    THROTTLED = "throttled"
    QUEUED = "queued"
    PRIORITY = "priority"  # it claims the node
    RUNNING = "running"


class Row(TypedDict):
    """A recorded event. The workload's five keys are None for the service and the node."""

    id: int
    at: float  # Unix time
    time: str  # the same, in ISO 8601 and UTC
    action: str
    reason: str
    message: str
    namespace: str | None
    name: str | None
    uid: str | None
    kind: str | None
    role: str | None
    causes: list[str]
    actor: str
    size_bytes: int | None
    duration_s: float | None
    cpu_s: float | None


class HeldBack(TypedDict):
    uid: str
    namespace: str
    name: str
    paused_s: float
    throttled_s: float  # only the time that it really lost
    queued_s: float


class Episode(TypedDict):
    """One stretch in which a priority workload claimed the node."""

    id: int
    uid: str
    namespace: str
    name: str
    started_at: float
    ended_at: float | None  # None while it lasts
    duration_s: float
    startup_s: float | None  # None if it was running when first seen
    end_reason: str | None
    held_back: list[HeldBack]


@dataclass(frozen=True, slots=True)
class Filter:
    """All that is given must match."""

    pod: str = ""  # a name, namespace/name or UID; the name may hold * and ?
    namespace: str = ""
    actions: tuple[str, ...] = ()
    since_at: float | None = None
    until_at: float | None = None
    search: str = ""  # words that must all be in the entry; their ends may be left off


@dataclass(frozen=True, slots=True)
class Lane:
    uid: str
    title: str
    role: str
    cells: list[SpanState | None]  # one for each column


@dataclass(frozen=True, slots=True)
class Timeline:
    priority: list[bool]  # for each column, whether batch work made way for priority work
    lanes: list[Lane]  # priority first, then batch; the most recently active first
    truncated: bool  # whether more workloads were active than have a lane
