"""The pods that a controller would make of its manifest."""

from k3sprio.kube.pods import COMPLETION_INDEX
from k3sprio.model.workloads import Json

# Each kind that makes pods, and the kind that it makes them through.
CONTROLLERS = {
    "Deployment": "ReplicaSet",
    "CronJob": "Job",
    **dict.fromkeys(("Job", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"), ""),
}
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"


def pod_count(owner: Json) -> int:
    return 0 if is_suspended(owner) and not awaits_kueue(owner) else width(owner)


def count_key(owner: Json) -> str:
    """The field that decides how many."""
    counts = _counts(owner)
    return min(counts, key=lambda key: counts[key])


def is_suspended(owner: Json) -> bool:
    return bool(_spec(owner).get("suspend") or owner["spec"].get("suspend"))


def awaits_kueue(owner: Json) -> bool:
    """Such a Job is written suspended, and Kueue resumes it when it admits it."""
    job = _job(owner)
    is_queued = _KUEUE_LABEL in ((job.get("metadata") or {}).get("labels") or {})
    is_off = job is not owner and owner["spec"].get("suspend")
    return bool(is_queued and job["spec"].get("suspend") and not is_off)


def outer_labels(owner: Json) -> set[str]:
    """The names of the labels that are not on the pod template, and so reach no pod."""
    holders = (owner, _job(owner))
    return {key for each in holders for key in (each.get("metadata") or {}).get("labels") or {}}


def deadline_s(owner: Json) -> int | None:
    return int(_spec(owner).get("activeDeadlineSeconds") or 0) or None


def template_pods(owner: Json) -> list[Json]:
    count = pod_count(owner)
    numbered = count > 1 or owner["kind"] == "StatefulSet"
    return [template_pod(owner, index, numbered=numbered) for index in range(count)]


def template_pod(owner: Json, index: int = 0, *, numbered: bool = False) -> Json:
    """It has the owner's name, and so has the ReplicaSet or Job between the two."""
    kind, metadata, spec = owner["kind"], owner["metadata"], _spec(owner)
    if not (name := str(metadata.get("name") or metadata.get("generateName") or "")):
        raise KeyError("name")
    own = {
        **(spec["template"].get("metadata") or {}),
        "name": f"{name}-{index}" if numbered else name,
        "namespace": metadata.get("namespace"),
        "ownerReferences": [{"kind": k, "name": name} for k in (CONTROLLERS[kind], kind) if k],
    }
    if spec.get("completionMode") == "Indexed":
        own["annotations"] = {**(own.get("annotations") or {}), COMPLETION_INDEX: str(index)}
    # The kind is for messages about it.
    return {"kind": kind, "metadata": own, "spec": spec["template"]["spec"]}


def width(owner: Json) -> int:
    """How many run at once on one node, unless it is suspended."""
    return max(0, min(_counts(owner).values()))


def _counts(owner: Json) -> dict[str, int]:
    spec = _spec(owner)
    field = "replicas" if spec.get("replicas") is not None else "parallelism"
    given = {key: int(spec[key]) for key in (field, "completions") if spec.get(key) is not None}
    return {field: 1} | given


def _job(owner: Json) -> Json:
    job: Json = owner["spec"]["jobTemplate"] if owner["kind"] == "CronJob" else owner
    return job


def _spec(owner: Json) -> Json:
    return dict(_job(owner)["spec"])
