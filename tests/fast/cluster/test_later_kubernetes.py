"""Objects as Kubernetes 1.35 to 1.37 shape them, and devices that the scheduler does not see."""

import pytest

from k3sprio.admission import patches, resizes
from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.config.settings import Config
from k3sprio.kube.pods import parse_pod
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Resource, Resources
from k3sprio.policy.roles import settings_of
from tests.fast.cluster.manifests import container, pod, running
from tests.fast.cluster.test_probes import admitted

BOTH = {"cpu": "1", "memory": "1Gi"}


@pytest.mark.parametrize(("read_back", "millis"), [("2m", 0), ("232m", 232)])
def test_a_pods_weight_read_back_as_a_request_is_seen(read_back, millis):
    item = running(admitted(pod(role="batch")))
    item["status"]["resources"] = {"requests": {"cpu": read_back}, "limits": {"cpu": "20m"}}
    assert (parse_pod(item).requests.cpu_millis, parse_pod(item).limits.cpu_millis) == (millis, 0)


def test_pod_level_limits_with_no_requests_are_lowered_before_they_become_requests():
    stored = admitted(pod(role="batch", cpu=None, memory=None, resources={"limits": BOTH}))
    assert stored["spec"]["resources"] == {
        "limits": BOTH,
        "requests": {"cpu": "0", "memory": "1Mi"},
    }
    assert parse_pod(stored).ledger == Resources(1000, GIB)


def test_pod_level_limits_are_no_request_where_a_container_has_one():
    item = pod(cpu="100m", memory=None, resources={"limits": BOTH})
    assert parse_pod(item).requests == Resources(100, GIB)


@pytest.mark.parametrize(("version", "kept"), [("v1.35.2+k3s1", 2), ("v1.37.0+k3s1", 0), ("", 2)])
@pytest.mark.parametrize(
    "spec", [{"initContainers": [container("init", "2", "2Gi")]}, {"resources": {"requests": BOTH}}]
)
def test_from_1_36_init_containers_and_pod_level_requests_are_resized(version, kept, spec):
    item = running(pod(role="batch", **spec))
    workload = parse_pod(item)
    given = item, workload, settings_of(workload, Config()), NamespaceConstraints(), 16 * GIB
    lowering = resizes.resized(*given, resizes.Kubelet(version))
    assert len(lowering.ledger.kept) == kept
    assert all(each.fits_in(patches.TOKEN) for each in lowering.requests.values()) == (not kept)


@pytest.mark.parametrize(
    ("of_pod", "own", "endless"),
    [("Never", "Always", True), ("Always", "Never", False), ("Always", None, True)],
)
def test_a_containers_own_restart_policy_beats_the_pods(of_pod, own, endless):
    item = pod(containers=[container(restartPolicy=own)], restartPolicy=of_pod)
    assert parse_pod(item).endless == endless


def test_an_empty_dir_in_memory_keeps_its_part_of_the_request():
    volumes = [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "3Gi"}}]
    volumes += [{"name": "disk", "emptyDir": {"sizeLimit": "9Gi"}}]
    read = parse_pod(admitted(pod(role="batch", memory="4Gi", volumes=volumes)))
    assert (read.requests.memory_bytes, read.unsized_tmpfs) == (3 * GIB, False)
    assert "emptyDir" in read.kept[Resource.MEMORY]
    small = parse_pod(admitted(pod(role="batch", memory="64Mi", volumes=volumes)))
    assert small.requests.memory_bytes == 64 * MIB


def test_a_ledger_entry_above_its_containers_limit_is_forged():
    forged = {"ledger": '{"requests":{"main":{"memory":"4Gi"}}}'}
    item = pod(containers=[container(memory="16Mi", limits={"memory": "1Gi"})], annotations=forged)
    assert parse_pod(item).ledger.memory_bytes == 16 * MIB


def test_other_requests_are_added_up_as_the_scheduler_does():
    def asking(name, size):
        return container(name, limits={"ephemeral-storage": size})

    main = [asking("a", "1Gi"), asking("b", "2Gi")]
    for init, total_gib in (("1Gi", 3), ("5Gi", 5)):
        item = pod(containers=main, initContainers=[asking("init", init)])
        assert parse_pod(item).counts == {"ephemeral-storage": total_gib * GIB}


def visible(value):
    return {"containers": [container(env=[{"name": "NVIDIA_VISIBLE_DEVICES", "value": value}])]}


@pytest.mark.parametrize(
    ("spec", "holds"),
    [
        ({"runtimeClassName": "nvidia"}, True),
        ({"runtimeClassName": "nvidia-cdi"}, True),
        (visible("all"), True),
        (visible("void"), False),
        ({"runtimeClassName": "crun"}, False),
        ({"resourceClaims": [{"name": "gpu", "resourceClaimName": "a"}]}, True),
    ],
)
def test_a_gpu_is_a_device_however_the_pod_gets_it(spec, holds):
    assert parse_pod(pod(**spec)).holds_device == holds


@pytest.mark.parametrize(("pod_level", "counted_bytes"), [(False, MIB), (True, 3 * GIB)])
def test_on_1_36_the_old_memory_in_the_status_counts_only_beside_pod_level_requests(
    pod_level, counted_bytes
):
    token = {"cpu": "1m", "memory": "1Mi"}
    item = running(pod(**token, resources={"requests": token} if pod_level else None))
    item["status"] |= {"resources": {"requests": {"memory": "3Gi"}}, "allocatedResources": token}
    assert parse_pod(item).requests.memory_bytes == counted_bytes


def test_on_1_36_an_adopted_pod_keeps_its_pod_level_memory_and_says_why():
    item = running(pod(role="batch", resources={"requests": BOTH}))
    workload = parse_pod(item)
    given = item, workload, settings_of(workload, Config()), NamespaceConstraints(), 16 * GIB
    lowering = resizes.resized(*given, resizes.Kubelet("v1.36.0+k3s1"))
    assert list(lowering.ledger.kept) == [Resource.MEMORY]
