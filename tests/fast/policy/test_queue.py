import pytest

from k3sprio.model.quantities import GIB
from k3sprio.model.snapshots import EVERYTHING, Override, Swap
from k3sprio.model.workloads import Owner
from k3sprio.policy.queue import fitting_unaided
from tests.fast.builders import QUEUED, WAITING, amounts, batch, node, pod, priority
from tests.fast.policy.rig import Rig

MAX_PAUSE_S = 600


def queued(name, memory, created_at=0, **fields):
    return batch(name, memory=memory, created_at=created_at, **fields, **QUEUED)


def replica(name, template, memory="5Gi", **fields):
    owners = (Owner("ReplicaSet", f"web-{template}"), Owner("Deployment", "web"))
    return batch(name, memory=memory, owners=owners, endless=True, created_at=template, **fields)


def test_the_order_is_by_priority_then_age():
    rig = Rig(
        batch("inside", memory="7680Mi"),
        queued("a-young", "1Gi", 20),
        queued("b-old", "1Gi", 10),
        queued("c-important", "1Gi", 30, priority=5),
    )
    assert [rig[uid].queue_position for uid in ("c-important", "b-old", "a-young")] == [1, 2, 3]
    assert rig["c-important"].why.detail == "it requests 1.0Gi, and other work leaves 512Mi"


@pytest.mark.parametrize("asks", [{"cpu": "1500m"}, {"memory": "3Gi"}])
def test_as_many_are_let_in_as_fit(asks):
    rig = Rig(*(batch(name, **asks, **QUEUED) for name in "abc"))
    assert [rig.verdict(uid) for uid in "abc"] == ["none room", "none room", "queue no-room"]


def test_a_pod_that_was_let_in_keeps_its_room_while_its_gate_is_lifted():
    rig = Rig(queued("first", "5Gi")).add(queued("important", "5Gi", priority=9))
    assert (rig.verdict("first"), rig.verdict("important")) == ("none room", "queue no-room")


def test_a_pod_larger_than_the_pool_runs_alone():
    rig = Rig(queued("large", "8Gi"))
    assert rig.verdict("large") == "none room"
    rig.add(queued("next", "1Mi", 2))
    assert rig.start("large").wait(3600).verdict("next") == "queue no-room"
    assert rig.verdict("large") == "none alone"


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"memory": "9Gi"}, "never-fits"),
        ({"cpu": 5}, "never-fits"),
        ({"gated_by_others": True}, "other-gate"),
        ({"deleting": True}, "terminating"),
    ],
)
def test_a_pod_that_cannot_come_in_holds_up_nobody(fields, reason):
    rig = Rig(batch("first", **fields, **QUEUED), queued("second", "1Gi", 1)).wait(86400)
    assert (rig.verdict("first"), rig["first"].queue_position) == (f"queue {reason}", None)
    assert rig.verdict("second") == "none room"


@pytest.mark.parametrize(("swap", "let_in"), [("64Gi", 5), ("12Gi", 4), ("4Gi", 1)])
def test_overcommit_lets_in_no_more_than_swap_can_back(swap, let_in):
    pods = [queued(f"pod-{number}", "3Gi") for number in range(9)]
    rig = Rig(*pods, settings="pool: {memory: {overcommit-ratio: 2}}", on=node(swap=swap))
    assert len(rig.having("none")) == let_in


def test_swap_that_has_shrunk_strands_no_pod():
    assert Rig(queued("only", "4Gi"), on=node(swap=0)).verdict("only") == "none room"


def test_nothing_is_let_in_at_the_soft_swap_limit():
    rig = Rig(batch("inside"), on=node(swap=Swap(10 * GIB, used_bytes=8 * GIB)))
    assert rig.add(queued("new", "1Gi")).verdict("new") == "queue no-swap-room"
    rig.node = node(swap=Swap(10 * GIB, used_bytes=8 * GIB - 1))
    assert rig.wait().verdict("new") == "none room"


def test_nothing_is_let_in_while_batch_work_is_paused_for_a_start():
    rig = Rig(batch("busy", cpu=3), priority("urgent", **WAITING), queued("job", "2Gi"))
    assert rig.verdict("job") == "queue priority-starting"
    assert rig.add(queued("wide", 0, cpu=2)).verdict("wide") == "queue no-room"
    assert rig.start("urgent").verdict("job") == "none room"


