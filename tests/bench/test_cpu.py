"""What busy priority work loses to three spinning batch threads, and what idles between its bursts.

All the workers stay throughout, and are woken in turn. On the idle node the batch pod sleeps and
the service is stopped. CPU time is shown beside the work done, since it drifts less.
"""

import json
import time
from functools import partial

import pytest

from tests.bench.pairing import IDLE, OURS, Figure, alternate
from tests.lab.harness import api, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.harness.settings import NODE_ADDRESS

NODE_CPUS, BATCH_THREADS = 2, 3
SETTLE_S, MEASURED_S = 2, 4
BUSY_S, BURST_EVERY_S, BURSTS = 2, 7, 2
UNIT, UNIT_PORT = "lab-urgent.service", 8082
CONFIG = {"rules": [{"match": {"unit": UNIT}, "role": "priority"}]}
ONE_CPU = resources("1", "64Mi")
CONTAINERS = {
    "Burstable": worker(requests=resources("500m", "64Mi")),
    "Guaranteed": worker(requests=ONE_CPU, limits=ONE_CPU),
    "BestEffort": worker(),
}
# With more threads, the Guaranteed pod would wait for its own limit.
THREADS = {"Burstable pod": 2, "Guaranteed pod": 1, "BestEffort pod": 2, "host unit": 2}


def ask_unit(path="/", timeout_s=5):
    return json.loads(api.fetch(NODE_ADDRESS, UNIT_PORT, path, timeout_s))


@pytest.fixture
def workers(lab, ns):
    """How to call each kind of priority work."""
    submitted = {qos: ns.submit(pods.priority(qos.lower(), c)) for qos, c in CONTAINERS.items()}
    lab.run(f"systemd-run --collect --unit={UNIT} /opt/lab/work -p{UNIT_PORT}")
    try:
        wait_for(ask_unit, 30, UNIT)
        for qos, pod in submitted.items():
            assert pod.wait_loaded().get()["status"]["qosClass"] == qos
        yield {f"{qos} pod": pod.ask for qos, pod in submitted.items()} | {"host unit": ask_unit}
    finally:
        lab.run(f"systemctl stop {UNIT}")


def when_busy(ask, threads):
    """Its steps per second and its CPUs, by its own clock."""
    ask(f"/threads/{threads}", timeout_s=30)
    time.sleep(SETTLE_S)
    first = ask(timeout_s=30)
    time.sleep(MEASURED_S)
    last = ask("/threads/0", timeout_s=30)
    steps, cpu_us, clock_us = (last[key] - first[key] for key in ("steps", "cpu_us", "clock_us"))
    return steps * 1e6 / clock_us, cpu_us / clock_us


def idle_percent_in_a_burst(lab, ask):
    """From the start of one burst until the next is due."""
    idle_s, began_s = lab.idle_cpu_s(), time.monotonic()
    ask(f"/threads/{NODE_CPUS}", timeout_s=30)
    time.sleep(BUSY_S)
    ask("/threads/0", timeout_s=30)
    time.sleep(max(0, began_s + BURST_EVERY_S - time.monotonic()))
    return 100 * (lab.idle_cpu_s() - idle_s) / (time.monotonic() - began_s) / NODE_CPUS


def test_sharing_cpu(lab, ns, workers):
    work = {kind: Figure(f"A busy priority {kind}'s work", "steps/s") for kind in workers}
    cpus = {kind: Figure(f"A busy priority {kind}'s CPU time", "CPUs") for kind in workers}
    idle = {
        kind: Figure(f"CPU that idles beside a {kind}'s bursts", "%")
        for kind in ("Burstable pod", "BestEffort pod")
    }
    lab.swap_on()
    batch = None
    for arm in alternate(lab, (OURS, IDLE), config=CONFIG):
        spinning = worker(requests=resources("500m", "64Mi"))
        batch = batch or ns.submit(pods.batch("batch", spinning)).wait_loaded()
        threads = BATCH_THREADS if arm == OURS else 0
        wait_for(partial(batch.ask, f"/threads/{threads}"), 60, "batch work to answer")
        time.sleep(SETTLE_S)
        for kind, ask in workers.items():
            steps_per_s, used_cpus = when_busy(ask, THREADS[kind])
            work[kind].add(arm, steps_per_s)
            cpus[kind].add(arm, used_cpus)
        if arm == OURS:
            for kind, figure in idle.items():
                ask = workers[kind]
                time.sleep(2 * SETTLE_S)  # the cap for other work is not this pod's doing
                figure.add(arm, *(idle_percent_in_a_burst(lab, ask) for _ in range(BURSTS)))

    print()
    for kind in workers:
        work[kind].compare(IDLE, at_least=0.97)
        cpus[kind].compare(IDLE)
    for figure in idle.values():
        figure.report(at_most=5)
    assert batch.restarts() == 0
    batch.finish()
