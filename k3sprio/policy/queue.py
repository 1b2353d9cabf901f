"""Which gated batch pods are admitted: by priority, then age.

A pod overtakes only as `backfill` allows, so a large one is not starved by small ones.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from k3sprio.model.plans import Action, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Phase, Resource, Resources, Workload
from k3sprio.policy.backfill import Backfill
from k3sprio.policy.occupancy import Occupancy, place_in_line
from k3sprio.policy.pool import amount_text
from k3sprio.policy.values import Case, Holds, Scene


def pair_replacements(scene: Scene) -> dict[Case, Case]:
    """Each new pod of a rolling update, with the old one. Marks the old ones in a new scene."""
    by_deployment: dict[tuple[str, str], list[Case]] = defaultdict(list)
    for case in (*scene.admitted, *scene.queued):
        owners = case.workload.owners
        if len(owners) > 1 and owners[1].kind == "Deployment":
            by_deployment[case.workload.namespace, owners[1].name].append(case)
    queued = set(scene.queued)
    pairs: dict[Case, Case] = {}
    for cases in by_deployment.values():
        cases.sort(key=lambda case: (case.workload.created_at, case in queued, case.workload.uid))
        newest = cases[-1].workload.owners[0]
        old = [c for c in cases if c.workload.owners[0] != newest and c not in queued]
        for case in old:
            case.superseded = True
        new = [case for case in cases if case.workload.owners[0] == newest]
        # One at a time, so that the update's own pace holds the others back.
        if old and not any(case not in queued and not case.workload.working for case in new):
            pairs.update(zip((case for case in new if case in queued), old[:1], strict=False))
    return pairs


class Admission(NamedTuple):
    action: Action  # NONE admits it
    why: Why
    queue_position: int | None = None


def decide_admissions(
    scene: Scene, holds: Holds, hold_all: Why | None, starting_since_s: float | None
) -> Mapping[Case, Admission]:
    inside, admissions = Occupancy(scene, scene.admitted, holds, starting_since_s), {}
    backfill, position, ahead = Backfill(inside), 0, hold_all
    for case in sorted(scene.queued, key=lambda each: place_in_line(each.workload)):
        old = None if hold_all else scene.replacements.get(case)
        if scene.node.peers:
            admission = Admission(Action.NONE, Why(Reason.SEVERAL_NODES))
        elif case.hold and not case.hold.pause:
            admission = Admission(Action.NONE, Why(Reason.RESUMED_BY_HAND, case.hold.actor))
        elif why := _out_of_line(case, scene):
            admission = Admission(Action.QUEUE, why)
        elif old and inside.may_replace(case, old):
            admission = Admission(Action.NONE, Why(Reason.REPLACEMENT, old.workload.title))
        elif why := inside.blocked_for_good(case):
            admission = Admission(Action.QUEUE, why)
        else:
            action, why = (Action.QUEUE, ahead) if ahead else inside.verdict(case)
            if action is Action.QUEUE and not hold_all and (way_in := backfill.consider(case)):
                action, why = Action.NONE, way_in
            if action is Action.QUEUE:
                position += 1
                ahead = ahead or Why(Reason.BEHIND_OTHERS, case.workload.title)
            admission = Admission(action, why, position if action is Action.QUEUE else None)
        admissions[case] = admission
        if admission.action is Action.NONE:
            inside.add(case)
    return admissions


def fitting_unaided(pods: Sequence[Workload], allocatable: Resources) -> list[Workload]:
    """The gated pods that the scheduler would place now, had every pod kept its requests."""
    inside = [p for p in pods if not p.gated and p.phase in (Phase.WAITING, Phase.RUNNING)]
    inside = [pod for pod in inside if not pod.gated_by_others]
    taken = sum(
        (p.ledger if p.ledger.fits_in(allocatable) else p.requests for p in inside), NOTHING
    )
    fitting = []
    for pod in sorted((pod for pod in pods if pod.gated and not pod.deleting), key=place_in_line):
        if (taken + pod.ledger).fits_in(allocatable):
            fitting.append(pod)
            taken += pod.ledger
    return fitting


def _out_of_line(case: Case, scene: Scene) -> Why | None:
    """Why it waits without holding up the others."""
    workload = case.workload
    if workload.deleting:
        return Why(Reason.TERMINATING)
    if case.hold and case.hold.pause:
        return Why(Reason.PAUSED_BY_HAND, case.hold.actor)
    for resource in Resource:
        asked, there = workload.ledger[resource], scene.node.allocatable[resource]
        if asked > there:
            asked_text, there_text = amount_text(resource, asked), amount_text(resource, there)
            detail = f"{asked_text} requested, {there_text} allocatable; lower the request"
            return Why(Reason.NEVER_FITS, detail)
    return Why(Reason.OTHER_GATE) if workload.gated_by_others else None
