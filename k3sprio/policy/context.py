"""What is known before anything is decided. Each step of the plan reads it, and none changes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model.names import MOST_NAMED, some_of
from k3sprio.model.plans import (
    Action,
    BatchState,
    Explanation,
    Pool,
    PriorityState,
    Reservations,
    Settings,
    State,
)
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node, Override, Snapshot, Usage
from k3sprio.model.workloads import NOTHING, Resources, Workload

_SLOW_SWAP_BYTES_PER_S = 50 * MIB  # cheap flash
_LOW_DISK_PERCENT = 8  # k3s evicts pods at 5


@dataclass(eq=False, slots=True)
class Pod:
    """A pod, or a systemd unit that is treated as one."""

    workload: Workload
    settings: Settings
    usage: Usage
    override: Override | None
    why: Explanation  # unless a step gives it another reason
    state: BatchState  # as the last plan left it
    activity: PriorityState  # up to date
    need: Resources = NOTHING  # what it counts as in the pool
    idle: bool = False  # priority work that neither computes nor grows
    exempt: bool = False  # batch work that must not be restrained now
    blocked: Explanation | None = None  # priority work that batch work keeps off the node
    awaited: bool = False  # by a drain
    superseded: bool = False  # by a newer pod of its Deployment
    gang: str = ""  # equal for the pods that are admitted and paused together

    @property
    def is_starting(self) -> bool:
        return self.why.reason is Reason.STARTING

    @property
    def paused_by_hand(self) -> bool:
        return self.override is not None and self.override.pause

    @property
    def footprint_bytes(self) -> int:
        return self.usage.memory_bytes - self.usage.zswap_bytes + self.usage.swap_bytes

    @property
    def size_bytes(self) -> int:
        """The RAM that it takes when it runs freely."""
        return min(self.footprint_bytes, self.workload.limits.memory_bytes or self.footprint_bytes)

    @property
    def unused(self) -> Resources:
        """Of its requests."""
        return self.workload.ledger - self.need

    @property
    def swap_left_bytes(self) -> int:
        """Under its swap limit."""
        return max(0, (self.settings.swap_bytes or 0) - self.usage.swap_bytes)

    @property
    def kept_bytes(self) -> int:
        """What needs no swap, because the scheduler counts it or it cannot leave RAM."""
        return max(self.workload.requests.memory_bytes, self.usage.unswappable_bytes)

    @property
    def swap_need_bytes(self) -> int:
        """What must go to swap if the scheduler hands out all the RAM that it does not request."""
        size_bytes = max(self.workload.ledger.memory_bytes, self.footprint_bytes)
        return max(0, size_bytes - self.kept_bytes)


@dataclass(frozen=True)
class Context:
    snapshot: Snapshot
    last: State
    config: Config
    pool: Pool
    pods: Sequence[Pod]  # the oldest first
    claims: Sequence[Pod]  # priority work that batch work makes way for
    admitted: Sequence[Pod]  # batch work that is past the queue and not finished
    queued: Sequence[Pod]
    reservations: Reservations

    @property
    def now_s(self) -> float:
        return self.snapshot.now_s

    @property
    def elapsed_s(self) -> float:
        return 0 if self.last.planned_s is None else self.now_s - self.last.planned_s

    @property
    def node(self) -> Node:
        return self.snapshot.observed.node

    @property
    def disk_is_low(self) -> bool:
        percent = self.node.disk_available_percent
        return percent is not None and percent < _LOW_DISK_PERCENT

    @property
    def memory_is_claimed(self) -> bool:
        return bool(self.claims or self.reservations)

    @cached_property
    def starting(self) -> Sequence[Pod]:
        return [pod for pod in self.claims if pod.is_starting]

    @cached_property
    def is_calm(self) -> bool:
        """Whether no priority work would mind if batch work's memory were moved."""
        return not self.reservations and all(pod.idle for pod in self.claims)

    @cached_property
    def free_bytes(self) -> int:
        """The RAM that is available and that priority work will not need. Below 0 if it lacks."""
        unfilled = (pod.need.memory_bytes - pod.usage.memory_bytes for pod in self.claims)
        return self.node.available_bytes - sum(unfilled) - self.pool.reserved_bytes


class Verdict(NamedTuple):
    action: Action
    why: Explanation


Verdicts = Mapping[Pod, Verdict]


def swap_bytes_per_s(node: Node) -> int:
    return node.swap.reclaim_bytes_per_s or _SLOW_SWAP_BYTES_PER_S


def gangs(pods: Iterable[Pod]) -> dict[str, list[Pod]]:
    """In the order of their first members. Most have only one."""
    found: dict[str, list[Pod]] = {}
    for pod in pods:
        found.setdefault(pod.gang, []).append(pod)
    return found


def total(amounts: Iterable[Resources]) -> Resources:
    cpu_millis = memory_bytes = 0
    for each in amounts:
        cpu_millis, memory_bytes = cpu_millis + each.cpu_millis, memory_bytes + each.memory_bytes
    return Resources(cpu_millis, memory_bytes)


def titles(pods: Sequence[Pod]) -> str:
    return some_of([pod.workload.title for pod in pods[:MOST_NAMED]], len(pods))


def since(began_s: float | None, now_s: float, *, lasting: bool) -> float | None:
    """When something that may still last began."""
    if not lasting:
        return None
    return now_s if began_s is None else began_s


def lasted(since_s: float | None, now_s: float, patience_s: float) -> bool:
    return since_s is not None and now_s - since_s >= patience_s
