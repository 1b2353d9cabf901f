"""Batch work uses what priority work leaves, gives it back, and blocks nobody while paused."""

import pytest

from tests.lab import blocking
from tests.lab.harness import holds, pods, programs, wait_for
from tests.lab.harness.live import ProgramJob
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import (
    REACTION_S,
    camera,
    large_batch,
    large_priority,
    sweeping_batch,
    wait_event,
    wait_paused,
)

REQUEST_MIB = 1400


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


def test_a_loan_is_taken_back_at_full_speed_and_nobody_is_killed(lab, ns):
    oom_kills = lab.oom_kills()
    lender = ns.submit(camera(REQUEST_MIB)).wait_loaded()
    jvm = ProgramJob(ns, programs.JVM).wait_working()
    writer = ns.submit(sweeping_batch("writing", 500)).wait_loaded()
    identities = {pod: pod.identity() for pod in (lender, jvm.pod, writer)}

    def both_borrow():
        return all(
            not pod.is_frozen() and pod.cgroup("../memory.high") != "max"
            for pod in (jvm.pod, writer)
        )

    wait_for(both_borrow, REACTION_S, "both to run inside a cap")
    holds(both_borrow, 10, "both run inside a cap")
    assert lab.service.status()["pool"]["lent"]["memory_bytes"] > 1100 * 2**20

    lender.ask(f"/burst/{REQUEST_MIB - 110}")
    wait_for(lambda: lender.ask(timeout_s=60)["bursts"], 180, "the whole request to be filled")
    assert writer.swap_mib() + jvm.swap_mib() > 500
    assert lender.cgroup("../memory.swap.current") == "0"

    assert {pod: pod.identity() for pod in identities} == identities
    lender.finish()
    writer.finish()
    jvm.ask_to_finish()
    assert jvm.wait_result() == programs.JVM.undisturbed_result()
    assert lab.oom_kills() == oom_kills


@pytest.mark.parametrize("case", blocking.CASES)
def test_priority_work_that_waits_for_a_paused_pod_gets_on(lab, ns, case):
    blocking.start_database(ns)
    holder = blocking.start_holder(ns, case)
    waiter = blocking.start_waiter(ns, case, holder)
    wait_paused(holder)
    wait_for(lambda: holder.swap_mib() > 100, REACTION_S, "the holder to be swapped out")

    print(f"{case}: waited {blocking.waited_s(waiter, REACTION_S):.1f} s")
    assert waiter.key in wait_event(holder, "may be waiting for it")
    assert holder.cgroup("../memory.high") != "max"
    assert holder.restarts() == 0


@pytest.mark.core
def test_a_small_job_overtakes_a_paused_one_which_says_when_it_runs(lab, ns):
    """The pool is all requested, but stock Kubernetes would have room after a preemption."""
    large = ns.submit(large_batch()).wait_loaded()
    frugal = worker(mib=20, threads=1, requests=resources("100m", "400Mi"))
    ns.submit(pods.batch("frugal", frugal)).wait_loaded()
    urgent = ns.submit(large_priority()).wait_loaded()
    wait_paused(large)
    small = worker(mib=20, threads=1, steps=500, requests=resources("100m", "50Mi"))
    ns.submit(pods.job(pods.batch("small", small))).wait_done()

    assert large.is_frozen()
    assert "or else runs in" in lab.service.cli(f"explain {large.key}").stdout
    urgent.finish()
    large.finish()


def test_with_little_swap_max_memory_opens_the_queue(lab, ns):
    lab.swap_off()
    lab.swap_on(300)
    lab.service.start()
    each = worker(mib=200, requests=resources("100m", "250Mi"))
    first, *others = [ns.submit(pods.batch(f"job-{number}", each)) for number in range(3)]
    first.wait_loaded()
    assert "priority.max-memory" in lab.service.explain(others[0])["message"]

    lab.service.start({"priority": {"max-memory": "800Mi"}})
    jobs = [first, *(pod.wait_loaded() for pod in others)]
    most = worker(mib=780, threads=1, requests=resources("1", "800Mi"))
    ns.submit(pods.priority("urgent", most)).wait_loaded().finish()
    for job in jobs:
        job.finish()
        assert job.restarts() == 0
