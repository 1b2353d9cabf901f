"""Which restraint each admitted batch workload gets, and why. Read `_wanted` top to bottom."""

import math
from collections.abc import Collection

from k3sprio.model.plans import NEVER_S, Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Container, OnPriority, Resource
from k3sprio.policy import contention
from k3sprio.policy.pool import has_room
from k3sprio.policy.values import (
    Case,
    Guards,
    Holds,
    Restraint,
    Restraints,
    Scene,
    Verdict,
    Verdicts,
    titles,
)


def exempt(scene: Scene) -> None:
    """Marks, in a new scene, the workloads that nothing may restrain now."""
    wanted = contention.waited_for(scene)
    for case in scene.admitted:
        if case.workload.deleting:
            why = Why(Reason.TERMINATING)
        elif contested := contention.first_shared(case.workload, wanted):
            why = Why(Reason.BLOCKS_PRIORITY, f"{wanted[contested]} needs {contested}")
        elif case.hold and not case.hold.pause:
            why = Why(Reason.RESUMED_BY_HAND, case.hold.actor)
        else:
            continue
        case.why, case.exempt = why, True


def standing_order(scene: Scene) -> Verdict | None:
    """What the node's health or a time window asks of all batch work."""
    if scene.snapshot.node_problem:
        return Verdict(Action.PAUSE, Why(Reason.NODE_PROBLEM, scene.snapshot.node_problem))
    now_open = [window for window in scene.config.windows if window.is_open(scene.snapshot.now_at)]
    if window := min(now_open, key=lambda each: each.action != "pause", default=None):
        return Verdict(Action(window.action), Why(Reason.TIME_WINDOW, window.name))
    return None


def decide_verdicts(
    scene: Scene, for_all: Verdict | None, holds: Holds, guards: Guards, *, stalled: bool
) -> Verdicts:
    return {c: Verdict(*_wanted(c, scene, for_all, holds, guards, stalled)) for c in scene.admitted}


def _wanted(
    case: Case,
    scene: Scene,
    for_all: Verdict | None,
    holds: Holds,
    guards: Guards,
    stalled: bool,
) -> tuple[Action, Why]:
    hold, guard, mode = holds[case], guards[case].guard, case.treatment.on_priority
    if case.exempt:
        return Action.NONE, case.why
    if case.workload.has_exited:
        return Action.NONE, Why(Reason.EXITED)
    if not case.workload.working:
        return Action.NONE, case.track.admitted or Why(Reason.NOT_STARTED)
    if case.hold:
        return Action.PAUSE, Why(Reason.PAUSED_BY_HAND, case.hold.actor)
    if for_all and for_all[0] is Action.PAUSE:
        return for_all
    if guard:
        return Action.PAUSE, guard
    if hold.memory_hold:
        # What is in RAM to stay makes room only by finishing.
        stays = scene.out_of_memory and mode is OnPriority.AUTO and not case.usage.swap_bytes
        runs = stays or mode is OnPriority.THROTTLE
        return Action.THROTTLE if runs else Action.PAUSE, hold.memory_hold
    if scene.claims:
        reason = Reason.PRIORITY_STALLED if stalled else Reason.PRIORITY_RUNNING
        why = Why(reason, titles(scene.claims))
        if scene.urgent_starts:
            why = Why(Reason.PRIORITY_STARTING, titles(scene.urgent_starts))
        urgent = (scene.pauses_for_start or stalled) and not case.workload.behind_service
        if mode is OnPriority.PAUSE or (mode is OnPriority.AUTO and urgent):
            return Action.PAUSE, why
        return for_all or (Action.THROTTLE, why)
    if for_all:
        return for_all
    if hold.cpu_hold:
        return Action.THROTTLE, hold.cpu_hold
    size, pool = scene.pool.size, scene.config.pool
    fits = all(has_room(case.charge[each], size[each], pool[each].requests) for each in Resource)
    return Action.NONE, Why(Reason.ROOM if fits else Reason.ALONE)


def soften(scene: Scene, verdicts: Verdicts, probe_failed: Collection[Case]) -> Restraints:
    """Softens the verdicts that would get a workload restarted, and sets each one's least CPU.

    Most pods need none of this, since their probes' thresholds are out of the kubelet's reach.
    """
    return {c: _softened(c, scene, *verdicts[c], c in probe_failed) for c in scene.admitted}


def _softened(case: Case, scene: Scene, action: Action, why: Why, probe_failed: bool) -> Restraint:
    if action is Action.NONE:
        return Restraint(action, why, 0, NEVER_S)
    workload, batch, until_s = case.workload, scene.config.batch, case.track.eased_until_s
    probes = workload.kept_probes
    if probes and (probe_failed or workload.uid in scene.snapshot.box.failed_probes):
        until_s = _higher_cap_until_s(case, scene)

    floor_millis = max(
        batch.cpu_floor_millis,
        batch.probe_cpu_floor_millis if probes else 0,
        batch.turn_cpu_millis if why.reason is Reason.TURN else 0,
    )
    higher_millis = max(floor_millis, batch.eased_cpu_millis)
    if any(map(_must_run_to_start, workload.containers)):
        return Restraint(Action.THROTTLE, Why(Reason.WARMING_UP), higher_millis, until_s)
    cannot_be_woken = action is Action.PAUSE and any(probe.indirect for probe in probes)
    if cannot_be_woken or scene.now_s < until_s:
        return Restraint(Action.THROTTLE, Why(Reason.PROBE_FAILED), higher_millis, until_s)
    return Restraint(action, why, floor_millis, until_s)


def _higher_cap_until_s(case: Case, scene: Scene) -> float:
    """One that fails again as soon as its cap is lowered keeps the higher one until it resumes."""
    max_pause_s, until_s = scene.config.batch.max_pause_s, case.track.eased_until_s
    if 0 <= scene.now_s - until_s < max_pause_s:
        return math.inf
    # Long enough to pass the next probe, which resets the kubelet's count.
    longest_s = max(2 * probe.period_s + probe.timeout_s for probe in case.workload.kept_probes)
    return max(until_s, scene.now_s + min(longest_s, max_pause_s))


def _must_run_to_start(container: Container) -> bool:
    """The runtime gives up on a creation that takes too long, and the kubelet on a startup."""
    clock_runs = not (container.startup and container.startup.raised)
    return container.awaited or (container.running and not container.started and clock_runs)
