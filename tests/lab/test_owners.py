"""A role follows the chain of owners, whatever their kind."""

import json

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.scenarios import REACTION_S

LEDGER, PAUSE = "k3sprio.io/ledger", "k3sprio.io/pause"
BATCH = {pods.ROLE: "batch"}
PIPELINES = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "pipelines.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Pipeline", "plural": "pipelines"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.apply(PIPELINES)
    lab.service.start()
    yield
    lab.kubectl("delete", "crd", PIPELINES["metadata"]["name"], "--wait=false")


def the_batch_pod(lab, ns, source):
    """It went through the webhook, and the service gives it the role too."""
    (pod,) = wait_for(ns.pods, REACTION_S, "the pod")
    pod.wait_running()
    assert LEDGER in pod.get()["metadata"]["annotations"]
    seen = lab.service.explain(pod)
    assert (seen["role"], seen["role_source"]) == ("batch", source)
    assert not any(each["reason"] == "missed-webhook" for each in lab.service.history())
    return pod


def test_a_cronjobs_run_by_hand_has_its_role(lab, ns):
    job = pods.job(pods.pod("dump"))
    spec = {"schedule": "0 3 1 1 *", "suspend": True, "jobTemplate": {"spec": job["spec"]}}
    cronjob = job | {"kind": "CronJob", "metadata": {"name": "dump", "labels": BATCH}, "spec": spec}
    lab.apply(cronjob, "-n", ns.name)
    lab.kubectl("-n", ns.name, "create", "job", "dump-now", "--from=cronjob/dump")
    the_batch_pod(lab, ns, "its CronJob's label")


def test_a_daemonsets_pod_has_its_role(lab, ns):
    app = {"app": "encoder"}
    template = {
        "metadata": {"labels": app},
        "spec": pods.pod("encoder")["spec"] | {"restartPolicy": "Always"},
    }
    daemonset = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": "encoder", "labels": BATCH},
        "spec": {"selector": {"matchLabels": app}, "template": template},
    }
    lab.apply(daemonset, "-n", ns.name)
    try:
        the_batch_pod(lab, ns, "its DaemonSet's label")
    finally:
        lab.kubectl("-n", ns.name, "delete", "daemonset", "encoder", "--wait=false")


def test_a_distant_custom_resource_gives_the_role_and_a_pause(lab, ns):
    reference = {"apiVersion": "example.com/v1", "kind": "Pipeline"}
    lab.apply(reference | {"metadata": {"name": "nightly", "labels": BATCH}}, "-n", ns.name)
    stored = json.loads(lab.kubectl("-n", ns.name, "get", "pipeline", "nightly", "-o", "json"))
    job = pods.job(pods.pod("step"))
    owner = reference | {"name": "nightly", "uid": stored["metadata"]["uid"], "controller": True}
    job["metadata"]["ownerReferences"] = [owner]
    lab.apply(job, "-n", ns.name)
    pod = the_batch_pod(lab, ns, "its Pipeline's label")

    lab.kubectl("-n", ns.name, "annotate", "pipeline", "nightly", f"{PAUSE}=true")
    wait_for(pod.is_frozen, REACTION_S, "the pause")
    lab.kubectl("-n", ns.name, "annotate", "pipeline", "nightly", f"{PAUSE}-")
    wait_for(lambda: not pod.is_frozen(), REACTION_S, "the pause to end")
    assert lab.service.status()["notices"] == []
