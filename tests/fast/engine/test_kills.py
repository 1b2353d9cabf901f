"""A kill is recorded as a kill, whatever becomes of the pod afterwards."""

from dataclasses import replace

import pytest

from k3sprio.engine.transitions import Transitions
from k3sprio.model.snapshots import CronJob, ProbeResults, ProbeSample
from k3sprio.model.workloads import Ending, Owner, Phase, Probe, ProbeType
from tests.fast.builders import MONDAY_NOON_AT, batch, in_phase, using
from tests.fast.policy.rig import Rig


class Life:
    """One pod, and what the history says of how it and its containers ended."""

    def __init__(self, **fields):
        self.rig = Rig(batch("job", created_at=MONDAY_NOON_AT, **fields), usage={"job": using()})
        self.chronicle, self.told = Transitions(), []
        self.fail(0)

    def look(self):
        entries = self.chronicle.news(self.rig.snapshot, self.rig.plan)
        verbs = ("restart", "killed", "finish")
        self.told += [
            f"{e.verb} {e.reason}" for e in entries if e.verb in verbs or e.reason == "hung"
        ]
        return self

    def fail(self, count):
        results = {("job", "main", ProbeType.LIVENESS): ProbeResults(0, count)}
        self.rig.seen["probe_samples"] = (ProbeSample(self.rig.now_s + 5, results),)
        self.rig.wait(5).seen.clear()
        return self.look()

    def container(self, **fields):
        job = self.rig.workloads["job"]
        self.rig.add(replace(job, containers=(replace(job.containers[0], **fields),)))
        return self.look()

    def exit(self, reason="Error", code=137):
        return self.container(running=False, exit_reason=reason, exit_code=code)

    def restart(self, reason="Error", code=137):
        fields = {"running": True, "exit_reason": "", "exit_code": code, "last_exit": reason}
        return self.container(id="next", restarts=1, **fields)

    def delete(self, outcome="Failed"):
        job = in_phase(self.rig.workloads["job"], Phase.FINISHED)
        self.rig.add(replace(job, deleting=True, ending=Ending(outcome)))
        self.look().rig.remove("job")
        return self.look()


KEPT, RAISED = Probe(), Probe(raised=True)


@pytest.mark.parametrize(
    ("probe", "failures", "code", "cause"),
    [
        (KEPT, 3, 0, "LivenessProbeFailed"),
        (KEPT, 2, 137, "LivenessProbeFailed"),
        (KEPT, 2, 1, "Error"),
        (KEPT, 1, 137, "Error"),
        (RAISED, 2, 137, "Error"),
    ],
)
def test_a_restart_by_the_kubelets_probe_is_told_from_a_crash(probe, failures, code, cause):
    life = Life(liveness=probe).fail(failures).restart(code=code)
    assert life.told == [f"restart {cause}"]


def test_a_hang_is_told_once_and_is_the_cause_of_the_restart():
    life = Life(liveness=RAISED).fail(3).fail(4).exit().restart()
    assert life.told == ["warn hung", "restart Hung"]
    assert life.delete().told[2:] == ["finish Deleted"]


@pytest.mark.parametrize("outcome", ["Failed", "Succeeded"])
def test_a_kill_by_a_probe_counts_although_the_pod_is_deleted(outcome):
    assert Life(liveness=KEPT).fail(3).delete(outcome).told == ["killed LivenessProbeFailed"]


def test_an_oom_kill_counts_although_the_pod_is_deleted_before_any_restart():
    assert Life().exit("OOMKilled").delete().told == ["killed OOMKilled"]


def test_an_oom_kill_that_the_runtime_missed_is_known_from_the_cgroup():
    life = Life()
    life.rig.usage["job"] = using(oom_kills=1)
    assert life.exit().restart().told == ["restart OOMKilled"]


@pytest.mark.parametrize(
    ("age_s", "told"), [(30, "finish Deleted"), (60, "killed DeadlineExceeded")]
)
def test_a_deletion_at_its_jobs_deadline_is_a_kill(age_s, told):
    life = Life(job_deadline_s=60)
    life.rig.wait(age_s)
    assert life.delete().told == [told]


def test_a_deletion_for_the_next_run_of_its_cronjob_is_a_kill():
    fields = {"replaced_by_cronjob": "nightly"}
    assert Life(**fields).delete().told == ["finish Deleted"]
    life = Life(**fields)
    owners = (Owner("Job", "nightly-2"),)
    life.rig.add(batch("next", created_at=MONDAY_NOON_AT + 60, owners=owners, **fields))
    assert life.delete().told == ["killed ReplacedByCronJob"]


@pytest.mark.parametrize(
    ("age_s", "told"), [(50, "finish Deleted"), (60, "killed ReplacedByCronJob")]
)
@pytest.mark.parametrize("outcome", ["Failed", "Succeeded"])
def test_a_deletion_as_the_next_run_is_due_is_a_kill_before_that_run_has_a_pod(
    age_s, told, outcome
):
    life = Life(replaced_by_cronjob="minutely")
    life.rig.seen["cronjobs"] = (CronJob(batch("minutely"), 0, "* * * * *", "UTC"),)
    life.rig.wait(age_s - life.rig.now_s).add(replace(life.rig.workloads["job"], deleting=True))
    life.look().rig.wait(30)
    assert life.delete(outcome).told == [told]


def test_a_pod_that_is_deleted_as_soon_as_it_has_succeeded_did_succeed():
    assert Life().delete("Succeeded").told == ["finish Succeeded"]
