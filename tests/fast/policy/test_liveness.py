"""Which probe failures count against a container, and what becomes of pods that keep theirs."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Override, Pressure, ProbeResults, ProbeSample, Swap
from k3sprio.model.workloads import Probe, ProbeType
from tests.fast.builders import QUEUED, WAITING, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig

RAISED, KEPT = Probe(raised=True), Probe()
PAUSE = {"on-priority": "pause"}


class Kubelet:
    """Probes `job` every ten seconds, and is sampled twice as often."""

    def __init__(self, rig, kind=ProbeType.LIVENESS):
        self.rig, self.key, self.results = rig, ("job", "main", kind), ProbeResults()
        self.sample()

    def sample(self):
        self.rig.seen["probe_samples"] = (
            ProbeSample(self.rig.now_s + 5, {self.key: self.results}),
        )
        self.rig.wait(5)
        del self.rig.seen["probe_samples"]

    def probe(self, outcomes):
        """`.` passes and `x` fails. Returns how many failures count."""
        for outcome in outcomes:
            self.sample()
            passed = outcome == "."
            self.results = ProbeResults(
                self.results.successes + passed, self.results.failures + (not passed)
            )
            self.sample()
        return sum(each.failures for each in self.rig["job"].failing_probes)

    @property
    def hung(self):
        return any(each.hung for each in self.rig["job"].failing_probes)


def watched(*others, usage=None, on=None, **fields):
    job = batch("job", **{"cpu": 1, "liveness": RAISED, **fields})
    return Kubelet(Rig(job, *others, usage={"job": usage} if usage else {}, on=on))


def test_a_container_is_hung_at_the_very_failure_that_the_kubelet_would_act_on():
    kubelet = watched()
    assert (kubelet.probe("..xx"), kubelet.hung) == (2, False)
    assert (kubelet.probe("x"), kubelet.hung) == (3, True)


def test_a_pass_starts_the_count_again():
    assert watched().probe("xx.xx.x") == 1


def test_the_clock_stops_during_a_pause_and_goes_on_after_it():
    kubelet = watched(annotations=PAUSE)
    kubelet.probe("xx")
    kubelet.rig.add(priority("urgent"))
    assert kubelet.probe("x" * 20) == 2
    assert kubelet.rig.plan.sample_probes_s == 1  # it is one short
    kubelet.rig.remove("urgent")
    kubelet.sample()
    assert (kubelet.probe("x"), kubelet.hung) == (3, True)


def test_failures_of_a_pause_that_are_read_only_after_it_do_not_count():
    kubelet = watched(priority("urgent"), annotations=PAUSE)
    assert kubelet.rig.plan.sample_probes_s is None
    kubelet.rig.wait(600).remove("urgent")
    kubelet.results = ProbeResults(0, 60)
    kubelet.rig.wait(60)
    kubelet.sample()
    assert kubelet.probe("") == 0


@pytest.mark.parametrize(
    ("beside", "fields", "counted"),
    [
        ("priority", {"usage": using("20m", cpu_throttled=True)}, 0),
        ("priority", {"usage": using(2, cpu_stall_percent=30)}, 0),
        ("priority", {"usage": using(major_faults_per_s=5)}, 0),
        ("priority", {"usage": using(memory_stall_percent=50)}, 0),
        ("priority", {"on": node(pressure=Pressure(io_percent=40))}, 0),
        ("priority", {"usage": using(0, cpu_stall_percent=0)}, 3),
        ("normal", {"usage": using("10m", cpu_stall_percent=90)}, 0),
        ("normal", {"usage": using(1, cpu_stall_percent=50)}, 3),
        ("normal", {"usage": using(1, cpu_throttled=True)}, 3),
        ("normal", {"usage": using(swap="1Gi", major_faults_per_s=500)}, 0),
        ("normal", {"usage": using(swap="1Gi")}, 3),
        ("normal", {"usage": using(major_faults_per_s=500)}, 3),
        ("normal", {"on": node(swap=Swap(GIB, out_bytes_per_s=50 * MIB))}, 0),
    ],
    ids=[
        *("at our cap", "throttled and waiting", "throttled and faulting", "in a memory cap"),
        *("throttled on a busy disk", "asleep under a cap", "starved at the least weight"),
        *("has what it asked for", "at its own limit", "coming back from swap"),
        *("needs nothing from swap", "reads its own files", "the node swaps"),
    ],
)
def test_failures_count_unless_the_pod_was_in_fact_held_up(beside, fields, counted):
    assert watched(pod("other", beside), **fields).probe("xxx") == counted


def test_a_hang_is_found_during_a_turn():
    kubelet = watched(priority("urgent"), annotations=PAUSE)
    assert kubelet.rig.seconds_until("job", "throttle turn", step_s=10) == 600
    kubelet.probe("xxxx")
    assert kubelet.hung


def test_a_pod_has_time_to_get_its_memory_back():
    kubelet = watched(priority("urgent", memory="7Gi"), memory="5Gi", usage=using(0, "1Gi", "4Gi"))
    assert kubelet.rig.verdict("job") == "pause memory-pool"
    kubelet.rig.remove("urgent")
    for left_mib in range(4000, 0, -200):
        kubelet.rig.usage["job"] = using(0, "1Gi", f"{left_mib}Mi")
        assert kubelet.probe("x") == 0
    assert kubelet.probe("x" * 6) >= 3


def test_a_paused_server_stops_the_clock_of_its_neighbours():
    holds = {"db": Override(True, "root")}
    rig = Rig(batch("job", liveness=RAISED), batch("db", behind_service=True), overrides=holds)
    assert Kubelet(rig).probe("xxxx") == 0


def test_a_restart_of_the_kubelet_or_the_container_starts_the_count_again():
    kubelet = watched()
    kubelet.probe("xx")
    kubelet.results = ProbeResults()
    assert kubelet.probe("x") == 1
    kubelet.rig.add(batch("job", liveness=RAISED, restarts=1))
    assert kubelet.probe("xx") == 2


def test_failures_from_before_the_service_started_do_not_count():
    rig = Rig(batch("job", liveness=RAISED))
    sample = ProbeSample(1, {("job", "main", ProbeType.LIVENESS): ProbeResults(0, 500)})
    rig.seen["probe_samples"] = (sample,)
    assert rig.wait(5)["job"].failing_probes == ()


def starting(probe, **fields):
    job = batch("job", **fields)
    return replace(job, containers=(replace(job.containers[0], started=False, startup=probe),))


def test_a_startup_probe_counts_from_the_first_failure_of_a_pod_seen_in_the_queue():
    job = starting(RAISED)
    queued = batch("job", **QUEUED)
    rig = Rig(replace(queued, containers=(replace(job.containers[0], id="", running=False),)))
    sample = ProbeSample(5, {("job", "main", ProbeType.STARTUP): ProbeResults(0, 3)})
    rig.add(job).seen["probe_samples"] = (sample,)
    assert [each.hung for each in rig.wait(5)["job"].failing_probes] == [True]


@pytest.mark.parametrize(
    ("probe", "verdict"), [(RAISED, "pause priority-starting"), (KEPT, "throttle warming-up")]
)
def test_a_starting_pod_is_paused_only_if_its_startup_clock_stops(probe, verdict):
    assert Rig(starting(probe), priority("urgent", **WAITING)).verdict("job") == verdict


def test_a_pod_that_stops_being_batch_is_still_watched():
    kubelet = Kubelet(Rig(pod("job", liveness=RAISED)))
    assert (kubelet.probe("xxx"), kubelet.hung) == (3, True)


def test_nothing_is_sampled_for_pods_that_are_the_kubelets_business():
    assert Rig(pod("web", liveness=KEPT), batch("plain")).plan.sample_probes_s is None
    assert Rig(batch("job", liveness=RAISED)).plan.sample_probes_s == 5


def test_a_kept_probe_is_never_acted_on_by_us():
    kubelet = watched(liveness=KEPT)
    assert (kubelet.probe("xxx"), kubelet.hung) == (3, False)


@pytest.mark.parametrize(
    ("urgent", "seen", "verdict", "cap_millis"),
    [
        (WAITING, {}, "throttle priority-starting", None),
        ({"memory": "7Gi"}, {}, "throttle memory-pool", None),
        ({}, {"overrides": {"job": Override(True, "root")}}, "throttle paused-by-hand", 250),
        ({}, {"node_problem": "Hot"}, "throttle node-problem", 250),
    ],
)
def test_a_pod_that_keeps_its_probes_is_never_frozen(urgent, seen, verdict, cap_millis):
    rig = Rig(
        batch("job", cpu=4, memory="2Gi", liveness=KEPT), priority("urgent", **urgent), **seen
    )
    assert (rig.verdict("job"), rig["job"].cpu_cap_millis) == (verdict, cap_millis)


@pytest.mark.parametrize(("urgent_uses", "is_swapped"), [("3Gi", False), ("3900Mi", True)])
def test_and_is_swapped_out_only_once_ram_has_run_out(urgent_uses, is_swapped):
    usage = {"job": using(1, "4Gi"), "urgent": using(1, urgent_uses, growth_bytes_per_s=GIB)}
    rig = Rig(batch("job", liveness=KEPT), priority("urgent", memory="7Gi"), usage=usage)
    assert bool(rig["job"].swap_out_bytes) is is_swapped


@pytest.mark.parametrize(
    ("job", "urgent", "verdict"),
    [
        (batch("job", liveness=KEPT), {}, "throttle memory-pool"),
        (starting(KEPT), {}, "throttle warming-up"),
        (batch("job", deleting=True), {}, "none terminating"),
        (batch("job"), {"annotations": {"active-when": "busy"}}, "none alone"),
    ],
)
def test_nothing_is_un_paused_into_memory_that_is_not_there(job, urgent, verdict):
    usage = {"job": using(0, "100Mi", "4Gi"), "urgent": using(0, "7Gi")}
    pods = job, priority("urgent", memory="7Gi", **urgent)
    rig = Rig(*pods, usage=usage)
    assert rig.verdict("job") == verdict
    assert rig["job"].memory_cap_bytes <= 100 * MIB + rig.snapshot.observed.node.available_bytes


def test_a_pod_that_keeps_its_probes_is_the_last_to_lose_its_memory():
    kept, raised = (batch(n, memory="3Gi", liveness=p) for n, p in (("a", KEPT), ("b", RAISED)))
    for pods in ((kept, raised), (replace(kept, uid="c"), raised)):
        assert Rig(*pods, priority("urgent", memory="4Gi")).having("pause") == {"b"}
