"""The webhook never gets a pod refused or broken that would have worked without it."""

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.harness.settings import NODE_NAME
from tests.lab.scenarios import LEDGER, REACTION_S, wait_event

REQUESTS = resources("100m", "64Mi")
LIMITS = resources("200m", "128Mi")
GATE = {"name": "k3sprio.io/queue"}
RULES = [
    {"match": {"labels": {"app": "by-rule"}}, "role": "batch"},
]


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start({"rules": RULES})


@pytest.fixture
def ns(lab):
    """Unlike the usual one, it does not wait for its pods to go: none is large."""
    namespace = lab.namespace()
    yield namespace
    namespace.end_pods()


def batch(name="batch", limits=None, **more):
    return pods.batch(name, worker(requests=REQUESTS, limits=limits), **more)


def thing(kind, spec, version="v1"):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": "it"}, "spec": spec}


def requests_of(pod):
    return pod["spec"]["containers"][0]["resources"].get("requests", {})


def gave_up_requests(pod):
    kept = [name for name, amount in REQUESTS.items() if requests_of(pod).get(name) == amount]
    return not kept and LEDGER in pod["metadata"].get("annotations", {})


def create_quota(lab, ns, **spec):
    ns.create(thing("ResourceQuota", spec))
    wait_for(lambda: quota_used(lab, ns), REACTION_S, "the quota to be counted")


def quota_used(lab, ns):
    return lab.api.get(f"{ns.path}/resourcequotas/it")["status"].get("used")


def test_a_batch_pod_gives_up_its_requests_but_not_its_limits(ns):
    pod = ns.dry_run(batch(limits=LIMITS))
    assert gave_up_requests(pod)
    assert pod["spec"]["schedulingGates"] == [GATE]
    assert pod["spec"]["containers"][0]["resources"]["limits"] == LIMITS


def test_a_class_a_rule_or_a_namespace_makes_a_pod_batch(lab, ns):
    plain = worker(requests=REQUESTS)
    labelled = lab.namespace({pods.ROLE: "batch"})
    assert gave_up_requests(ns.dry_run(pods.pod("a", plain, priorityClassName="k3sprio-batch")))
    assert gave_up_requests(ns.dry_run(pods.pod("b", plain, labels={"app": "by-rule"})))
    wait_for(lambda: gave_up_requests(labelled.dry_run(pods.pod("c", plain))), 10, "the label")
    assert requests_of(labelled.dry_run(pods.pod("d", plain, role="normal"))) == REQUESTS


@pytest.mark.parametrize("role", [None, "normal", "priority"])
def test_other_pods_are_untouched(ns, role):
    pod = ns.dry_run(pods.pod("other", worker(requests=REQUESTS), role=role))
    assert requests_of(pod) == REQUESTS
    assert "schedulingGates" not in pod["spec"]


def test_our_classes_never_preempt(lab):
    classes = lab.get("priorityclass", "k3sprio-batch", "k3sprio-priority")["items"]
    assert [item["preemptionPolicy"] for item in classes] == ["Never", "Never"]
    assert classes[0]["value"] == 0 < classes[1]["value"]


def test_a_pod_that_names_its_node(ns):
    ns.start(batch(nodeName=NODE_NAME))


def test_a_copy_of_a_mutated_pod_keeps_the_ledger_and_one_gate(ns):
    original = ns.dry_run(batch())
    metadata = {key: original["metadata"][key] for key in ("name", "labels", "annotations")}

    copy = ns.create(batch() | {"metadata": metadata, "spec": original["spec"]})

    assert copy["spec"]["schedulingGates"] == [GATE]
    assert copy["metadata"]["annotations"][LEDGER] == metadata["annotations"][LEDGER]
    ns.pods()[0].wait_running()


def test_someone_elses_gate_is_left_for_them_to_lift(lab, ns):
    theirs = {"name": "example.com/approval"}
    pod = ns.submit(batch(schedulingGates=[theirs]))
    holds(lambda: theirs in pod.get()["spec"]["schedulingGates"], 3, "their gate stays")

    lab.api.patch(pod.path, {"spec": {"schedulingGates": [theirs | {"$patch": "delete"}]}})

    pod.wait_running()


@pytest.mark.parametrize(
    "limit",
    [
        {"type": "Container", "min": resources("50m", "32Mi")},
        {"type": "Pod", "min": resources("50m", "32Mi")},
        {"type": "Container", "maxLimitRequestRatio": resources("3", "3")},
        {"type": "Pod", "maxLimitRequestRatio": resources("3", "3")},
    ],
    ids=lambda limit: "-".join([limit["type"], *list(limit)[1:]]),
)
def test_a_limit_range_made_a_moment_ago(ns, limit):
    ns.create(thing("LimitRange", {"limits": [limit]}))
    assert ns.dry_run(batch(limits=LIMITS))["spec"]["schedulingGates"] == [GATE]


