"""What `plan` says, on a box of 4 CPUs, 8Gi of RAM and 16Gi of swap."""

import pytest

from tests.fast.cluster.manifests import (
    container,
    controller,
    deployed,
    namespace,
    node,
    pod,
    running,
    thing,
    unschedulable,
)

GPU = {"nvidia.com/gpu": 1}
BIG_BATCH = running(pod("big", "batch", memory="6Gi"))


def small(name, role=None, **more):
    return running(pod(name, role, "100m", "64Mi", **more))


def test_the_label_wins_then_a_rule_then_the_class_then_the_namespace(plan):
    ruled, classed = {"labels": {"app": "x"}}, {"priorityClassName": "k3sprio-priority"}
    answer = plan(
        namespace("ml", "batch"),
        small("label", "batch", namespace="ml", **ruled, **classed),
        small("rule", namespace="ml", **ruled, **classed),
        small("class", namespace="ml", **classed),
        small("namespace", namespace="ml"),
        small("job", owner="Job/x", priority=0),
        config="rules: [{match: {labels: {app: x}}, role: normal}, "
        "{match: {labels: {app: '*'}}, role: priority}]",
    )
    assert answer["role"] == {
        "label": "batch",
        "rule": "normal",
        "class": "priority",
        "namespace": "batch",
        "job": "normal",
    }


