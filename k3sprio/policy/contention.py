"""What the scheduler counts and a pause does not free: pod slots, devices, ports and disk."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from k3sprio.model.workloads import PODS, Kind, Phase, Workload
from k3sprio.policy.context import Context, Pod


@dataclass(frozen=True, slots=True)
class PodSlots:
    total: int
    free: int
    margin: int  # that the queue leaves free


def pod_slots(context: Context, entering: Collection[Pod] = ()) -> PodSlots | None:
    if not (total := context.node.allocatable_counts.get(PODS)):
        return None
    margin = -(-total * context.config.pool.pods.margin_percent // 100)
    return PodSlots(total, total - sum(_takes_room(c, entering) for c in context.pods), margin)


def taken(pods: Iterable[Pod], entering: Collection[Pod] = ()) -> Counter[str]:
    counts: Counter[str] = Counter()
    for pod in pods:
        if _takes_room(pod, entering):
            counts.update(asked_counts(pod.workload))
    return counts


def first_shared(workload: Workload, names: Collection[str]) -> str | None:
    """The first of these that the workload may stand in the way of."""
    return min(filter(workload.contends_for, names), default=None) if workload.exclusive else None


def asked_counts(workload: Workload) -> dict[str, int]:
    return {**dict.fromkeys(workload.exclusive, 1), **workload.counts}


def _takes_room(pod: Pod, entering: Collection[Pod]) -> bool:
    """Whether it is on the node, or on its way there. `entering` is what this plan admits."""
    workload = pod.workload
    is_admitted = pod.state.admitted or pod in entering
    is_out = workload.gated_by_others or (workload.gated and not is_admitted)
    is_pod = workload.kind is Kind.POD
    return is_pod and workload.phase in (Phase.WAITING, Phase.RUNNING) and not is_out
