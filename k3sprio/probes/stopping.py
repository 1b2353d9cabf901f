"""Stopping a hung container as the kubelet would have: its preStop hook, its signal, SIGKILL."""

import logging
import math
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPSConnection

from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.pods import parse_pod, pod_path, port_number, restart_policy
from k3sprio.model.ledger import container_blocks
from k3sprio.model.plans import FailingProbe
from k3sprio.model.workloads import Json, PreStopHook, Workload
from k3sprio.probes.cri import Runtime
from k3sprio.runtime.worker import Worker

log = logging.getLogger(__name__)

_DEFAULT_GRACE_S, _LEAST_GRACE_S, _MOST_GRACE_S = 30, 2, 86400
_RETRY_S, _CONNECT_S = 10, 5
# k3s's own come first: it runs them only if it uses them, whereas Docker has a containerd too.
_USUAL_SOCKETS = {
    "containerd": ("/run/k3s/containerd/containerd.sock", "/run/containerd/containerd.sock"),
    "docker": ("/run/k3s/cri-dockerd/cri-dockerd.sock", "/run/cri-dockerd.sock"),
    "cri-o": ("/run/crio/crio.sock",),
}


class Stopper:
    """Each stop has a thread, since it lasts for as long as the container's grace period."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._busy: set[str] = set()  # container IDs
        self._errors: dict[str, str] = {}

    @property
    def trouble(self) -> str:
        return next(iter(self._errors.copy().values()), "")

    def stop_hung(self, failing: Iterable[tuple[Workload, FailingProbe]]) -> None:
        hung = {
            each.container.id: (pod, each)
            for pod, each in failing
            if each.hung and each.container.running and not pod.deleting
        }
        for container_id in self._errors.copy().keys() - hung.keys():
            del self._errors[container_id]
        for container_id in hung.keys() - self._busy.copy():
            self._busy.add(container_id)
            stop = partial(self._run, *hung[container_id])
            Worker(f"stop {container_id[:12]}", stop, essential=True).start()

    def _run(self, workload: Workload, failing: FailingProbe, worker: Worker) -> None:
        container = failing.container
        try:
            _stop(self._api, workload, failing)
        except (ApiError, OSError) as error:
            self._errors[container.id] = (
                f"Container {container.name} of {workload.title} fails its {failing.type.label} "
                f"probe, and cannot be stopped ({error}). Delete the pod."
            )
        worker.sleep(_RETRY_S)  # the API takes a moment to show that it has ended
        self._busy.discard(container.id)


def _stop(api: Api, workload: Workload, failing: FailingProbe) -> None:
    pod, container_id = api.get(pod_path(workload)), failing.container.id
    if not any(each.id == container_id and each.running for each in parse_pod(pod).containers):
        return
    runtime, spec = Runtime(_runtime_endpoint(api, workload.node_name)), pod["spec"]
    container = next(b.holder for b in container_blocks(spec) if b.name == failing.container.name)

    grace_s = _grace_s(spec, container[failing.type])
    until_s = time.monotonic() + grace_s
    hook = PreStopHook(container, pod["status"].get("podIP", ""), grace_s)
    if error := run_hook(hook, partial(runtime.exec_sync, container_id)):
        log.warning("The preStop hook of %s failed: %s", workload.title, error)

    # Where only a failure restarts it, a handler that exits with 0 would pass the work for done.
    must_fail = restart_policy(spec, container) == "OnFailure"
    left_s = max(_LEAST_GRACE_S, math.ceil(until_s - time.monotonic()))
    runtime.stop_container(container_id, 0 if must_fail else left_s)


def run_hook(hook: PreStopHook, execute: Callable[[Sequence[str], int], None]) -> str:
    """What went wrong, if anything. That would not hold the kubelet back either."""
    container, pod_ip, grace_s = hook
    action = container.get("lifecycle", {}).get("preStop", {})
    try:
        if grace_s and "exec" in action:
            execute(action["exec"].get("command", ()), grace_s)
        elif grace_s and "httpGet" in action:
            _http_get(action["httpGet"], container, pod_ip, grace_s)
        elif "sleep" in action:
            time.sleep(min(action["sleep"]["seconds"], grace_s))
    except (OSError, HTTPException, ValueError) as error:
        return str(error) or repr(error)
    return ""


def _runtime_endpoint(api: Api, node_name: str) -> str:
    """The kubelet shows its config only with its debugging handlers on."""
    node = f"/api/v1/nodes/{node_name}"
    with suppress(ApiError, KeyError):
        return str(api.get(f"{node}/proxy/configz")["kubeletconfig"]["containerRuntimeEndpoint"])
    # Another runtime would report success for a container that it does not know.
    runtime = api.get(node)["status"]["nodeInfo"]["containerRuntimeVersion"].partition(":")[0]
    for path in _USUAL_SOCKETS.get(runtime, ()):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_CONNECT_S)
            if link.connect_ex(path) == 0:  # the file outlives a runtime that is no longer used
                return path
    raise OSError(f"the kubelet does not show its config, and {runtime} is at no usual socket")


def _grace_s(spec: Json, probe: Json) -> int:
    key = "terminationGracePeriodSeconds"
    grace_s = {key: _DEFAULT_GRACE_S, **spec, **probe}[key]
    return min(max(0, int(grace_s)), _MOST_GRACE_S)


def _http_get(action: Json, container: Json, pod_ip: str, timeout_s: int) -> None:
    host, port = action.get("host") or pod_ip, port_number(container, action["port"])
    if not (host and port):
        raise ValueError(f"the container has no address with port {action['port']}")
    connection = HTTPConnection(host, port, timeout_s)
    if action.get("scheme") == "HTTPS":
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # as the kubelet has it
        connection = HTTPSConnection(host, port, timeout=timeout_s, context=tls)
    headers = {each["name"]: each["value"] for each in action.get("httpHeaders", ())}
    try:
        connection.request("GET", "/" + action.get("path", "").removeprefix("/"), headers=headers)
        connection.getresponse()
    finally:
        connection.close()
