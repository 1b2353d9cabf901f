"""What a reboot does to batch work is recorded once, and what was learned outlasts it."""

from dataclasses import replace

import pytest

from k3sprio.engine.saved import Pacer, Running, Saved
from k3sprio.model.quantities import GIB
from k3sprio.model.workloads import Ending, Kind, Phase
from tests.fast.builders import (
    QUEUED,
    WAITING,
    batch,
    config,
    in_phase,
    node,
    pod,
    priority,
    unit,
    using,
)

OTHER, JOB = pod("coredns"), batch("job")
FAILED = replace(in_phase(JOB, Phase.FINISHED), ending=Ending("Failed"))
RESTARTED = batch("job", restarts=1)


def ends(service):
    verbs = ("killed", "finish", "restart")
    return [(e.verb, e.reason, e.cpu_s) for e in service.box.entries if e.verb in verbs]


def work(service, *others):
    service.show(OTHER, JOB, *others)
    service.show(OTHER, JOB, *others, after_s=100, usage={"job": using(cpu_used_s=90)})


@pytest.mark.parametrize(("in_order", "reason"), [(True, "NodeShutdown"), (False, "PowerCut")])
@pytest.mark.parametrize("seen", [[FAILED], [JOB, FAILED], [RESTARTED], [JOB, RESTARTED], [None]])
def test_the_loss_is_told_once_whatever_the_kubelet_says_next(service, in_order, reason, seen):
    work(service)
    service.reboot(in_order=in_order)
    assert ends(service) == []  # the pods are not listed yet
    for job in seen:
        service.show(OTHER, *filter(None, [job]), after_s=5)
    service.stop()
    service.start()
    assert ends(service) == [("killed", reason, 90)]


def test_a_pod_that_came_back_is_followed_again(service):
    work(service)
    service.reboot()
    service.show(JOB)
    service.show(RESTARTED)
    service.show(batch("job", restarts=2))
    assert [verb for verb, _, _ in ends(service)] == ["killed", "restart"]


def test_a_restart_of_the_service_loses_nothing(service):
    work(service)
    service.stop()
    service.start()
    assert ends(service) == []


def test_what_had_not_begun_or_has_succeeded_is_not_lost(service):
    waiting = batch("next", memory="9Gi", **QUEUED), batch("pulling", **WAITING)
    work(service, *waiting)
    service.reboot(in_order=False)
    service.show(replace(FAILED, ending=Ending("Succeeded")), *waiting)
    assert ends(service) == []


def test_a_pod_that_went_while_the_service_was_away_for_long_is_not_called_lost(service):
    work(service)
    service.reboot(down_s=86400)
    service.show(OTHER)
    assert ends(service) == []


def test_a_unit_is_lost_too_and_endless_work_costs_no_cpu_time(service):
    service.engine.reload(config("rules: [{match: {unit: backup}, role: batch}]"))
    service.show(unit("backup.service"), batch("server", endless=True))
    service.reboot()
    service.show(OTHER)
    assert ends(service) == [("killed", "NodeShutdown", 0), ("killed", "NodeShutdown", None)]


@pytest.mark.parametrize(
    ("shutting_down", "reason"), [(True, "NodeShutdown"), (False, "TerminationByKubelet")]
)
def test_a_graceful_shutdown_is_told_at_once_and_not_again(service, shutting_down, reason):
    work(service)
    ended = replace(FAILED, ending=Ending("TerminationByKubelet", killed=True))
    service.show(ended, on=node(is_shutting_down=shutting_down))
    service.reboot()
    service.show(ended)
    assert ends(service) == [("killed", reason, 90)]


def test_runs_peaks_and_promotions_outlast_a_reboot(service):
    hog, urgent = batch("hog", memory="5Gi"), priority("urgent", memory="4Gi")
    line = [batch(name, memory="5Gi", **QUEUED) for name in "ab"]
    service.show(batch("nightly-1", **WAITING))
    usage = {"nightly-1": using(cpu_used_s=50), "urgent": using(1, "1Gi")}
    service.show(batch("nightly-1"), urgent, after_s=50, usage=usage)
    done = replace(batch("nightly-1", phase=Phase.FINISHED), ending=Ending("Succeeded"))
    service.show(done, hog, *line)
    service.order("promote", "b")
    service.reboot(in_order=False)
    service.show(batch("nightly-2"), in_phase(urgent, Phase.WAITING), hog, *line)

    assert service.engine.explain("nightly-2")["ends_in_s"] == 50
    assert service.engine.explain("urgent")["charge"]["memory_bytes"] == GIB * 11 // 10
    assert service.engine.explain("b")["queue_position"] == 1


def test_a_day_of_steady_work_is_saved_every_ten_minutes_and_an_idle_day_never():
    def saves(cpu_s_of):
        pacer = Pacer()
        return sum(
            pacer.is_due(Saved(running={"a": Running(Kind.POD, "", "a", (), cpu_s_of(s))}), s)
            for s in range(0, 86400, 5)
        )

    assert 144 <= saves(float) <= 152
    assert saves(lambda _: None) == 1


def test_the_stored_format():
    text = (
        '{"boot_id":"b","stopped_at":5.0,"running":{"u":["pod","ml","train",["c"],9.5]},'
        '"runs":{"ml/train":[[60.0,30.0]]},"peaks_bytes":{"ops/alarm 0":7},"promoted":["v"]}'
    )
    assert Saved.parse(text).text() == text
    for damaged in (text[:-9], "[]", text.replace("9.5", '"x"'), text.replace("60.0", "NaN")):
        assert Saved.parse(damaged) == Saved()
