"""What happens when swap fills up, the node thrashes, or flash has been written enough."""

from dataclasses import replace

from k3sprio.model.config import SwapConfig
from k3sprio.model.plans import Action, SwapWatch, Why
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node
from k3sprio.policy.scene import Case, Scene
from k3sprio.policy.victims import in_victim_order

_DAY_S = 86400
_PATIENCE_S = 5  # how long trouble lasts before a step, and the time between steps
_GUARD_S = 30  # how long an offender stays paused once the trouble is over
_EVICTION_PATIENCE_S = 30
_THRASH_BYTES_PER_S = 4 * MIB  # both ways at once; stands in for PSI


def swap_is_over(percent: int, node: Node) -> bool:
    total_bytes = node.swap.total_bytes
    return total_bytes > 0 and node.swap.used_bytes * 100 >= total_bytes * percent


def written_today_bytes(node: Node, watch: SwapWatch) -> int:
    return max(0, node.swap.written_bytes - watch.written_before_bytes)


def may_swap(node: Node, watch: SwapWatch, config: SwapConfig) -> bool:
    """Whether we may move memory of our own accord. The kernel still does, sooner than kill."""
    budget_bytes = config.daily_write_budget_bytes
    spent = budget_bytes is not None and written_today_bytes(node, watch) >= budget_bytes
    return not spent and not swap_is_over(config.hard_percent, node)


def watch_swap(scene: Scene, watch: SwapWatch) -> SwapWatch:
    node, now_s, config = scene.node, scene.now_s, scene.config.swap
    if now_s - watch.day_started_s >= _DAY_S:
        watch = replace(watch, day_started_s=now_s, written_before_bytes=node.swap.written_bytes)
    if node.pressure:
        stalled = node.pressure.memory_full_percent >= config.thrash_percent
        thrashing = stalled and node.swap.in_bytes_per_s > 0
    else:
        thrashing = min(node.swap.in_bytes_per_s, node.swap.out_bytes_per_s) >= _THRASH_BYTES_PER_S
    no_swap_left = not node.swap.total_bytes or swap_is_over(config.hard_percent, node)
    exhausted = no_swap_left and node.available_bytes < scene.pool.margin.memory_bytes

    def since(began_s: float | None, lasting: bool) -> float | None:
        return None if not lasting else now_s if began_s is None else began_s

    return replace(
        watch,
        thrashing_since_s=since(watch.thrashing_since_s, thrashing),
        exhausted_since_s=since(watch.exhausted_since_s, exhausted),
    )


def guard(scene: Scene, watch: SwapWatch) -> SwapWatch:
    """One step at a time: pause the worst offender, let one go again, or evict."""
    now_s, trouble = scene.now_s, _trouble(scene, watch)
    cases = [case for case in scene.admitted if not case.exempt]
    guarded = [case for case in cases if case.track.guard]
    if trouble:
        for case in guarded:
            case.track.guard_until_s = now_s + _GUARD_S
    if now_s - watch.acted_s < _PATIENCE_S:
        return watch

    if _lasted(watch.exhausted_since_s, now_s, _EVICTION_PATIENCE_S) and scene.config.swap.evict:
        pods = [case for case in cases if case.workload.namespace and case.footprint_bytes]
        if pods and not any(case.workload.deleting for case in scene.admitted):
            in_victim_order(pods, lambda case: case.footprint_bytes)[0].evict = True
            return replace(watch, acted_s=now_s, exhausted_since_s=now_s)
    if trouble and (worst := _worst_offender(cases, trouble)):
        worst.track.guard, worst.track.guard_until_s = Why(trouble), now_s + _GUARD_S
    elif rested := [case for case in guarded if now_s >= case.track.guard_until_s]:
        in_victim_order(rested, lambda case: case.footprint_bytes)[-1].track.guard = None
    else:
        return watch
    return replace(watch, acted_s=now_s)


def _lasted(since_s: float | None, now_s: float, patience_s: float) -> bool:
    return since_s is not None and now_s - since_s >= patience_s


def _trouble(scene: Scene, watch: SwapWatch) -> Reason | None:
    if _lasted(watch.thrashing_since_s, scene.now_s, _PATIENCE_S):
        return Reason.THRASHING
    return Reason.SWAP_FULL if swap_is_over(scene.config.swap.hard_percent, scene.node) else None


def _worst_offender(cases: list[Case], trouble: Reason) -> Case | None:
    def offence(case: Case) -> int:
        if trouble is Reason.THRASHING:
            return case.usage.major_faults_per_s
        return case.usage.growth_bytes_per_s

    running = (c for c in cases if not c.track.guard and c.track.action is not Action.PAUSE)
    return max((case for case in running if offence(case) > 0), key=offence, default=None)
