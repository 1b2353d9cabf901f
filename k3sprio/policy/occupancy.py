"""What is past the queue, and whether one more batch pod can join it."""

from collections.abc import Sequence
from dataclasses import replace

from k3sprio.model.plans import Action, Why
from k3sprio.model.quantities import human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, Resource, Resources, Workload
from k3sprio.policy.backoff import lasted
from k3sprio.policy.contention import pod_slots
from k3sprio.policy.guards import swap_is_over
from k3sprio.policy.pool import has_room, needs_text, overlap_bytes
from k3sprio.policy.values import Case, Holds, Scene, titles

_AS_GOOD_AS_ENDLESS_S = 86400


class Occupancy:
    """What is past the queue so far, as pods are admitted one by one."""

    def __init__(
        self, scene: Scene, cases: Sequence[Case], holds: Holds, starting_since_s: float | None
    ) -> None:
        self.scene, self.holds, self.starting_since_s = scene, holds, starting_since_s
        self.cases = list(cases)
        self.charged = sum((case.full_charge for case in cases), NOTHING)
        self.swap_need_bytes = sum(case.swap_need_bytes for case in cases)
        self.staying_bytes = sum(case.staying_bytes for case in cases)
        endless = [case for case in cases if _may_never_end(case, scene.now_s)]
        self.endless_bytes = sum(case.swap_need_bytes for case in endless)
        self.will_leave = len(cases) - len(endless)
        self.slots = pod_slots(scene)
        self.crowded = any(hold.memory_hold or hold.cpu_hold for hold in holds.values())

    @property
    def count(self) -> int:
        return len(self.cases)

    def add(self, case: Case) -> None:
        self.cases.append(case)
        self.slots = self.slots and replace(self.slots, free=self.slots.free - 1)
        self.will_leave += 1  # until the next plan, so that overdue pods come one at a time
        self.charged += case.charge
        self.swap_need_bytes += case.swap_need_bytes
        self.staying_bytes += case.staying_bytes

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
        pool, staying_bytes = self.scene.pool, self.staying_bytes + case.staying_bytes
        needed_bytes = overlap_bytes(beside_bytes + case.swap_need_bytes, staying_bytes, pool)
        usable_bytes = pool.usable_swap_bytes
        # One that keeps its whole request needs none. One that has no request may need any.
        relies_on_swap = case.swap_need_bytes or (
            usable_bytes and not case.workload.ledger.memory_bytes
        )
        if beside_bytes and relies_on_swap and needed_bytes > usable_bytes:
            needed, usable = human_bytes(needed_bytes), human_bytes(usable_bytes)
            detail = f"with it, batch work could need {needed} of swap, and {usable} is usable"
            if self.scene.config.priority.max_memory_bytes is None:
                detail += "; add swap, or set priority.max-memory to what priority work needs"
            return Why(Reason.NO_SWAP_ROOM, detail)
        return None

    def lacks_room(self, case: Case, credit: Resources = NOTHING) -> Why | None:
        for resource in (Resource.MEMORY, Resource.CPU):
            size = self.scene.pool.size[resource]
            trigger = self.scene.config.pool[resource].requests
            charged = (self.charged - credit)[resource]
            if trigger.enabled and not has_room(charged + case.charge[resource], size, trigger):
                detail = needs_text(
                    resource, case.charge[resource], charged, size, trigger, "admitted"
                )
                return Why(Reason.NO_ROOM, detail)
        return None

    def stops(self, case: Case) -> Why | None:
        """What keeps it out, however large the pool is."""
        return self.stops_all(case) or self.lacks_swap(case, self.swap_need_bytes)

    def verdict(self, case: Case) -> tuple[Action, Why]:
        if why := self.stops(case):
            return Action.QUEUE, why
        if not (why := self.lacks_room(case)):
            return Action.NONE, Why(Reason.ROOM)
        if not self.count and self.scene.all_lend:
            return Action.NONE, Why(Reason.ALONE)
        # Waiting for work that ends is fine. Beside work that does not, it must take turns.
        overdue = lasted(case.track.held_s, self.scene.now_s, case.treatment.max_pause_s)
        if overdue and not self.will_leave:
            return Action.NONE, Why(Reason.WAITED_LONG)
        return Action.QUEUE, why

    def blocked_for_good(self, case: Case) -> Why | None:
        """Why it stays out for as long as the work that may never end stays in."""
        if why := self.lacks_swap(case, self.endless_bytes):
            return why
        # More endless work would only take more turns, and use up the swap that jobs need.
        return self.lacks_room(case) if case.workload.endless and self.crowded else None

    def may_replace(self, case: Case, old: Case) -> bool:
        """The old pod stays until the new one is ready, so waiting for its room is for ever."""
        if self.stops_all(case) or self.lacks_swap(
            case, self.swap_need_bytes - old.swap_need_bytes
        ):
            return False
        no_larger = case.charge.fits_in(old.full_charge)
        return no_larger or self.count == 1 or not self.lacks_room(case, credit=old.full_charge)


def place_in_line(pod: Workload) -> tuple[int, float, str]:
    return -pod.priority, pod.created_at, pod.title


def _may_never_end(case: Case, now_s: float) -> bool:
    workload, track = case.workload, case.track
    stuck = not workload.working and now_s - track.worked_s >= case.treatment.max_pause_s
    long_runner = now_s - track.entered_s >= _AS_GOOD_AS_ENDLESS_S
    return workload.endless or stuck or long_runner or case.paused_by_hand
