"""What the webhook makes of a pod. Nothing that would have worked without it may break."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from k3sprio.admission import patches
from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.admission.webhook import mutate
from k3sprio.config.settings import Config, SwapConfig
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.ledger import blocks, held_requests
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Swap
from k3sprio.model.workloads import Resource, Resources
from k3sprio.policy.pool import usable_swap_bytes
from k3sprio.policy.roles import settings_of
from tests.fast.cluster.manifests import container, namespace, pod, thing
from tests.fast.cluster.server import patched
from tests.fast.model.fuzzing import seeded

ASKED = Resources(1000, GIB)
BOTH = {"cpu": "1", "memory": "1Gi"}
HERE = "namespaces/default"
COLLECTIONS = {
    "ResourceQuota": f"/api/v1/{HERE}/resourcequotas",
    "LimitRange": f"/api/v1/{HERE}/limitranges",
    "HorizontalPodAutoscaler": f"/apis/autoscaling/v2/{HERE}/horizontalpodautoscalers",
    "Job": f"/apis/batch/v1/{HERE}/jobs",
}


@pytest.fixture
def admit(server, api):
    """A pod as it is stored, in a batch namespace. A second call must find nothing to do."""
    server.put("/api/v1/namespaces", namespace("default", "batch"))

    def run(item, *around, swap_bytes=16 * GIB):
        def patch_for(each):
            request = {"operation": "CREATE", "namespace": "default", "object": each}
            return mutate(api, request, Config(), swap_bytes)

        for each in around:
            server.put(COLLECTIONS[each["kind"]], each)
        stored = patched(item, patch_for(item))
        assert patch_for(stored) == []
        return stored

    return run


def kept(stored):
    return [each.value for each in held_requests(parse_pod(stored))]


def test_requests_go_to_the_ledger_and_limits_stay(admit):
    read = parse_pod(admit(pod(containers=[container(limits=BOTH)])))
    assert (read.ledger, read.limits, read.gated) == (ASKED, ASKED, True)
    assert read.requests.fits_in(patches.TOKEN)


@pytest.mark.parametrize("role", ["priority", "normal"])
def test_other_roles_are_untouched(admit, role):
    assert admit(pod(role=role)) == pod(role=role)


def test_no_gate_beside_a_node_name(admit):
    stored = admit(pod(nodeName="box"))
    assert "schedulingGates" not in stored["spec"]
    assert kept(stored) == []


@pytest.mark.parametrize("gates", [["example.com/a"], ["example.com/a", names.GATE]])
def test_our_gate_is_added_once_and_others_stay(admit, gates):
    stored = admit(pod(schedulingGates=[{"name": name} for name in gates]))
    assert [g["name"] for g in stored["spec"]["schedulingGates"]] == ["example.com/a", names.GATE]


def test_a_pod_with_a_deadline_is_gated_and_its_own_is_raised(admit):
    job = thing("Job", "step", spec={"activeDeadlineSeconds": 600})
    stored = admit(pod(owner="Job/step", activeDeadlineSeconds=60), job)
    assert stored["spec"]["activeDeadlineSeconds"] > 10 * 365 * 86400
    assert (parse_pod(stored).gated, parse_pod(stored).deadline.own_s) == (True, 60)
    kept = admit(pod(activeDeadlineSeconds=60, annotations={"keep-deadline": "true"}))
    assert (parse_pod(kept).gated, kept["spec"]["activeDeadlineSeconds"]) == (True, 60)


def limit_range(kind, **limit):
    return thing("LimitRange", "range", spec={"limits": [{"type": kind, **limit}]})


def test_a_limit_ranges_minimum_holds(admit):
    least = limit_range("Container", min={"cpu": "50m", "memory": "64Mi"})
    assert parse_pod(admit(pod(), least)).requests == Resources(50, 64 * MIB)


def test_a_limit_ranges_ratio_holds(admit):
    ratio = limit_range("Container", maxLimitRequestRatio={"cpu": "3", "memory": "4"})
    requests = parse_pod(admit(pod(containers=[container(limits=BOTH)]), ratio)).requests
    assert requests.cpu_millis == 334
    assert 256 * MIB <= requests.memory_bytes < 258 * MIB


def quota(hard, **spec):
    return thing("ResourceQuota", "team", spec={"hard": hard, **spec})


def autoscaler(target, **spec):
    reference = {"kind": "StatefulSet", "name": target}
    return thing("HorizontalPodAutoscaler", "scale", spec={"scaleTargetRef": reference, **spec})


def metric(kind):
    return [{"resource": {"name": "memory", "target": {"type": kind}}}]


ONLY_HIGH = {
    "matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}]
}


@pytest.mark.parametrize(
    ("around", "staying"),
    [
        (quota({"requests.cpu": "8"}), ["cpu"]),
        (quota({"cpu": "8", "memory": "8Gi"}), ["cpu", "memory"]),
        (quota({"pods": "8", "limits.cpu": "8"}), []),
        (quota({"cpu": "8"}, scopes=["Terminating"]), []),
        (quota({"cpu": "8"}, scopeSelector=ONLY_HIGH), []),
        (limit_range("Pod", min={"memory": "100Mi"}), ["memory"]),
        (autoscaler("db"), ["cpu"]),
        (autoscaler("db", metrics=metric("Utilization")), ["memory"]),
        (autoscaler("db", metrics=metric("AverageValue")), []),
        (autoscaler("other"), []),
    ],
)
def test_requests_stay_where_something_relies_on_them(admit, around, staying):
    stored = admit(pod(owner="StatefulSet/db"), around)
    assert kept(stored) == staying == sorted(parse_pod(stored).kept)


def test_a_request_that_the_pod_reads_stays(admit):
    env = [{"name": "THREADS", "valueFrom": {"resourceFieldRef": {"resource": "requests.cpu"}}}]
    assert kept(admit(pod(containers=[container(cpu="1", memory="1Gi", env=env)]))) == ["cpu"]


def test_keep_requests(admit):
    assert parse_pod(admit(pod(annotations={"keep-requests": "true"}))).requests == ASKED


def test_hugepages_and_devices_stay(admit):
    others = {"hugepages-2Mi": "64Mi", "nvidia.com/gpu": "1", "ephemeral-storage": "1Gi"}
    written = {"name": "main", "resources": {"requests": BOTH | others, "limits": others}}
    resources = admit(pod(containers=[written]))["spec"]["containers"][0]["resources"]
    assert resources["requests"].items() >= others.items()
    assert resources["limits"] == others


def test_pod_level_requests_are_lowered_too(admit):
    stored = admit(pod(cpu="500m", memory="512Mi", resources={"requests": BOTH}))
    assert (parse_pod(stored).ledger, kept(stored)) == (ASKED, [])


def test_a_copy_of_a_lowered_pod_keeps_the_ledger(admit):
    original = admit(pod())
    del original["spec"]["schedulingGates"]
    assert parse_pod(admit(original)).ledger == ASKED


def test_a_forged_ledger_cannot_lower_the_charge(admit):
    forged = pod(annotations={"ledger": '{"requests":{"main":{"cpu":"1m"}}}'})
    assert parse_pod(admit(forged)).ledger == ASKED


def test_applying_the_manifest_again_changes_nothing(admit):
    stored = admit(pod())

    def update(manifest):
        sent = {**stored, "spec": {**stored["spec"], "containers": manifest["spec"]["containers"]}}
        return patched(sent, patches.update_patch(sent, stored))

    assert update(pod()) == stored
    assert parse_pod(update(pod(cpu="3"))).requests.cpu_millis == 3000  # for the API to refuse


@pytest.mark.parametrize(
    ("swap", "zram_ratio", "annotations", "staying_mib"),
    [
        (Swap(), 1, {}, 1024),
        (Swap(disk_bytes=256 * MIB), 1, {}, 768),
        (Swap(disk_bytes=GIB), 1, {}, 1),
        (Swap(zram_bytes=GIB), 1, {}, 1024),
        (Swap(zram_bytes=GIB), 4, {}, 256),
        (Swap(disk_bytes=8 * GIB), 1, {"swap": "off"}, 1024),
        (Swap(disk_bytes=8 * GIB), 1, {"swap": "100Mi"}, 924),
    ],
)
def test_memory_is_given_up_as_far_as_swap_holds_it(
    admit, swap, zram_ratio, annotations, staying_mib
):
    swap_bytes = usable_swap_bytes(swap, SwapConfig.model_validate({"zram-ratio": zram_ratio}))
    read = parse_pod(admit(pod(annotations=annotations), swap_bytes=swap_bytes))
    assert read.requests.memory_bytes == staying_mib * MIB
    assert (Resource.MEMORY in read.kept) == (staying_mib > 1)


cpus, memories = st.sampled_from([None, "1m", "250m", "2"]), st.sampled_from([None, "1k", "1Gi"])
limits = st.sampled_from([None, {"cpu": "2"}, {"memory": "2Gi"}, {"cpu": "2", "memory": "1Gi"}])


@st.composite
def batch_pods(draw):
    def one(name, **more):
        return container(name, draw(cpus), draw(memories), draw(limits), **more)

    init = [one("sidecar", restartPolicy="Always"), one("init")][: draw(st.integers(0, 2))]
    whole = draw(st.sampled_from([{}, {"resources": {"requests": {"cpu": "9", "memory": "9Gi"}}}]))
    main = [one(name) for name in "ab"[: draw(st.integers(1, 2))]]
    return pod(role="batch", containers=main, initContainers=init, **whole)


def lowered(item, swap_bytes):
    workload = parse_pod(item)
    settings = settings_of(workload, Config())
    lowering = patches.lower(item, workload, settings, NamespaceConstraints(), swap_bytes)
    return patched(item, patches.creation_patch(item, workload, lowering))


@seeded(200)
@given(batch_pods(), st.sampled_from([0, 100 * MIB, 64 * GIB]))
def test_any_pod_stays_valid_and_backed(item, swap_bytes):
    stored = lowered(item, swap_bytes)
    before, after = parse_pod(item), parse_pod(stored)
    assert lowered(stored, swap_bytes) == stored
    assert after.ledger == before.ledger
    assert (after.qos_class == "BestEffort") == (before.qos_class == "BestEffort")
    assert after.given_up.memory_bytes <= swap_bytes
    for old, new in zip(blocks(item["spec"]), blocks(stored["spec"]), strict=True):
        assert new.limits == old.limits
        assert new.requests.fits_in(old.requests)
