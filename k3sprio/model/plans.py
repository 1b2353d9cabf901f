"""What the policy wants, and what it remembers from one plan to the next."""

import math
from collections import ChainMap
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from k3sprio.model.deadlines import Deadline, Extension
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Override, ProbeKey, ProbeResults
from k3sprio.model.workloads import (
    NOTHING,
    ActiveWhen,
    Container,
    OnPriority,
    ProbeType,
    Resource,
    Resources,
    Role,
    Word,
    Workload,
)

NEVER_S = float("-inf")
BY_HAND = ""  # the key of the reservation that an operator makes


class Action(Word):
    NONE = "none"
    QUEUE = "queue"
    THROTTLE = "throttle"
    PAUSE = "pause"


@dataclass(frozen=True, slots=True)
class Explanation:
    reason: Reason
    detail: str = ""  # the names and figures of this case

    def __str__(self) -> str:
        return f"{self.reason.meaning}: {self.detail}" if self.detail else self.reason.meaning


@dataclass(frozen=True, slots=True)
class Pause:
    """What the annotation asks for."""

    holder: str  # the kind of object that has it
    until_at: float  # Unix time, or infinity


@dataclass(frozen=True, slots=True)
class Settings:
    """A workload's role and settings, after labels, rules, defaults and maxima."""

    role: Role
    source: str  # where the role comes from
    on_priority: OnPriority
    active_when: ActiveWhen
    max_pause_s: float
    swap_bytes: int | None  # None leaves the kubelet's allowance alone
    keep_requests: bool
    system: bool = False
    ignored: tuple[str, ...] = ()  # bad labels and annotations
    keep_probes: bool = False
    keep_deadline: bool = False
    probe_cpu_millis: int = 0  # the CPU request that stays, if the kubelet may still restart it
    most_swap_bytes: int = 0  # how far its swap limit may be raised, to keep copies
    lend: bool = True  # whether batch work may use what this priority work requests and leaves
    pause: Pause | None = None


@dataclass(frozen=True, slots=True)
class FailingProbe:
    container: Container
    type: ProbeType
    failures: int  # in a row, and counted

    @property
    def failures_left(self) -> int:
        return max(0, self.container.probes[self.type].failure_threshold - self.failures)

    @property
    def hung(self) -> bool:
        """Whether it is for us to stop the container."""
        return self.container.probes[self.type].raised and not self.failures_left


@dataclass(frozen=True, slots=True)
class Decision:
    workload: Workload
    settings: Settings
    action: Action
    why: Explanation
    charge: Resources = NOTHING  # against the pool; for other roles, what it takes from the pool
    cpu_cap_millis: int | None = None
    memory_cap_bytes: int | None = None
    swap_out_bytes: int = 0  # to push to swap now
    swap_in: bool = False  # read what it has in swap back now
    memory_low_bytes: int = 0
    evict: bool = False
    queue_position: int | None = None  # from 1
    warnings: tuple[Explanation, ...] = ()
    failing_probes: tuple[FailingProbe, ...] = ()
    growth_limit_bytes: int | None = None  # of priority work: it is slowed beyond this much memory
    zswap_cap_bytes: int | None = None
    raised_swap_bytes: int | None = None  # its swap limit, if copies need more than the settings's
    copy_bytes: int = 0  # how much more of its memory may be copied to swap now
    disk_caps_bytes_per_s: Mapping[str, int] = field(default_factory=dict)  # by MAJOR:MINOR
    uncharged: Resources = NOTHING  # of its request, since it does not use that
    override: Override | None = None  # by hand, or by annotation
    idle: bool = False  # priority work that may be waiting for something
    oom_score_adj: int | None = None
    lent_requests: frozenset[Resource] = frozenset()  # of those that it keeps, for a pod that waits
    room: Resources = NOTHING  # that the queue has left for it; below 0 if it is overfull

    @property
    def claims(self) -> bool:
        """Whether it is priority work that batch work makes way for."""
        return self.why.reason in (Reason.STARTING, Reason.ACTIVE)

    @property
    def swap_max_bytes(self) -> int | None:
        return self.raised_swap_bytes or self.settings.swap_bytes

    @property
    def restrained(self) -> bool:
        return self.action in (Action.THROTTLE, Action.PAUSE)


