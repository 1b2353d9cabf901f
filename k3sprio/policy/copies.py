"""Whose memory is copied to swap ahead of need, how much of it, and how fast."""

from collections.abc import Mapping, Set

from k3sprio.model.plans import CopyBudget, SwapWatch
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Role
from k3sprio.policy.context import Context, Pod, swap_bytes_per_s
from k3sprio.policy.wear import write_budget_bytes, written_today_bytes

# The kernel gives up copies once swap, or a cgroup's swap limit, is half full.
_FULL_PERCENT = 48
_SMALLEST_BYTES = 64 * MIB
_AUTO_RAMS_PER_DAY = 4  # a queue of short jobs would wear out even an SSD


def node_copies(context: Context) -> bool:
    """zram would be given the pages before any disk, and keeps no copy."""
    mode, swap = context.config.swap.copy_ahead, context.node.swap
    wanted = mode == "always" or (mode == "auto" and not context.node.has_flash_card)
    return wanted and bool(swap.disk_bytes) and not (swap.zram_bytes or swap.unusable)


def bypasses_zswap(pod: Pod, context: Context) -> bool:
    """zswap keeps no copy, and leaves the disk idle while room is made.

    It holds from the start: once a cgroup has a page in zswap, a limit only makes the kernel write
    old pages back to admit new ones, which is slower than either zswap or the disk.
    """
    return pod.settings.role is Role.BATCH and node_copies(context)


def raised_swap_limit_bytes(pod: Pod, context: Context) -> int | None:
    """A swap limit that nobody asked for is doubled, so that a whole copy fills only half."""
    usual_bytes, most_bytes = pod.settings.swap_bytes or 0, pod.settings.most_swap_bytes
    may_rise = pod.settings.role is Role.BATCH and usual_bytes < most_bytes
    # One that has come to live on the higher limit would be killed without it.
    is_needed = node_copies(context) or pod.usage.swap_bytes > usual_bytes
    return min(2 * usual_bytes, most_bytes) if may_rise and is_needed else None


def decide_copies(
    context: Context, watch: SwapWatch, moving: Set[Pod]
) -> tuple[Mapping[Pod, int], CopyBudget]:
    """How much more of each workload may be copied, and of all together."""
    if not node_copies(context) or not context.is_calm:
        return {}, CopyBudget()
    copies = {
        pod: _room_bytes(
            raised_swap_limit_bytes(pod, context) or pod.settings.swap_bytes or 0,
            pod.usage.swap_bytes + pod.usage.swap_cached_bytes,
        )
        for pod in context.admitted
        if min(pod.usage.swappable_bytes, pod.settings.swap_bytes or 0) >= _SMALLEST_BYTES
        and not (pod in moving or pod.workload.deleting or pod.workload.warming_up)
    }
    node, swap = context.node, context.node.swap
    room_bytes = _room_bytes(swap.disk_bytes, swap.used_bytes + swap.cached_bytes)
    if (daily_bytes := _daily_bytes(context)) is not None:
        room_bytes = min(room_bytes, max(0, daily_bytes - written_today_bytes(node, watch)))
    return copies, CopyBudget(
        size_bytes=room_bytes,
        bytes_per_s=swap_bytes_per_s(node) // 2,
        keeps_copies=bool(copies),
    )


def _room_bytes(limit_bytes: int, taken_bytes: int) -> int:
    return max(0, limit_bytes * _FULL_PERCENT // 100 - taken_bytes)


def _daily_bytes(context: Context) -> int | None:
    """Half of a write budget is left for priority work that needs the room."""
    config = context.config.swap
    if (budget_bytes := write_budget_bytes(context.node, config)) is not None:
        return budget_bytes // 2
    auto_bytes = _AUTO_RAMS_PER_DAY * context.node.capacity.memory_bytes
    return auto_bytes if config.copy_ahead == "auto" else None
