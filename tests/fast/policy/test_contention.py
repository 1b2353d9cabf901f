"""Pod slots, devices and ports: what the scheduler counts, and a pause does not free."""

import pytest

from tests.fast.builders import QUEUED, UNSCHEDULABLE, WAITING, batch, node, pod, priority
from tests.fast.policy.rig import Rig

GPU = "nvidia.com/gpu"


def holding(name, count=1):
    return {"exclusive": frozenset({name}), "counts": {name: count} if name == GPU else {}}


def test_the_queue_leaves_a_tenth_of_the_pod_slots_free_for_priority_work():
    queued = (batch(f"job-{number:02}", **QUEUED) for number in range(30))
    rig = Rig(priority("camera"), *queued, on=node(allocatable_counts={"pods": 20}))
    for _ in range(2):
        assert len(rig.wait().having("queue")) == 30 - (20 - 2 - 1)
    assert "pod slots are taken, but for 2 kept for priority work" in rig["job-17"].why.detail


def test_one_batch_pod_runs_even_where_others_have_taken_the_margin():
    others = (pod(f"web-{number}") for number in range(8))
    rig = Rig(
        *others,
        priority("camera"),
        batch("job", **QUEUED),
        on=node(allocatable_counts={"pods": 10}),
    )
    assert rig.verdict("job") == "none room"


@pytest.mark.parametrize(
    ("held", "wanted", "allocatable", "refusal", "blocks"),
    [
        (holding(GPU), holding(GPU), 1, "", True),
        (holding(GPU), holding(GPU), 4, "", False),
        (holding(GPU, 3), holding(GPU, 2), 4, "", True),
        (holding(GPU), holding(GPU), 1, f"1 Insufficient {GPU}", True),
        (holding(GPU), holding(GPU), 1, "unbound immediate PersistentVolumeClaims", False),
        (holding(GPU), holding(GPU), 1, "1 node(s) had untolerated taint", False),
        (holding(GPU), holding(GPU, 2), 1, f"1 Insufficient {GPU}", False),
        (holding("port 80/TCP"), holding("port 80/TCP"), 0, "didn't have free ports", True),
        (holding("port 80/TCP"), holding("port 80/TCP"), 0, "1 Insufficient memory", False),
        (holding("port 80/TCP"), holding("port 81/TCP"), 0, "didn't have free ports", False),
        (holding("claim a"), holding("claim b"), 0, "1 cannot allocate all claims", True),
        (holding("claim a"), holding("claim a"), 0, "", False),
    ],
)
def test_batch_runs_on_only_if_it_is_what_keeps_priority_work_out(
    held, wanted, allocatable, refusal, blocks
):
    waiter = priority("waiter", refusal=refusal, **wanted, **UNSCHEDULABLE if refusal else WAITING)
    on = node(allocatable_counts={GPU: allocatable})
    rig = Rig(batch("job", memory="6Gi", **held), priority("urgent", memory="6Gi"), waiter, on=on)
    assert rig.verdict("job") == ("none blocks-priority" if blocks else "pause memory-pool")
