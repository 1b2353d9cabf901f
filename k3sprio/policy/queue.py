"""Which gated batch pods are admitted: by priority, then age.

Nobody overtakes a pod whose wait will end, so a large one is not starved by small ones.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from k3sprio.model.plans import Action, Why
from k3sprio.model.quantities import human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Phase, Resource, Resources, Workload
from k3sprio.policy.backoff import lasted
from k3sprio.policy.contention import pod_slots
from k3sprio.policy.guards import swap_is_over
from k3sprio.policy.pool import amount_text, has_room, pool_text
from k3sprio.policy.values import Case, Holds, Scene, titles, total_charge

_AS_GOOD_AS_ENDLESS_S = 86400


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


class _Occupancy:
    """What is past the queue so far, as pods are admitted one by one."""

    def __init__(self, scene: Scene, holds: Holds, starting_since_s: float | None) -> None:
        self.scene, self.starting_since_s = scene, starting_since_s
        self.count = len(scene.admitted)
        self.charged = total_charge(scene.admitted)
        self.swap_need_bytes = sum(case.swap_need_bytes for case in scene.admitted)
        staying = [case for case in scene.admitted if _may_never_end(case, scene.now_s)]
        self.staying_bytes = sum(case.swap_need_bytes for case in staying)
        self.will_leave = self.count - len(staying)
        self.slots = pod_slots(scene)
        self.crowded = any(hold.memory_hold or hold.cpu_hold for hold in holds.values())

    def add(self, case: Case) -> None:
        self.count += 1
        self.slots = self.slots and replace(self.slots, free=self.slots.free - 1)
        self.will_leave += 1  # until the next plan, so that overdue pods come one at a time
        self.charged += case.charge
        self.swap_need_bytes += case.swap_need_bytes

    def stops_all(self, case: Case) -> Why | None:
        scene, soft_percent = self.scene, self.scene.config.swap.soft_percent
        if self.count and swap_is_over(soft_percent, scene.node):
            return Why(Reason.NO_SWAP_ROOM, f"swap is over {soft_percent}% full")
        if self.count and (slots := self.slots) and slots.free <= slots.margin:
            detail = f"the last {slots.margin} of the node's {slots.total} pod slots are kept free"
            return Why(Reason.NO_ROOM, detail)
        endlessly = lasted(self.starting_since_s, scene.now_s, case.treatment.max_pause_s)
        if scene.starting and not endlessly:
            return Why(Reason.PRIORITY_STARTING, titles(scene.starting))
        return None

    def lacks_swap(self, case: Case, beside_bytes: int) -> Why | None:
        """Never true of the first: less swap than when a pod was made must not strand it."""
        needed_bytes = beside_bytes + case.swap_need_bytes
        usable_bytes = self.scene.pool.usable_swap_bytes
        # One that keeps its whole request needs none. One that has no request may need any.
        relies_on_swap = case.swap_need_bytes or (
            usable_bytes and not case.workload.ledger.memory_bytes
        )
        if beside_bytes and relies_on_swap and needed_bytes > usable_bytes:
            needed, usable = human_bytes(needed_bytes), human_bytes(usable_bytes)
            detail = f"with it, batch work could need {needed} of swap, and {usable} is usable"
            return Why(Reason.NO_SWAP_ROOM, detail)
        return None

    def lacks_room(self, case: Case, credit: Resources = NOTHING) -> Why | None:
        for resource in (Resource.MEMORY, Resource.CPU):
            size = self.scene.pool.size[resource]
            trigger = self.scene.config.pool[resource].requests
            charged = (self.charged - credit)[resource]
            if trigger.enabled and not has_room(charged + case.charge[resource], size, trigger):
                needs = f"it needs {amount_text(resource, case.charge[resource])}"
                if resource is Resource.MEMORY:
                    needs += " of memory"
                if charged:
                    needs += f" on top of other batch work's {amount_text(resource, charged)}"
                return Why(Reason.NO_ROOM, f"{needs}, but {pool_text(resource, size, trigger)}")
        return None

    def verdict(self, case: Case) -> tuple[Action, Why]:
        if why := self.stops_all(case) or self.lacks_swap(case, self.swap_need_bytes):
            return Action.QUEUE, why
        if not (why := self.lacks_room(case)):
            return Action.NONE, Why(Reason.ROOM)
        if not self.count and not self.scene.memory_is_claimed:
            return Action.NONE, Why(Reason.ALONE)
        # Waiting for work that ends is fine. Beside work that does not, it must take turns.
        overdue = lasted(case.track.held_s, self.scene.now_s, case.treatment.max_pause_s)
        if overdue and not self.will_leave:
            return Action.NONE, Why(Reason.WAITED_LONG)
        return Action.QUEUE, why

    def blocked_for_good(self, case: Case) -> Why | None:
        """Why it stays out for as long as the work that may never end stays in."""
        if why := self.lacks_swap(case, self.staying_bytes):
            return why
        # More endless work would only take more turns, and use up the swap that jobs need.
        return self.lacks_room(case) if case.workload.endless and self.crowded else None

    def may_replace(self, case: Case, old: Case) -> bool:
        """The old pod stays until the new one is ready, so waiting for its room is for ever."""
        if self.stops_all(case) or self.lacks_swap(
            case, self.swap_need_bytes - old.swap_need_bytes
        ):
            return False
        no_larger = case.charge.fits_in(old.charge)
        return no_larger or self.count == 1 or not self.lacks_room(case, credit=old.charge)


class Admission(NamedTuple):
    action: Action  # NONE admits it
    why: Why
    queue_position: int | None = None


def decide_admissions(
    scene: Scene, holds: Holds, hold_all: Why | None, starting_since_s: float | None
) -> Mapping[Case, Admission]:
    inside, admissions = _Occupancy(scene, holds, starting_since_s), {}
    position, ahead = 0, hold_all
    for case in sorted(scene.queued, key=lambda each: _place_in_line(each.workload)):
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
    for pod in sorted((pod for pod in pods if pod.gated and not pod.deleting), key=_place_in_line):
        if (taken + pod.ledger).fits_in(allocatable):
            fitting.append(pod)
            taken += pod.ledger
    return fitting


def _place_in_line(pod: Workload) -> tuple[int, float, str]:
    return -pod.priority, pod.created_at, pod.title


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


def _may_never_end(case: Case, now_s: float) -> bool:
    workload, track = case.workload, case.track
    stuck = not workload.working and now_s - track.worked_s >= case.treatment.max_pause_s
    long_runner = now_s - track.entered_s >= _AS_GOOD_AS_ENDLESS_S
    return workload.endless or stuck or long_runner or case.paused_by_hand
