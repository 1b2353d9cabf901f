"""`plan` does to a manifest what Helm, controllers and the API server would."""

import pytest

from tests.fast.cluster.manifests import (
    container,
    controller,
    deployed,
    namespace,
    node,
    owned,
    pod,
    running,
    thing,
)

BATCH = {"k3sprio.io/role": "batch"}
GIB = 2**30


def memory_of(answer):
    return {name: each["memory_bytes"] for name, each in answer["ledger"].items()}


def test_a_job_is_a_cronjobs_by_its_reference_and_not_by_its_name(plan):
    answer = plan(
        deployed(thing("CronJob", "dump", "default", BATCH, spec={"jobTemplate": {"spec": {}}})),
        deployed(owned(thing("Job", "now", "default", spec={}), "CronJob/dump")),
        deployed(thing("Job", "dump-29472480", "default", spec={})),
        running(pod("by-hand", owner="Job/now")),
        running(pod("namesake", owner="Job/dump-29472480")),
        running(pod("dated", owner="Job/dump-20270131")),
        running(pod("job-not-saved", owner="Job/dump-29472540")),
    )
    batch = [name for name, role in answer["role"].items() if role == "batch"]
    assert batch == ["by-hand", "job-not-saved"]


def test_a_label_or_a_rule_reaches_down_a_chain_of_any_kinds_even_a_circular_one(plan):
    def link(kind, owner, labels=None):
        item = thing(kind, "ci", "default", labels, apiVersion="a.io/v1")
        return owned(item, f"a.io/v1/{owner}/ci")

    work = running(pod(owner="a.io/v1/Runner/ci"))
    chain = link("Runner", "Set"), link("Set", "Runner", BATCH)
    assert plan(work, *chain)["role_source"] == {"work": "its Set's label"}
    assert "not read" not in plan(work, *chain).notices

    rule = "rules: [{match: {owner: Set/ci}, role: batch}]"
    assert plan(work, chain[0], config=rule)["role"] == {"work": "batch"}
    notices = plan(work, config=rule).notices
    assert "Rule 1 matches no pod" in notices
    assert "lack the Runner" in notices


def test_a_replicasets_copy_of_an_annotation_does_not_outlast_the_deployments(plan):
    stale = thing("ReplicaSet", "web-1", "default", annotations={"k3sprio.io/pause": "true"})
    work = running(pod(role="batch", owner="ReplicaSet/web-1", labels={"pod-template-hash": "1"}))
    assert plan(deployed(owned(stale, "Deployment/web")), work)["action"] == {"work": "none"}


def test_a_manifest_with_no_namespace_goes_to_the_one_that_is_named(plan):
    objects = namespace("media", "batch"), controller("Job", pod())
    del objects[1]["metadata"]["namespace"]
    assert "No namespace is named for Job 'work'" in plan(*objects).notices
    answer = plan(*objects, options=("-n", "media"))
    assert (answer["namespace"], answer["role"]) == ({"work": "media"}, {"work": "batch"})


@pytest.mark.parametrize(
    ("key", "value", "planned"),
    [
        ("helm.sh/hook", "test", False),
        ("helm.sh/hook", "pre-delete, post-rollback", False),
        ("helm.sh/hook", "pre-delete, post-install", True),
        ("argocd.argoproj.io/hook", "SyncFail", False),
    ],
)
def test_a_hook_is_planned_only_if_an_install_runs_it(plan, key, value, planned):
    job = controller("Job", pod())
    job["metadata"]["annotations"] = {key: value}
    answer = plan(job)
    assert (bool(answer["role"]), "hook" in answer.notices) == (planned, True)


@pytest.mark.parametrize("role", ["priority", "batch"])
@pytest.mark.parametrize(
    ("memory", "warned"), [("4096m", True), (512, True), ("1288490188800m", False)]
)
def test_memory_with_a_wrong_unit_is_warned_of(plan, role, memory, warned):
    assert ("memory-unit" in plan(pod(role=role, memory=memory)).warnings("work")) == warned


def test_a_new_pod_gets_the_default_priority_class(plan):
    answer = plan(
        thing("PriorityClass", "everyday", value=1000, globalDefault=True),
        pod("new"),
        pod("lost", priorityClassName="absent"),
        running(pod("old", priority=0)),
        config="rules: [{match: {priority: {max: 500}}, role: batch}]",
    )
    assert answer["role"] == {"new": "normal", "lost": "batch", "old": "batch"}
    assert "PriorityClass 'absent' is not in the files" in answer.notices


