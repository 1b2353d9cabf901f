"""How much memory goes to swap, and when: enough to stay ahead of whatever is growing."""

from collections.abc import Mapping, Set
from dataclasses import replace
from typing import NamedTuple

from k3sprio.model.plans import Action, SwapWatch
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Role
from k3sprio.policy.backoff import is_returning
from k3sprio.policy.values import Case, Guards, Holds, Restraints, Scene, total_charge
from k3sprio.policy.victims import in_victim_order

_MARGINS_FREE = 2  # RAM to keep available, in margins of the pool
_LEAD_S = 8  # of growth to have room for, since swapping out is slower than allocating
_FIRST_LEAD_PERCENT = 10  # of RAM, for priority work that has not begun to grow
_SMALLEST_STEP_BYTES = 8 * MIB
_SMALLEST_CAP_BYTES = 64 * MIB
_CAP_STEP_BYTES = 32 * MIB
_TRIM_EVERY_S = 10
_TRIM_PERCENT = 1
_TRIM_STALL_PERCENT = 0.1


class SwapOut(NamedTuple):
    swap_out_bytes: int = 0
    memory_cap_bytes: int | None = None
    zswap_cap_bytes: int | None = None


def decide_swap_outs(
    scene: Scene, restraints: Restraints, holds: Holds, no_room: Set[Case], *, may_swap: bool
) -> Mapping[Case, SwapOut]:
    """Pushes out the memory that does not fit, and caps that of those that run all the same."""
    held = [c for c, r in restraints.items() if c in no_room and r.action is not Action.NONE]
    if not held:
        return {}
    swap = scene.node.swap
    swap_left_bytes = swap.total_bytes * scene.config.swap.hard_percent // 100 - swap.used_bytes
    short_bytes = _wanted_free_bytes(scene, restraints, holds) - scene.node.available_bytes
    # zswap is RAM, and before Linux 6.8 nothing moves its pages on to disk when RAM runs out.
    running = total_charge(case for case, hold in holds.items() if not hold.memory_hold)
    spare_bytes = (scene.pool.size - scene.pool.margin - running).memory_bytes
    zswap_bytes, swap_outs = _in_steps(spare_bytes // len(held)), {}
    ordered = in_victim_order(held, lambda case: case.usage.memory_bytes)
    if short_bytes < 0:  # what is spare is shared
        short_bytes //= sum(restraints[case].action is Action.THROTTLE for case in held) or 1
    for case in sorted(ordered, key=lambda each: restraints[each].action is not Action.PAUSE):
        resident_bytes = case.usage.memory_bytes
        allowed_bytes = min(
            swap_left_bytes, case.swap_left_bytes, resident_bytes - case.usage.unswappable_bytes
        )
        cap_bytes, push_bytes = None, min(short_bytes, allowed_bytes)
        if restraints[case].action is Action.THROTTLE:
            # A cap that swap cannot honour would only stall it.
            cap_bytes = rounded_cap_bytes(resident_bytes - min(short_bytes, max(0, allowed_bytes)))
            push_bytes = resident_bytes - cap_bytes
        if not may_swap or push_bytes < _SMALLEST_STEP_BYTES:
            push_bytes = 0
        swap_outs[case] = SwapOut(push_bytes, cap_bytes, zswap_bytes)
        short_bytes -= push_bytes
        swap_left_bytes -= push_bytes
    return swap_outs


def cap_returning(scene: Scene, restraints: Restraints) -> Mapping[Case, int]:
    """Whatever lets a workload run, it gets no more back from swap than priority work leaves."""
    working = any(c.treatment.role is Role.PRIORITY and c.workload.working for c in scene.cases)
    if not (working or scene.reservations):
        return {}
    room_bytes = max(0, _room_bytes(scene))
    running = (c for c, r in restraints.items() if r.action is not Action.PAUSE and not c.hold)
    too_large = (case for case in running if case.usage.swap_bytes > room_bytes + _CAP_STEP_BYTES)
    return {case: rounded_cap_bytes(case.usage.memory_bytes + room_bytes) for case in too_large}


def rounded_cap_bytes(size_bytes: int) -> int:
    return max(_SMALLEST_CAP_BYTES, _in_steps(size_bytes + _CAP_STEP_BYTES - 1))


def _in_steps(size_bytes: int) -> int:
    """Rounded down, so that a figure that wavers is not written again and again."""
    return size_bytes // _CAP_STEP_BYTES * _CAP_STEP_BYTES


def _room_bytes(scene: Scene) -> int:
    return scene.node.available_bytes - _kept_free_bytes(scene)


def _kept_free_bytes(scene: Scene) -> int:
    return _MARGINS_FREE * scene.pool.margin.memory_bytes + scene.pool.reserved_bytes


def _wanted_free_bytes(scene: Scene, restraints: Restraints, holds: Holds) -> int:
    first_lead_bytes = scene.node.capacity.memory_bytes * _FIRST_LEAD_PERCENT // 100
    wanted_bytes = _kept_free_bytes(scene)
    wanted_bytes += sum(_lead_bytes(case, first_lead_bytes) for case in scene.claims)
    for case in scene.admitted:
        if not holds[case].memory_hold and restraints[case].action is not Action.PAUSE:
            returning_bytes = min(case.usage.swap_bytes, scene.node.swap.in_bytes_per_s * _LEAD_S)
            wanted_bytes += returning_bytes + max(0, case.usage.growth_bytes_per_s) * _LEAD_S
    return wanted_bytes


def _lead_bytes(case: Case, first_lead_bytes: int) -> int:
    """What priority work may soon add. That ends at its request, or at its earlier runs' peak."""
    used_bytes = case.usage.memory_bytes
    if case.lends:
        return case.charge.memory_bytes - used_bytes
    lead_bytes = max(0, case.usage.growth_bytes_per_s) * _LEAD_S
    ends = (case.workload.ledger.memory_bytes, case.track.earlier_peak_bytes)
    if unused := [end_bytes - used_bytes for end_bytes in ends if end_bytes > used_bytes]:
        lead_bytes = min(max(lead_bytes, first_lead_bytes), *unused)
    return max(lead_bytes, case.track.expected_bytes - used_bytes)


def decide_swap_ins(
    scene: Scene, restraints: Restraints, holds: Holds, guards: Guards
) -> Set[Case]:
    """Released workloads get their memory read back, if all of it fits and nobody minds."""
    room_bytes, swap_ins = _room_bytes(scene), set()
    for case in scene.admitted if scene.is_calm or not scene.claims else ():
        runs = restraints[case].action is not Action.PAUSE
        fits = _SMALLEST_STEP_BYTES <= case.usage.swap_bytes <= room_bytes
        if runs and fits and is_returning(case, scene.now_s, holds[case], guards[case]):
            swap_ins.add(case)
            room_bytes -= case.usage.swap_bytes
    return swap_ins


def decide_trims(
    scene: Scene, watch: SwapWatch, restraints: Restraints, swap_ins: Set[Case], *, may_swap: bool
) -> tuple[Mapping[Case, int], SwapWatch]:
    """Swaps out a little of each workload that may swap, for as long as it does not notice."""
    due = scene.now_s - watch.trimmed_s >= _TRIM_EVERY_S
    if not (scene.config.swap.trim and may_swap and due) or scene.claims:
        return {}, watch
    trims = {}
    for case in scene.cases:
        stall_percent = case.usage.memory_stall_percent
        if stall_percent is None:
            at_ease = not case.usage.major_faults_per_s
        else:
            at_ease = stall_percent < _TRIM_STALL_PERCENT
        step_bytes = min(case.swap_left_bytes, case.usage.memory_bytes * _TRIM_PERCENT // 100)
        restrained = case in restraints and restraints[case].action is not Action.NONE
        if at_ease and not restrained and case not in swap_ins and step_bytes > 0:
            trims[case] = step_bytes
    return trims, replace(watch, trimmed_s=scene.now_s)


def protected_bytes(case: Case, scene: Scene) -> int:
    """memory.low and not memory.min: losing cache is better than having batch work killed."""
    setting, workload = scene.config.swap.memory_low, case.workload
    if setting == "none" or not workload.working:
        return 0
    if case.treatment.role is Role.PRIORITY or (
        setting == "all" and case.treatment.role is Role.NORMAL
    ):
        return workload.ledger.memory_bytes
    return 0
