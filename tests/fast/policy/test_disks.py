"""Batch work's cap on a disk that priority work uses."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import DiskTraffic, Swap
from k3sprio.model.workloads import Probe
from tests.fast.builders import WAITING, batch, node, priority, using
from tests.fast.policy.rig import Rig

BUSY, LIGHT = DiskTraffic(400 * MIB, 400), DiskTraffic(MIB, 10)


def sharing(*others, job=None, urgent=LIGHT, on=None, **more):
    usage = {
        "job": using(1, "1Gi", disks={"8:0": BUSY, "8:16": BUSY}),
        "urgent": using(1, "1Gi", disks={"8:0": urgent}),
    }
    on = replace(on or node(), disks={"8:0": BUSY, "8:16": BUSY})
    return Rig(job or batch("job"), priority("urgent"), *others, on=on, usage=usage, **more)


def caps_mib(rig, uid="job"):
    return {disk: cap / MIB for disk, cap in rig[uid].disk_caps_bytes_per_s.items()}


def test_batch_gets_a_tenth_of_that_disk_alone_and_priority_all_of_it():
    rig = sharing()
    assert (caps_mib(rig), caps_mib(rig, "urgent")) == ({"8:0": 40}, {})


def test_those_that_use_the_disk_share_the_tenth():
    rig = sharing(batch("other"), batch("quiet"))
    rig.usage["other"] = using(1, "1Gi", disks={"8:0": LIGHT})
    assert [caps_mib(rig.wait(), uid) for uid in ("job", "other")] == [{"8:0": 20}] * 2


def test_the_cap_does_not_follow_the_traffic_down_and_goes_once_priority_leaves_the_disk():
    rig = sharing()
    rig.usage["urgent"], rig.node = using(1, "1Gi"), replace(rig.node, disks={"8:0": LIGHT})
    assert caps_mib(rig.wait(29)) == {"8:0": 40}
    assert caps_mib(rig.wait(2)) == {}


@pytest.mark.parametrize(
    "rig",
    [
        lambda: sharing(urgent=DiskTraffic(4096, 1)),
        lambda: sharing(priority("next", **WAITING)),
        lambda: sharing(on=node(swap=Swap(16 * GIB, out_bytes_per_s=MIB))),
        lambda: sharing(job=batch("job", liveness=Probe())),
        lambda: sharing(job=batch("job", deleting=True)),
        lambda: sharing(settings="batch: {disk-bytes-per-second: 20Mi}"),
        lambda: sharing().remove("urgent"),
    ],
    ids=[
        "a trickle",
        "a start",
        "swapping",
        "kept probe",
        "deleted",
        "fixed cap",
        "priority ended",
    ],
)
def test_when_there_is_no_cap(rig):
    assert caps_mib(rig()) == {}
