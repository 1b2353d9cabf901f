"""What batch work gets beside priority work."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Container
from tests.fast.builders import FINISHED, WAITING, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig


@pytest.mark.parametrize(
    ("fields", "while_starting", "while_running"),
    [
        ({}, "pause", "throttle"),
        ({"annotations": {"on-priority": "pause"}}, "pause", "pause"),
        ({"annotations": {"on-priority": "throttle"}}, "throttle", "throttle"),
        ({"behind_service": True}, "throttle", "throttle"),
    ],
)
def test_each_mode_through_the_life_of_a_priority_pod(fields, while_starting, while_running):
    rig = Rig(
        batch("job", cpu=3, memory="1Gi", **fields), pod("web"), priority("urgent", **WAITING)
    )
    assert rig.verdict("job") == f"{while_starting} priority-starting"
    assert rig.start("urgent").verdict("job") == f"{while_running} priority-running"
    assert rig.having("none") == {"web", "urgent"}
    assert rig.remove("urgent").verdict("job") == "none room"
    assert rig["job"].cpu_cap_millis is None


def test_pods_whose_memory_fits_are_throttled_and_the_rest_stay_paused():
    served = batch("large", memory="3Gi", behind_service=True)
    rig = Rig(batch("small", memory="1Gi"), served, priority("urgent", memory="6Gi"))
    assert (rig.having("throttle"), rig.having("pause")) == ({"small"}, {"large"})


def test_a_pod_that_is_starting_or_being_deleted_is_not_frozen():
    starting = batch("starting")
    starting = replace(starting, containers=(replace(starting.containers[0], started=False),))
    rig = Rig(starting, batch("deleted", deleting=True), priority("urgent", **WAITING))
    assert rig.verdict("starting") == "throttle warming-up"
    assert rig.verdict("deleted") == "none terminating"


def test_swapping_out_keeps_ahead_of_priority_works_growth_and_no_further():
    def pushed_bytes(used, mib_per_s, **fields):
        growing = using(1, used, growth_bytes_per_s=mib_per_s * MIB)
        pods = batch("job", memory="5Gi", **fields), priority("urgent", memory="7Gi")
        return Rig(*pods, usage={"job": using(0, "5Gi"), "urgent": growing})["job"].swap_out_bytes

    assert pushed_bytes("100Mi", 0) == 0
    assert 0 < pushed_bytes("2Gi", 100) < pushed_bytes("2Gi", 300) < 5 * GIB
    assert pushed_bytes("2Gi", 300, annotations={"swap": "100Mi"}) == 100 * MIB
    assert pushed_bytes("2Gi", 300, annotations={"swap": "off"}) == 0


def swapped_out_for_priority():
    pods = batch("job", memory="5Gi"), priority("urgent", memory="7Gi")
    rig = Rig(*pods, usage={"job": using(0, "1Gi", swap="4Gi")}).wait(60)
    assert not rig["job"].swap_in
    return rig


def test_memory_is_fetched_back_at_a_resume_and_not_for_ever():
    rig = swapped_out_for_priority().remove("urgent")
    assert rig["job"].swap_in
    assert not rig.wait(3600)["job"].swap_in


@pytest.mark.parametrize("mib_per_s", [1, 8])
def test_memory_is_fetched_back_to_the_end_from_a_slow_disk(mib_per_s):
    rig = swapped_out_for_priority().remove("urgent")
    for left_mib in range(4096, 8, -5 * mib_per_s):
        rig.usage["job"] = using(1, f"{5120 - left_mib}Mi", swap=f"{left_mib}Mi")
        assert rig.wait(5)["job"].swap_in, f"given up with {left_mib} MiB left"


def test_memory_that_goes_in_and_out_of_swap_is_not_on_its_way_back():
    rig = swapped_out_for_priority().remove("urgent")
    for left_mib in [2048, 1024] * 30:
        rig.usage["job"] = using(1, f"{5120 - left_mib}Mi", swap=f"{left_mib}Mi")
        rig.wait(5)
    assert not rig["job"].swap_in


def test_memory_is_fetched_back_beside_priority_work_that_leaves_the_room():
    rig = swapped_out_for_priority().remove("urgent").add(priority("small"))
    assert (rig["job"].action, rig["job"].swap_in) == ("throttle", True)


def test_memory_is_not_fetched_back_unless_all_of_it_fits():
    rig = swapped_out_for_priority()
    rig.node = node(used=amounts(0, "2700Mi"))
    assert rig.remove("urgent")["job"].action == "none"
    assert not rig["job"].swap_in


@pytest.mark.parametrize(
    ("used", "mib_per_s", "seconds"),
    [("1Gi", 0, 5), ("7892Mi", 0, 3), ("4Gi", 2048, 2), ("7Gi", 8000, 0.5)],
)
def test_the_next_reconcile_comes_before_growth_can_use_up_the_ram(used, mib_per_s, seconds):
    usage = {"web": using(0, used, growth_bytes_per_s=mib_per_s * MIB)}
    assert Rig(pod("web"), batch("job"), usage=usage).plan.requeue_after_s == seconds
    assert Rig(pod("web"), usage=usage).plan.requeue_after_s == 5


@pytest.mark.parametrize(
    ("urgent", "seconds"),
    [({}, 5), ({"memory": "7Gi"}, 2), (FINISHED, 5)],
    ids=["weights do it", "it may come to wait for a paused pod", "at rest"],
)
def test_and_sooner_while_priority_work_has_to_be_watched(urgent, seconds):
    pods = priority("urgent", cpu=1, **urgent), batch("job", memory="4Gi")
    assert Rig(*pods).wait().plan.requeue_after_s == seconds


def test_a_pod_whose_container_has_exited_is_not_said_to_be_starting():
    ended = batch("job", containers=(Container("main", exit_code=0),))
    assert Rig(ended, priority("urgent")).verdict("job") == "none exited"
