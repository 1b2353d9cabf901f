"""`suggest` proposes roles that are safe, with commands and rules that give just those roles."""

import json
import shlex
import textwrap
from pathlib import Path

import pytest
import yaml

from tests.fast.cluster.manifests import node
from tests.fast.cluster.server import FakeApi

REQUESTS = {"resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}


def thing(kind, name, version="v1", namespace="site", labels=None, **rest):
    metadata = {"name": name, "namespace": namespace, "labels": labels or {}}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **rest}


def template(name, container=REQUESTS, labels=None, **spec):
    containers = [{"name": "main", "image": "x", **container}]
    labels = {"app": name, **(labels or {})}
    return {"metadata": {"labels": labels}, "spec": {"containers": containers, **spec}}


def server(name, kind="Deployment", namespace="site", **more):
    return thing(kind, name, "apps/v1", namespace, spec={"template": template(name, **more)})


def job(name, **more):
    spec = {"template": template(name, restartPolicy="Never", **more)}
    return thing("Job", name, "batch/v1", spec=spec)


def cronjob(name, schedule="0 3 * * *", **more):
    spec = {"schedule": schedule, "jobTemplate": {"spec": job(name, **more)["spec"]}}
    return thing("CronJob", name, "batch/v1", spec=spec)


def pod(name, owner=None, app=None, **more):
    made = template(app or name, restartPolicy="Never", **more)
    bare = thing("Pod", name, labels=made["metadata"]["labels"], spec=made["spec"])
    if owner:
        reference = {"apiVersion": "example.io/v1", "kind": owner, "name": "boss"}
        bare["metadata"]["ownerReferences"] = [reference]
    return bare


def service(name, port="http", **spec):
    return thing(
        "Service", name, spec={"selector": {"app": name}, "ports": [{"name": port}], **spec}
    )


def deployed(item, **status):
    return item | {
        "metadata": item["metadata"] | {"uid": item["metadata"]["name"]},
        "status": status,
    }


def ingress(name):
    paths = [{"backend": {"service": {"name": name}}}]
    return thing(
        "Ingress", name, "networking.k8s.io/v1", spec={"rules": [{"http": {"paths": paths}}]}
    )


def preempted(name, by="x"):
    message = f"Preempted by pod {by} on node box"
    return thing("Event", name, reason="Preempted", message=message, involvedObject={"name": name})


def priority_class(name, value, **more):
    return thing("PriorityClass", name, "scheduling.k8s.io/v1", None, value=value, **more)


@pytest.fixture
def suggest(k3sprio):
    def run(*objects, options=("--json",)):
        Path("site.json").write_text(json.dumps({"items": objects}))
        outcome = k3sprio("suggest", "site.json", *options)
        assert (outcome.code, outcome.err) == (0, "")
        return outcome.json["suggestions"] if "--json" in options else outcome.out

    return run


@pytest.mark.parametrize(
    ("objects", "role"),
    [
        ([job("a")], "batch"),
        ([cronjob("a")], "batch"),
        ([deployed(cronjob("a"))], "batch"),
        ([pod("a")], "batch"),
        ([pod("a", "Workflow")], "batch"),
        ([server("a", priority=-5)], "batch"),
        ([server("a"), preempted("a-5d4f8c7b9-x7k2p")], "batch"),
        ([server("a"), service("a")], "priority"),
        ([server("a", "StatefulSet", container={}), service("a", type="LoadBalancer")], "priority"),
        ([server("a", container={}), service("a"), ingress("a")], "priority"),
        ([cronjob("a", priorityClassName="high"), priority_class("high", 1000)], "priority"),
        ([job("a"), priority_class("usual", 1000, globalDefault=True)], "batch"),
        ([server("a")], "normal"),
        ([server("a", container={}), service("a")], "normal"),
        ([server("a"), service("a", "metrics")], "normal"),
        ([server("a", priority=-5), service("a"), preempted("a-1")], "normal"),
        ([server("a", "DaemonSet", priority=-5)], "normal"),
        ([job("a"), service("a")], "normal"),
        ([job("a", container={"ports": [{"containerPort": 80}]})], "normal"),
        ([job("a", hostPID=True)], "normal"),
        ([cronjob("a", "* * * * *")], "normal"),
        ([cronjob("a", "@every 30s")], "normal"),
        ([pod("a", "VirtualMachineInstance")], "normal"),
        ([pod("db", "Workflow"), service("db"), pod("step", "Workflow")], "normal"),
    ],
)
def test_the_role_follows_the_evidence(suggest, objects, role):
    (found,) = suggest(*objects)
    assert (found["role"], bool(found["command"])) == (role, role != "normal")


