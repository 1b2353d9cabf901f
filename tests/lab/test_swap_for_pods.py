"""With `k3sprio.io/swap`, what an ordinary pod uses past its limit goes to swap."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker

BURST_MIB, LIMIT_MIB = 120, 48


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


def swapping(name, mib, allowance="1Gi", **spec):
    container = worker(mib=mib, limits=resources(memory=f"{LIMIT_MIB}Mi"))
    return pods.pod(name, container, annotations={"k3sprio.io/swap": allowance}, **spec)


def burst(services):
    for pod in services:
        pod.ask(f"/burst/{BURST_MIB}", timeout_s=60)
    for pod in services:
        wait_for(
            lambda pod=pod: pod.restarts() or "burst" in pod.logs(), 240, "its burst", poll_s=2
        )
        assert pod.restarts() == 0
        assert f"burst {BURST_MIB} {pods.checksum(BURST_MIB, 0)}" in pod.logs()


def test_a_pod_may_swap_from_its_first_instant(ns):
    for pod in [ns.submit(swapping(f"eager-{number}", BURST_MIB)) for number in range(3)]:
        pod.wait_loaded()
        assert pod.restarts() == 0
        assert pod.swap_mib() > BURST_MIB - LIMIT_MIB


def test_the_allowance_is_a_limit(ns):
    pod = ns.submit(swapping("greedy", BURST_MIB, allowance="32Mi", restartPolicy="Never"))
    wait_for(lambda: pod.phase() == "Failed", 90, "the kill")
    assert pod.containers()["main"]["state"]["terminated"]["exitCode"] == 137


def test_services_that_burst_together_are_not_killed(lab, ns):
    """Each bursts to twenty times its usual size."""
    oom_kills = lab.oom_kills()
    services = [ns.submit(swapping(f"service-{number}", BURST_MIB // 20)) for number in range(8)]

    burst([pod.wait_loaded() for pod in services])

    assert lab.oom_kills() == oom_kills


def test_the_allowance_outlasts_the_service_and_a_daemon_reload(lab, ns):
    pod = ns.submit(swapping("service", 1)).wait_loaded()

    def allowance_bytes():
        return lab.service.explain(pod)["containers"][0]["swap_allowance_bytes"]

    assert wait_for(allowance_bytes, 30, "the service to see it run") == 2**30
    scope = pod.cgroup_path().rpartition("/")[2]
    show = f"systemctl show --value --property=MemorySwapMax {scope}"
    wait_for(lambda: lab.run(show) == str(2**30), 30, "systemd to know of it")

    lab.service.stop()
    lab.run("systemctl daemon-reload")

    burst([pod])
