"""Settings that are off by default, and that write to cgroup files of their own."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import REACTION_S, THROTTLE

CONFIG = {"swap": {"trim": True, "memory-low": "all"}, "batch": {"disk-bytes-per-second": "1Mi"}}


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start(CONFIG)


def test_a_normal_pod_has_its_request_protected_and_its_cold_memory_trimmed(ns):
    container = worker(mib=300, requests=resources(memory="32Mi"))
    pod = ns.submit(pods.pod("cold", container, annotations={"k3sprio.io/swap": "1Gi"}))
    pod.wait_loaded()
    wait_for(lambda: pod.cgroup("memory.low") == str(32 * 2**20), REACTION_S, "the protection")
    wait_for(lambda: pod.swap_mib() > 1, REACTION_S, "the first trim")
    pod.finish()


def test_a_throttle_limits_the_disk_until_it_ends(ns):
    batch = ns.start(pods.batch("batch", annotations=THROTTLE))
    urgent = ns.start(pods.priority("urgent"))
    wait_for(lambda: "wbps=1048576" in batch.cgroup("../io.max"), REACTION_S, "the limit")
    urgent.delete()
    wait_for(lambda: not batch.cgroup("../io.max"), REACTION_S, "the limit to end")
