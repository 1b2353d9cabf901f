import pytest

from k3sprio.admission import lookups
from k3sprio.kube import informer
from k3sprio.kube.informer import Informer
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.view import ClusterView
from k3sprio.model.workloads import Phase
from tests.fast.cluster.manifests import namespace, node, owned, pod, running, thing
from tests.fast.cluster.server import wait_for

ALL, PODS = "/api/v1/pods", "/api/v1/namespaces/default/pods"


@pytest.fixture
def changes():
    return []


@pytest.fixture
def pods(server, api, changes):
    server.put(PODS, pod("first"))
    made = Informer(api, ALL, parse_pod, lambda: changes.append(1))
    made.watch.start()
    wait_for(lambda: server.watched(ALL))
    return made


def holds(pods, *names):
    wait_for(lambda: {each.name for each in pods.items()} == set(names))


def listings(server):
    return sum("limit" in request.query for request in server.requests)


def change_unheard(server):
    server.delete(f"{PODS}/first", silently=True)
    server.put(PODS, pod("second"), silently=True)


def assert_recovers(server, pods):
    holds(pods, "second")
    server.put(PODS, pod("third"))
    holds(pods, "second", "third")
    wait_for(lambda: not pods.watch.trouble)


def test_only_a_change_that_matters_wakes_the_loop(server, pods, changes):
    server.put(PODS, {**pod("first"), "status": {"podIP": "10.42.0.9"}})
    server.delete(f"{PODS}/first")
    holds(pods)
    wait_for(lambda: len(changes) >= 2)
    assert len(changes) == 2  # the list and the deletion


def test_a_watch_that_ends_goes_on_from_its_bookmark(server, pods):
    server.put("/api/v1/nodes", node())
    server.send(PODS, {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "2"}}})
    server.end_watches()
    wait_for(lambda: server.watched(ALL))
    assert server.requests[-1].query["resourceVersion"] == "2"
    assert listings(server) == 1


