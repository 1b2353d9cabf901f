"""How much the node has left for batch work, and what each workload is charged."""

import math
from collections.abc import Sequence

from k3sprio.config.settings import Config, SwapConfig, Trigger
from k3sprio.model.plans import Pool
from k3sprio.model.quantities import cpu_quantity, human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Node, Swap
from k3sprio.model.workloads import NOTHING, Phase, Resource, Resources, Role
from k3sprio.policy.values import Case, total_charge

_CHARGED_BY_USE_ALONE = (Reason.IDLE, Reason.CANNOT_START, Reason.EXITED, Reason.FINISHED)
_SMOOTHING_S = 20


def usable_swap_bytes(swap: Swap, config: SwapConfig) -> int:
    """zram is RAM, so it counts only for what compression is trusted to save."""
    if swap.unusable:
        return 0
    return swap.disk_bytes + swap.zram_bytes - int(swap.zram_bytes / config.zram_ratio)


def charge_of(case: Case, config: Config) -> Resources:
    workload, usage = case.workload, case.usage
    if workload.phase in (Phase.FINISHED, Phase.UNSCHEDULABLE):
        return NOTHING
    if case.treatment.role is Role.BATCH:
        floor = Resources(config.pool.cpu.floor_millis, config.pool.memory.floor_bytes)
        used = Resources(usage.cpu_millis, case.footprint_bytes)
        return workload.ledger.at_least(floor).at_least(used)
    used = Resources(usage.cpu_millis, usage.memory_bytes)
    if workload.gated_by_others or case.why.reason in _CHARGED_BY_USE_ALONE:
        return used
    return workload.ledger.at_least(used).at_least(Resources(0, case.track.expected_bytes))


def system_use(node: Node, cases: Sequence[Case]) -> Resources:
    in_workloads = Resources(
        sum(case.usage.cpu_millis for case in cases), sum(case.usage.memory_bytes for case in cases)
    )
    # What the kubelet reserves for the system is already missing from the allocatable.
    return node.used - in_workloads - (node.capacity - node.allocatable)


def smoothed(system: Resources, before_millis: int, elapsed_s: float) -> Resources:
    """Starting a pod takes a burst of the system's CPU, which must not empty the pool."""
    fading = math.exp(-elapsed_s / _SMOOTHING_S)
    millis = system.cpu_millis + int((before_millis - system.cpu_millis) * fading)
    return Resources(millis, system.memory_bytes)


def size_pool(
    node: Node,
    system: Resources,
    cases: Sequence[Case],
    config: Config,
    *,
    claimed: bool,
    reserved_bytes: int = 0,
) -> Pool:
    margin = Resources(
        *(node.allocatable[each] * config.pool[each].margin_percent // 100 for each in Resource)
    )
    others = total_charge(case for case in cases if case.treatment.role is not Role.BATCH)
    others += Resources(0, reserved_bytes)
    real = node.allocatable - margin - system - others

    # Overcommitted batch work swaps, which priority work would feel.
    usable_bytes = usable_swap_bytes(node.swap, config.swap)
    wanted_bytes = int(real.memory_bytes * (config.pool.memory.overcommit_ratio - 1))
    overcommit = NOTHING if claimed else Resources(0, min(wanted_bytes, usable_bytes))
    priority = [case for case in cases if case.treatment.role is Role.PRIORITY]
    assured_bytes = 0
    if (most_bytes := config.priority.max_memory_bytes) is not None:
        charged_bytes = total_charge(priority).memory_bytes + reserved_bytes
        most_bytes = max(most_bytes, wanted_by_priority_bytes(cases) + reserved_bytes)
        assured_bytes = max(0, real.memory_bytes + charged_bytes - most_bytes)
    return Pool(
        allocatable=node.allocatable,
        margin=margin,
        system=system,
        others=others,
        overcommit=overcommit,
        size=real + overcommit,
        usable_swap_bytes=usable_bytes,
        reserved_bytes=reserved_bytes,
        lent=sum((case.uncharged for case in priority), NOTHING),
        assured_bytes=assured_bytes,
    )


def wanted_by_priority_bytes(cases: Sequence[Case]) -> int:
    return sum(c.full_charge.memory_bytes for c in cases if c.treatment.role is Role.PRIORITY)


def overlap_bytes(swap_need_bytes: int, staying_bytes: int, pool: Pool) -> int:
    """How much of batch work's memory priority work could ever push to swap."""
    return max(0, swap_need_bytes - max(0, pool.assured_bytes - staying_bytes))


def excess(load: int, capacity: int, trigger: Trigger, *, by_usage: bool) -> int:
    """How much must go to bring the load down to the lower percent; 0 if it is not triggered.

    Use is judged in whole percents and triggers at the upper one; requests trigger above it.
    """
    load_x100 = load * 100
    if by_usage and capacity:
        load_x100 -= load_x100 % capacity
    over_x100 = load_x100 - capacity * trigger.upper_percent
    if over_x100 < 0 or (over_x100 == 0 and not by_usage):
        return 0
    return (load_x100 - capacity * trigger.target_percent) // 100


def has_room(load: int, capacity: int, trigger: Trigger) -> bool:
    return load * 100 <= capacity * trigger.target_percent


def amount_text(resource: Resource, amount: int) -> str:
    return f"{cpu_quantity(amount)} CPU" if resource is Resource.CPU else human_bytes(amount)


def pool_text(resource: Resource, size: int, trigger: Trigger) -> str:
    """The end of a sentence that says why batch work does not fit."""
    if not size:
        return "priority, normal and system work leave none for the pool"
    pool = f"the pool has {amount_text(resource, size)}"
    percent = trigger.target_percent
    return pool if percent == 100 else f"{pool} and is limited to {percent}% of that"


def needs_text(
    resource: Resource,
    needed: int,
    beside: int,
    size: int,
    trigger: Trigger,
    whose: str = "running",
) -> str:
    """Why one workload does not fit. The status has `beside` and `size` under the same names."""
    needs = f"it needs {amount_text(resource, needed)}"
    if resource is Resource.MEMORY:
        needs += " of memory"
    if beside:
        needs += f" on top of {whose} batch work's {amount_text(resource, beside)}"
    return f"{needs}, but {pool_text(resource, size, trigger)}"
