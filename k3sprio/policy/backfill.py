"""Which queued pods may overtake batch work that is waiting, in the queue or in swap.

A pod overtakes only while those ahead of it could not run even if nobody had overtaken them. From
then on they wait only for the pods that are already in, and for a bounded time.
"""

from collections.abc import Sequence, Set
from functools import cached_property

from k3sprio.model.plans import Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Resource, Resources
from k3sprio.policy.backoff import lasted
from k3sprio.policy.occupancy import Occupancy, place_in_line
from k3sprio.policy.pool import has_room
from k3sprio.policy.values import Case, titles, total_charge


class Backfill:
    """It is asked about each pod that would otherwise wait, in the order of the queue."""

    def __init__(self, inside: Occupancy) -> None:
        self._inside, self._scene = inside, inside.scene
        self._held = [case for case, hold in inside.holds.items() if hold.memory_hold]
        self._first: Case | None = None  # in the queue
        self._first_is_blocked = True
        self._admitted_overdue = False  # one in each plan, since each costs a pass over all pods
        self._ahead_bytes = 0  # the swap need of those inside that have not overtaken the first
        self._left_out = sum(
            (case.full_charge - Resources(0, case.usage.unswappable_bytes) for case in self._held),
            NOTHING,
        )

    def consider(self, case: Case) -> Why | None:
        """Why it is admitted after all, if it is."""
        is_open = self._first_is_blocked and self._fits(case) and self._held_are_blocked
        if is_open and self._leaves_swap_for_the_first(case):
            ahead = [self._first] if self._first else self._held
            return Why(Reason.BACKFILL, titles(ahead))
        if self._first:
            return None
        inside = self._inside
        overtakers = _overtakers(case, inside.cases)
        if overtakers and self._would_be_admitted(case, without=set(overtakers)):
            if not self._admitted_overdue and self._has_waited_enough(case, overtakers):
                self._admitted_overdue = True
                return Why(Reason.WAITED_LONG)
            self._first_is_blocked = False
        self._first = case
        self._ahead_bytes = inside.swap_need_bytes - sum(c.swap_need_bytes for c in overtakers)
        return None

    def _fits(self, case: Case) -> bool:
        """Work that never ends would never give the room back."""
        inside = self._inside
        return (
            not case.workload.endless
            and self._pool_has_room(inside.charged - self._left_out + case.charge)
            and not inside.stops(case)
        )

    def _leaves_swap_for_the_first(self, case: Case) -> bool:
        inside, first = self._inside, self._first
        if not first:
            return True
        overtaking_bytes = inside.swap_need_bytes - self._ahead_bytes + case.swap_need_bytes
        return not inside.lacks_swap(first, inside.endless_bytes + overtaking_bytes)

    def _pool_has_room(
        self, load: Resources, resources: Sequence[Resource] = tuple(Resource)
    ) -> bool:
        size, config = self._scene.pool.size, self._scene.config.pool
        triggers = ((each, config[each].requests) for each in resources)
        return all(not t.enabled or has_room(load[each], size[each], t) for each, t in triggers)

    @cached_property
    def _held_are_blocked(self) -> bool:
        running = [case for case, hold in self._inside.holds.items() if not hold.memory_hold]
        return all(case.paused_by_hand or self._is_blocked(case, running) for case in self._held)

    def _is_blocked(self, case: Case, running: Sequence[Case]) -> bool:
        """Whether it could neither be released, nor change places with those that run."""
        scene, since_s = self._scene, self._inside.holds[case].memory_spell.since_s
        is_due = lasted(since_s, scene.now_s, case.treatment.max_pause_s)
        beside = [] if is_due else [each for each in running if each.track.entered_s <= since_s]
        if not (beside or scene.memory_is_claimed):
            return False  # it would run alone
        return not self._pool_has_room(total_charge([case, *beside]), [Resource.MEMORY])

    def _would_be_admitted(self, case: Case, without: Set[Case]) -> bool:
        inside = self._inside
        others = [each for each in inside.cases if each not in without]
        unovertaken = Occupancy(self._scene, others, inside.holds, inside.starting_since_s)
        return unovertaken.verdict(case)[0] is Action.NONE

    def _has_waited_enough(self, case: Case, overtakers: Sequence[Case]) -> bool:
        """Beside them it then takes turns in memory."""
        inside, now_s = self._inside, self._scene.now_s
        latest_s = max(each.track.entered_s for each in overtakers)
        return (
            lasted(case.track.held_s, now_s, case.treatment.max_pause_s)
            and lasted(latest_s, now_s, self._scene.config.batch.turn_s)
            and not inside.stops(case)
        )


def _overtakers(waiter: Case, cases: Sequence[Case]) -> list[Case]:
    """Those that were admitted from behind it while it waited, this plan's included."""
    place, since_s = place_in_line(waiter.workload), waiter.track.held_s
    return [
        case
        for case in cases
        if place_in_line(case.workload) > place
        and (case.workload.gated or (since_s is not None and case.track.entered_s >= since_s))
    ]
