"""Real programs are swapped out for a priority pod, come back, and end with the right result.

K3SPRIO_LAB_RUNS says how often each test runs.
"""

import os
import time

import pytest

from tests.lab.harness import holds, pods, programs, wait_for
from tests.lab.harness.live import ProgramJob
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import REACTION_S

# With what the system holds, this leaves about an eighth of RAM.
MOST_OF_RAM_MIB = 1400
OVER_THREE_PROBES_S = 35
CALM_MILLIS = 100
each_run = pytest.mark.parametrize("run", range(int(os.environ.get("K3SPRIO_LAB_RUNS", "1"))))


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


def is_swapped_out(job):
    return job.swap_mib() > job.program.memory_mib / 2


def wait_until_calm(lab):
    """While the kubelet is busy the pool is small, and a Job would queue until ffmpeg ends."""

    def pool_is_whole():
        return lab.service.status()["pool"]["system"]["cpu_millis"] <= CALM_MILLIS

    wait_for(pool_is_whole, 120, "the node to be calm", poll_s=2)


def swap_out_and_back(lab, ns, chosen):
    wait_until_calm(lab)
    began, oom_kills = time.monotonic(), lab.oom_kills()

    def note(step):
        swapped = ", ".join(f"{job.program.name} {job.swap_mib():.0f} MiB" for job in jobs)
        print(f"{time.monotonic() - began:4.0f} s: {step}; in swap: {swapped}")

    jobs = [ProgramJob(ns, program) for program in chosen]
    identities = {job: job.wait_working().pod.identity() for job in jobs}
    note("working")

    container = worker(
        mib=MOST_OF_RAM_MIB, threads=1, requests=resources("1", f"{MOST_OF_RAM_MIB + 50}Mi")
    )
    urgent = ns.submit(pods.priority("urgent", container)).wait_loaded(timeout_s=180)
    note(f"priority filled its memory in {urgent.ask()['load_us'] / 1e6:.0f} s")
    for job in jobs:
        wait_for(lambda job=job: is_swapped_out(job), REACTION_S, f"{job.pod} to be swapped out")

    def all_wait_in_swap():
        assert {job: job.pod.identity() for job in jobs} == identities
        return all(map(is_swapped_out, jobs))

    holds(all_wait_in_swap, OVER_THREE_PROBES_S, "all are swapped out", poll_s=3)
    note("held")
    assert urgent.cgroup("../memory.swap.current") == "0"
    urgent.finish()

    for job in jobs:
        job.ask_to_finish()
    for job in jobs:
        assert job.wait_result() == job.program.undisturbed_result()
        assert job.pod.identity() == identities[job]
        assert job.pod.restarts() == 0
    print(f"{time.monotonic() - began:4.0f} s: all ended")
    assert lab.oom_kills() == oom_kills


@pytest.mark.core
@each_run
def test_a_jvm_with_a_hot_heap_and_default_probes(lab, ns, run):
    swap_out_and_back(lab, ns, [programs.JVM])


@each_run
def test_four_programs_at_once(lab, ns, run):
    swap_out_and_back(lab, ns, programs.ALL)
