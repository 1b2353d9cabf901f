"""Moving batch work's memory to swap and back, and the limits that keep the kernel from killing."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from k3sprio.model.plans import NEVER_S, Action, SwapWatch
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Phase, Role
from k3sprio.policy.context import Context, Pod, Verdicts
from k3sprio.policy.fit import in_order
from k3sprio.policy.pool import movable_bytes

_MARGINS_FREE = 2  # RAM to keep available, in margins of the pool
_LEAD_S = 8  # of running batch work's growth to have room for
_NOISE_BYTES = 8 * MIB
_SMALLEST_CAP_BYTES = 64 * MIB
_STEP_BYTES = 32 * MIB  # so that a figure that wavers is not written again and again
_PROGRESS_WITHIN_S = 15  # any slower, and its way back from swap has ended
# The kernel slows a cgroup by how far it is over, as a share. This leaves it that much to be over.
_RESERVE_PERCENT = 5
_KUBELET_BYTES = 128 * MIB  # its code counts as available, and without it the node is NotReady
_TRIM_EVERY_S, _TRIM_PERCENT, _TRIM_STALL_PERCENT = 10, 1, 0.1


class Move(NamedTuple):
    swap_out_bytes: int = 0
    cap_bytes: int | None = None
    zswap_cap_bytes: int | None = None
    swap_in: bool = False


def decide_moves(
    context: Context, verdicts: Verdicts, no_room: Collection[Pod], *, may_swap: bool
) -> Mapping[Pod, Move]:
    out = [p for p in context.admitted if p in no_room and verdicts[p].action is not Action.NONE]
    running = [p for p, v in verdicts.items() if p not in no_room and v.action is not Action.PAUSE]
    moves = _swap_outs(context, verdicts, out, running, may_swap=may_swap)

    # Batch work that runs beside priority work may grow only into what that will not need.
    is_claimed = context.memory_is_claimed or any(p.why.reason is Reason.IDLE for p in context.pods)
    room_bytes = context.free_bytes - context.pool.margin.memory_bytes
    for pod in running:
        cap_bytes = _cap_bytes(pod.usage.memory_bytes + max(0, context.free_bytes))
        is_capped = is_claimed and not (pod.override or pod.workload.kept_probes)
        is_returning = pod.state.displaced or context.now_s <= pod.state.returning_until_s
        fetch = bool(is_returning) and _NOISE_BYTES <= pod.usage.swap_bytes <= room_bytes
        room_bytes -= pod.usage.swap_bytes if fetch else 0
        moves[pod] = Move(cap_bytes=cap_bytes if is_capped else None, swap_in=fetch)
    return moves


def shortfall_bytes(context: Context) -> int:
    """The RAM that is still to be freed for priority work. Below 0 if some is spare."""
    return _MARGINS_FREE * context.pool.margin.memory_bytes - context.free_bytes


def _swap_outs(
    context: Context, verdicts: Verdicts, out: list[Pod], running: list[Pod], *, may_swap: bool
) -> dict[Pod, Move]:
    """Reclaims the shortfall from those that do not fit, and caps those that run all the same."""
    if not out:
        return {}
    node, pool, margin_bytes = context.node, context.pool, context.pool.margin.memory_bytes
    coming_bytes = sum(
        p.usage.swap_bytes + max(0, p.usage.growth_bytes_per_s) * _LEAD_S for p in running
    )
    short_bytes = shortfall_bytes(context) + coming_bytes
    if short_bytes < 0:  # what is spare is shared
        short_bytes //= sum(verdicts[pod].action is Action.THROTTLE for pod in out) or 1
    swap_left_bytes = node.swap.total_bytes * context.config.swap.hard_percent // 100
    swap_left_bytes -= node.swap.used_bytes
    # zswap is RAM, and before Linux 6.8 nothing moves its pages on to disk when RAM runs out.
    spare_bytes = pool.size.memory_bytes - margin_bytes - sum(pod.size_bytes for pod in running)
    zswap_bytes = _in_steps(max(0, spare_bytes) // len(out))
    moves: dict[Pod, Move] = {}

    line = in_order(out)[::-1]
    line.sort(key=lambda p: (bool(p.workload.kept_probes), verdicts[p].action is not Action.PAUSE))
    for pod in line:
        resident_bytes = pod.usage.memory_bytes
        allowed_bytes = max(0, min(swap_left_bytes, pod.swap_left_bytes, pod.usage.swappable_bytes))
        wanted_bytes = short_bytes
        if pod.workload.kept_probes:  # swapping may fail them, so it waits until RAM has run out
            pushed_bytes = sum(each.swap_out_bytes for each in moves.values())
            wanted_bytes = margin_bytes - node.available_bytes - pushed_bytes
        # A cap that swap cannot honour would only stall it.
        cap_bytes, push_bytes = None, min(wanted_bytes, allowed_bytes)
        if verdicts[pod].action is Action.THROTTLE:
            cap_bytes = _cap_bytes(resident_bytes - push_bytes)
            push_bytes = resident_bytes - cap_bytes
        if not may_swap or push_bytes < _NOISE_BYTES:
            push_bytes = 0
        moves[pod] = Move(push_bytes, cap_bytes, zswap_bytes)
        short_bytes -= push_bytes
        swap_left_bytes -= push_bytes
    return moves


def way_back(pod: Pod, now_s: float, *, has_room: bool) -> tuple[float, int]:
    """Until when its memory counts as returning from swap, and the least that it has had there.

    A disk may be slower than any estimate. Only a new low counts, so thrashing does not.
    """
    state, swap_bytes = pod.state, pod.usage.swap_bytes
    if not has_room or swap_bytes < _NOISE_BYTES:
        return NEVER_S, swap_bytes
    has_progressed = swap_bytes <= state.least_swap_bytes - _NOISE_BYTES
    if state.displaced or state.guard or (now_s <= state.returning_until_s and has_progressed):
        return now_s + _PROGRESS_WITHIN_S, swap_bytes
    return state.returning_until_s, state.least_swap_bytes


def limit_growth(context: Context) -> dict[Pod, int]:
    """The `memory.high` of priority work, just short of where the kernel has to kill for it.

    The kernel would kill batch work first, even if all of it is in swap and that frees nothing.
    """
    if not any(pod.footprint_bytes for pod in context.admitted):
        return {}  # nobody to save
    node, in_the_way_bytes = context.node, stuck_bytes(context)
    headroom_bytes = node.available_bytes + movable_bytes(context.admitted, node, context.config)
    headroom_bytes -= node.capacity.memory_bytes * _RESERVE_PERCENT // 100
    headroom_bytes -= min(in_the_way_bytes, _KUBELET_BYTES)
    return {
        pod: max(
            _in_steps(pod.usage.memory_bytes + headroom_bytes),
            0 if in_the_way_bytes else pod.workload.requests.memory_bytes,
            _SMALLEST_CAP_BYTES,
        )
        for pod in context.pods
        if pod.settings.role is Role.PRIORITY and pod.workload.phase is not Phase.FINISHED
    }


def is_used_up(context: Context, growth_limits: Mapping[Pod, int]) -> bool:
    """Whether priority work is at its limit, with batch work's memory in the way."""
    left_bytes = (
        limit_bytes - pod.usage.memory_bytes for pod, limit_bytes in growth_limits.items()
    )
    return any(each < _STEP_BYTES for each in left_bytes) and stuck_bytes(context) > 0


