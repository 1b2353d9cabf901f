"""Batch work that keeps a more important pod off the node, with what a pause does not free.

A request that only a ResourceQuota keeps is lowered for as long as that pod needs the room. Any
other holder runs at full speed, since only its end helps.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from k3sprio.model.ledger import held_requests, lendable_requests, lowered_requests, unlent_requests
from k3sprio.model.snapshots import Node
from k3sprio.model.workloads import CLAIM, PORT, Phase, Resource, Resources, Role, Workload
from k3sprio.policy.contention import asked_counts, taken
from k3sprio.policy.context import Context, Pod, total

# How the scheduler says that it is this which keeps a pod out.
_REFUSALS = {PORT: "free ports", CLAIM: "cannot allocate all claims"}


def find_blockers(
    pods: Sequence[Pod], batch: Sequence[Pod], node: Node
) -> Iterator[tuple[Pod, str, Sequence[Pod]]]:
    """Each priority pod that waits, what it waits for, and the batch pods that hold that."""
    waiters = [pod for pod in _unplaced(pods) if pod.settings.role is Role.PRIORITY]
    in_use = taken(pod for pod in pods if pod.workload.node_name) if waiters else Counter()
    placed = [pod for pod in batch if pod.workload.node_name]
    for waiter in waiters:
        workload = waiter.workload
        for name in sorted(asked_counts(workload)):
            holders = [
                p for p in placed if p.workload.contends_for(name) or name in p.workload.counts
            ]
            if holders and _keeps_out(
                name, workload, in_use[name], node.allocatable_counts.get(name)
            ):
                yield waiter, name, holders
        for resource in Resource:
            holders = [pod for pod in placed if resource in held_requests(pod.workload)]
            lenders = [pod for pod in holders if resource in unlent_requests(pod.workload)]
            if _would_fit(workload, resource, holders, pods, node) and not (
                _would_fit(workload, resource, lenders, pods, node)
            ):
                yield waiter, str(resource), [pod for pod in holders if pod not in lenders]


def decide_lent_requests(context: Context) -> Mapping[Pod, frozenset[Resource]]:
    """The kept requests that are to be lowered now. Each comes back once it fits again."""
    pods, lent = context.pods, dict[Pod, frozenset[Resource]]()
    keepers = [
        p for p in context.admitted if p.workload.node_name and lendable_requests(p.workload)
    ]
    for resource in Resource if keepers else ():
        lenders = [pod for pod in keepers if resource in lendable_requests(pod.workload)]
        waiters = [
            pod
            for pod in _unplaced(pods)
            if any(_outranks(pod, lender) for lender in lenders)
            and _would_fit(pod.workload, resource, lenders, pods, context.node)
        ]
        on_the_way = (pod for pod in _unplaced(pods) if pod.workload.phase is Phase.WAITING)
        free = context.node.allocatable[resource] - _requested(pods, ())[resource]
        free -= total(pod.workload.requests for pod in on_the_way)[resource]
        for pod in lenders:
            missing = pod.workload.given_up[resource]
            is_lent = resource in lowered_requests(pod.workload)
            if any(_outranks(each, pod) for each in waiters) or (is_lent and missing > free):
                lent[pod] = lent.get(pod, frozenset()) | {resource}
            else:
                free -= missing
    return lent


def _unplaced(pods: Sequence[Pod]) -> Iterator[Pod]:
    for pod in pods:
        workload = pod.workload
        is_pending = workload.phase in (Phase.WAITING, Phase.UNSCHEDULABLE)
        if is_pending and not (workload.node_name or workload.gated or workload.gated_by_others):
            yield pod


def _outranks(waiter: Pod, holder: Pod) -> bool:
    """A higher PriorityClass could preempt the holder, whatever the role of its pod."""
    is_higher = waiter.workload.priority > holder.workload.priority
    return waiter.settings.role is Role.PRIORITY or is_higher


def _requested(pods: Sequence[Pod], without: Sequence[Pod]) -> Resources:
    placed = (p for p in pods if p.workload.node_name and p.workload.phase is not Phase.FINISHED)
    return total(pod.workload.requests for pod in placed if pod not in without)


def _would_fit(
    waiter: Workload, resource: Resource, holders: Sequence[Pod], pods: Sequence[Pod], node: Node
) -> bool:
    """Whether the scheduler has refused it for a request that fits without those of `holders`."""
    is_refused = f"Insufficient {resource}" in waiter.refusal
    return (
        is_refused
        and waiter.requests[resource] <= (node.allocatable - _requested(pods, holders))[resource]
    )


def _keeps_out(name: str, waiter: Workload, in_use: int, allocatable: int | None) -> bool:
    asked = asked_counts(waiter)[name]
    if allocatable is not None and asked > allocatable:
        return False  # nobody's end would help
    if waiter.refusal:
        words = (text for prefix, text in _REFUSALS.items() if name.startswith(prefix))
        return next(words, f"Insufficient {name}") in waiter.refusal
    if name.startswith(CLAIM):
        return False  # only the scheduler knows
    return allocatable is None or in_use + asked > allocatable
