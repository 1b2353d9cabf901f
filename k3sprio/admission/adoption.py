"""Resizing a pod in place: one that missed the webhook, or whose requests are in demand."""

import time
from collections.abc import Iterator
from dataclasses import replace

from k3sprio.admission import lookups, patches, resizes
from k3sprio.kube.client import JSON_PATCH, Api, ApiError
from k3sprio.kube.pods import pod_path
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.ledger import Ledger
from k3sprio.model.plans import Decision
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Json, Role, Workload


def resize(api: Api, decision: Decision, usable_swap_bytes: int) -> Iterator[Event]:
    workload, lent = decision.workload, decision.lent_requests
    pod = api.get(pod_path(workload))
    if pod["metadata"]["uid"] != workload.uid:
        return
    kubelet = lookups.kubelet_of(api, workload)
    if decision.settings.role is not Role.BATCH:
        if patch := patches.resize_patch(pod, resizes.as_written(pod, workload, kubelet)):
            patch_pod(api, workload, patch, "/resize")
            yield _event(Verb.RESIZE, Reason.REQUEST_RETURNED, decision)
        return
    around = lookups.namespace_constraints(api, workload)
    wanted = resizes.resized(
        pod, workload, decision.settings, around, usable_swap_bytes, kubelet, lent
    )

    def annotate(pod: Json, ledger: Ledger) -> Json:
        patch = patches.ledger_patch(pod, ledger)
        return patch_pod(api, workload, patch) if patch else pod

    pod = annotate(pod, wanted.ledger)  # first, since a resize drops changes to the metadata
    if not (patch := patches.resize_patch(pod, wanted.requests)):
        return
    due = resizes.due_resizes(workload, decision.settings, usable_swap_bytes, lent)
    try:
        patch_pod(api, workload, patch, "/resize")
    except ApiError as error:
        if not error.retryable:
            why = (
                "this cluster cannot resize pods"
                if error.status == 404
                else "its resize was refused"
            )
            kept = {**wanted.ledger.kept, **dict.fromkeys(due.lower, f"{why}; recreate it")}
            annotate(pod, replace(wanted.ledger, kept=kept))
        raise
    verb, reason = Verb.RESIZE, Reason.REQUEST_LENT if lent else Reason.REQUEST_BACKED
    if not due.lower:
        reason = Reason.REQUEST_RETURNED
    elif not due.lower <= workload.kept.keys():
        verb, reason = Verb.ADOPT, Reason.MISSED_WEBHOOK
    yield _event(verb, reason, decision)


def _event(verb: Verb, reason: Reason, decision: Decision) -> Event:
    subject = Subject.of(decision.workload, decision.settings.role)
    return Event(time.time(), verb, reason.value, reason.meaning, subject)


def patch_pod(api: Api, pod: Workload, patch: patches.Patch, subresource: str = "") -> Json:
    same_pod = {"op": "test", "path": "/metadata/uid", "value": pod.uid}
    path = pod_path(pod) + subresource
    return api.request("PATCH", path, [same_pod, *patch], content_type=JSON_PATCH)
