"""Lowering the requests of a batch pod that missed the webhook, by in-place resize."""

import time
from collections.abc import Iterator
from dataclasses import replace

from k3sprio.admission import lookups, patches
from k3sprio.kube.client import JSON_PATCH, Api, ApiError
from k3sprio.kube.pods import pod_path
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.ledger import Ledger
from k3sprio.model.plans import Decision
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Json, Resource, Role


def adopt(api: Api, decision: Decision, usable_swap_bytes: int) -> Iterator[Event]:
    workload, path = decision.workload, pod_path(decision.workload)
    pod = api.get(path)
    if pod["metadata"]["uid"] != workload.uid:
        return
    lowering = patches.lower_in_place(
        pod,
        workload,
        decision.settings,
        lookups.namespace_constraints(api, workload),
        usable_swap_bytes,
        limited_swap=lookups.has_limited_swap(api, workload.node_name),
        kubernetes_version=_kubernetes_version(api),
    )

    def send(patch: patches.Patch, subresource: str = "") -> Json:
        same_pod = {"op": "test", "path": "/metadata/uid", "value": workload.uid}
        return api.request("PATCH", path + subresource, [same_pod, *patch], content_type=JSON_PATCH)

    def annotate(pod: Json, ledger: Ledger) -> Json:
        patch = patches.ledger_patch(pod, ledger)
        return send(patch) if patch else pod

    pod = annotate(pod, lowering.ledger)  # first, since a resize drops changes to the metadata
    if not (patch := patches.resize_patch(pod, lowering)):
        return
    try:
        send(patch, "/resize")
    except ApiError as error:
        if error.retryable:
            raise
        why = "this cluster cannot resize pods" if error.status == 404 else "its resize was refused"
        kept = dict.fromkeys(Resource, f"{why}; recreate it")
        annotate(pod, replace(lowering.ledger, kept=kept))
        raise
    reason = Reason.MISSED_WEBHOOK
    yield Event(
        time.time(), Verb.ADOPT, reason.value, reason.meaning, Subject.of(workload, Role.BATCH)
    )


def _kubernetes_version(api: Api) -> str:
    try:
        return str(api.get("/version")["gitVersion"])
    except ApiError:
        return ""  # then only what every version can resize is resized