def stuck_bytes(context: Context) -> int:
    """Batch work's memory that cannot leave RAM."""
    resident_bytes = sum(p.usage.memory_bytes - p.usage.zswap_bytes for p in context.admitted)
    return _in_steps(resident_bytes - movable_bytes(context.admitted, context.node, context.config))


def decide_trims(
    context: Context, watch: SwapWatch, busy: Collection[Pod], *, may_swap: bool
) -> tuple[Mapping[Pod, int], SwapWatch]:
    """Swaps out a little of each workload that may swap, for as long as it does not notice."""
    due = context.now_s - watch.trimmed_s >= _TRIM_EVERY_S
    if not (context.config.swap.trim and may_swap and due) or context.claims:
        return {}, watch
    trims = {}
    for pod in context.pods:
        stall_percent = pod.usage.memory_stall_percent
        if stall_percent is None:
            at_ease = not pod.usage.major_faults_per_s
        else:
            at_ease = stall_percent < _TRIM_STALL_PERCENT
        if at_ease and pod not in busy:
            trims[pod] = min(pod.swap_left_bytes, pod.usage.memory_bytes * _TRIM_PERCENT // 100)
    return trims, replace(watch, trimmed_s=context.now_s)


def protected_bytes(pod: Pod, context: Context) -> int:
    """memory.low and not memory.min: losing cache is better than having batch work killed."""
    roles = {"priority": (Role.PRIORITY,), "all": (Role.PRIORITY, Role.NORMAL), "none": ()}
    is_protected = pod.settings.role in roles[context.config.swap.memory_low]
    return pod.workload.ledger.memory_bytes if is_protected and pod.workload.working else 0


def _cap_bytes(size_bytes: int) -> int:
    return max(_SMALLEST_CAP_BYTES, _in_steps(size_bytes + _STEP_BYTES - 1))


def _in_steps(size_bytes: int) -> int:
    return size_bytes // _STEP_BYTES * _STEP_BYTES
