"""Priority work that needs something which a batch pod does not readily give up."""

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import (
    PAUSE,
    REACTION_S,
    copied_mib,
    is_free,
    start_forked_readers,
    stay_alive,
    wait_event,
    wait_paused,
)

LARGE = resources("1", "1200Mi")


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start({"metrics": {"pods": True}})


def memory_request(pod):
    return pod.get()["spec"]["containers"][0]["resources"]["requests"]["memory"]


@pytest.mark.parametrize(
    "spec", [{}, {"priorityClassName": pods.URGENT_CLASS}], ids=["label", "preempting"]
)
def test_a_request_that_a_quota_keeps_is_lent_and_comes_back(lab, ns, spec):
    hard = {"requests.cpu": "4", "requests.memory": "4Gi"}
    quota = {"kind": "ResourceQuota", "metadata": {"name": "team"}, "spec": {"hard": hard}}
    ns.create({"apiVersion": "v1", **quota})
    manifest = pods.batch("batch", worker(requests=LARGE, limits=LARGE))
    batch = wait_for(lambda: ns.submit(manifest), REACTION_S, "the quota's status").wait_running()
    identity = batch.identity()
    assert memory_request(batch) == "1200Mi"

    urgent = ns.submit(pods.pod("urgent", worker(requests=LARGE), role="priority", **spec))
    urgent.wait_running(60)
    assert memory_request(batch) == "1Mi"
    stay_alive({batch: identity}, 3)
    urgent.finish()
    wait_for(lambda: memory_request(batch) == "1200Mi", REACTION_S, "the request to come back")
    batch.finish()


def test_a_holder_that_cannot_give_way_runs_at_full_speed_and_is_named(lab, ns):
    size_bytes = int(lab.node()["status"]["allocatable"]["ephemeral-storage"]) * 2 // 3
    container = worker(requests={"ephemeral-storage": str(size_bytes)})
    batch = ns.start(pods.batch("scratch", container, annotations=PAUSE))
    ns.start(pods.priority("camera"))
    wait_paused(batch)

    urgent = ns.submit(pods.pod("urgent", container, role="priority"))
    assert f"ephemeral-storage held by {batch.key}" in wait_event(urgent, "[blocked]")
    holds(lambda: is_free(batch), 3, "the holder runs freely")
    assert batch.key in lab.service.explain(urgent)["warnings"][0]["message"]
    assert urgent.key in lab.service.explain(batch)["message"]
    series = f'k3sprio_pod_blocks_priority{{namespace="{ns.name}",pod="scratch",role="batch"}} 1'
    assert series in lab.service.fetch("/metrics")
    batch.finish()
    urgent.wait_running()


def test_memory_that_forked_workers_share_is_moved_before_priority_work_fills_its_own(lab, ns):
    batch = start_forked_readers(ns, 700)
    wait_for(lambda: lab.service.explain(batch)["memory_bytes"] > 650 * 2**20, 30, "a reading")
    assert copied_mib(lab, batch) == 0
    ns.submit(pods.priority("urgent", worker(requests=resources("500m", "1400Mi"))))
    wait_for(
        lambda: batch.swap_mib() > 200, REACTION_S, "room that nothing has asked the kernel for"
    )
