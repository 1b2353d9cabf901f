"""Which restraint each admitted batch workload gets, and why. Read `_wanted` top to bottom."""

from k3sprio.model.config import OnPriority
from k3sprio.model.plans import Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Phase, Role
from k3sprio.policy.scene import Case, Scene, titles

Verdict = tuple[Action, Why]


def exempt(scene: Scene) -> None:
    """Mark the workloads that nothing may restrain now."""
    wanted = {
        name: case
        for case in scene.cases
        if case.treatment.role is Role.PRIORITY
        and case.workload.phase in (Phase.WAITING, Phase.UNSCHEDULABLE)
        and not case.workload.node_name
        for name in case.workload.exclusive
    }
    for case in scene.admitted:
        if case.workload.deleting:
            why = Why(Reason.TERMINATING)
        elif contested := sorted(wanted.keys() & case.workload.exclusive):
            waiter = wanted[contested[0]].workload.title
            why = Why(Reason.BLOCKS_PRIORITY, f"{waiter} needs {contested[0]}")
        elif case.hold and not case.hold.pause:
            why = Why(Reason.RESUMED_BY_HAND, case.hold.actor)
        else:
            continue
        case.decide(Action.NONE, why)
        case.exempt = True


def standing_order(scene: Scene) -> Verdict | None:
    """What the node's health or the calendar asks of all batch work."""
    if scene.snapshot.node_problem:
        return Action.PAUSE, Why(Reason.NODE_PROBLEM, scene.snapshot.node_problem)
    now_open = [window for window in scene.config.windows if window.is_open(scene.snapshot.now_at)]
    if window := min(now_open, key=lambda each: each.action != "pause", default=None):
        return Action(window.action), Why(Reason.TIME_WINDOW, window.name)
    return None


def restrain(scene: Scene, order: Verdict | None, *, stalled: bool) -> None:
    for case in scene.admitted:
        if case.exempt:
            continue
        if case.workload.working:
            case.decide(*_wanted(case, scene, order, stalled))
        else:
            case.decide(Action.NONE, case.track.admitted or Why(Reason.NOT_STARTED))


def _wanted(case: Case, scene: Scene, order: Verdict | None, stalled: bool) -> Verdict:
    track, mode = case.track, case.treatment.on_priority
    if case.hold:
        return Action.PAUSE, Why(Reason.PAUSED_BY_HAND, case.hold.actor)
    if order and order[0] is Action.PAUSE:
        return order
    if track.guard:
        return Action.PAUSE, track.guard
    if track.memory_hold:
        return Action.THROTTLE if mode is OnPriority.THROTTLE else Action.PAUSE, track.memory_hold
    if scene.claims:
        reason = Reason.PRIORITY_STALLED if stalled else Reason.PRIORITY_RUNNING
        why = Why(reason, titles(scene.claims))
        if scene.starting:
            why = Why(Reason.PRIORITY_STARTING, titles(scene.starting))
        urgent = (scene.starting or stalled) and not case.workload.behind_service
        if mode is OnPriority.PAUSE or (mode is OnPriority.AUTO and urgent):
            return Action.PAUSE, why
        return order or (Action.THROTTLE, why)
    if order:
        return order
    if track.cpu_hold:
        return Action.THROTTLE, track.cpu_hold
    return Action.NONE, Why(Reason.ROOM if case.charge.fits_in(scene.pool.size) else Reason.ALONE)


def keep_alive(scene: Scene) -> None:
    """Soften the restraints that would get a workload restarted, and set each one's least CPU."""
    for case in scene.admitted:
        if case.action is not Action.NONE:
            _soften(case, scene)


def _soften(case: Case, scene: Scene) -> None:
    workload, track, batch = case.workload, case.track, scene.config.batch
    if workload.probes and workload.uid in scene.snapshot.box.failed_probes:
        # Long enough to pass the next probe, which resets the kubelet's count.
        longest_s = max(2 * probe.period_s + probe.timeout_s for probe in workload.probes)
        track.eased_until_s = scene.now_s + min(longest_s, batch.max_pause_s)

    case.cpu_floor_millis = max(
        batch.cpu_floor_millis,
        batch.probe_cpu_floor_millis if workload.probes else 0,
        batch.turn_cpu_millis if case.why.reason is Reason.TURN else 0,
    )
    if workload.warming_up or scene.now_s < track.eased_until_s:
        reason = Reason.WARMING_UP if workload.warming_up else Reason.PROBE_FAILED
        case.decide(Action.THROTTLE, Why(reason))
        case.cpu_floor_millis = max(case.cpu_floor_millis, batch.eased_cpu_millis)
