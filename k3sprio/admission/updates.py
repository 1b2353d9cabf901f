"""Reviews of changes to what exists. The objects in the request say all that they need.

With the service down none of them happens, so Kubernetes then does as it would without k3sprio.
"""

from dataclasses import replace

from k3sprio.admission.patches import (
    LEDGER_POINTER,
    Patch,
    deadline_patch,
    ledger_patch,
    update_patch,
)
from k3sprio.kube.deadlines import in_force_s
from k3sprio.kube.pods import condition, parse_pod
from k3sprio.model import names
from k3sprio.model.deadlines import Extension
from k3sprio.model.ledger import Ledger, ledger_of, unlent_requests
from k3sprio.model.plans import NEVER_S
from k3sprio.model.workloads import Json

_RESIZE_S, _FORGET_S = 30, 300  # a preemption waits this long, once in that long


class RefusedError(Exception):
    """The controller that asked tries again."""


class Updates:
    def __init__(self) -> None:
        self._preempted_s: dict[str, float] = {}  # the first attempt, by UID

    def review(self, request: Json, now_s: float) -> Patch:
        new, old = request.get("object") or {}, request["oldObject"]
        if request["operation"] == "DELETE":
            if ledger_of(old).extension.bars_replace:
                raise RefusedError(
                    "k3sprio has held this Job back, and it has not yet run for a whole period"
                )
            return []
        if request.get("subResource") == "status":
            if _is_preempted(new) and not _is_preempted(old) and self._can_lend(old, now_s):
                raise RefusedError(
                    "k3sprio is lowering this pod's requests, so that it need not be preempted"
                )
            return _stay_unready(new, old)
        return _follow_ledger(new, old) if old.get("kind") == "Job" else update_patch(new, old)

    def _can_lend(self, pod: Json, now_s: float) -> bool:
        workload, before = parse_pod(pod), self._preempted_s.copy()
        self._preempted_s = {uid: s for uid, s in before.items() if now_s - s < _FORGET_S}
        if unlent_requests(workload):
            self._preempted_s.setdefault(workload.uid, now_s)
        # It goes on once the resize is done, since the scheduler may not have seen that yet.
        return now_s - self._preempted_s.get(workload.uid, NEVER_S) < _RESIZE_S


def _is_preempted(pod: Json) -> bool:
    disruption = condition(pod["status"], "DisruptionTarget")
    return (disruption.get("status"), disruption.get("reason")) == ("True", "PreemptionByScheduler")


def _stay_unready(new: Json, old: Json) -> Patch:
    """The kubelet puts its own Ready condition back every ten seconds."""
    ours = condition(old["status"], "Ready")
    is_paused = (new["metadata"].get("labels") or {}).get(names.STATE_LABEL) == "paused"
    if not is_paused or ours.get("reason") != names.PAUSED_REASON:
        return []
    conditions = [ours if c["type"] == "Ready" else c for c in new["status"]["conditions"]]
    return [{"op": "add", "path": "/status/conditions", "value": conditions}]


def _follow_ledger(new: Json, old: Json) -> Patch:
    """A Job's deadline is what was last written for it, plus the extension in its ledger."""
    has_ledger = names.LEDGER_ANNOTATION in (new["metadata"].get("annotations") or {})
    ledger, deadline_s = ledger_of(new if has_ledger else old), in_force_s(new)
    if deadline_s not in (ledger.extended_s, ledger_of(old).extended_s or ledger.extended_s):
        ledger = replace(ledger, deadline_s=deadline_s)
    patch = [deadline_patch(ledger.extended_s)] if ledger.extended_s else []
    if ledger.extension != Extension():
        return [
            *patch,
            *ledger_patch(new, Ledger(deadline_s=ledger.deadline_s, extension=ledger.extension)),
        ]
    return [*patch, {"op": "remove", "path": LEDGER_POINTER}] if has_ledger else patch
