"""The manual's examples work on a real node, with the example config."""

import re

import pytest

from tests.lab.harness import wait_for
from tests.lab.harness.settings import IMAGE, REPO

EXAMPLES = REPO / "docs/examples"
# The role that each has, and the state that it comes to.
OUTCOMES = {
    "batch-job": ("batch", "Succeeded"),
    "priority-pod": ("priority", "Succeeded"),
    "swap-pod": ("normal", "Succeeded"),
    "busy-deployment": ("priority", "Running"),
}


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    assert {path.stem for path in EXAMPLES.iterdir()} == {"config", "reboots", *OUTCOMES}
    lab.swap_on()
    lab.service.start((EXAMPLES / "config.yaml").read_text())


@pytest.mark.parametrize("name", OUTCOMES)
def test_it_runs_in_its_role(lab, ns, name):
    role, phase = OUTCOMES[name]
    text = (EXAMPLES / f"{name}.yaml").read_text().replace("image: busybox", f"image: {IMAGE}")
    lab.apply(re.sub(r"count=\d+", "count=1", text), "-n", ns.name)  # the CPUs are emulated

    (pod,) = wait_for(ns.pods, 60, "its pod")
    wait_for(lambda: pod.phase() == phase, 120, f"it to be {phase}")

    assert lab.service.explain(pod)["role"] == role
    assert pod.restarts() == 0
