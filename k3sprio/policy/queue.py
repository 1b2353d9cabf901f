"""Which gated batch pods are let in: by priority, then age, and nobody overtakes."""

from collections import defaultdict
from collections.abc import Sequence

from k3sprio.model.plans import Action, Why
from k3sprio.model.quantities import human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Phase, Resource, Resources, Workload
from k3sprio.policy.guards import swap_is_over
from k3sprio.policy.pool import amount_text, has_room
from k3sprio.policy.restraints import Verdict
from k3sprio.policy.scene import Case, Scene, titles, total_charge


def pair_replacements(scene: Scene) -> dict[Case, Case]:
    """Each new pod of a rolling update, with the old pod that goes once it is ready."""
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
        # One at a time, so that an update adds no more than one pod's worth to the box.
        if old and not any(case not in queued and not case.workload.working for case in new):
            pairs.update(zip((case for case in new if case in queued), old[:1], strict=False))
    return pairs


class _Door:
    """What is inside so far, as pods are let in."""

    def __init__(self, scene: Scene) -> None:
        self.scene = scene
        self.count = len(scene.admitted)
        self.charged = total_charge(scene.admitted)
        self.given_up_bytes = sum(case.workload.given_up.memory_bytes for case in scene.admitted)
        self.all_endless = all(case.workload.endless for case in scene.admitted)
        self.crowded = any(case.track.memory_hold for case in scene.admitted)

    def let_in(self, case: Case, why: Why) -> None:
        case.decide(Action.NONE, why)
        case.track.admitted = why
        self.count += 1
        self.charged += case.charge
        self.given_up_bytes += case.workload.given_up.memory_bytes
        self.all_endless = False  # one overdue pod at a time

    def lacks_swap(self, case: Case) -> Why | None:
        """Never true of an empty box: less swap than when a pod was made must not strand it."""
        scene, usable_bytes = self.scene, self.scene.pool.usable_swap_bytes
        if not self.count:
            return None
        if swap_is_over(scene.config.swap.soft_percent, scene.node):
            return Why(Reason.NO_SWAP_ROOM, f"swap is over {scene.config.swap.soft_percent}% full")
        given_up_bytes = case.workload.given_up.memory_bytes
        if given_up_bytes and self.given_up_bytes + given_up_bytes > usable_bytes:
            needed, usable = map(human_bytes, (self.given_up_bytes + given_up_bytes, usable_bytes))
            return Why(Reason.NO_SWAP_ROOM, f"it would have to back {needed}, and has {usable}")
        return None

    def lacks_room(self, case: Case, credit: Resources = NOTHING) -> Why | None:
        for resource in (Resource.MEMORY, Resource.CPU):
            size, trigger = (
                self.scene.pool.size[resource],
                self.scene.config.pool[resource].requests,
            )
            charged = (self.charged - credit)[resource]
            if trigger.enabled and not has_room(charged + case.charge[resource], size, trigger):
                figures = (amount_text(resource, n) for n in (case.charge[resource], charged, size))
                return Why(Reason.NO_ROOM, "it needs {}, and {} of {} is taken".format(*figures))
        return None

    def verdict(self, case: Case, hold_all: Why | None) -> Verdict:
        scene = self.scene
        if why := hold_all or self.lacks_swap(case):
            return Action.QUEUE, why
        why = self.lacks_room(case)
        if scene.starting:
            why = Why(Reason.PRIORITY_STARTING, titles(scene.starting))
        if not why:
            return Action.NONE, Why(Reason.ROOM)
        if not self.count and not scene.claims:
            return Action.NONE, Why(Reason.ALONE)
        # Waiting for work that ends is fine. Beside work that does not, it must take turns.
        waited_s = scene.now_s - (scene.now_s if case.track.held_s is None else case.track.held_s)
        if waited_s >= case.treatment.max_pause_s and self.all_endless and not self.crowded:
            return Action.NONE, Why(Reason.WAITED_LONG)
        return Action.QUEUE, why


def admit(scene: Scene, replacements: dict[Case, Case], hold_all: Why | None) -> None:
    door = _Door(scene)
    position, head = 0, None
    for case in sorted(scene.queued, key=lambda each: _place_in_line(each.workload)):
        workload = case.workload
        if scene.node.peers:
            door.let_in(case, Why(Reason.SEVERAL_NODES))
        elif case.hold and not case.hold.pause:
            door.let_in(case, Why(Reason.RESUMED_BY_HAND, case.hold.actor))
        elif why := _out_of_line(case, scene):
            case.decide(Action.QUEUE, why)
        elif (old := replacements.get(case)) and not hold_all and _may_replace(case, old, door):
            door.let_in(case, Why(Reason.REPLACEMENT, old.workload.title))
        else:
            action, why = (Action.QUEUE, head) if head else door.verdict(case, hold_all)
            if action is Action.NONE:
                door.let_in(case, why)
                continue
            position += 1
            case.decide(action, why)
            case.queue_position = position
            head = head or hold_all or Why(Reason.BEHIND_OTHERS, workload.title)


def fitting_unaided(pods: Sequence[Workload], allocatable: Resources) -> list[Workload]:
    """The gated pods that the scheduler would let in now, had every pod kept its requests."""
    inside = [p for p in pods if not p.gated and p.phase in (Phase.WAITING, Phase.RUNNING)]
    taken = sum((pod.ledger for pod in inside if not pod.gated_by_others), NOTHING)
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
            return Why(Reason.NEVER_FITS, f"{asked_text} against {there_text}")
    return Why(Reason.OTHER_GATE) if workload.gated_by_others else None


def _may_replace(case: Case, old: Case, door: _Door) -> bool:
    """The old pod stays until the new one is ready, so waiting for its room would be for ever."""
    no_larger = case.charge.fits_in(old.charge)
    return no_larger or door.count == 1 or not door.lacks_room(case, credit=old.charge)
