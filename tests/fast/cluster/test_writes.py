"""What the service writes to pods: adoption, gates and events."""

from functools import partial

import pytest

from k3sprio.admission.adoption import resize
from k3sprio.admission.gates import lift_gates
from k3sprio.admission.patches import TOKEN
from k3sprio.admission.resizes import due_resizes
from k3sprio.config.settings import Config
from k3sprio.kube.client import ApiError
from k3sprio.kube.events import EventRecorder
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.workqueue import WorkQueue
from k3sprio.model import names
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.ledger import Ledger
from k3sprio.model.plans import State
from k3sprio.model.quantities import GIB
from k3sprio.model.workloads import Owner, Resources, Role
from k3sprio.policy.planner import plan
from k3sprio.service.cluster_writer import ClusterWriter
from tests.fast import builders
from tests.fast.cluster.manifests import container, deployed, node, pod, running
from tests.fast.cluster.server import wait_for

PODS = "/api/v1/namespaces/default/pods"
ASKED = Resources(1000, GIB)
OUR_GATE = {"name": names.GATE}


def planned(*items):
    return plan(builders.snapshot(*map(parse_pod, items)), State(), Config())


def stored(server, name="work"):
    return parse_pod(server.objects[f"{PODS}/{name}"])


def needs_adoption(workload, settings):
    return bool(due_resizes(workload, settings, 16 * GIB).lower)


def adopt_one(server, api, **spec):
    (decision,) = planned(server.put(PODS, running(pod(role="batch", **spec)))).decisions.values()
    return decision, partial(resize, api, decision, 16 * GIB)


def test_adoption_saves_the_ledger_before_it_resizes(server, api):
    decision, run = adopt_one(server, api)
    assert [event.verb for event in run()] == [Verb.ADOPT]
    assert [write.path for write in server.writes()] == [f"{PODS}/work", f"{PODS}/work/resize"]
    assert stored(server).ledger == ASKED
    assert stored(server).requests.fits_in(TOKEN)
    assert not needs_adoption(stored(server), decision.settings)


RESTARTS = [{"resourceName": "memory", "restartPolicy": "RestartContainer"}]


@pytest.mark.parametrize(
    ("spec", "staying", "why"),
    [
        ({"containers": [container(limits={"cpu": 1, "memory": "1Gi"})]}, ASKED, "Guaranteed"),
        ({"resources": {"requests": {"cpu": 1}}}, ASKED, "pod-level"),
        ({"initContainers": [container("init", "1", "1Gi")]}, ASKED, "init container"),
        (
            {"containers": [container(cpu="1", memory="1Gi", resizePolicy=RESTARTS)]},
            Resources(0, GIB),
            "would restart it",
        ),
    ],
)
def test_what_cannot_be_resized_stays_and_says_why(server, api, spec, staying, why):
    decision, run = adopt_one(server, api, **spec)
    list(run())
    assert stored(server).requests - TOKEN == staying - TOKEN
    assert why in stored(server).kept["memory"]
    assert not needs_adoption(stored(server), decision.settings)


@pytest.mark.parametrize(("status", "tried_again"), [(404, False), (422, False), (503, True)])
def test_a_refused_resize_is_not_tried_again(server, api, status, tried_again):
    decision, run = adopt_one(server, api)
    server.refusals["PATCH", f"{PODS}/work/resize"] = status
    with pytest.raises(ApiError):
        list(run())
    assert needs_adoption(stored(server), decision.settings) is tried_again


def test_a_namesake_is_not_adopted(server, api):
    _, run = adopt_one(server, api)
    server.objects[f"{PODS}/work"]["metadata"]["uid"] = "another"
    assert (list(run()), server.writes()) == ([], [])


def gated(name, memory, *others):
    return deployed(pod(name, "batch", memory=memory, schedulingGates=[OUR_GATE, *others]))


def test_the_writer_lifts_the_gates_that_the_plan_opens_through_an_outage(server, api):
    items = [server.put(PODS, gated(name, "5Gi")) for name in "ab"]
    server.refusals["PATCH", f"{PODS}/a"] = 503
    ClusterWriter(api, lambda entries: None).write(planned(*items), single_node=True)
    wait_for(server.writes)
    server.refusals.clear()
    wait_for(lambda: not stored(server, "a").gated)
    assert stored(server, "b").gated
    assert server.writes()[0].body["metadata"] == {"uid": "uid-a"}


