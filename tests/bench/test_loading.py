"""A priority pod that needs batch work's memory, beside an idle box, stock and the first release.

Both pods hold over half of the RAM. The priority pod fills it at full speed and then serves
requests with both CPUs busy. The settings are the defaults, and the swap disk has its speed limit.
Each priority pod has a new name, so that k3sprio knows nothing of it beforehand.
"""

import json
import statistics
import time
from itertools import count
from types import SimpleNamespace

import pytest

from tests.bench.chart import draw
from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods, wait_for
from tests.lab.harness.service import FIRST_RELEASE
from tests.lab.harness.settings import REPO
from tests.lab.scenarios import (
    MOST_OF_THE_NODE,
    OVER_HALF_OF_RAM_MIB,
    sweeping_batch,
    wait_copied,
)

IDLE, FASTEST_IDLE, STOCK = "idle box", "idle box, fastest", "stock"
OLD_READING, OLD_WRITING = (f"{FIRST_RELEASE}: {access}" for access in ("reading", "writing"))
READING, AGAIN, WRITING, NOTICE = "reading", "reading, again", "writing", "writing, notice"
READING_BARE, WRITING_BARE = "reading, no requests", "writing, no requests"
SERVING_S, REQUEST_GAP_S, SETTLE_S = 8, 0.01, 5
NAMES = (f"urgent-{number}" for number in count())
# Prints the time and the sectors that the swap disk has read: at the thaw, and once a cgroup's
# memory is back. Pages are charged as they are asked for, so it waits for the reads to end.
AWAIT_RETURN = """
now() { read -r s _ </proc/uptime; read -r _ _ sectors _ </sys/block/vdb/stat; echo $s $sectors; }
reads() { read -r count _ </sys/block/vdb/inflight; [ $count != 0 ]; }
until [ $(<%(cgroup)s/cgroup.freeze) = 0 ]; do sleep 0.1; done; now
while [ $(<%(cgroup)s/memory.current) -lt %(size_bytes)d ] || reads; do sleep 0.2; done; now
"""
# What one setup leaves behind must not slow the next: free memory in pieces has no huge pages.
COMPACT = "echo 1 >/proc/sys/vm/compact_memory"


def serve(lab, pod):
    """The 99th percentile of its latency, and its steps per second, from the end of loading."""
    address, latencies_ms, answers = pod.get()["status"]["podIP"], [], []
    while not answers or answers[-1]["clock_us"] - answers[0]["clock_us"] < SERVING_S * 1e6:
        began_s = time.monotonic()
        answer = json.loads(lab.api.fetch(address, pods.PORT, "/", timeout_s=60))
        if answer["load_us"] >= 0:
            answers.append(answer)
            latencies_ms.append((time.monotonic() - began_s) * 1000)
        time.sleep(REQUEST_GAP_S if answers else 0.1)
    steps, clock_us = (answers[-1][key] - answers[0][key] for key in ("steps", "clock_us"))
    return statistics.quantiles(latencies_ms, n=100)[-1], steps * 1e6 / clock_us


def play(lab, ns, found, setup, batch=None):
    """One priority pod's life. `batch` is the pod that must get its memory back afterwards."""
    requests = None if setup in (READING_BARE, WRITING_BARE) else MOST_OF_THE_NODE
    container = pods.worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, requests=requests)
    disk_mib_per_s = lab.variant.swap_mib_per_s
    time.sleep(SETTLE_S)
    short_mib, before_mib = OVER_HALF_OF_RAM_MIB - lab.available_mib(), lab.swapped_mib()[1]
    if setup == NOTICE:
        lab.service.report("reserve 1200Mi")

    urgent, start_s = timed_start(ns, pods.priority(next(NAMES), container))
    wait_for(lambda: urgent.ask(timeout_s=60), 120, "an answer", poll_s=0.05)
    p99_ms, steps_per_s = serve(lab, urgent)

    found.start[setup].append(start_s)
    found.fill[setup].append(urgent.ask()["load_us"] / 1e6)
    found.speed[setup].append(steps_per_s)
    found.p99[setup].append(p99_ms)
    urgent.delete()
    if batch:
        found.written[setup].append(lab.swapped_mib()[1] - before_mib)
        size_bytes = (OVER_HALF_OF_RAM_MIB - 20) * 2**20
        script = AWAIT_RETURN % {"cgroup": batch.cgroup_path(), "size_bytes": size_bytes}
        thawed_s, before, back_s, after = map(float, lab.run(script, timeout_s=600).split())
        found.back[setup].append((after - before) / 2048 / (back_s - thawed_s))
        assert batch.restarts() == 0
    if setup == WRITING:
        found.disk["the disk's need"].append(short_mib / disk_mib_per_s)
        found.disk[setup].append(found.fill[setup][-1])
    urgent.wait_gone()


