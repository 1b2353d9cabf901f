"""The webhook's reviews of updates and deletions, and what the service writes through them."""

from copy import deepcopy

import pytest

from k3sprio.admission import patches, resizes
from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.admission.restoring import plan_restoration
from k3sprio.admission.updates import RefusedError, Updates
from k3sprio.config.settings import Config
from k3sprio.kube.deadlines import job_deadline
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.deadlines import Extension
from k3sprio.model.ledger import Ledger, with_credible_ledger
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Resource, Resources, Role
from k3sprio.policy.roles import settings_of
from tests.fast.cluster.manifests import container, pod, running, thing
from tests.fast.cluster.server import patched

BOTH = {"cpu": "1", "memory": "1Gi"}
QUOTA = NamespaceConstraints(quotas=[thing("ResourceQuota", "team", spec={"hard": BOTH})])
NO_CONSTRAINTS = NamespaceConstraints()


def stored(new, old, **more):
    request = {"operation": "UPDATE", "object": new, "oldObject": old, **more}
    return patched(new, Updates().review(request, 0))


def job(deadline_s, own_s=None, *extension):
    ledger = Ledger(deadline_s=own_s, extension=Extension(*extension))
    annotations = {names.LEDGER_ANNOTATION: ledger.text()} if own_s or extension else None
    return thing("Job", "step", annotations=annotations, spec={"activeDeadlineSeconds": deadline_s})


@pytest.mark.parametrize(
    ("old", "sent", "own_s", "in_force_s"),
    [
        (job(75), job(75, 75, 1200), 75, 1275),  # the service extends it
        (job(1275, 75, 1200), job(1275, 75, 1800), 75, 1875),
        (job(1275, 75, 1200), job(1275, 75, 0), 75, 75),  # and takes that back
        (job(1275, 75, 1200), job(75, 75, 1200), 75, 1275),  # Git applies it again
        (job(1275, 75, 1200), job(75), 75, 1275),  # kubectl replace
        (job(1275, 75, 1200), job(90, 75, 1200), 90, 1290),  # its author changes it
        (job(1275, 75, 1200), job(None, 75, 1200), None, None),
        (job(90, 75, 1200), job(90, 75, 1200), 90, 1290),  # while the service was down
    ],
)
def test_a_jobs_deadline_is_its_authors_and_the_extension(old, sent, own_s, in_force_s):
    after = stored(sent, old)
    assert after["spec"]["activeDeadlineSeconds"] == in_force_s
    assert getattr(job_deadline(after), "own_s", None) == own_s
    assert stored(after, after) == after or own_s == in_force_s


def test_only_a_job_that_is_owed_time_is_not_replaced():
    def delete(item):
        return Updates().review({"operation": "DELETE", "object": None, "oldObject": item}, 0)

    assert delete(job(1275, 75, 1200)) == []
    with pytest.raises(RefusedError):
        delete(job(None, None, 1200, True))


def admitted(item, around=NO_CONSTRAINTS):
    workload = parse_pod(item)
    lowering = patches.lower(item, workload, settings_of(workload, Config()), around, 16 * GIB)
    item = patched(item, patches.creation_patch(item, workload, lowering))
    del item["spec"]["schedulingGates"]
    return running(item)


def test_a_pods_manifest_that_is_applied_again_does_not_lower_its_deadline():
    old = admitted(pod(role="batch", activeDeadlineSeconds=75))
    sent = deepcopy(old)
    sent["spec"]["activeDeadlineSeconds"] = 75
    assert stored(sent, old) == old
    sent["metadata"]["annotations"][names.LEDGER_ANNOTATION] = Ledger({"main": Resources()}).text()
    assert stored(sent, old) == sent  # which is how the service ends it


def with_conditions(item, *conditions):
    return item | {"status": item["status"] | {"conditions": list(conditions)}}


@pytest.mark.parametrize(("state", "stays"), [("paused", True), ("throttled", False)])
def test_the_kubelet_cannot_make_a_paused_pod_ready(state, stays):
    item = running(pod(labels={names.STATE_LABEL: state}))
    old = with_conditions(item, {"type": "Ready", "status": "False", "reason": names.PAUSED_REASON})
    new = with_conditions(item, {"type": "Ready", "status": "True"})
    assert stored(new, old, subResource="status") == (old if stays else new)


