import pytest

from k3sprio.kube.pods import COMPLETION_INDEX, parse_pod
from k3sprio.kube.templates import template_pods
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Ending, Owner, Phase, Resources
from tests.fast.cluster.manifests import (
    container,
    controller,
    deployed,
    pod,
    running,
    unschedulable,
)

BOTH = {"cpu": "1", "memory": "1Gi"}


@pytest.mark.parametrize(
    ("containers", "qos_class", "limits"),
    [
        ([container()], "BestEffort", Resources()),
        ([container(limits=BOTH)], "Guaranteed", Resources(1000, GIB)),
        ([container(limits=BOTH), container("b", limits={"cpu": 1})], "Burstable", Resources(2000)),
    ],
)
def test_a_pod_has_a_limit_only_if_every_container_has(containers, qos_class, limits):
    read = parse_pod(pod(containers=containers))
    assert (read.qos_class, read.limits) == (qos_class, limits)


def test_the_runtimes_overhead_counts():
    read = parse_pod(pod(overhead={"cpu": "250m", "memory": "120Mi"}))
    assert read.requests == read.ledger == Resources(1250, GIB + 120 * MIB)


def test_a_resize_frees_nothing_until_the_kubelet_has_applied_it():
    resized = running(pod(cpu="1m", memory="1Mi"))
    resized["status"]["containerStatuses"][0]["resources"] = {"requests": BOTH}
    assert parse_pod(resized).requests == Resources(1000, GIB)


@pytest.mark.parametrize(
    ("owner", "labels", "implied"),
    [
        ("ReplicaSet/web-5d9c", {"pod-template-hash": "5d9c"}, [Owner("Deployment", "web")]),
        ("ReplicaSet/web", {}, []),
        ("ReplicaSet/web", {"pod-template-hash": "5d9c"}, []),
    ],
)
def test_the_owner_behind_the_owner(owner, labels, implied):
    assert list(parse_pod(pod(owner=owner, labels=labels)).owners[1:]) == implied


def ended(reason, **status):
    states = [{"name": "main", "state": {"terminated": {"reason": reason}}}]
    return deployed(pod(), containerStatuses=states, **status)


PREEMPTED = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}


@pytest.mark.parametrize(
    ("item", "phase", "ending"),
    [
        (pod(), Phase.WAITING, None),
        (unschedulable(pod()), Phase.UNSCHEDULABLE, None),
        (running(pod()), Phase.RUNNING, None),
        (ended("Completed", phase="Succeeded"), Phase.FINISHED, Ending("Succeeded")),
        (ended("Error", phase="Failed"), Phase.FINISHED, Ending("Failed")),
        (ended("OOMKilled", phase="Failed"), Phase.FINISHED, Ending("OOMKilled", killed=True)),
        (
            deployed(pod(), phase="Failed", reason="Evicted"),
            Phase.FINISHED,
            Ending("Evicted", killed=True),
        ),
        (
            deployed(pod(), phase="Running", conditions=[PREEMPTED]),
            Phase.RUNNING,
            Ending("PreemptionByScheduler", killed=True),
        ),
    ],
)
def test_phase_and_ending(item, phase, ending):
    assert (parse_pod(item).phase, parse_pod(item).ending) == (phase, ending)


def test_a_long_init_container_is_work_and_not_a_start():
    item = running(
        pod(initContainers=[container("init")]), state={"waiting": {"reason": "PodInitializing"}}
    )
    state = {"name": "init", "state": {"running": {}}, "started": False}
    item["status"]["initContainerStatuses"] = [state]
    assert (parse_pod(item).working, parse_pod(item).warming_up) == (True, False)


def test_a_container_warms_up_until_its_startup_probe_passes():
    item = running(pod())
    item["status"]["containerStatuses"][0]["started"] = False
    assert parse_pod(item).warming_up


def test_what_two_pods_cannot_share():
    wants = container(
        limits={"nvidia.com/gpu": 1, "example.com/none": "0", "hugepages-2Mi": "4Mi"},
        ports=[{"containerPort": 53, "protocol": "UDP"}],
    )
    assert parse_pod(pod(containers=[wants])).exclusive == {"nvidia.com/gpu"}
    assert "port 53/UDP" in parse_pod(pod(containers=[wants], hostNetwork=True)).exclusive


@pytest.mark.parametrize(("mirror_of", "cgroup_id"), [("ab12", "ab12"), ("../..", "uid-work")])
def test_a_static_pods_cgroup_goes_by_its_hash(mirror_of, cgroup_id):
    item = running(pod())
    item["metadata"]["annotations"] = {"kubernetes.io/config.mirror": mirror_of}
    assert (parse_pod(item).static, parse_pod(item).cgroup_id) == (True, cgroup_id)


def test_only_our_annotations_are_kept_and_they_are_cut_short():
    item = pod(annotations={"swap": False, "max-pause": "9" * 10_000, "ledger": "{"})
    item["metadata"]["annotations"]["other"] = "x"
    assert parse_pod(item).annotations == {"swap": "false", "max-pause": "9" * 200}


def gangs(owner):
    return [parse_pod(each).gang for each in template_pods(owner)]


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_the_pods_of_an_indexed_job_that_look_each_other_up_are_a_gang(kind):
    def job(name="ring", namespace="ml", mode="Indexed", subdomain="peers"):
        template = pod(name, namespace=namespace, subdomain=subdomain)
        return controller(kind, template, completionMode=mode, parallelism=2)

    first, second = gangs(job())
    assert first == second != ""
    assert first not in gangs(job("other")) + gangs(job(namespace="other"))
    assert gangs(job(mode="NonIndexed")) == gangs(job(subdomain=None)) == ["", ""]


def test_a_jobset_is_one_gang_across_its_jobs():
    def member(job, jobset):
        labels = {"jobset.sigs.k8s.io/jobset-name": jobset, COMPLETION_INDEX: "0"}
        return parse_pod(pod(owner=f"Job/{job}", labels=labels, subdomain=jobset)).gang

    assert member("leader", "train") == member("workers", "train") != member("leader", "tune")
