"""Holding batch work back when it outgrows the pool, and letting it in again, in turns.

A hold on memory leads to a pause, and a hold on CPU to a throttle; `restraints` sees to that.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from k3sprio.model.config import Trigger
from k3sprio.model.plans import Why
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Resource
from k3sprio.policy.pool import amount_text, excess, has_room
from k3sprio.policy.scene import Case, Scene
from k3sprio.policy.victims import choose_victims, in_victim_order

_REASONS = {
    (Resource.CPU, False): Reason.CPU_POOL,
    (Resource.CPU, True): Reason.CPU_USAGE,
    (Resource.MEMORY, False): Reason.MEMORY_POOL,
    (Resource.MEMORY, True): Reason.MEMORY_USAGE,
}
# A turn lasts five times as long as moving the memory out and in takes on slow flash.
_SLOW_SWAP_BYTES_PER_S = 50 * MIB
_TURN_PER_MOVE = 5


@dataclass(slots=True)
class _Gauge:
    """One trigger, with the load that it sees while workloads are held and let in."""

    resource: Resource
    by_usage: bool
    trigger: Trigger
    capacity: int
    load: int

    def weigh(self, case: Case) -> int:
        if not self.by_usage:
            return case.charge[self.resource]
        return case.usage.cpu_millis if self.resource is Resource.CPU else case.usage.memory_bytes

    def weigh_free(self, case: Case) -> int:
        """A held workload uses less than it will once it is let in."""
        if not self.by_usage:
            return self.weigh(case)
        return 2 * case.usage.cpu_millis if self.resource is Resource.CPU else case.footprint_bytes

    def may_take(self, case: Case) -> bool:
        threshold = self.trigger.priority_threshold
        return not case.exempt and (threshold is None or case.workload.priority <= threshold)

    def shortfall(self, case: Case) -> int:
        """What must go for this held workload to be let in."""
        load = self.load + self.weigh_free(case)
        if has_room(load, self.capacity, self.trigger):
            return 0
        return load - self.capacity * self.trigger.target_percent // 100

    def why(self) -> Why:
        load, capacity = (amount_text(self.resource, each) for each in (self.load, self.capacity))
        what = "the node used" if self.by_usage else "batch work was charged"
        return Why(_REASONS[self.resource, self.by_usage], f"{what} {load} of {capacity}")


class _Side:
    """The workloads that run, and those that are held, for one resource."""

    def __init__(self, scene: Scene, resource: Resource) -> None:
        self.scene, self.resource = scene, resource
        # What is paused for its memory uses no CPU.
        cases = [
            c for c in scene.admitted if resource is Resource.MEMORY or not c.track.memory_hold
        ]
        self.running = dict.fromkeys(case for case in cases if not self.hold_of(case))
        held = [case for case in cases if self.hold_of(case)]
        config = scene.config.pool[resource]
        charged = _Gauge(resource, False, config.requests, scene.pool.size[resource], 0)
        charged.load = sum(map(charged.weigh, self.running))
        used = _Gauge(resource, True, config.usage, scene.node.capacity[resource], 0)
        used.load = scene.node.used[resource] - sum(map(used.weigh, held))  # as good as released
        self.gauges = [gauge for gauge in (charged, used) if gauge.trigger.enabled]
        self.waiting = sorted(
            held, key=lambda c: (-c.workload.priority, c.track.hold_changed_s, c.workload.uid)
        )

    def hold_of(self, case: Case) -> Why | None:
        return case.track.cpu_hold if self.resource is Resource.CPU else case.track.memory_hold

    def set_hold(self, case: Case, why: Why | None) -> None:
        if self.resource is Resource.CPU:
            case.track.cpu_hold = why
        else:
            case.track.memory_hold, case.track.cpu_hold = why, None
        case.track.hold_changed_s = self.scene.now_s
        for gauge in self.gauges:
            gauge.load += -gauge.weigh(case) if why else gauge.weigh_free(case)
        if why:
            del self.running[case]
        else:
            self.running[case] = None

    def would_be_alone(self, without: Iterable[Case] = ()) -> bool:
        """With no priority work, one workload always runs, however large."""
        return not self.scene.claims and not self.running.keys() - set(without)

    def unchanged_s(self, case: Case) -> float:
        return self.scene.now_s - case.track.hold_changed_s

    def hold_back_the_excess(self) -> None:
        for gauge in self.gauges:
            need = excess(gauge.load, gauge.capacity, gauge.trigger, by_usage=gauge.by_usage)
            if not need:
                continue
            victims = choose_victims(filter(gauge.may_take, self.running), need, gauge.weigh)
            why = gauge.why()
            for case in victims[:-1] if self.would_be_alone(victims) else victims:
                self.set_hold(case, why)

    def next_to_fit(self) -> Iterable[Case]:
        for case in self.waiting:
            rested = self.unchanged_s(case) >= self.scene.config.batch.min_hold_s
            fits = self.would_be_alone() or not any(gauge.shortfall(case) for gauge in self.gauges)
            if self.hold_of(case) and rested and fits:
                yield case

    def rotate(self) -> bool:
        """Let the longest waiter in, in place of workloads that have had a full turn."""
        due = [c for c in self.waiting if self.unchanged_s(c) >= c.treatment.max_pause_s]
        if not due:
            return False
        case = max(due, key=self.unchanged_s)
        ripe = [
            each
            for each in self.running
            if self._has_had_its_turn(each) and all(gauge.may_take(each) for gauge in self.gauges)
        ]
        ripe = in_victim_order(ripe, lambda each: round(self.unchanged_s(each)))
        shortfalls = [gauge.shortfall(case) for gauge in self.gauges]
        leaving = []
        for each in ripe:
            if not any(shortfall > 0 for shortfall in shortfalls):
                break
            leaving.append(each)
            shortfalls = [s - g.weigh(each) for s, g in zip(shortfalls, self.gauges, strict=True)]
        if any(shortfall > 0 for shortfall in shortfalls) and not self.would_be_alone(leaving):
            return False
        for each in leaving:
            self.set_hold(each, Why(Reason.TURN_OVER, case.workload.title))
        self.set_hold(case, None)
        return True

    def _has_had_its_turn(self, case: Case) -> bool:
        moving_s = 2 * case.footprint_bytes / _SLOW_SWAP_BYTES_PER_S
        turn_s = max(self.scene.config.batch.turn_s, _TURN_PER_MOVE * moving_s)
        return self.unchanged_s(case) >= turn_s


def update_holds(scene: Scene, resumed_s: float, *, may_swap: bool) -> float:
    """Returns when a workload last got its memory back. They return one by one."""
    for case in scene.admitted:
        if case.exempt:
            case.track.cpu_hold = case.track.memory_hold = None

    memory = _Side(scene, Resource.MEMORY)
    memory.hold_back_the_excess()
    if not scene.starting and scene.now_s - resumed_s >= scene.config.batch.resume_gap_s:
        if fitting := next(iter(memory.next_to_fit()), None):
            memory.set_hold(fitting, None)
            resumed_s = scene.now_s
        elif may_swap and memory.rotate():
            resumed_s = scene.now_s

    cpu = _Side(scene, Resource.CPU)
    cpu.hold_back_the_excess()
    for case in cpu.next_to_fit():
        cpu.set_hold(case, None)
    return resumed_s
