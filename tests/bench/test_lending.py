"""What batch work gets beside priority work that leaves most of the box, and what that costs it.

Each is measured with stock Kubernetes, the first release and the current code, at their defaults.
"""

import time
from contextlib import contextmanager
from functools import partial
from itertools import count
from types import SimpleNamespace

import pytest

from tests.bench.measuring import ROUNDS, Samples, count_cpus, rates
from tests.lab import blocking
from tests.lab.harness import pods
from tests.lab.harness.pods import resources, worker
from tests.lab.harness.service import FIRST_RELEASE
from tests.lab.scenarios import camera

ALONE, STOCK, OURS = "alone", "stock", "k3sprio"
WINDOW_S, SETTLE_S = 10, 20
WAKING_S, AWAKE_S, WAKINGS = 2, 3, 3
LEAD_IN_S, STREAM_S, JOB_EVERY_S = 12, 40, 4
GIVE_UP_S = 30
NAMES = (f"tiny-{number}" for number in count())


@contextmanager
def running(lab, setup):
    if setup == FIRST_RELEASE:
        with lab.service.first_release():
            lab.service.start()
            yield
    else:
        if setup == OURS:
            lab.service.start()
        yield
        lab.service.remove_traces()


def spinning_batch(request="1000Mi"):
    return pods.batch("batch", worker(mib=100, threads=2, requests=resources("500m", request)))


def speed(pod, duration_s):
    """Steps a second. A pod that does not answer is paused, or was preempted."""
    if pod.get() is None or pod.is_frozen():
        return 0
    return rates([pod], duration_s)[0][0]


def wake(lender, samples, setup):
    for _ in range(WAKINGS):
        lender.ask("/threads/2")
        time.sleep(WAKING_S)
        samples[setup].append(speed(lender, AWAKE_S))
        lender.ask("/threads/0")
        time.sleep(WINDOW_S)  # for batch work to take the CPUs again


def beside_a_camera(ns, found, setup):
    batch = ns.submit(spinning_batch()).wait_loaded()
    found.idle[ALONE].append(speed(batch, WINDOW_S))
    lender = ns.submit(camera()).wait_loaded()
    time.sleep(SETTLE_S)
    found.idle[setup].append(speed(batch, WINDOW_S))
    if setup == OURS:
        wake(lender, found.awake, setup)
        batch.delete()
        batch.wait_gone()
        wake(lender, found.awake, ALONE)
    ns.empty()


def stream(ns, read_cpu_s):
    """How fast each of those counts of CPU seconds rises, once the stream is under way."""

    def submit_for(duration_s):
        for _ in range(duration_s // JOB_EVERY_S):
            tiny = worker(threads=1, steps=200, requests=resources("50m", "16Mi"))
            ns.create(pods.job(pods.priority(next(NAMES), tiny)))
            time.sleep(JOB_EVERY_S)

    submit_for(LEAD_IN_S)
    cpus = count_cpus(read_cpu_s)
    submit_for(STREAM_S)
    return cpus()


def beside_a_stream(lab, ns, found, setup):
    readers = {"idle": lab.idle_cpu_s}
    if setup != ALONE:
        readers["batch"] = ns.submit(spinning_batch("200Mi")).wait_loaded().cpu_seconds
    if setup in (FIRST_RELEASE, OURS):
        readers["the service"] = lab.service.cpu_s
    cpus = stream(ns, readers)
    print(f"\n{setup}, in CPUs:", {name: round(each, 2) for name, each in cpus.items()})
    found.stream[setup].append(cpus.get("batch", cpus["idle"]))
    found.ended[setup].append(sum(pod.phase() == "Succeeded" for pod in ns.pods()))
    ns.empty()


def blocked(ns, found, setup):
    """Stock Kubernetes does not run the two together."""
    for case in blocking.CASES if setup == OURS else ["file lock"]:
        blocking.start_database(ns)
        waiter = blocking.start_waiter(ns, case, blocking.start_holder(ns, case))
        try:
            waited_s = blocking.waited_s(waiter, GIVE_UP_S)
        except AssertionError:
            print(f"\n{setup}, {case}: still blocked after {GIVE_UP_S} s")
            waited_s = GIVE_UP_S
        found.blocked[f"{setup}: {case}"].append(waited_s)
        ns.empty()


def measure(lab, play, setups, **samples):
    found, ns = SimpleNamespace(**samples), lab.namespace()
    for _ in range(ROUNDS):
        for setup in setups:
            with running(lab, setup):
                play(ns, found, setup)
    for each in samples.values():
        each.show()
    return found


@pytest.fixture(scope="module", autouse=True)
def swap(lab):
    lab.swap_on()


@pytest.fixture(scope="module")
def lent(lab):
    idle = Samples("Batch work beside an idle priority pod", "steps/s")
    awake = Samples(f"That pod, from {WAKING_S} s after it wakes", "steps/s")
    return measure(lab, beside_a_camera, (STOCK, FIRST_RELEASE, OURS), idle=idle, awake=awake)


@pytest.fixture(scope="module")
def waits(lab):
    waited = Samples("Priority work waiting for a paused holder", "s")
    waited["its own time and 10 s"].append(blocking.OWN_S + 10)
    return measure(lab, blocked, (FIRST_RELEASE, OURS), blocked=waited).blocked


def test_batch_keeps_its_speed_beside_idle_priority_work(lent):
    lent.idle.judge(OURS, target=0.9, regression=0.6)


def test_priority_work_has_its_speed_soon_after_it_wakes(lent):
    lent.awake.judge(OURS, target=0.95, regression=0.75, baseline=ALONE)


def test_batch_gets_the_cpu_that_a_stream_of_small_jobs_leaves(lab):
    """Alone, the figure is what the stream leaves idle."""
    cpus = Samples(f"Batch work beside a tiny priority Job every {JOB_EVERY_S} s", "CPUs")
    ended = Samples("Those Jobs that had ended when the stream did", "Jobs")
    setups = ALONE, STOCK, FIRST_RELEASE, OURS
    measure(lab, partial(beside_a_stream, lab), setups, stream=cpus, ended=ended)
    assert cpus.median(ALONE) > 0.2, "This host is too slow: the stream alone fills the node."
    cpus.judge(OURS, target=0.8, regression=0.2)


@pytest.mark.parametrize("case", blocking.CASES)
def test_a_paused_holder_blocks_priority_work_for_seconds(waits, case):
    waits.judge(f"{OURS}: {case}", target=1, regression=2)
