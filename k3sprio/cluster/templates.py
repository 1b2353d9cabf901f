"""The pods that a controller would make of its manifest."""

from k3sprio.model.workloads import Json

# Each kind that makes pods, and the kind that it makes them through.
CONTROLLERS = {
    "Deployment": "ReplicaSet",
    "CronJob": "Job",
    **dict.fromkeys(("Job", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet"), ""),
}


def pod_count(owner: Json) -> int:
    """How many run at once, on one node."""
    spec = _spec(owner)
    if spec.get("suspend") or owner["spec"].get("suspend"):
        return 0
    counts = (spec.get("replicas"), spec.get("parallelism"), 1)
    count = int(next(each for each in counts if each is not None))
    return count if spec.get("completions") is None else min(count, int(spec["completions"]))


def deadline_s(owner: Json) -> int | None:
    return int(_spec(owner).get("activeDeadlineSeconds") or 0) or None


def template_pods(owner: Json) -> list[Json]:
    kind, metadata, template = owner["kind"], owner["metadata"], _spec(owner)["template"]
    name = str(metadata.get("name") or metadata["generateName"])
    references = [{"kind": each, "name": name} for each in (CONTROLLERS[kind], kind) if each]
    shared = {
        **(template.get("metadata") or {}),
        "namespace": metadata.get("namespace"),
        "ownerReferences": references,
    }
    count = pod_count(owner)
    numbered = count > 1 or kind == "StatefulSet"
    return [
        {
            "kind": kind,  # for messages about it
            "metadata": {**shared, "name": f"{name}-{number}" if numbered else name},
            "spec": template["spec"],
        }
        for number in range(count)
    ]


def _spec(owner: Json) -> Json:
    spec: Json = owner["spec"]
    return dict(spec["jobTemplate"]["spec"]) if owner["kind"] == "CronJob" else spec
