"""Batch work finishes eventually, and is not shuffled about more than that takes."""

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Override, Swap
from tests.fast.builders import (
    UNSCHEDULABLE,
    WAITING,
    batch,
    node,
    pod,
    priority,
    using,
)
from tests.fast.policy.rig import Rig

PAUSE = {"on-priority": "pause"}
SMALL_BOX = node(
    memory="1Gi"
)  # its pods move so little memory that a turn is the usual two minutes


def in_memory(rig):
    return {
        uid for uid in rig.workloads if uid != "urgent" and not rig.plan.state.batch[uid].displaced
    }


def test_after_max_pause_a_pod_has_a_turn_at_a_low_cap_again_and_again():
    rig = Rig(priority("urgent"), batch("job", annotations={**PAUSE, "max-pause": "1m"}))
    for _ in range(3):
        assert rig.seconds_until("job", "throttle turn") == 60
        assert rig.wait(30)["job"].cpu_cap_millis == 100
        assert rig.seconds_until("job", "pause priority-running") == 90


def test_a_moment_of_running_does_not_start_the_wait_again():
    rig = Rig(priority("urgent"), batch("job", annotations=PAUSE))
    rig.wait(500).remove("urgent").wait(2).add(priority("urgent"))
    assert rig.seconds_until("job", "throttle turn") == 110


def test_a_whole_turn_of_running_does():
    rig = Rig(priority("urgent"), batch("job", annotations=PAUSE))
    rig.wait(599).remove("urgent").wait(120).add(priority("urgent"))
    assert rig.seconds_until("job", "throttle turn", step_s=10) == 600


def test_a_moment_of_freedom_does_not_end_a_turn():
    rig = Rig(priority("urgent"), batch("job", annotations=PAUSE)).wait(600)
    rig.remove("urgent").wait(2).add(priority("urgent"))
    assert rig.seconds_until("job", "pause") == 118


def test_many_turns_together_take_a_quarter_of_the_cpu():
    names = {f"job-{number}" for number in range(25)}
    rig = Rig(priority("urgent"), *(batch(name, annotations=PAUSE) for name in names)).wait(600)
    assert rig.having("throttle") == names
    assert sum(rig[uid].cpu_cap_millis for uid in names) == 1000


def swapped_out(settings=""):
    usage = {"urgent": using(1, "6Gi"), **dict.fromkeys("ab", using(swap="3Gi"))}
    pods = priority("urgent", memory="6Gi"), batch("a", memory="3Gi"), batch("b", memory="3Gi")
    return Rig(*pods, usage=usage, settings=settings)


def test_pods_whose_memory_does_not_fit_have_their_turns_singly_inside_a_memory_cap():
    rig = swapped_out().wait(600)
    assert (rig.verdict("a"), rig.verdict("b")) == ("throttle turn", "pause memory-pool")
    assert 64 * MIB <= rig["a"].memory_cap_bytes < rig.snapshot.observed.node.available_bytes
    rig.usage["a"] = using(swap="3Gi", major_faults_per_s=1000)
    assert rig.seconds_until("a", "pause") == 120
    assert rig.seconds_until("b", "throttle turn") == pytest.approx(240, abs=10), "the disk rests"


def test_no_turn_is_taken_out_of_swap_once_the_days_writes_are_spent():
    rig = swapped_out("swap: {daily-write-budget: 1Gi}")
    rig.node = node(swap=Swap(16 * GIB, written_bytes=GIB))
    assert rig.seconds_until("a", "throttle turn", step_s=3600, most_s=10**6) == 86400


@pytest.mark.parametrize(
    "cause",
    [
        {"overrides": {"job": Override(True, "root")}},
        {"node_problem": "DiskFailing"},
        {"settings": "windows: [{from: '00:00', to: '24:00', time-zone: UTC}]"},
    ],
)
def test_an_operator_a_window_or_a_sick_node_gives_no_turns(cause):
    assert Rig(batch("job"), **cause).wait(3600).wait().having("pause") == {"job"}


def test_pods_that_do_not_fit_together_all_get_the_memory_in_turn():
    rig = Rig(*(batch(name, memory="600Mi") for name in "abc"), on=SMALL_BOX)
    holders = []
    for _ in range(200):
        (holder,) = rig.wait(10).having("none")
        holders += [holder] if holders[-1:] != [holder] else []
    assert "".join(holders[:6]) == "abcabc"


