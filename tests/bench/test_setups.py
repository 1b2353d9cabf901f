"""One story under four set-ups: two Jobs are half done when a large priority pod arrives.

One Job computes on every CPU. The other holds over half of the RAM, and reads all of it at its
end. The priority pod loads as much, computes on every CPU, and ends. On the idle box
the three run one after the other. A Job may try again if its pod is deleted.
"""

import time
from types import SimpleNamespace

import pytest

from tests.bench.chart import draw
from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.harness.settings import REPO
from tests.lab.scenarios import MOST_OF_THE_NODE, OVER_HALF_OF_RAM_MIB

IDLE, PREEMPTING, WAITING, OURS = SETUPS = "idle box", "stock", "stock, Never", "k3sprio"
STEPS_PER_THREAD, PRIORITY_STEPS = 25000, 35000
JOBS = {
    "compute": worker(threads=2, steps=2 * STEPS_PER_THREAD, requests=resources("700m", "16Mi")),
    "memory": worker(
        mib=OVER_HALF_OF_RAM_MIB,
        threads=1,
        steps=STEPS_PER_THREAD,
        requests=resources("400m", "1200Mi"),
    ),
}
SERVER = worker(
    mib=OVER_HALF_OF_RAM_MIB, threads=2, steps=PRIORITY_STEPS, requests=MOST_OF_THE_NODE
)
LONG_S = 600


def start_jobs(ns, setup):
    started = {}
    for name, container in JOBS.items():
        started[name] = ns.submit(pods.job(pods.batch(name, container), backoffLimit=1))
        if setup == IDLE:
            started[name].wait_done(LONG_S)
    if setup != IDLE:
        memory = started["memory"].wait_loaded()
        wait_for(lambda: memory.ask()["steps"] >= STEPS_PER_THREAD / 2, LONG_S, "half the work")
    return started.values()


def play(lab, setup, found):
    ns, began = lab.namespace(), time.monotonic()
    batch = start_jobs(ns, setup)

    priority_class = pods.NEVER_CLASS if setup == WAITING else pods.URGENT_CLASS
    manifest = pods.priority("urgent", SERVER, priority_class=priority_class)
    urgent, start_s = timed_start(ns, manifest)
    urgent.wait_done(LONG_S)
    lab.kubectl("wait", "-n", ns.name, "jobs", "--all", "--for=condition=Complete", "--timeout=10m")

    found.total[setup].append(time.monotonic() - began)
    found.start[setup].append(start_s)
    for pod in batch:
        if pod.get() is None or pod.phase() != "Succeeded":
            found.lost[setup] += 1
        else:
            pod.wait_done()  # for its checksum
    ns.delete()


@pytest.fixture(scope="module")
def found(lab):
    charts = {
        "start": Samples("Priority pod, creation to running", "s"),
        "total": Samples("All three, start to finish", "s"),
    }
    found = SimpleNamespace(**charts, lost=dict.fromkeys(SETUPS, 0))
    lab.swap_on()
    lab.api.ensure(pods.priority_class(pods.NEVER_CLASS, preemptionPolicy="Never"))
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
    assert [setup for setup in SETUPS if found.lost[setup]] == [PREEMPTING]


def test_creation_to_running(found):
    found.start.judge(OURS, target=1.1, regression=3)


def test_the_whole_takes_little_longer_than_on_the_idle_box(found):
    found.total.judge(OURS, target=1.15, regression=1.8)
