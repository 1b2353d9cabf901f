"""With notice, a priority pod finds its memory free, and nothing is swapped while it loads."""

import time
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.scenarios import REACTION_S, large_batch, large_priority, wait_free, wait_paused

ZONE = "Asia/Kathmandu"  # neither the node's, nor a whole hour from it
NOISE_MIB = 64


@pytest.fixture(scope="module")
def batch(lab):
    lab.swap_on()
    lab.service.start()
    ns = lab.namespace()
    pod = ns.submit(large_batch()).wait_loaded()
    identity = pod.identity()
    yield pod
    assert pod.identity() == identity
    pod.finish()
    ns.delete()


@pytest.fixture(autouse=True)
def batch_is_in_ram(batch):
    wait_free(batch)
    wait_for(lambda: batch.memory_mib() > 1000, 2 * REACTION_S, "batch work to be in RAM")


def reservations(lab):
    return lab.service.status()["reservations"]


def last_ending(lab):
    def endings():
        return [row for row in lab.service.history() if row["action"] == "reservation-end"]

    return wait_for(endings, REACTION_S, "the end of a reservation")[-1]["reason"]


def test_reserve_returns_with_the_memory_free_and_the_pod_takes_it_over(lab, ns, batch):
    refusal = lab.service.cli("reserve 3Gi")
    assert (refusal.returncode, "Cannot reserve 3.0Gi" in refusal.stderr) == (1, True)

    done = lab.service.cli("reserve 1200Mi")

    lab.say(f"\n{done.stdout}{lab.service.cli('status').stdout}")
    assert done.returncode == 0, done
    assert batch.is_frozen()
    assert lab.available_mib() >= 1200
    swapped_mib = batch.swap_mib()
    ns.start(large_priority()).wait_loaded()
    assert batch.swap_mib() - swapped_mib < NOISE_MIB
    assert (reservations(lab), last_ending(lab)) == ([], "taken-over")


def test_a_priority_cronjob_finds_its_memory_free(lab, ns, batch):
    due = (datetime.now(ZoneInfo(ZONE)) + timedelta(minutes=2)).replace(second=0, microsecond=0)
    job = pods.job(large_priority())
    spec = {
        "schedule": f"{due:%M %H} * * *",
        "timeZone": ZONE,
        "jobTemplate": {"spec": job["spec"]},
    }
    ns.create(job | {"kind": "CronJob", "spec": spec})

    (reservation,) = wait_for(lambda: reservations(lab), 120, "a reservation", poll_s=1)
    lab.say(f"\nreserved {due.timestamp() - time.time():.0f} s ahead")
    assert reservation["cronjob"] == f"{ns.name}/urgent"
    wait_paused(batch)
    time.sleep(max(0, due.timestamp() - time.time() - 1))
    swapped_mib = batch.swap_mib()
    (urgent,) = wait_for(ns.pods, REACTION_S, "the CronJob's pod")
    urgent.wait_running().wait_loaded()

    assert batch.swap_mib() - swapped_mib < NOISE_MIB
    assert (reservations(lab), last_ending(lab)) == ([], "taken-over")


def test_a_reservation_that_nobody_takes_expires(lab, batch):
    lab.service.cli("reserve 1200Mi --for 20s")  # it may expire before all of it is free
    wait_for(lambda: not reservations(lab), REACTION_S, "the reservation to expire")
    wait_free(batch)
    assert last_ending(lab) == "expired"
