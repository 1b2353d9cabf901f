"""The kernel shares out the CPU, and one cap helps the work that weights do not reach."""

import pytest

from k3sprio.model.workloads import Probe
from tests.fast.builders import amounts, batch, node, pod, priority, unit, using
from tests.fast.policy.rig import Rig

UNIT_RULE = "rules: [{match: {unit: work}, role: priority}]"
EXPOSED = {
    "Guaranteed": priority("work", cpu=2, qos_class="Guaranteed"),
    "BestEffort": priority("work", qos_class="BestEffort"),
    "a tiny request": priority("work", cpu="10m"),
    "a normal pod": pod("work", qos_class="BestEffort"),
    "a host unit": unit("work.service"),
}


def beside(work, *more, cpus=1, stall_percent=50, **fields):
    """On four CPUs, of which batch work takes all that it is left."""
    usage = {work.uid: using(cpus, cpu_stall_percent=stall_percent), "job": using(4 - cpus)}
    return Rig(work, batch("job"), *more, usage=usage, settings=UNIT_RULE, **fields)


def test_beside_a_burstable_pod_there_is_no_cap_and_no_pause_however_it_stalls():
    rig = beside(priority("work", cpu=1), stall_percent=90).wait(60)
    assert (rig.verdict("job"), rig["job"].cpu_cap_millis) == ("throttle priority-running", None)
    assert "work" not in rig.plan.watch_stalls


@pytest.mark.parametrize("work", EXPOSED.values(), ids=EXPOSED)
def test_work_that_weights_do_not_reach_gets_its_use_and_its_wait(work):
    rig = beside(work)
    assert (rig["job"].action, rig["job"].cpu_cap_millis) == ("throttle", 2000)
    assert work.uid in rig.plan.watch_stalls


@pytest.mark.parametrize("work", EXPOSED.values(), ids=EXPOSED)
def test_but_only_if_it_waits(work):
    assert beside(work, stall_percent=5)["job"].cpu_cap_millis is None


def test_one_stall_counts_once_however_often_it_is_seen():
    rig = beside(EXPOSED["Guaranteed"])
    assert {rig.wait(0.05)["job"].cpu_cap_millis for _ in range(20)} == {2000}


@pytest.mark.parametrize(
    ("kind", "between_bursts", "afterwards"),
    [
        ("Guaranteed", "throttle priority-stalled", "throttle priority-running"),
        ("a normal pod", "throttle cpu-pool", "none room"),
    ],
)
def test_the_cap_stays_while_that_work_is_busy_and_lets_go_as_fast_as_it_takes(
    kind, between_bursts, afterwards
):
    rig = beside(EXPOSED[kind])
    for _ in range(3):
        rig.usage.update(work=using(2, cpu_stall_percent=0), job=using(2))
        assert rig.wait(2)["job"].cpu_cap_millis == rig.wait(600)["job"].cpu_cap_millis == 2000
        rig.usage["work"] = using(0, cpu_stall_percent=0)
        assert rig.wait(2)["job"].cpu_cap_millis is None
        assert rig.verdict("job") == between_bursts
        assert rig.plan.cpu_alarms == {"work"}
    assert rig.wait(31).wait().verdict("job") == afterwards


CROWDED = using(1, cpu_stall_percent=10, cpu_wait_percent=100)


def test_crowded_threads_get_the_whole_node_at_first_and_pinned_ones_do_not_keep_it():
    rig = beside(EXPOSED["BestEffort"], stall_percent=0)
    rig.usage["work"] = CROWDED
    caps_millis = [rig.wait(s)["job"].cpu_cap_millis for s in (1, 1, 1, 600)]
    assert caps_millis == [rig.config.batch.cpu_floor_millis] * 2 + [2889] * 2


def test_no_room_is_made_beyond_a_pods_own_limit():
    rig = beside(priority("work", cpu=2, qos_class="Guaranteed", limits=amounts(2)))
    rig.usage["work"] = CROWDED
    assert rig.wait(1)["job"].cpu_cap_millis == 2000


