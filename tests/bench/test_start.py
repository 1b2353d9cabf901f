"""How soon a priority pod starts beside running batch work, and what the service costs."""

import pytest

from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods
from tests.lab.harness.pods import worker
from tests.lab.scenarios import MOST_OF_THE_NODE, OVER_HALF_OF_RAM_MIB, wait_free

STARTS_PER_ROUND = 3


@pytest.fixture(scope="module")
def measured(lab):
    starts = Samples("Priority pod, creation to running", "s")
    resident = Samples("The service's resident memory", "MiB")
    lab.swap_on()
    ns = lab.namespace()

    def start_one():
        urgent, took_s = timed_start(ns, pods.priority("urgent", worker(requests=MOST_OF_THE_NODE)))
        urgent.delete()
        urgent.wait_gone()
        return took_s

    start_one()  # The emulator translates code on its first run.
    for _ in range(ROUNDS):
        starts["idle box"] += [start_one() for _ in range(STARTS_PER_ROUND)]

        lab.service.start()
        spinning = worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, requests=MOST_OF_THE_NODE)
        batch = ns.submit(pods.batch("batch", spinning)).wait_loaded()
        for _ in range(STARTS_PER_ROUND):
            starts["k3sprio"].append(start_one())
            wait_free(batch)
        kib = lab.run(f"grep VmRSS /proc/{lab.service.pid()}/status").split()[1]
        resident["k3sprio"].append(int(kib) / 1024)
        assert batch.restarts() == 0
        ns.empty()
        lab.service.stop()

    starts.show()
    resident.show()
    return starts, resident


def test_priority_starts_within_a_quarter_more_than_on_an_idle_box(measured):
    starts, _ = measured
    assert starts.ratio("k3sprio") <= 1.25


def test_the_service_stays_within_64_mib(measured):
    _, resident = measured
    assert max(resident["k3sprio"]) <= 64
