"""A drain's annotations and condition on the Node. The queue reads the request from there."""

import json
import time
from collections.abc import Callable, Sequence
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
        self.trouble = ""
        self._api, self._node, self._boot_id, self._record = api, node, boot_id, record
        self._queue = WorkQueue("drain")

    def request(self) -> DrainRequest | None:
        node, self.trouble = self._node(), ""
        try:
            return drain_request(node, self._boot_id, time.time()) if node else None
        except ValueError as error:
            self.trouble = f"The Node's annotation {names.DRAIN_ANNOTATION} is ignored: {error}."
            return None

    def begin(self, actor: str) -> str:
        """For any thread, as is `cancel`."""
        node = self._fresh_node()
        if node.drain_boot_id == self._boot_id and self.request():
            return "The node is being drained already."
        self._begin(node, "true", actor)
        return f"{Reason.DRAINING.meaning}."

    def cancel(self, actor: str) -> str:
        if (node := self._fresh_node()).drain is None:
            return "The node is not being drained."
        self._end(node, Reason.DRAIN_ENDED, actor)
        return f"{Reason.DRAIN_ENDED.meaning}."

    def follow(self, plan: Plan) -> None:
        if not (node := self._node()):
            return
        shown = node.conditions.get(names.DRAINED_CONDITION)
        if not self.request():
            if node.drain_boot_id:
                is_new_boot = node.drain_boot_id != self._boot_id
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
        began = json.dumps({"bootID": self._boot_id, "at": round(time.time())})
        self._annotate(node, value, began, if_unchanged=if_unchanged)
        self._tell(Reason.DRAINING, actor)

    def _end(self, node: NodeView, why: Reason, actor: str, *, if_unchanged: bool = False) -> None:
        self._annotate(node, None, None, if_unchanged=if_unchanged)
        self._tell(why, actor)

    def _annotate(
        self, node: NodeView, value: str | None, began: str | None, *, if_unchanged: bool
    ) -> None:
        annotations = {names.DRAIN_ANNOTATION: value, names.DRAIN_BEGAN_ANNOTATION: began}
        version = {"resourceVersion": node.version} if if_unchanged else {}
        patch = {"metadata": {"annotations": annotations, **version}}
        self._api.request("PATCH", node.path, patch, content_type=MERGE_PATCH)

    def _tell(self, why: Reason, actor: str) -> None:
        self._record([Event(time.time(), Verb.DRAIN, why.value, why.meaning, actor=actor)])

    def _fresh_node(self) -> NodeView:
        if not (node := self._node()):
            raise K3sprioError("The service does not know its Node yet. See: k3sprio status")
        return parse_node(self._api.get(node.path))