def test_more_work_under_an_old_cap_rings_and_is_treated_like_the_first():
    rig = beside(EXPOSED["Guaranteed"], priority("more", qos_class="BestEffort")).wait(20)
    assert (rig.plan.cpu_alarms, rig.plan.requeue_after_s) == ({"more"}, 2)
    rig.usage["more"] = CROWDED
    assert rig.wait(1)["job"].cpu_cap_millis == rig.config.batch.cpu_floor_millis
    assert (rig.plan.cpu_alarms, rig.plan.requeue_after_s) == (set(), 0.5)


def test_a_normal_pod_that_waits_is_named_and_the_throttle_ends_after_it():
    rig = beside(EXPOSED["a normal pod"])
    assert str(rig["job"].why).endswith("short of CPU: default/work had to wait for CPU")
    assert rig.remove("work").verdict("job") == "none room"


def test_the_systems_own_use_comes_out_of_the_cap():
    rig = beside(EXPOSED["Guaranteed"], on=node(used=amounts("500m")))
    assert rig["job"].cpu_cap_millis == 1500


def test_the_cap_is_shared_fairly_and_what_one_does_not_use_goes_to_the_others():
    rig = beside(EXPOSED["Guaranteed"], batch("second"), batch("quiet"))
    rig.usage.update(job=using("1450m"), second=using("1450m"), quiet=using("100m"))
    assert [rig.wait()[uid].cpu_cap_millis for uid in ("job", "second", "quiet")] == [925, 925, 150]


def test_batch_keeps_a_floor_when_nothing_is_left_and_a_higher_one_for_probes():
    rig = beside(EXPOSED["Guaranteed"], batch("probed", liveness=Probe()), cpus=3)
    assert rig["job"].cpu_cap_millis == rig.config.batch.cpu_floor_millis
    assert rig["probed"].cpu_cap_millis == rig.config.batch.probe_cpu_floor_millis


def test_priority_pods_that_stall_each_other_pause_nobody():
    stalled = using(2, cpu_stall_percent=50)
    work = (priority(name, qos_class="Guaranteed") for name in "ab")
    rig = Rig(*work, batch("job"), usage=dict.fromkeys("ab", stalled))
    assert rig.seconds_until("job", "pause", most_s=600) is None


def test_the_usage_trigger_is_off_by_default_and_holds_the_node_at_its_lower_percent():
    pods = batch("job"), batch("spared", priority=10), pod("web", cpu=1)
    usage = {"job": using(2), "spared": using(1), "web": using("500m")}
    assert Rig(*pods, usage=usage).having("throttle") == set()
    settings = "pool: {cpu: {usage: {upper-percent: 80, lower-percent: 75, priority-threshold: 0}}}"
    rig = Rig(*pods, usage=usage, settings=settings)
    assert (rig.verdict("job"), rig.verdict("spared")) == ("throttle cpu-usage", "none room")
    rig.usage["job"] = using("1500m")
    assert rig.wait()["job"].cpu_cap_millis == 3000 - 1500
    rig.usage["job"] = using("100m")
    assert rig.wait().verdict("job") == "none room"


def test_an_alarm_brings_the_cap_and_a_young_cap_is_looked_at_often():
    rig = beside(EXPOSED["Guaranteed"], stall_percent=0)
    assert (rig.plan.cpu_alarms, rig.plan.requeue_after_s) == ({"work"}, 5)
    rig.usage["work"] = using(1, cpu_stall_percent=50)
    assert [rig.wait(s).plan.requeue_after_s for s in (1, 4, 60)] == [0.5, 1, 2]
    assert rig.plan.cpu_alarms == set()


def test_without_pressure_information_it_is_looked_for():
    rig = beside(EXPOSED["Guaranteed"], stall_percent=0, on=node(pressure=None))
    assert rig.plan.requeue_after_s == 2
