import json
from dataclasses import replace

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.quantities import GIB
from k3sprio.model.workloads import Probe
from tests.fast.builders import FINISHED, QUEUED, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig


def status_of(rig):
    """As a client gets it."""
    return json.loads(json.dumps(describe(rig.snapshot, rig.plan), allow_nan=False))


@pytest.fixture
def status():
    rig = Rig(
        priority("urgent", cpu=1, memory="5Gi"),
        batch("small", cpu=1, memory="1Gi"),
        batch(
            "large",
            memory="4Gi",
            job_deadline_s=60,
            annotations={"keep-deadline": "true", "max-pause": "1h"},
        ),
        batch("new", memory="4Gi", **QUEUED),
        batch("done", **FINISHED),
        on=node(used=amounts("100m", "256Mi")),
        usage={"large": using(0, "1Gi", swap="3Gi")},
    )
    return status_of(rig.wait(90))


def test_the_summary_counts_what_is_held_back_and_at_risk(status):
    assert status["summary"] == (
        "default/urgent has priority; batch: 1 paused, 1 throttled, 1 queued; 1 at risk."
    )
    assert status_of(Rig(pod("web")))["summary"] == "No priority work; no batch work."


@pytest.mark.parametrize("unit", ["cpu_millis", "memory_bytes"])
def test_the_pools_arithmetic_adds_up(status, unit):
    pool = {name: amount[unit] for name, amount in status["pool"].items()}
    taken = pool["margin"] + pool["system"] + pool["others"]
    assert pool["allocatable"] - taken + pool["overcommit"] == pool["size"] > 0
    assert pool["charged"] == {"cpu_millis": 1000, "memory_bytes": GIB}[unit]


def test_each_pod_says_what_happens_to_it_why_and_for_how_long(status):
    urgent, small, large, new, done = status["pods"]
    assert (urgent["claims"], urgent["held_back_s"]) == (True, None)
    assert (small["state"], small["role_source"]) == ("throttled", "its label")
    assert (large["state"], large["held_back_s"], large["swap_bytes"]) == ("paused", 90, 3 * GIB)
    assert "running batch work's 1.0Gi, but the pool has 2.4Gi" in large["message"]
    assert large["settings"]["max-pause"] == "1h"
    assert (new["state"], new["queue_position"], new["memory_bytes"]) == ("queued", 1, None)
    assert done["state"] == "finished"


def test_a_pod_with_probes_is_told_what_to_expect():
    job = batch("job", liveness=Probe())
    job = replace(job, containers=(replace(job.containers[0], has_readiness_probe=True),))
    notes = " ".join(status_of(Rig(job))["pods"][0]["notes"])
    assert "NotReady is expected" in notes
    assert "throttled where others are paused" in notes


def test_what_the_node_lacks_is_said_and_not_shown_as_zero():
    status = status_of(Rig(on=node(pressure=None, peers=2), notices=("The API is down.",)))
    assert status["node"]["pressure"] is None
    assert status["notices"][0] == "The API is down."
    assert "3 nodes" in status["notices"][1]