def test_a_preemption_waits_for_a_while_if_a_resize_could_spare_the_pod():
    def preempt(item, now_s):
        why = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        request = {"operation": "UPDATE", "subResource": "status", "oldObject": item}
        return updates.review(request | {"object": with_conditions(item, why)}, now_s)

    updates, kept = Updates(), admitted(pod(role="batch"), QUOTA)
    assert preempt(admitted(pod(role="batch")), 0) == []
    for item, now_s in (kept, 0), (resized(kept, QUOTA, set(Resource)), 20):
        with pytest.raises(RefusedError):
            preempt(item, now_s)
    assert preempt(kept, 40) == []


def due(item, swap_bytes=16 * GIB):
    read = parse_pod(item)
    return resizes.due_resizes(read, settings_of(read, Config()), swap_bytes)


def resized(item, around, lent=(), swap_bytes=16 * GIB):
    workload = parse_pod(item)
    given = item, workload, settings_of(workload, Config()), around, swap_bytes
    wanted = resizes.resized(*given, resizes.Kubelet(), lent)
    patch = [
        *patches.ledger_patch(item, wanted.ledger),
        *patches.resize_patch(item, wanted.requests),
    ]
    return patched(item, patch)


def test_a_guaranteed_pod_under_a_quota_can_lend_its_request_and_have_it_back():
    item = admitted(pod(role="batch", containers=[container(limits=BOTH)]), QUOTA)
    assert parse_pod(item).requests == Resources(999, GIB)
    lent = resized(item, QUOTA, {Resource.MEMORY})
    read = parse_pod(lent)
    assert read.requests == Resources(1000, MIB)
    assert due(lent).give_back == {Resource.MEMORY}
    assert parse_pod(resized(lent, QUOTA)).requests == Resources(999, GIB)


@pytest.mark.parametrize("left_bytes", [0, 256 * MIB])
def test_a_memory_request_follows_the_swap_that_backs_it(left_bytes):
    item = admitted(pod(role="batch"))
    assert (due(item), due(item, left_bytes).give_back) == (resizes.Due(), {Resource.MEMORY})
    raised = resized(item, NO_CONSTRAINTS, swap_bytes=left_bytes)
    assert parse_pod(raised).requests.memory_bytes == GIB - left_bytes
    assert (due(raised, left_bytes), due(raised).lower) == (resizes.Due(), {Resource.MEMORY})
    assert resized(raised, NO_CONSTRAINTS) == item


def test_an_autoscaler_that_comes_later_gets_the_request_that_it_scales_by():
    item = admitted(pod(role="batch", owner="StatefulSet/db"))
    spec = {"scaleTargetRef": {"kind": "StatefulSet", "name": "db"}}
    around = NamespaceConstraints(autoscalers=[thing("HorizontalPodAutoscaler", "db", spec=spec)])
    assert parse_pod(resized(item, around)).requests == Resources(1000, MIB)


def test_a_pod_that_stops_being_batch_work_gets_its_requests_back():
    item = admitted(pod(role="batch"))
    item["metadata"]["labels"][names.ROLE_LABEL] = "normal"

    def read(item):
        return with_credible_ledger(parse_pod(item), Role.NORMAL, Resources())

    def due_for(item):
        return resizes.due_resizes(read(item), settings_of(read(item), Config()), GIB)

    assert due_for(item) == resizes.Due(give_back=frozenset(Resource))
    written = resizes.as_written(item, read(item), resizes.Kubelet())
    restored = patched(item, patches.resize_patch(item, written))
    assert (parse_pod(restored).requests, due_for(restored)) == (
        Resources(1000, GIB),
        resizes.Due(),
    )


def test_an_uninstall_resizes_what_it_can_recreates_servers_and_names_the_rest(server, api):
    probed = [container(cpu="1", memory="1Gi", livenessProbe={"httpGet": {"port": 80}})]
    items = [
        pod("plain", "batch", owner="Job/a"),
        pod("server", "batch", owner="ReplicaSet/b", containers=probed),
        pod("probed", "batch", owner="Job/c", containers=probed),
        pod("refused", "batch", owner="Job/d"),
    ]
    path = "/api/v1/namespaces/default/pods"
    server.refusals["PATCH", f"{path}/refused/resize"] = 403
    plan = plan_restoration(api, [server.put(path, admitted(each)) for each in items])
    assert [each.name for each, _ in plan.resized] == ["plain", "probed"]
    assert [each.name for each in plan.recreated] == ["server"]
    assert [each.name for each in plan.with_raised_probes] == ["probed"]
    assert [each.name for each in plan.lowered] == ["refused"]
    assert all(each.query == {"dryRun": "All"} for each in server.writes())