def test_a_quota_that_forbids_best_effort_pods(lab, ns):
    create_quota(lab, ns, hard={"pods": "0"}, scopes=["BestEffort"])
    assert ns.dry_run(batch())["status"]["qosClass"] == "Burstable"
    cpu_only = pods.batch("cpu-only", worker(requests=resources("100m")))
    assert ns.dry_run(cpu_only)["status"]["qosClass"] == "Burstable"


def test_a_quota_that_allows_only_best_effort_pods(lab, ns):
    create_quota(lab, ns, hard={"pods": "0"}, scopes=["NotBestEffort"])
    assert ns.dry_run(pods.batch("bare"))["status"]["qosClass"] == "BestEffort"


def test_a_quota_on_requests_is_not_bypassed(lab, ns):
    hard = {"requests.cpu": "150m", "requests.memory": "100Mi"}
    create_quota(lab, ns, hard=hard)

    pod = ns.submit(batch())

    assert quota_used(lab, ns) == {f"requests.{name}": value for name, value in REQUESTS.items()}
    with pytest.raises(lab.api.ApiError, match="exceeded quota"):
        ns.create(batch("one-too-many"))
    wait_event(pod, "quota")


@pytest.mark.parametrize("extra", [{"hugepages-2Mi": "4Mi"}, {"example.com/gpu": "1"}], ids=str)
def test_hugepages_and_devices_stay(ns, extra):
    pod = ns.dry_run(pods.batch("batch", worker(requests=REQUESTS | extra, limits=extra)))
    assert extra.items() <= requests_of(pod).items()


@pytest.mark.parametrize("how", ["--server-side=false", "--server-side"])
def test_applying_an_unchanged_bare_pod_again(lab, ns, how):
    manifest = batch(limits=REQUESTS)
    lab.apply(manifest, "-n", ns.name, how)
    (pod,) = ns.pods()
    identity = pod.wait_running().identity()

    lab.apply(manifest, "-n", ns.name, how)

    assert pod.identity() == identity


def test_pod_level_requests_are_given_up_or_the_user_is_told(lab, ns):
    pod = ns.start(pods.batch("batch", resources={"requests": REQUESTS, "limits": LIMITS}))
    if not (stored := pod.get()["spec"].get("resources")):
        pytest.skip("this Kubernetes has no pod-level resources")
    status = lab.service.explain(pod)
    assert status["ledger"] == {"cpu_millis": 100, "memory_bytes": 64 * 2**20}
    is_told = "requests-kept" in [warning["reason"] for warning in status["warnings"]]
    assert is_told == bool(REQUESTS.items() & stored["requests"].items())


def test_a_container_that_reads_its_own_requests_sees_them(ns):
    env = [
        {"name": name.upper(), "valueFrom": {"resourceFieldRef": field}}
        for name, field in {
            "cpu": {"resource": "requests.cpu", "divisor": "1m"},
            "memory": {"resource": "requests.memory", "divisor": "1Mi"},
        }.items()
    ]
    container = worker(requests=REQUESTS, env=env, command=["echo", "$(CPU) $(MEMORY)"])
    pod = ns.submit(pods.batch("batch", container))
    wait_for(lambda: pod.phase() == "Succeeded", 90, "the pod to end")
    assert pod.logs().split() == ["100", "64"]


def test_the_request_that_an_autoscaler_divides_by_stays(ns):
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaling = {"scaleTargetRef": target, "maxReplicas": 1, "targetCPUUtilizationPercentage": 50}
    ns.create(thing("HorizontalPodAutoscaler", scaling, "autoscaling/v1"))
    pod = ns.submit(pods.deployment(batch("web")))
    assert requests_of(pod.get())["cpu"] == REQUESTS["cpu"]


def test_keep_requests_keeps_them(ns):
    pod = ns.dry_run(batch(annotations={"k3sprio.io/keep-requests": "true"}))
    assert requests_of(pod) == REQUESTS


def test_bad_annotations_do_not_stop_a_pod(ns):
    nonsense = dict.fromkeys((LEDGER, "k3sprio.io/swap", "k3sprio.io/max-pause"), "[lots")
    wait_event(ns.start(batch(annotations=nonsense)), "ignored")


def test_a_pod_with_no_room_for_another_annotation(ns):
    assert requests_of(ns.dry_run(batch(annotations={"a": "x" * (256 * 1024 - 1)}))) == REQUESTS


def test_a_parallel_job(lab, ns):
    template = pods.batch("job", worker(threads=1, steps=10, requests=REQUESTS))
    ns.create(pods.job(template, parallelism=2, completions=2))
    lab.kubectl("wait", "-n", ns.name, "job/job", "--for=condition=Complete", "--timeout=90s")


def test_pods_can_be_created_while_the_service_is_down(lab, ns):
    lab.service.stop()
    assert requests_of(ns.start(batch()).get()) == REQUESTS
