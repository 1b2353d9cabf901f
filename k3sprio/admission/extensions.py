"""Writing a deadline's extension to its pod or Job, and giving the deadline back."""

from dataclasses import replace

from k3sprio.kube.client import MERGE_PATCH, Api
from k3sprio.kube.deadlines import FIELD, in_force_s, job_deadline, pod_deadline
from k3sprio.model import names
from k3sprio.model.deadlines import Deadline, Extension
from k3sprio.model.ledger import Ledger, ledger_of
from k3sprio.model.workloads import Json


def write_extension(
    api: Api, deadline: Deadline, extension: Extension | None, more_s: int = 0
) -> None:
    """With None, Kubernetes goes by its own deadline again, and `more_s`."""
    is_pod = deadline.kind == "Pod"
    prefix, plural = ("/api/v1", "pods") if is_pod else ("/apis/batch/v1", "jobs")
    path = f"{prefix}/namespaces/{deadline.namespace}/{plural}/{deadline.name}"
    item = api.get(path)
    ledger = ledger_of(item)
    if (pod_deadline(item, ledger) if is_pod else job_deadline(item)) != deadline:
        return  # the next plan will know better

    def send(item: Json, ledger: Ledger | None, spec: Json) -> Json:
        metadata = {
            "resourceVersion": item["metadata"]["resourceVersion"],
            "annotations": {names.LEDGER_ANNOTATION: ledger and ledger.text()},
        }
        patch = {"metadata": metadata, "spec": spec}
        return api.request("PATCH", path, patch, content_type=MERGE_PATCH)

    given_back = {FIELD: deadline.own_s and deadline.own_s + more_s}
    if is_pod and extension:
        send(item, replace(ledger, extension=extension), {})
    elif is_pod:
        send(item, replace(ledger, deadline_s=None, extension=Extension()), given_back)
    else:
        # The webhook makes the spec follow the ledger, so that the field keeps its manager.
        ledger = Ledger(deadline_s=deadline.own_s, extension=extension or Extension())
        item = send(item, ledger, {})
        if extension and in_force_s(item) != ledger.extended_s:
            send(item, ledger, {FIELD: ledger.extended_s})
        elif not extension and ledger_of(item) != Ledger():
            send(item, None, given_back)
