"""The cluster as this node needs to see it. With the API down, it is the last thing we saw."""

import re
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from k3sprio.kube import context
from k3sprio.kube.client import Api
from k3sprio.kube.context import Resolver
from k3sprio.kube.informer import Informer, Watch
from k3sprio.kube.membership import Membership, membership
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.related import RelatedWatches
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Json, Phase, Workload

# The kubelet adds the prefix once a pod's messages have differed ten times in ten minutes.
_FATAL_PROBE = re.compile(r"(\(combined from similar events\): )?(Liveness|Startup) probe failed")


class ClusterView:
    def __init__(
        self,
        api: Api,
        node_name: str | None,
        changed: Callable[[], None],
        probe_failed: Callable[[str], None],
        node_seen: Callable[[Json, int], None],
    ) -> None:
        self._given_name, self._probe_failed, self._node_seen = node_name, probe_failed, node_seen
        self._changed = changed
        self._departed: deque[Workload] = deque(maxlen=1000)
        self._pods = Informer(
            api, "/api/v1/pods", parse_pod, changed, on_deleted=self._departed.append
        )
        self._nodes = Informer(api, "/api/v1/nodes", _read_node, self._nodes_changed)
        self._selectors = Informer(api, "/api/v1/services", context.read_service, changed)
        self._schedules = Informer(api, "/apis/batch/v1/cronjobs", context.read_schedule, changed)
        self._related = RelatedWatches(api, changed)
        self._informers: tuple[Informer[Any], ...] = (
            *(self._pods, self._nodes, self._selectors, self._schedules),
            *self._related.usual,
        )
        self._has_shown_pods = False
        unhealthy = {"fieldSelector": "reason=Unhealthy"}
        # Failures from before the start are of no use, but the list gives the version.
        self._probes = Watch(api, "/api/v1/events", _discard, self._take_probe_event, unhealthy)

    def start(self) -> None:
        for watch in (*(informer.watch for informer in self._informers), self._probes):
            watch.start()

    @property
    def connected(self) -> bool:
        return not any(informer.watch.trouble for informer in self._informers)

    @property
    def trouble(self) -> str:
        if trouble := next((i.watch.trouble for i in self._informers if i.watch.trouble), ""):
            return trouble
        if self.node() is None and (known := sorted(node.name for node, _ in self._nodes.items())):
            return f"No Node matches this machine. Set --node-name to one of: {', '.join(known)}"
        if self._probes.answered and self._probes.trouble:
            return f"Failed probes go unnoticed: {self._probes.trouble}"
        return self._related.trouble

    @property
    def membership(self) -> Membership:
        return membership([node for node, _ in self._nodes.items()], self._given_name)

    @property
    def peers(self) -> int:
        return self.membership.peers

    def node(self) -> NodeView | None:
        return self.membership.ours

    def take_pods(self) -> list[Workload]:
        """A deleted pod is in one more answer, as it was at the end."""
        node = self.node()
        if node is None or not all(informer.listed for informer in self._informers):
            return []  # half a picture could get a role wrong
        pods = {pod.uid: pod for pod in self._pods.items()}
        while self._departed:
            pod = self._departed.popleft()
            pods[pod.uid] = replace(pod, phase=Phase.FINISHED, gated=False, deleting=True)
        around, peers = self._resolver(), self.peers
        here = [around.complete(p) for p in pods.values() if context.is_here(p, node.name, peers)]
        self._related.sweep()
        unsure = {pod.uid for pod in here if not self._related.have_answered(pod.owners)}
        if unsure and not self._has_shown_pods:
            return []
        self._has_shown_pods = True
        # A gated pod would pass for a normal one, and be let out of the queue.
        return [pod for pod in here if not (pod.gated and pod.uid in unsure)]

    def cronjobs(self) -> tuple[CronJob, ...]:
        """With several nodes, nobody knows where the next run lands."""
        if self.peers or not (known := self._schedules.items()):
            return ()
        around = self._resolver()
        return tuple(replace(each, pod=around.complete(each.pod)) for each in known)

    def complete(self, pod: Workload) -> Workload | None:
        """None while the watches are behind."""
        pod = self._resolver().complete(pod)
        return pod if self.connected and self._related.have_answered(pod.owners) else None

    def _resolver(self) -> Resolver:
        return Resolver(self._related.find, self._selectors.items())

    def _nodes_changed(self) -> None:
        ours = self.node()
        for node, raw in self._nodes.items():
            if ours and node.name == ours.name:
                self._node_seen(raw, self.peers)
        self._changed()

    def _take_probe_event(self, kind: str, event: Json) -> None:
        if kind != "DELETED" and _FATAL_PROBE.match(event.get("message", "")):
            self._probe_failed(event["involvedObject"].get("uid", ""))


def _read_node(node: Json) -> tuple[NodeView, Json]:
    """Less the list of images, which is most of its size."""
    return parse_node(node), {**node, "status": {**(node.get("status") or {}), "images": None}}


def _discard(items: Any) -> None:
    deque(items, maxlen=0)
