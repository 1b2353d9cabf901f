"""What kubectl shows of our work: a label and a condition on batch pods, and one on the node."""

from typing import NamedTuple

from k3sprio.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError
from k3sprio.kube.membership import membership
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.pods import parse_pod, pod_path
from k3sprio.kube.timestamps import time_text
from k3sprio.model import names
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Json, Shown, Workload

RUNNING = "running"
_GONE = (404, 409, 422)  # the pod, or the pod with that UID


class PodState(NamedTuple):
    state: str
    reason: str
    sentence: str
    place: str = ""  # a sentence on its place in the queue
    unready: bool = False  # so that its Services leave it out

    @property
    def message(self) -> str:
        return f"{self.sentence}. {self.place}".strip()


def shows(pod: Workload, wanted: PodState | None) -> bool:
    """The figures in a sentence waver, and are not worth a write."""
    shown = pod.shown
    if wanted is None:
        return not (shown.state or shown.reason or shown.unready)
    is_same = (shown.state, shown.reason, shown.unready) == (
        wanted.state,
        wanted.reason,
        wanted.unready,
    )
    return is_same and shown.message.endswith(wanted.place)


def write_pod_state(api: Api, pod: Workload, wanted: PodState | None, now_at: float) -> None:
    """One write does both, since the status subresource takes labels too. None removes them."""
    condition: Json = {"type": names.RESTRAINED_CONDITION, "$patch": "delete"}
    if wanted:
        condition = {
            "type": names.RESTRAINED_CONDITION,
            "status": str(wanted.state != RUNNING),
            "reason": wanted.reason,
            "message": wanted.message,
        }
        if pod.shown.state != wanted.state:
            condition["lastTransitionTime"] = time_text(now_at)
    patch = {
        "metadata": {"uid": pod.uid, "labels": {names.STATE_LABEL: wanted and wanted.state}},
        "status": {"conditions": [condition, *_readiness(pod.shown, wanted, now_at)]},
    }
    try:
        api.request("PATCH", f"{pod_path(pod)}/status", patch, content_type=STRATEGIC_PATCH)
    except ApiError as error:
        if error.status not in _GONE:
            raise


def _readiness(shown: Shown, wanted: PodState | None, now_at: float) -> list[Json]:
    """The kubelet would undo this within seconds, but for the webhook. So it cannot outlast us."""
    if (unready := bool(wanted and wanted.unready)) == shown.unready:
        return []
    ready = {
        "type": "Ready",
        "status": str(shown.would_be_ready and not unready),
        "reason": names.PAUSED_REASON if unready else None,
        "message": "It is paused, and cannot answer." if unready else None,
        "lastTransitionTime": time_text(now_at),
    }
    return [ready]


def write_node_state(api: Api, node: NodeView, message: str | None, now_at: float) -> None:
    """With no message, the service has stopped. True is the bad value, as for other conditions."""
    status, before = str(message is None), node.conditions.get(names.UNAVAILABLE_CONDITION)
    condition = {
        "status": status,
        "reason": "stopped" if message is None else RUNNING,
        "message": message or "k3sprio is not running, so nothing is paused or throttled.",
        "lastHeartbeatTime": time_text(now_at),
    }
    if not before or before.status != status:
        condition["lastTransitionTime"] = time_text(now_at)
    _patch_node(api, node, condition)


def write_drained(api: Api, node: NodeView, waits_for: str | None, now_at: float) -> None:
    """With None there is no drain, and no condition. It is true once nothing is waited for."""
    condition: Json = {"type": names.DRAINED_CONDITION, "$patch": "delete"}
    if waits_for is not None:
        status, before = str(not waits_for), node.conditions.get(names.DRAINED_CONDITION)
        condition = {
            "type": names.DRAINED_CONDITION,
            "status": status,
            "reason": (Reason.DRAINING if waits_for else Reason.DRAINED).value,
            "message": waits_for or f"{Reason.DRAINED.meaning}.",
        }
        if not before or before.status != status:
            condition["lastTransitionTime"] = time_text(now_at)
    patch = {"metadata": {"resourceVersion": node.version}, "status": {"conditions": [condition]}}
    api.request("PATCH", f"{node.path}/status", patch, content_type=STRATEGIC_PATCH)


def remove_node_state(api: Api, node: NodeView) -> None:
    if node.drain is not None or node.drain_boot_id:
        gone = dict.fromkeys((names.DRAIN_ANNOTATION, names.DRAIN_BEGAN_ANNOTATION))
        api.request(
            "PATCH", node.path, {"metadata": {"annotations": gone}}, content_type=MERGE_PATCH
        )
    if names.UNAVAILABLE_CONDITION in node.conditions:
        _patch_node(api, node, {"$patch": "delete"})


def _patch_node(api: Api, node: NodeView, condition: Json) -> None:
    patch = {"status": {"conditions": [{"type": names.UNAVAILABLE_CONDITION, **condition}]}}
    api.request("PATCH", f"{node.path}/status", patch, content_type=STRATEGIC_PATCH)


def clear_states(api: Api, now_at: float, node_name: str | None = None) -> None:
    """For when the service is away, so that nothing says that it is at work."""
    cluster = membership([parse_node(node) for node in api.items("/api/v1/nodes")], node_name)
    if not (node := cluster.ours):
        return
    if names.DRAINED_CONDITION in node.conditions:  # the queue is about to open
        _patch_node(api, node, {"type": names.DRAINED_CONDITION, "$patch": "delete"})
    shown = node.conditions.get(names.UNAVAILABLE_CONDITION)
    if shown and shown.status != "True":
        write_node_state(api, node, None, now_at)
    labelled = map(parse_pod, api.items("/api/v1/pods", {"labelSelector": names.STATE_LABEL}))
    # The paused go first, in case time runs out.
    for pod in sorted(labelled, key=lambda each: each.shown.state != "paused"):
        if not shows(pod, None) and (not cluster.peers or pod.node_name in ("", node.name)):
            write_pod_state(api, pod, None, now_at)
