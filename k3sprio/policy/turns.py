"""After max-pause, a paused workload gets a turn at a low CPU cap."""

from collections.abc import Mapping, Set
from typing import NamedTuple

from k3sprio.model.plans import NEVER_S, Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.policy.values import Case, Scene, Verdict, Verdicts

# An operator, a time window or a node condition means what it says.
WITHOUT_TURNS = (Reason.PAUSED_BY_HAND, Reason.TIME_WINDOW, Reason.NODE_PROBLEM)
_TURNS_PERCENT = 25  # of the node's CPU, for all the turns that run at once
_REST_PER_CAPPED_TURN = 3  # such a turn may swap throughout, so they fill a quarter of the time


class Turn(NamedTuple):
    owed_s: float
    turn_until_s: float
    capped_until_s: float


def decide_turns(
    scene: Scene, wanted: Verdicts, no_room: Set[Case], planned_s: float | None, *, may_write: bool
) -> tuple[Verdicts, Mapping[Case, Turn]]:
    """The verdicts with the turns in them. `no_room` holds those whose memory does not fit."""
    now_s, batch = scene.now_s, scene.config.batch
    elapsed_s = 0 if planned_s is None else now_s - planned_s
    # Inside a memory cap, all that it reads from swap pushes as much out.
    would_swap = {case for case in no_room if case.usage.swap_bytes > 0}
    turns, due = {}, []
    for case, (action, why) in wanted.items():
        owed_s, track = _owed_s(case, elapsed_s, batch.turn_s), case.track
        barred = why.reason in WITHOUT_TURNS or (case in would_swap and not may_write)
        paused = action is Action.PAUSE
        # Only those chosen below keep theirs, or two turns would take one slot from each other.
        until_s = NEVER_S if barred or paused else track.turn_until_s
        turns[case] = Turn(owed_s, until_s, track.capped_until_s)
        is_due = _has_begun(case, now_s) or owed_s >= case.treatment.max_pause_s
        if paused and is_due and not barred:
            due.append(case)

    early_s = {case: case.treatment.max_pause_s - turns[case].owed_s for case in due}
    due.sort(key=lambda case: (not _has_begun(case, now_s), early_s[case], case.workload.uid))
    slots = max(1, scene.node.capacity.cpu_millis * _TURNS_PERCENT // 100 // batch.turn_cpu_millis)
    chosen = _one_memory_turn(due, no_room, scene)[:slots]
    for case in chosen:
        if _has_begun(case, now_s):
            turns[case] = turns[case]._replace(turn_until_s=case.track.turn_until_s)
        else:
            end_s = now_s + batch.turn_s
            turns[case] = Turn(0, end_s, end_s if case in would_swap else case.track.capped_until_s)
    return {**wanted, **dict.fromkeys(chosen, Verdict(Action.THROTTLE, Why(Reason.TURN)))}, turns


def _one_memory_turn(due: list[Case], no_room: Set[Case], scene: Scene) -> list[Case]:
    """Of those whose memory does not fit, only the first goes, after a rest. None overtakes."""
    first = next((case for case in due if case in no_room), None)
    may_go = first and (_has_begun(first, scene.now_s) or _swap_has_rested(first, scene))
    return [case for case in due if case not in no_room or (case is first and may_go)]


def _swap_has_rested(case: Case, scene: Scene) -> bool:
    rest_s = min(_REST_PER_CAPPED_TURN * scene.config.batch.turn_s, case.treatment.max_pause_s)
    return all(scene.now_s - each.track.capped_until_s >= rest_s for each in scene.admitted)


def _owed_s(case: Case, elapsed_s: float, turn_s: float) -> float:
    """It takes a turn's worth of running to make up for max-pause, so a short break buys little."""
    if case.track.action is Action.PAUSE:
        return case.track.owed_s + elapsed_s
    return max(0, case.track.owed_s - elapsed_s * case.treatment.max_pause_s / turn_s)


def _has_begun(case: Case, now_s: float) -> bool:
    return now_s < case.track.turn_until_s
