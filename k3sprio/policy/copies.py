"""Whose memory is copied to swap ahead of need, how much of it, and how fast."""

from collections.abc import Mapping, Set

from k3sprio.model.plans import CopyBudget, SwapWatch
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Role
from k3sprio.policy.backoff import SLOW_SWAP_BYTES_PER_S
from k3sprio.policy.values import Case, Scene
from k3sprio.policy.wear import write_budget_bytes, written_today_bytes

# The kernel gives up copies once swap, or a cgroup's swap limit, is half full.
_FULL_PERCENT = 48
_SMALLEST_BYTES = 64 * MIB
_AUTO_RAMS_PER_DAY = 4  # a queue of short jobs would wear out even an SSD
_BUSY_CPU_PERCENT = 2  # of a node that has none to spare


def node_copies(scene: Scene) -> bool:
    """zram would be given the pages before any disk, and keeps no copy."""
    mode, swap = scene.config.swap.copy_ahead, scene.node.swap
    wanted = mode == "always" or (mode == "auto" and not scene.node.has_flash_card)
    return wanted and bool(swap.disk_bytes) and not (swap.zram_bytes or swap.unusable)


def bypasses_zswap(case: Case, scene: Scene) -> bool:
    """zswap keeps no copy, and leaves the disk idle while room is made.

    It holds from the start: once a cgroup has a page in zswap, a limit only makes the kernel write
    old pages back to admit new ones, which is slower than either zswap or the disk.
    """
    return case.treatment.role is Role.BATCH and node_copies(scene)


def raised_swap_limit_bytes(case: Case, scene: Scene) -> int | None:
    """A swap limit that nobody asked for is doubled, so that a whole copy fills only half."""
    usual_bytes, most_bytes = case.treatment.swap_bytes or 0, case.treatment.most_swap_bytes
    may_rise = case.treatment.role is Role.BATCH and usual_bytes < most_bytes
    # One that has come to live on the higher limit would be killed without it.
    is_needed = node_copies(scene) or case.usage.swap_bytes > usual_bytes
    return min(2 * usual_bytes, most_bytes) if may_rise and is_needed else None


def decide_copies(
    scene: Scene, watch: SwapWatch, moving: Set[Case]
) -> tuple[Mapping[Case, int], CopyBudget]:
    """How much more of each workload may be copied, and of all together."""
    if not node_copies(scene) or not scene.is_calm:
        return {}, CopyBudget()
    copies = {
        case: _room_bytes(
            raised_swap_limit_bytes(case, scene) or case.treatment.swap_bytes or 0,
            case.usage.swap_bytes + case.usage.swap_cached_bytes,
        )
        for case in scene.admitted
        if min(case.usage.swappable_bytes, case.treatment.swap_bytes or 0) >= _SMALLEST_BYTES
        and not (case in moving or case.workload.deleting or case.workload.warming_up)
    }
    node, swap = scene.node, scene.node.swap
    room_bytes = _room_bytes(swap.disk_bytes, swap.used_bytes + swap.cached_bytes)
    if (daily_bytes := _daily_bytes(scene)) is not None:
        room_bytes = min(room_bytes, max(0, daily_bytes - written_today_bytes(node, watch)))
    spare_millis = (node.capacity - node.used).cpu_millis
    return copies, CopyBudget(
        size_bytes=room_bytes,
        bytes_per_s=(swap.reclaim_bytes_per_s or SLOW_SWAP_BYTES_PER_S) // 2,
        cpu_millis=max(spare_millis, node.capacity.cpu_millis * _BUSY_CPU_PERCENT // 100),
        keeps_copies=bool(copies),
    )


def _room_bytes(limit_bytes: int, taken_bytes: int) -> int:
    return max(0, limit_bytes * _FULL_PERCENT // 100 - taken_bytes)


def _daily_bytes(scene: Scene) -> int | None:
    """Half of a write budget is left for priority work that needs the room."""
    config = scene.config.swap
    if (budget_bytes := write_budget_bytes(scene.node, config)) is not None:
        return budget_bytes // 2
    auto_bytes = _AUTO_RAMS_PER_DAY * scene.node.capacity.memory_bytes
    return auto_bytes if config.copy_ahead == "auto" else None
