"""What running priority work loses to batch work, and what batch gets of the rest."""

import time

import pytest

from tests.bench.measuring import ROUNDS, Samples, rates
from tests.lab.harness import pods
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import wait_paused, wait_throttled

WINDOW_S, WINDOWS_PER_ROUND = 4, 3
# The throttle grows back slowly by design.
SETTLE_S = 30
EVERY_CPU = resources("2", "64Mi")
LIMITS = {"Burstable": None, "Guaranteed": EVERY_CPU}
KEPT_SHARES = {"batch paused": 0.98, "batch throttled": 0.95}


@pytest.fixture(scope="module", autouse=True)
def swap(lab):
    lab.swap_on()


def spinning_batch():
    return pods.batch("batch", worker(threads=2, requests=resources("1", "64Mi")))


@pytest.fixture(scope="module", params=LIMITS)
def throughput(lab, request):
    """The idle box runs neither batch work nor the service."""
    steps = Samples(f"{request.param} priority pod, throughput", "steps/s")
    cpus = Samples(f"{request.param} priority pod, CPU", "CPUs")
    ns, batch_ns = lab.namespace(), lab.namespace()
    container = worker(threads=2, requests=EVERY_CPU, limits=LIMITS[request.param])

    def sample(setup):
        for _ in range(WINDOWS_PER_ROUND):
            ((steps_per_s, used),) = rates([urgent], WINDOW_S)
            steps[setup].append(steps_per_s)
            cpus[setup].append(used)

    for _ in range(ROUNDS):
        urgent = ns.submit(pods.priority("urgent", container)).wait_loaded()
        sample("idle box")
        ns.empty()

        lab.service.start()
        batch = batch_ns.submit(spinning_batch()).wait_loaded()
        urgent = ns.submit(pods.priority("urgent", container)).wait_loaded()
        for mode, setup, wait in [
            ("pause", "batch paused", wait_paused),
            ("throttle", "batch throttled", wait_throttled),
        ]:
            lab.api.patch(
                batch.path, {"metadata": {"annotations": {"k3sprio.io/on-priority": mode}}}
            )
            wait(batch)
            sample(setup)
        lab.end_pods()
        lab.service.stop()
        ns.empty()
        batch_ns.empty()

    steps.show()
    cpus.show()
    return steps


@pytest.mark.parametrize("setup", KEPT_SHARES)
def test_priority_keeps_its_throughput(throughput, setup):
    assert throughput.ratio(setup) >= KEPT_SHARES[setup]


def test_batch_gets_most_of_the_cpu_that_priority_leaves(lab, ns):
    cpus = Samples("Priority on one of two CPUs", "CPUs")
    lab.service.start()
    batch = ns.submit(spinning_batch()).wait_loaded()
    one_cpu = worker(threads=1, requests=resources("1", "64Mi"))
    urgent = ns.submit(pods.priority("urgent", one_cpu)).wait_loaded()
    time.sleep(SETTLE_S)

    for _ in range(ROUNDS * WINDOWS_PER_ROUND):
        for name, (_, used) in zip(
            ("priority", "batch"), rates([urgent, batch], WINDOW_S), strict=True
        ):
            cpus[name].append(used)

    cpus.show()
    assert cpus.median("batch") >= 0.8
