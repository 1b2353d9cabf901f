"""What the planner's steps take, and what they return.

The scene and its cases are the facts, and no step changes them. Where a result is remembered for
the next plan, its fields are named as in `Track`.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model.names import MOST_NAMED, some_of
from k3sprio.model.plans import Action, Backoff, Gaps, Pool, Reservations, Track, Treatment, Why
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
    lends = False  # priority work that has settled
    uncharged = NOTHING  # of its request, since it does not use that

    @property
    def full_charge(self) -> Resources:
        """What it counts as when it uses its whole request."""
        return self.charge + self.uncharged

    @property
    def is_starting(self) -> bool:
        return self.why.reason is Reason.STARTING

    @property
    def footprint_bytes(self) -> int:
        """What it takes when all of it is in RAM."""
        return self.usage.memory_bytes - self.usage.zswap_bytes + self.usage.swap_bytes

    @property
    def staying_bytes(self) -> int:
        """What stays in RAM, whatever priority work wants."""
        return max(self.workload.requests.memory_bytes, self.usage.unswappable_bytes)

    @property
    def swap_need_bytes(self) -> int:
        """What must go to swap if the scheduler hands out all the RAM that it does not request."""
        size_bytes = max(self.workload.ledger.memory_bytes, self.footprint_bytes)
        return max(0, size_bytes - self.staying_bytes)

    @property
    def swap_left_bytes(self) -> int:
        """Under its swap limit; negative if it is over."""
        return (self.treatment.swap_bytes or 0) - self.usage.swap_bytes

    @property
    def paused_by_hand(self) -> bool:
        return self.hold is not None and self.hold.pause


@dataclass(frozen=True)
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
    frequent_starts: bool = False  # too frequent for batch work to be paused for each
    slows_starts: bool = True  # batch work would, if it went on running
    charges_by_use: bool = False  # batch work counts with the memory that it uses

    @property
    def now_s(self) -> float:
        return self.snapshot.now_s

    @property
    def node(self) -> Node:
        return self.snapshot.box.node

    @property
    def memory_is_claimed(self) -> bool:
        return bool(self.claims or self.reservations)

    @cached_property
    def idle_claims(self) -> Sequence[Case]:
        return [case for case in self.claims if case.track.activity.is_idle(self.now_s)]

    @property
    def priority_is_busy(self) -> bool:
        return len(self.idle_claims) < len(self.claims)

    @cached_property
    def urgent_starts(self) -> Sequence[Case]:
        """The starts that batch work makes way for. One that is idle may be waiting for it."""
        return (
            [] if self.frequent_starts else [c for c in self.starting if c not in self.idle_claims]
        )

    @property
    def pauses_for_start(self) -> bool:
        return self.slows_starts and bool(self.urgent_starts)

    @cached_property
    def all_lend(self) -> bool:
        """True with no priority work, too."""
        return not self.reservations and all(case.lends for case in self.claims)

    @cached_property
    def is_calm(self) -> bool:
        """Whether no priority work would mind if batch work's memory were moved."""
        return self.all_lend and not self.priority_is_busy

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
    gaps: Gaps = Gaps()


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
    return some_of([case.workload.title for case in cases[:MOST_NAMED]], len(cases))


def total_charge(cases: Iterable[Case]) -> Resources:
    return sum((case.charge for case in cases), NOTHING)
