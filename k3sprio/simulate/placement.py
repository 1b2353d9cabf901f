"""What the scheduler would do with the pods of a dump that are not on the node yet.

Only requests, pod slots and host ports are weighed: not taints, affinity or volumes.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from k3sprio.model.workloads import NOTHING, PODS, PORT, Phase, Resource, Workload
from k3sprio.policy.pool import amount_text
from k3sprio.simulate.dumps import DumpedNode, DumpedPod

# "0/1 nodes are available: 1 Insufficient cpu, 1 Insufficient memory. preemption: ..."
_ONLY_LACKS_ROOM = re.compile(r"[^:]*: (?:\d+ Insufficient (?:cpu|memory)(?:, )?)+(?:\.|$)")


class _Room:
    def __init__(self, node: DumpedNode, pods: Iterable[DumpedPod] = ()) -> None:
        self.pods: list[DumpedPod] = []
        self._node = node
        self._requests = NOTHING
        self._counts: Counter[str] = Counter()
        self._ports: set[str] = set()
        for pod in pods:
            self.take(pod)

    def take(self, pod: DumpedPod) -> None:
        self.pods.append(pod)
        self._requests += pod.workload.requests
        self._counts.update(_counts(pod.workload))
        self._ports |= {name for name in pod.workload.exclusive if name.startswith(PORT)}

    def lacks(self, pod: DumpedPod) -> str:
        left = self._node.facts.allocatable - self._requests
        for each in Resource:
            if (asked := pod.workload.requests[each]) > left[each]:
                return (
                    f"it requests {amount_text(each, asked)}, "
                    f"but other pods' requests leave {amount_text(each, left[each])}"
                )
        allocatable = self._node.facts.allocatable_counts
        for name, count in _counts(pod.workload).items():
            if name in allocatable and self._counts[name] + count > allocatable[name]:
                return f"no {'pod slot' if name == PODS else name} is free"
        return next((f"{port} is taken" for port in self._ports & pod.workload.exclusive), "")


def _counts(pod: Workload) -> dict[str, int]:
    return {PODS: 1, **pod.counts}


def crowded_out(node: DumpedNode, pods: Sequence[DumpedPod]) -> set[str]:
    """The unschedulable pods that others' requests keep out, and nothing else that we know of."""
    room = _Room(node, (pod for pod in pods if _is_there(pod.workload)))
    return {
        pod.workload.uid
        for pod in pods
        if pod.workload.phase is Phase.UNSCHEDULABLE
        and (not pod.workload.refusal or _ONLY_LACKS_ROOM.match(pod.workload.refusal))
        and room.lacks(pod)
    }


def place(
    node: DumpedNode, pods: Sequence[DumpedPod], tried_again: Collection[str]
) -> tuple[list[Workload], list[str]]:
    """The pods, each bound or unschedulable, and notices about those that do not fit."""
    room = _Room(node)
    placed = {pod.workload.uid: pod.workload for pod in pods}
    notices = []
    for pod in sorted(pods, key=_order):
        workload = pod.workload
        if workload.phase is Phase.FINISHED or workload.gated or workload.gated_by_others:
            continue
        if workload.phase is Phase.UNSCHEDULABLE and workload.uid not in tried_again:
            continue
        if not _is_there(workload):
            lack = room.lacks(pod)
            if lack and not _would_preempt(node, pod, room.pods):
                placed[workload.uid] = replace(workload, phase=Phase.UNSCHEDULABLE)
                notices.append(f"{workload.title} would stay Pending: {lack}.")
                continue
            if lack:
                notices.append(f"The scheduler would preempt pods for {workload.title}: {lack}.")
            placed[workload.uid] = replace(workload, phase=Phase.WAITING, node_name=node.facts.name)
        room.take(pod)
    return list(placed.values()), notices


def _is_there(pod: Workload) -> bool:
    return pod.phase is Phase.RUNNING or (pod.phase is Phase.WAITING and bool(pod.node_name))


def _order(pod: DumpedPod) -> tuple[bool, int, float]:
    return not _is_there(pod.workload), -pod.workload.priority, pod.workload.created_at


def _would_preempt(node: DumpedNode, pod: DumpedPod, inside: Sequence[DumpedPod]) -> bool:
    victims = (other for other in inside if other.workload.priority < pod.workload.priority)
    if not pod.workload.preempts or not any(victims):
        return False
    staying = (other for other in inside if other.workload.priority >= pod.workload.priority)
    return not _Room(node, staying).lacks(pod)
