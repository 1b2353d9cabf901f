"""Small jobs overtake, and nothing starves for it."""

import pytest

from tests.fast.builders import QUEUED, batch, node, priority
from tests.fast.policy.rig import Rig

MAX_PAUSE_S = 600


def queued(name, memory, created_at, **fields):
    return batch(name, memory=memory, created_at=created_at, **fields, **QUEUED)


def behind_a_large_one(**more):
    return Rig(batch("inside", memory="2Gi"), queued("large", "7Gi", 1), **more).wait()


def beside_a_paused_one():
    rig = Rig(batch("large", memory="7Gi"), priority("urgent", memory="5Gi")).wait()
    assert rig.verdict("large") == "pause memory-pool"
    return rig


@pytest.mark.parametrize("make", [behind_a_large_one, beside_a_paused_one])
def test_a_job_that_fits_overtakes(make):
    rig = make().add(queued("small", "50Mi", 2), queued("too-large", "6Gi", 3))
    assert str(rig["small"].why).endswith("cannot use yet: default/large")
    assert rig["too-large"].action == "queue"


@pytest.mark.parametrize(
    ("make", "blocker"), [(behind_a_large_one, "inside"), (beside_a_paused_one, "urgent")]
)
def test_a_long_job_that_overtook_delays_the_first_for_a_bounded_time(make, blocker):
    rig = make().add(queued("small", "2Gi", 2)).start("small").remove(blocker)
    assert rig.seconds_until("large", "none") <= MAX_PAUSE_S


def test_a_stream_of_small_jobs_does_not_keep_a_paused_one_from_its_turn_in_memory():
    rig = Rig(batch("a", memory="7Gi"), batch("b", memory="7Gi")).wait()
    (paused,), admitted = rig.having("pause"), 0
    while rig[paused].action != "none":
        assert rig.now_s < 3 * MAX_PAUSE_S
        name = f"small-{rig.now_s}"
        rig.add(queued(name, "500Mi", 1 + rig.now_s))
        admitted += rig[name].action == "none"
        (rig.start(name) if rig[name].action == "none" else rig).wait(10).remove(name)
    assert admitted >= MAX_PAUSE_S / 10 - 1


def test_a_stream_of_small_jobs_keeps_a_large_one_out_for_no_longer_than_its_max_pause():
    rig = behind_a_large_one()
    blocker = "inside"
    while rig["large"].action == "queue":
        name = f"small-{rig.now_s}"
        rig.add(queued(name, "2Gi", 2 + rig.now_s)).start(name).remove(blocker).wait(20)
        blocker = name
    assert (rig.verdict("large"), rig.now_s) == ("none waited-long", 1 + MAX_PAUSE_S)


def test_where_overtakers_take_the_swap_that_an_overdue_pod_needs_no_more_may_pass():
    rig = behind_a_large_one(on=node(swap="8Gi"))
    rig.add(queued("small", "2Gi", 2)).start("small").remove("inside").wait(MAX_PAUSE_S)
    assert rig.add(queued("later", "50Mi", 3)).verdict("later") == "queue behind-others"
    assert rig.remove("small").verdict("large") == "none room"
