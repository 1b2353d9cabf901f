"""The queue admits all that the scheduler would place, and at once."""

from dataclasses import replace

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Owner
from tests.fast.builders import QUEUED, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig

CPUS, RAM_MIB, SLOTS = 8, 8192, 12
REQUESTS = st.tuples(
    st.sampled_from([0, 10, 100, 1000, 2000, 4000, 8000, 9000]),
    st.sampled_from([0, 1, 64, 1024, 2048, 4096, 8192]),
)
SHARES = st.sampled_from([0.1, 1, 1.3])  # of its memory request, which a running pod uses
RUNNING = st.tuples(REQUESTS, st.booleans(), st.sampled_from([0, 8]), SHARES)


class Scheduler:
    """Its fit by requests. A pod that asks for none of something needs none to be left."""

    def __init__(self):
        self.left = [CPUS * 1000, RAM_MIB, SLOTS]

    def places(self, requests):
        asked = (*requests, 1)
        if fits := all(each <= left for each, left in zip(asked, self.left, strict=True)):
            self.left = [left - each for each, left in zip(asked, self.left, strict=True)]
        return fits


def asking(requests):
    return {"cpu": f"{requests[0]}m", "memory": requests[1] * MIB}


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    st.lists(RUNNING, max_size=6),
    st.lists(st.tuples(REQUESTS, st.sampled_from([0, 0, 5]), st.booleans()), max_size=14),
    st.sampled_from([0, GIB]),
)
def test_every_pod_that_the_scheduler_would_place_is_admitted(running, waiting, system_bytes):
    scheduler, pods, usage = Scheduler(), [], {}
    for number, (requests, is_batch, cpus, share) in enumerate(running):
        if scheduler.places(requests):
            pods.append((batch if is_batch else pod)(f"running-{number}", **asking(requests)))
            usage[pods[-1].uid] = using(cpus, int(requests[1] * share) * MIB)
    queued = [
        (
            batch(f"q{n}", created_at=n, priority=rank, endless=endless, **asking(asks), **QUEUED),
            asks,
        )
        for n, (asks, rank, endless) in enumerate(waiting)
    ]
    line = sorted(queued, key=lambda each: (-each[0].priority, each[0].created_at))
    placed = {each.uid for each, asks in line if scheduler.places(asks)}

    on = node(CPUS, RAM_MIB * MIB, 2 * RAM_MIB * MIB, used=amounts(1, system_bytes))
    on = replace(on, allocatable_counts={"pods": SLOTS})
    rig = Rig(*pods, *(each for each, _ in line), on=on, usage=usage)
    assert placed <= rig.having("none")


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    REQUESTS,
    st.lists(st.tuples(REQUESTS, st.sampled_from([0, 0, 5]), SHARES), min_size=2, max_size=6),
    st.lists(REQUESTS, min_size=1, max_size=4),
)
def test_so_is_every_pod_that_it_would_place_after_preempting_for_priority_work(
    urgent, running, waiting
):
    before, after = Scheduler(), Scheduler()
    assume(after.places(urgent))
    pods, usage = [priority("urgent", **asking(urgent))], {}
    for number, (requests, rank, share) in enumerate(running, 1):
        if before.places(requests):
            fields = {"priority": rank, "started_at": number, "created_at": -number}
            pods.append(batch(f"running-{number}", **fields, **asking(requests)))
            usage[pods[-1].uid] = using(1, int(requests[1] * share) * MIB)
    for each in sorted(pods[1:], key=lambda each: (-each.priority, each.started_at)):
        after.places((each.ledger.cpu_millis, each.ledger.memory_bytes // MIB))
    line = [
        batch(f"q{n}", created_at=n, **asking(asks), **QUEUED) for n, asks in enumerate(waiting)
    ]
    placed = {each.uid for each, asks in zip(line, waiting, strict=True) if after.places(asks)}

    on = node(CPUS, RAM_MIB * MIB, 4 * RAM_MIB * MIB, used=amounts(1, GIB))
    assert placed <= Rig(*pods, *line, on=on, usage=usage).having("none")


def test_a_small_job_runs_beside_priority_work_that_has_filled_the_pool():
    inside = batch("big", memory="600Mi"), batch("db", memory="232Mi")
    on = node(2, "1973Mi", used=amounts(0, "450Mi"))
    usage = {"db": using("100m", "135Mi")}
    rig = Rig(*inside, priority("urgent", memory="1200Mi"), on=on, usage=usage).wait(5)
    rig.usage["urgent"] = using(1, "700Mi")
    assert rig.wait(5).wait(5).having("pause") == {"big"}
    assert rig.add(batch("small", memory="8Mi", **QUEUED)).verdict("small") == "none backfill"
    assert rig.start("small").wait(5).having("pause") == {"big"}


def test_the_memory_of_a_pod_that_stock_would_preempt_is_not_joined_to_lent_cpu():
    """Each pod that came in that way would be paused, and so leave its CPU to the next."""
    inside = priority("camera", cpu=3, memory="1Gi"), batch("a", cpu=2, memory="6Gi")
    rig = Rig(*inside, usage={"camera": using(0, "1Gi")}).wait(60)
    assert rig.add(batch("b", cpu=2, memory="6Gi", **QUEUED)).verdict("b") == "queue no-room"


@pytest.mark.parametrize(("count", "asks"), [(8, {"cpu": 1}), (200, {"cpu": "10m"})])
def test_a_node_is_filled_to_the_brim(count, asks):
    rig = Rig(*(batch(f"job-{n}", **asks, **QUEUED) for n in range(count)), on=node(cpu=8))
    assert len(rig.having("none")) == count


def test_a_job_that_soaks_up_the_cpu_keeps_nobody_out_and_is_not_throttled():
    rig = Rig(batch("xz", cpu="100m"), usage={"xz": using(4)}).wait(60)
    rig.add(batch("small", cpu="100m", **QUEUED))
    assert (rig.verdict("xz"), rig.verdict("small")) == ("none room", "none room")


def member(name, gang="mpi", **fields):
    return batch(name, memory="2Gi", gang=gang, **fields)


def test_a_gang_waits_until_all_of_it_fits():
    rig = Rig(batch("other", memory="3Gi"), *(member(name, **QUEUED) for name in "abc"))
    assert rig.having("queue") == set("abc")
    assert rig.remove("other").having("queue") == set()


def test_the_rest_of_a_gang_follows_its_first_pod():
    """A Job's controller makes its pods a few at a time."""
    rig = Rig(batch("other", memory="5Gi"), member("a"), member("b", **QUEUED))
    assert rig.verdict("b") == "none gang"


def test_a_pod_follows_the_pod_that_owns_it_as_far_as_the_node_could_hold_both():
    child = {"cpu": 2, "owners": (Owner("Pod", "driver"),), **QUEUED}
    children = (batch(name, created_at=1, **child) for name in "ab")
    rig = Rig(batch("driver", cpu=1), batch("other", cpu=2), *children)
    assert (rig.verdict("a"), rig.verdict("b")) == ("none gang", "queue no-room")


def test_a_gang_is_paused_and_has_its_turn_together():
    rig = Rig(batch("other", memory="5Gi", priority=1), member("a"), member("b"))
    assert rig.having("pause") == {"a", "b"}
    assert rig.wait(600).having("pause") == {"other"}