@dataclass(frozen=True, slots=True)
class Pool:
    """allocatable - margin - system - others + overcommit = size"""

    allocatable: Resources
    margin: Resources
    system: Resources
    others: Resources
    overcommit: Resources
    size: Resources
    usable_swap_bytes: int
    reserved_bytes: int = 0  # of `others`
    lent: Resources = NOTHING  # by priority work, and so not in `others`
    assured_bytes: int = 0  # its size when priority work takes all of `priority.max-memory`


@dataclass(frozen=True, slots=True)
class Reservation:
    """A claim on memory by priority work that has no pod yet."""

    holder: str  # for people
    size_bytes: int
    until_s: float
    beside: tuple[str, ...] = ()  # UIDs of the priority work that was there, and cannot take it


Reservations = Mapping[str, Reservation]  # by the CronJob's namespace/name, or BY_HAND


@dataclass(frozen=True, slots=True)
class Room:
    """The memory that new priority work could have."""

    free_bytes: int = 0  # at once
    swappable_bytes: int = 0  # once batch work has been swapped out
    missing_bytes: int = 0  # still to be freed for the reservations
    copied_bytes: int = 0  # of the swappable: what is in swap already, and only has to be dropped


@dataclass(frozen=True, slots=True)
class CopyBudget:
    """What copying ahead may use now, for all workloads together."""

    size_bytes: int = 0
    bytes_per_s: int = 0
    keeps_copies: bool = False  # some workload is to have one, even if none can be written now


@dataclass(frozen=True, slots=True)
class DiskWatch:
    peak_bytes_per_s: int
    priority_used_s: float = NEVER_S


class PriorityState(NamedTuple):
    """What the policy remembers of a priority workload."""

    seen_s: float
    starting_s: float | None = None  # when it could first be scheduled
    busy_s: float = NEVER_S  # when it last computed or grew
    peak_bytes: int = 0  # the most memory that it has lately used, or is expected to
    peak_until_s: float = NEVER_S


class BatchState(NamedTuple):
    """What the policy remembers of a batch workload."""

    entered_s: float  # when it left the queue, or was first seen
    worked_s: float  # when it was last seen running, or else when it entered
    action: Action = Action.NONE
    reason: Reason = Reason.ROOM
    held_s: float | None = None  # since when it has been queued or restrained, without a break
    admitted: Explanation | None = None  # its gate is on its way out
    cpu_cap_millis: int | None = None
    displaced: Explanation | None = None  # its memory does not fit
    displaced_s: float = NEVER_S
    guard: Explanation | None = None
    guard_until_s: float = NEVER_S
    owed_s: float = 0.0  # time spent waiting that running has not yet made up for
    turn_until_s: float = NEVER_S
    returning_until_s: float = NEVER_S  # its memory is on the way back from swap
    least_swap_bytes: int = 0  # on that way
    has_disk_cap: bool = False
    withheld_s: float = 0.0  # since it entered
    held_back_s: float = 0.0  # the part of that since `held_s`


class Wait(Word):
    """What takes a part of a workload's time."""

    PENDING = "pending"  # priority work, from its creation until it runs
    CPU = "cpu"
    MEMORY = "memory"
    IO = "io"
    THROTTLED = "throttled"  # batch work that runs, but is slowed by k3sprio


Waits = Mapping[Wait, float]  # in seconds; one that cannot be measured is missing


class Account(NamedTuple):
    """What a priority or batch workload has used and waited for."""

    cpu_used_s: float = 0.0  # its cgroup's count
    cpu_s: float = 0.0  # since a container last restarted, which is what a kill would lose
    ran_s: float = 0.0  # how long that would have taken with nothing in its way
    restarts: int = 0
    is_whole: bool = True  # seen from its start, with no restart
    is_pending: bool = False
    measured_s: float = 0.0
    waits_s: Waits = MappingProxyType({})


class Run(NamedTuple):
    """The account of a pod that succeeded."""

    cpu_s: float
    ran_s: float


