"""The kernel's ways to shield a synced write from batch work. k3sprio itself does not run."""

import pytest

from tests.bench.measuring import Samples
from tests.bench.pairing import IDLE, report
from tests.bench.test_disk import WRITERS, synced_writes_s
from tests.lab.harness import pods
from tests.lab.scenarios import disk_writer

IO_COST = "echo $disk enable=1 %s >/sys/fs/cgroup/io.cost.qos; echo 1 >io.weight"
TARGET_25_MS = "ctrl=user rpct=95 rlat=25000 wpct=95 wlat=25000 min=1 max=150"
# Each runs in the batch pod's cgroup. A weight of 1 is the lowest, and other pods have 100.
CONTROLS = {
    "no control": "",
    "io.cost": IO_COST % "ctrl=auto",
    "io.cost, 25 ms": IO_COST % TARGET_25_MS,
    "BFQ": "modprobe bfq; echo bfq >$queue/scheduler; echo 1 >io.bfq.weight",
    "io.max": f"echo $disk wbps={10 * 2**20} >io.max",
}
PRELUDE = "set -e; disk=$(</sys/block/vdb/dev) queue=/sys/block/vdb/queue; "
UNDO = "echo $disk enable=0 >/sys/fs/cgroup/io.cost.qos; echo none >$queue/scheduler"


@pytest.mark.parametrize("kind", WRITERS)
def test_io_max_shields_a_synced_write(lab, ns, kind):
    found = Samples(f"A synced write beside {kind} writes", "s")
    urgent = ns.submit(pods.on_the_slow_disk(pods.priority("urgent"))).wait_loaded()

    lab.spoil()  # io.cost stays attached to a disk until the next boot
    lab.run(PRELUDE + UNDO)
    found[IDLE] = synced_writes_s(urgent)
    for name, commands in CONTROLS.items():
        writer = ns.start(disk_writer(WRITERS[kind]))
        # A weight counts only among siblings.
        assert writer.cgroup_path().split("/")[:-2] == urgent.cgroup_path().split("/")[:-2]
        lab.run(f"{PRELUDE}cd {writer.cgroup_path()}/..; {commands}")
        found[name] = synced_writes_s(urgent)
        writer.delete()
        writer.wait_gone()
        lab.run(f"{PRELUDE}{UNDO}; rm /swap/batch")
    found.show()
    ratios = [time_s / found.median(IDLE) for time_s in found["io.max"]]
    report(f"{found.title}, io.max against the idle node", ratios, "times", at_most=1.2)
