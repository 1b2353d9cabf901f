"""The deadlines of pods and Jobs, read from their JSON."""

from dataclasses import replace

from k3sprio.kube.metadata import owners_in
from k3sprio.kube.timestamps import parse_time
from k3sprio.model import names
from k3sprio.model.deadlines import RAISED_DEADLINE_S, Deadline, Extension
from k3sprio.model.ledger import Ledger, ledger_of
from k3sprio.model.workloads import Json

FIELD = "activeDeadlineSeconds"
JOBS = "/apis/batch/v1/jobs"
_SCHEDULED_AT = "batch.kubernetes.io/cronjob-scheduled-timestamp"


def in_force_s(item: Json) -> int | None:
    """The deadline that Kubernetes goes by."""
    return int((item.get("spec") or {}).get(FIELD) or 0) or None


def pod_deadline(pod: Json, ledger: Ledger) -> Deadline | None:
    if not (set_s := in_force_s(pod)):
        return None
    status = pod.get("status") or {}
    has_ended = status.get("phase") in ("Succeeded", "Failed")
    deadline = _deadline("Pod", pod, set_s, runs=not has_ended)
    if set_s == RAISED_DEADLINE_S and ledger.deadline_s:
        return replace(deadline, own_s=ledger.deadline_s, extension=ledger.extension)
    return deadline


def is_active(job: Json) -> bool:
    conditions = (job.get("status") or {}).get("conditions") or ()
    has_ended = any(
        c["type"] in ("Complete", "Failed") and c["status"] == "True" for c in conditions
    )
    return not (has_ended or (job.get("spec") or {}).get("suspend"))


def job_deadline(job: Json) -> Deadline | None:
    """None if nothing could end it. A ledger counts only while the Job's spec agrees with it."""
    metadata, ledger, set_s = job.get("metadata") or {}, ledger_of(job), in_force_s(job)
    cronjob = next((each.name for each in owners_in(metadata) if each.kind == "CronJob"), "")
    annotations = metadata.get("annotations") or {}
    has_ledger = names.LEDGER_ANNOTATION in annotations
    if not (set_s or cronjob or has_ledger):
        return None
    deadline = replace(
        _deadline("Job", job, set_s, runs=is_active(job)),
        cronjob=cronjob,
        scheduled_at=parse_time(annotations.get(_SCHEDULED_AT)),
    )
    if has_ledger and set_s == ledger.extended_s:
        return replace(deadline, own_s=ledger.deadline_s, extension=ledger.extension)
    return replace(deadline, extension=Extension() if has_ledger else None)


def _deadline(kind: str, item: Json, set_s: int | None, *, runs: bool) -> Deadline:
    metadata, started_at = item["metadata"], parse_time((item.get("status") or {}).get("startTime"))
    namespace, name = str(metadata.get("namespace") or "default"), str(metadata.get("name") or "")
    uid = str(metadata.get("uid") or f"{namespace}/{name}")
    return Deadline(kind, namespace, name, uid, started_at if runs and started_at else None, set_s)
