"""Kubernetes objects, as short as the API allows."""

from k3sprio.model import names


def container(name="main", cpu=None, memory=None, limits=None, **more):
    requests = {key: value for key, value in (("cpu", cpu), ("memory", memory)) if value}
    resources = {key: value for key, value in (("requests", requests), ("limits", limits)) if value}
    return {"name": name, "image": "busybox", "resources": resources, **more}


def thing(kind, name, namespace=None, labels=None, annotations=None, **body):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations}
    return {"kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **body}


def owned(item, owner):
    """By `Kind/name`, or by `group/version/Kind/name`."""
    *version, kind, name = owner.split("/")
    reference = {
        "kind": kind,
        "name": name,
        **({"apiVersion": "/".join(version)} if version else {}),
    }
    item["metadata"]["ownerReferences"] = [reference]
    return item


def pod(name="work", role=None, cpu="1", memory="1Gi", *, namespace="default", **spec):
    """A manifest. `labels`, `annotations` (ours, by short name) and `owner` go in the metadata."""
    labels = {**({names.ROLE_LABEL: role} if role else {}), **spec.pop("labels", {})}
    annotations = {names.PREFIX + key: text for key, text in spec.pop("annotations", {}).items()}
    made = thing("Pod", name, namespace, labels, annotations)
    if owner := spec.pop("owner", None):
        owned(made, owner)
    defaults = {"containers": [container(cpu=cpu, memory=memory)], "restartPolicy": "Never"}
    return {**made, "spec": defaults | spec}


def deployed(manifest, **status):
    metadata = {**manifest["metadata"], "uid": f"uid-{manifest['metadata']['name']}"}
    return {**manifest, "metadata": metadata, "status": {"phase": "Pending", **status}}


def running(manifest, node_name="box", state=None):
    states = [
        {"name": each["name"], "containerID": "containerd://c1", "state": state or {"running": {}}}
        for each in manifest["spec"]["containers"]
    ]
    bound = {**manifest, "spec": {**manifest["spec"], "nodeName": node_name}}
    return deployed(bound, phase="Running", containerStatuses=states)


def unschedulable(manifest, why="1 Insufficient memory"):
    message = f"0/1 nodes are available: {why}. preemption: not eligible."
    condition = {"type": "PodScheduled", "reason": "Unschedulable", "message": message}
    return deployed(manifest, conditions=[condition])


def node(name="box", cpu="4", memory="8Gi", devices=None):
    size = {"cpu": cpu, "memory": memory, **(devices or {})}
    return thing("Node", name, status={"capacity": size, "allocatable": size})


def namespace(name, role=None):
    return thing("Namespace", name, labels=role and {names.ROLE_LABEL: role})


def controller(kind, template, **spec):
    """Named after the pod, and in its namespace."""
    metadata = template["metadata"]
    spec["template"] = {"metadata": metadata, "spec": template["spec"]}
    if kind == "CronJob":
        spec = {"schedule": "0 1 * * *", "jobTemplate": {"spec": spec}}
    return thing(kind, metadata["name"], metadata["namespace"], spec=spec)