def play_round(lab, ns, found):
    def beside(access, *setups, copied=False):
        lab.run(COMPACT)
        batch = ns.submit(sweeping_batch(access)).wait_loaded()
        for setup in setups:
            if copied:
                wait_copied(lab, batch)
            play(lab, ns, found, setup, None if setup == STOCK else batch)
        assert (batch.get() is None) == (STOCK in setups)
        ns.empty()

    lab.run(COMPACT)
    play(lab, ns, found, IDLE)
    beside("writing", STOCK)
    with lab.service.first_release():
        lab.service.start()
        beside("reading", OLD_READING)
        beside("writing", OLD_WRITING)
    lab.run(COMPACT)
    play(lab, ns, found, IDLE)
    lab.service.start()
    beside("reading", READING, AGAIN, READING_BARE, copied=True)
    beside("writing", WRITING, WRITING_BARE, NOTICE)
    found.resident_mib.append(lab.service.resident_mib())
    lab.service.remove_traces()


@pytest.fixture(scope="module")
def found(lab):
    charts = {
        "fill": Samples(f"Filling {OVER_HALF_OF_RAM_MIB} MiB", "s"),
        "start": Samples("Creation to running", "s"),
        "speed": Samples("Throughput after loading", "steps/s"),
        "p99": Samples("99th percentile of latency after loading", "ms"),
    }
    others = {
        "disk": Samples("Filling, against the time to write what RAM lacks", "s"),
        "written": Samples("Written to swap meanwhile", "MiB"),
        "back": Samples("Batch work's way back", "MiB/s"),
    }
    found = SimpleNamespace(**charts, **others, resident_mib=[])
    found.written["batch work's size"].append(OVER_HALF_OF_RAM_MIB)
    found.back["the disk's speed"].append(lab.variant.swap_mib_per_s)
    lab.swap_on()
    ns = lab.namespace()
    play(lab, ns, found, IDLE)  # The emulator translates code on its first run.
    for samples in charts.values():
        samples.clear()
    try:
        for _ in range(ROUNDS):
            play_round(lab, ns, found)
    finally:  # A round takes minutes, so a run that breaks still shows what it has.
        for samples in filter(None, (charts | others).values()):
            samples.show()
    ours = found.fill.keys() - {IDLE, STOCK, OLD_READING, OLD_WRITING}
    draw(list(charts.values()), REPO / "docs/loading.svg", ours)
    # The idle box has slow runs too, and a median that includes them would flatter k3sprio.
    for samples in (found.fill, found.start):
        samples[FASTEST_IDLE].append(min(samples[IDLE]))
    return found


@pytest.mark.parametrize(
    ("measure", "setup", "target", "regression"),
    [
        ("fill", NOTICE, 1.1, 5),
        ("fill", READING, 1.25, 5),
        ("disk", WRITING, 1.15, 2),
        *(("start", setup, 1.1, 3) for setup in (NOTICE, READING, WRITING)),
        *(("p99", setup, 1.1, 3) for setup in (NOTICE, READING, WRITING)),
    ],
)
def test_at_most(found, measure, setup, target, regression):
    samples = getattr(found, measure)
    samples.judge(setup, target, regression, FASTEST_IDLE if FASTEST_IDLE in samples else None)


@pytest.mark.parametrize(
    ("measure", "setup", "target", "regression"),
    [
        *(("speed", setup, 0.98, 0.5) for setup in (NOTICE, READING, WRITING)),
        *(("back", setup, 0.9, 0.65) for setup in (READING, WRITING)),
    ],
)
def test_at_least(found, measure, setup, target, regression):
    getattr(found, measure).judge(setup, target, regression)


@pytest.mark.parametrize(("bare", "usual"), [(READING_BARE, READING), (WRITING_BARE, WRITING)])
def test_a_pod_with_no_requests(found, bare, usual):
    found.fill.judge(bare, target=3, regression=8, baseline=usual)


def test_a_second_episode_writes_next_to_nothing(found):
    assert found.written.ratio(AGAIN) < 0.1


def test_the_service_stays_within_64_mib(found):
    print(f"\nThe service's resident memory: {max(found.resident_mib):.1f} MiB (target 64)")
    assert max(found.resident_mib) <= 64
