"""Checks of the running service, of the cluster, and of its pods."""

from collections.abc import Iterator
from contextlib import suppress

from k3sprio.admission.registration import CLASSES
from k3sprio.config.settings import allowance_text
from k3sprio.control.client import Client
from k3sprio.kube.client import Api, ApiError
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import UNLIMITED_BYTES, human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.status import ContainerStatus, Status
from k3sprio.render.status import workload_title
from k3sprio.setup import cluster
from k3sprio.setup.doctor.findings import Finding, failure, passed, warning

_FIXES: dict[str, str] = {
    Reason.REQUESTS_KEPT: "Remove the cause, and recreate the pod.",
    Reason.NO_SWAP: "Run `k3sprio install --swap file:SIZE`, or raise its k3sprio.io/swap.",
    Reason.DEADLINE: "Raise or remove activeDeadlineSeconds.",
    Reason.SHARED_DEVICE: "Share the device, or give each pod a port of its own.",
    Reason.FRAGILE_PROBE: "Set its failureThreshold to 3 or more.",
    Reason.PROBES_KEPT: "Recreate the pod, with no k3sprio.io/keep-probes.",
    Reason.UNSWAPPABLE: "Give its emptyDir in memory a sizeLimit, or have it lock less memory.",
    Reason.CRONJOB_REPLACE: "Set the CronJob's concurrencyPolicy to Forbid.",
    Reason.POD_SLOTS: "Raise the kubelet's max-pods, or delete pods that are not needed.",
    Reason.DISK_SPACE: "Free space on the kubelet's disk.",
    Reason.GROWTH_SLOWED: "Add swap with `k3sprio install --swap file:SIZE`, or let work finish.",
    Reason.SWAP_WEAR: "Set swap.daily-write-budget, or give priority work a smaller request.",
    Reason.OVER_MAX_MEMORY: "Raise priority.max-memory, or lower the pod's request.",
    Reason.REQUESTS_LOWERED: "Recreate the pod.",
    Reason.BAD_SETTING: "Correct it on the pod, its owner or its namespace.",
}


def check_service(status: Status) -> Iterator[Finding]:
    yield passed("service", f"The service {status['version']} is running. {status['summary']}")
    for notice in status["notices"]:
        yield warning("service", notice, "See: journalctl -u k3sprio")


def check_nodes(api: Api, node_name: str) -> Iterator[Finding]:
    members = cluster.members(api, node_name)
    if members.left_behind:
        yield warning(
            "nodes",
            f"The Node {', '.join(members.left_behind)} has stopped reporting and looks left "
            "behind by a change of hostname, so it does not count as another node.",
            f"Run: kubectl delete node {' '.join(members.left_behind)}",
        )
    if members.peers:
        yield warning(
            "webhook",
            f"The cluster has {members.peers + 1} nodes, so batch pods keep their requests, and "
            "none is queued.",
            f"Give priority pods the class {names.PRIORITY_CLASS}. If a Node is only this machine "
            "under an earlier hostname, remove it with `kubectl delete node NAME`.",
        )


def check_webhook(api: Api, node_name: str) -> Iterator[Finding]:
    yield from check_nodes(api, node_name)
    if cluster.members(api, node_name).peers:
        return
    try:
        called = cluster.webhook_is_called(api)
    except ApiError as error:
        message = f"A dry-run batch pod was refused, so the webhook is untested: {error}"
        yield warning("webhook", message, "Run: k3sprio selftest")
        return
    if called:
        yield passed("webhook", "The API server calls the webhook: it gated a dry-run batch pod.")
    else:
        yield failure(
            "webhook",
            "The API server does not call the webhook, so new batch pods keep their requests.",
            f"Run `systemctl restart {names.UNIT}`. If that fails, look in k3s's log for "
            "'Failed calling webhook'.",
        )


def check_classes(api: Api, status: Status | None) -> Iterator[Finding]:
    """A preempting class matters only where some batch pod still holds requests."""
    preempting = [
        item["metadata"]["name"]
        for item in api.items(CLASSES)
        if item.get("preemptionPolicy") != "Never" and item["value"] > 0
        if not item["metadata"]["name"].startswith("system-")
    ]
    exposed = status is None or any(
        risk["reason"] == Reason.REQUESTS_KEPT for pod in status["pods"] for risk in pod["warnings"]
    )
    listed = ", ".join(preempting)
    if not preempting:
        yield passed("classes", "No PriorityClass of yours preempts.")
    elif exposed:
        yield warning(
            "classes",
            f"Pods of these classes can preempt a batch pod that holds requests: {listed}.",
            f"Use {names.PRIORITY_CLASS}, or recreate them with `preemptionPolicy: Never`.",
        )
    else:
        yield passed("classes", f"No batch pod holds requests for these to preempt: {listed}.")


def check_pods(status: Status) -> Iterator[Finding]:
    risks = [(pod, risk) for pod in status["pods"] for risk in pod["warnings"]]
    for pod, risk in risks:
        title = workload_title(pod)
        fix = _FIXES.get(risk["reason"], f"Run: k3sprio explain {title}")
        yield warning("pods", f"{title}: {risk['message']}.", fix)
    if not risks:
        count = sum(pod["role"] == "batch" for pod in status["pods"])
        yield passed("pods", f"No workload has a warning. Batch workloads now: {count}.")


def check_allowances(service: Client, status: Status) -> Iterator[Finding]:
    lines = []
    for pod in status["pods"]:
        title = workload_title(pod)
        with suppress(K3sprioError):  # it has just ended
            containers = service.explain(title)["containers"] if pod["containers"] else []
            lines += [f"{title} {_allowance(each)}" for each in containers if each["id"]]
    message = "How much swap each container may use:" if lines else "No container is running."
    yield passed("allowances", message, tuple(lines))


def _allowance(container: ContainerStatus) -> str:
    size_bytes = container["swap_allowance_bytes"]
    if size_bytes is None:
        size = "unavailable"
    else:
        size = (allowance_text if size_bytes in (0, UNLIMITED_BYTES) else human_bytes)(size_bytes)
    return f"{container['name']}: {size} ({container['swap_note']})"
