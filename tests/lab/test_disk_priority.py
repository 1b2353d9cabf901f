"""Batch work gets a tenth of a disk for as long as priority work uses that disk."""

import time

from tests.lab.harness import holds, pods, wait_for
from tests.lab.scenarios import REACTION_S, disk_writer, wait_throttled


def written_mib(pod, disk):
    (line,) = (each for each in pod.cgroup("../io.stat").splitlines() if each.startswith(disk))
    return int(line.split("wbytes=")[1].split()[0]) / 2**20


def test_the_cap_comes_and_goes_with_priority_work_on_the_disk(lab, ns):
    disk = lab.run("mountpoint -d /swap")
    lab.service.start()
    writer = ns.start(disk_writer("oflag=direct"))
    urgent = ns.submit(pods.on_the_slow_disk(pods.priority("urgent"))).wait_loaded()
    wait_throttled(writer)

    def is_capped():
        return disk in writer.cgroup("../io.max")

    def write_until_capped():
        wait_for(lambda: urgent.ask("/sync/25") and is_capped(), REACTION_S, "a cap on the writer")

    holds(lambda: not is_capped(), 5, "the disk is batch work's")
    write_until_capped()
    began_s, before_mib = time.monotonic(), written_mib(writer, disk)
    time.sleep(5)
    assert 2 < (written_mib(writer, disk) - before_mib) / (time.monotonic() - began_s) < 20
    wait_for(lambda: not is_capped(), 2 * REACTION_S, "the cap to go once the disk is idle")

    write_until_capped()
    lab.service.signal("KILL")
    wait_for(lambda: not is_capped(), REACTION_S, "the cap to go with the service")
    assert writer.restarts() == 0
