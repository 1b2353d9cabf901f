"""What running priority work loses to batch work, and what batch gets of the rest.

The targets are held against work done. The emulator's speed wanders from one minute to the next,
so the CPU time that the pod gets is shown beside it, with what the service and batch work take.
"""

import time
from types import SimpleNamespace

import pytest

from tests.bench.measuring import ROUNDS, Samples, count_cpus, rates
from tests.lab.harness import pods
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import wait_paused, wait_throttled

# So that a pod can request both CPUs.
pytestmark = pytest.mark.variant(reserved_cpu_millis=0)

WINDOW_S = 10
SETTLE_S = 8  # the throttle grows back slowly by design
EVERY_CPU = resources("2", "64Mi")
LIMITS = {"Burstable": None, "Guaranteed": EVERY_CPU}
IDLE = "idle box"
KEPT_SHARES = {"batch paused": 0.98, "batch throttled": 0.95}
MODES = {"batch paused": ("pause", wait_paused), "batch throttled": ("throttle", wait_throttled)}


@pytest.fixture(scope="module", autouse=True)
def swap(lab):
    lab.swap_on()


def spinning_batch():
    return pods.batch("batch", worker(threads=2, requests=resources("1", "64Mi")))


def start_saturating(ns, qos):
    container = worker(threads=2, requests=EVERY_CPU, limits=LIMITS[qos])
    return ns.submit(pods.priority("urgent", container)).wait_loaded()


def sample(found, setup, urgent, **read_cpu_s):
    others = count_cpus(read_cpu_s)
    ((steps_per_s, cpus),) = rates([urgent], WINDOW_S)
    for name, used in others().items():
        found.others[f"{setup}: {name}"].append(used)
    found.steps[setup].append(steps_per_s)
    found.cpus[setup].append(cpus)


@pytest.fixture(scope="module")
def throughput(lab):
    """The idle box runs neither batch work nor the service."""
    found = {
        qos: SimpleNamespace(
            steps=Samples(f"{qos} priority pod, throughput", "steps/s"),
            cpus=Samples(f"{qos} priority pod, CPU", "CPUs"),
            others=Samples(f"Beside the {qos} pod, CPU", "CPUs"),
        )
        for qos in LIMITS
    }
    ns, batch_ns = lab.namespace(), lab.namespace()
    for _ in range(ROUNDS):
        for qos in LIMITS:
            sample(found[qos], IDLE, start_saturating(ns, qos))
            ns.empty()

        lab.service.start()
        batch = batch_ns.submit(spinning_batch()).wait_loaded()
        readers = {"service": lab.service.cpu_s, "batch": batch.cpu_seconds}
        for qos in LIMITS:
            urgent = start_saturating(ns, qos)
            for setup, (mode, wait) in MODES.items():
                annotations = {"k3sprio.io/on-priority": mode}
                lab.api.patch(batch.path, {"metadata": {"annotations": annotations}})
                wait(batch)
                sample(found[qos], setup, urgent, **readers)
            ns.empty()
        batch_ns.empty()
        lab.service.stop()

    for measures in found.values():
        for samples in vars(measures).values():
            samples.show()
    return found


@pytest.mark.parametrize("qos", LIMITS)
@pytest.mark.parametrize("setup", KEPT_SHARES)
def test_priority_keeps_its_throughput(throughput, qos, setup):
    throughput[qos].steps.judge(setup, target=KEPT_SHARES[setup], regression=0.75)


def test_batch_gets_most_of_the_cpu_that_priority_leaves(lab, ns):
    steps = Samples("Priority on one of two CPUs, and batch beside it", "steps/s")
    lab.service.start()
    batch = ns.submit(spinning_batch()).wait_loaded()
    one_cpu = worker(threads=1, requests=resources("1", "64Mi"))
    urgent = ns.submit(pods.priority("urgent", one_cpu)).wait_loaded()

    for _ in range(ROUNDS):
        time.sleep(SETTLE_S)
        (urgent_steps_per_s, _), (batch_steps_per_s, _) = rates([urgent, batch], WINDOW_S)
        steps["priority"].append(urgent_steps_per_s)
        steps["batch"].append(batch_steps_per_s)

    steps.show()
    steps.judge("batch", target=0.8, regression=0.4)
