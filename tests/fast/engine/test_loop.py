import itertools
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from k3sprio.engine import loop
from k3sprio.engine.commands import Command
from k3sprio.engine.loop import Engine
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB
from k3sprio.model.workloads import Owner
from tests.fast.builders import QUEUED, WAITING, batch, config, observation, pod, priority

JOB, URGENT = batch("job"), priority("urgent")


def test_the_box_is_made_to_match_each_plan_and_released_at_the_end(service):
    assert service.show(JOB) == {"job": "none"}
    assert service.show(JOB, priority("urgent", **WAITING))["job"] == "pause"
    assert service.show(JOB, URGENT)["job"] == "throttle"
    service.stop()
    assert service.box.actions == {}
    verbs = [entry.verb for entry in service.box.entries]
    assert (verbs[0], verbs[-1]) == ("service-start", "service-stop")


def test_a_crash_releases_the_box_and_stops_the_heartbeat(service):
    service.show(JOB, priority("urgent", **WAITING), after_s=1)
    service.box.fault = OSError("the disk is gone")
    service.engine.nudge()
    service.thread.join()
    assert service.crash is service.box.fault
    assert service.box.actions == {}
    assert service.box.entries[-1].verb == "service-stop"
    assert service.beats[-1] == 1


def test_a_pause_is_in_force_when_it_is_answered_and_lasts_until_resumed(service):
    service.show(JOB)
    assert service.order("pause", "job") == "default/job is paused until it is resumed."
    assert service.box.actions["job"] == "pause"
    assert service.wait(86400)["job"] == "pause"
    assert service.order("resume", "job") == "default/job is managed automatically again."
    assert service.box.actions["job"] == "none"
    commands = [(e.reason, e.actor) for e in service.box.entries if e.verb == "command"]
    assert commands == [("pause", "root"), ("resume", "root")]


@pytest.mark.parametrize(
    ("verb", "for_s", "lasts_s", "action"),
    [
        ("pause", 90, 90, "pause"),
        ("resume", 90, 90, "none"),
        ("release", 90, 90, "none"),
        ("release", None, 600, "none"),
    ],
)
def test_a_timed_order_ends_on_time_even_across_a_restart(service, verb, for_s, lasts_s, action):
    service.show(JOB, URGENT)
    service.order(verb, "job", for_s)
    assert service.wait(30)["job"] == action
    service.stop()
    service.start()
    assert service.wait(lasts_s - 31)["job"] == action
    assert service.wait(1)["job"] == "throttle"


def test_a_hold_outlasts_the_empty_list_of_pods_after_a_restart(service):
    service.show(JOB)
    service.order("pause", "job")
    service.stop()
    service.box.shown = 0, observation()
    service.start()
    service.wait(5)
    assert service.show(JOB)["job"] == "pause"


def test_a_hold_goes_with_its_pod(service):
    service.show(JOB)
    service.order("pause", "job")
    assert "job" in service.checkpoint_file.read_text()
    service.show()
    assert "job" not in service.checkpoint_file.read_text()


def test_a_steady_box_writes_no_memo(service):
    service.show(JOB, URGENT)
    service.checkpoint_file.unlink()
    service.wait(3600)
    assert not service.checkpoint_file.exists()


@pytest.mark.parametrize("damage", [b"", b"\xff{", b"[]", b'{"overrides": {"job": 3}}'])
def test_a_damaged_memo_is_reported_and_the_service_runs(service, caplog, damage):
    service.stop()
    service.checkpoint_file.write_bytes(damage)
    service.start()
    assert service.show(JOB, URGENT)["job"] == "throttle"
    assert "pauses by hand are forgotten" in caplog.text


@pytest.mark.parametrize(
    ("verb", "target", "complaint"),
    [
        ("pause", "web", "only batch work is ever restrained"),
        ("pause", "urgent", "only batch work is ever restrained"),
        ("pause", "jobb", r"Did you mean 'job'\?"),
        ("pause", "twin", "could be any of a/twin, b/twin"),
        ("resume", "job", "was not paused by hand.*add --for"),
    ],
)
def test_a_wrong_order_is_refused_and_changes_nothing(service, verb, target, complaint):
    twins = (batch("twin", uid=namespace, namespace=namespace) for namespace in "ab")
    before = service.show(JOB, URGENT, pod("web"), *twins)
    with pytest.raises(K3sprioError, match=complaint):
        service.order(verb, target)
    assert service.wait(1) == before


@pytest.mark.parametrize("target", ["job", "default/job", "pod/job", "1234"])
def test_a_pod_can_be_named_in_several_ways(service, target):
    service.show(batch("job", uid="1234"), batch("other"))
    assert service.engine.explain(target)["uid"] == "1234"


