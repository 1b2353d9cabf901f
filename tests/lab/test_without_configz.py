"""A kubelet with its debugging handlers off, which does not say where its runtime is."""

import pytest

from tests.lab.harness import api, wait_for
from tests.lab.harness.settings import NODE_NAME
from tests.lab.test_liveness import server

SETTING = "enableDebuggingHandlers: false"


@pytest.fixture(scope="module", autouse=True)
def handlers_off(lab):
    lab.run(f"echo '{SETTING}' >>/etc/kubelet.yaml && systemctl restart kubelet")
    lab.swap_on()
    lab.service.start()
    yield
    lab.run(f"sed -i '/{SETTING}/d' /etc/kubelet.yaml && systemctl restart kubelet")


def test_a_pod_that_hangs_is_stopped(ns):
    pod = ns.submit(server("hangs")).wait_ready()
    with pytest.raises(api.ApiError, match="HTTP 404"):
        api.request("GET", f"/api/v1/nodes/{NODE_NAME}/proxy/configz")
    live = api.request("GET", pod.path)["spec"]["containers"][0]["livenessProbe"]
    assert live["failureThreshold"] > 1000  # so the kubelet will not be the one to stop it
    pod.ask("/hang")
    assert wait_for(pod.restarts, 120, "the restart") == 1
