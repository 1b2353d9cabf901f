"""A priority pod's synced write of 25 MiB, beside batch work that writes as fast as it can."""

import time

from tests.bench.pairing import IDLE, OURS, STOCK, Figure, alternate
from tests.lab.harness import pods
from tests.lab.scenarios import disk_writer

WRITERS = {"direct": "oflag=direct", "buffered": "conv=fsync"}
WRITES, GAP_S = 15, 0.6


def synced_writes_s(pod):
    times_s = []
    for _ in range(WRITES):
        time.sleep(GAP_S)
        times_s.append(pod.ask("/sync/25", timeout_s=60)["sync_us"] / 1e6)
    return times_s


def test_a_synced_write(lab, ns):
    found = {kind: Figure(f"A synced write beside {kind} writes", "s") for kind in WRITERS}
    lab.swap_on()
    for arm in alternate(lab, (IDLE, STOCK, OURS)):
        for kind, flag in WRITERS.items():
            if arm != IDLE:
                ns.start(disk_writer(flag))
            urgent = ns.submit(pods.on_the_slow_disk(pods.priority("urgent"))).wait_loaded()
            # The first ones count too, although they come before any cap.
            found[kind].add(arm, *synced_writes_s(urgent))
            ns.empty()
            lab.run("rm -f /swap/batch /swap/synced")
    for figure in found.values():
        figure.compare(IDLE, STOCK)
        figure.compare(IDLE, at_most=1.2)
