"""Beside priority work on every CPU, a busy server has too little of it to answer its probes."""

import time

import pytest

from tests.lab.harness import pods
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import (
    KEEP_PROBES,
    PAUSE,
    THROTTLE,
    stay_alive,
    wait_paused,
    wait_throttled,
)

# So that a pod can request both CPUs.
pytestmark = pytest.mark.variant(reserved_cpu_millis=0)

FIVE_DEFAULT_PROBES_S = 50
EVERY_CPU = resources("2", "64Mi")
# The servers' annotations, and the priority pod's container.
CASES = {
    "Burstable": ({}, worker(threads=2, requests=EVERY_CPU)),
    "Guaranteed": ({}, worker(threads=2, requests=EVERY_CPU, limits=EVERY_CPU)),
    # Each of these servers keeps a request of 250m.
    "keep-probes": (KEEP_PROBES, worker(threads=2, requests=resources("1500m", "64Mi"))),
}


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


@pytest.mark.parametrize("case", CASES)
def test_a_busy_python_server_survives_while_priority_saturates_every_cpu(ns, case):
    annotations, saturating = CASES[case]
    requests = resources("500m", "64Mi")
    servers = paused, throttled = [
        ns.submit(pods.busy_python(name, requests, annotations=mode | annotations))
        for name, mode in (("paused", PAUSE), ("throttled", THROTTLE))
    ]
    identities = {server: server.wait_ready().identity() for server in servers}

    urgent = ns.start(pods.priority("urgent", saturating))
    (wait_throttled if annotations else wait_paused)(paused)
    wait_throttled(throttled)
    began, before_s = time.monotonic(), {pod: pod.cpu_seconds() for pod in (urgent, *servers)}
    stay_alive(identities, FIVE_DEFAULT_PROBES_S)

    cpus = {
        pod: (pod.cpu_seconds() - s) / (time.monotonic() - began) for pod, s in before_s.items()
    }
    assert cpus[urgent] > sum(cpus[server] for server in servers), cpus
    assert not [event for pod in servers for event in pod.events() if event["reason"] == "Killing"]
