"""What `explain` says of the future comes true, and its figures are those of `status`."""

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.snapshots import Override
from k3sprio.render.outlook import outlook_text
from k3sprio.render.status import explain_lines, status_lines
from k3sprio.tui.workloads import note
from tests.fast.builders import QUEUED, batch, node, priority, using
from tests.fast.policy.rig import Rig
from tests.fast.policy.worlds import HOUR_S, beside_a_camera


def described(rig, uid):
    return next(pod for pod in describe(rig.snapshot, rig.plan)["pods"] if pod["uid"] == uid)


def test_a_paused_pod_runs_when_it_was_said_to():
    rig = Rig(priority("urgent", memory="7Gi"), batch("job", memory="4Gi")).wait(180)
    job = described(rig, "job")
    assert "memory that is held by default/urgent, or else runs in 7m" in "".join(
        explain_lines(job)
    )
    assert note(job).startswith("Runs in 7m, or sooner. The batch pool is short of memory")
    assert rig.seconds_until("job", "throttle turn") == job["next_run_s"]


@pytest.mark.parametrize(
    ("job", "more", "text"),
    [
        ({}, {"overrides": {"job": Override(True, "root")}}, "someone to resume it"),
        (
            {},
            {"overrides": {"job": Override(True, "root", 90)}},
            "resume it, or else runs in 1m30s",
        ),
        ({}, {"node_problem": "Overheating"}, "the node condition to clear"),
        ({"memory": "9Gi", **QUEUED}, {}, "a lower request"),
    ],
)
def test_others_say_what_they_wait_for(job, more, text):
    assert outlook_text(described(Rig(batch("job", **job), **more), "job")).endswith(text)


def test_a_spent_write_budget_puts_the_turn_off_until_the_next_day():
    usage, settings = {"job": using(0, 0, "4Gi")}, "swap: {daily-write-budget: 0}"
    rig = Rig(priority("urgent", memory="7Gi"), batch("job"), usage=usage, settings=settings)
    assert described(rig.wait(HOUR_S), "job")["next_run_s"] == 23 * HOUR_S


def test_every_pod_that_is_held_back_says_what_it_waits_for():
    waits = {
        pod["waits_for"]
        for seen, _, wanted in beside_a_camera(1).simulator().run(2 * HOUR_S)
        for pod in describe(seen, wanted)["pods"]
        if pod["action"] in ("pause", "queue")
    }
    assert len(waits) > 1
    assert all(waits)


def test_the_figures_in_a_reason_are_the_present_ones_of_the_status():
    jobs = batch("small", memory="1Gi"), batch("large", memory="4Gi")
    rig = Rig(priority("urgent", memory="5Gi"), *jobs, batch("next", memory="3Gi", **QUEUED))
    rig.node = node(allocatable=rig.node.allocatable - rig["small"].charge)
    status = "\n".join(status_lines(describe(rig.wait().snapshot, rig.plan)))
    assert "running batch work needs 1.0Gi, admitted 5.0Gi, and its pool is 1.7Gi" in status
    assert rig["large"].why.detail.endswith("running batch work's 1.0Gi, but the pool has 1.7Gi")
    assert rig["next"].why.detail == "it requests 3.0Gi, and other work leaves 666Mi"
