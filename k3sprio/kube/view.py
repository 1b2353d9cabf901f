"""The cluster as this node needs to see it. With the API down, it is the last thing we saw."""

import re
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from k3sprio.kube import context
from k3sprio.kube.client import Api
from k3sprio.kube.context import Resolver
from k3sprio.kube.informer import Informer, Watch
from k3sprio.kube.membership import Membership, membership
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.related import RelatedWatches
from k3sprio.model.deadlines import Deadline
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Json, Owner, Phase, Workload

# The kubelet adds the prefix once a pod's messages have differed ten times in ten minutes.
_FATAL_PROBE = re.compile(r"(\(combined from similar events\): )?(Liveness|Startup) probe failed")
_SWEEP_EVERY_S = 300
_AUTOSCALERS = "/apis/autoscaling/v2/horizontalpodautoscalers"
_VERTICAL_AUTOSCALERS = "/apis/autoscaling.k8s.io/v1/verticalpodautoscalers"
_LOOK_FOR_ADD_ON_S = 60
# A selector has no "or", so these are the kubelet's events less the usual ones of a start.
_EVENTS = "source=kubelet," + ",".join(
    f"reason!={r}" for r in ("Pulling", "Pulled", "Created", "Started")
)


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
        self._selectors = Informer(
            api, "/api/v1/services", context.read_service, self._related_changed
        )
        self._schedules = Informer(api, "/apis/batch/v1/cronjobs", context.read_schedule, changed)
        self._autoscalers = Informer(
            api, _AUTOSCALERS, context.read_autoscaler, self._related_changed
        )
        # Most clusters lack this kind, so its watch failing is no trouble.
        self._vertical = Informer(
            api, _VERTICAL_AUTOSCALERS, context.read_vertical_autoscaler, self._related_changed
        )
        self._vertical.watch.refused_retry_s = _LOOK_FOR_ADD_ON_S
        self._related = RelatedWatches(api, self._related_changed)
        self._informers: tuple[Informer[Any], ...] = (
            *(self._pods, self._nodes, self._selectors, self._schedules, self._autoscalers),
            *self._related.usual,
        )
        self._known: dict[str, tuple[Workload, Workload]] = {}  # by UID, as read and as completed
        self._known_until_s = 0.0
        self._has_shown_pods = False
        self._killed_ids: deque[str] = deque(maxlen=256)  # of containers
        # Events from before the start are of no use, but the list gives the version.
        self._probes = Watch(
            api, "/api/v1/events", _discard, self._take_event, {"fieldSelector": _EVENTS}
        )

    def start(self) -> None:
        informers = *self._informers, self._vertical
        for watch in (*(informer.watch for informer in informers), self._probes):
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
        peers = self.peers
        here = self._completed([p for p in pods.values() if context.is_here(p, node.name, peers)])
        killed = set(self._killed_ids.copy())
        return [
            replace(pod, being_killed=True)
            if killed and any(each.running and each.id in killed for each in pod.containers)
            else pod
            for pod in here
        ]

    def _completed(self, pods: list[Workload]) -> list[Workload]:
        """A pod is completed again only once it has changed, or something that pods lead to."""
        now_s, before = time.monotonic(), self._known
        if anew := now_s >= self._known_until_s:
            self._known_until_s, before = now_s + _SWEEP_EVERY_S, {}
        unanswered: list[Owner] = []
        resolver, self._known, shown = self._resolver(unanswered), {}, []
        for pod in pods:
            unanswered.clear()
            read, complete = before.get(pod.uid, (None, pod))
            complete = complete if read is pod else resolver.complete(pod)
            if not unanswered:
                self._known[pod.uid] = pod, complete
            if not (unanswered and pod.gated):  # it would pass for normal, and leave the queue
                shown.append(complete)
        if anew:
            self._related.sweep()
        self._has_shown_pods = self._has_shown_pods or len(self._known) == len(pods)
        return shown if self._has_shown_pods else []

    def cronjobs(self) -> tuple[CronJob, ...]:
        """With several nodes, nobody knows where the next run lands."""
        if self.peers or not (known := self._schedules.items()):
            return ()
        around = self._resolver([])
        return tuple(replace(each, pod=around.complete(each.pod)) for each in known)

    @property
    def has_shown_pods(self) -> bool:
        """Until then, that no pod is shown does not mean that there is none."""
        return self._has_shown_pods

    def jobs(self) -> tuple[Deadline, ...]:
        return self._related.jobs() if self._has_shown_pods else ()

    def complete(self, pod: Workload) -> Workload | None:
        """None while the watches are behind."""
        unanswered: list[Owner] = []
        pod = self._resolver(unanswered).complete(pod)
        return pod if self.connected and not unanswered else None

    def _resolver(self, unanswered: list[Owner]) -> Resolver:
        return Resolver(
            partial(self._related.find, unanswered),
            self._selectors.items(),
            [*self._autoscalers.items(), *self._vertical.items()],
        )

    def _related_changed(self) -> None:
        self._known_until_s = 0.0
        self._changed()

    def _nodes_changed(self) -> None:
        ours = self.node()
        for node, raw in self._nodes.items():
            if ours and node.name == ours.name:
                self._node_seen(raw, self.peers)
        self._changed()

    def _take_event(self, kind: str, event: Json) -> None:
        if kind == "DELETED":
            return
        uid, part = (event["involvedObject"].get(key, "") for key in ("uid", "fieldPath"))
        if _FATAL_PROBE.match(event.get("message", "")):
            self._probe_failed(uid)
        elif event.get("reason") == "Killing" and (pod := self._pods.get(uid)):
            self._killed_ids.extend(c.id for c in pod.containers if part.endswith(f"{{{c.name}}}"))
            self._changed()


def _read_node(node: Json) -> tuple[NodeView, Json]:
    """Less the list of images, which is most of its size."""
    return parse_node(node), {**node, "status": {**(node.get("status") or {}), "images": None}}


def _discard(items: Any) -> None:
    deque(items, maxlen=0)
