import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3sprio.model.deadlines import Extension
from k3sprio.model.ledger import Ledger, blocks, pod_total
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import ProbeType, Resource, Resources
from tests.fast.model.fuzzing import damaged, seeded

# Pods outlive an upgrade, so every later version must read these texts. Never edit them.
VERSION_1 = (
    '{"kept":{"memory":"swap can hold only 1.0Gi of it"},'
    '"requests":{".":{"cpu":"2","memory":"3Gi"},"main":{"cpu":"1500m","memory":"1536Mi"}},'
    '"version":1}'
)
VERSION_2 = (
    '{"failureThresholds":{"main":{"livenessProbe":3,"startupProbe":60}},'
    '"kept":{"memory":"swap can hold only 1.0Gi of it"},'
    '"requests":{".":{"cpu":"2","memory":"3Gi"},"main":{"cpu":"1500m","memory":"1536Mi"}},'
    '"version":2}'
)
VERSION_3 = (
    '{"activeDeadlineSeconds":75,"barsReplace":true,"extensionSeconds":1200,'
    '"kept":{},"requests":{},"version":3}'
)
LEDGER = Ledger(
    {"main": Resources(1500, 1536 * MIB), ".": Resources(2000, 3 * GIB)},
    {Resource.MEMORY: "swap can hold only 1.0Gi of it"},
)


def test_version_1_is_read_and_written_to_the_letter():
    assert Ledger.parse(VERSION_1) == LEDGER
    assert LEDGER.text() == VERSION_1


def test_version_2_is_read_and_written_to_the_letter():
    thresholds = {"main": {ProbeType.LIVENESS: 3, ProbeType.STARTUP: 60}}
    assert Ledger.parse(VERSION_2) == replace(LEDGER, failure_thresholds=thresholds)
    assert Ledger.parse(VERSION_2).text() == VERSION_2


def test_version_3_is_read_and_written_to_the_letter():
    assert Ledger.parse(VERSION_3) == Ledger(deadline_s=75, extension=Extension(1200, True))
    assert Ledger.parse(VERSION_3).text() == VERSION_3


def test_keys_that_a_later_version_adds_are_passed_over():
    assert Ledger.parse(json.dumps({**json.loads(VERSION_1), "version": 9, "more": 1})) == LEDGER


@pytest.mark.parametrize(
    "text",
    [
        None,
        "",
        "[]",
        "{",
        "[" * 20_000,
        '{"requests":{"a":{"cpu":"-1"}}}',
        " " * 40_000 + VERSION_1,
    ],
    ids=range(7),
)
def test_nonsense_is_an_empty_ledger(text):
    assert Ledger.parse(text) == Ledger()


@seeded(200)
@given(damaged(json.loads(VERSION_2)).map(json.dumps) | st.text())
def test_a_forged_ledger_stays_within_64_bits_and_reads_back(text):
    ledger = Ledger.parse(text)
    assert all(0 <= each[r] < 1 << 60 for each in ledger.requests.values() for r in Resource)
    assert Ledger.parse(ledger.text()) == ledger


def test_a_huge_amount_is_clamped():
    forged = Ledger.parse('{"requests":{"a":{"cpu":"1e99","memory":"1e99"}}}')
    assert forged.requests["a"] == Resources(1 << 50, 1 << 50)


def test_a_pod_is_totalled_as_the_scheduler_does():
    def container(name, cpu, **more):
        return {"name": name, "resources": {"limits": {"cpu": cpu}}, **more}

    def total(*init):
        spec = {"initContainers": init, "containers": [container("a", 1), container("b", 1)]}
        return pod_total(spec, {b.name: b.requests for b in blocks(spec)}).cpu_millis

    sidecar, setup = container("sidecar", "500m", restartPolicy="Always"), container("setup", 3)
    assert (total(), total(sidecar), total(setup)) == (2000, 2500, 3000)
    assert (total(sidecar, setup), total(setup, sidecar)) == (3500, 3000)