@pytest.mark.parametrize(
    ("inside", "overrides", "waits_s"),
    [
        (priority("inside", memory="6Gi"), {}, MAX_PAUSE_S),
        (batch("inside", memory="6Gi", endless=True), {}, MAX_PAUSE_S),
        (batch("inside", memory="6Gi", **WAITING), {}, MAX_PAUSE_S),
        (batch("inside", memory="6Gi"), {"inside": Override(True, "root")}, MAX_PAUSE_S),
        (batch("inside", memory="6Gi"), {}, 86400),
    ],
    ids=["priority", "a service", "never starts", "paused by hand", "a job that goes on and on"],
)
def test_pods_come_in_one_at_a_time_beside_work_that_may_never_end(inside, overrides, waits_s):
    rig = Rig(inside, queued("first", "3Gi", 1), queued("second", "6Gi", 2), overrides=overrides)
    assert rig.wait(waits_s - 1).having("queue") == {"first", "second"}
    assert rig.wait().verdict("first") == "none waited-long"
    assert rig.start("first").wait(3600).having("queue") == {"second"}


def test_a_job_comes_in_beside_services_that_take_turns_but_another_service_does_not():
    services = [batch(name, memory="4Gi", endless=True) for name in "ab"]
    rig = Rig(*services, queued("service", "4Gi", 1, endless=True), queued("job", "4Gi", 2))
    rig.wait(MAX_PAUSE_S)
    assert (rig.verdict("service"), rig.verdict("job")) == ("queue no-room", "none waited-long")


def test_a_pod_whose_swap_is_taken_for_good_holds_up_nobody():
    pods = queued("large", "3Gi", 1), queued("small", "512Mi", 2)
    behind_job = Rig(batch("job", memory="3Gi"), *pods, on=node(swap="4Gi"))
    assert behind_job["large"].queue_position == 1
    rig = Rig(batch("service", memory="3Gi", endless=True), *pods, on=node(swap="4Gi"))
    assert (rig.verdict("large"), rig.verdict("small")) == ("queue no-swap-room", "none backfill")


def test_a_rolling_update_does_not_wait_behind_the_pod_it_replaces():
    rig = Rig(replica("old", 1), queued("large", "7Gi"), on=node(swap="6Gi"))
    rig.add(replica("new", 2, **QUEUED), replica("newer", 2, **QUEUED))
    assert (rig.verdict("new"), rig["new"].why.detail) == ("none replacement", "default/old")
    assert rig.wait().having("queue") == {"large", "newer"}
    assert rig.start("new").having("pause") == {"old"}


def test_scaling_up_is_no_rolling_update():
    rig = Rig(replica("one", 1), replica("two", 1, **QUEUED))
    assert rig.verdict("two") == "queue no-room"


def test_an_update_that_grows_needs_room_for_the_difference():
    inside = replica("old", 1, "2Gi"), batch("job", memory="4Gi")
    assert Rig(*inside, replica("new", 2, "3Gi", **QUEUED)).verdict("new") == "none replacement"
    assert Rig(*inside, replica("new", 2, "5Gi", **QUEUED)).verdict("new") == "queue no-room"
    short_of_swap = Rig(*inside, replica("new", 2, "3Gi", **QUEUED), on=node(swap="6Gi"))
    assert short_of_swap.verdict("new") == "queue no-swap-room"


def test_an_operator_can_hold_one_pod_in_the_queue_and_let_another_past_it():
    overrides = {"held": Override(True, "root"), "pushed": Override(False, "root")}
    rig = Rig(
        batch("inside", memory="7Gi"),
        queued("held", 0),
        queued("pushed", "7Gi"),
        overrides=overrides,
    )
    assert rig.verdict("held") == "queue paused-by-hand"
    assert rig.verdict("pushed") == "none resumed-by-hand"


def test_releasing_everything_does_not_flood_the_box():
    overrides = {EVERYTHING: Override(False, "root")}
    assert Rig(queued("a", "5Gi"), queued("b", "5Gi"), overrides=overrides).having("queue") == {"b"}


def test_nothing_is_queued_in_a_cluster_of_several_nodes():
    assert Rig(queued("huge", "1Ti"), on=node(peers=1)).verdict("huge") == "none several-nodes"


def test_without_the_service_only_what_would_have_been_scheduled_is_let_in():
    pods = [pod("web", memory="3Gi"), queued("a", "3Gi"), queued("b", "3Gi"), queued("c", "1Gi")]
    assert [each.uid for each in fitting_unaided(pods, amounts(4, "8Gi"))] == ["a", "c"]
