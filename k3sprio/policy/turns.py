"""After max-pause, a paused workload gets a turn at a low CPU cap."""

from k3sprio.model.plans import NEVER_S, Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.policy.scene import Case, Scene

# An operator, a calendar or a sick node means what it says.
_WITHOUT_TURNS = (Reason.PAUSED_BY_HAND, Reason.TIME_WINDOW, Reason.NODE_PROBLEM)
_TURNS_PERCENT = 25  # of the node's CPU, for all the turns that run at once
_REST_PER_CAPPED_TURN = 3  # such a turn may swap throughout, so they fill a quarter of the time


def give_turns(scene: Scene, planned_s: float | None, *, may_write: bool) -> None:
    now_s, batch = scene.now_s, scene.config.batch
    paused = []
    for case in scene.admitted:
        _settle_account(case, 0 if planned_s is None else now_s - planned_s, batch.turn_s)
        if case.why.reason in _WITHOUT_TURNS or (_would_swap(case) and not may_write):
            case.track.turn_until_s = NEVER_S
        elif case.action is Action.PAUSE:
            paused.append(case)

    due = [case for case in paused if _has_begun(case, now_s) or _overdue_s(case) >= 0]
    due.sort(key=lambda case: (not _has_begun(case, now_s), -_overdue_s(case), case.workload.uid))
    seats = max(1, scene.node.capacity.cpu_millis * _TURNS_PERCENT // 100 // batch.turn_cpu_millis)
    seated = set(_one_memory_turn(due, scene)[:seats])
    for case in paused:
        if case in seated:
            _take_turn(case, now_s, batch.turn_s)
        else:
            case.track.turn_until_s = NEVER_S  # or two turns would take one seat from each other


def _one_memory_turn(due: list[Case], scene: Scene) -> list[Case]:
    """Of those whose memory does not fit, only the first goes, after a rest. Nobody slips in."""
    first = next(filter(_needs_memory, due), None)
    may_go = first and (_has_begun(first, scene.now_s) or _swap_has_rested(first, scene))
    return [case for case in due if not _needs_memory(case) or (case is first and may_go)]


def _swap_has_rested(case: Case, scene: Scene) -> bool:
    rest_s = min(_REST_PER_CAPPED_TURN * scene.config.batch.turn_s, case.treatment.max_pause_s)
    return all(scene.now_s - each.track.capped_until_s >= rest_s for each in scene.admitted)


def _take_turn(case: Case, now_s: float, turn_s: float) -> None:
    track = case.track
    if not _has_begun(case, now_s):
        track.turn_until_s, track.owed_s = now_s + turn_s, 0
        if _would_swap(case):
            track.capped_until_s = track.turn_until_s
    case.decide(Action.THROTTLE, Why(Reason.TURN))


def _settle_account(case: Case, elapsed_s: float, turn_s: float) -> None:
    """It takes a turn's worth of running to make up for max-pause, so a short break buys little."""
    track = case.track
    if track.action is Action.PAUSE:
        track.owed_s += elapsed_s
    else:
        track.owed_s = max(0, track.owed_s - elapsed_s * case.treatment.max_pause_s / turn_s)


def _needs_memory(case: Case) -> bool:
    return bool(case.track.memory_hold or case.track.guard)


def _would_swap(case: Case) -> bool:
    """Inside a memory cap, all that it reads from swap pushes as much out."""
    return _needs_memory(case) and case.usage.swap_bytes > 0


def _has_begun(case: Case, now_s: float) -> bool:
    return now_s < case.track.turn_until_s


def _overdue_s(case: Case) -> float:
    return case.track.owed_s - case.treatment.max_pause_s
