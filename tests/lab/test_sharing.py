"""Batch work finishes, even beside priority work that never ends or more of its own kind."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import PAUSE, large_priority, wait_event, wait_paused

CONFIG = {
    "batch": {"max-pause": "20s", "turn": "20s", "turn-cpu": "500m"},
    "pool": {"memory": {"overcommit-ratio": 2}},
}
FINISH_S = 300


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on(file_mib=8192)
    lab.service.start(CONFIG)


def test_batch_finishes_beside_a_priority_pod_that_never_ends(lab, ns):
    oom_kills = lab.oom_kills()
    too_large = worker(mib=600, threads=1, requests=resources("500m", "620Mi"))
    swapped = ns.submit(pods.batch("swapped", too_large)).wait_loaded()
    urgent = ns.submit(large_priority()).wait_loaded()
    wait_paused(swapped)

    small = worker(threads=1, steps=5000, requests=resources("100m", "16Mi"))
    throttled = ns.submit(pods.batch("throttled", small))
    paused = ns.submit(pods.batch("paused", small, annotations=PAUSE))

    swapped.finish(FINISH_S)
    throttled.wait_done(FINISH_S)
    paused.wait_done(FINISH_S)
    wait_event(paused, "turn")
    assert urgent.cgroup("../memory.swap.current") == "0"
    assert [pod.restarts() for pod in (urgent, swapped, throttled, paused)] == [0] * 4
    assert lab.oom_kills() == oom_kills


def test_pods_that_need_more_than_the_ram_all_finish_on_a_responsive_box(lab, ns):
    """Twenty pods of 1 GiB on 16 GiB with 64 GiB of swap, at an eighth of the size."""
    oom_kills, pid = lab.oom_kills(), lab.service.pid()
    container = worker(mib=256, threads=1, steps=10000, requests=resources("100m", "270Mi"))
    crowd = [ns.submit(pods.batch(f"batch-{number}", container)) for number in range(10)]

    def all_ended():
        assert lab.attempt("timeout 20 ps ax").returncode == 0
        assert not lab.node()["spec"].get("taints")
        return all(pod.phase() in ("Succeeded", "Failed") for pod in crowd)

    wait_for(all_ended, FINISH_S, "all ten to end", poll_s=2)

    for pod in crowd:
        pod.wait_done()
        assert pod.restarts() == 0
    assert lab.oom_kills() == oom_kills
    assert lab.service.pid() == pid
