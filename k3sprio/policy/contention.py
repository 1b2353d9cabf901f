"""What the scheduler counts and a pause does not free: pod slots, devices, ports and disk."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from k3sprio.model.snapshots import Node
from k3sprio.model.workloads import CLAIM, PODS, PORT, Kind, Phase, Role, Workload
from k3sprio.policy.context import Context, Pod

# How the scheduler says that it is this which keeps a pod out.
_REFUSALS = {PORT: "free ports", CLAIM: "cannot allocate all claims"}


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
            counts.update(_asked(pod.workload))
    return counts


def waited_for(pods: Sequence[Pod], node: Node) -> dict[str, str]:
    """Each device and host port that keeps a priority pod off the node, with that pod's name."""
    waiters = [
        pod.workload
        for pod in pods
        if pod.settings.role is Role.PRIORITY
        and pod.workload.exclusive
        and pod.workload.phase in (Phase.WAITING, Phase.UNSCHEDULABLE)
        and not (pod.workload.node_name or pod.workload.gated_by_others)
    ]
    in_use = taken(c for c in pods if c.workload.node_name) if waiters else Counter()
    return {
        name: waiter.title
        for waiter in waiters
        for name in waiter.exclusive
        if _keeps_out(name, waiter, in_use[name], node.allocatable_counts.get(name))
    }


def first_shared(workload: Workload, names: Collection[str]) -> str | None:
    """The first of these that the workload may stand in the way of."""
    return min(filter(workload.contends_for, names), default=None) if workload.exclusive else None


def _keeps_out(name: str, waiter: Workload, in_use: int, allocatable: int | None) -> bool:
    asked = _asked(waiter)[name]
    if allocatable is not None and asked > allocatable:
        return False  # nobody's end would help
    if waiter.refusal:
        words = (text for prefix, text in _REFUSALS.items() if name.startswith(prefix))
        return next(words, f"Insufficient {name}") in waiter.refusal
    if name.startswith(CLAIM):
        return False  # only the scheduler knows
    return allocatable is None or in_use + asked > allocatable


def _asked(workload: Workload) -> dict[str, int]:
    return {**dict.fromkeys(workload.exclusive, 1), **workload.counts}


def _takes_room(pod: Pod, entering: Collection[Pod]) -> bool:
    """Whether it is on the node, or on its way there. `entering` is what this plan admits."""
    workload = pod.workload
    is_admitted = pod.state.admitted or pod in entering
    is_out = workload.gated_by_others or (workload.gated and not is_admitted)
    is_pod = workload.kind is Kind.POD
    return is_pod and workload.phase in (Phase.WAITING, Phase.RUNNING) and not is_out
