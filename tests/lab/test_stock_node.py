"""What a node does without k3sprio. If these fail, the other tests prove nothing."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import MOST_OF_THE_NODE


@pytest.mark.core
def test_a_priority_pod_gets_batch_deleted(lab, ns):
    lab.swap_on()
    batch = ns.start(pods.batch("batch", worker(requests=MOST_OF_THE_NODE)))

    ns.start(pods.priority("urgent", worker(requests=MOST_OF_THE_NODE)))

    assert batch.get() is None
    assert "Preempted" in [event["reason"] for event in batch.events()]


def test_a_burst_past_the_limit_is_killed_although_there_is_swap(ns):
    burst = worker(mib=300, limits=resources(memory="100Mi"))
    pod = ns.submit(pods.pod("burst", burst, restartPolicy="Never"))

    wait_for(lambda: pod.phase() == "Failed", 60, "the kill")

    assert pod.containers()["main"]["state"]["terminated"]["exitCode"] == 137
