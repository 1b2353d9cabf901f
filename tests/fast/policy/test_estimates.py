"""An estimate comes true on a node where pods take what their earlier runs took."""

from dataclasses import replace

import pytest

from k3sprio.engine.describe import describe
from k3sprio.engine.transitions import Transitions
from k3sprio.model.plans import Accounts, Run
from k3sprio.model.snapshots import CronJob, DrainRequest, Override
from k3sprio.model.workloads import Ending, Owner, Phase
from k3sprio.policy.accounts import runs_key
from k3sprio.render.drain import drain_lines
from k3sprio.render.outlook import answer_lines
from tests.fast.builders import QUEUED, WAITING, batch, in_phase, node, pod, priority, using
from tests.fast.policy.rig import Rig


def knowing(rig, **runs):
    learned = {f"default/{name}-*": tuple(Run(*run) for run in its) for name, its in runs.items()}
    rig._state = replace(rig._state, accounts=Accounts(runs=learned))
    return rig.wait(0)


def told(rig):
    return {pod["uid"]: pod for pod in describe(rig.snapshot, rig.plan)["pods"]}


def times(rig, uid):
    return told(rig)[uid]["starts_in_s"], told(rig)[uid]["ends_in_s"]


@pytest.mark.parametrize(
    ("name", "owners", "key"),
    [
        ("x", [("Job", "shard-1-29123456"), ("CronJob", "shard-1")], "shard-1"),
        ("x", [("Job", "backup-20270101")], "backup-*"),
        ("x", [("Job", "x265-7")], "x265-*"),
        ("flow-k7x2q-resize-123456789", [("Workflow", "flow-k7x2q")], "flow-*-resize-*"),
    ],
)
def test_runs_belong_together_by_their_cronjob_or_else_their_name(name, owners, key):
    assert runs_key(pod(name, owners=tuple(Owner(*each) for each in owners))) == f"default/{key}"


@pytest.mark.parametrize(
    ("first", "last", "learned"),
    [
        (WAITING, {"ending": Ending("Succeeded")}, (Run(50, 25),)),
        (WAITING, {"ending": Ending("Failed")}, None),
        (WAITING, {"ending": Ending("Succeeded"), "deleting": True}, None),
        ({}, {"ending": Ending("Succeeded")}, None),  # it began before the service
    ],
)
def test_a_whole_run_that_succeeds_is_learned_without_its_waiting(first, last, learned):
    rig = Rig(batch("job-1", **first)).start("job-1")
    rig.usage["job-1"] = using(1, cpu_used_s=50, cpu_stall_percent=50)
    rig.wait(50).seen["overrides"] = {"job-1": Override(True, "root")}
    rig.wait(0).wait(500).add(replace(in_phase(batch("job-1"), Phase.FINISHED), **last)).wait(5)
    assert rig.plan.state.accounts.runs.get("default/job-*") == learned


def test_batch_pods_share_what_a_service_leaves_and_each_end_admits_the_next():
    queue = [batch(f"job-{n}", memory="3Gi", **QUEUED) for n in (3, 4, 5)]
    rig = Rig(
        priority("camera", cpu=1, endless=True),
        *(batch(f"job-{n}", memory="3Gi") for n in (1, 2)),
        *queue,
        on=node(2),
        usage={"job-1": using("500m", "3Gi", cpu_used_s=60)},
    )
    knowing(rig, job=[(100, 50)])
    assert [times(rig, f"job-{n}") for n in range(1, 6)] == [
        (None, 80),
        (None, 200),
        (80, 280),
        (200, 400),
        (280, 440),
    ]
    assert answer_lines(told(rig)["job-4"]) == [
        "It waits for memory that is held by default/job-1, default/job-2.",
        "1 pod is ahead of it in the queue.",
        "It should start in about 3m and end in about 7m, going by 1 earlier run of default/job-*.",
    ]


