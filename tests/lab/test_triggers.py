"""What else holds batch work back: the config, busy services, host commands, units, operators."""

import subprocess

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.scenarios import PAUSE, REACTION_S, is_free, wait_free, wait_paused

CONFIG = {
    "priority": {"idle-delay": "5s"},
    "rules": [
        {"match": {"unit": "lab-urgent.service"}, "role": "priority"},
        {"match": {"unit": "lab-backup.service"}, "role": "batch", "on-priority": "pause"},
    ],
}


@pytest.fixture(scope="module")
def batch_pod(lab):
    lab.swap_on()
    lab.service.start(CONFIG)
    return lab.namespace().start(pods.batch("batch", annotations=PAUSE))


@pytest.fixture
def batch(lab, batch_pod):
    wait_free(batch_pod)
    yield batch_pod
    lab.attempt("systemctl stop lab-urgent lab-backup")
    assert batch_pod.restarts() == 0


def reload(lab, config):
    lab.service.configure(config)
    lab.run("systemctl reload k3sprio")


def test_an_always_on_service_claims_the_box_only_while_it_is_busy(ns, batch):
    busy = {"k3sprio.io/active-when": "busy"}
    service = ns.submit(pods.priority("service", worker(), annotations=busy)).wait_loaded()
    wait_free(batch)
    holds(lambda: is_free(batch), 5, "batch runs beside an idle service")

    service.ask("/threads/1")
    wait_paused(batch)

    service.ask("/threads/0")
    wait_free(batch)


def test_an_unschedulable_priority_pod_triggers_nothing(lab, ns, batch):
    """Until the service hears the scheduler's answer, the pod counts as starting."""
    urgent = ns.submit(pods.priority("nowhere", nodeSelector={"no": "such-node"}))
    wait_for(lambda: lab.service.explain(urgent)["reason"] == "unschedulable", REACTION_S, "that")
    wait_free(batch)
    holds(lambda: is_free(batch), 5, "batch runs")


def test_prioritize_holds_batch_back_while_its_command_runs(lab, batch):
    command = lab.spawn("k3sprio prioritize -- sh -c 'read _; exit 7'", stdin=subprocess.PIPE)
    try:
        wait_paused(batch)
    finally:
        command.communicate(b"\n", timeout=REACTION_S)
    assert command.returncode == 7
    wait_free(batch)


def test_systemd_units_are_priority_and_batch_work(lab, batch):
    def backup_is_frozen():
        return lab.run("cat /sys/fs/cgroup/system.slice/lab-backup.service/cgroup.freeze") == "1"

    lab.run("systemd-run --collect --unit=lab-backup /opt/lab/work -p8081")
    lab.run("systemd-run --collect --unit=lab-urgent /opt/lab/work -p8082")
    wait_paused(batch)
    wait_for(backup_is_frozen, REACTION_S, "the batch unit to be paused")

    lab.run("systemctl stop lab-urgent")
    wait_free(batch)
    wait_for(lambda: not backup_is_frozen(), REACTION_S, "the batch unit to resume")


def test_pause_and_resume_by_hand(lab, batch):
    assert lab.service.cli(f"pause {batch.key}").returncode == 0
    wait_paused(batch)
    assert lab.service.explain(batch)["reason"] == "paused-by-hand"

    assert lab.service.cli(f"resume {batch.key}").returncode == 0
    wait_free(batch)


def test_a_pause_by_hand_ends_when_its_time_is_up(lab, batch):
    assert lab.service.cli(f"pause {batch.key} --for 8s").returncode == 0
    wait_paused(batch)
    wait_free(batch)


def test_a_good_reload_takes_effect_and_a_bad_one_changes_nothing(lab, batch):
    pid = lab.service.pid()
    all_day = [{"from": "00:00", "to": "24:00", "time-zone": "Europe/Berlin", "action": "pause"}]
    reload(lab, CONFIG | {"windows": all_day})
    wait_paused(batch)
    assert lab.service.explain(batch)["reason"] == "time-window"

    reload(lab, "batch:\n  max-pasue: 1m\n")
    wait_for(lambda: "max-pasue" in lab.service.journal(), REACTION_S, "the complaint")
    holds(batch.is_frozen, 3, "the old config stays in force")

    reload(lab, CONFIG)
    wait_free(batch)
    assert lab.service.pid() == pid
