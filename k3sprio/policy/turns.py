"""After max-pause, a paused workload gets a turn at a low CPU cap."""

from k3sprio.model.plans import NEVER_S, Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.policy.scene import Case, Scene

# An operator, a calendar or a sick node means what it says.
_WITHOUT_TURNS = (Reason.PAUSED_BY_HAND, Reason.TIME_WINDOW, Reason.NODE_PROBLEM)
_TURNS_PERCENT = 25  # of the node's CPU, for all the turns that run at once
_REST_PER_CAPPED_TURN = 3  # such a turn may swap throughout, so they fill a quarter of the time


def give_turns(scene: Scene, planned_s: float | None, *, may_write: bool) -> None:
    """The most overdue go first. Of those whose memory does not fit, one at a time."""
    now_s, batch = scene.now_s, scene.config.batch
    paused = []
    for case in scene.admitted:
        _settle_account(case, 0 if planned_s is None else now_s - planned_s, batch.turn_s)
        # Inside a memory cap, all that it reads from swap pushes as much out.
        writes = _needs_memory(case) and case.usage.swap_bytes
        if case.why.reason in _WITHOUT_TURNS or (writes and not may_write):
            case.track.turn_until_s = NEVER_S
        elif case.action is Action.PAUSE:
            paused.append(case)

    seats = max(1, scene.node.capacity.cpu_millis * _TURNS_PERCENT // 100 // batch.turn_cpu_millis)
    memory_taken = False
    rested_s = now_s - max((case.track.capped_until_s for case in scene.admitted), default=NEVER_S)
    for case in sorted(paused, key=lambda each: _place_in_line(each, now_s)):
        track = case.track
        begun = now_s < track.turn_until_s
        due = begun or track.owed_s >= case.treatment.max_pause_s
        rest_s = min(_REST_PER_CAPPED_TURN * batch.turn_s, case.treatment.max_pause_s)
        if due and not begun and _needs_memory(case) and rested_s < rest_s:
            memory_taken = True  # it is next, so nobody with a shorter rest slips in
        if not due or not seats or (memory_taken and _needs_memory(case)):
            track.turn_until_s = NEVER_S  # or two turns would take one seat from each other
            continue
        if not begun:
            track.turn_until_s, track.owed_s = now_s + batch.turn_s, 0
            if _needs_memory(case) and case.usage.swap_bytes:
                track.capped_until_s = track.turn_until_s
        seats -= 1
        memory_taken |= _needs_memory(case)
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


def _place_in_line(case: Case, now_s: float) -> tuple[bool, float, str]:
    track = case.track
    return now_s >= track.turn_until_s, case.treatment.max_pause_s - track.owed_s, case.workload.uid