def test_a_new_config_and_a_node_problem_take_effect_at_the_next_look(service):
    service.show(pod("web"))
    service.engine.set_node_problem("DiskFailing")
    assert service.wait(0)["web"] == "none"
    service.engine.reload(config("rules: [{match: {namespace: default}, role: batch}]"))
    assert service.wait(0)["web"] == "pause"
    service.engine.set_node_problem("")
    assert service.wait(0)["web"] == "none"


def test_before_its_first_look_the_engine_says_that_it_is_starting():
    engine = Engine(None, config())
    assert engine.status() is None
    with pytest.raises(K3sprioError, match="still starting"):
        engine.explain("job")


def test_a_reservation_outlasts_a_restart_and_the_history_tells_how_each_ended(service):
    def reserve():
        return service.engine.submit(Command("reserve", "ada", size_bytes=2 * GIB))

    service.show(priority("camera", memory="2Gi"))
    assert reserve() == "2.0Gi of memory is reserved for 5m."
    service.stop()
    service.box.entries.clear()
    service.start()
    (reservation,) = service.engine.status()["reservations"]
    assert reservation == {
        "holder": "ada",
        "cronjob": "",
        "size_bytes": 2 * GIB,
        "expires_in_s": 300,
    }
    service.wait(300)
    reserve()
    service.order("cancel-reservation")
    reserve()
    service.show(priority("urgent", memory="1Gi"))

    told = [e for e in service.box.entries if e.verb == "reservation-end"]
    assert [each.reason for each in told] == ["expired", "cancelled", "taken-over"]
    assert (
        told[-1].message
        == "Priority work took over the reservation: default/urgent (2.0Gi for ada)"
    )
    assert [e.size_bytes for e in service.box.entries if e.verb == "reserve"] == [2 * GIB] * 3


def test_a_command_that_timed_out_is_not_carried_out_later(service, monkeypatch):
    service.show(JOB)
    observe, is_stuck, may_go_on = service.box.observe, threading.Event(), threading.Event()
    service.box.observe = lambda c: (is_stuck.set(), may_go_on.wait(), observe(c))[-1]
    service.engine.nudge()
    is_stuck.wait()
    with monkeypatch.context() as impatient:
        impatient.setattr(loop, "_COMMAND_TIMEOUT_S", 0.01)
        with pytest.raises(K3sprioError, match="nothing was done"):
            service.order("pause", "job")
    may_go_on.set()
    assert service.show(JOB) == {"job": "none"}


def test_a_few_wake_ups_are_answered_at_once_and_a_flood_is_coalesced(monkeypatch):
    """Each reconcile costs 20 ms, and a wake-up is always waiting."""
    cpu_s, clock, rests_s = itertools.count(0, 0.02), SimpleNamespace(now_s=0), []
    fake = SimpleNamespace(
        monotonic=lambda: clock.now_s, time=time.time, thread_time=cpu_s.__next__
    )
    monkeypatch.setattr(loop, "time", fake)
    backend = SimpleNamespace(observe=lambda _: observation(), enforce=lambda *_: 0, release=int)
    engine = Engine(backend, config())

    def rest(_timeout_s, at_least_s):
        rests_s.append(round(max(0, at_least_s), 3))
        clock.now_s += rests_s[-1]
        if len(rests_s) == 6:
            engine.stop()
        return []

    monkeypatch.setattr(engine, "_wait", rest)
    engine.run()
    assert rests_s == [0, 0, 0.2, 0.2, 0.2, 0.2]


def test_a_promoted_pod_goes_first_and_is_restrained_like_any_other(service):
    hog, *line = batch("hog", memory="5Gi"), *(batch(n, memory="5Gi", **QUEUED) for n in "abc")
    line[0] = replace(line[0], priority=5)
    line[2] = replace(line[2], owners=(Owner("Job", "report"),))
    service.show(hog, *line, batch("huge", memory="9Gi", **QUEUED))
    assert "default/c is first in the queue" in service.order("promote", "job/report")
    assert [service.engine.explain(name)["queue_position"] for name in "abc"] == [2, 3, 1]
    for target, complaint in (("hog", "is not in the queue"), ("huge", "even at the front")):
        with pytest.raises(K3sprioError, match=complaint):
            service.order("promote", target)
    assert service.show(*line) == {"a": "queue", "b": "queue", "c": "none"}
    assert service.show(batch("c"), URGENT)["c"] == "throttle"


@pytest.mark.parametrize("timeout_s", [0, 1e-6, 3e-6])
def test_a_wait_ends_although_its_time_runs_out_just_as_it_is_woken(monkeypatch, timeout_s):
    engine = Engine(None, config())
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: 0))

    def wake_and_wait():
        for _ in range(3000):
            engine.nudge()
            engine._wait(timeout_s, at_least_s=timeout_s)

    thread = threading.Thread(target=wake_and_wait, daemon=True)
    thread.start()
    thread.join(30)
    assert not thread.is_alive()
