"""Services, other pods, autoscalers and secrets are no worse off for k3sprio."""

import json
import shlex

import pytest

from tests.lab.harness import api, holds, pods, wait_for
from tests.lab.harness.pods import probe, resources, worker
from tests.lab.scenarios import PAUSE, REACTION_S, wait_paused

KUBELET_RECONCILES_S = 10
ASKED = resources("300m", "200Mi")
WORKERS = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "workers"}
VERTICAL_CRD = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: verticalpodautoscalers.autoscaling.k8s.io
  annotations: {api-approved.kubernetes.io: "unapproved, for a test"}
spec:
  group: autoscaling.k8s.io
  scope: Namespaced
  names: {kind: VerticalPodAutoscaler, plural: verticalpodautoscalers}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
"""


@pytest.fixture(scope="module")
def service(lab):
    lab.swap_on()
    lab.service.start()


@pytest.mark.parametrize("with_k3sprio", [False, True], ids=["stock", "k3sprio"])
def test_a_priority_pod_that_leaks_is_killed_before_a_normal_pod(lab, ns, request, with_k3sprio):
    if with_k3sprio:
        request.getfixturevalue("service")
    dns = ns.start(pods.pod("dns", worker(mib=20, requests=resources("100m", "70Mi"))))
    leaker = pods.priority(
        "leaker", worker(requests=resources("100m", "1400Mi")), restartPolicy="Never"
    )
    leaker, identity = ns.submit(leaker).wait_loaded(), dns.identity()
    if with_k3sprio:
        score = f"cat /proc/{leaker.pid()}/oom_score_adj"
        wait_for(lambda: int(lab.run(score)) > 700, REACTION_S, "a score that allows for swap")
    leaker.ask("/burst/3000")
    wait_for(lambda: leaker.phase() == "Failed", 180, "the leak to end it", poll_s=1)
    assert dns.identity() == identity


@pytest.mark.usefixtures("service")
def test_a_paused_pod_leaves_its_service_but_not_for_longer_than_k3sprio_runs(lab, ns):
    container = worker(readinessProbe=probe("exec"))
    server = ns.start(pods.batch("cache", container, labels={"app": "cache"}, annotations=PAUSE))
    spec = {"selector": {"app": "cache"}, "ports": [{"port": pods.PORT}]}
    ns.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "cache"}, "spec": spec})

    def is_served():
        slices = api.get(f"/apis/discovery.k8s.io/v1/namespaces/{ns.name}/endpointslices")["items"]
        return any(e["conditions"]["ready"] for each in slices for e in each["endpoints"] or ())

    def leaves(name):
        wait_for(is_served, REACTION_S, "it to be in its Service")
        urgent = ns.start(pods.priority(name))
        wait_paused(server)
        wait_for(lambda: not is_served(), REACTION_S, "it to leave its Service")
        return urgent

    urgent = leaves("first")
    holds(lambda: not is_served(), KUBELET_RECONCILES_S + 5, "it stays out", poll_s=0.1)
    urgent.delete()
    leaves("second")
    lab.service.signal("STOP")
    lab.run("systemctl stop --no-block k3sprio; systemctl kill --kill-whom=main -s KILL k3sprio")
    wait_for(is_served, REACTION_S, "the kubelet to make it ready")
    lab.service.start()


def scale_horizontally(lab, ns, pod):
    target = {"type": "Utilization", "averageUtilization": 80}
    metrics = [{"type": "Resource", "resource": {"name": n, "target": target}} for n in ASKED]
    spec = {"scaleTargetRef": WORKERS, "maxReplicas": 5, "metrics": metrics}
    kind = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
    ns.create(kind | {"metadata": {"name": "workers"}, "spec": spec})


def scale_vertically(lab, ns, pod):
    lab.kubectl("apply", "-f", "-", stdin=VERTICAL_CRD)
    lab.kubectl("wait", "--for=condition=Established", "-f", "-", stdin=VERTICAL_CRD)
    kind = {"apiVersion": "autoscaling.k8s.io/v1", "kind": "VerticalPodAutoscaler"}
    autoscaler = kind | {"metadata": {"name": "workers"}, "spec": {"targetRef": WORKERS}}
    lab.kubectl("apply", "-n", ns.name, "-f", "-", stdin=json.dumps(autoscaler))


def make_normal(lab, ns, pod):
    lab.kubectl("label", "--overwrite", "-n", ns.name, "pod", pod.name, "k3sprio.io/role=normal")


@pytest.mark.usefixtures("service")
@pytest.mark.parametrize("change", [scale_horizontally, scale_vertically, make_normal])
def test_requests_come_back_when_something_comes_to_rely_on_them(lab, ns, change):
    workers = pods.deployment(pods.pod("workers", worker(requests=ASKED)))
    workers["metadata"]["labels"] = {"k3sprio.io/role": "batch"}
    pod = ns.start(workers)
    identity = pod.identity()

    def requests():
        return pod.get()["spec"]["containers"][0]["resources"]["requests"]

    assert requests() != ASKED
    change(lab, ns, pod)
    wait_for(lambda: requests() == ASKED, REACTION_S + 60, "the requests to come back")
    holds(lambda: (requests(), pod.identity()) == (ASKED, identity), 5, "they stay")


@pytest.mark.usefixtures("service")
def test_a_local_user_learns_nothing_of_pods_from_the_metrics_or_the_webhook(lab, ns):
    pod = ns.start(pods.batch("confidential"))
    wait_for(lambda: lab.service.explain(pod)["memory_bytes"], REACTION_S, "it to be measured")
    curl = "setpriv --reuid=65534 curl -sk -w '%{http_code}'"
    metrics = lab.run(f"{curl} http://127.0.0.1:10282/metrics")
    assert "k3sprio_batch_workloads" in metrics
    assert "confidential" not in metrics
    request = {"uid": "1", "operation": "CREATE", "namespace": ns.name, "object": pod.get()}
    review = shlex.quote(json.dumps({"request": request}))
    assert lab.run(f"{curl} -d {review} https://127.0.0.1:10281/pods").endswith("404")


@pytest.mark.usefixtures("service")
def test_a_memory_request_comes_back_while_there_is_no_swap_to_back_it(lab, ns):
    pod = ns.start(pods.batch("batch", worker(requests=resources(memory="500Mi"))))

    def request():
        return pod.get()["spec"]["containers"][0]["resources"]["requests"]["memory"]

    assert request() == "1Mi"
    lab.swap_off()
    wait_for(lambda: request() == "500Mi", REACTION_S, "the request to come back")
    lab.swap_on()
    wait_for(lambda: request() == "1Mi", REACTION_S, "it to be lowered again")
    pod.finish()
