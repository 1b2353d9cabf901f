"""Room is made as soon as a priority pod is seen, for as much as it is expected to fill."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Owner
from k3sprio.policy import need
from tests.fast.builders import WAITING, amounts, batch, priority, using
from tests.fast.policy.rig import Rig

KEPT_FREE_GIB, FREE_GIB = 0.8, 2


@pytest.fixture
def rig():
    return Rig(batch("job", memory="6Gi"), usage={"job": using(1, "6Gi")})


def run_once(rig, pod, used):
    rig.usage[pod.uid] = using(1, used)
    rig.add(pod).remove(pod.uid).wait(600)


def made_room_gib(rig):
    pushed_gib = rig["job"].swap_out_bytes / GIB
    return round(pushed_gib and pushed_gib + FREE_GIB - KEPT_FREE_GIB, 1)


@pytest.mark.parametrize("stated", [{"memory": "5Gi"}, {"limits": amounts(0, "5Gi")}])
def test_at_first_sight_room_is_made_for_all_that_it_states(rig, stated):
    assert made_room_gib(rig.add(priority("urgent", **stated, **WAITING))) == 5


def test_one_that_turns_out_not_to_grow_gets_no_more(rig):
    rig.add(priority("urgent", memory="5Gi", **WAITING)).wait(3)
    rig.usage["urgent"] = using(1, "100Mi")
    assert made_room_gib(rig.start("urgent")) == 5
    assert made_room_gib(rig.wait(10)) == 0


@pytest.mark.parametrize(
    ("asked", "used", "room_gib"), [("5Gi", "3Gi", 3.3), ("5Gi", "50Mi", 0), (0, "3Gi", 3.3)]
)
def test_an_earlier_pod_of_its_owner_says_how_much(rig, asked, used, room_gib):
    owners = (Owner("ReplicaSet", "camera-1"), Owner("Deployment", "camera"))
    run_once(rig, priority("first", memory=asked, owners=owners), used)
    assert (
        made_room_gib(rig.add(priority("next", memory=asked, owners=owners, **WAITING))) == room_gib
    )


@pytest.mark.parametrize("change", [{"namespace": "other"}, {"requests": amounts(0, "4Gi")}])
def test_but_not_one_of_another_namespace_or_request(rig, change):
    run_once(rig, priority("urgent", memory="5Gi"), "50Mi")
    assert (
        made_room_gib(rig.add(replace(priority("urgent", memory="5Gi", **WAITING), **change))) >= 4
    )


def test_only_the_latest_owners_are_remembered(rig, monkeypatch):
    monkeypatch.setattr(need, "MOST_OWNERS", 2)
    for name in "abac":
        run_once(rig, priority(name), "1Gi")
    assert list(rig.plan.state.peaks_bytes) == ["default/a 0", "default/c 0"]


@pytest.mark.parametrize("earlier", ["run", "another-name"])
def test_a_generous_request_pauses_nobody_once_an_earlier_run_is_known(rig, earlier):
    run_once(rig, priority(earlier, memory="6Gi"), "1Gi")
    rig.add(priority("run", memory="6Gi", **WAITING))
    rig.usage["run"] = using(1, "900Mi", growth_bytes_per_s=500 * MIB)
    assert rig.start("run").verdict("job") == "throttle priority-running"
