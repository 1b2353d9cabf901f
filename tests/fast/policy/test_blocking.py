"""What batch work keeps, and a more important pod needs; and whom the kernel would kill."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB
from k3sprio.model.workloads import Resource
from tests.fast.builders import UNSCHEDULABLE, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig

REFUSED = {"memory": "4Gi", "refusal": "1 Insufficient memory.", **UNSCHEDULABLE}


def holder(why="ResourceQuota team counts it"):
    return batch("job", memory="6Gi", requests=amounts(0, "6Gi"), kept={Resource.MEMORY: why})


@pytest.mark.parametrize(
    ("waiter", "is_lent"),
    [
        (priority("urgent", **REFUSED), True),
        (pod("preempting", priority=5, **REFUSED), True),
        (pod("normal", **REFUSED), False),
        (priority("urgent", **REFUSED | {"memory": "9Gi"}), False),
        (priority("urgent", **REFUSED | {"refusal": "1 node(s) had untolerated taint"}), False),
    ],
)
def test_a_request_is_lent_only_where_that_lets_a_more_important_pod_in(waiter, is_lent):
    rig = Rig(holder(), waiter)
    assert rig["job"].lent_requests == ({Resource.MEMORY} if is_lent else set())
    assert not rig[waiter.uid].warnings


def test_a_lent_request_comes_back_once_it_fits_again():
    rig = Rig(replace(holder(), requests=amounts(0, "1Mi")), priority("urgent", memory="4Gi"))
    assert rig["job"].lent_requests == {Resource.MEMORY}
    assert not rig.remove("urgent")["job"].lent_requests


def test_a_holder_that_cannot_lend_runs_at_full_speed_and_is_named():
    rig = Rig(holder("keep-requests is set"), priority("camera"), priority("urgent", **REFUSED))
    assert rig.verdict("job") == "none blocks-priority"
    assert [each.detail for each in rig["urgent"].warnings] == [
        "it needs memory held by default/job"
    ]


def test_a_pod_with_a_command_as_its_hook_is_not_frozen_when_an_eviction_is_near():
    job = batch("job", has_exec_hook=True, annotations={"on-priority": "pause"})
    assert Rig(job, priority("urgent")).verdict("job") == "pause priority-running"
    for on in node(disk_available_percent=6), node(is_evicting=True):
        assert Rig(job, priority("urgent"), on=on).verdict("job") == "throttle may-be-evicted"


@pytest.mark.parametrize(("urgent_uses", "victim"), [("4Gi", "job"), ("5Gi", "urgent")])
def test_the_kernel_kills_a_pod_that_leaks_before_batch_work_and_both_before_dns(
    urgent_uses, victim
):
    usage = {"job": using(0, "1Gi", "7Gi"), "urgent": using(0, urgent_uses)}
    rig = Rig(batch("job", memory="8Gi"), priority("urgent", memory="4Gi"), usage=usage)
    scores = {
        uid: rig[uid].oom_score_adj + (each.memory_bytes + each.swap_bytes) * 1000 // (24 * GIB)
        for uid, each in usage.items()
    }
    scores["dns"] = 1000 - 70 * 1000 // 8192
    assert max(scores, key=scores.get) == victim
