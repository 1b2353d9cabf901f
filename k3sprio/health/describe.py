"""The health section of the status, and the sentences that announce a remedy."""

from collections.abc import Sequence

from k3sprio.config.health import FALSE, UNKNOWN, RemedyAction
from k3sprio.health.monitors.findings import FindingsSnapshot
from k3sprio.health.remedies.decisions import Standing, Verdict
from k3sprio.health.status import ConditionStatus, RemedyStatus
from k3sprio.kube.events import NodeEvent
from k3sprio.kube.nodes import Drain, NodeView
from k3sprio.kube.timestamps import time_text
from k3sprio.model.events import Verb

_WOULD = {
    RemedyAction.PAUSE_BATCH: "pause batch work",
    RemedyAction.CORDON: "cordon the node",
    RemedyAction.DRAIN: "cordon and drain the node",
}


def event_of(verdict: Verdict) -> NodeEvent | None:
    """Of a remedy that has just come due. A cordon is announced once it is in place."""
    action = verdict.remedy.action
    if action is RemedyAction.REPORT:
        return NodeEvent(Verb.REMEDY, "Reported", verdict.cause)
    if verdict.remedy.dry_run:
        return NodeEvent(
            Verb.REMEDY, "DryRun", f"Dry run: a remedy would {_WOULD[action]}: {verdict.cause}"
        )
    if action is RemedyAction.PAUSE_BATCH:
        return NodeEvent(Verb.REMEDY, "BatchPaused", f"Batch work is paused: {verdict.cause}")
    return None


def condition_statuses(
    found: FindingsSnapshot, node: NodeView | None, verdicts: Sequence[Verdict]
) -> list[ConditionStatus]:
    """Ours, and those of others that a remedy names. Not Ready, for which True is healthy."""
    named = {verdict.criterion.type for verdict in verdicts} - {"Ready", *found.conditions}
    foreign = [item for item in node.conditions.values() if item.type in named] if node else []
    return [
        ConditionStatus(
            type=item.type,
            status=item.status,
            reason=item.reason,
            message=item.message,
            source=item.source,
            since_at=item.since_at,
            expires_at=found.expiries_at.get(item.type),
        )
        for item in sorted(
            [*found.conditions.values(), *foreign], key=lambda c: (c.status == FALSE, c.type)
        )
    ]


def remedy_status(verdict: Verdict, node: NodeView | None, progress: str) -> RemedyStatus:
    state, message = _state(verdict, node, progress)
    return RemedyStatus(
        action=str(verdict.remedy.action),
        condition=str(verdict.criterion),
        state=state,
        message=message,
        dry_run=verdict.remedy.dry_run,
    )


def _state(verdict: Verdict, node: NodeView | None, progress: str) -> tuple[str, str]:
    remedy, cordon = verdict.remedy, node.cordon if node else None
    if verdict.standing is Standing.CLEAR:
        return "idle", ""
    if verdict.standing is Standing.UNSURE:
        held = remedy.action.cordons and cordon and verdict.criterion.type in cordon.conditions
        return ("active", "The cordon stays until the condition is known") if held else ("idle", "")
    if verdict.standing is Standing.WAITING:
        return "waiting", f"Due at {time_text(verdict.due_at or 0)}: {verdict.cause}"
    if event := event_of(verdict):
        return "active", event.message
    if not cordon:
        return "waiting", "The node is about to be cordoned"
    if cordon.overridden:
        return "overridden", "Someone uncordoned the node, so this remedy leaves it alone"
    if remedy.action is RemedyAction.CORDON or cordon.drain is Drain.NONE:
        return "active", "The node is cordoned"
    state, usual = {
        Drain.SCHEDULED: ("waiting", f"Cordoned; the drain starts at {time_text(cordon.drain_at)}"),
        Drain.RUNNING: ("active", "Draining"),
        Drain.DONE: ("done", "The node is drained"),
        Drain.FAILED: ("failed", "The drain timed out; the node stays cordoned"),
    }[cordon.drain]
    return state, progress or usual


def summary(conditions: Sequence[ConditionStatus], failed_monitors: int) -> str:
    problems = [
        item["type"] + (" (unknown)" if item["status"] == UNKNOWN else "")
        for item in conditions
        if item["status"] != FALSE
    ]
    text = f"Node problems: {', '.join(problems)}." if problems else "No node problem is known."
    return text + (f" Monitors not running: {failed_monitors}." if failed_monitors else "")
