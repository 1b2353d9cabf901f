"""What else holds batch work back: the config, busy services, host commands, units, operators."""

import subprocess

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.harness.settings import GUEST_VENV
from tests.lab.scenarios import PAUSE, REACTION_S, is_free, wait_free, wait_paused

CONFIG = {
    "priority": {"idle-delay": "5s"},
    "rules": [
        {"match": {"unit": "lab-urgent.service"}, "role": "priority"},
        {"match": {"unit": "lab-backup.service"}, "role": "batch", "on-priority": "pause"},
    ],
}
BACKUP = "/sys/fs/cgroup/system.slice/lab-backup.service"
IMPATIENT = """
import os, signal
from k3sprio.control.client import Client

os.kill({pid}, signal.SIGSTOP)
try:
    Client(timeout_s=1).pause("{pod}")
except Exception as error:
    print(error)
os.kill({pid}, signal.SIGCONT)
"""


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


def is_backup_frozen(lab):
    return lab.run(f"cat {BACKUP}/cgroup.freeze") == "1"


def test_systemd_units_are_priority_and_batch_work(lab, batch):
    lab.run("systemd-run --collect --unit=lab-backup /opt/lab/work -p8081")
    lab.run("systemd-run --collect --unit=lab-urgent /opt/lab/work -p8082")
    wait_paused(batch)
    wait_for(lambda: is_backup_frozen(lab), REACTION_S, "the batch unit to be paused")

    lab.run("systemctl stop lab-urgent")
    wait_free(batch)
    wait_for(lambda: not is_backup_frozen(lab), REACTION_S, "the batch unit to resume")


def test_a_paused_unit_that_was_started_anew_unseen_is_thawed_after_a_crash(lab, batch):
    restarting = "-p Restart=always -p RestartSec=0"
    lab.run(f"systemd-run --collect --unit=lab-backup {restarting} /opt/lab/work -p8081")
    lab.run("systemd-run --collect --unit=lab-urgent /opt/lab/work -p8082")
    wait_for(lambda: is_backup_frozen(lab), REACTION_S, "the batch unit to be paused")
    pid, inode = lab.service.pid(), lab.run(f"stat -c %i {BACKUP}")

    lab.run(
        f"kill -STOP {pid}; echo 1 >{BACKUP}/cgroup.kill; "
        f'until new=$(stat -c %i {BACKUP}) && [ "$new" != {inode} ]; do sleep 0.1; done; '
        f"kill -CONT {pid}",
        timeout_s=10,
    )
    wait_for(lambda: is_backup_frozen(lab), REACTION_S, "its new cgroup to be paused")
    assert lab.service.pid() == pid
    lab.run(f"kill -STOP {pid}; systemctl stop --no-block k3sprio; kill -KILL {pid}")

    wait_for(lambda: not is_backup_frozen(lab), REACTION_S, "it to be thawed")
    lab.service.start(CONFIG)


def test_a_command_that_timed_out_is_not_carried_out_later(lab, batch):
    pid = lab.service.pid()
    script = IMPATIENT.format(pid=pid, pod=batch.key)
    assert "does not answer" in lab.run(f"{GUEST_VENV}/bin/python", script)
    holds(lambda: is_free(batch), 5, "it is not paused")
    assert lab.service.pid() == pid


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