@pytest.mark.parametrize(
    "event",
    [
        {"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}},
        {"type": "ERROR", "object": {"code": 504, "message": "Too large resource version"}},
        {"kind": "Status", "code": 500},
        b"<html>Bad Gateway</html>\n",
    ],
    ids=["410", "504", "no-event", "no-json"],
)
def test_lists_again_after(server, pods, event):
    change_unheard(server)
    server.send(PODS, event)
    assert_recovers(server, pods)


def test_lists_again_after_silence(server, pods, monkeypatch):
    monkeypatch.setattr(informer, "SILENCE_S", 0.1)
    server.end_watches()
    change_unheard(server)
    assert_recovers(server, pods)


@pytest.mark.parametrize("new_certificates", [False, True])
def test_outlasts_a_restart_with_what_it_last_saw(server, pods, new_certificates):
    server.stop()
    wait_for(lambda: "does not answer" in pods.watch.trouble)
    holds(pods, "first")
    change_unheard(server)
    if new_certificates:
        server.rotate()
    server.start()
    assert_recovers(server, pods)


def test_waits_for_a_kubeconfig_that_is_not_there_yet(server, api):
    server.kubeconfig.unlink()
    pods = Informer(api, ALL, parse_pod, lambda: None)
    pods.watch.start()
    wait_for(lambda: "kubeconfig" in pods.watch.trouble)
    server.rotate()
    change = server.put(PODS, pod("second"))
    holds(pods, change["metadata"]["name"])


def test_one_odd_pod_does_not_cost_the_rest(server, pods):
    server.put(PODS, thing("Pod", "odd", spec={"containers": 5}))
    server.put(PODS, pod("second"))
    holds(pods, "first", "second")


@pytest.fixture
def failed_probes():
    return []


@pytest.fixture
def view(server, api, failed_probes):
    server.put("/api/v1/nodes", node())
    server.put("/api/v1/namespaces", namespace("default", "batch"))
    server.put(PODS, running(pod(labels={"app": "x"}, owner="Job/nightly")))
    return ClusterView(api, "box", lambda: None, failed_probes.append, lambda *_: None)


def test_the_view_shows_no_pod_until_it_knows_their_roles(server, view):
    server.refusals["GET", "/api/v1/namespaces"] = 503
    job = thing("Job", "nightly", "default", spec={"activeDeadlineSeconds": 60})
    server.put("/apis/batch/v1/namespaces/default/jobs", job)
    service = thing("Service", "x", "default", spec={"selector": {"app": "x"}})
    server.put("/api/v1/namespaces/default/services", service)
    view.start()
    wait_for(lambda: server.watched(ALL) and view.node())
    assert (view.take_pods(), view.connected) == ([], False)
    server.refusals.clear()
    (seen,) = wait_for(view.take_pods)
    assert (seen.namespace_role, seen.job_deadline_s, seen.behind_service) == ("batch", 60, True)


def test_the_view_shows_a_deleted_pod_once_more_as_finished(server, view):
    view.start()
    wait_for(view.take_pods)
    server.delete(f"{PODS}/work")
    wait_for(lambda: [each.phase for each in view.take_pods()] == [Phase.FINISHED])
    assert view.take_pods() == []


def test_the_view_passes_on_the_failed_probes_that_can_kill(server, view, failed_probes):
    def fail(uid, probe):
        about = {"message": f"{probe} probe failed: timeout", "involvedObject": {"uid": uid}}
        server.put("/api/v1/namespaces/default/events", thing("Event", uid, **about))

    view.start()
    wait_for(lambda: server.watched("/api/v1/events"))
    fail("a", "Readiness")
    fail("b", "(combined from similar events): Readiness")
    fail("c", "Liveness")
    fail("d", "Startup")
    fail("e", "(combined from similar events): Liveness")
    wait_for(lambda: "e" in failed_probes)
    assert failed_probes == ["c", "d", "e"]


def test_a_failing_watch_on_probes_is_trouble(server, view):
    server.refusals["GET", "/api/v1/events"] = 403
    view.start()
    wait_for(lambda: view.trouble.startswith("Failed probes go unnoticed: GET /api/v1/events: 403"))
    server.refusals.clear()
    wait_for(lambda: not view.trouble)


LIMITED = {"containers": [{"name": "main", "resources": {"limits": {"memory": "1Gi"}}}]}
HOURLY = {"schedule": "@hourly", "jobTemplate": {"spec": {"template": {"spec": LIMITED}}}}


@pytest.mark.parametrize(("policy", "replaced_by"), [("Replace", "sync"), ("Forbid", "")])
def test_the_view_and_the_webhook_see_a_pods_job_and_cronjob(
    server, api, view, policy, replaced_by
):
    batch, job = "/apis/batch/v1/namespaces/default", "sync-29472480"
    spec = {"concurrencyPolicy": policy, **HOURLY}
    server.put(f"{batch}/cronjobs", thing("CronJob", "sync", "default", spec=spec))
    run = thing("Job", job, "default", spec={"activeDeadlineSeconds": 60})
    server.put(f"{batch}/jobs", owned(run, "CronJob/sync"))
    made = server.put(PODS, running(pod(owner=f"Job/{job}", activeDeadlineSeconds=60)))
    server.put(PODS, running(pod("own", activeDeadlineSeconds=60)))
    view.start()

    seen, own = wait_for(view.take_pods)

    assert (seen.replaced_by_cronjob, seen.job_deadline_s) == (replaced_by, 60)
    assert (own.replaced_by_cronjob, own.job_deadline_s, own.fixed_deadline_s) == ("", None, 60)
    assert lookups.complete(api, parse_pod(made)) == seen


def test_a_cronjobs_pods_get_their_namespaces_role_and_several_nodes_hide_it(server, view):
    server.put(
        "/api/v1/namespaces", thing("Namespace", "edge", labels={"k3sprio.io/role": "priority"})
    )
    server.put(
        "/apis/batch/v1/namespaces/edge/cronjobs", thing("CronJob", "scan", "edge", spec=HOURLY)
    )
    view.start()
    wait_for(lambda: [each.pod.namespace_role for each in view.cronjobs()] == ["priority"])
    (scan,) = view.cronjobs()
    assert (scan.pod.title, scan.schedule, scan.memory_bytes) == ("edge/scan", "@hourly", 1 << 30)
    server.put("/api/v1/nodes", node("other"))
    wait_for(lambda: view.cronjobs() == ())


def test_the_view_has_all_that_the_node_can_allocate(server, view):
    counts = {"pods": "110", "hugepages-2Mi": "4Mi", "ephemeral-storage": "1k", "a.io/gpu": "1"}
    server.put("/api/v1/nodes", node(devices=counts))
    view.start()
    assert wait_for(view.node).allocatable_counts == {
        "pods": 110,
        "hugepages-2Mi": 4 << 20,
        "ephemeral-storage": 1000,
        "a.io/gpu": 1,
    }
