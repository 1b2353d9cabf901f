"""What an operator can tell the running engine to do."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from k3sprio.model.errors import AmbiguousError, K3sprioError, did_you_mean, quoted
from k3sprio.model.names import ROLE_LABEL, title_of
from k3sprio.model.plans import Action, Decision, Plan
from k3sprio.model.quantities import human_duration
from k3sprio.model.snapshots import EVERYTHING, Override
from k3sprio.model.workloads import Phase, Role

CommandVerb = Literal[
    "pause", "resume", "promote", "release", "refresh", "reserve", "cancel-reservation"
]

RELEASE_S = 600  # a release that lasted for ever would be a service that is off and looks on
_MOST_CHOICES = 10


@dataclass(frozen=True, slots=True)
class Command:
    """`release` lets all batch work run; `refresh` only makes the loop reconcile."""

    verb: CommandVerb
    actor: str
    target: str = ""  # a name, namespace/name or UID, or the name of a Job
    for_s: float | None = None
    size_bytes: int = 0  # to reserve


def find_workload(plan: Plan, target: str) -> Decision:
    name = target.removeprefix("pod/")
    found = [
        each
        for uid, each in plan.decisions.items()
        if target in (uid, each.workload.title) or name in (each.workload.title, each.workload.name)
    ]
    job = target.removeprefix("job/")
    found = found or [
        each
        for each in plan.decisions.values()
        if each.workload.job
        and each.workload.phase is not Phase.FINISHED
        and job in (each.workload.job, title_of(each.workload.namespace, each.workload.job))
    ]
    if len(found) == 1:
        return found[0]
    if found:
        choices = ", ".join(sorted(each.workload.title for each in found)[:_MOST_CHOICES])
        choices += " and more" * (len(found) > _MOST_CHOICES)
        raise AmbiguousError(f"{quoted(target)} could be any of {choices}. Name one of them.")
    known = (e.workload.title if "/" in name else e.workload.name for e in plan.decisions.values())
    hint = did_you_mean(name, known) or "k3sprio status lists what there is."
    raise K3sprioError(f"Nothing on this node is named {quoted(target)}. {hint}")


def promote(
    command: Command, promoted: tuple[str, ...], plan: Plan
) -> tuple[tuple[str, ...], str, Decision]:
    decision = find_workload(plan, command.target)
    uid, title = decision.workload.uid, decision.workload.title
    if decision.action is not Action.QUEUE:
        raise K3sprioError(f"{title} is not in the queue. To see what is, run: k3sprio status")
    if decision.queue_position is None:
        raise K3sprioError(f"{title} would wait even at the front of the queue. {decision.why}.")
    answer = f"{title} is first in the queue, and is admitted as soon as it fits."
    return (uid, *(each for each in promoted if each != uid)), answer, decision


def obey(
    command: Command, overrides: Mapping[str, Override], plan: Plan, now_s: float
) -> tuple[dict[str, Override], str, Decision | None]:
    """The overrides after a command, a sentence on what it did, and to whom."""
    if command.verb == "release":
        for_s = RELEASE_S if command.for_s is None else command.for_s
        released = {EVERYTHING: Override(False, command.actor, now_s + for_s)}
        return released, f"All batch work runs unrestrained for {human_duration(for_s)}.", None

    decision = find_workload(plan, command.target)
    uid, title, role = decision.workload.uid, decision.workload.title, decision.settings.role
    if role is not Role.BATCH:
        raise K3sprioError(
            f"{title} is {role} work, and only batch work is ever restrained. "
            f"To change that, label it {ROLE_LABEL}=batch."
        )
    others = {key: each for key, each in overrides.items() if key != uid}
    until_s = None if command.for_s is None else now_s + command.for_s
    span = (
        "until it is resumed" if command.for_s is None else f"for {human_duration(command.for_s)}"
    )
    if command.verb == "pause":
        return (
            {**others, uid: Override(True, command.actor, until_s)},
            f"{title} is paused {span}.",
            decision,
        )
    if until_s is not None:
        return (
            {**others, uid: Override(False, command.actor, until_s)},
            f"{title} runs unrestrained {span}.",
            decision,
        )
    if uid in overrides:
        return others, f"{title} is managed automatically again.", decision
    if decision.action is Action.NONE:
        return others, f"{title} is not paused, throttled or queued.", decision
    if decision.override:
        raise K3sprioError(
            f"{title} is paused by {decision.override.actor}. Remove that, or add --for 10m."
        )
    raise K3sprioError(
        f"{title} was not paused by hand. {decision.why}. To let it run anyway, add --for 10m."
    )