def test_only_a_pod_that_was_seen_as_batch_work_gets_the_requests_in_its_ledger(server, api):
    def lowered(name, role):
        ledger = {"ledger": Ledger(requests={"main": ASKED}).text()}
        return server.put(PODS, running(pod(name, role, "0", "1Mi", annotations=ledger)))

    writer = ClusterWriter(api, lambda entries: None)
    writer.write(planned(lowered("forger", "normal"), lowered("work", "batch")), single_node=True)
    writer.write(planned(lowered("forger", "normal"), lowered("work", "normal")), single_node=True)
    wait_for(lambda: stored(server).requests == ASKED)
    assert stored(server, "forger").requests != ASKED


def test_without_the_service_only_what_fits_is_let_in(server, api):
    server.put("/api/v1/nodes", node())
    server.put(PODS, running(pod("inside", memory="4Gi")))
    server.put(PODS, gated("large", "5Gi"))
    server.put(PODS, gated("small", "1Gi", {"name": "example.com/theirs"}))
    assert [[each.name for each in pods] for pods in lift_gates(api)] == [["small"], ["large"]]
    assert (stored(server, "small").gated, stored(server, "small").gated_by_others) == (False, True)
    lift_gates(api, force=True)
    assert not stored(server, "large").gated


def test_events_are_on_the_pod_and_name_the_reason(server, api):
    def event(verb, workload):
        return Event(1e9, verb, "memory-pool", "m" * 2000, Subject.of(workload, Role.BATCH))

    work, events = parse_pod(running(pod("w" * 253))), EventRecorder(api)
    events.record([event(Verb.PAUSE, work), event(Verb.PAUSE, builders.unit("backup.service"))])
    events.flush(60)
    (write,) = server.writes()
    assert write.path == "/api/v1/namespaces/default/events"
    assert (write.body["involvedObject"]["uid"], write.body["reason"]) == (work.uid, "Paused")
    assert write.body["message"].startswith("[memory-pool] m")
    assert len(write.body["message"]) <= 1024
    assert len(write.body["metadata"]["name"]) <= 253


def test_a_write_that_fails_for_good_stops_no_other():
    done, queue = [], WorkQueue("test")

    def fail(error):
        done.append("tried")
        raise error

    queue.add(1, partial(fail, ApiError(403, "forbidden")))
    queue.add(2, partial(fail, KeyError("odd")))
    queue.add(3, partial(fail, ApiError(503, "away")), retry=False)
    queue.add(4, partial(done.append, "last"))
    queue.finish(60)
    assert done == ["tried", "tried", "tried", "last"]


def test_failures_that_differ_only_in_the_name_are_logged_once(caplog):
    def fail(message):
        raise ApiError(403, message)

    queue = WorkQueue("test")
    for name in map(str, range(150)):
        for message in (
            f'POST /api/v1/namespaces/a/events: 403 events "{name}" is forbidden: quota',
            f'PATCH {PODS}/{name}/resize: 403 pods "{name}" is forbidden: policy',
        ):
            queue.add(message, partial(fail, message))
    queue.finish(60)
    assert [message.split()[0] for message in caplog.messages] == ["POST", "PATCH"]


@pytest.mark.parametrize("uid_label", [{"batch.kubernetes.io/controller-uid": "u"}, {}])
def test_a_job_gets_a_few_of_its_pods_events(server, api, uid_label):
    job = {"metadata": {"name": "wide", "namespace": "default", "uid": "u"}}
    server.put("/apis/batch/v1/namespaces/default/jobs", job)
    fields = {"owners": (Owner("Job", "wide"),), "labels": uid_label}
    subjects = [Subject.of(builders.batch(f"p{n}", **fields), Role.BATCH) for n in range(9)]
    events = EventRecorder(api)
    events.record([Event(1e9, Verb.QUEUE, "no-room", "It waits", each) for each in subjects])
    events.record([Event(1e9, verb, "room", "", subjects[0]) for verb in (Verb.ADMIT, Verb.PAUSE)])
    events.flush(60)
    on_job = [w.body for w in server.writes() if w.body["involvedObject"]["kind"] == "Job"]
    assert [each["reason"] for each in on_job] == ["Queued"] * 5 + ["Paused"]
    assert on_job[0]["message"] == "[no-room] Pod p0: It waits"
    assert {each["involvedObject"]["uid"] for each in on_job} == {"u"}
