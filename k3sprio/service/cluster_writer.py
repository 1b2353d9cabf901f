"""The part of a plan that takes the API: lifting gates, resizing, extending and evicting."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from k3sprio.admission.adoption import resize
from k3sprio.admission.extensions import write_extension
from k3sprio.admission.gates import lift_gate
from k3sprio.admission.resizes import Due, due_resizes
from k3sprio.kube.client import Api
from k3sprio.kube.eviction import evict
from k3sprio.kube.workqueue import WorkQueue
from k3sprio.model.events import Event
from k3sprio.model.plans import Action, Decision, Plan
from k3sprio.model.workloads import Role

_RESIZE_AGAIN_S = 60  # a quota may have room by then


class ClusterWriter:
    def __init__(self, api: Api, record: Callable[[Sequence[Event]], None]) -> None:
        self._api, self._record = api, record
        self._queue = WorkQueue("writer")
        self._tried: dict[str, tuple[Due, float]] = {}  # by UID
        self._seen_as_batch: set[str] = set()  # any other pod's ledger may be forged

    def write(self, plan: Plan, *, single_node: bool) -> None:
        for deadline, extension in plan.extensions.items():
            extend = partial(write_extension, self._api, deadline, extension)
            self._queue.add(("extend", deadline.uid), extend)
        now_s, before, self._tried = time.monotonic(), self._tried, {}
        swap_bytes = plan.pool.usable_swap_bytes
        self._seen_as_batch = {
            uid
            for uid, decision in plan.decisions.items()
            if decision.settings.role is Role.BATCH or uid in self._seen_as_batch
        }
        for uid, decision in plan.decisions.items():
            pod = decision.workload
            if pod.gated and decision.action is not Action.QUEUE:
                self._queue.add(("lift", uid), partial(lift_gate, self._api, pod))
            if decision.evict:  # never tried again: by then the need may have passed
                eviction = partial(evict, self._api, pod.namespace, pod.name, uid)
                self._queue.add(("evict", uid), eviction, retry=False)
            due = due_resizes(pod, decision.settings, swap_bytes, decision.lent_requests)
            if single_node and any(due) and uid in self._seen_as_batch:
                last, tried_s = before.get(uid, (None, now_s))
                if due != last or (due.give_back and now_s - tried_s >= _RESIZE_AGAIN_S):
                    tried_s = now_s
                    self._queue.add(("resize", uid), partial(self._resize, decision, swap_bytes))
                self._tried[uid] = due, tried_s

    def _resize(self, decision: Decision, usable_swap_bytes: int) -> None:
        self._record(list(resize(self._api, decision, usable_swap_bytes)))
