"""Batch work uses what priority work requests and leaves, and gives it back."""

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.quantities import GIB, MIB
from k3sprio.render.status import explain_lines
from tests.fast.builders import QUEUED, WAITING, batch, node, priority, using
from tests.fast.policy.rig import Rig

RUNS, PAUSED = "throttle priority-running", "pause memory-pool"


def camera_and_job(camera=None, job=None, uses="4Gi", **more):
    """The camera has just started. It is not idle, so the job gets no turn for that."""
    rig = Rig(
        priority("camera", cpu=3, memory="6Gi", **camera or {}, **WAITING),
        batch("job", cpu=1, **{"memory": "4Gi", **(job or {})}),
        usage={"job": using(1, uses)},
        **more,
    )
    rig.usage["camera"] = using("200m", "100Mi")
    return rig.start("camera")


def lent(**more):
    rig = camera_and_job(**more)
    assert rig.seconds_until("job", RUNS) == 10
    return rig


def test_batch_runs_once_priority_work_has_had_time_to_load():
    assert lent().plan.pool.lent.memory_bytes == 6 * GIB - 110 * MIB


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


def test_fast_growth_takes_the_whole_loan_back():
    rig = lent()
    rig.usage["camera"] = using(1, "900Mi", growth_bytes_per_s=800 * MIB)
    assert rig.wait().verdict("job") == PAUSED
    assert rig.plan.pool.lent.memory_bytes == 0


def test_slow_growth_only_shrinks_the_loan():
    rig = lent()
    for second in range(1, 100):
        rig.usage["camera"] = using("200m", f"{100 + 10 * second}Mi", growth_bytes_per_s=10 * MIB)
        assert rig.wait().verdict("job") == RUNS
    assert rig["camera"].charge.memory_bytes == pytest.approx((1.1 * 1090 + 80) * MIB)


def test_a_burst_up_to_a_known_peak_moves_nothing():
    rig = lent()
    for used, mib_per_s in (("2Gi", 0), ("100Mi", 0), ("1Gi", 900), ("2Gi", 900)):
        rig.usage["camera"] = using(1, used, growth_bytes_per_s=mib_per_s * MIB)
        assert rig.wait().verdict("job") == RUNS


def test_what_a_burst_took_is_not_lent_again_for_ten_minutes():
    rig = lent()
    rig.usage["camera"] = using(1, "5Gi")
    rig.wait().usage["camera"] = using("200m", "100Mi")
    assert rig.seconds_until("job", RUNS) == 600


def test_a_borrower_may_grow_only_into_what_priority_work_will_not_need():
    rig = lent()
    assert 0 <= rig["job"].memory_cap_bytes - (8 * GIB - 110 * MIB) < 32 * MIB


def test_batch_counts_with_its_use_and_not_with_a_request_that_would_never_fit():
    rig = camera_and_job(job={"memory": "8Gi"}, uses="100Mi")
    assert (rig.verdict("job"), rig["job"].charge.memory_bytes) == (RUNS, 100 * MIB)


def test_no_more_is_lent_than_swap_can_back():
    rig = camera_and_job(on=node(swap="1Gi")).wait(10)
    assert rig.plan.pool.lent.memory_bytes == GIB


def test_a_loan_goes_first_to_work_that_is_still_in_ram():
    rig = lent().add(batch("older", memory="4Gi", created_at=-1, priority=-1))
    rig.add(batch("older", memory="4Gi", created_at=-1))
    assert rig.wait(60).having("pause") == {"older"}


def test_the_queue_opens_for_lent_cpu_and_memory():
    rig = Rig(priority("camera", cpu=4, memory="6Gi", **WAITING))
    rig.usage["camera"] = using("200m", "100Mi")
    rig.start("camera").add(batch("job", cpu=1, memory="4Gi", **QUEUED))
    assert rig.seconds_until("job", "none room") == 10


def test_borrowed_memory_is_copied_ahead_only_while_priority_work_is_idle():
    rig = lent()
    assert not rig["job"].copy_bytes
    rig.usage["camera"] = using(0, "100Mi")
    assert rig.wait(3)["job"].copy_bytes


def test_explain_says_who_lends_and_how_much():
    rig = lent()
    status = describe(rig.snapshot, rig.plan)
    text = "\n".join(explain_lines(status["pods"][0], status["pool"]))
    assert "It lends 5.9Gi of its request to batch work" in text
    assert "lent by priority work" in text
