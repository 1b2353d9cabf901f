"""Batch work uses what priority work requests and leaves, and gives it back."""

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.quantities import GIB, MIB
from k3sprio.render.status import explain_lines
from tests.fast.builders import QUEUED, WAITING, amounts, batch, node, priority, using
from tests.fast.policy.rig import Rig

STEADY_S = 15


def camera_and_job(camera=None, job=None, uses="100Mi", **more):
    """The camera is not idle, so the job gets no early turn."""
    return Rig(
        priority("camera", cpu=3, memory="6Gi", **camera or {}),
        batch("job", cpu=1, **{"memory": "4Gi", **(job or {})}),
        usage={"camera": using("200m", "100Mi"), "job": using(1, uses)},
        **more,
    )


def lent(**more):
    rig = camera_and_job(**more)
    assert rig.seconds_until("job", "throttle priority-running") == STEADY_S
    return rig


def test_batch_runs_once_priority_work_has_stopped_growing():
    rig = lent()
    assert rig.plan.pool.lent.memory_bytes == 6 * GIB - 164 * MIB
    assert rig.wait(10)["job"].cpu_cap_millis > 3000


@pytest.mark.parametrize(
    "more",
    [
        {"camera": {"annotations": {"lend": "false"}}},
        {"settings": "rules: [{match: {namespace: default}, lend: false}]"},
        {"settings": "pool: {memory: {lend: false}}"},
        {"job": {"annotations": {"on-priority": "pause"}}},
    ],
    ids=["annotation", "rule", "config", "on-priority"],
)
def test_opting_out_keeps_it_paused(more):
    assert camera_and_job(**more).seconds_until("job", "throttle", most_s=590) is None


def test_nothing_is_lent_while_priority_work_grows():
    rig = camera_and_job()
    for second in range(1, 100):
        rig.usage["camera"] = using("200m", f"{100 + 2 * second}Mi")
        assert rig.wait().verdict("job") == "pause memory-pool"


def test_while_it_is_idle_the_cpu_cap_does_not_follow_the_system_and_is_cut_as_it_wakes():
    rig = lent(on=node(used=amounts(1)))
    rig.usage["camera"] = using(0, "100Mi")
    assert rig.wait(30)["job"].cpu_cap_millis == 3960
    rig.usage["camera"] = using(2, "100Mi")
    assert rig.wait()["job"].cpu_cap_millis == 960


def test_growth_past_the_margin_takes_the_whole_loan_back():
    rig = lent(uses="4Gi")
    rig.usage["camera"] = using(1, "200Mi")
    assert rig.wait().verdict("job") == "pause memory-pool"
    assert rig.plan.pool.lent.memory_bytes == 0


def test_slow_growth_only_shrinks_the_loan():
    rig = lent(uses="4Gi")
    for second in range(1, 100):
        rig.usage["camera"] = using("200m", f"{100 + 10 * second}Mi")
        assert rig.wait().verdict("job") == "throttle priority-running"
    assert rig["camera"].charge.memory_bytes == pytest.approx(1.2 * 1090 * MIB)


def test_what_a_burst_took_is_not_lent_again_for_ten_minutes():
    rig = lent(uses="4Gi")
    rig.usage["camera"] = using(1, "5Gi")
    rig.wait().usage["camera"] = using("200m", "100Mi")
    assert rig.seconds_until("job", "throttle priority-running") == pytest.approx(600, abs=2)


def test_a_borrower_is_capped_just_past_the_point_at_which_it_would_be_paused():
    rig = lent()
    over_bytes = rig["job"].memory_cap_bytes - rig.plan.pool.size.memory_bytes * 1.05
    assert 0 < over_bytes <= 40 * MIB


def test_batch_counts_with_its_use_and_not_with_a_request_that_would_never_fit():
    assert lent(job={"memory": "8Gi"})["job"].charge.memory_bytes == 100 * MIB


def test_no_more_is_lent_than_swap_can_back():
    rig = camera_and_job(on=node(swap="1Gi")).wait(STEADY_S)
    assert rig.plan.pool.lent.memory_bytes == GIB


def test_nothing_is_lent_to_memory_that_could_not_leave_again():
    rig = camera_and_job()
    rig.usage["job"] = using(1, "3Gi", unswappable_bytes=3 * GIB)
    assert rig.wait(STEADY_S).plan.pool.lent.memory_bytes == 0


def test_a_loan_goes_first_to_work_that_is_still_in_ram():
    usage = {"camera": using("200m", "100Mi"), "a": using(0, 0, "4Gi"), "b": using(0, "4Gi")}
    jobs = (batch(name, memory="4Gi") for name in "ab")
    rig = Rig(priority("camera", memory="7Gi"), *jobs, usage=usage)
    assert rig.wait(STEADY_S).wait(10).having("pause") == {"a"}


@pytest.mark.parametrize(("size", "verdict"), [("4Gi", "none room"), ("8Gi", "none alone")])
def test_the_queue_opens(size, verdict):
    camera, job = (
        priority("camera", cpu=4, memory="6Gi"),
        batch("job", cpu=1, memory=size, **QUEUED),
    )
    rig = Rig(camera, job, usage={"camera": using(0, "100Mi")})
    assert rig.seconds_until("job", verdict) == STEADY_S


def test_borrowed_memory_is_copied_ahead_only_while_priority_work_is_idle():
    rig = lent(uses="4Gi")
    assert not rig["job"].copy_bytes
    rig.usage["camera"] = using(0, "100Mi")
    assert rig.wait(3)["job"].copy_bytes


@pytest.mark.parametrize("earlier", ["run", "another-name"])
def test_no_more_is_swapped_out_than_earlier_runs_have_needed(earlier):
    first, run = (priority(name, memory="6Gi", **WAITING) for name in (earlier, "run"))
    rig = Rig(first, usage={earlier: using(1, "1Gi")}).start(earlier).remove(earlier)
    rig.usage = {"job": using(1, "6Gi")}
    rig.add(batch("job", memory="6Gi")).add(run).start("run").wait(10)
    rig.usage["run"] = using(1, "900Mi", growth_bytes_per_s=500 * MIB)
    assert rig.wait().verdict("job") == "pause memory-pool"
    assert rig["job"].swap_out_bytes == 0


def test_explain_says_who_lends_and_how_much():
    rig = lent()
    status = describe(rig.snapshot, rig.plan)
    text = "\n".join(explain_lines(status["pods"][0], status["pool"]))
    assert "It lends 5.8Gi of its request to batch work" in text
    assert "lent by priority work" in text
