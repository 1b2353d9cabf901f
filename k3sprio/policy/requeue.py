"""How soon to reconcile again. Each time takes CPU from priority work, so no sooner than needed."""

from collections.abc import Mapping

from k3sprio.model.plans import Action, Decision
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.policy.headroom import stuck_bytes
from k3sprio.policy.values import Case, Holds, Restraints, Scene

_BEFORE_START_S, RACING_S, _WATCHFUL_S, _CALM_S = 0.2, 0.5, 1.0, 2.0
AT_REST_S = 5.0  # well inside the watchdog's patience
_WORTH_SWAPPING_BYTES = 32 * MIB


def requeue_after_s(
    scene: Scene, decisions: Mapping[Case, Decision], restraints: Restraints, holds: Holds
) -> float:
    """If nothing happens first: the watch and the pressure alarms also wake the loop."""
    if not scene.admitted and not scene.queued:
        return AT_REST_S
    # A pod's cgroup must have its limit before the pod has filled RAM, which can take a second.
    if any(not case.usage.memory_bytes for case in scene.starting) and stuck_bytes(scene):
        return _BEFORE_START_S
    batch = [decisions[case] for case in scene.admitted]
    if any(each.swap_out_bytes for each in batch):
        return RACING_S
    may_wake = any(case.why.reason is Reason.IDLE for case in scene.cases)
    fetching = any(each.swap_in for each in batch)
    # CPU above the floor is what a stall would have to take back.
    lends_cpu = scene.claims and any(
        (decisions[c].cpu_cap_millis or 0) > r.cpu_floor_millis for c, r in restraints.items()
    )
    borrows = scene.charges_by_use and any(each.action is Action.THROTTLE for each in batch)
    if (
        scene.starting
        or borrows
        or may_wake
        or fetching
        or lends_cpu
        or _may_need_room(scene, holds)
    ):
        return _WATCHFUL_S

    actions = {each.action for each in batch}
    return _CALM_S if actions & {Action.THROTTLE, Action.PAUSE} or scene.ram_is_tight else AT_REST_S


def _may_need_room(scene: Scene, holds: Holds) -> bool:
    """Whether priority work may yet grow into memory that held batch work still has."""
    growing = any(
        case.usage.growth_bytes_per_s > 0
        or case.usage.memory_bytes < case.workload.ledger.memory_bytes
        for case in scene.claims
    )
    return growing and any(
        hold.memory_hold and case.usage.memory_bytes > _WORTH_SWAPPING_BYTES
        for case, hold in holds.items()
    )
