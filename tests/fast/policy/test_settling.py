"""What `k3sprio plan` shows: the state once everything has started."""

import pytest

from k3sprio.simulate.settling import settle
from tests.fast.builders import MONDAY_NOON_AT, QUEUED, WAITING, batch, config, node, priority


def settled(*workloads, stuck=(), settings=""):
    return settle(node(), workloads, stuck, config(settings), MONDAY_NOON_AT)[1].decisions


def verdicts(*workloads, **more):
    return [f"{each.action} {each.why.reason}" for each in settled(*workloads, **more).values()]


@pytest.mark.parametrize("settings", ["", "batch: {max-pause: 1s}", "batch: {min-hold: 1d}"])
def test_priority_has_started_and_nobody_has_a_turn(settings):
    assert verdicts(
        priority("urgent", cpu=2, memory="5Gi", **WAITING),
        batch("small", memory="1Gi"),
        batch("large", memory="4Gi"),
        batch("new", memory="3Gi", **QUEUED),
        settings=settings,
    ) == ["none active", "throttle priority-running", "pause memory-pool", "queue no-room"]


def test_pods_that_are_let_in_beside_priority_work_end_up_throttled():
    pods = priority("urgent", **WAITING), batch("new", memory="1Gi", **QUEUED)
    assert verdicts(*pods) == ["none active", "throttle priority-running"]


def test_a_priority_pod_that_is_stuck_leaves_no_hold_behind():
    pods = priority("urgent", memory="7Gi", **WAITING), batch("job", memory="4Gi")
    assert verdicts(*pods, stuck={"urgent"}) == ["none cannot-start", "none room"]


def test_a_priority_pod_larger_than_the_node_is_unschedulable():
    pods = priority("urgent", memory="9Gi", **WAITING), batch("job", memory="4Gi")
    assert verdicts(*pods) == ["none unschedulable", "none room"]
