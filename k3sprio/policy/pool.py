"""How much the node has left for batch work, in RAM and in swap."""

from collections.abc import Sequence

from k3sprio.config.settings import Config, SwapConfig, Trigger
from k3sprio.model.plans import Pool
from k3sprio.model.quantities import cpu_quantity, human_bytes
from k3sprio.model.snapshots import Node, Swap
from k3sprio.model.workloads import NOTHING, Resource, Resources, Role
from k3sprio.policy.context import Pod, total
from k3sprio.policy.need import CLAIMING


def usable_swap_bytes(swap: Swap, config: SwapConfig) -> int:
    """zram is RAM, so it counts only for what compression is trusted to save."""
    if swap.unusable:
        return 0
    return swap.disk_bytes + swap.zram_bytes - int(swap.zram_bytes / config.zram_ratio)


def margin_bytes(node: Node, config: Config) -> int:
    return node.allocatable.memory_bytes * config.pool.memory.margin_percent // 100


def movable_bytes(batch: Sequence[Pod], node: Node, config: Config) -> int:
    """Batch work's memory in RAM that swap can still take."""
    allowed_bytes = sum(min(pod.usage.swappable_bytes, pod.swap_left_bytes) for pod in batch)
    swap_left_bytes = usable_swap_bytes(node.swap, config.swap) - node.swap.used_bytes
    return min(allowed_bytes, max(0, swap_left_bytes))


def size_pool(node: Node, pods: Sequence[Pod], reserved_bytes: int, config: Config) -> Pool:
    """Memory goes by use. CPU goes by requests, since the kernel shares it out."""
    margin = Resources(0, margin_bytes(node, config))
    # What the kubelet reserves for the system is already missing from the allocatable.
    outside = node.used - (node.capacity - node.allocatable)
    system = Resources(0, outside.memory_bytes) - Resources(
        0, sum(p.usage.memory_bytes for p in pods)
    )
    others = total(pod.need for pod in pods if pod.settings.role is not Role.BATCH)
    others += Resources(0, reserved_bytes)
    real = node.allocatable - margin - system - others

    # Overcommitted batch work swaps, which priority work would feel.
    claims = [pod for pod in pods if pod.why.reason in CLAIMING]
    usable_bytes = usable_swap_bytes(node.swap, config.swap)
    wanted_bytes = int(real.memory_bytes * (config.pool.memory.overcommit_ratio - 1))
    overcommit = (
        NOTHING if claims or reserved_bytes else Resources(0, min(wanted_bytes, usable_bytes))
    )
    assured_bytes = 0
    if (most_bytes := config.priority.max_memory_bytes) is not None:
        needed = total(pod.need for pod in pods if pod.settings.role is Role.PRIORITY)
        unused = total(pod.unused for pod in pods if pod.settings.role is Role.NORMAL)
        most_bytes = max(most_bytes, wanted_by_priority_bytes(pods) + reserved_bytes)
        whole_bytes = (real + needed - unused).memory_bytes + reserved_bytes
        assured_bytes = max(0, whole_bytes - most_bytes)
    return Pool(
        allocatable=node.allocatable,
        margin=margin,
        system=system,
        others=others,
        overcommit=overcommit,
        size=real + overcommit,
        usable_swap_bytes=usable_bytes,
        reserved_bytes=reserved_bytes,
        lent=total(pod.unused for pod in claims),
        assured_bytes=assured_bytes,
    )


def wanted_by_priority_bytes(pods: Sequence[Pod]) -> int:
    claims = (pod for pod in pods if pod.why.reason in CLAIMING)
    return sum(max(pod.workload.ledger.memory_bytes, pod.usage.memory_bytes) for pod in claims)


def overlap_bytes(swap_need_bytes: int, kept_bytes: int, pool: Pool) -> int:
    """How much of batch work's memory priority work could ever push to swap."""
    return max(0, swap_need_bytes - max(0, pool.assured_bytes - kept_bytes))


def amount_text(resource: Resource, amount: int) -> str:
    return f"{cpu_quantity(amount)} CPU" if resource is Resource.CPU else human_bytes(amount)


def pool_text(resource: Resource, size: int, trigger: Trigger) -> str:
    """The end of a sentence that says why batch work does not fit."""
    if not size:
        return "priority, normal and system work leave none for the pool"
    pool = f"the pool has {amount_text(resource, size)}"
    percent = trigger.target_percent
    return pool if percent == 100 else f"{pool} and is limited to {percent}% of that"
