"""What the planner's steps take, and what they return.

The scene and its cases are the facts, and no step changes them. Where a result is remembered for
the next plan, its fields are named as in `Track`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model.plans import Action, Backoff, Pool, Reservations, Track, Treatment, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node, Override, Snapshot, Usage
from k3sprio.model.workloads import NOTHING, Resources, Workload

_TIGHT_PERCENT = 25  # of RAM available


@dataclass(eq=False)
class Case:
    """What is known of one workload before anything is decided."""

    workload: Workload
    treatment: Treatment
    usage: Usage
    track: Track  # as the last plan left it
    hold: Override | None  # by hand
    charge: Resources = NOTHING  # what it counts as in the pool
    why = Why(Reason.NORMAL)  # its reason, unless a step gives it another
    exempt = False  # batch work that must not be restrained now
    superseded = False  # by a newer pod of its Deployment

    @property
    def footprint_bytes(self) -> int:
        """What it takes when all of it is in RAM."""
        return self.usage.memory_bytes - self.usage.zswap_bytes + self.usage.swap_bytes

    @property
    def swap_need_bytes(self) -> int:
        """What must go to swap if the scheduler hands out all the RAM that it does not request."""
        staying_bytes = max(self.workload.requests.memory_bytes, self.usage.unswappable_bytes)
        return max(0, max(self.workload.ledger.memory_bytes, self.footprint_bytes) - staying_bytes)

    @property
    def swap_left_bytes(self) -> int:
        """Under its swap limit; negative if it is over."""
        return (self.treatment.swap_bytes or 0) - self.usage.swap_bytes

    @property
    def paused_by_hand(self) -> bool:
        return self.hold is not None and self.hold.pause


@dataclass(frozen=True, slots=True)
class Scene:
    """What is known of the node before anything is decided."""

    snapshot: Snapshot
    config: Config
    pool: Pool
    cases: Sequence[Case]
    claims: Sequence[Case]  # priority work that batch work makes way for
    starting: Sequence[Case]  # those of them that have yet to start
    admitted: Sequence[Case]  # batch work that is past the queue and not finished
    queued: Sequence[Case]
    out_of_memory: bool = False  # priority work waits for RAM that only a batch pod's end can free
    replacements: Mapping[Case, Case] = field(default_factory=dict)  # rolling updates: new to old
    reservations: Reservations = field(default_factory=dict)

    @property
    def now_s(self) -> float:
        return self.snapshot.now_s

    @property
    def node(self) -> Node:
        return self.snapshot.box.node

    @property
    def memory_is_claimed(self) -> bool:
        return bool(self.claims or self.reservations)

    @property
    def ram_is_tight(self) -> bool:
        return self.node.available_bytes * 100 < self.node.capacity.memory_bytes * _TIGHT_PERCENT


class PoolHold(NamedTuple):
    """Whether it is kept out of the pool: for CPU, which throttles it, or memory, which pauses."""

    cpu_hold: Why | None
    cpu_spell: Backoff
    memory_hold: Why | None
    memory_spell: Backoff
    cpu_wanted_millis: int


class SwapGuard(NamedTuple):
    """Whether it is paused because the node thrashes or swap is full."""

    guard: Why | None
    guard_spell: Backoff
    guard_until_s: float


class Verdict(NamedTuple):
    action: Action
    why: Why


class Restraint(NamedTuple):
    """A verdict that is safe to carry out, since it gets no container restarted."""

    action: Action
    why: Why
    cpu_floor_millis: int
    eased_until_s: float


Holds = Mapping[Case, PoolHold]
Guards = Mapping[Case, SwapGuard]
Verdicts = Mapping[Case, Verdict]
Restraints = Mapping[Case, Restraint]


def titles(cases: Sequence[Case]) -> str:
    more = f" and {len(cases) - 2} more" if len(cases) > 2 else ""
    return ", ".join(case.workload.title for case in cases[:2]) + more


def total_charge(cases: Iterable[Case]) -> Resources:
    return sum((case.charge for case in cases), NOTHING)
