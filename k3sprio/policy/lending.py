"""When priority work has settled, and how much of its request batch work may then use."""

from collections.abc import Mapping
from dataclasses import replace

from k3sprio.config.settings import PriorityConfig
from k3sprio.model.plans import Action, Activity
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Resources
from k3sprio.policy.headroom import stuck_bytes
from k3sprio.policy.memory import rounded_cap_bytes
from k3sprio.policy.values import Case, Holds, Restraints, Scene, total_charge

_STEADY_S = 15
_NOISE_BYTES = 8 * MIB
_MARGIN_PERCENT, _LEAST_MARGIN_BYTES = 20, 64 * MIB  # on top of its peak
_PEAK_S = 600  # so long is a peak remembered, and bursts that come this often move no memory
_NEAR_PEAK_PERCENT = 90
_STILL_BYTES_PER_S = MIB


def watch_activity(case: Case, config: PriorityConfig, now_s: float) -> Activity:
    """Of priority work. Slow growth shrinks a loan, and growth past the margin ends it."""
    last, usage, workload = case.track.activity, case.usage, case.workload
    has_run = workload.working and usage.memory_bytes > 0
    grew_s = last.grew_s if has_run and not case.is_starting else now_s
    peak_bytes, peak_s = last.peak_bytes, last.peak_s
    if case.is_starting and case.track.earlier_peak_bytes > peak_bytes:
        peak_bytes, peak_s = case.track.earlier_peak_bytes, now_s
    if (rise_bytes := usage.memory_bytes - peak_bytes) > _NOISE_BYTES:
        is_slow = _is_steady(case, now_s) and rise_bytes <= _margin_bytes(peak_bytes)
        peak_bytes, peak_s, grew_s = usage.memory_bytes, now_s, grew_s if is_slow else now_s
    elif usage.memory_bytes * 100 >= peak_bytes * _NEAR_PEAK_PERCENT:
        peak_s = now_s
    elif now_s - peak_s >= _PEAK_S:
        peak_bytes, peak_s = usage.memory_bytes, now_s

    is_still = (
        has_run
        and usage.cpu_millis < config.busy_cpu_millis
        and usage.growth_bytes_per_s < _STILL_BYTES_PER_S
        and not any(container.awaited for container in workload.containers)
    )
    busy_s = max(last.busy_s, case.track.entered_s) if is_still else now_s
    return Activity(peak_bytes, peak_s, grew_s, busy_s)


def decide_loans(scene: Scene) -> Mapping[Case, Resources]:
    """What each lender is not charged. In `scene`, all are still charged their whole requests."""
    if stuck_bytes(scene) > scene.pool.size.memory_bytes:
        return {}  # a loan could not be taken back
    loans, backed_bytes = {}, scene.pool.usable_swap_bytes
    for case in scene.claims:
        if case.treatment.lend and _is_steady(case, scene.now_s):
            peak_bytes = max(case.track.activity.peak_bytes, case.usage.memory_bytes)
            kept = Resources(case.usage.cpu_millis, peak_bytes + _margin_bytes(peak_bytes))
            unused = case.charge - kept
            loans[case] = replace(unused, memory_bytes=min(unused.memory_bytes, backed_bytes))
            backed_bytes -= loans[case].memory_bytes
    return loans


def unused_by_batch(scene: Scene) -> Mapping[Case, Resources]:
    """The memory that batch work requests and does not use. A pause would not free it."""
    floor_bytes = scene.config.pool.memory.floor_bytes
    return {
        case: Resources(0, case.charge.memory_bytes - max(case.footprint_bytes, floor_bytes))
        for case in scene.admitted
    }


def cap_borrowers(scene: Scene, restraints: Restraints, holds: Holds) -> Mapping[Case, int]:
    """Between two plans, batch work may grow just far enough to set off the pool's trigger."""
    trigger = scene.config.pool.memory.requests
    if not (scene.charges_by_use and trigger.enabled):
        return {}
    inside = [case for case in scene.admitted if not holds[case].memory_hold]
    most_bytes = scene.pool.size.memory_bytes * trigger.upper_percent // 100
    spare_bytes = max(0, most_bytes - total_charge(inside).memory_bytes)
    return {
        case: rounded_cap_bytes(case.charge.memory_bytes + spare_bytes + _NOISE_BYTES)
        for case in inside
        if restraints[case].action is Action.THROTTLE
    }


def _is_steady(case: Case, now_s: float) -> bool:
    return now_s - max(case.track.activity.grew_s, case.track.entered_s) >= _STEADY_S


def _margin_bytes(peak_bytes: int) -> int:
    return max(_LEAST_MARGIN_BYTES, peak_bytes * _MARGIN_PERCENT // 100)
