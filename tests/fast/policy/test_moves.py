"""A pause or a move is made only where it pays, and little swap is no worse than none."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB
from k3sprio.model.snapshots import Pressure, Swap
from tests.fast.builders import QUEUED, WAITING, batch, node, priority, using
from tests.fast.policy.rig import Rig


def warnings(rig, uid):
    return {str(why.reason): why.detail for why in rig[uid].warnings}


@pytest.mark.parametrize(
    ("cpus", "io_percent", "action"), [(2, 0, "throttle"), (2.1, 0, "pause"), (0, 20, "pause")]
)
def test_a_start_pauses_only_batch_work_that_would_slow_it(cpus, io_percent, action):
    on = node(pressure=Pressure(io_percent=io_percent))
    rig = Rig(batch("job"), on=on, usage={"job": using(cpus, "1Gi")})
    assert rig.add(priority("urgent", **WAITING))["job"].action == action
    rig.usage["job"], rig.node = using(0, "1Gi"), node()
    assert rig.wait()["job"].action == action


@pytest.mark.parametrize(("period_s", "share"), [(4, 0.1), (20, 0.1), (60, 3 / 60)])
def test_pauses_for_starts_take_no_more_than_a_tenth_of_the_time(period_s, share):
    rig, paused_s = Rig(batch("job"), usage={"job": using(4, "1Gi")}), 0
    for number in range(6000 // period_s):
        rig.add(priority(str(number), **WAITING))
        for _ in range(3):
            paused_s += rig["job"].action == "pause"
            rig.wait()
        rig.remove(str(number)).wait(period_s - 3)
    assert paused_s / 6000 == pytest.approx(share, abs=0.006)


def having_written(size_gib, after_s, **fields):
    on = node(**fields)
    rig = Rig(batch("job", memory="5Gi"), on=on, usage={"job": using(0, "1Gi", "4Gi")})
    rig.node = replace(on, swap=replace(on.swap, written_bytes=size_gib * GIB))
    return rig.wait(after_s)


def test_wear_is_warned_of_with_the_bytes_a_day():
    detail = warnings(having_written(60, 3 * 3600), "job")["swap-wear"]
    assert detail.startswith("60.0Gi so far, or 480.0Gi a day at this pace")


@pytest.mark.parametrize(("size_gib", "after_s"), [(8, 60), (60, 20 * 3600)])
def test_one_episode_or_a_bearable_pace_is_no_wear(size_gib, after_s):
    assert not warnings(having_written(size_gib, after_s), "job")


@pytest.mark.parametrize(
    ("fields", "budget_gib"),
    [
        ({"has_flash_card": True}, 32),
        ({"has_flash_card": True, "swap": Swap(zram_bytes=GIB)}, None),
        ({}, None),
    ],
)
def test_a_flash_card_has_a_write_budget_by_default(fields, budget_gib):
    assert Rig(on=node(**fields)).plan.write_budget_bytes == (budget_gib and budget_gib * GIB)


def test_that_budget_stops_the_swapping():
    for written_gib, swaps in ((31, True), (32, False)):
        rig = having_written(written_gib, 60, has_flash_card=True)
        rig.add(priority("urgent", memory="7Gi", **WAITING))
        assert bool(rig["job"].swap_out_bytes) is swaps


def with_little_swap(settings=""):
    jobs = (batch(f"job-{number}", memory="1Gi", **QUEUED) for number in range(7))
    return Rig(*jobs, on=node(swap="1Gi"), settings=settings)


def test_little_swap_says_what_would_open_the_queue():
    rig = with_little_swap()
    assert len(rig.having("none")) == 1
    assert "priority.max-memory" in rig["job-1"].why.detail


def test_only_the_overlap_with_priority_work_needs_swap():
    rig = with_little_swap("priority: {max-memory: 3Gi}")
    assert len(rig.having("none")) == 5  # 7.6Gi - 3Gi of RAM, and 1Gi of swap
    assert not any(each.warnings for each in rig.plan.decisions.values())


def test_priority_work_that_asks_for_more_is_warned_of_and_so_is_batch_work():
    rig = with_little_swap("priority: {max-memory: 3Gi}")
    for uid in rig.having("none"):
        rig.start(uid)
    assert not warnings(rig.add(priority("a", memory="2Gi")), "a")
    rig.add(priority("b", memory="2Gi"))
    assert warnings(rig, "b")["over-max-memory"].startswith("4.0Gi in all, against 3.0Gi")
    assert "no-swap" in warnings(rig, "job-0")
