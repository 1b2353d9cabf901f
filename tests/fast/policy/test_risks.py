"""A promise that cannot be kept is said before it matters."""

import pytest

from k3sprio.model.quantities import GIB
from k3sprio.model.snapshots import Swap
from k3sprio.model.workloads import Probe, Resource
from tests.fast.builders import FINISHED, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig

GPU = frozenset({"nvidia.com/gpu"})
KEEPS = {"cpu": 1, "requests": amounts(1)}


def warnings(rig, uid="job"):
    return [f"{why.reason}: {why.detail}" for why in rig[uid].warnings]


@pytest.mark.parametrize(
    ("fields", "on", "warning"),
    [
        (KEEPS, node(), "requests-kept: 1 CPU, since it has not been resized yet"),
        (KEEPS, node(peers=2), "requests-kept: 1 CPU, since the cluster has several nodes"),
        (
            {**KEEPS, "kept": {Resource.CPU: "a quota counts it"}},
            node(),
            "requests-kept: 1 CPU, since a quota counts it",
        ),
        ({"annotations": {"swap": "off"}}, node(), "no-swap: swap is turned off for it"),
        ({}, node(swap=Swap(zram_bytes=GIB)), "no-swap: the node has no usable swap"),
        ({"memory": "2Gi"}, node(swap="1Gi"), "no-swap: at most 1.0Gi of it can be swapped out"),
        (
            {"job_deadline_s": 36000, "annotations": {"keep-deadline": "true"}},
            node(),
            "deadline: keep-deadline is set, and activeDeadlineSeconds is 10h",
        ),
        (
            {"liveness": Probe(failure_threshold=1)},
            node(),
            "fragile-probe: raise its failureThreshold",
        ),
    ],
)
def test_each_risk_is_named_before_there_is_any_priority_work(fields, on, warning):
    assert warnings(Rig(batch("job", **fields), on=on)) == [warning]
    assert warnings(Rig(batch("job", **fields, **FINISHED), on=on)) == []


def test_a_pod_is_at_risk_once_it_outgrows_its_swap():
    rig = Rig(batch("job", cpu=1, memory="1Gi"), on=node(swap="2Gi"))
    assert warnings(rig) == []
    rig.usage["job"] = using(1, "3Gi")
    assert warnings(rig.wait()) == ["no-swap: at most 2.0Gi of it can be swapped out"]


def test_a_device_is_a_risk_only_if_priority_work_wants_it_too():
    rig = Rig(batch("job", exclusive=GPU), pod("web", exclusive=GPU))
    assert warnings(rig) == []
    rig.add(priority("urgent", exclusive=GPU))
    assert warnings(rig) == ["shared-device: default/urgent also wants nvidia.com/gpu"]


def test_a_bad_annotation_affects_only_its_own_pod():
    rig = Rig(pod("web", annotations={"swap": "lots"}), batch("job"), priority("urgent"))
    assert [why.reason for why in rig["web"].warnings] == ["bad-setting"]
    assert (warnings(rig), rig.verdict("job")) == ([], "throttle priority-running")


STORAGE = "ephemeral-storage"


@pytest.mark.parametrize(
    ("fields", "usage", "on", "warning"),
    [
        (
            {"counts": {STORAGE: 6 * GIB}},
            using(),
            node(allocatable_counts={STORAGE: 10 * GIB}),
            "requests-kept: 6.0Gi of ephemeral-storage, which a pause does not free",
        ),
        ({"counts": {STORAGE: GIB}}, using(), node(allocatable_counts={STORAGE: 99 * GIB}), None),
        (
            {"counts": {"hugepages-2Mi": GIB}},
            using(),
            node(allocatable_counts={"hugepages-2Mi": 2 * GIB}),
            "requests-kept: 1.0Gi of hugepages-2Mi, which a pause does not free",
        ),
        (
            {"exclusive": GPU},
            using(),
            node(allocatable_counts={"nvidia.com/gpu": 1}),
            "shared-device: a priority pod may preempt it for nvidia.com/gpu",
        ),
        ({"exclusive": GPU}, using(), node(allocatable_counts={"nvidia.com/gpu": 4}), None),
        (
            {"exclusive": frozenset({"port 80/TCP"})},
            using(),
            node(),
            "shared-device: a priority pod may preempt it for port 80/TCP",
        ),
        (
            {},
            using(),
            node(allocatable_counts={"pods": 1}),
            "pod-slots: 0 of 1 are free; raise the kubelet's maxPods",
        ),
        (
            {},
            using(0, "2Gi", unswappable_bytes=GIB),
            node(),
            "unswappable: 1.0Gi is locked, or in an emptyDir in memory",
        ),
        (
            {"unsized_tmpfs": True},
            using(),
            node(),
            "unswappable: give its emptyDir in memory a sizeLimit",
        ),
        ({}, using(), node(swap=Swap(GIB, unusable="swapoff runs")), "no-swap: swapoff runs"),
        (
            {"replaced_by_cronjob": "nightly", "annotations": {"keep-deadline": "true"}},
            using(),
            node(),
            "cronjob-replace: keep-deadline is set, and nightly has Replace",
        ),
        (
            {"liveness": Probe()},
            using(0, "100Mi"),
            node(),
            "probes-kept: recreate it, so that k3sprio can raise their failureThreshold",
        ),
        ({"liveness": Probe(10, 1, 1, raised=True)}, using(0, "100Mi"), node(), None),
        (
            {},
            using(),
            node(disk_available_percent=6),
            "disk-space: 6% is available; free some disk space",
        ),
    ],
)
def test_every_other_way_to_lose_a_pod_is_named_beforehand(fields, usage, on, warning):
    rig = Rig(batch("job", **fields), on=on, usage={"job": usage})
    assert warnings(rig) == ([warning] if warning else [])


def test_pods_that_each_fit_in_swap_are_at_risk_if_together_they_do_not():
    pods = [batch(name, memory="100Mi") for name in "abc"]
    rig = Rig(*pods, on=node(swap="600Mi"))
    assert [warnings(rig, name) for name in "abc"] == [[]] * 3
    rig.usage = dict.fromkeys("abc", using(0, "401Mi"))
    told = ["no-swap: batch work could need 1.2Gi of swap, and 600Mi is usable"]
    assert [warnings(rig.wait(), name) for name in "abc"] == [told] * 3
