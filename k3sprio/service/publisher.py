"""Writing the pods' and the node's states to the API server. The loop never waits for it."""

import math
import time
from collections.abc import Callable

from k3sprio.kube.client import Api
from k3sprio.kube.nodes import NodeView
from k3sprio.kube.states import clear_states, write_node_state, write_pod_state
from k3sprio.model.plans import NEVER_S, Plan
from k3sprio.model.workloads import NOTHING
from k3sprio.runtime.precedence import give_way
from k3sprio.runtime.worker import Worker
from k3sprio.service.showing import PodPacer, node_is_due, node_message

_BETWEEN_WRITES_S = 0.2
_GIVE_WAY_S = 5  # in a burst of pods, admitting them comes first


class StatePublisher:
    def __init__(self, api: Api, node: Callable[[], NodeView | None]) -> None:
        self._api, self._node = api, node
        self._plan: Plan | None = None
        self._pacer = PodPacer()
        self._node_written_s, self._node_pool = NEVER_S, NOTHING
        self._worker = Worker("states", self._run)

    def start(self) -> None:
        self._worker.start()

    def follow(self, plan: Plan) -> None:
        self._plan = plan
        self._worker.wake()

    def withdraw(self, timeout_s: float) -> None:
        """What is left at the timeout is cleared by the next start, or by `release --gates`."""
        deadline_s = time.monotonic() + timeout_s
        self._worker.stop()
        self._worker.join(deadline_s)
        if node := self._node():

            def clear(worker: Worker) -> None:
                worker.stop()  # one try is enough
                clear_states(self._api, time.time(), node.name)

            (clearing := Worker("clearing states", clear)).start()
            clearing.join(deadline_s)

    def _run(self, worker: Worker) -> None:
        followed, wait_s = None, 0.0
        while worker.wait(wait_s):
            if (plan := self._plan) and plan is not followed:
                followed = plan
                self._pacer.follow(plan, time.monotonic())
                self._write_node(plan)
            if write := self._pacer.take(time.monotonic()):
                give_way(_GIVE_WAY_S)
                write_pod_state(self._api, *write, time.time())
                worker.sleep(_BETWEEN_WRITES_S)
            due_s = self._pacer.next_due_s()
            wait_s = math.inf if due_s is None else due_s - time.monotonic()
            wait_s = wait_s if self._plan is followed else 0  # `sleep` may have used up the wake

    def _write_node(self, plan: Plan) -> None:
        """It takes a new plan, so a loop that hangs sends no heartbeat."""
        now_s, node = time.monotonic(), self._node()
        if node and node_is_due(plan.pool, self._node_pool, now_s - self._node_written_s):
            write_node_state(self._api, node, node_message(plan.pool), time.time())
            self._node_written_s, self._node_pool = now_s, plan.pool.size
