"""Which batch work is held out of the pool because it no longer fits, and which is released."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from k3sprio.config.settings import Trigger
from k3sprio.model.plans import Action, Backoff, Why
from k3sprio.model.quantities import human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import OnPriority, Resource
from k3sprio.policy import backoff
from k3sprio.policy.pool import amount_text, excess, has_room, needs_text, pool_text
from k3sprio.policy.values import Case, Holds, PoolHold, Scene, total_charge
from k3sprio.policy.victims import choose_victims

_REASONS = {
    (Resource.CPU, False): Reason.CPU_POOL,
    (Resource.CPU, True): Reason.CPU_USAGE,
    (Resource.MEMORY, False): Reason.MEMORY_POOL,
    (Resource.MEMORY, True): Reason.MEMORY_USAGE,
}
_TURN_PER_MOVE = 5  # a turn in memory lasts this many times as long as moving the memory takes
_AT_CAP_PERCENT, _FULL_PERCENT = 80, 95
_FLAP_S = 30  # a workload that is held again this soon was released for nothing


def decide_holds(
    scene: Scene, resumed_s: float, *, may_swap: bool, stay: bool
) -> tuple[Holds, float]:
    """Also returns when a workload last got its memory back. They do one by one, or `stay` out."""
    memory = _Tally(scene, Resource.MEMORY, {c: _carried_over(c, scene) for c in scene.admitted})
    memory.hold_back_the_excess()
    memory.note_gaps()
    spaced = scene.now_s - resumed_s >= scene.config.batch.resume_gap_s
    if spaced and not (stay or scene.urgent_starts):
        if fitting := next(memory.next_to_fit(), None):
            memory.release(fitting)
            resumed_s = scene.now_s
        elif may_swap and memory.rotate():
            resumed_s = scene.now_s

    memory.restate_reasons()

    cpu = _Tally(scene, Resource.CPU, memory.holds)
    cpu.hold_back_the_excess()
    for case in cpu.next_to_fit():
        cpu.release(case)
    cpu.restate_reasons()
    return cpu.holds, resumed_s


def _carried_over(case: Case, scene: Scene) -> PoolHold:
    track, used_millis, node = case.track, case.usage.cpu_millis, scene.node
    # What a workload uses at its cap, or on a full node, says little of what it would use.
    at_cap = track.cpu_cap_millis and used_millis * 100 >= track.cpu_cap_millis * _AT_CAP_PERCENT
    full = node.used.cpu_millis * 100 >= node.capacity.cpu_millis * _FULL_PERCENT
    went_short = at_cap or full or track.action is Action.PAUSE
    wanted_millis = max(used_millis, track.cpu_wanted_millis if went_short else 0)
    since = track.memory_spell
    if not case.exempt:
        return PoolHold(
            track.cpu_hold, track.cpu_spell, track.memory_hold, since, wanted_millis, track.gaps
        )
    since = backoff.freed(since, scene.now_s) if track.memory_hold else since
    return PoolHold(None, track.cpu_spell, None, since, wanted_millis)


@dataclass(slots=True)
class _Gauge:
    """One trigger, with the load that it sees while workloads are held and released."""

    resource: Resource
    by_usage: bool
    trigger: Trigger
    capacity: int
    holds: Holds
    load: int = 0
    returning: int = 0  # still to come back from swap, to workloads that were released
    reserved: int = 0  # of the load, or missing from the capacity

    def weigh(self, case: Case) -> int:
        """What holding it back would free."""
        if self.resource is Resource.CPU:
            return case.usage.cpu_millis if self.by_usage else case.charge.cpu_millis
        size_bytes = case.usage.memory_bytes if self.by_usage else case.charge.memory_bytes
        return max(0, size_bytes - case.usage.unswappable_bytes)

    def weigh_free(self, case: Case) -> int:
        """A held workload uses less than it will once it is released."""
        if self.resource is Resource.CPU:
            return max(self.weigh(case), self.holds[case].cpu_wanted_millis)
        return max(self.weigh(case), case.footprint_bytes - case.usage.unswappable_bytes)

    def may_take(self, case: Case) -> bool:
        threshold = self.trigger.priority_threshold
        return not case.exempt and (threshold is None or case.workload.priority <= threshold)

    def shortfall(self, case: Case) -> int:
        """What must go for this held workload to be released."""
        load = self.load + self.returning + self.weigh_free(case)
        if has_room(load, self.capacity, self.trigger):
            return 0
        return load - self.capacity * self.trigger.target_percent // 100

    def why(self) -> Why:
        text = partial(amount_text, self.resource)
        if self.by_usage:
            used = text(self.load - self.reserved)
            detail = f"{used} of the node's {text(self.capacity)} was in use"
        else:
            pool = pool_text(self.resource, self.capacity, self.trigger)
            detail = f"batch work needed {text(self.load)}, but {pool}"
        return Why(_REASONS[self.resource, self.by_usage], detail + _reserved_text(self.reserved))


def _reserved_text(size_bytes: int) -> str:
    return f", with {human_bytes(size_bytes)} reserved for priority work" if size_bytes else ""


class _Tally:
    """The workloads that run, and those that are held, for one resource."""

    def __init__(self, scene: Scene, resource: Resource, holds: Holds) -> None:
        self.scene, self.resource, self.holds = scene, resource, dict(holds)
        # What is paused for its memory uses no CPU.
        cases = [
            c for c in scene.admitted if resource is Resource.MEMORY or not holds[c].memory_hold
        ]
        self.running = dict.fromkeys(case for case in cases if not self.hold_of(case))
        held = [case for case in cases if self.hold_of(case)]
        config = scene.config.pool[resource]
        charged = _Gauge(resource, False, config.requests, scene.pool.size[resource], holds)
        charged.load = sum(map(charged.weigh, self.running))
        used = _Gauge(resource, True, config.usage, scene.node.capacity[resource], holds)
        used.load = scene.node.used[resource] - sum(map(used.weigh, held))  # as good as released
        if resource is Resource.MEMORY:
            charged.load += sum(case.usage.unswappable_bytes for case in cases)  # held or not
            returning = (c for c in self.running if backoff.is_returning(c, scene.now_s, holds[c]))
            used.returning = sum(case.usage.swap_bytes for case in returning)
            charged.reserved = used.reserved = scene.pool.reserved_bytes
            used.load += used.reserved
        self.gauges = [gauge for gauge in (charged, used) if gauge.trigger.enabled]
        self.waiting = sorted(held, key=lambda c: (self.backoff_of(c).since_s, c.workload.uid))

    def hold_of(self, case: Case) -> Why | None:
        hold = self.holds[case]
        return hold.cpu_hold if self.resource is Resource.CPU else hold.memory_hold

    def backoff_of(self, case: Case) -> Backoff:
        hold = self.holds[case]
        return hold.cpu_spell if self.resource is Resource.CPU else hold.memory_spell

    def hold(self, case: Case, why: Why) -> None:
        batch = self.scene.config.batch
        held = backoff.held(
            self.backoff_of(case),
            self.scene.now_s,
            soon_s=_FLAP_S,
            least_s=batch.min_hold_s,
            most_s=batch.turn_s,
        )
        self._note(case, why, held)
        del self.running[case]
        for gauge in self.gauges:
            gauge.load -= gauge.weigh(case)

    def release(self, case: Case) -> None:
        self._note(case, None, backoff.freed(self.backoff_of(case), self.scene.now_s))
        self.running[case] = None
        for gauge in self.gauges:
            gauge.load += gauge.weigh_free(case)

    def _note(self, case: Case, why: Why | None, since: Backoff) -> None:
        hold = self.holds[case]
        if self.resource is Resource.CPU:
            self.holds[case] = hold._replace(cpu_hold=why, cpu_spell=since)
        else:
            self.holds[case] = hold._replace(memory_hold=why, memory_spell=since, cpu_hold=None)

    def would_be_alone(self, without: Sequence[Case] = ()) -> bool:
        """With no priority work, one workload always runs, however large."""
        scene, of_memory = self.scene, self.resource is Resource.MEMORY
        claimed = scene.memory_is_claimed if of_memory else scene.claims
        return not claimed and len(without) == len(self.running)

    def unchanged_s(self, case: Case) -> float:
        return self.scene.now_s - max(self.backoff_of(case).since_s, case.track.entered_s)

    def hold_back_the_excess(self) -> None:
        for gauge in self.gauges:
            need = excess(gauge.load, gauge.capacity, gauge.trigger, by_usage=gauge.by_usage)
            if not need:
                continue
            victims = choose_victims(filter(gauge.may_take, self.running), need, gauge.weigh)
            why = gauge.why()
            for case in victims[:-1] if self.would_be_alone(victims) else victims:
                self.hold(case, why)

    def next_to_fit(self) -> Iterator[Case]:
        for case in sorted(self.waiting, key=self._place_in_line):
            rested = self.unchanged_s(case) >= self.backoff_of(case).rest_s
            if rested and self._fits(case) and not (case.paused_by_hand or self._short_gaps(case)):
                yield case

    def _place_in_line(self, case: Case) -> tuple[int, bool]:
        """A loan may be taken back, so it goes first to work that it costs no move."""
        must_move = bool(self.scene.pool.lent.memory_bytes and case.usage.swap_bytes)
        return -case.workload.priority, must_move

    def _fits(self, case: Case) -> bool:
        return self.would_be_alone() or not any(gauge.shortfall(case) for gauge in self.gauges)

    def note_gaps(self) -> None:
        for case, hold in self.holds.items():
            fits = not hold.memory_hold or (case.track.memory_hold and self._fits(case))
            gaps = backoff.watch_gaps(hold.gaps, self.scene.now_s, fits=bool(fits))
            self.holds[case] = hold._replace(gaps=gaps)

    def restate_reasons(self) -> None:
        """With this plan's figures, so that they agree with the pool's in the status."""
        resource, pool = self.resource, self.scene.pool
        trigger, size = self.scene.config.pool[resource].requests, pool.size[resource]
        # What is held for CPU runs all the same.
        throttled = [c for c in self.holds if resource is Resource.CPU and self.hold_of(c)]
        running = total_charge([*self.running, *throttled])[resource]
        short = _REASONS[resource, False]
        for case in self.holds:
            if not (why := self.hold_of(case)):
                continue
            if short_gaps := self._short_gaps(case):
                why = short_gaps
            elif why.reason is short and throttled:
                needs = f"running batch work needs {amount_text(resource, running)}"
                why = Why(short, f"{needs}, and {pool_text(resource, size, trigger)}")
            elif why.reason in (short, Reason.SHORT_GAPS) and not self._fits(case):
                detail = needs_text(resource, case.charge[resource], running, size, trigger)
                why = Why(short, detail + _reserved_text(pool.reserved_bytes))
            elif why.reason is short:
                why = Why(short, "it fits again, and is released soon")
            self._note(case, why, self.backoff_of(case))

    def _short_gaps(self, case: Case) -> Why | None:
        gaps = self.holds[case].gaps
        if self.resource is Resource.CPU or not backoff.gaps_are_short(case, gaps, self.scene):
            return None
        gap, size = human_duration(max(gaps.lengths_s)), human_bytes(case.usage.swap_bytes)
        return Why(Reason.SHORT_GAPS, f"they last up to {gap}, and it has {size} in swap")

    def rotate(self) -> bool:
        """Release the longest waiter, in place of workloads that have had a full turn."""
        movable = [case for case in self.running if self._may_move_out(case)]
        # One that no rotation can make room for must not hold up the others.
        if not (case := next(self._fitting_in_place_of(movable), None)):
            return False
        replaceable = dict.fromkeys(filter(self._has_had_its_turn, movable))
        leaving: list[Case] = []
        enough = True
        for gauge in self.gauges:
            need = gauge.shortfall(case) - sum(map(gauge.weigh, leaving))
            victims = choose_victims(replaceable, need, gauge.weigh)
            enough &= sum(map(gauge.weigh, victims)) >= need
            leaving += victims
            for victim in victims:
                del replaceable[victim]
        if not enough and not self.would_be_alone(leaving := [*leaving, *replaceable]):
            return False
        for each in leaving:
            self.hold(each, Why(Reason.TURN_OVER, case.workload.title))
        self.release(case)
        return True

    def _fitting_in_place_of(self, leaving: Sequence[Case]) -> Iterator[Case]:
        freed = [(gauge, gauge.returning + sum(map(gauge.weigh, leaving))) for gauge in self.gauges]
        for case in filter(self._is_due, self.waiting):
            if self.would_be_alone(leaving) or all(g.shortfall(case) <= n for g, n in freed):
                yield case

    def _is_due(self, case: Case) -> bool:
        """It has waited, and would run if it had the memory."""
        makes_way = self.scene.claims and case.treatment.on_priority is OnPriority.PAUSE
        would_run = case.workload.working and not (case.paused_by_hand or makes_way)
        return would_run and self.unchanged_s(case) >= case.treatment.max_pause_s

    def _may_move_out(self, case: Case) -> bool:
        has_swap = bool(case.treatment.swap_bytes and self.scene.node.swap.total_bytes)
        can_move = has_swap or not case.workload.working
        return can_move and all(gauge.may_take(case) for gauge in self.gauges)

    def _has_had_its_turn(self, case: Case) -> bool:
        turn_s = max(self.scene.config.batch.turn_s, _TURN_PER_MOVE * backoff.moving_s(case))
        return self.unchanged_s(case) >= turn_s