def test_a_turn_in_memory_is_longer_by_the_time_that_the_swapping_takes():
    """5000Mi out and in at 50Mi a second take 200 s."""
    rig = Rig(batch("a", memory="5000Mi"), batch("b", memory="5000Mi", priority=1))
    assert rig.seconds_until("b", "pause turn-over", step_s=10) == 600
    assert rig.verdict("a") == "none room"
    assert rig.seconds_until("a", "pause", step_s=10) == 120 + 200


def test_only_as_many_leave_as_the_waiter_needs():
    pods = batch("tiny", memory="50Mi", priority=-1), batch("in", memory="500Mi", priority=1)
    rig = Rig(*pods, batch("out", memory="600Mi"), on=SMALL_BOX)
    assert rig.having("pause") == {"out"}
    assert rig.wait(600).having("pause") == {"in"}


@pytest.mark.parametrize(
    ("fields", "overrides"),
    [
        ({"memory": "900Mi"}, {}),
        ({"memory": "400Mi", "annotations": PAUSE}, {}),
        ({"memory": "400Mi", **WAITING}, {}),
        ({"memory": "400Mi"}, {"a-first": Override(True, "root")}),
    ],
    ids=["too large", "paused for priority", "not started", "paused by hand"],
)
def test_a_waiter_that_could_not_use_the_memory_delays_the_next_by_a_turn_at_most(
    fields, overrides
):
    rig = Rig(
        priority("urgent", memory="400Mi"),
        batch("a-first", **fields),
        batch("b-second", memory="400Mi"),
        batch("c-inside", memory="400Mi", priority=1),
        on=SMALL_BOX,
        overrides=overrides,
    )
    assert rig.having("pause") >= {"b-second"}
    turn_with_its_swapping_s = 150
    waited_s = rig.seconds_until("c-inside", "pause turn-over", step_s=10)
    assert waited_s <= 600 + turn_with_its_swapping_s
    assert rig["b-second"].action == "throttle"


@pytest.mark.parametrize(("allowance", "swap"), [("off", "4Gi"), ("unlimited", 0)])
def test_a_pod_with_no_swap_to_go_to_keeps_its_memory(allowance, swap):
    inside = batch("in", memory="600Mi", priority=1, annotations={"swap": allowance})
    rig = Rig(inside, batch("out", memory="600Mi"), on=node(memory="1Gi", swap=swap))
    assert in_memory(rig.wait(3600)) == {"in"}


def test_being_throttled_for_cpu_does_not_prolong_a_turn_in_memory():
    pods = batch("in", cpu=1, memory="600Mi", priority=1), batch("out", memory="600Mi")
    rig = Rig(*pods, batch("other", cpu=1, priority=2), on=SMALL_BOX)
    assert rig.wait(590).add(pod("web", cpu="2500m")).verdict("in") == "throttle cpu-pool"
    assert rig.wait(10).verdict("in") == "pause turn-over"


def test_memory_on_its_way_back_counts_before_the_next_pod_is_let_in():
    pods = [batch(name, memory="4Gi") for name in "ab"]
    rig = Rig(
        priority("urgent", memory="7Gi"),
        *pods,
        settings="pool: {memory: {overcommit-ratio: 2}}",
        usage=dict.fromkeys("ab", using(swap="4Gi")),
    )
    assert rig.wait(60).remove("urgent").wait(2).wait(2).having("none") == {"a"}


def test_a_pod_stays_paused_for_its_min_hold_and_no_longer_however_often_that_comes():
    rig = Rig(batch("job", memory="4Gi"))
    for _ in range(5):
        rig.wait().add(priority("urgent", memory="7Gi")).remove("urgent")
        assert rig.seconds_until("job", "none") == 5


@pytest.mark.parametrize("thing", ["nvidia.com/gpu", "port 80/TCP"])
def test_a_pod_is_never_paused_while_waiting_priority_work_needs_what_it_holds(thing):
    holder = batch("holder", memory="4Gi", exclusive=frozenset({thing}), annotations=PAUSE)
    rig = Rig(priority("large", memory="7Gi"), holder, batch("other", annotations=PAUSE))
    assert rig.having("pause") == {"holder", "other"}
    rig.add(priority("waiter", exclusive=frozenset({thing}), **UNSCHEDULABLE))
    assert rig.verdict("holder") == "none blocks-priority"
    assert rig["holder"].why.detail == f"default/waiter needs {thing}"
    assert rig.having("pause") == {"other"}
