"""What the scheduler would have done about a new pod, had batch work kept its requests."""

from collections.abc import Iterable, Sequence

from k3sprio.model.plans import Decision
from k3sprio.model.workloads import Resources, Role, Workload
from k3sprio.policy.context import total


def stock_victims(
    new: Decision, placed: Sequence[Decision], allocatable: Resources
) -> Sequence[Decision] | None:
    """The pods that it would have preempted. None if batch work would have kept it Pending."""
    pod = new.workload
    others = [each for each in placed if each.settings.role is not Role.BATCH]
    batch = [each for each in placed if each.settings.role is Role.BATCH]
    # Not the batch pods that run on lent room, or that an earlier pod would have preempted.
    there = [*others, *_fitting(batch, allocatable - _requests(others))]
    if pod.ledger.fits_in(allocatable - _requests(there)):
        return ()
    lower = [each for each in there if pod.preempts and each.workload.priority < pod.priority]
    room = allocatable - (_requests(there) - _requests(lower))
    if not pod.ledger.fits_in(room):
        return None if pod.ledger.fits_in(allocatable - _requests(others)) else ()
    spared = {each.workload.uid for each in _fitting(lower, room - pod.ledger)}
    return [each for each in lower if each.workload.uid not in spared]


def reprieve_order(pod: Workload) -> tuple[int, float]:
    """The scheduler spares each pod that still fits, by priority and then by its start."""
    return -pod.priority, pod.started_at or float("inf")


def _fitting(pods: Iterable[Decision], room: Resources) -> list[Decision]:
    fitting = []
    for each in sorted(pods, key=lambda decision: reprieve_order(decision.workload)):
        if each.workload.ledger.fits_in(room):
            fitting.append(each)
            room -= each.workload.ledger
    return fitting


def _requests(pods: Iterable[Decision]) -> Resources:
    return total(each.workload.ledger for each in pods)
