"""What is written for kubectl to show, and how often."""

from dataclasses import replace

import pytest

from k3sprio.kube.events import EventRecorder
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.snapshots import Override
from k3sprio.model.workloads import Phase, Role, Shown
from k3sprio.service.showing import PodPacer, node_is_due
from tests.fast.builders import QUEUED, WAITING, amounts, batch, in_phase, pod, priority
from tests.fast.policy.rig import Rig


class Cluster:
    """Each write shows on the pod by the next plan."""

    def __init__(self, *workloads):
        self.rig, self.pacer, self.writes = Rig(*workloads), PodPacer(), []

    def run(self, seconds):
        rig = self.rig
        for _ in range(seconds):
            self.pacer.follow(rig.wait().plan, rig.now_s)
            while write := self.pacer.take(rig.now_s):
                self.writes.append(write)
                each, state = write
                shown = Shown(state.state, state.reason, state.message) if state else Shown()
                rig.workloads[each.uid] = replace(each, shown=shown)
        return self

    def shown(self, uid):
        return self.rig.workloads[uid].shown.state


def test_each_batch_pod_is_written_once_although_the_figures_waver():
    cluster = Cluster(
        batch("job", memory="5Gi"), batch("next", memory="5Gi", **QUEUED), pod("web")
    ).run(3)
    cluster.rig.add(pod("web", memory="1Gi"))
    assert [(w.pod.uid, w.state.state) for w in cluster.run(100).writes] == [
        ("job", "running"),
        ("next", "queued"),
    ]
    assert cluster.writes[1].state.message.endswith("leaves 3.0Gi. It is number 1 in the queue.")


def test_a_pod_that_has_finished_or_is_no_longer_batch_shows_nothing():
    cluster = Cluster(batch("done"), batch("relabelled")).run(3)
    done, relabelled = cluster.rig.workloads.values()
    labels = relabelled.labels | {"k3sprio.io/role": "normal"}
    cluster.rig.add(in_phase(done, Phase.FINISHED), replace(relabelled, labels=labels))
    assert [each.state for each in cluster.run(100).writes[2:]] == [None, None]


def test_a_pod_that_flaps_costs_two_writes_a_minute_and_ends_up_right():
    cluster = Cluster(batch("job"))
    for number in range(721):
        cluster.rig.seen["overrides"] = {} if number % 2 else {"job": Override(True, "root")}
        cluster.run(5)
    assert 100 < len(cluster.writes) <= 10 + 2 * 60
    assert cluster.run(30).shown("job") == "paused"


def test_a_long_queue_costs_a_few_writes_for_each_pod():
    cluster = Cluster(*(batch(f"job-{n:02}", memory="5Gi", **QUEUED) for n in range(60)))
    while cluster.run(3).rig.workloads:
        cluster.rig.now_s += 300
        cluster.rig.remove(min(cluster.rig.workloads))
    assert len(cluster.writes) < 15 * 60
    places = [w.state.place for w in cluster.writes if w.pod.uid == "job-59"]
    assert places[:4] == [
        *(f"At least {n} pods are ahead of it." for n in (50, 20, 10)),
        "It is number 10 in the queue.",
    ]


def test_the_node_is_written_when_the_pool_has_moved_or_for_a_heartbeat():
    pool = Rig().plan.pool
    near, far = pool.size - amounts("300m"), pool.size - amounts("400m")
    assert [node_is_due(pool, near, age_s) for age_s in (299, 300)] == [False, True]
    assert [node_is_due(pool, far, age_s) for age_s in (29, 30)] == [False, True]


def test_a_pod_that_flaps_gets_a_burst_of_events_and_then_only_its_warnings(server, api):
    recorder, subject = EventRecorder(api), Subject.of(batch("job"), Role.BATCH)
    verbs = [*[Verb.THROTTLE, Verb.RESUME] * 50, Verb.WARN]
    recorder.record([Event(at, verb, "why", "", subject) for at, verb in enumerate(verbs)])
    recorder.flush(60)
    reasons = [each.body["reason"] for each in server.writes()]
    assert (len(reasons), reasons[-1]) == (26, "AtRisk")


@pytest.mark.parametrize(("start_s", "written_after_s"), [(10, 10), (50, 30)])
def test_no_label_changes_during_a_start_since_k3s_would_rebuild_its_firewall(
    start_s, written_after_s
):
    cluster = Cluster(batch("job", cpu=4)).run(3)
    cluster.rig.add(priority("urgent", **WAITING))
    assert len(cluster.run(written_after_s).writes) == 1
    if start_s == written_after_s:
        cluster.rig.start("urgent")
    assert len(cluster.run(1).writes) == 2
