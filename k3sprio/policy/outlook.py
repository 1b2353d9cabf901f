"""What a workload that is held back waits for, and when it next runs if that does not come."""

from typing import NamedTuple

from k3sprio.model.plans import Action, BatchState, Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Snapshot
from k3sprio.policy.turns import WITHOUT_TURNS
from k3sprio.policy.wear import DAY_S, budget_is_spent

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


class Outlook(NamedTuple):
    waits_for: str = ""
    next_run_s: float | None = None  # from now; None if no timer lets it run


def outlook(decision: Decision, snapshot: Snapshot, plan: Plan) -> Outlook:
    batch, reason = plan.state.batch.get(decision.workload.uid), decision.why.reason
    if not batch or decision.action not in (Action.PAUSE, Action.QUEUE):
        return Outlook()
    ends_s = [
        end_s - snapshot.now_s
        for end_s in _timers_s(decision, batch, snapshot, plan)
        if end_s is not None
    ]
    return Outlook(_WAITS_FOR[reason], max(0, min(ends_s)) if ends_s else None)


def _timers_s(
    decision: Decision, batch: BatchState, snapshot: Snapshot, plan: Plan
) -> list[float | None]:
    uid, reason, state = decision.workload.uid, decision.why.reason, plan.state
    if reason is Reason.PAUSED_BY_HAND:
        return [decision.override.until_s if decision.override else None]
    if decision.action is Action.QUEUE or reason in WITHOUT_TURNS:
        return []
    usage, node = snapshot.observed.usage.get(uid), snapshot.observed.node
    if usage and usage.swap_bytes and budget_is_spent(plan.write_budget_bytes, node, state.swap):
        return [state.swap.day_started_s + DAY_S]
    return [
        snapshot.now_s + decision.settings.max_pause_s - batch.owed_s,
        batch.guard_until_s if batch.guard and not batch.displaced else None,
    ]
