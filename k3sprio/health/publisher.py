"""Conditions and events, on their way to the API server. At rest it writes only a heartbeat."""

import time
from collections import deque
from collections.abc import Mapping

from k3sprio.health.config.fields import KUBERNETES_CONDITIONS
from k3sprio.kube.client import STRATEGIC_PATCH, Api
from k3sprio.kube.events import EventRecorder, NodeEvent
from k3sprio.kube.nodes import CONDITIONS_ANNOTATION, Condition, NodeView, parse_node
from k3sprio.kube.timestamps import time_text
from k3sprio.model.workloads import Json

HEARTBEAT_S = 300.0
_REPAIR_S = 30.0  # so that a second detector with the same condition starts no write storm
_MAX_WAITING_EVENTS = 100


class Publisher:
    def __init__(self, api: Api, events: EventRecorder) -> None:
        self._api, self._events = api, events
        self._waiting: deque[tuple[NodeEvent, float]] = deque(maxlen=_MAX_WAITING_EVENTS)
        self._written: dict[str, tuple[str, ...]] | None = None
        self._written_s = 0.0

    def queue(self, event: NodeEvent) -> None:
        """From any thread. It waits here until the Node's name is known."""
        self._waiting.append((event, time.time()))

    def write_conditions(self, node: NodeView, conditions: Mapping[str, Condition]) -> NodeView:
        """Returns the node as it is now. Raises ApiError."""
        wanted, age_s = _without_times(conditions), time.monotonic() - self._written_s
        on_node = _without_times({n: c for n, c in node.conditions.items() if n in node.our_types})
        if not wanted and not node.our_types:
            return node
        if wanted == self._written and age_s < (HEARTBEAT_S if wanted == on_node else _REPAIR_S):
            return node
        patch = conditions_patch(node, conditions, time.time())
        answer = self._api.request(
            "PATCH", f"{node.path}/status", patch, content_type=STRATEGIC_PATCH
        )
        self._written, self._written_s = wanted, time.monotonic()
        return parse_node(answer)

    def seconds_to_heartbeat(self) -> float:
        """Or to the next check for a condition that something else has changed."""
        left_s = HEARTBEAT_S - (time.monotonic() - self._written_s)
        return left_s if 0 < left_s < _REPAIR_S else _REPAIR_S

    def post_events(self, node_name: str) -> None:
        while self._waiting:
            self._events.record_on_node(node_name, *self._waiting.popleft())


def conditions_patch(node: NodeView, conditions: Mapping[str, Condition], now_at: float) -> Json:
    """A strategic patch of the status that writes these, and removes our others."""
    items = [
        {
            "type": condition.type,
            "status": condition.status,
            "reason": condition.reason,
            "message": condition.message,
            "lastTransitionTime": time_text(condition.since_at),
            "lastHeartbeatTime": time_text(now_at),
        }
        for condition in conditions.values()
    ]
    stale = sorted(node.our_types.difference(conditions, KUBERNETES_CONDITIONS))
    return {
        "metadata": {"annotations": {CONDITIONS_ANNOTATION: ",".join(sorted(conditions)) or None}},
        "status": {"conditions": items + [{"type": name, "$patch": "delete"} for name in stale]},
    }


def _without_times(conditions: Mapping[str, Condition]) -> dict[str, tuple[str, ...]]:
    return {name: (item.status, item.reason, item.message) for name, item in conditions.items()}
