"""A drain's annotations and condition on the Node. The queue reads the request from there."""

import json
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from k3sprio.kube.client import MERGE_PATCH, Api
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.states import write_drained
from k3sprio.kube.workqueue import WorkQueue
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import SELF, Event, Verb
from k3sprio.model.plans import Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import DrainRequest
from k3sprio.model.workloads import Json
from k3sprio.policy.annotations import parse_until_at


def drain_request(node: NodeView, boot_id: str, now_at: float) -> DrainRequest | None:
    """Raises ValueError if the annotation cannot be read."""
    if node.drain is None or (node.drain_boot_id or boot_id) != boot_id:
        return None
    until_at = parse_until_at(node.drain)
    return DrainRequest(node.drain_began_at or now_at, until_at) if now_at < until_at else None


class Draining:
    def __init__(
        self,
        api: Api,
        node: Callable[[], NodeView | None],
        boot_id: str,
        record: Callable[[Sequence[Event]], None],
    ) -> None:
        self.boot_id = boot_id
        self._api, self._node, self._record = api, node, record
        self._queue = WorkQueue("drain")

    def request(self) -> DrainRequest | None:
        return self._request_on(self._node())

    @property
    def trouble(self) -> str:
        try:
            if node := self._node():
                drain_request(node, self.boot_id, time.time())
        except ValueError as error:
            return f"The Node's annotation {names.DRAIN_ANNOTATION} is ignored: {error}."
        return ""

    def has_ended(self) -> bool:
        """For any thread, as are the next three. The watch may be behind, so it asks anew."""
        with suppress(K3sprioError):
            return not (self.request() or self._request_on(self._fresh_node()))
        return False

    def ensure(self, actor: str) -> bool:
        """Makes a drain last until the next boot. False if there was one already."""
        node = self._fresh_node()
        if not (request := self._request_on(node)):
            self._begin(node, "true", actor)
        elif request.until_at < math.inf:
            self._patch(node, {names.DRAIN_ANNOTATION: "true"})
        return not request

    def begin(self, actor: str) -> str:
        is_new = self.ensure(actor)
        return f"{Reason.DRAINING.meaning}." if is_new else "The node is being drained already."

    def cancel(self, actor: str) -> str:
        if (node := self._fresh_node()).drain is None:
            return "The node is not being drained."
        self._end(node, Reason.DRAIN_ENDED, actor)
        return f"{Reason.DRAIN_ENDED.meaning}."

    def follow(self, plan: Plan) -> None:
        if not (node := self._node()):
            return
        shown = node.conditions.get(names.DRAINED_CONDITION)
        if not self._request_on(node):
            if node.drain_boot_id:
                is_new_boot = node.drain_boot_id != self.boot_id
                why = Reason.REBOOTED if is_new_boot else Reason.DRAIN_ENDED
                self._queue.add("drain", partial(self._end, node, why, SELF, if_unchanged=True))
            elif shown:
                self._queue.add("drain", partial(write_drained, self._api, node, None, time.time()))
        elif not node.drain_boot_id:
            actor = f"the annotation {names.DRAIN_ANNOTATION}"
            self._queue.add(
                "drain", partial(self._begin, node, node.drain, actor, if_unchanged=True)
            )
        elif plan.drain:
            awaited = [plan.decisions[uid].workload.title for uid in plan.drain.awaited]
            message = f"It waits for {names.some_of(awaited)}." if awaited else ""
            if not shown or shown.message != (message or f"{Reason.DRAINED.meaning}."):
                self._queue.add("drain", partial(self._show, node, message))

    def _show(self, node: NodeView, waits_for: str) -> None:
        write_drained(self._api, node, waits_for, time.time())
        if not waits_for:
            self._tell(Reason.DRAINED, SELF)

    def _begin(
        self, node: NodeView, value: str | None, actor: str, *, if_unchanged: bool = False
    ) -> None:
        began = json.dumps({"bootID": self.boot_id, "at": round(time.time())})
        annotations = {names.DRAIN_ANNOTATION: value, names.DRAIN_BEGAN_ANNOTATION: began}
        self._patch(node, annotations, if_unchanged=if_unchanged)
        self._tell(Reason.DRAINING, actor)

    def _end(self, node: NodeView, why: Reason, actor: str, *, if_unchanged: bool = False) -> None:
        gone = dict.fromkeys((names.DRAIN_ANNOTATION, names.DRAIN_BEGAN_ANNOTATION))
        self._patch(node, gone, if_unchanged=if_unchanged)
        self._tell(why, actor)

    def _patch(self, node: NodeView, annotations: Json, *, if_unchanged: bool = False) -> None:
        version = {"resourceVersion": node.version} if if_unchanged else {}
        patch = {"metadata": {"annotations": annotations, **version}}
        self._api.request("PATCH", node.path, patch, content_type=MERGE_PATCH)

    def _request_on(self, node: NodeView | None) -> DrainRequest | None:
        with suppress(ValueError):  # `trouble` tells of it
            return drain_request(node, self.boot_id, time.time()) if node else None
        return None

    def _tell(self, why: Reason, actor: str) -> None:
        self._record([Event(time.time(), Verb.DRAIN, why.value, why.meaning, actor=actor)])

    def _fresh_node(self) -> NodeView:
        if not (node := self._node()):
            raise K3sprioError("The service does not know its Node yet. See: k3sprio status")
        return parse_node(self._api.get(node.path))
