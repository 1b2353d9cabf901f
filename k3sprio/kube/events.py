"""Kubernetes events, so that `kubectl describe` shows what was done to a pod, Job or node."""

import socket
import threading
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from k3sprio.kube.client import Api
from k3sprio.kube.timestamps import time_text
from k3sprio.kube.workqueue import WorkQueue
from k3sprio.model.events import SELF, Event, Subject, Verb
from k3sprio.model.workloads import Json, Kind
from k3sprio.runtime.log import WARNING_VERBS
from k3sprio.runtime.rate_limit import RateLimit

_GIVE_WAY_S = 5  # in a burst of pods, admitting them comes before telling of it
_BURST, _EVENT_EVERY_S = 25, 60  # for each pod, so that one that flaps does not wear the datastore
_JOB_BURST = 5  # for each reason, since a wide Job's pods all have the same news
_EVENT_REASONS = {
    Verb.QUEUE: "Queued",
    Verb.ADMIT: "Admitted",
    Verb.ADOPT: "Adopted",
    Verb.RESIZE: "Resized",
    Verb.THROTTLE: "Throttled",
    Verb.PAUSE: "Paused",
    Verb.SWAP_OUT: "SwappedOut",
    Verb.RESUME: "Resumed",
    Verb.EVICT: "Evicting",
    Verb.WARN: "AtRisk",
    Verb.PRIORITY_START: "Prioritized",
    Verb.AVOIDED: "Spared",
}
_OF_JOBS = (Verb.QUEUE, Verb.THROTTLE, Verb.PAUSE, Verb.RESUME, Verb.AVOIDED, Verb.EVICT, Verb.WARN)


@dataclass(frozen=True, slots=True)
class NodeEvent:
    """A node problem or a step of a remedy, for the log, the history and the Node's events."""

    verb: Verb
    reason: str
    message: str
    source: str = SELF
    warning: bool = True
    actor: str = SELF


def post_event(
    api: Api,
    involved: Json,
    reason: str,
    message: str,
    at: float,
    *,
    warning: bool = False,
    source: str = SELF,
) -> None:
    stamp = time_text(at)
    name = f"{involved['name'][:200].rstrip('.-')}.{int(at * 1e6):x}{uuid.uuid4().hex[:4]}"
    event = {
        "metadata": {"name": name},
        "involvedObject": involved,
        "reason": reason,
        "message": message[:1024],
        "type": "Warning" if warning else "Normal",
        "source": {"component": source, "host": socket.gethostname()},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
    api.request("POST", f"/api/v1/namespaces/{involved.get('namespace', 'default')}/events", event)


class EventRecorder:
    """Posts events in the background. Every method is for any thread."""

    def __init__(self, api: Api) -> None:
        self._api, self._post = api, partial(post_event, api)
        self._queue = WorkQueue("events", _GIVE_WAY_S)
        self._limit, self._lock = RateLimit(_BURST, _EVENT_EVERY_S), threading.Lock()
        self._job_limit = RateLimit(_JOB_BURST, _EVENT_EVERY_S)

    def record(self, entries: Sequence[Event]) -> None:
        """Takes those that are about a pod."""
        for event in entries:
            pod, reason = event.subject, _EVENT_REASONS.get(event.verb)
            if not (pod and pod.kind is Kind.POD and reason):
                continue
            message, warning = f"[{event.reason}] {event.message}", event.verb in WARNING_VERBS
            if self._may_post(self._limit, pod.uid) or warning:
                involved = {"apiVersion": "v1", "kind": "Pod", "uid": pod.uid}
                involved |= {"namespace": pod.namespace, "name": pod.name}
                post = partial(self._post, involved, reason, message, event.at, warning=warning)
                self._queue.add(event, post)
            concerns_job = event.verb in _OF_JOBS or (event.verb is Verb.ADMIT and event.duration_s)
            key = f"{pod.namespace}/{pod.job} {reason}"
            if pod.job and concerns_job and self._may_post(self._job_limit, key):
                self._queue.add((key, event), partial(self._post_on_job, pod, reason, event))

    def _post_on_job(self, pod: Subject, reason: str, event: Event) -> None:
        path = f"/apis/batch/v1/namespaces/{pod.namespace}/jobs/{quote(pod.job, safe='')}"
        uid = pod.job_uid or self._api.get(path)["metadata"]["uid"]
        involved = {"apiVersion": "batch/v1", "kind": "Job", "uid": uid}
        involved |= {"namespace": pod.namespace, "name": pod.job}
        message = f"[{event.reason}] Pod {pod.name}: {event.message}"
        self._post(involved, reason, message, event.at, warning=event.verb in WARNING_VERBS)

    def _may_post(self, limit: RateLimit, key: str) -> bool:
        with self._lock:
            if (now_s := time.monotonic()) < limit.allowed_from_s(key):
                return False
            limit.spend(key, now_s)
        return True

    def record_on_node(self, node_name: str, event: NodeEvent, at: float) -> None:
        # `kubectl describe node` looks for events whose UID is the node's name.
        involved = {"kind": "Node", "name": node_name, "uid": node_name}
        post = partial(self._post, involved, event.reason, event.message, at)
        self._queue.add((event, at), partial(post, warning=event.warning, source=event.source))

    def record_on(
        self, involved: Json, reason: str, message: str, at: float, *, warning: bool
    ) -> None:
        post = partial(self._post, involved, reason, message, at, warning=warning)
        self._queue.add((involved["uid"], message), post)

    def flush(self, timeout_s: float) -> None:
        self._queue.finish(timeout_s)