def test_the_lower_of_two_classes_of_jobs_is_batch(suggest):
    found = suggest(job("a", priority=100), job("b", priority=1000))
    assert [(each["name"], each["role"]) for each in found] == [("b", "priority"), ("a", "batch")]


def test_the_system_what_has_a_role_and_what_has_ended_are_left_out(suggest):
    done = deployed(job("done"), conditions=[{"type": "Complete", "status": "True"}])
    objects = (
        server("coredns", namespace="kube-system"),
        job("critical", priorityClassName="system-node-critical"),
        job("helm-install-shop", labels={"helmcharts.helm.cattle.io/chart": "shop"}),
        job("labelled", labels={"k3sprio.io/role": "priority"}),
        done,
    )
    assert suggest(*objects) == []
    assert "Not shown: 4 workloads" in suggest(*objects, options=())


def test_the_evidence_is_given(suggest):
    usage = [{"usage": {"cpu": "1500000000n", "memory": "1048576Ki"}}]
    metrics = thing("PodMetrics", "a", "metrics.k8s.io/v1beta1", containers=usage)
    events = preempted("a"), preempted("gone", by="a")
    (found,) = suggest(deployed(pod("a")), metrics, *events)
    assert found["evidence"] == [
        "requests 100m CPU and 64Mi, uses 1500m CPU and 1.0Gi",
        "was preempted once",
        "has preempted another pod once",
    ]


def test_the_rules_give_the_roles_that_were_suggested_and_no_others(suggest, plan):
    objects = (
        server("web"),
        service("web"),
        cronjob("a"),
        server("idle"),
        pod("b"),
        pod("c", app="idle"),
    )
    text = suggest(*objects, options=())
    rules = textwrap.dedent(text[text.index("  rules:") :].partition("\n\n")[0])
    assert plan(*objects, config=rules)["role"] == {
        "web": "priority",
        "a": "batch",
        "b": "batch",
        "idle": "normal",
        "c": "normal",
    }
    assert "No rule can name 1 pod" in rules


def test_a_name_stays_one_word_of_the_command_and_of_the_rule(suggest):
    name = "a; reboot $(x)'\n: #"
    (found,) = suggest(job(name))
    assert shlex.split(found["command"])[4] == f"job/{name}"
    assert "\nreboot" not in (text := suggest(job(name.replace("; ", "\n")), options=()))
    assert len(yaml.safe_load(text[text.index("  rules:") :].partition("\n\n")[0])["rules"]) == 1


def test_a_generated_name_gets_a_rule_and_no_command(suggest):
    """kubectl would take `job/xz-` for a label to remove."""
    manifest = job("xz") | {"metadata": {"generateName": "xz-", "namespace": "site"}}
    (found,) = suggest(manifest)
    assert (found["command"], found["rule"]["match"]["owner"]) == (None, "Job/xz-*")
    assert "label its manifest with k3sprio.io/role: batch" in suggest(manifest, options=())


def test_a_namespace_that_may_not_have_priority_gets_none(suggest):
    Path("c.yaml").write_text("priority: {namespaces: [cameras]}")
    (found,) = suggest(server("a"), service("a"), options=("--json", "--config", "c.yaml"))
    assert (found["role"], "priority.namespaces" in found["why"]) == ("normal", True)


def test_the_cluster_is_read_and_not_written(k3sprio, tmp_path, monkeypatch):
    monkeypatch.setenv("K3SPRIO_SOCKET", str(tmp_path / "none"))
    api = FakeApi(tmp_path)
    try:
        api.put("/api/v1/nodes", node())
        api.put("/apis/batch/v1/namespaces/site/cronjobs", deployed(cronjob("a")))
        for namespace, found in (("site", ["a"]), ("other", [])):
            options = "--kubeconfig", tmp_path / "kubeconfig", "-n", namespace, "--json"
            answer = k3sprio("suggest", *options).json
            assert [each["name"] for each in answer["suggestions"]] == found
        assert api.writes() == []
    finally:
        api.stop()
    outcome = k3sprio("suggest", "--kubeconfig", tmp_path / "missing")
    assert (outcome.code, "--kubeconfig" in outcome.err) == (1, True)
