"""What happens when swap fills up, the node thrashes, or flash has been written enough."""

from dataclasses import replace

from k3sprio.config.settings import SwapConfig
from k3sprio.model.plans import Action, SwapWatch, Why
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node, Pressure, Swap
from k3sprio.model.workloads import Kind
from k3sprio.policy import backoff
from k3sprio.policy.values import Case, Guards, Holds, Scene, SwapGuard
from k3sprio.policy.victims import in_victim_order
from k3sprio.policy.wear import DAY_S, budget_is_spent, write_budget_bytes

_PATIENCE_S = 5  # how long trouble lasts before a step, and the time between steps
_GUARD_S, _LONGEST_GUARD_S = 30, 600  # how long an offender stays paused after the trouble
_SHORT_OF_RAM_PERCENT = 20  # with more available than this, full swap is only cold memory
_EVICT_AFTER_S = 30
_THRASH_BYTES_PER_S = 4 * MIB  # both ways at once; stands in for PSI


def swap_used_percent(swap: Swap) -> float:
    """For the guards and for the SwapNearlyFull condition alike."""
    return 100 * swap.used_bytes / swap.total_bytes if swap.total_bytes else 0


def swap_is_over(percent: int, node: Node) -> bool:
    return node.swap.total_bytes > 0 and swap_used_percent(node.swap) >= percent


def thrashing_percent(pressure: Pressure) -> float:
    """What `swap.thrash-percent` is compared with, here and for the Thrashing condition."""
    return pressure.memory_full_percent


def may_write(node: Node, watch: SwapWatch, config: SwapConfig) -> bool:
    return not budget_is_spent(write_budget_bytes(node, config), node, watch)


def may_swap(node: Node, watch: SwapWatch, config: SwapConfig) -> bool:
    """Whether we may move memory of our own accord. The kernel still does, sooner than kill."""
    return may_write(node, watch, config) and not swap_is_over(config.hard_percent, node)


def watch_swap(scene: Scene, watch: SwapWatch) -> SwapWatch:
    node, now_s, config = scene.node, scene.now_s, scene.config.swap
    if now_s - watch.day_started_s >= DAY_S:
        watch = replace(watch, day_started_s=now_s, written_before_bytes=node.swap.written_bytes)
    if node.pressure:
        stalled = thrashing_percent(node.pressure) >= config.thrash_percent
        thrashing = stalled and node.swap.in_bytes_per_s > 0
    else:
        thrashing = min(node.swap.in_bytes_per_s, node.swap.out_bytes_per_s) >= _THRASH_BYTES_PER_S
    no_swap_left = not node.swap.total_bytes or swap_is_over(config.hard_percent, node)
    exhausted = no_swap_left and node.available_bytes < scene.pool.margin.memory_bytes
    return replace(
        watch,
        thrashing_since_s=backoff.since(watch.thrashing_since_s, now_s, lasting=thrashing),
        exhausted_since_s=backoff.since(watch.exhausted_since_s, now_s, lasting=exhausted),
    )


def decide_guards(
    scene: Scene, watch: SwapWatch, holds: Holds
) -> tuple[Guards, Case | None, SwapWatch]:
    """One step at a time: pause the worst offender, release one, or name one to evict."""
    now_s, trouble = scene.now_s, _trouble(scene, watch)
    guards = {
        case: SwapGuard(case.track.guard, case.track.guard_spell, case.track.guard_until_s)
        for case in scene.admitted
    }
    cases = [case for case in scene.admitted if not case.exempt]
    guarded = [case for case in cases if case.track.guard]
    for case in guarded if trouble else ():
        guards[case] = guards[case]._replace(guard_until_s=now_s + case.track.guard_spell.rest_s)
    if now_s - watch.acted_s < _PATIENCE_S:
        return guards, None, watch

    if scene.config.swap.evict and backoff.lasted(watch.exhausted_since_s, now_s, _EVICT_AFTER_S):
        pods = [case for case in cases if case.workload.kind is Kind.POD and case.footprint_bytes]
        if pods and not any(case.workload.deleting for case in scene.admitted):
            victim = in_victim_order(pods, lambda case: case.footprint_bytes)[0]
            return guards, victim, replace(watch, acted_s=now_s, exhausted_since_s=now_s)
    if trouble and (worst := _worst_offender(cases, trouble, holds, now_s)):
        free, most_s = worst.track.guard_spell, _LONGEST_GUARD_S
        held = backoff.held(free, now_s, soon_s=most_s, least_s=_GUARD_S, most_s=most_s)
        guards[worst] = SwapGuard(Why(trouble), held, now_s + held.rest_s)
    elif rested := [case for case in guarded if now_s >= guards[case].guard_until_s]:
        case = in_victim_order(rested, lambda case: case.footprint_bytes)[-1]
        freed = backoff.freed(case.track.guard_spell, now_s)
        guards[case] = guards[case]._replace(guard=None, guard_spell=freed)
    else:
        return guards, None, watch
    return guards, None, replace(watch, acted_s=now_s)


def _trouble(scene: Scene, watch: SwapWatch) -> Reason | None:
    node = scene.node
    if backoff.lasted(watch.thrashing_since_s, scene.now_s, _PATIENCE_S):
        return Reason.THRASHING
    short = node.available_bytes * 100 < node.capacity.memory_bytes * _SHORT_OF_RAM_PERCENT
    full = swap_is_over(scene.config.swap.hard_percent, node)
    return Reason.SWAP_FULL if short and full else None


def _worst_offender(cases: list[Case], trouble: Reason, holds: Holds, now_s: float) -> Case | None:
    def offence(case: Case) -> int:
        if trouble is Reason.THRASHING:
            return case.usage.major_faults_per_s
        return case.usage.growth_bytes_per_s

    running = (c for c in cases if not c.track.guard and c.track.action is not Action.PAUSE)
    worst = max((case for case in running if offence(case) > 0), key=offence, default=None)
    # Memory that comes back from swap looks like thrashing, but passes.
    if worst and trouble is Reason.THRASHING and backoff.is_returning(worst, now_s, holds[worst]):
        return None
    return worst