@dataclass(frozen=True, slots=True)
class Accounts:
    by_uid: Mapping[str, Account] = field(default_factory=dict)
    runs: Mapping[str, tuple[Run, ...]] = field(default_factory=dict)  # the latest, by owner
    new_waits_s: Mapping[str, Waits] = field(default_factory=dict)  # since the last plan, by UID
    worst_waits_s: Waits = field(default_factory=dict)  # of the worst-off priority work each time
    steady_millis: float = 0.0  # the mean CPU use of all but batch work and priority work that ends
    span_s: float = 0.0  # of that mean
    recurring: frozenset[str] = frozenset()  # the priority CronJobs that have runs, and will run


@dataclass(frozen=True, slots=True)
class SwapWatch:
    """How long the node has been in trouble, and how much it swapped today."""

    thrashing_since_s: float | None = None
    exhausted_since_s: float | None = None
    acted_s: float = NEVER_S
    trimmed_s: float = NEVER_S
    day_started_s: float = NEVER_S
    written_before_bytes: int = 0  # the node's count when the day started


@dataclass(frozen=True, slots=True)
class ProbeRun:
    """The failures in a row of one probe, as far as they count."""

    container_id: str
    results: ProbeResults | None  # at the latest sample; None until there is one to go by
    sampled_s: float
    held_up_s: float = NEVER_S  # when the pod last waited for CPU or memory because of us
    failures: int = 0


@dataclass(frozen=True, slots=True)
class HeatState:
    integral: float = 1.0  # a share of the node's CPU
    share: float | None = None  # that may be busy, while there is a cap


@dataclass(frozen=True, slots=True)
class Drain:
    awaited: tuple[str, ...]  # UIDs
    ignored: Mapping[str, str]  # by UID: why it is not expected to end


@dataclass(frozen=True, slots=True)
class State:
    """All times are on the monotonic clock."""

    planned_s: float | None = None
    priority: Mapping[str, PriorityState] = field(default_factory=dict)  # by UID
    batch: Mapping[str, BatchState] = field(default_factory=dict)  # by UID
    # Of priority work, by its owner: since the node booted, and before.
    boot_peaks_bytes: dict[str, int] = field(default_factory=dict)
    earlier_peaks_bytes: dict[str, int] = field(default_factory=dict)
    accounts: Accounts = Accounts()
    reservations: Reservations = field(default_factory=dict)
    swap_credit_s: float = math.inf  # for how long turns may swap
    memory_turn_until_s: float = NEVER_S
    start_credit_s: float = math.inf  # for how long batch work may be paused for starts
    pausing_for_start: bool = False
    # By UID: when work that CPU weights do not protect last needed batch work capped.
    cpu_contended_s: Mapping[str, float] = field(default_factory=dict)
    cpu_capped_since_s: float | None = None
    heat: HeatState = HeatState()
    mains_s: float = NEVER_S  # when the node last had mains power, to the minute
    swap: SwapWatch = SwapWatch()
    disks: Mapping[str, DiskWatch] = field(default_factory=dict)  # by MAJOR:MINOR
    probe_runs: Mapping[ProbeKey, ProbeRun] = field(default_factory=dict)
    ran_s: Mapping[str, float] = field(default_factory=dict)  # against a deadline, by UID

    @property
    def peaks_bytes(self) -> Mapping[str, int]:
        return ChainMap(self.boot_peaks_bytes, self.earlier_peaks_bytes)


@dataclass(frozen=True, slots=True)
class Plan:
    decisions: Mapping[str, Decision]  # by UID
    pool: Pool
    state: State
    requeue_after_s: float  # unless something happens first
    watch_stalls: frozenset[str] = frozenset()  # UIDs, since stalls cost more to measure
    cpu_alarms: frozenset[str] = frozenset()  # UIDs whose waiting for CPU is to wake the loop
    sample_probes_s: float | None = None  # how often to read the kubelet's counters, if at all
    room: Room = Room()
    ended_reservations: Mapping[str, Explanation] = field(default_factory=dict)
    copy_budget: CopyBudget = CopyBudget()
    write_budget_bytes: int | None = None  # of swap, for a day
    extensions: Mapping[Deadline, Extension | None] = field(default_factory=dict)  # to be written
    drain: Drain | None = None
