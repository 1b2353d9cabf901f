"""How much CPU throttled batch work gets: what is left over, cut at once and regained slowly."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from k3sprio.model.plans import Action, Budget
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import OnPriority
from k3sprio.policy.values import Case, Guards, Holds, Restraints, Scene

_HEADROOM_PERCENT = 1  # left unused, so that a rise in others' demand shows in their use
_GROWTH_PERCENT_PER_S = 10
_DEADBAND_PERCENT = 2
_CUT_BY = 4
_STALL_PATIENCE_S = 3  # for the cut to work, before a pause
_BLAME_PERCENT = 5  # batch work that uses less of the node's CPU causes no stall
_FIRST_STALL_PAUSE_S, _LONGEST_STALL_PAUSE_S = 10, 300
_STALLING_FAULTS_PER_S = 100  # stands in for PSI

# These stay at their floor, whatever is spare.
_AT_FLOOR = (Reason.TIME_WINDOW, Reason.WARMING_UP, Reason.PROBE_FAILED)


def watch_stalls(scene: Scene, budget: Budget) -> Budget:
    """Pause if priority work waits for memory, or still waits for CPU after the cut."""
    now_s = scene.now_s
    if not _waits_for_cpu(scene):
        budget = replace(budget, stalled_since_s=None)
    elif budget.stalled_since_s is None:
        budget = replace(budget, stalled_since_s=now_s)
    batch_millis = sum(case.usage.cpu_millis for case in scene.admitted)
    cut_failed = (
        budget.stalled_since_s is not None
        and now_s - budget.stalled_since_s >= _STALL_PATIENCE_S
        and batch_millis >= _percent_of_node(scene, _BLAME_PERCENT)
    )
    if now_s < budget.pause_until_s or not (cut_failed or _waits_for_memory(scene)):
        return budget
    # A stall that comes straight back doubles the pause, so that nothing flaps.
    again = now_s - budget.pause_until_s < _LONGEST_STALL_PAUSE_S
    pause_s = min(2 * budget.pause_s, _LONGEST_STALL_PAUSE_S) if again else _FIRST_STALL_PAUSE_S
    return replace(budget, pause_until_s=now_s + pause_s, pause_s=pause_s)


def decide_caps(
    scene: Scene, budget: Budget, restraints: Restraints, holds: Holds, guards: Guards
) -> tuple[Mapping[Case, int], Budget]:
    floors = {c: r.cpu_floor_millis for c, r in restraints.items() if r.action is Action.THROTTLE}
    if not floors:
        return {}, replace(budget, cpu_millis=None)
    budget, caps = _next_budget(scene, budget, restraints), dict(floors)
    sharing = [case for case in caps if _takes_spare(case, restraints[case].why.reason, guards)]
    left_millis = (budget.cpu_millis or 0) - sum(caps.values())
    # Those within the CPU pool are served first; what nobody is asking for is spread evenly.
    for held in (False, True):
        tier = [case for case in sharing if bool(holds[case].cpu_hold) is held]
        left_millis = _fill(caps, tier, left_millis)
    for case in sharing:
        caps[case] += max(0, left_millis) // len(sharing)

    for case, cap_millis in caps.items():
        before = case.track.cpu_cap_millis
        if before and before >= floors[case] and abs(cap_millis - before) * 20 < before:
            caps[case] = before  # not worth a write
    return caps, budget


def _percent_of_node(scene: Scene, percent: int) -> int:
    return scene.node.capacity.cpu_millis * percent // 100


def _waits_for_cpu(scene: Scene) -> bool:
    """Pods that start in a stream wait for each other's runtimes, whatever batch work does."""
    threshold = scene.config.priority.stall_percent
    claims = (case for case in scene.claims if not (scene.frequent_starts and case.is_starting))
    return any((case.usage.cpu_stall_percent or 0) >= threshold for case in claims)


def _waits_for_memory(scene: Scene) -> bool:
    if not scene.ram_is_tight:
        return False  # then its own limit is the cause
    if scene.out_of_memory:
        return False  # a pause would only put off the end of the batch work that it waits for
    return any(
        case.usage.major_faults_per_s >= _STALLING_FAULTS_PER_S
        if case.usage.memory_stall_percent is None
        else case.usage.memory_stall_percent >= scene.config.priority.stall_percent
        for case in scene.claims
    )


def _takes_spare(case: Case, reason: Reason, guards: Guards) -> bool:
    if reason is Reason.TURN:
        return case.treatment.on_priority is not OnPriority.PAUSE and not guards[case].guard
    return reason not in _AT_FLOOR


def _next_budget(scene: Scene, budget: Budget, restraints: Restraints) -> Budget:
    before, spare_millis = budget.cpu_millis, _spare_millis(scene, restraints)
    ceiling_millis = _ceiling_millis(scene, budget)
    millis = spare_millis if ceiling_millis is None else min(spare_millis, ceiling_millis)
    is_cut = scene.pauses_for_start or _waits_for_cpu(scene)
    deadband_millis = _percent_of_node(scene, _DEADBAND_PERCENT)
    if before is not None and not is_cut and abs(spare_millis - before) < deadband_millis:
        millis = before
    return replace(budget, cpu_millis=millis, at_s=scene.now_s)


def _spare_millis(scene: Scene, restraints: Restraints) -> int:
    usage_trigger = scene.config.pool.cpu.usage
    percent = usage_trigger.target_percent if usage_trigger.enabled else 100 - _HEADROOM_PERCENT
    restrained_millis = sum(
        c.usage.cpu_millis for c, r in restraints.items() if r.action is not Action.NONE
    )
    others_millis = max(0, scene.node.used.cpu_millis - restrained_millis)
    if scene.claims and scene.is_calm and not usage_trigger.enabled:
        # The rest has more weight than batch work, and a cap would follow each of its bursts.
        others_millis = sum(case.usage.cpu_millis for case in scene.claims)
    return max(0, _percent_of_node(scene, percent) - others_millis)


def _ceiling_millis(scene: Scene, budget: Budget) -> int | None:
    """The most that the share may be now, however much is spare."""
    if scene.pauses_for_start:
        return 0
    if budget.cpu_millis is None:
        # Priority work that batch work was paused for has yet to show how much it uses.
        return 0 if scene.priority_is_busy and not scene.starting else None
    if _waits_for_cpu(scene):
        return budget.cpu_millis // _CUT_BY
    if scene.frequent_starts:  # the next start would come before the share had grown back
        return None
    growth = _percent_of_node(scene, _GROWTH_PERCENT_PER_S) * (scene.now_s - budget.at_s)
    return budget.cpu_millis + round(growth)


def _fill(caps: dict[Case, int], cases: Sequence[Case], left_millis: int) -> int:
    """Max-min fairness. Each asks for half as much again as it uses, so that it can grow."""
    asks = {case: max(0, case.usage.cpu_millis * 3 // 2 - caps[case]) for case in cases}
    for served, case in enumerate(sorted(cases, key=asks.__getitem__)):
        given = min(asks[case], max(0, left_millis) // (len(cases) - served))
        caps[case] += given
        left_millis -= given
    return left_millis