def test_a_limit_range_fills_in_sizes_and_refuses_what_is_too_large(plan):
    limit = {"type": "Container", "defaultRequest": {"memory": "1Gi"}, "max": {"memory": "3Gi"}}
    answer = plan(
        thing("LimitRange", "sizes", "default", spec={"limits": [limit]}),
        pod("bare", "batch", memory=None),
        pod("limited", containers=[container(limits={"memory": "2Gi"})]),
        pod("large", memory="4Gi"),
    )
    assert memory_of(answer) == {"bare": GIB, "limited": 2 * GIB}
    assert "refuse to create default/large: under LimitRange sizes" in answer.notices


def test_a_runtime_class_adds_its_overhead(plan):
    overhead = {"podFixed": {"memory": "1Gi"}}
    kata = thing("RuntimeClass", "kata", apiVersion="node.k8s.io/v1", overhead=overhead)
    assert memory_of(plan(kata, pod(runtimeClassName="kata"))) == {"work": 2 * GIB}


@pytest.mark.parametrize(
    ("spec", "refusal"),
    [
        ({"hard": {"requests.memory": "5Gi"}}, "held by default/train, paused or not"),
        ({"hard": {"pods": 1}}, "allows pods: 1"),
        ({"hard": {"limits.cpu": 8}}, "needs main to set limits.cpu"),
        ({"hard": {"memory": "6Gi"}}, None),
        ({"hard": {"pods": 1}, "scopes": ["BestEffort"]}, None),
    ],
)
def test_a_quota_keeps_a_pod_out(plan, spec, refusal):
    answer = plan(
        thing("ResourceQuota", "share", "default", spec=spec),
        pod("detect", "priority", memory="2Gi"),
        running(pod("train", "batch", memory="4Gi")),
    )
    assert ("detect" in answer["role"]) == (not refusal)
    assert (refusal or "") in answer.notices


@pytest.mark.parametrize(
    ("kind", "version", "spec", "replicas", "planned"),
    [
        ("HorizontalPodAutoscaler", "autoscaling/v2", {"minReplicas": 3}, None, 3),
        ("HorizontalPodAutoscaler", "autoscaling/v2", {"maxReplicas": 2}, 5, 2),
        ("HorizontalPodAutoscaler", "autoscaling/v2", {"minReplicas": 3}, 0, 0),
        ("ScaledObject", "keda.sh/v1alpha1", {"minReplicaCount": 2}, 0, 2),
    ],
)
def test_an_autoscaler_sets_the_replicas(plan, kind, version, spec, replicas, planned):
    spec = spec | {"scaleTargetRef": {"kind": "Deployment", "name": "work"}}
    scaler = thing(kind, "work", "default", apiVersion=version, spec=spec)
    assert len(plan(scaler, controller("Deployment", pod(), replicas=replicas))["role"]) == planned


def test_a_vertical_autoscaler_keeps_requests(plan):
    spec = {"targetRef": {"kind": "Deployment", "name": "work"}}
    scaler = thing("VerticalPodAutoscaler", "v", apiVersion="autoscaling.k8s.io/v1", spec=spec)
    answer = plan(scaler, controller("Deployment", pod(role="batch")))
    assert "VerticalPodAutoscaler v" in answer.warnings("work")["requests-kept"]


def test_a_pod_for_another_kind_of_node_is_left_out(plan):
    box = node()
    box["metadata"]["labels"] = {"kubernetes.io/os": "linux"}
    both = (pod(os, nodeSelector={"kubernetes.io/os": os}) for os in ("linux", "windows"))
    answer = plan(*(controller("DaemonSet", each) for each in both), box=box)
    assert list(answer["role"]) == ["linux"]
    assert "lacks the label kubernetes.io/os=windows" in answer.notices


def test_a_pod_that_the_node_has_queued_is_not_shown_running_without_a_word(plan):
    queued = deployed(pod(role="batch", schedulingGates=[{"name": "k3sprio.io/queue"}]))
    assert "The files show default/work in the queue" in plan(queued).notices
