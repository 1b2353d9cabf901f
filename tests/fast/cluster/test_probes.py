"""Raising a batch pod's failure thresholds, and reading the kubelet's counts of failures."""

import json
from copy import deepcopy

from k3sprio.admission import patches, resizes
from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.config.settings import Config
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.ledger import RAISED_THRESHOLD
from k3sprio.model.quantities import GIB
from k3sprio.model.snapshots import ProbeResults
from k3sprio.model.workloads import ProbeType, Resource
from k3sprio.policy.roles import settings_of
from k3sprio.probes.counters import parse_results
from tests.fast.cluster.manifests import container, pod, running
from tests.fast.cluster.server import patched

HTTP = {"httpGet": {"port": 80}}
PROBES = {
    "livenessProbe": HTTP,
    "startupProbe": HTTP | {"failureThreshold": 60},
    "readinessProbe": HTTP | {"failureThreshold": 2},
}


def probed(**more):
    sidecar = container(
        "side", restartPolicy="Always", livenessProbe=HTTP | {"failureThreshold": 1}
    )
    main = container(cpu="1", memory="1Gi", **PROBES)
    return pod(role="batch", containers=[main], initContainers=[sidecar], **more)


def lowering_of(item, lower=patches.lower):
    workload = parse_pod(item)
    return lower(item, workload, settings_of(workload, Config()), NamespaceConstraints(), 16 * GIB)


def admitted(item):
    return patched(item, patches.creation_patch(item, parse_pod(item), lowering_of(item)))


def thresholds(item):
    return [
        (each.name, kind.label, probe.failure_threshold, probe.raised)
        for each in parse_pod(item).containers
        for kind, probe in each.probes.items()
    ]


FIRST = [
    ("side", "liveness", 1, True),
    ("main", "liveness", 3, True),
    ("main", "startup", 60, True),
]


def test_liveness_and_startup_thresholds_go_to_the_ledger_and_readiness_stays():
    stored = admitted(probed())
    main = stored["spec"]["containers"][0]
    assert [main[kind]["failureThreshold"] for kind in PROBES] == [RAISED_THRESHOLD] * 2 + [2]
    assert thresholds(stored) == FIRST
    assert parse_pod(stored).requests.fits_in(patches.TOKEN)
    patch = patches.creation_patch(probed(), parse_pod(probed()), lowering_of(probed()))
    assert patches.applied(probed(), patch) == stored


def test_a_copy_keeps_the_first_thresholds_even_if_it_asks_to_keep_its_probes():
    copy = admitted(probed())
    assert admitted(copy) == copy
    copy["metadata"]["annotations"]["k3sprio.io/keep-probes"] = "true"
    assert thresholds(admitted(copy)) == FIRST


def test_a_copy_whose_threshold_was_edited_takes_the_new_one():
    copy = deepcopy(admitted(probed()))
    copy["spec"]["containers"][0]["livenessProbe"]["failureThreshold"] = 7
    assert thresholds(admitted(copy))[1] == ("main", "liveness", 7, True)


def test_applying_the_manifest_again_changes_nothing_and_an_edit_is_left_to_be_refused():
    stored = admitted(probed())
    sent = {**stored, "spec": deepcopy(stored["spec"] | probed()["spec"])}
    assert patched(sent, patches.update_patch(sent, stored)) == stored
    sent["spec"]["containers"][0]["livenessProbe"] = HTTP | {"failureThreshold": 9}
    assert thresholds(patched(sent, patches.update_patch(sent, stored)))[1][2:] == (9, False)


def test_a_pod_that_keeps_its_probes_keeps_a_small_cpu_request():
    read = parse_pod(admitted(probed(annotations={"keep-probes": "true"})))
    assert (read.raised_probes, read.requests.cpu_millis) == ([], 250)
    assert "liveness probe" in read.kept[Resource.CPU]


def test_an_adopted_pod_keeps_its_probes():
    lowering = lowering_of(
        running(probed()), lambda *given: resizes.resized(*given, resizes.Kubelet())
    )
    assert (lowering.ledger.failure_thresholds, lowering.requests["main"].cpu_millis) == ({}, 250)


def test_a_ledger_cannot_change_the_threshold_of_a_probe_that_is_not_raised():
    forged = {"requests": {}, "failureThresholds": {"main": {"livenessProbe": 1}}}
    item = probed()
    item["metadata"]["annotations"] = {names.LEDGER_ANNOTATION: json.dumps(forged)}
    assert thresholds(item)[1] == ("main", "liveness", 3, False)


def test_the_kubelets_counters_are_read_for_our_pods_alone():
    def line(uid, kind, result, count):
        labels = f'container="main",pod="p",pod_uid="{uid}",probe_type="{kind}",result="{result}"'
        return f"prober_probe_total{{{labels}}} {count}\n"

    text = (
        '# TYPE prober_probe_total counter\nprober_probe_duration_seconds_sum{pod="p"} 0.1\n'
        + line("ours", "Liveness", "successful", "1.2e+06")
        + line("ours", "Liveness", "failed", 2)
        + line("ours", "Liveness", "unknown", 9)
        + line("ours", "Readiness", "failed", 5)
        + line("ours", "Startup", "failed", 4)
        + line("other", "Liveness", "failed", 7)
    )
    assert parse_results(text, {"ours"}) == {
        ("ours", "main", ProbeType.LIVENESS): ProbeResults(1_200_000, 2),
        ("ours", "main", ProbeType.STARTUP): ProbeResults(0, 4),
    }
