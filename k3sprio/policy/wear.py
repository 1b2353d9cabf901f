"""How much may be written to swap in a day, and how much will be at today's pace."""

from k3sprio.config.settings import SwapConfig
from k3sprio.model.plans import Explanation, SwapWatch
from k3sprio.model.quantities import GIB, human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node
from k3sprio.policy.context import Context

DAY_S = 86400
_FLASH_RAMS_PER_DAY = 4
_SSD_BYTES_PER_DAY = 100 * GIB  # what a small consumer SSD is rated for
_EVIDENCE_PERCENT = 50  # of the day's amount, since a single episode shows no pace


def written_today_bytes(node: Node, watch: SwapWatch) -> int:
    return max(0, node.swap.written_bytes - watch.written_before_bytes)


def write_budget_bytes(node: Node, config: SwapConfig) -> int | None:
    """Writes to zram are counted too, and wear nothing."""
    on_flash = node.has_flash_card and node.swap.disk_bytes and not node.swap.zram_bytes
    if config.daily_write_budget_bytes is None and on_flash:
        return _FLASH_RAMS_PER_DAY * node.capacity.memory_bytes
    return config.daily_write_budget_bytes


def budget_is_spent(budget_bytes: int | None, node: Node, watch: SwapWatch) -> bool:
    return budget_bytes is not None and written_today_bytes(node, watch) >= budget_bytes


def wear_warning(context: Context, watch: SwapWatch) -> Explanation | None:
    node = context.node
    budget_bytes = write_budget_bytes(node, context.config.swap)
    bearable_bytes = _SSD_BYTES_PER_DAY if budget_bytes is None else budget_bytes
    written_bytes = written_today_bytes(node, watch)
    daily_bytes = int(written_bytes * DAY_S / max(1, context.now_s - watch.day_started_s))
    is_evident = written_bytes * 100 >= bearable_bytes * _EVIDENCE_PERCENT
    if not (node.swap.disk_bytes and is_evident and daily_bytes > bearable_bytes):
        return None
    pace = f"{human_bytes(written_bytes)} so far, or {human_bytes(daily_bytes)} a day at this pace"
    if budget_bytes is None:
        return Explanation(Reason.SWAP_WEAR, f"{pace}; to limit it, set swap.daily-write-budget")
    limit = f"swap.daily-write-budget stops k3sprio's swapping at {human_bytes(budget_bytes)}"
    return Explanation(Reason.SWAP_WEAR, f"{pace}; {limit}")
