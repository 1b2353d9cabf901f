"""Idle priority work may be waiting for paused batch work, which therefore gets an early turn.

Nothing shows who waits for whom: a SQLite writer polls, and a row lock lives in a third process.
A turn that swaps nothing lasts for as long as priority work is idle. One that swaps is rationed.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from k3sprio.model.plans import Action, EarlyTurn, Why
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import OnPriority
from k3sprio.policy.turns import WITHOUT_TURNS
from k3sprio.policy.values import Case, Scene, Verdict, Verdicts, titles

_RATION_S = 20  # of swapping, before a rest
_EARNED_PER_S = 0.05  # of the ration, by running without swapping
_FIRST_REST_S, _LONGEST_REST_S = 60, 86400
_SWAPPING_FAULTS_PER_S, _GROWING_BYTES_PER_S = 10, MIB
_LOADING_BYTES_PER_S = 16 * MIB


def decide_early_turns(
    scene: Scene, verdicts: Verdicts, elapsed_s: float, *, stalled: bool, may_write: bool
) -> tuple[Verdicts, Mapping[Case, EarlyTurn]]:
    unclaimed = (case for case in scene.cases if case.why.reason is Reason.IDLE)
    all_idle, now_s = [*scene.idle_claims, *unclaimed], scene.now_s
    is_contested = scene.priority_is_busy or scene.reservations
    loading = any(case.usage.growth_bytes_per_s >= _LOADING_BYTES_PER_S for case in scene.claims)
    needs_quiet = scene.urgent_starts or loading or (stalled and scene.priority_is_busy)
    decided, turns = dict(verdicts), {}
    for case, (action, why) in verdicts.items():
        idle = _idle_since_hold(all_idle, case) if is_contested else all_idle
        costly = _swaps(case) or (bool(idle) and not any(each.treatment.lend for each in idle))
        turn = _after(case.track.early_turn, elapsed_s, now_s, costly=costly)
        # It outlasts a short waking, or a camera's bursts would pause it again and again.
        goes_on = now_s - turn.idle_s <= scene.config.priority.idle_delay_s and not costly
        wanted = idle or (scene.claims and turn.began_s is not None and goes_on)
        barred = (
            why.reason in (*WITHOUT_TURNS, Reason.SWAP_FULL)
            or case.treatment.on_priority is OnPriority.PAUSE
            or (case.usage.swap_bytes and not may_write)
        )
        may_run = action is Action.PAUSE and not (barred or needs_quiet)
        if wanted and may_run and _has_rested(turn, idle, now_s):
            began_s = now_s if turn.began_s is None else turn.began_s
            turns[case] = replace(turn, began_s=began_s, idle_s=now_s if idle else turn.idle_s)
            detail = titles(idle or scene.claims)
            decided[case] = Verdict(Action.THROTTLE, Why(Reason.PRIORITY_IDLE, detail))
        else:
            turns[case] = turn if turn.began_s is None else replace(turn, began_s=None)
    return decided, turns


def _idle_since_hold(idle: Sequence[Case], case: Case) -> Sequence[Case]:
    """Work that was idle before the hold is too weak a sign to swap beside other priority work."""
    held_s = case.track.memory_spell.since_s if case.track.memory_hold else math.inf
    return [each for each in idle if each.track.activity.busy_s >= held_s]


def _swaps(case: Case) -> bool:
    """Inside its cap, all that it reads back or adds pushes as much out."""
    usage = case.usage
    reads_back = usage.swap_bytes > 0 and usage.major_faults_per_s >= _SWAPPING_FAULTS_PER_S
    return reads_back or usage.growth_bytes_per_s >= _GROWING_BYTES_PER_S


def _after(turn: EarlyTurn, elapsed_s: float, now_s: float, *, costly: bool) -> EarlyTurn:
    if turn.began_s is None:
        return turn
    swapping_s = max(0, turn.swapping_s + elapsed_s * (1 if costly else -_EARNED_PER_S))
    if swapping_s < _RATION_S:
        return replace(turn, swapping_s=swapping_s)
    ran_well = now_s - turn.began_s - elapsed_s > _FIRST_REST_S
    rest_s = _FIRST_REST_S if ran_well else max(_FIRST_REST_S, 2 * turn.rest_s)
    return EarlyTurn(spent_s=now_s, rest_s=min(rest_s, _LONGEST_REST_S))


def _has_rested(turn: EarlyTurn, idle: Sequence[Case], now_s: float) -> bool:
    """That earlier priority work did not wake says nothing of work that has come since."""
    return (
        turn.began_s is not None
        or now_s - turn.spent_s >= turn.rest_s
        or any(case.track.entered_s > turn.spent_s for case in idle)
    )
