"""What a workload that is held back waits for, when it next runs, and when it will end."""

from collections.abc import Sequence
from typing import NamedTuple

from k3sprio.model.names import MOST_NAMED, some_of
from k3sprio.model.plans import Action, BatchState, Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import Resource
from k3sprio.policy.accounts import may_end
from k3sprio.policy.causes import Cause, find_causes
from k3sprio.policy.estimates import Estimate, estimate
from k3sprio.policy.turns import WITHOUT_TURNS
from k3sprio.policy.wear import DAY_S, budget_is_spent

_MOST_BLOCKERS = 5
_MEMORY = "other work to end or to use less memory"
_WAITS_FOR = {
    Reason.PRIORITY_STARTING: "priority work to finish starting",
    Reason.PRIORITY_RUNNING: "priority work to end",
    Reason.MEMORY_POOL: _MEMORY,
    Reason.MEMORY_USAGE: _MEMORY,
    Reason.TURN_OVER: _MEMORY,
    Reason.SWAP_FULL: "room in swap",
    Reason.THRASHING: "the node to stop thrashing",
    Reason.TIME_WINDOW: "the end of the time window",
    Reason.NODE_PROBLEM: "the node condition to clear",
    Reason.ON_BATTERY: "mains power",
    Reason.DRAINING: "the next boot, or for the drain to be cancelled",
    Reason.PAUSED_BY_HAND: "someone to resume it",
    Reason.NO_ROOM: "other work to end",
    Reason.BEHIND_OTHERS: "the pods ahead of it to be admitted",
    Reason.NO_SWAP_ROOM: "other batch work to end, or more swap",
    Reason.NEVER_FITS: "a lower request",
    Reason.OTHER_GATE: "another controller to lift its gate",
    Reason.TERMINATING: "its deletion",
}
_WAITS_FOR_PODS = {  # where they hold no resource
    Reason.PRIORITY_STARTING: "{} to finish starting",
    Reason.PRIORITY_RUNNING: "{} to end",
    Reason.NO_ROOM: "room that is held by {}",
    Reason.NO_SWAP_ROOM: "swap that is set aside for {}",
}


class Outlook(NamedTuple):
    waits_for: str = ""
    next_run_s: float | None = None  # from now; None if no timer lets it run
    blockers: Sequence[str] = ()
    estimate: Estimate = Estimate()


def outlooks(snapshot: Snapshot, plan: Plan) -> dict[str, Outlook]:
    """By UID, for priority and batch work that has not finished."""
    causes, held, final_s = find_causes(snapshot, plan), {}, {}
    for uid, batch in plan.state.batch.items():
        decision, cause = plan.decisions[uid], causes.get(uid, Cause())
        if decision.action not in (Action.PAUSE, Action.QUEUE):
            continue
        timers_s = [s for s in _timers_s(decision, batch, snapshot, plan) if s is not None]
        next_run_s = max(0, min(timers_s) - snapshot.now_s) if timers_s else None
        blockers = [each.workload.title for each in cause.blockers[:_MOST_BLOCKERS]]
        held[uid] = Outlook(waits_for(decision, cause), next_run_s, blockers)
        is_final = decision.action is Action.QUEUE or decision.override  # and not just a turn
        if is_final and next_run_s is not None:
            final_s[uid] = next_run_s
    return {
        uid: held.get(uid, Outlook())._replace(estimate=each)
        for uid, each in estimate(snapshot, plan, causes, final_s).items()
    }


def waits_for(decision: Decision, cause: Cause) -> str:
    reason, blockers = decision.why.reason, cause.blockers
    names = some_of([each.workload.title for each in blockers[:MOST_NAMED]], len(blockers))
    if names and cause.resource:
        return f"{'CPU' if cause.resource is Resource.CPU else 'memory'} that is held by {names}"
    if names and reason in _WAITS_FOR_PODS:
        return _WAITS_FOR_PODS[reason].format(names)
    return _WAITS_FOR[reason]


def _timers_s(
    decision: Decision, batch: BatchState, snapshot: Snapshot, plan: Plan
) -> list[float | None]:
    uid, reason, state = decision.workload.uid, decision.why.reason, plan.state
    if reason is Reason.PAUSED_BY_HAND:
        return [decision.override.until_s if decision.override else None]
    if reason is Reason.NO_ROOM and decision.queue_position == 1 and batch.held_s is not None:
        inside = (plan.decisions[u] for u, s in state.batch.items() if s.action is not Action.QUEUE)
        can_wait_out = any(may_end(each.workload) for each in inside)
        if may_end(decision.workload) and not can_wait_out:
            return [batch.held_s + decision.settings.max_pause_s]
    if decision.action is Action.QUEUE or reason in WITHOUT_TURNS:
        return []
    usage, node = snapshot.observed.usage.get(uid), snapshot.observed.node
    if usage and usage.swap_bytes and budget_is_spent(plan.write_budget_bytes, node, state.swap):
        return [state.swap.day_started_s + DAY_S]
    return [
        snapshot.now_s + decision.settings.max_pause_s - batch.owed_s,
        batch.guard_until_s if batch.guard and not batch.displaced else None,
    ]
