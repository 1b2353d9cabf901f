"""Which gated batch pods are admitted: all that the scheduler would place, and then some.

The queue is walked by priority and age, after the pods that an operator has promoted. A pod is
admitted if its original requests fit as the scheduler counts them, or in the pool, which has what
priority work lends and paused pods leave. It is also admitted if stock Kubernetes would have room
for it, having preempted the pods that k3sprio keeps.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model.plans import Action, Explanation
from k3sprio.model.quantities import UNLIMITED_BYTES, human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Resource, Resources, Role, Workload
from k3sprio.policy.contention import pod_slots
from k3sprio.policy.context import Context, Pod, gangs, lasted, titles, total
from k3sprio.policy.guards import swap_is_over
from k3sprio.policy.pods import deployment_of, takes_requests
from k3sprio.policy.pool import amount_text, overlap_bytes
from k3sprio.policy.preemption import reprieve_order
from k3sprio.policy.reservations import is_priority

_AS_GOOD_AS_ENDLESS_S = 86400


class Admission(NamedTuple):
    action: Action  # NONE admits it
    why: Explanation
    queue_position: int | None = None
    room: Resources = NOTHING  # that was left for a pod that waits


class _Room:
    """What is left beside some batch pods, as more are added one by one."""

    def __init__(self, context: Context, inside: Iterable[Pod], displaced: Collection[Pod]) -> None:
        self._context, self._displaced = context, displaced
        others = [
            pod
            for pod in context.pods
            if pod.settings.role is not Role.BATCH and takes_requests(pod.workload)
        ]
        reserved = Resources(0, context.pool.reserved_bytes)
        unrequested = context.node.allocatable - _requests(others) - reserved
        normal = (pod for pod in others if pod.settings.role is Role.NORMAL)
        pool = context.pool.size - total(pod.unused for pod in normal)
        self._unrequested = self._left_on_stock = _allowed(unrequested, context.config)
        self._pool = _allowed(pool, context.config)
        self._requested = self._running = NOTHING
        self._swap_need_bytes = self._kept_bytes = 0
        self._left: Resources | None = None
        self.pods: list[Pod] = []
        self.gangs: dict[str, Resources] = {}
        for pod in sorted(inside, key=lambda each: reprieve_order(each.workload)):
            self.add(pod)

    def add(self, pod: Pod) -> None:
        requests = pod.workload.ledger
        self.pods.append(pod)
        self.gangs[pod.gang] = self.gangs.get(pod.gang, NOTHING) + requests
        self._requested += requests
        if requests.fits_in(self._left_on_stock):
            self._left_on_stock -= requests
        self._running += NOTHING if pod in self._displaced else pod.need.at_least(requests)
        self._swap_need_bytes += pod.swap_need_bytes
        self._kept_bytes += pod.kept_bytes
        self._left = None

    def left(self) -> Resources:
        def of(each: Resource) -> int:
            return max(
                self._unrequested[each] - self._requested[each],
                self._pool[each] - self._running[each],
            )

        self._left = self._left or Resources(of(Resource.CPU), of(Resource.MEMORY))
        return self._left

    def lacks(self, requests: Resources) -> Explanation | None:
        # As a whole: a pod that stock would preempt for its CPU still uses its memory here.
        if requests.fits_in(self._left_on_stock):
            return None
        for each in (Resource.MEMORY, Resource.CPU):
            if requests[each] > (left := max(0, self.left()[each])):
                asked, there = amount_text(each, requests[each]), amount_text(each, left)
                return Explanation(
                    Reason.NO_ROOM, f"it requests {asked}, and other work leaves {there}"
                )
        return None

    def lacks_swap(self, pods: Sequence[Pod], leaving: Pod | None = None) -> Explanation | None:
        """Never true of the first: less swap than when a pod was made must not strand it."""
        context, pool = self._context, self._context.pool
        if self.pods and swap_is_over(percent := context.config.swap.soft_percent, context.node):
            return Explanation(Reason.NO_SWAP_ROOM, f"swap is over {percent}% full")
        beside_bytes = self._swap_need_bytes - (leaving.swap_need_bytes if leaving else 0)
        own_bytes = sum(pod.swap_need_bytes for pod in pods)
        kept_bytes = self._kept_bytes + sum(pod.kept_bytes for pod in pods)
        needed_bytes = overlap_bytes(beside_bytes + own_bytes, kept_bytes, pool)
        # One that keeps its whole request needs none. One that has no request may need any.
        relies_on_swap = own_bytes or (pool.usable_swap_bytes and not _requests(pods).memory_bytes)
        if not (beside_bytes and relies_on_swap and needed_bytes > pool.usable_swap_bytes):
            return None
        needed, usable = human_bytes(needed_bytes), human_bytes(pool.usable_swap_bytes)
        detail = f"with it, batch work could need {needed} of swap, and {usable} is usable"
        if context.config.priority.max_memory_bytes is None:
            detail += "; add swap, or set priority.max-memory to what priority work needs"
        return Explanation(Reason.NO_SWAP_ROOM, detail)


class _Queue:
    """It is asked about each pod in the order of the line."""

    def __init__(
        self, context: Context, displaced: Collection[Pod], closed: Explanation | None
    ) -> None:
        self._context, self._displaced, self._closed = context, displaced, closed
        self._room = _Room(context, context.admitted, displaced)
        self._waiting = gangs(pod for pod in context.queued if not _out_of_line(pod, context))
        self._slots, self._spare_slots = _slots_for_batch(context)
        self._replaceable = _replaceable(context)
        self._passed = list(displaced)  # those that a pod overtakes if it is admitted now
        self._has_first = False

    def consider(self, pod: Pod) -> Admission:
        context = self._context
        if context.node.peers:
            why = Explanation(Reason.SEVERAL_NODES)
        elif pod.override and not pod.override.pause:
            why = Explanation(Reason.RESUMED_BY_HAND, pod.override.actor)
        elif aside := _out_of_line(pod, context):
            return Admission(Action.QUEUE, aside)
        else:
            is_admitted, why = self._verdict(pod)
            # One that would wait anyway keeps its reason, or each start would write to every pod.
            if is_admitted and self._closed:
                is_admitted, why = False, self._closed
            if not is_admitted:
                self._passed.append(pod)
                position = len(self._passed) - len(self._displaced)
                return Admission(Action.QUEUE, why, position, self._room.left())
        self._room.add(pod)
        self._slots -= 1
        return Admission(Action.NONE, why)

    def _verdict(self, pod: Pod) -> tuple[bool, Explanation]:
        room, allocatable = self._room, self._context.node.allocatable
        if self._slots <= (self._spare_slots if room.pods else 0):
            kept = f", but for {self._spare_slots} kept for priority work" * bool(self._spare_slots)
            return False, Explanation(Reason.NO_ROOM, f"the node's pod slots are taken{kept}")

        # A gang that the node could never hold whole comes in pod by pod, as on stock Kubernetes.
        peers, gang = room.gangs.get(pod.gang), self._waiting[pod.gang]
        is_whole = peers is None and _requests(gang).fits_in(allocatable)
        pods = gang if is_whole else [pod]
        no_swap = room.lacks_swap(pods)
        if not (lacking := no_swap or room.lacks(_requests(pods))):
            if self._passed:
                return True, Explanation(Reason.BACKFILL, titles(self._passed))
            return True, Explanation(Reason.ROOM)
        if peers is not None and (peers + pod.workload.ledger).fits_in(allocatable):
            return True, Explanation(Reason.GANG)
        old = None if pod.superseded else self._replaceable.pop(deployment_of(pod), None)
        if old and not (
            room.lacks_swap(pods, old) or room.lacks(_requests(pods) - old.workload.ledger)
        ):
            return True, Explanation(Reason.REPLACEMENT, old.workload.title)
        if self._is_starved(pods):
            if not no_swap:
                return True, Explanation(Reason.WAITED_LONG)
            self._closed = Explanation(Reason.BEHIND_OTHERS, pod.workload.title)
        return False, lacking

    def _is_starved(self, pods: Sequence[Pod]) -> bool:
        """Whether the first Job in line is overdue, and waits for nothing that it can wait out.

        It cannot wait out work that never ends, nor a stream of pods that overtake it.
        """
        context, pod = self._context, pods[0]
        if self._has_first or pod.workload.endless:
            return False
        ahead = [each for each in self._room.pods if _is_ahead(each, pod)]
        endless = [each for each in self._room.pods if _may_never_end(each, context.now_s)]
        if endless and _Room(context, endless, self._displaced).lacks_swap(pods):
            return False  # no end of other work would help, so it is not the first
        self._has_first = True
        if not lasted(pod.state.held_s, context.now_s, pod.settings.max_pause_s):
            return False
        blockers = [each for each in ahead if not _may_never_end(each, context.now_s)]
        room = _Room(context, blockers, ())
        return not blockers or not (room.lacks(_requests(pods)) or room.lacks_swap(pods))


def decide_admissions(
    context: Context, displaced: Collection[Pod], closed: Explanation | None
) -> Mapping[Pod, Admission]:
    if not context.queued:
        return {}
    queue, promoted = _Queue(context, displaced, closed), context.snapshot.promoted
    line = sorted(context.queued, key=lambda pod: _place_in_line(pod.workload, promoted))
    return {pod: queue.consider(pod) for pod in line}


def fitting_unaided(pods: Sequence[Workload], allocatable: Resources) -> list[Workload]:
    """The gated pods that the scheduler would place now, had every pod kept its requests.

    Those that it would have preempted count too, since no service may be there to pause them.
    """
    inside = (pod for pod in pods if not pod.gated and takes_requests(pod))
    taken = total(pod.ledger if pod.ledger.fits_in(allocatable) else pod.requests for pod in inside)
    fitting = []
    for pod in sorted((pod for pod in pods if pod.gated and not pod.deleting), key=_place_in_line):
        if pod.ledger.fits_in(allocatable - taken):
            fitting.append(pod)
            taken += pod.ledger
    return fitting


def _allowed(room: Resources, config: Config) -> Resources:
    """The part of it that the triggers let batch work request."""

    def of(each: Resource) -> int:
        trigger = config.pool[each].requests
        return room[each] * trigger.target_percent // 100 if trigger.enabled else UNLIMITED_BYTES

    return Resources(of(Resource.CPU), of(Resource.MEMORY))


def _requests(pods: Iterable[Pod]) -> Resources:
    return total(pod.workload.ledger for pod in pods)


def _place_in_line(pod: Workload, promoted: Sequence[str] = ()) -> tuple[int, int, float, str]:
    first = promoted.index(pod.uid) if pod.uid in promoted else len(promoted)
    return first, -pod.priority, pod.created_at, pod.title


def _is_ahead(admitted: Pod, waiting: Pod) -> bool:
    came_first = not admitted.workload.gated and admitted.state.entered_s <= waiting.state.entered_s
    # A promotion gives no right to push out the pods that were admitted before it.
    is_ahead = came_first or _place_in_line(admitted.workload) < _place_in_line(waiting.workload)
    return is_ahead and admitted.gang != waiting.gang


def _may_never_end(pod: Pod, now_s: float) -> bool:
    workload, state = pod.workload, pod.state
    if workload.gated:
        return workload.endless
    stuck = not workload.working and now_s - state.worked_s >= pod.settings.max_pause_s
    long_runner = now_s - state.entered_s >= _AS_GOOD_AS_ENDLESS_S
    return workload.endless or stuck or long_runner or pod.paused_by_hand


def _slots_for_batch(context: Context) -> tuple[float, int]:
    """The free pod slots, and how many of them are kept for priority work."""
    if not (slots := pod_slots(context)):
        return float("inf"), 0
    has_priority = (
        context.last.boot_peaks_bytes  # some has run since the boot
        or any(pod.settings.role is Role.PRIORITY for pod in context.pods)
        or any(is_priority(each, context.config) for each in context.snapshot.observed.cronjobs)
    )
    return slots.free, slots.margin if has_priority else 0


def _replaceable(context: Context) -> dict[object, Pod]:
    """An old pod of each rolling update. It stays until the new one is ready, so it gives its room.

    One at a time, so that the update's own pace holds the others back.
    """
    starting = {
        deployment_of(p) for p in context.admitted if not (p.superseded or p.workload.working)
    }
    old = (pod for pod in context.admitted if pod.superseded)
    return {deployment_of(pod): pod for pod in old if deployment_of(pod) not in starting}


def _out_of_line(pod: Pod, context: Context) -> Explanation | None:
    """Why it waits without a place in the line."""
    workload = pod.workload
    if workload.deleting:
        return Explanation(Reason.TERMINATING)
    if pod.override and pod.override.pause:
        return Explanation(Reason.PAUSED_BY_HAND, pod.override.actor)
    if context.node.drain and not pod.awaited:
        return Explanation(Reason.DRAINING)
    for resource in Resource:
        asked, there = workload.ledger[resource], context.node.allocatable[resource]
        if asked > there:
            asked_text, there_text = amount_text(resource, asked), amount_text(resource, there)
            detail = f"{asked_text} requested, {there_text} allocatable; lower the request"
            return Explanation(Reason.NEVER_FITS, detail)
    return Explanation(Reason.OTHER_GATE) if workload.gated_by_others else None
