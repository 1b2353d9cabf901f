"""A Job that is far wider than the box neither floods it nor takes the service down."""

import re
import time

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import (
    PAUSE,
    REACTION_S,
    WIDTH,
    large_batch,
    large_priority,
    submit_wide_job,
    wait_paused,
    wait_wide_job_queued,
)

OWN_WEIGHT = "/sys/fs/cgroup/system.slice/k3sprio.service/cpu.weight"


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


def figure(lab, name):
    return float(re.search(rf"^{name} (\S+)", lab.service.fetch("/metrics"), re.MULTILINE)[1])


def assert_all_went_through_the_service(lab, ns):
    def all_known():
        known = lab.service.status()["pods"]
        return sum(p["namespace"] == ns.name and "wide" in p["name"] for p in known) == WIDTH

    wait_wide_job_queued(ns)
    wait_for(all_known, 120, "the service to list them", poll_s=5)
    assert figure(lab, "k3sprio_webhook_missed_total") == 0


def test_a_wide_job_is_queued_whole(lab, ns):
    pid = lab.service.pid()
    submit_wide_job(ns)
    assert_all_went_through_the_service(lab, ns)
    assert lab.service.pid() == pid
    # Over HTTP/1.1 the API server would have opened dozens, and still keep 25 of them.
    connections = lab.run("ss -Htn state established sport = :10281").splitlines()
    assert 1 <= len(connections) <= 2, connections


def test_priority_work_is_seen_while_a_wide_job_is_deleted(lab, ns):
    busy = worker(threads=2, requests=resources("50m", "16Mi"))
    batch = ns.submit(pods.batch("batch", busy, annotations=PAUSE)).wait_loaded()
    wide = lab.namespace()
    submit_wide_job(wide)
    wait_wide_job_queued(wide)

    wide.delete()
    urgent, began_s = ns.submit(pods.priority("urgent")), time.monotonic()

    wait_for(batch.is_frozen, 240, "the pause")
    lab.say(f"\npaused after {time.monotonic() - began_s:.1f} s")
    assert urgent.phase() == "Pending", "it ran before batch work made way"


def test_a_wide_job_amid_swapping_and_then_a_kill(lab, ns):
    pid = lab.service.pid()
    batch = ns.submit(large_batch()).wait_loaded()
    identity = batch.identity()
    ns.start(large_priority())

    submit_wide_job(ns)

    assert_all_went_through_the_service(lab, ns)
    wait_for(lambda: batch.swap_mib() > 100, REACTION_S, "batch work to be in swap")
    assert (lab.service.pid(), batch.identity()) == (pid, identity)
    assert lab.run(f"cat {OWN_WEIGHT}").strip() == "100"

    wait_paused(batch)
    lab.run(f"echo 1000 >{OWN_WEIGHT}")  # as in the midst of a burst
    killed_s = time.monotonic()
    lab.service.signal("KILL")
    wait_for(lambda: lab.service.status()["sections"]["service"]["pid"] != pid, 120, "a restart")
    lab.say(f"\nback {time.monotonic() - killed_s:.1f} s after the kill")
    assert lab.run(f"cat {OWN_WEIGHT}").strip() == "100"
    journal = lab.service.journal()
    assert re.search(r"Restored \d+ cgroup files", journal)
    assert "timed out" not in journal
    assert "Started k3sprio-lift-gates.timer" in lab.run(
        f"journalctl -u k3sprio-lift-gates.timer {lab.service.since_clean()}"
    )


def test_a_pod_that_missed_the_webhook_is_counted_and_shown(lab, ns):
    lab.service.stop()
    never_runs = {"nodeSelector": {"no": "node"}}
    ns.create(pods.batch("missed", worker(requests=resources("100m", "64Mi")), **never_runs))
    lab.service.start()

    told = f"1 batch pod missed the webhook and skipped the queue: {ns.name}/missed"
    wait_for(lambda: told in str(lab.service.status()["notices"]), REACTION_S, "the notice")
    assert figure(lab, "k3sprio_webhook_missed_total") == 1
    assert told in lab.service.journal()


def test_a_shutdown_runs_the_stop_steps_without_a_failure(lab):
    lab.run("mkdir -p /var/log/journal && journalctl --flush")
    lab.spoil()
    lab.reboot(wait_for_node=False)

    last_words = lab.run("journalctl -b -1 -u k3sprio -o cat").rpartition("service-stop")[2]
    assert "Nothing was restrained" in last_words
    assert "Failed" not in last_words
