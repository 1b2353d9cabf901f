"""The main job under the cgroupfs driver, with zram, and with pressure information turned off."""

import pytest

from tests.lab.harness import pods
from tests.lab.scenarios import (
    FOUR_PROBES_S,
    capped_batch,
    large_batch,
    large_priority,
    stay_alive,
    wait_capped,
    wait_free,
    wait_paused,
)

pytestmark = pytest.mark.variant(cgroup_driver="cgroupfs", kernel_args="psi=0")


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on(zram_mib=128)
    lab.service.start()


def test_pressure_is_reported_as_unavailable(lab):
    status = lab.service.status()
    assert status["node"]["pressure"] is None
    assert any("psi=1" in notice for notice in status["notices"]), status["notices"]


def test_batch_is_paused_swapped_out_and_resumed(ns):
    batch = ns.submit(large_batch()).wait_loaded()
    identity = batch.identity()
    assert ".slice" not in batch.cgroup_path()

    urgent = ns.submit(large_priority()).wait_loaded()
    wait_paused(batch)
    stay_alive({batch: identity}, FOUR_PROBES_S)
    assert batch.swap_mib() > 400
    assert urgent.cgroup("../memory.swap.current") == "0"

    urgent.finish()
    wait_free(batch)
    batch.finish()
    assert batch.identity() == identity


def test_a_throttle_ends_when_the_service_is_killed(lab, ns):
    batch = ns.start(capped_batch("batch"))
    ns.start(pods.priority("urgent"))
    wait_capped(batch)

    lab.service.signal("KILL")

    wait_free(batch)
