"""A priority pod arrives on a node whose RAM is over half batch work's: its start, and its filling.

Each priority pod has a new name, so that k3sprio has seen no earlier run of it.
"""

import time
from itertools import count

import pytest

from tests.bench.pairing import IDLE, OURS, Figure, alternate, report
from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.scenarios import (
    MOST_OF_THE_NODE,
    OVER_HALF_OF_RAM_MIB,
    copied_mib,
    start_forked_readers,
    sweeping_batch,
    wait_copied,
)

NAMES = (f"urgent-{number}" for number in count())
# The kubelet sees containers start and end only once a second. A start that came straight after an
# end would always meet the same point of that period, so the starts are spread over it.
DELAYS_S = 0, 0.5
CRASH_LOOP_S = 165
DISK = "the disk's time"
# What one window leaves behind must not slow the next: free memory in pieces has no huge pages.
COMPACT = "echo 1 >/proc/sys/vm/compact_memory"


@pytest.fixture(scope="module", autouse=True)
def warm(lab):
    """The emulator translates code on its first run."""
    lab.swap_on()
    ns = lab.namespace()
    fill_s(ns)
    ns.delete()


def windows(lab, manifest):
    """Yields each arm and its batch pod, which stays from one window of k3sprio's to the next."""
    ns, batch = lab.namespace(), None
    try:
        for arm in alternate(lab, (IDLE, OURS)):
            if arm == IDLE:
                ns.empty()
                batch = None
            lab.run(COMPACT)
            if arm == OURS and not batch:
                batch = ns.submit(manifest).wait_loaded()
            yield arm, batch
            assert not batch or (batch.phase(), batch.restarts()) == ("Running", 0)
    finally:
        ns.delete()


def wait_back(batch):
    """Until it runs with all its memory in RAM."""

    def is_back():
        return not batch.is_frozen() and batch.memory_mib() > OVER_HALF_OF_RAM_MIB - 20

    wait_for(is_back, 300, f"{batch} to be back in RAM", poll_s=1)


def start_s(ns):
    """From a pod's creation until the API server says that it runs."""
    began_s = time.monotonic()
    urgent = ns.start(pods.priority(next(NAMES), worker(requests=MOST_OF_THE_NODE)))
    took_s = time.monotonic() - began_s
    urgent.delete()
    urgent.wait_gone()
    return took_s


def fill_s(ns):
    """By the pod's own clock."""
    container = worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, requests=MOST_OF_THE_NODE)
    urgent = ns.submit(pods.priority(next(NAMES), container)).wait_loaded()
    took_s = urgent.ask(timeout_s=60)["load_us"] / 1e6
    urgent.delete()
    urgent.wait_gone()
    return took_s


def idle_fill_s(ns):
    """The faster of two. The idle node has slow fills too, which would flatter k3sprio."""
    return min(fill_s(ns), fill_s(ns))


def test_a_start(lab, ns):
    starts = Figure("A priority pod's start", "s")
    spinning = worker(mib=OVER_HALF_OF_RAM_MIB, threads=2, requests=MOST_OF_THE_NODE)
    for arm, batch in windows(lab, pods.batch("batch", spinning)):
        times_s = []
        for delay_s in DELAYS_S:
            if batch:
                wait_for(batch.ask, 300, "batch work to run")
            time.sleep(1 + delay_s)
            times_s.append(start_s(ns))
        starts.add(arm, *times_s)
    starts.compare(IDLE, at_most=1.15)


def test_filling_beside_a_writer(lab, ns):
    sudden = Figure("Filling beside a writer", "s")
    announced = Figure("Filling with notice", "s")
    resident = Figure("The service's memory at its peak", "MiB")
    for arm, batch in windows(lab, sweeping_batch("writing")):
        if arm == IDLE:
            announced.add(arm, idle_fill_s(ns))
            continue
        wait_back(batch)
        lacking_mib = OVER_HALF_OF_RAM_MIB - lab.available_mib()
        sudden.add(DISK, lacking_mib / lab.variant.swap_mib_per_s)
        sudden.add(arm, fill_s(ns))
        wait_back(batch)
        lab.service.report("reserve 1200Mi")
        announced.add(arm, fill_s(ns))
        resident.add(arm, lab.service.resident_mib(peak=True))
    announced.compare(IDLE, at_most=1.1)
    sudden.compare(DISK, at_most=1.2)
    resident.report(at_most=64)


def test_filling_beside_a_reader(lab, ns):
    fills = Figure("Filling beside a reader that is copied ahead", "s")
    written = Figure("Written to swap meanwhile", "MiB")
    for arm, batch in windows(lab, sweeping_batch("reading")):
        if arm == IDLE:
            fills.add(arm, idle_fill_s(ns))
            continue
        wait_back(batch)
        wait_copied(lab, batch)
        before_mib = lab.swapped_mib()[1]
        fills.add(arm, fill_s(ns))
        written.add(arm, lab.swapped_mib()[1] - before_mib)
    fills.compare(IDLE, at_most=1.2)
    written.report()


def test_filling_beside_forked_readers(lab, ns):
    fills = Figure("Filling beside three forked readers", "s")
    ready = Figure("Of their memory, counted as copied", "MiB")
    for arm in alternate(lab, (IDLE, OURS)):
        if arm == IDLE:
            fills.add(arm, idle_fill_s(ns))
            continue
        batch = start_forked_readers(ns)
        time.sleep(35)  # until the first pass of copying
        ready.add(arm, copied_mib(lab, batch))
        fills.add(DISK, (OVER_HALF_OF_RAM_MIB - lab.available_mib()) / lab.variant.swap_mib_per_s)
        fills.add(arm, fill_s(ns))
        ns.empty()
    fills.compare(IDLE)
    fills.compare(DISK, at_most=1.2)
    ready.report()


def test_batch_work_beside_a_crash_loop(lab, ns):
    """The priority pod fills its memory, works for a moment and fails."""
    lab.service.start()
    batch = ns.submit(sweeping_batch("reading")).wait_loaded()
    wait_copied(lab, batch)
    script = f"work -m{OVER_HALF_OF_RAM_MIB} -t1 -s2000; exit 1"
    crashing = worker(command=["sh", "-c", script], requests=MOST_OF_THE_NODE)
    urgent = ns.submit(pods.priority("crashing", crashing))
    cpu_s, (_, written_mib) = batch.cpu_seconds(), lab.swapped_mib()
    time.sleep(CRASH_LOOP_S)
    cpus = (batch.cpu_seconds() - cpu_s) / CRASH_LOOP_S
    report(f"Batch work beside {urgent.restarts() + 1} crashes", [cpus], "CPUs", at_least=0.6)
    report("Written to swap meanwhile", [lab.swapped_mib()[1] - written_mib], "MiB")
    assert (batch.phase(), batch.restarts()) == ("Running", 0)
    lab.service.withdraw()