@pytest.mark.parametrize(
    ("schedule", "role", "work_s", "ends_in_s"),
    [
        ("0 13 * * *", "priority", 3000, 3000),
        ("0 13 * * *", "priority", 4000, 4150),
        ("0 13 * * *", "batch", 4000, 4000),
        ("*/10 * * * *", "priority", 1500, 1800),
        ("*/10 * * * *", "priority", 45_150, 60_000),
    ],
)
def test_the_coming_runs_of_a_priority_cronjob_are_foreseen(schedule, role, work_s, ends_in_s):
    """It is noon. For 300 s, each run leaves the Job one of the two CPUs that it would use."""
    rig = Rig(
        batch("job-1"), on=node(2), cronjobs=(CronJob(pod("scan", role), 0, schedule, "UTC"),)
    )
    runs = {"default/job-*": (Run(2 * work_s, work_s),), "default/scan": (Run(300, 300),)}
    rig._state = replace(rig._state, accounts=Accounts(runs=runs))
    assert times(rig.wait(0), "job-1") == (None, pytest.approx(ends_in_s))


def test_a_paused_pod_goes_on_when_the_priority_job_should_end():
    rig = Rig(batch("job-1", memory="6Gi"), priority("urgent-1", memory="6Gi"))
    assert times(knowing(rig, job=[(100, 100)], urgent=[(30, 30)]), "job-1") == (30, 130)
    assert times(knowing(rig, job=[(100, 100)]), "job-1") == (None, None)
    assert "it is not known when its wait ends" in answer_lines(told(rig)["job-1"])[-1]


def test_the_room_that_priority_work_leaves_goes_to_the_paused_pod_before_the_queue():
    rig = Rig(
        batch("job-1", memory="6Gi"),
        priority("urgent-1", memory="6Gi"),
        batch("job-2", memory="6Gi", **QUEUED),
    )
    knowing(rig, job=[(100, 100)], urgent=[(30, 30)])
    assert [times(rig, "job-1"), times(rig, "job-2")] == [(30, 130), (130, 230)]


@pytest.mark.parametrize(
    ("runs", "used_s", "ends_in_s", "basis"),
    [
        ([], 0, None, "not yet seen a whole run of default/job-*"),
        ([(100, 100), (110, 110), (900, 900)], 10, 100, "3 earlier runs"),
        ([(100, 100), (110, 110), (900, 900)], 200, 700, "3 earlier runs"),
        ([(100, 100)], 110, 0, "1 earlier run"),
        ([(100, 100)], 200, None, "has outlasted 1 earlier run"),
        ([(2, 600)], 2, 600, "1 earlier run"),  # it waits for the network, so CPU says nothing
    ],
)
def test_it_goes_by_the_runs_that_it_has_not_outlasted(runs, used_s, ends_in_s, basis):
    rig = Rig(batch("job-1"), usage={"job-1": using(1, cpu_used_s=used_s)})
    job = told(knowing(rig, job=runs))["job-1"]
    assert (job["ends_in_s"], basis in job["estimate_basis"]) == (pytest.approx(ends_in_s), True)


def test_a_job_behind_endless_work_starts_when_it_was_said_to():
    rig = Rig(batch("server", memory="5Gi", endless=True), batch("job", memory="5Gi", **QUEUED))
    starts_in_s, _ = times(rig.wait(60), "job")
    assert rig.seconds_until("job", "none waited-long", step_s=5) == starts_in_s


def test_the_event_of_a_queued_pod_has_the_estimate():
    rig = knowing(Rig(batch("job-1", memory="5Gi")), job=[(600, 600)])
    rig.add(batch("next", memory="5Gi", **QUEUED))
    queued = Transitions().news(rig.snapshot, rig.plan)[-1]
    assert queued.message.endswith("held by default/job-1, and should start in about 10m")


def test_a_drain_shows_the_same_estimate():
    rig = knowing(Rig(batch("job-1"), on=node(drain=DrainRequest(0, 9e9))), job=[(600, 600)])
    text = " ".join(drain_lines(describe(rig.snapshot, rig.plan)["drain"]))
    assert "should have ended in about 10m" in text
    text = " ".join(drain_lines(describe(rig.add(batch("new")).snapshot, rig.plan)["drain"]))
    assert "no estimate for 1 pod" in text
