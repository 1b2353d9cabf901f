"""Paused batch work runs while priority work is idle, since that may be waiting for it."""

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import Override
from k3sprio.model.workloads import Container
from tests.fast.builders import WAITING, batch, priority, using
from tests.fast.policy.rig import Rig

EARLY = "throttle priority-idle"
BUSY, IDLE = using(2, "7Gi"), using(0, "7Gi")
SWAPPING = using(0, "100Mi", "3Gi", major_faults_per_s=2000)


def blocked(uses=None, urgent=None, holder=None, **more):
    """Priority work that really needs all the RAM, and has just gone idle."""
    rig = Rig(
        priority("urgent", memory="8Gi", **urgent or {}),
        batch("holder", memory="4Gi", **holder or {}),
        usage={"urgent": BUSY, "holder": uses or using(0, "100Mi", "3Gi")},
        **more,
    )
    assert rig.wait(30).having("pause") == {"holder"}
    rig.usage["urgent"] = IDLE
    return rig


def early_seconds(rig, duration_s):
    return [rig.now_s for _ in range(duration_s) if rig.wait().verdict("holder") == EARLY]


def test_it_runs_within_seconds_inside_a_cap_and_with_the_spare_cpu():
    rig = blocked()
    assert rig.seconds_until("holder", EARLY) == 2
    assert rig["holder"].memory_cap_bytes <= 1024 * MIB
    assert rig["holder"].cpu_cap_millis is None
    assert str(rig["holder"].why).endswith("so it gets a turn: default/urgent")


def test_a_turn_that_swaps_nothing_goes_on():
    assert len(early_seconds(blocked(), 500)) == 499


def test_turns_that_swap_take_a_sixth_of_the_time_beside_priority_work_that_never_wakes():
    rig = blocked(SWAPPING)
    running_s = sum(rig.wait(2)["holder"].action == "throttle" for _ in range(7200)) * 2
    assert running_s / 14400 == pytest.approx(1 / 6, abs=0.02)


def test_new_priority_work_does_not_wait_for_such_a_rest():
    rig = blocked(SWAPPING)
    early_seconds(rig, 100)
    rig.usage["second"] = using(0, "5Mi")
    assert rig.verdict("holder") != EARLY
    assert rig.add(priority("second")).seconds_until("holder", EARLY) == 0


def test_a_turn_that_swaps_ends_as_priority_work_wakes_and_another_outlasts_a_burst():
    for uses, lasts_s in ((SWAPPING, 1), (None, None)):
        rig = blocked(uses).wait(3)
        rig.usage["urgent"] = BUSY
        assert rig.seconds_until("holder", "pause", most_s=500) == lasts_s


def test_one_idle_priority_pod_is_enough_unless_another_is_loading():
    rig = blocked()
    rig.usage["other"] = using(1, "50Mi", growth_bytes_per_s=50 * MIB)
    assert not early_seconds(rig.add(priority("other")), 10)
    rig.usage["other"] = using(1, "50Mi")
    assert rig.wait().verdict("holder") == EARLY


@pytest.mark.parametrize("cause", ["a busy Job", "a reservation"])
def test_a_camera_that_was_idle_anyway_brings_no_swapping_beside_other_priority_work(cause):
    usage = {"camera": using(0, "100Mi"), "holder": using(1, "4Gi")}
    rig = Rig(priority("camera"), batch("holder", memory="4Gi"), usage=usage).wait(30)
    if cause == "a reservation":
        rig.reserve("6Gi")
    else:
        rig.usage["urgent"] = using(2, "6Gi")
        rig.add(priority("urgent", memory="6Gi"))
    assert not early_seconds(rig, 100)
    assert rig.having("pause") == {"holder"}

    rig.usage["camera"] = using(1, "100Mi")
    rig.wait().usage["camera"] = using(0, "100Mi")
    assert rig.seconds_until("holder", EARLY) == 2


def test_a_server_that_claims_the_node_only_while_it_is_busy_may_be_waiting_too():
    rig = blocked(urgent={"annotations": {"active-when": "busy"}})
    rig.usage["other"] = using(1, "500Mi")
    rig.add(batch("other", memory="500Mi", priority=1)).wait(60)
    assert (rig.verdict("urgent"), rig.verdict("holder")) == ("none idle", EARLY)


def test_priority_work_may_be_blocked_while_it_starts():
    waits = priority("urgent", containers=(Container("main", running=True, started=False),))
    usage = {"urgent": using(0, "5Mi"), "server": using(4, "5Mi")}
    rig = Rig(waits, batch("server"), usage=usage)
    assert rig.verdict("server") == "pause priority-starting"
    assert rig.seconds_until("server", "throttle") == 2


def test_pulling_an_image_is_not_being_idle():
    rig = Rig(priority("urgent", **WAITING), batch("job"), usage={"job": using(4, "5Mi")})
    assert rig.seconds_until("job", "throttle", most_s=30) is None


@pytest.mark.parametrize(
    "more",
    [
        {"holder": {"annotations": {"on-priority": "pause"}}},
        {"overrides": {"holder": Override(True, "root")}},
        {"node_problem": "Overheating"},
    ],
)
def test_a_pause_that_was_asked_for_stays_and_the_priority_pod_says_so(more):
    rig = blocked(**more)
    assert not early_seconds(rig, 100)
    *_, note = describe(rig.snapshot, rig.plan)["pods"][0]["notes"]
    assert "may be waiting for paused batch work: default/holder" in note
