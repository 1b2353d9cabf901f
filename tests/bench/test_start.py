"""How soon a priority pod starts beside running batch work, and what the service costs."""

import time

import pytest

from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods
from tests.lab.harness.pods import worker
from tests.lab.scenarios import MOST_OF_THE_NODE, OVER_HALF_OF_RAM_MIB, wait_free

STARTS_PER_ROUND = 3
# The kubelet sees containers start and end only this often. A start that came straight after an
# end would always meet the same point of that period, so the starts are spread over it.
RELIST_S = 1
DELAYS_S = [RELIST_S * n / (ROUNDS * STARTS_PER_ROUND) for n in range(ROUNDS * STARTS_PER_ROUND)]


@pytest.fixture(scope="module")
def measured(lab):
    starts = Samples("Priority pod, creation to running", "s")
    resident = Samples("The service's resident memory", "MiB")
    lab.swap_on()
    ns = lab.namespace()

    def start_one(delay_s=0):
        time.sleep(delay_s)
        urgent, took_s = timed_start(ns, pods.priority("urgent", worker(requests=MOST_OF_THE_NODE)))
        urgent.delete()
        urgent.wait_gone()
        return took_s

    start_one()  # The emulator translates code on its first run.
    for number in range(ROUNDS):
        delays_s = DELAYS_S[number::ROUNDS]
        starts["idle box"] += map(start_one, delays_s)

        lab.service.start()
        spinning = worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, requests=MOST_OF_THE_NODE)
        batch = ns.submit(pods.batch("batch", spinning)).wait_loaded()
        for delay_s in delays_s:
            starts["k3sprio"].append(start_one(delay_s))
            wait_free(batch)
        resident["k3sprio"].append(lab.service.resident_mib())
        assert batch.restarts() == 0
        ns.empty()
        lab.service.stop()

    starts.show()
    resident.show()
    return starts, resident


def test_creation_to_running(measured):
    measured[0].judge("k3sprio", target=1.1, regression=2)


def test_the_service_stays_within_64_mib(measured):
    _, resident = measured
    assert max(resident["k3sprio"]) <= 64
