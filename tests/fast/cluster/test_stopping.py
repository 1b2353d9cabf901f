"""What the container runtime is asked to do to a hung container."""

import socket
import threading

import pytest
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import DataReceived, RequestReceived, StreamEnded

from k3sprio.kube.pods import parse_pod
from k3sprio.model.plans import FailingProbe
from k3sprio.model.workloads import ProbeType
from k3sprio.probes.stopping import Stopper
from tests.fast.cluster.manifests import container, pod, running
from tests.fast.cluster.server import wait_for

HUNG_ID = b"\x0a\x02c1"


class Runtime:
    """Notes each call's method and message, and answers with `status`."""

    def __init__(self, listener):
        self.calls, self.status, self._listener = [], "0", listener
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while link := self._accept():
            http, body, ended = H2Connection(H2Configuration(client_side=False)), b"", False
            http.initiate_connection()
            with link:
                while not ended and (data := link.recv(65536)):
                    for event in http.receive_data(data):
                        if isinstance(event, RequestReceived):
                            method = dict(event.headers)[b":path"].decode().rpartition("/")[2]
                        body += event.data if isinstance(event, DataReceived) else b""
                        ended |= isinstance(event, StreamEnded)
                if not ended:  # it was only asked whether it is there
                    continue
                trailers = [("grpc-status", self.status), ("grpc-message", "it%20is%20busy")]
                http.send_headers(1, [(":status", "200"), *trailers], end_stream=True)
                link.sendall(http.data_to_send())
                self.calls.append((method, body[5:]))

    def _accept(self):
        try:
            return self._listener.accept()[0]
        except OSError:
            return None


@pytest.fixture
def runtime(server, tmp_path_factory):
    path = tmp_path_factory.mktemp("cri") / "sock"
    kubelet = {"kubeletconfig": {"containerRuntimeEndpoint": f"unix://{path}"}}
    server.objects["/api/v1/nodes/box/proxy/configz"] = kubelet
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        yield Runtime(listener)


def stop(server, api, probe=None, main=None, **spec):
    probe = {"httpGet": {"port": 80}, "failureThreshold": 10**9, **(probe or {})}
    item = running(pod(containers=[container(livenessProbe=probe, **(main or {}))], **spec))
    workload = parse_pod(server.put("/api/v1/namespaces/default/pods", item))
    failing = FailingProbe(workload.containers[0], ProbeType.LIVENESS, 10**9)
    stopper = Stopper(api)
    for _ in range(3):
        stopper.stop_hung([(workload, failing)])
    return stopper


@pytest.mark.parametrize(
    ("fields", "timeout"),
    [
        ({}, b"\x1e"),
        ({"terminationGracePeriodSeconds": 300}, b"\xac\x02"),
        ({"probe": {"terminationGracePeriodSeconds": 5}}, b"\x05"),
        ({"terminationGracePeriodSeconds": 0}, b"\x02"),
        ({"restartPolicy": "OnFailure"}, b"\x00"),
        ({"restartPolicy": "OnFailure", "main": {"restartPolicy": "Always"}}, b"\x1e"),
    ],
)
def test_it_is_stopped_once_with_its_grace_period(server, api, runtime, fields, timeout):
    stop(server, api, **fields)
    assert wait_for(lambda: runtime.calls) == [("StopContainer", HUNG_ID + b"\x10" + timeout)]


def test_a_hook_that_fails_holds_nothing_back_and_a_stop_that_fails_shows(server, api, runtime):
    runtime.status = "2"
    hook = {"lifecycle": {"preStop": {"exec": {"command": ["sh", "x" * 20_000]}}}}
    stopper = stop(server, api, main=hook)
    assert "it is busy" in wait_for(lambda: stopper.trouble)
    wait_for(lambda: len(runtime.calls) == 2)
    command = b"\x12\x02sh\x12\xa0\x9c\x01" + b"x" * 20_000
    assert runtime.calls[0] == ("ExecSync", HUNG_ID + command + b"\x18\x1e")
    assert runtime.calls[1][0] == "StopContainer"


@pytest.mark.parametrize("in_use", ["containerd", "cri-o"])
def test_without_configz_the_runtime_is_found_at_its_usual_socket(
    server, api, runtime, monkeypatch, tmp_path, in_use
):
    kubelet = server.objects.pop("/api/v1/nodes/box/proxy/configz")["kubeletconfig"]
    live, stale = kubelet["containerRuntimeEndpoint"].removeprefix("unix://"), tmp_path / "stale"
    stale.touch()
    monkeypatch.setattr(
        "k3sprio.probes.stopping._USUAL_SOCKETS", {"containerd": (str(stale), live)}
    )
    status = {"nodeInfo": {"containerRuntimeVersion": f"{in_use}://2.1.4"}}
    server.objects["/api/v1/nodes/box"] = {"metadata": {"name": "box"}, "status": status}
    stopper = stop(server, api)
    if in_use == "containerd":
        assert wait_for(lambda: runtime.calls) == [("StopContainer", HUNG_ID + b"\x10\x1e")]
    else:
        assert "cri-o is at no usual socket" in wait_for(lambda: stopper.trouble)
        assert runtime.calls == []
