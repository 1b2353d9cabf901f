"""A priority pod's synced write of 25 MiB, beside batch work that writes as fast as it can."""

import time

import pytest

from tests.bench.measuring import ROUNDS, Samples
from tests.lab.harness import pods
from tests.lab.harness.service import FIRST_RELEASE
from tests.lab.scenarios import disk_writer

IDLE, STOCK, OURS = "idle box", "stock", "k3sprio"
WRITERS = {"direct": "oflag=direct", "buffered": "conv=fsync"}
WRITES, GAP_S = 15, 0.6


def synced_writes_s(pod):
    times_s = []
    for _ in range(WRITES):
        time.sleep(GAP_S)
        times_s.append(pod.ask("/sync/25", timeout_s=60)["sync_us"] / 1e6)
    return times_s


@pytest.fixture(scope="module")
def measured(lab):
    found = {kind: Samples(f"A synced write beside {kind} writes", "s") for kind in WRITERS}
    ns = lab.namespace()

    def sample(setup):
        for kind, flag in WRITERS.items():
            if setup != IDLE:
                ns.start(disk_writer(flag))
            urgent = ns.submit(pods.on_the_slow_disk(pods.priority("urgent"))).wait_loaded()
            # The first ones count too, although they come before any cap.
            found[kind][setup] += synced_writes_s(urgent)
            ns.empty()
            lab.run("rm -f /swap/batch /swap/synced")

    lab.swap_on()
    for _ in range(ROUNDS):
        sample(IDLE)
        sample(STOCK)
        with lab.service.first_release():
            lab.service.start()
            sample(FIRST_RELEASE)
        lab.service.start()
        sample(OURS)
        lab.service.remove_traces()
    for samples in found.values():
        samples.show()
    return found


@pytest.mark.parametrize("kind", WRITERS)
def test_a_synced_write(measured, kind):
    measured[kind].judge(OURS, target=1.2, regression=2.5)
