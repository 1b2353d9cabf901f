"""The journal tells each change once, in order, with its cause."""

from dataclasses import replace

import pytest

from k3sprio.engine.transitions import Transitions
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Swap
from k3sprio.model.workloads import Ending, Phase
from tests.fast.builders import (
    FINISHED,
    QUEUED,
    WAITING,
    amounts,
    batch,
    in_phase,
    node,
    pod,
    priority,
    using,
)
from tests.fast.policy.rig import Rig


class Reader:
    def __init__(self):
        self.chronicle, self.latest = Transitions(), {}

    def __call__(self, rig):
        entries = self.chronicle.news(rig.snapshot, rig.plan)
        self.latest.update({entry.verb: entry for entry in entries})
        return [f"{e.verb} {e.subject.name if e.subject else 'node'} {e.reason}" for e in entries]


@pytest.fixture
def news():
    return Reader()


def test_an_episode_from_start_to_end(news):
    rig = Rig(pod("web"), batch("job", memory="6Gi"), usage={"job": using(1, "6Gi", cpu_used_s=7)})
    assert news(rig) == ["start job room"]

    rig.add(priority("urgent", memory="6Gi", **WAITING))
    assert news(rig) == ["priority-start urgent starting", "pause job memory-pool"]
    rig.usage["urgent"] = using(1, "1500Mi")
    assert news(rig.wait(3).start("urgent")) == [
        "priority-running urgent active",
        "avoided urgent stock-pending",
    ]
    assert news.latest["priority-running"].duration_s == 3

    rig.usage["job"] = using(0, "1Gi", swap="5Gi", cpu_used_s=7)
    assert news(rig.wait(10)) == ["swap-out job make-room"]
    assert news.latest["swap-out"].size_bytes == 5 * GIB
    assert news(rig.wait(47)) == []

    assert news(rig.remove("urgent")) == ["priority-end urgent finished", "resume job room"]
    assert (news.latest["resume"].duration_s, news.latest["resume"].cpu_s) == (60, 7)
    assert {news.latest[verb].causes for verb in ("pause", "swap-out", "resume")} == {("urgent",)}


def test_a_job_from_the_queue_to_its_end(news):
    rig = Rig(pod("web", memory="1Gi"), batch("first", memory="5Gi", **QUEUED))
    assert news(rig) == ["admit first room"]
    assert news(rig.add(batch("second", memory="5Gi", **QUEUED))) == ["queue second no-room"]
    assert news(rig.start("first")) == ["start first room"]

    done = replace(in_phase(rig.workloads["first"], Phase.FINISHED), ending=Ending("Succeeded"))
    assert news(rig.wait(40).add(done)) == ["finish first Succeeded", "admit second room"]
    assert news.latest["admit"].duration_s == 40
    assert news(rig.remove("first")) == []


def test_a_queued_pod_that_is_deleted_only_ends(news):
    rig = Rig(batch("first", memory="5Gi"), batch("second", memory="5Gi", **QUEUED))
    assert "queue second no-room" in news(rig)
    assert news(rig.add(replace(rig.workloads["second"], deleting=True))) == []
    assert news(rig.remove("second")) == ["finish second Deleted"]


@pytest.mark.parametrize(
    ("fields", "told"),
    [
        ({}, "finish job Deleted"),
        ({"ending": Ending("Failed")}, "finish job Failed"),
        ({"ending": Ending("Failed"), "deleting": True}, "finish job Deleted"),
        ({"ending": Ending("OOMKilled", killed=True)}, "killed job OOMKilled"),
    ],
)
def test_a_kill_by_someone_else_is_told_apart_from_an_end(news, fields, told):
    rig = Rig(batch("job", **fields))
    news(rig)
    assert news(rig.remove("job")) == [told]


def test_what_happened_before_the_service_started_is_not_told_again(news):
    rig = Rig(batch("done", **FINISHED), batch("job", restarts=4), priority("old", **FINISHED))
    assert news(rig) == ["start job room"]
    assert news(rig.add(batch("job", restarts=5))) == ["restart job Unknown"]


def test_a_priority_pod_that_never_starts_ends_its_episode(news):
    rig = Rig(priority("urgent", **WAITING))
    news(rig)
    assert news(rig.wait(60)) == ["priority-end urgent cannot-start"]


def test_a_pod_that_stops_being_batch_is_resumed(news):
    rig = Rig(batch("job"), priority("urgent"))
    news(rig)
    assert news(rig.add(pod("job"))) == ["resume job normal"]


def test_a_risk_is_told_once_and_requests_only_after_time_for_a_resize(news):
    rig = Rig(
        batch(
            "job",
            cpu=1,
            requests=amounts(1),
            job_deadline_s=60,
            annotations={"keep-deadline": "true"},
        )
    )
    assert news(rig) == ["warn job deadline", "start job room"]
    assert news(rig.wait(10)) == ["warn job requests-kept"]
    assert news(rig.wait(3600)) == []


def test_writes_to_swap_are_added_up_every_ten_minutes_or_sooner_if_large(news):
    rig = Rig(on=node(swap=Swap(GIB, written_bytes=5 * GIB)))
    assert news(rig) == []
    rig.node = node(swap=Swap(GIB, written_bytes=5 * GIB + 9 * MIB))
    assert news(rig.wait(599)) == []
    assert news(rig.wait(1)) == ["swap-written node swap"]
    assert news.latest["swap-written"].size_bytes == 9 * MIB
    rig.node = node(swap=Swap(GIB, written_bytes=7 * GIB))
    assert (news(rig.wait(59)), news(rig.wait(1))) == ([], ["swap-written node swap"])
    assert news(rig.wait(3600)) == []
