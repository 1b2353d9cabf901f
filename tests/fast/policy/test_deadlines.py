"""A deadline counts only the time for which its pods ran, and an overrun is still ended."""

from dataclasses import replace

import pytest

from k3sprio.model.deadlines import Deadline, Extension
from k3sprio.model.snapshots import CronJob, Override
from k3sprio.model.workloads import Owner
from tests.fast.builders import MONDAY_NOON_AT, QUEUED, amounts, batch, priority, using
from tests.fast.policy.rig import Rig

JOB = Deadline("Job", "default", "step", "job", MONDAY_NOON_AT, 100)
OWN = Deadline("Pod", "default", "work", "work", MONDAY_NOON_AT, 100, Extension())
PAUSED = {"overrides": {"work": Override(True, "root")}}


def of_job(name="work", **fields):
    return batch(name, owners=(Owner("Job", "step"),), **fields)


def seconds_until_ended(rig, most_s=5000):
    """As the Job controller would: by the deadline, with the extension that has been written."""
    while rig.now_s < most_s:
        (job,) = rig.seen["jobs"]
        job = replace(job, extension=rig.plan.extensions.get(job, job.extension))
        rig.seen["jobs"] = (job,)
        if rig.now_s >= job.own_s + (job.extension.seconds if job.extension else 0):
            return rig.now_s
        rig.wait(2)
    return None


def test_a_job_that_is_never_held_back_is_left_as_it_was_written():
    rig = Rig(of_job(), jobs=(JOB,))
    assert not any(rig.wait(5).plan.extensions for _ in range(30))


def test_a_pause_of_any_length_is_made_up_for_and_no_more():
    rig = Rig(of_job(), jobs=(JOB,), **PAUSED)
    assert seconds_until_ended(rig, 4000) is None
    rig.seen["overrides"] = {}
    assert seconds_until_ended(rig) == pytest.approx(4100, abs=4)


@pytest.mark.parametrize(
    ("usage", "limits", "ended_s"),
    [
        (using("250m", cpu_wait_percent=75), 0, 400),  # starved
        (using(0, cpu_wait_percent=0), 0, 100),  # hung
        (using(4, cpu_wait_percent=100), 0, 100),  # more threads than CPUs
        (using("250m", cpu_wait_percent=75), "250m", 100),  # at its own limit
        (using(0, swap="1Gi", memory_stall_percent=50), 0, 200),
        (using(0, memory_stall_percent=50, io_stall_percent=50), 0, 100),  # not our doing
    ],
)
def test_only_the_waiting_that_k3sprio_causes_stops_the_clock(usage, limits, ended_s):
    pod = of_job(limits=amounts(limits))
    busy = using(f"{4000 - usage.cpu_millis}m")
    rig = Rig(pod, priority("busy"), usage={"work": usage, "busy": busy}, jobs=(JOB,))
    assert seconds_until_ended(rig) == pytest.approx(ended_s, abs=8)


def test_a_queued_job_waits_for_free_but_its_own_pods_do_not_stop_its_clock():
    hog, waiting = batch("hog", memory="6Gi"), of_job("waiting", memory="6Gi", **QUEUED)
    assert seconds_until_ended(Rig(hog, waiting, jobs=(JOB,)), 500) is None
    rig = Rig(of_job(memory="6Gi"), waiting, jobs=(JOB,))
    assert seconds_until_ended(rig) == pytest.approx(100, abs=4)


def test_a_pod_that_overruns_ends_its_job_although_another_is_paused():
    rig = Rig(of_job(), of_job("hung"), jobs=(JOB,), **PAUSED)
    assert seconds_until_ended(rig) == pytest.approx(100, abs=6)


def test_keep_deadline_goes_by_the_wall_clock():
    rig = Rig(of_job(annotations={"keep-deadline": "true"}), jobs=(JOB,), **PAUSED)
    assert seconds_until_ended(rig) == 100


def test_after_a_reboot_the_whole_extension_counts_as_lost_time():
    job = replace(JOB, started_at=MONDAY_NOON_AT - 1230, extension=Extension(1200))
    assert Rig(of_job(), jobs=(job,)).plan.state.ran_s == {"job": 30}


def test_a_job_that_has_ended_gets_its_deadline_back():
    job = replace(JOB, started_at=None, extension=Extension(1200))
    assert Rig(jobs=(job,)).plan.extensions == {job: None}


def test_a_pods_deadline_is_lowered_once_its_running_time_is_spent():
    rig = Rig(batch("work", deadline=OWN), **PAUSED).wait(500)
    rig.seen["overrides"] = {}
    assert rig.wait(1).wait(98).plan.extensions[OWN] is not None
    assert rig.wait(3).plan.extensions[OWN] is None


def test_a_pod_whose_deadline_cannot_be_raised_is_not_restrained():
    pod = batch("work", deadline=replace(OWN, extension=None), annotations={"on-priority": "pause"})
    assert Rig(pod, priority("urgent")).verdict("work") == "none fixed-deadline"


def test_a_paused_pod_is_thawed_before_the_kubelet_ends_it():
    kept = {"keep-deadline": "true"}
    rig = Rig(batch("work", deadline=replace(OWN, extension=None), annotations=kept), **PAUSED)
    assert 85 <= rig.seconds_until("work", "none terminating") <= 95
    assert Rig(batch("work", being_killed=True), **PAUSED).verdict("work") == "none terminating"


@pytest.mark.parametrize(("late_s", "overrides"), [(0, PAUSED["overrides"]), (600, {})])
def test_replace_waits_until_a_run_has_had_a_whole_period(late_s, overrides):
    job = replace(JOB, own_s=None, cronjob="often", scheduled_at=MONDAY_NOON_AT - late_s)
    cronjob = CronJob(batch("often"), 0, "*/10 * * * *", "UTC", replaces_jobs=True)
    rig = Rig(of_job(), jobs=(job,), cronjobs=(cronjob,), overrides=overrides)
    extension = rig.plan.extensions[job]
    assert extension.bars_replace
    rig.seen |= {"jobs": (job := replace(job, extension=extension),), "overrides": {}}
    assert not rig.wait(1).wait(590).plan.extensions
    assert rig.wait(15).plan.extensions == {job: None}
