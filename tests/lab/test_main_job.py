"""Batch holds most of the box, and a priority pod arrives that needs as much.

The tests follow one episode from start to end, so their order matters.
"""

from types import SimpleNamespace

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.scenarios import (
    FOUR_PROBES_S,
    MOST_OF_THE_NODE,
    OVER_HALF_OF_RAM_MIB,
    REACTION_S,
    in_order,
    large_batch,
    large_priority,
    our_events,
    stay_alive,
    wait_event,
    wait_free,
    wait_paused,
)

pytestmark = pytest.mark.core


@pytest.fixture(scope="module")
def during(lab):
    lab.swap_on()
    lab.service.start()
    ns, oom_kills = lab.namespace(), lab.oom_kills()
    batch = ns.submit(large_batch()).wait_loaded()
    identity = batch.identity()
    urgent = ns.submit(large_priority()).wait_loaded()
    return SimpleNamespace(batch=batch, urgent=urgent, identity=identity, oom_kills=oom_kills)


@pytest.fixture(scope="module")
def resumed(during):
    during.urgent.finish()
    wait_free(during.batch)
    return during


@pytest.fixture(scope="module")
def after(resumed):
    resumed.batch.finish()
    return resumed


def explained_pause(lab, pod):
    def look():
        explained = lab.service.explain(pod)
        return explained if explained["action"] == "pause" else None

    return wait_for(look, REACTION_S, f"{pod} to be shown as paused")


def test_batch_is_paused_and_swapped_out(during):
    wait_paused(during.batch)
    assert during.batch.swap_mib() > 400
    assert during.batch.cgroup("../cgroup.freeze") == "0"


def test_a_paused_pod_sleeps_through_its_liveness_probes(during):
    wait_paused(during.batch)
    cpu_s = during.batch.cpu_seconds()

    stay_alive({during.batch: during.identity}, FOUR_PROBES_S)

    assert during.batch.cpu_seconds() == cpu_s
    assert any("Liveness probe failed" in event["message"] for event in during.batch.events())


def test_priority_runs_entirely_in_ram(during):
    assert during.urgent.memory_mib() >= OVER_HALF_OF_RAM_MIB
    assert during.urgent.cgroup("../memory.swap.current") == "0"


def test_the_kernel_would_kill_batch_before_priority(lab, during):
    def score(pod):
        return int(lab.run(f"cat /proc/{pod.pid()}/oom_score"))

    assert score(during.batch) > score(during.urgent)


def test_status_shows_both_pods(lab, during):
    batch, urgent = explained_pause(lab, during.batch), lab.service.explain(during.urgent)
    assert (batch["role"], batch["state"]) == ("batch", "paused")
    assert batch["ledger"] == {"cpu_millis": 1000, "memory_bytes": 1200 * 2**20}
    assert (urgent["role"], urgent["action"], urgent["claims"]) == ("priority", "none", True)


def test_explain_says_that_not_ready_is_expected(lab, during):
    def says_so():
        done = lab.service.cli(f"explain {during.batch.key}")
        assert done.returncode == 0, done
        return "NotReady is expected" in done.stdout

    wait_for(says_so, REACTION_S, "explain to say so")


def test_kubectl_describe_shows_the_pause_and_its_cause(lab, during):
    wait_event(during.batch, "pause")
    described = lab.kubectl("describe", "pod", "-n", during.batch.namespace, during.batch.name)
    assert "pause" in described.partition("\nEvents:")[2].lower()
    assert any(during.urgent.name in text for text in our_events(during.batch))


def test_its_memory_is_read_back_before_it_asks(resumed):
    """Pages that it has not touched wait in the swap cache."""
    batch = resumed.batch
    while (had_mib := batch.memory_mib()) < OVER_HALF_OF_RAM_MIB - 10:
        more = f"more than {had_mib} MiB of its memory"  # however slow the box, it never stops
        wait_for(lambda had_mib=had_mib: batch.memory_mib() > had_mib + 4, REACTION_S, more)
    assert int(batch.cgroup("memory.stat").partition("swapcached ")[2].split()[0]) > 200 * 2**20


def test_batch_resumes_and_finishes_with_the_right_checksum(lab, after):
    assert after.batch.identity() == after.identity
    assert after.batch.restarts() == after.urgent.restarts() == 0
    assert lab.oom_kills() == after.oom_kills


def test_history_tells_the_story(lab, after):
    wait_event(after.batch, "resume")

    def story():
        rows = lab.service.history()
        ended = any(row["action"] == "finish" for row in rows)
        return rows if ended else None

    rows = wait_for(story, REACTION_S, "the batch pod's end in the history")
    steps = [(row["name"], row["action"]) for row in rows]
    assert in_order(
        [
            ("batch", "admit"),
            ("urgent", "priority-start"),
            ("batch", "pause"),
            ("urgent", "priority-end"),
            ("batch", "resume"),
            ("batch", "finish"),
        ],
        steps,
    ), steps
    assert in_order([("batch", "pause"), ("batch", "swap-out"), ("batch", "resume")], steps), steps
    pause = next(row for row in rows if row["action"] == "pause")
    assert pause["causes"] == [after.urgent.identity()[0]]
    assert all(row["reason"] for row in rows)


def test_in_the_other_order_batch_waits_and_then_runs(lab, ns, after):
    urgent = ns.start(large_priority("first"))
    batch = ns.submit(pods.batch("second", worker(threads=1, steps=500, requests=MOST_OF_THE_NODE)))

    wait_for(lambda: lab.service.explain(batch)["state"] == "queued", REACTION_S, "the queue")
    holds(batch.is_gated, 5, "batch waits")
    urgent.finish()

    batch.wait_done()
