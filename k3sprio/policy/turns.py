"""Turns, in which paused batch work runs all the same.

A pod gets one when it is overdue, so that it finishes. It also gets one while priority work is
idle, since that may be waiting for it. Nothing shows who waits for whom: a SQLite writer polls, and
a row lock lives in a third process.

One credit pays for the swapping that turns cause. It earns a turn's length in each max-pause.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from k3sprio.model.plans import Action, Explanation
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import OnPriority
from k3sprio.policy.context import Context, Pod, Verdict, Verdicts, swap_bytes_per_s, titles

# An operator, a time window, a node condition or a power cut means what it says.
WITHOUT_TURNS = (Reason.PAUSED_BY_HAND, Reason.TIME_WINDOW, Reason.NODE_PROBLEM, Reason.ON_BATTERY)

_MOST_CREDIT_S = 60
_RELIEF_S = 30  # the credit that a turn beside idle priority work begins with, at least
_SWAPPING_FAULTS_PER_S, _GROWING_BYTES_PER_S = 10, MIB
_LOADING_BYTES_PER_S = 16 * MIB
_BLOCKED_PER_BUSY = 4  # work that waits for a lock uses less than this share of busy-cpu


class Turns(NamedTuple):
    until_s: Mapping[Pod, float]  # of the overdue pods that have one
    owed_s: Mapping[Pod, float]
    credit_s: float
    memory_until_s: float  # only one gang at a time has a turn that needs memory


def decide_turns(context: Context, *, may_write: bool) -> Turns:
    now_s, turn_s = context.now_s, context.config.batch.turn_s
    credit_s, memory_until_s = _credit_s(context), context.last.memory_turn_until_s
    owed_s = {pod: _owed_s(pod, context) for pod in context.admitted}
    eligible = [pod for pod in context.admitted if pod.state.reason not in WITHOUT_TURNS]
    until_s = {pod: pod.state.turn_until_s for pod in eligible if now_s < pod.state.turn_until_s}

    late_s = {pod: owed_s[pod] - pod.settings.max_pause_s for pod in eligible}
    overdue = [pod for pod, s in late_s.items() if s >= 0 and pod.workload.working]
    starting = {pod: now_s + turn_s for pod in overdue if not _needs_memory(pod)}
    waiting = [p for p in overdue if _needs_memory(p) and (may_write or not p.usage.swap_bytes)]
    if waiting and credit_s > 0 and now_s >= memory_until_s and not context.starting:
        first = max(waiting, key=late_s.__getitem__)
        gang = [pod for pod in eligible if pod.gang == first.gang]
        move_s = 2 * sum(pod.usage.swap_bytes for pod in gang) / swap_bytes_per_s(context.node)
        # One that cannot have all its memory back gains nothing from the time to move it.
        fits = sum(pod.size_bytes for pod in gang) <= context.pool.size.memory_bytes
        memory_until_s = now_s + turn_s + (move_s if fits or not context.memory_is_claimed else 0)
        starting |= dict.fromkeys(gang, memory_until_s)
    return Turns(until_s | starting, owed_s | dict.fromkeys(starting, 0), credit_s, memory_until_s)


def first_for_memory(context: Context, turns: Turns) -> Collection[Pod]:
    """A pod that stays at `turn-cpu` beside priority work is not worth others' memory."""
    return {
        pod
        for pod in turns.until_s
        if not (context.claims and pod.settings.on_priority is OnPriority.PAUSE)
    }


def with_turns(context: Context, verdicts: Verdicts, turns: Turns, *, may_write: bool) -> Verdicts:
    is_loading = any(
        not pod.idle and (pod.is_starting or pod.usage.growth_bytes_per_s >= _LOADING_BYTES_PER_S)
        for pod in context.claims
    )
    idle = [pod for pod in context.pods if pod.idle]
    decided = dict(verdicts)
    for pod, (action, why) in verdicts.items():
        if action is not Action.PAUSE or why.reason in WITHOUT_TURNS:
            continue
        if pod in turns.until_s:
            decided[pod] = Verdict(Action.THROTTLE, Explanation(Reason.TURN))
        elif is_loading or pod.state.guard or pod.settings.on_priority is OnPriority.PAUSE:
            continue
        elif waiters := _relieved(pod, idle, context, turns.credit_s if may_write else 0):
            decided[pod] = Verdict(
                Action.THROTTLE, Explanation(Reason.PRIORITY_IDLE, titles(waiters))
            )
    return decided


def _relieved(pod: Pod, idle: Sequence[Pod], context: Context, credit_s: float) -> Sequence[Pod]:
    """The priority work for whose sake this pod runs now, if any."""
    waiters = idle
    if not context.is_calm:
        # A camera that rests most of the time is too weak a sign beside an urgent Job.
        blocked_millis = context.config.priority.busy_cpu_millis // _BLOCKED_PER_BUSY
        paused_s = pod.state.displaced_s if pod.state.displaced else context.now_s
        waiters = [
            each
            for each in idle
            if each.activity.busy_s >= paused_s and each.usage.cpu_millis <= blocked_millis
        ]
    if pod.state.reason is not Reason.PRIORITY_IDLE:
        return waiters if credit_s >= _RELIEF_S or not pod.usage.swap_bytes else ()
    if _swaps(pod):
        return waiters if credit_s > 0 else ()
    return waiters or context.claims  # it costs them nothing, so it outlasts their bursts


def _credit_s(context: Context) -> float:
    batch, last = context.config.batch, context.last
    earned = batch.turn_s / (batch.turn_s + batch.max_pause_s)
    had_turn = context.now_s - context.elapsed_s < last.memory_turn_until_s or any(
        pod.state.reason is Reason.PRIORITY_IDLE for pod in context.admitted
    )
    moving = (
        _swaps(pod) or context.now_s < pod.state.returning_until_s for pod in context.admitted
    )
    spent = had_turn and any(moving)
    credit_s = min(last.swap_credit_s, _MOST_CREDIT_S) + (earned - spent) * context.elapsed_s
    # That earlier priority work did not wake says nothing of work that is new.
    is_new = any(pod.workload.uid not in last.priority for pod in context.claims)
    return min(max(credit_s, _RELIEF_S) if is_new else credit_s, _MOST_CREDIT_S)


def _owed_s(pod: Pod, context: Context) -> float:
    """It takes a turn's worth of running to make up for max-pause, so a short break buys little."""
    state, elapsed_s = pod.state, context.elapsed_s
    had_turn = context.now_s - elapsed_s < state.turn_until_s
    if (state.displaced or state.action is Action.PAUSE) and not had_turn:
        return state.owed_s + elapsed_s
    repaid_s = elapsed_s * pod.settings.max_pause_s / context.config.batch.turn_s
    return max(0, state.owed_s - repaid_s)


def _needs_memory(pod: Pod) -> bool:
    return bool(pod.state.displaced or pod.state.guard)


def _swaps(pod: Pod) -> bool:
    """Inside its cap, all that it reads back or adds pushes as much out."""
    usage = pod.usage
    reads_back = usage.major_faults_per_s >= _SWAPPING_FAULTS_PER_S
    return usage.swap_bytes > 0 and (reads_back or usage.growth_bytes_per_s >= _GROWING_BYTES_PER_S)
