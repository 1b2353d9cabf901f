"""What happens when swap fills up, the node thrashes, or flash has been written enough."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from k3sprio.config.settings import Config, SwapConfig
from k3sprio.model.plans import Action, Explanation, SwapWatch
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node, Pressure, Swap
from k3sprio.model.workloads import Kind
from k3sprio.policy.context import Context, Pod, lasted, since
from k3sprio.policy.fit import in_order
from k3sprio.policy.pool import margin_bytes
from k3sprio.policy.wear import DAY_S, budget_is_spent, write_budget_bytes

_PATIENCE_S = 5  # how long trouble lasts before a step, and the time between steps
_GUARD_S = 30  # how long an offender stays paused after the trouble
_SHORT_OF_RAM_PERCENT = 20  # with more available than this, full swap is only cold memory
_EVICT_AFTER_S = 30
_THRASH_BYTES_PER_S = 4 * MIB  # both ways at once; stands in for PSI


class Guard(NamedTuple):
    why: Explanation
    until_s: float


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


def watch_swap(node: Node, watch: SwapWatch, now_s: float, config: Config) -> SwapWatch:
    if now_s - watch.day_started_s >= DAY_S:
        watch = replace(watch, day_started_s=now_s, written_before_bytes=node.swap.written_bytes)
    if node.pressure:
        stalled = thrashing_percent(node.pressure) >= config.swap.thrash_percent
        thrashing = stalled and node.swap.in_bytes_per_s > 0
    else:
        thrashing = min(node.swap.in_bytes_per_s, node.swap.out_bytes_per_s) >= _THRASH_BYTES_PER_S
    no_swap_left = not node.swap.total_bytes or swap_is_over(config.swap.hard_percent, node)
    exhausted = no_swap_left and node.available_bytes < margin_bytes(node, config)
    return replace(
        watch,
        thrashing_since_s=since(watch.thrashing_since_s, now_s, lasting=thrashing),
        exhausted_since_s=since(watch.exhausted_since_s, now_s, lasting=exhausted),
    )


def decide_guards(
    context: Context, watch: SwapWatch
) -> tuple[Mapping[Pod, Guard], Pod | None, SwapWatch]:
    """One step at a time: pause the worst offender, release one, or name one to evict."""
    now_s, trouble = context.now_s, _trouble(context, watch)
    pods = [pod for pod in context.admitted if not pod.exempt]
    guards = {
        pod: Guard(pod.state.guard, now_s + _GUARD_S if trouble else pod.state.guard_until_s)
        for pod in pods
        if pod.state.guard
    }
    if now_s - watch.acted_s < _PATIENCE_S:
        return guards, None, watch

    if context.config.swap.evict and lasted(watch.exhausted_since_s, now_s, _EVICT_AFTER_S):
        victims = [pod for pod in pods if pod.workload.kind is Kind.POD and pod.footprint_bytes]
        if victims and not any(pod.workload.deleting for pod in context.admitted):
            return (
                guards,
                in_order(victims)[-1],
                replace(watch, acted_s=now_s, exhausted_since_s=now_s),
            )
    if trouble and (worst := _worst_offender(pods, trouble, now_s)):
        guard = Guard(Explanation(trouble), now_s + _GUARD_S)
        guards |= {pod: guard for pod in pods if pod.gang == worst.gang}
    elif rested := in_order(pod for pod, guard in guards.items() if now_s >= guard.until_s):
        guards = {pod: guard for pod, guard in guards.items() if pod.gang != rested[0].gang}
    else:
        return guards, None, watch
    return guards, None, replace(watch, acted_s=now_s)


def _trouble(context: Context, watch: SwapWatch) -> Reason | None:
    node = context.node
    if lasted(watch.thrashing_since_s, context.now_s, _PATIENCE_S):
        return Reason.THRASHING
    short = node.available_bytes * 100 < node.capacity.memory_bytes * _SHORT_OF_RAM_PERCENT
    full = swap_is_over(context.config.swap.hard_percent, node)
    return Reason.SWAP_FULL if short and full else None


def _worst_offender(pods: list[Pod], trouble: Reason, now_s: float) -> Pod | None:
    def offence(pod: Pod) -> int:
        if trouble is Reason.THRASHING:
            return pod.usage.major_faults_per_s
        return pod.usage.growth_bytes_per_s

    running = (pod for pod in pods if not pod.state.guard and pod.state.action is not Action.PAUSE)
    worst = max((pod for pod in running if offence(pod) > 0), key=offence, default=None)
    # Memory that comes back from swap looks like thrashing, but passes.
    if worst and trouble is Reason.THRASHING and now_s < worst.state.returning_until_s:
        return None
    return worst
