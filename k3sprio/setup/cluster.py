"""What setup asks the API server."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import quote

from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.membership import Membership, find_node, membership
from k3sprio.kube.nodes import parse_node
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.workloads import Json

_TIMEOUT_S = 10
_ENDED = ("Succeeded", "Failed")
_POD_SOURCES = (
    "/api/v1/pods",
    *(f"/apis/batch/v1/{kind}" for kind in ("jobs", "cronjobs")),
    *(f"/apis/apps/v1/{kind}" for kind in ("deployments", "statefulsets", "daemonsets")),
)


def reached(api: Api) -> Api:
    """Raises unless the server answers."""
    list(api.items("/api/v1/nodes"))
    return api


def members(api: Api, given: str) -> Membership:
    return membership([parse_node(node) for node in api.items("/api/v1/nodes")], given or None)


def this_node(api: Api, given: str) -> str:
    if node := members(api, given).ours:
        return node.name
    if node_name := find_node([], given or None):  # named, though it has not registered yet
        return node_name
    raise K3sprioError("No Node has this machine's hostname. Set K3SPRIO_NODE_NAME to its name.")


def is_ready(api: Api, node: str) -> bool:
    conditions = api.get(f"/api/v1/nodes/{quote(node)}")["status"].get("conditions") or ()
    return any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)


def last_heartbeat(api: Api, node: str) -> str:
    leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
    return str(api.get(f"{leases}/{quote(node)}", timeout_s=_TIMEOUT_S)["spec"].get("renewTime"))


def live_kubelet_config(api: Api, given: str) -> Json | None:
    """None where the kubelet is down, or has its debugging handlers turned off."""
    with suppress(K3sprioError):
        path = f"/api/v1/nodes/{quote(this_node(api, given))}/proxy/configz"
        return api.get(path, timeout_s=_TIMEOUT_S).get("kubeletconfig")
    return None


def unfinished_pods(api: Api) -> Iterator[Json]:
    selector = ",".join(f"status.phase!={phase}" for phase in _ENDED)
    return api.items("/api/v1/pods", {"fieldSelector": selector})


def _title(pod: Json) -> str:
    return f"{pod['metadata']['namespace']}/{pod['metadata']['name']}"


def is_gated(pod: Json) -> bool:
    return {"name": names.GATE} in pod["spec"].get("schedulingGates", ())


def gpu_pods(api: Api) -> list[str]:
    def uses_gpu(spec: Json) -> bool:
        limits = (each.get("resources", {}).get("limits", ()) for each in spec["containers"])
        asked = any(name.startswith("nvidia.com/") for limit in limits for name in limit)
        return asked or spec.get("runtimeClassName", "").startswith("nvidia")

    running = (pod for pod in unfinished_pods(api) if pod["status"].get("phase") == "Running")
    return [_title(pod) for pod in running if uses_gpu(pod["spec"])]


def harmless_container(name: str, image: str) -> Json:
    """One that passes the strictest Pod Security level."""
    security = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "runAsUser": 65534,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    return {"name": name, "image": image, "imagePullPolicy": "Never", "securityContext": security}


def webhook_is_called(api: Api) -> bool:
    """Have the API server admit a batch pod without storing it, and see what it comes out as."""
    container = harmless_container("main", "none")
    container["resources"] = {"requests": {"cpu": "100m"}}
    pod = {
        "metadata": {"generateName": "k3sprio-doctor-", "labels": {names.ROLE_LABEL: "batch"}},
        "spec": {"containers": [container]},
    }
    admitted = api.request("POST", "/api/v1/namespaces/default/pods", pod, query={"dryRun": "All"})
    annotations = admitted["metadata"].get("annotations", {})
    return is_gated(admitted) or names.LEDGER_ANNOTATION in annotations


def delete(api: Api, path: str) -> None:
    try:
        api.request("DELETE", path)
    except ApiError as error:
        if error.status != 404:
            raise


def classes_in_use(api: Api) -> dict[str, str]:
    """Our PriorityClasses that something names, with one user each. Without its class, a
    Deployment or CronJob could make no more pods."""
    users = {}
    for collection in _POD_SOURCES:
        for item in api.items(collection):
            spec = item["spec"].get("jobTemplate", item)["spec"]
            name = spec.get("template", {"spec": spec})["spec"].get("priorityClassName")
            status = item.get("status") or {}
            has_ended = status.get("completionTime") or status.get("phase") in _ENDED
            if name in (names.PRIORITY_CLASS, names.BATCH_CLASS) and not has_ended:
                users[name] = _title(item)
    return users
