"""The pods that a controller would make of its manifest."""

from k3sprio.kube.pods import COMPLETION_INDEX
from k3sprio.model.workloads import Json

# Each kind that makes pods, and the kind that it makes them through.
CONTROLLERS = {
    "Deployment": "ReplicaSet",
    "CronJob": "Job",
    **dict.fromkeys(("Job", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"), ""),
}
_ANY_SUFFIX = "-*"  # of a ReplicaSet or Job that is yet to be made; no real one has this name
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


def template_pods(owner: Json) -> list[Json]:
    count = pod_count(owner)
    numbered = count > 1 or owner["kind"] == "StatefulSet"
    return [template_pod(owner, index, numbered=numbered) for index in range(count)]


def template_pod(owner: Json, index: int = 0, *, numbered: bool = False) -> Json:
    """With the labels and annotations that its controller adds."""
    kind, spec, name = owner["kind"], _spec(owner), _name(owner)
    template = spec["template"].get("metadata") or {}
    pod_name = f"{name}-{index}" if numbered else name
    references = [{"kind": kind, "name": name}]
    if between := CONTROLLERS[kind]:
        references.insert(0, {"kind": between, "name": name + _ANY_SUFFIX})
    labels, annotations = {}, {}
    if references[0]["kind"] == "Job":
        labels = dict.fromkeys(("job-name", "batch.kubernetes.io/job-name"), references[0]["name"])
    elif kind == "StatefulSet":
        labels = {"statefulset.kubernetes.io/pod-name": pod_name}
    if spec.get("completionMode") == "Indexed":
        annotations = {COMPLETION_INDEX: str(index)}
    metadata = {
        "name": pod_name,
        "namespace": owner["metadata"].get("namespace"),
        "ownerReferences": references,
        "labels": {**labels, **(template.get("labels") or {})},
        "annotations": {**annotations, **(template.get("annotations") or {})},
    }
    # The kind is for messages about it.
    return {"kind": kind, "metadata": metadata, "spec": spec["template"]["spec"]}


def next_job(cronjob: Json) -> Json:
    job = _job(cronjob)
    own = {"name": _name(cronjob) + _ANY_SUFFIX, "namespace": cronjob["metadata"].get("namespace")}
    return {**job, "kind": "Job", "metadata": {**(job.get("metadata") or {}), **own}}


def width(owner: Json) -> int:
    """How many run at once on one node, unless it is suspended."""
    return max(0, min(_counts(owner).values()))


def _name(owner: Json) -> str:
    if not (name := owner["metadata"].get("name") or owner["metadata"].get("generateName")):
        raise KeyError("name")
    return str(name)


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
