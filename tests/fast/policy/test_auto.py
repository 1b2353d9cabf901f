"""What batch work gets beside priority work."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Container, Probe
from tests.fast.builders import FINISHED, WAITING, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig


def sharing(*more, urgent_cpu=2):
    """Batch work that uses all it may, beside priority work, on four CPUs."""
    usage = {"urgent": using(urgent_cpu, cpu_stall_percent=0)}
    rig = Rig(priority("urgent", cpu=2), batch("job"), *more, usage=usage)
    for _ in range(15):
        for uid in rig.having("throttle"):
            rig.usage[uid] = using(f"{rig[uid].cpu_cap_millis}m")
        rig.wait()
    return rig


def stall(rig, **figures):
    rig.usage["urgent"] = replace(rig.usage["urgent"], **figures)
    return rig.wait()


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
    rig = Rig(batch("job", memory="1Gi", **fields), pod("web"), priority("urgent", **WAITING))
    assert rig.verdict("job") == f"{while_starting} priority-starting"
    assert rig.start("urgent").verdict("job") == f"{while_running} priority-running"
    assert rig.having("none") == {"web", "urgent"}
    assert rig.remove("urgent").verdict("job") == "none room"
    assert rig["job"].cpu_cap_millis is None


def test_pods_whose_memory_fits_are_throttled_and_the_rest_stay_paused():
    served = batch("large", memory="3Gi", behind_service=True)
    rig = Rig(batch("small", memory="1Gi"), served, priority("urgent", memory="6Gi"))
    assert (rig.having("throttle"), rig.having("pause")) == ({"small"}, {"large"})


@pytest.mark.parametrize(("urgent_cpu", "left_millis"), [(1, 3000), (2, 2000), (3, 1000)])
def test_throttled_batch_gets_the_cpu_that_priority_leaves(urgent_cpu, left_millis):
    assert 0.85 * left_millis <= sharing(urgent_cpu=urgent_cpu)["job"].cpu_cap_millis <= left_millis


def test_what_is_left_is_shared_fairly():
    rig = sharing(batch("second"))
    assert rig["job"].cpu_cap_millis == pytest.approx(rig["second"].cpu_cap_millis, rel=0.1)
    assert 1700 <= rig["job"].cpu_cap_millis + rig["second"].cpu_cap_millis <= 2000


def test_batch_keeps_a_floor_when_nothing_is_left_and_a_higher_one_for_probes():
    rig = sharing(batch("probed", liveness=Probe(8080)), urgent_cpu=4)
    assert rig["job"].cpu_cap_millis == rig.config.batch.cpu_floor_millis
    assert rig["probed"].cpu_cap_millis == rig.config.batch.probe_cpu_floor_millis


def test_a_stall_cuts_at_once_and_the_cap_grows_back_slowly():
    rig = sharing()
    full_millis = rig["job"].cpu_cap_millis
    assert stall(rig, cpu_stall_percent=50)["job"].cpu_cap_millis <= full_millis / 2
    assert stall(rig, cpu_stall_percent=0)["job"].cpu_cap_millis <= full_millis / 2
    for _ in range(20):
        rig.wait()
    assert rig["job"].cpu_cap_millis == pytest.approx(full_millis, rel=0.06)


def test_a_stall_that_the_cut_does_not_cure_pauses_and_for_longer_if_it_returns():
    rig, pauses_s = sharing(), []
    for _ in range(3):
        stall(rig, cpu_stall_percent=50)
        assert rig.seconds_until("job", "pause priority-stalled", most_s=10) is not None
        pauses_s.append(1 + stall(rig, cpu_stall_percent=0).seconds_until("job", "throttle"))
    assert pauses_s == [10, 20, 40]


@pytest.mark.parametrize("sign", [{"memory_stall_percent": 50}, {"major_faults_per_s": 1000}])
def test_waiting_for_memory_pauses_at_once_with_psi_or_without(sign):
    assert stall(sharing(), memory_bytes=7 * GIB, **sign).verdict("job") == "pause priority-stalled"
    at_its_own_limit = stall(sharing(), memory_bytes=GIB, **sign)
    assert at_its_own_limit.verdict("job") == "throttle priority-running"


def test_a_pod_that_is_starting_or_being_deleted_is_not_frozen():
    starting = batch("starting")
    starting = replace(starting, containers=(replace(starting.containers[0], started=False),))
    rig = Rig(starting, batch("deleted", deleting=True), priority("urgent", **WAITING))
    assert rig.verdict("starting") == "throttle warming-up"
    assert rig.verdict("deleted") == "none terminating"


def test_a_failed_probe_eases_a_pod_until_the_next_has_passed():
    job = batch("job", liveness=Probe(8080, period_s=10), annotations={"on-priority": "pause"})
    rig = Rig(job, priority("urgent"), failed_probes=frozenset({"job"}))
    assert rig.verdict("job") == "throttle probe-failed"
    assert rig["job"].cpu_cap_millis == rig.config.batch.eased_cpu_millis
    rig.seen.clear()
    assert rig.seconds_until("job", "pause") == 21


def test_swapping_out_keeps_ahead_of_priority_works_growth_and_no_further():
    def pushed_bytes(used, mib_per_s, **fields):
        growing = using(1, used, growth_bytes_per_s=mib_per_s * MIB)
        pods = batch("job", memory="5Gi", **fields), priority("urgent", memory="7Gi")
        return Rig(*pods, usage={"job": using(0, "5Gi"), "urgent": growing})["job"].swap_out_bytes

    assert pushed_bytes("100Mi", 0) == 0
    assert 0 < pushed_bytes("2Gi", 10) < pushed_bytes("2Gi", 300) < 5 * GIB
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


def test_memory_is_not_fetched_back_beside_priority_work():
    rig = swapped_out_for_priority().remove("urgent").add(priority("small"))
    assert rig["job"].action == "throttle"
    assert not rig["job"].swap_in


def test_memory_is_not_fetched_back_unless_all_of_it_fits():
    rig = swapped_out_for_priority()
    rig.node = node(used=amounts(0, "2560Mi"))
    assert rig.remove("urgent")["job"].action == "none"
    assert not rig["job"].swap_in


@pytest.mark.parametrize(
    ("urgent", "job", "job_uses", "seconds"),
    [
        ({"memory": "7Gi"}, {}, "7Gi", 0.5),
        (WAITING, {}, "1Gi", 1),
        ({"annotations": {"active-when": "busy"}}, {}, "1Gi", 1),
        ({}, {}, "1Gi", 1),
        ({"memory": "7Gi"}, {}, "1Gi", 1),
        ({"memory": "7Gi"}, {}, "1Mi", 2),
        ({}, {"annotations": {"on-priority": "pause"}}, "1Gi", 2),
        (FINISHED, {}, "7Gi", 2),
        (FINISHED, {}, "1Gi", 5),
    ],
    ids=[
        *("swapping", "starting", "idle", "sharing CPU", "may have to swap", "swapped out"),
        *("paused", "short of RAM", "at rest"),
    ],
)
def test_the_next_look_comes_sooner_the_more_is_at_stake(urgent, job, job_uses, seconds):
    pods = priority("urgent", **urgent), batch("job", memory="4Gi", **job)
    assert Rig(*pods, usage={"job": using(0, job_uses)}).wait().plan.look_again_s == seconds


def test_a_pod_whose_container_has_exited_is_not_said_to_be_starting():
    ended = batch("job", containers=(Container("main", exit_code=0),))
    assert Rig(ended, priority("urgent")).verdict("job") == "none exited"