def test_system_pods_are_never_batch_and_never_trigger(plan):
    static = small("static", "priority")
    static["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "abc"}
    answer = plan(
        small("dns", "batch", namespace="kube-system"),
        pod("critical", "priority", priorityClassName="system-node-critical"),
        static,
        small("work", "batch"),
    )
    assert [name for name, role in answer["role"].items() if role != "normal"] == ["work"]
    assert set(answer["action"].values()) == {"none"}


def test_the_four_actions(plan):
    answer = plan(
        BIG_BATCH,
        small("fits", "batch"),
        small("asks", "batch", annotations={"on-priority": "pause"}),
        small("other"),
        pod("late", "batch", memory="5Gi"),
        pod("urgent", "priority", memory="4Gi"),
    )
    assert answer["action"] == {
        "big": "pause",
        "fits": "throttle",
        "asks": "pause",
        "other": "none",
        "late": "queue",
        "urgent": "none",
    }
    assert {"namespace", "name", "role", "action", "reason"} <= answer.data["pods"][0].keys()


def test_the_pool_adds_up(plan):
    pool = plan(running(pod("web", cpu="1", memory="1Gi")), BIG_BATCH).data["pool"]
    assert {term: amounts["cpu_millis"] for term, amounts in pool.items()} == {
        "allocatable": 4000,
        "margin": 0,
        "system": 0,
        "others": 1000,
        "overcommit": 0,
        "size": 3000,
        "charged": 1000,
        "reserved": 0,
        "lent": 0,
        "admitted": 1000,
    }


@pytest.mark.parametrize(
    "urgent",
    [
        pod("urgent", "priority", memory="64Gi"),
        unschedulable(pod("urgent", "priority", memory="64Gi")),
        unschedulable(pod("urgent", "priority", memory="4Gi"), "1 node(s) had untolerated taint"),
        unschedulable(pod("urgent", "priority", memory="1Gi")),
        pod("urgent", "priority", schedulingGates=[{"name": "example.com/wait"}]),
        running(pod("urgent", "priority"), state={"waiting": {"reason": "ImagePullBackOff"}}),
        deployed(pod("urgent", "priority", nodeName="box"), phase="Succeeded"),
    ],
)
def test_priority_work_that_does_not_run_triggers_nothing(plan, urgent):
    assert plan(BIG_BATCH, urgent)["action"] == {"big": "none", "urgent": "none"}


def test_a_pod_that_batch_requests_kept_out_gets_in(plan):
    answer = plan(BIG_BATCH, unschedulable(pod("urgent", "priority", memory="4Gi")))
    assert answer["reason"] == {"big": "memory-pool", "urgent": "active"}


def test_without_swap_it_says_what_the_scheduler_would_do(plan):
    def beside(priority_class):
        urgent = pod("urgent", "priority", memory="4Gi", priorityClassName=priority_class)
        return plan(BIG_BATCH, urgent, thing("PriorityClass", "high", value=1000), swap=None)

    waits, preempts = beside("k3sprio-priority"), beside("high")
    assert "urgent would stay Pending: it requests 4.0Gi" in waits.notices
    assert "give --swap" in waits.notices
    assert waits.warnings("big").keys() == {"requests-kept", "no-swap"}
    assert "would preempt pods for default/urgent" in preempts.notices


@pytest.mark.parametrize(
    ("wants", "lack"),
    [
        ({"limits": GPU}, "no nvidia.com/gpu is free"),
        ({"ports": [{"hostPort": 80}]}, "port 80/TCP"),
    ],
)
def test_batch_that_holds_what_priority_wants_runs_on(plan, wants, lack):
    containers = [container(cpu="1", **wants)]
    answer = plan(
        running(pod("holder", "batch", containers=containers)),
        pod("urgent", "priority", containers=containers),
        box=node(devices=GPU),
    )
    assert answer["reason"] == {"holder": "blocks-priority", "urgent": "unschedulable"}
    assert lack in answer.notices


def test_new_pods_queue_behind_those_that_wait_in_the_order_of_the_files(plan):
    waiting = deployed(
        pod("old", "batch", memory="5Gi", schedulingGates=[{"name": "k3sprio.io/queue"}])
    )
    waiting["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z"
    answer = plan(BIG_BATCH, *(pod(name, "batch", memory="3Gi") for name in "za"), waiting)
    assert answer["queue_position"] == {"big": None, "old": 1, "z": 2, "a": 3}


@pytest.mark.parametrize(
    ("kind", "spec", "made"),
    [
        ("Deployment", {"replicas": 2}, ["work-0", "work-1"]),
        ("Deployment", {"replicas": None}, ["work"]),
        ("Deployment", {"replicas": 0}, []),
        ("StatefulSet", {}, ["work-0"]),
        ("DaemonSet", {}, ["work"]),
        ("Job", {"parallelism": 9, "completions": 2}, ["work-0", "work-1"]),
        ("Job", {"suspend": True}, []),
        ("CronJob", {}, ["work"]),
    ],
)
def test_controllers_make_pods(plan, kind, spec, made):
    dry_run = {**controller(kind, pod(), **spec), "status": {"replicas": 0}}
    answer = plan(dry_run, config=f"rules: [{{match: {{owner: {kind}/work}}, role: batch}}]")
    assert answer["role"] == dict.fromkeys(made, "batch")


def test_pods_with_one_name_are_all_counted(plan):
    answer = plan(controller("Job", pod()), controller("Deployment", pod()), pod())
    assert len(answer.data["pods"]) == 3


@pytest.mark.parametrize("kind", ["Job", "CronJob"])
def test_a_job_with_a_deadline_is_queued_like_any_other(plan, kind):
    answer = plan(
        BIG_BATCH, controller(kind, pod("work", "batch", memory="5Gi"), activeDeadlineSeconds=600)
    )
    assert answer["action"]["work"] == "queue"
    assert "deadline" not in answer.warnings("work")


def test_a_quota_keeps_requests_in_its_own_namespace(plan):
    quota = thing("ResourceQuota", "team", "ml", spec={"hard": {"requests.cpu": 8}})
    answer = plan(quota, pod("in", "batch", namespace="ml"), pod("out", "batch"))
    assert "ResourceQuota team" in answer.warnings("in")["requests-kept"]
    assert not answer.warnings("out")


def test_a_class_gets_its_value_from_a_pod_that_uses_it(plan):
    answer = plan(
        small("old", priorityClassName="low", priority=-5),
        pod("new", priorityClassName="low"),
        config="rules: [{match: {priority: {max: -1}}, role: batch}]",
    )
    assert answer["role"] == {"old": "batch", "new": "batch"}


def test_a_manifest_relabels_a_namespace_but_does_not_double_running_work(plan):
    answer = plan(
        namespace("default", "batch"),
        deployed(namespace("default")),
        small("work-x7k2p", owner="Job/work"),
        controller("Job", pod()),
    )
    assert answer["role"] == {"work-x7k2p": "batch"}
    assert "Job 'work' is deployed already" in answer.notices


def test_common_slips_are_pointed_out(plan):
    answer = plan(small("typo", "Batch"))
    assert answer["role"] == {"typo": "normal"}
    assert "The files have no Namespace" in answer.notices
    assert "Did you mean 'batch'?" in answer.warnings("typo")["bad-setting"]


def test_other_groups_kinds_are_not_taken_for_ours(plan):
    longhorn = {**thing("Node", "box", "longhorn-system"), "apiVersion": "longhorn.io/v1beta2"}
    answer = plan(longhorn, thing("ConfigMap", "x"), BIG_BATCH)
    assert "not read: ConfigMap, Node.longhorn.io" in answer.notices
    assert "nodes" not in answer.notices


def test_with_two_nodes_it_plans_one_and_queues_nothing(plan):
    answer = plan(
        node("second"),
        running(pod("far", "priority"), "second"),
        small("near", "batch"),
        pod("new", "batch"),
        options=("--node-name", "box"),
    )
    assert answer["action"] == {"near": "none", "new": "none"}
    assert "not on box are left out: 1" in answer.notices
    assert "has 2 nodes" in answer.notices


def test_an_open_window_holds_batch_back(plan):
    always = "windows: [{from: 00:00, to: 24:00, time-zone: UTC}]"
    answer = plan(BIG_BATCH, pod("new", "batch"), config=always)
    assert answer["action"] == {"big": "pause", "new": "queue"}


BATCH = pod(role="batch")


def with_spec(item, **spec):
    return item | {"spec": item["spec"] | spec}


def foreign(kind, api_version, **spec):
    return thing(kind, "work", apiVersion=api_version, spec=spec)


@pytest.mark.parametrize(
    ("item", "said"),
    [
        (controller("Job", BATCH, suspend=True), "Job 'work' is suspended"),
        (controller("CronJob", BATCH, suspend=True), "CronJob 'work' is suspended"),
        (with_spec(controller("CronJob", BATCH), suspend=True), "CronJob 'work' is suspended"),
        (controller("StatefulSet", BATCH, replicas=0), "raise replicas"),
        (controller("Job", BATCH, parallelism=0), "raise parallelism"),
        (controller("Job", BATCH, parallelism=2, completions=0), "raise completions"),
        (deployed(controller("CronJob", BATCH)), "CronJob 'work' is deployed, and no pod"),
        (deployed(controller("Job", BATCH, suspend=True)), "'work' is deployed and suspended"),
        (controller("Deploymnet", BATCH), "Deploymnet 'work' may make pods"),
        (foreign("Rollout", "argoproj.io/v1", template=BATCH), "Rollout.argoproj.io 'work' may"),
        (foreign("Job", "batch.volcano.sh/v1", tasks=[{"template": BATCH}]), "'work' may make"),
        (foreign("HelmChart", "helm.cattle.io/v1", chart="trainer"), "'work' may make pods"),
    ],
)
def test_no_workload_is_left_out_in_silence(plan, item, said):
    answer = plan(item)
    assert answer["role"] == {}
    assert said in answer.notices


def test_a_job_for_kueue_is_planned_as_admitted(plan):
    job = controller("Job", BATCH, suspend=True, parallelism=2)
    job["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "team"}
    answer = plan(job)
    assert answer["role"] == {"work-0": "batch", "work-1": "batch"}
    assert "until Kueue admits it" in answer.notices


def test_controllers_whose_pods_are_shown_get_no_notice(plan):
    old = deployed(controller("ReplicaSet", pod("web-1"), replicas=0))
    old["metadata"]["ownerReferences"] = [{"kind": "Deployment", "name": "web"}]
    job, its_pod = deployed(controller("Job", BATCH)), small("work-x", "batch", owner="Job/work")
    assert "left out" not in plan(old, job, its_pod, thing("ConfigMap", "x", data={})).notices


def test_two_manifests_of_one_name_get_a_notice(plan):
    answer = plan(controller("Job", BATCH, parallelism=2), controller("Job", BATCH))
    assert "Job 'work' is in the files twice" in answer.notices


def test_a_node_that_a_rename_left_behind_is_no_peer(plan):
    old = node("old-name")
    old["status"]["conditions"] = [{"type": "Ready", "status": "Unknown"}]
    answer = plan(node(), BIG_BATCH, pod("new", "batch", memory="6Gi"), box=old)
    assert answer["action"]["new"] == "queue"
    assert "kubectl delete node old-name" in answer.notices


def test_only_a_pod_that_missed_the_webhook_keeps_its_probes(plan):
    probed = [container(cpu="1", memory="2Gi", livenessProbe={"httpGet": {"port": 80}})]
    answer = plan(
        pod("new", "batch", containers=probed), running(pod("old", "batch", containers=probed))
    )
    assert answer.warnings("new") == {}
    assert "probes-kept" in answer.warnings("old")


def test_a_new_pod_is_queued_when_no_pod_slots_are_left(plan):
    def action(slots):
        box = node(devices={"pods": slots})
        return plan(small("a", "batch"), pod("new", "batch"), box=box)["action"]["new"]

    assert (action("1"), action("2")) == ("queue", "none")


@pytest.mark.parametrize(("version", "kept"), [("v1.35.1+k3s1", True), ("v1.36.0+k3s1", False)])
def test_what_can_be_resized_follows_the_nodes_version(plan, version, kept):
    box = node()
    box["status"]["nodeInfo"] = {"kubeletVersion": version}
    first = {**container(cpu="1", memory="1Gi"), "name": "first"}
    answer = plan(running(pod(role="batch", initContainers=[first])), box=box)
    assert ("requests-kept" in answer.warnings("work")) == kept


def labelled(owner, role="batch", **annotations):
    marks = {f"k3sprio.io/{key}": value for key, value in annotations.items()}
    owner["metadata"] = {
        **owner.get("metadata", {}),
        "labels": {"k3sprio.io/role": role},
        "annotations": marks,
    }
    return owner


@pytest.mark.parametrize("kind", ["Job", "CronJob", "Deployment", "StatefulSet", "DaemonSet"])
def test_a_role_and_settings_on_the_owner_count(plan, kind):
    answer = plan(labelled(controller(kind, pod()), swap="1Gi"))
    (found,) = answer.data["pods"]
    assert (found["role"], found["role_source"]) == ("batch", f"its {kind}'s label")
    assert (found["settings"]["swap"], found["requests"]["cpu_millis"]) == ("1Gi", 0)


def test_a_cronjobs_job_template_is_nearer_than_the_cronjob(plan):
    cronjob = labelled(controller("CronJob", pod()), "priority")
    labelled(cronjob["spec"]["jobTemplate"])
    assert plan(cronjob)["role_source"] == {"work": "its Job's label"}


def test_owners_that_are_not_in_the_files_get_a_notice(plan):
    assert "The files lack the Job that owns" in plan(small("work", owner="Job/x")).notices


def test_a_config_map_among_the_files_counts_below_the_config(plan):
    rules = "rules: [{match: {namespace: '*'}, role: batch}]\n"
    rules += "batch: {max-pause: 1h, on-priority: pause}"
    manifest = thing("ConfigMap", "k3sprio", "kube-system", data={"config.yaml": rules})
    answer = plan(manifest, pod(), config="batch: {max-pause: 5m}")
    assert answer["settings"]["work"].items() >= {"max-pause": "5m", "on-priority": "pause"}.items()
    assert "not read" not in answer.notices


def test_a_ledger_is_believed_only_on_a_batch_pod(plan):
    ledger = '{"version":1,"requests":{"main":{"cpu":"40","memory":"500Gi"}}}'
    answer = plan(small("shop", annotations={"ledger": ledger}), small("sums", "batch"))
    assert answer.data["pool"]["others"]["memory_bytes"] == 64 * 2**20
    assert answer["action"]["sums"] == "none"
    assert "requests-lowered" in answer.warnings("shop")
