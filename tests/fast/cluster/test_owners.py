"""The chain of owners, as the service's watches and the webhook's lookups find it."""

import pytest

from k3sprio.admission import lookups
from k3sprio.admission.pins import pins
from k3sprio.kube import related
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.view import ClusterView
from k3sprio.model.workloads import Owner, Resource
from tests.fast.cluster.manifests import namespace, node, owned, pod, running, thing
from tests.fast.cluster.server import wait_for

PODS, JOBS = "/api/v1/namespaces/default/pods", "/apis/batch/v1/namespaces/default/jobs"
GROUP, FLOW = "/apis/example.com/v1", "example.com/v1/Flow/nightly"
FLOWS, BATCH = f"{GROUP}/namespaces/default/flows", {"k3sprio.io/role": "batch"}
GATED = {"schedulingGates": [{"name": "k3sprio.io/queue"}]}


def serve(server, prefix, kind, plural, namespaced=True):
    resources = server.objects.setdefault(prefix, {"resources": []})["resources"]
    for name in (f"{plural}/status", plural):
        resources.append({"kind": kind, "name": name, "namespaced": namespaced})


@pytest.fixture
def view(server, api):
    server.put("/api/v1/nodes", node())
    server.put("/api/v1/namespaces", namespace("default"))
    serve(server, GROUP, "Flow", "flows")
    server.put(FLOWS, thing("Flow", "nightly", "default", BATCH))
    server.put(JOBS, owned(thing("Job", "step", "default", spec={}), FLOW))
    return ClusterView(api, "box", lambda: None, lambda _: None, lambda *_: None)


def roles(view):
    return {each.name: [said.role for said in each.inherited] for each in view.take_pods()}


def test_the_view_and_the_webhook_find_a_distant_owner_of_any_kind(server, api, view):
    made = server.put(PODS, running(pod(owner="Job/step")))
    view.start()
    (seen,) = wait_for(view.take_pods)
    assert seen.owners == (Owner("Job", "step"), Owner("Flow", "nightly"))
    assert [(each.kind, each.role) for each in seen.inherited] == [("Flow", "batch")]
    assert lookups.complete(api, parse_pod(made)) == seen

    server.put(FLOWS, thing("Flow", "nightly", "default"))
    wait_for(lambda: roles(view) == {"work": []})


def test_an_owner_of_the_same_name_in_another_namespace_says_nothing(server, view):
    server.put("/api/v1/namespaces/other/pods", running(pod(namespace="other", owner=FLOW)))
    view.start()
    assert wait_for(lambda: roles(view)) == {"work": []}


def test_a_gated_pod_is_never_shown_without_its_owners_role(server, view):
    server.put(PODS, running(pod("first")))
    view.start()
    wait_for(view.take_pods)
    server.put(PODS, pod(owner=FLOW, **GATED))
    assert wait_for(lambda: [r for name, r in roles(view).items() if name == "work"]) == [["batch"]]


def test_a_pod_keeps_its_role_while_it_outlives_its_owner(server, view):
    server.put(PODS, running(pod("first", owner=FLOW)))
    view.start()
    wait_for(view.take_pods)
    server.put(PODS, running(pod(owner="Job/step")))
    wait_for(lambda: "work" in roles(view))
    server.delete(f"{JOBS}/step")
    server.put(JOBS, thing("Job", "later", "default", BATCH, spec={}))
    server.put(PODS, running(pod("next", owner="Job/later")))
    wait_for(lambda: roles(view).get("next"))
    assert roles(view)["work"] == ["batch"]


@pytest.mark.parametrize("owner", ["gone.io/v1/Flow/x", "example.com/v1/Other/x", "../../v1/A/x"])
def test_an_owner_that_the_api_does_not_serve_holds_nothing_up(server, api, view, owner):
    made = server.put(PODS, pod(role="batch", owner=owner, **GATED))
    view.start()
    assert wait_for(view.take_pods) == [lookups.complete(api, parse_pod(made))]
    assert not any(".." in each.path for each in server.requests)
    wait_for(lambda: not view.trouble)


def test_a_kind_that_may_not_be_read_is_trouble(server, view):
    server.refusals["GET", f"{GROUP}/flows"] = 403
    server.put(PODS, running(pod(owner=FLOW)))
    view.start()
    wait_for(view.take_pods)
    wait_for(lambda: view.trouble.startswith("Roles set on a Flow are missed"))
    assert view.connected


def test_a_kind_is_watched_only_while_a_pod_leads_to_it(server, api, view, monkeypatch):
    watches, flow = related.RelatedWatches(api, lambda: None), Owner("Flow", "nightly", GROUP[6:])
    wait_for(lambda: watches.find([], flow, "default"))
    monkeypatch.setattr(related, "_UNNEEDED_S", 0)
    for _ in range(2):
        watches.sweep()
    server.refusals["GET", GROUP] = 503
    assert watches.find([], flow, "default") is None


def test_claims_contend_by_their_driver(server, view):
    prefix = "/apis/resource.k8s.io/v1"
    serve(server, prefix, "ResourceClaimTemplate", "resourceclaimtemplates")
    serve(server, prefix, "DeviceClass", "deviceclasses", namespaced=False)
    for name, driver in (("gpu", "gpu.a.io"), ("big-gpu", "gpu.a.io"), ("nic", "net.b.io")):
        selectors = [{"cel": {"expression": f"device.driver == '{driver}' && device.big"}}]
        server.put(f"{prefix}/deviceclasses", thing("x", name, spec={"selectors": selectors}))
        devices = {"requests": [{"exactly": {"deviceClassName": name}}]}
        template = thing("x", name, "default", spec={"spec": {"devices": devices}})
        server.put(f"{prefix}/namespaces/default/resourceclaimtemplates", template)
    for name in ("gpu", "big-gpu", "nic", "unknown"):
        server.put(PODS, pod(name, resourceClaims=[{"resourceClaimTemplateName": name}]))
    view.start()

    def rivals():
        pods = view.take_pods()
        return [each.name for each in pods if any(map(each.contends_for, pods[0].exclusive))]

    wait_for(lambda: rivals() == ["gpu", "big-gpu", "unknown"])


@pytest.mark.parametrize(
    ("spec", "kept"),
    [
        ({}, list(Resource)),
        ({"updatePolicy": {"updateMode": "Off"}}, []),
        ({"targetRef": {"kind": "Job", "name": "other"}}, []),
        (
            {
                "resourcePolicy": {
                    "containerPolicies": [{"containerName": "*", "controlledResources": ["cpu"]}]
                }
            },
            [Resource.CPU],
        ),
    ],
)
def test_a_vertical_autoscaler_keeps_the_requests_that_it_controls(server, api, spec, kept):
    item, target = pod(owner="Job/step"), {"targetRef": {"kind": "Job", "name": "step"}}
    path = "/apis/autoscaling.k8s.io/v1/namespaces/default/verticalpodautoscalers"
    server.objects[path] = {"items": [thing("x", "sizes", spec=target | spec)]}
    around = lookups.namespace_constraints(api, parse_pod(item))
    assert [resource for resource, _ in pins(item["spec"], parse_pod(item), around)] == kept
