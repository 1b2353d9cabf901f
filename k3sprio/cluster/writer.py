"""The part of a plan that takes the API: lifting gates, adopting and evicting."""

from collections.abc import Callable, Sequence
from functools import partial

from k3sprio.cluster.adoption import adopt
from k3sprio.cluster.api import STRATEGIC_PATCH, Api
from k3sprio.cluster.errands import Errands
from k3sprio.cluster.eviction import evict
from k3sprio.cluster.lookups import pod_path
from k3sprio.model import names
from k3sprio.model.journal import Entry
from k3sprio.model.plans import Action, Decision, Plan
from k3sprio.model.workloads import Workload
from k3sprio.policy.admission import needs_adoption


def lift_gate(api: Api, pod: Workload) -> None:
    gates = [{"name": names.GATE, "$patch": "delete"}]
    patch = {"metadata": {"uid": pod.uid}, "spec": {"schedulingGates": gates}}
    api.request("PATCH", pod_path(pod), patch, content_type=STRATEGIC_PATCH)


class ClusterWriter:
    def __init__(self, api: Api, record: Callable[[Sequence[Entry]], None]) -> None:
        self._api, self._record = api, record
        self._errands = Errands("writer")
        self._adopted: set[str] = set()

    def write(self, plan: Plan, *, single_node: bool) -> None:
        self._adopted &= plan.decisions.keys()
        for uid, decision in plan.decisions.items():
            pod = decision.workload
            if pod.gated and decision.action is not Action.QUEUE:
                self._errands.add(("lift", uid), partial(lift_gate, self._api, pod))
            if decision.evict:  # never tried again: by then the need may have passed
                eviction = partial(evict, self._api, pod.namespace, pod.name, uid)
                self._errands.add(("evict", uid), eviction, retry=False)
            if single_node and uid not in self._adopted and needs_adoption(pod, decision.treatment):
                self._adopted.add(uid)
                swap_bytes = plan.pool.usable_swap_bytes
                self._errands.add(("adopt", uid), partial(self._adopt, decision, swap_bytes))

    def _adopt(self, decision: Decision, usable_swap_bytes: int) -> None:
        self._record(list(adopt(self._api, decision, usable_swap_bytes)))
