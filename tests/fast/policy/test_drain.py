"""A drain waits for the batch work that has begun, and admits nothing else."""

import json
import math

import pytest

from k3sprio.engine.describe import describe
from k3sprio.kube.nodes import parse_node
from k3sprio.model.snapshots import DrainRequest
from k3sprio.model.workloads import Owner
from k3sprio.render.status import status_lines
from k3sprio.service.draining import drain_request
from tests.fast.builders import (
    FINISHED,
    QUEUED,
    UNSCHEDULABLE,
    WAITING,
    batch,
    node,
    priority,
    using,
)
from tests.fast.policy.rig import Rig

DRAINED = node(drain=DrainRequest(0, math.inf))


def of(job, name, **fields):
    return batch(name, owners=(Owner("Job", job),), job_is_active=True, **fields)


def test_only_the_pods_of_jobs_and_gangs_that_have_begun_are_admitted():
    pods = of("a", "a-1"), of("a", "a-2", **QUEUED), of("b", "b-1", **QUEUED)
    gang = batch("driver", gang="g"), batch("worker", gang="g", **QUEUED)
    rig = Rig(*pods, *gang, on=DRAINED)
    assert (rig.having("queue"), rig.verdict("b-1")) == ({"b-1"}, "queue draining")
    assert set(rig.plan.drain.awaited) == {"a-1", "a-2", "driver", "worker"}
    assert rig.remove("a-1", "a-2", "driver", "worker").plan.drain.awaited == ()


def test_a_job_is_waited_for_between_one_pod_and_the_next():
    rig = Rig(of("a", "a-1", **FINISHED), batch("done", **FINISHED), on=DRAINED)
    assert rig.plan.drain.awaited == ("a-1",)
    assert rig.add(of("a", "a-2", **QUEUED)).plan.drain.awaited == ("a-2",)
    assert not rig.having("queue")


def test_what_is_not_expected_to_end_is_named_and_not_waited_for():
    rig = Rig(batch("server", endless=True), batch("no-image", **WAITING), on=DRAINED)
    assert rig.plan.drain.awaited == ("no-image",)
    status = describe(rig.wait(600).snapshot, rig.plan)
    assert status["drain"]["drained"]
    assert "  default/server: it is restarted whenever it ends" in status_lines(status)


def test_a_paused_pod_that_is_waited_for_gets_the_room_to_finish():
    server = batch("server", memory="5Gi", endless=True, priority=9)
    rig = Rig(server, batch("job", memory="5Gi", annotations={"on-priority": "pause"})).wait(10)
    assert rig.add(priority("camera")).having("pause") == {"job"}
    rig.node = DRAINED
    assert rig.wait().having("pause") == {"server"}


def test_the_status_says_what_a_reboot_would_lose():
    rig = Rig(batch("job"), usage={"job": using(1, cpu_used_s=1260)}, on=DRAINED)
    text = "\n".join(status_lines(describe(rig.snapshot, rig.plan)))
    assert text.startswith("Draining. ")
    assert "A reboot now would lose 21m" in text


@pytest.mark.parametrize(
    ("value", "boot_id", "is_in_force"),
    [
        ("true", None, True),
        ("True", "this", True),
        ("true", "an earlier", False),
        ("false", None, False),
        ("2030-01-01T00:00:00Z", "this", True),
        ("2020-01-01T00:00:00Z", "this", False),
    ],
)
def test_the_annotation_holds_until_its_time_or_the_next_boot(value, boot_id, is_in_force):
    began = {"k3sprio.io/drain-began": json.dumps({"bootID": boot_id, "at": 5})} if boot_id else {}
    read = parse_node(
        {"metadata": {"name": "box", "annotations": {"k3sprio.io/drain": value, **began}}}
    )
    assert bool(drain_request(read, "this", 1.8e9)) == is_in_force


def test_a_pod_that_would_retry_for_ever_is_not_waited_for_between_its_tries():
    rig = Rig(batch("retrying", restarts=7), on=DRAINED)
    assert rig.plan.drain.awaited == ("retrying",)
    rig.add(batch("retrying", restarts=7, **WAITING))
    assert rig.plan.drain.ignored == {"retrying": "it keeps failing"}


def test_a_job_whose_next_pod_cannot_be_scheduled_is_not_waited_for():
    pods = of("a", "a-1", **FINISHED), of("a", "a-2", **UNSCHEDULABLE)
    assert Rig(*pods, on=DRAINED).plan.drain.awaited == ()
