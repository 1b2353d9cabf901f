"""One story under four set-ups: a large Job is half done when a large priority pod arrives.

The priority pod loads its memory, computes on every CPU while it serves requests, and ends. On the
idle box the two run one after the other. The Job may try again if its pod is deleted.
"""

import contextlib
import statistics
import time
from types import SimpleNamespace

import pytest

from tests.bench.chart import draw
from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.harness.settings import REPO
from tests.lab.scenarios import MOST_OF_THE_NODE, OVER_HALF_OF_RAM_MIB

IDLE, PREEMPTING, WAITING, OURS = SETUPS = "idle box", "stock", "stock, Never", "k3sprio"
BATCH_STEPS, PRIORITY_STEPS = 60000, 30000
REQUEST_GAP_S = 0.02
LONG_S = 600
NEVER_CLASS = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "lab-urgent-never"},
    "value": 1000,
    "preemptionPolicy": "Never",
}


def large(steps):
    return worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, steps=steps, requests=MOST_OF_THE_NODE)


def serve_until_done(lab, pod):
    """How long each request took, from now until the worker has ended."""
    address, latencies_ms = pod.get()["status"]["podIP"], []
    with contextlib.suppress(ConnectionError):
        while True:
            began = time.monotonic()
            lab.api.fetch(address, pods.PORT, "/", timeout_s=60)
            latencies_ms.append((time.monotonic() - began) * 1000)
            time.sleep(REQUEST_GAP_S)
    return latencies_ms


def play(lab, setup, found):
    ns, began = lab.namespace(), time.monotonic()
    batch = ns.submit(pods.job(pods.batch("batch", large(BATCH_STEPS)), backoffLimit=1))
    batch.wait_loaded()
    wait_for(lambda: batch.ask()["steps"] >= BATCH_STEPS / 2, LONG_S, "half of the batch work")
    if setup == IDLE:
        batch.wait_done(LONG_S)

    manifest = pods.priority("urgent", large(PRIORITY_STEPS))
    if setup == WAITING:
        manifest["spec"]["priorityClassName"] = NEVER_CLASS["metadata"]["name"]
    urgent, start_s = timed_start(ns, manifest)
    load_s = urgent.wait_loaded(LONG_S).ask()["load_us"] / 1e6
    latencies_ms = serve_until_done(lab, urgent)
    urgent.wait_done(LONG_S)
    lab.kubectl("wait", "-n", ns.name, "job/batch", "--for=condition=Complete", "--timeout=10m")

    found.total[setup].append(time.monotonic() - began)
    found.start[setup].append(start_s)
    found.load[setup].append(load_s)
    found.p99[setup].append(statistics.quantiles(latencies_ms, n=100)[-1])
    found.lost[setup] += batch.get() is None or batch.phase() != "Succeeded"
    ns.delete()


@pytest.fixture(scope="module")
def found(lab):
    charts = {
        "start": Samples("Priority pod, creation to running", "s"),
        "load": Samples(f"Priority pod, loading {OVER_HALF_OF_RAM_MIB} MiB", "s"),
        "p99": Samples("Priority pod, 99th percentile of request latency", "ms"),
        "total": Samples("Both, start to finish", "s"),
    }
    found = SimpleNamespace(**charts, lost=dict.fromkeys(SETUPS, 0))
    lab.swap_on()
    lab.api.ensure(NEVER_CLASS)
    for _ in range(ROUNDS):
        for setup in SETUPS:
            if setup == OURS:
                lab.service.start()
            play(lab, setup, found)
        lab.service.remove_traces()
    for samples in charts.values():
        samples.show()
    draw(list(charts.values()), REPO / "docs/figures.svg")
    print(f"\nBatch pods lost in {ROUNDS} rounds: {found.lost}")
    return found


def test_only_stock_preemption_loses_batch_work(found):
    assert found.lost == {IDLE: 0, PREEMPTING: ROUNDS, WAITING: 0, OURS: 0}


@pytest.mark.parametrize(
    ("measure", "target"), [("start", 1.1), ("load", 1.5), ("p99", 1.1), ("total", 1.15)]
)
def test_k3sprio_is_close_to_the_idle_box(found, measure, target):
    assert getattr(found, measure).ratio(OURS) <= target
