"""What a reboot waits for, and when the service makes one by itself."""

import math
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from k3sprio.host.apt import KEY
from k3sprio.model.errors import K3sprioError
from k3sprio.model.snapshots import CronJob, DrainRequest
from k3sprio.model.workloads import Owner
from k3sprio.policy.reboot import wait_for_work
from k3sprio.service import rebooting
from tests.fast.builders import FINISHED, MONDAY_NOON_AT, batch, config, node, pod, priority
from tests.fast.policy.rig import Rig
from tests.fast.setup.nodes import lay_out

DRAINED = node(drain=DrainRequest(0, math.inf))
OF_A_JOB = {"owners": (Owner("Job", "job"),)}
APT = "/etc/apt/apt.conf.d"
TAKEN_OVER = {
    f"{APT}/50unattended-upgrades": 'Unattended-Upgrade::Automatic-Reboot "true";',
    f"{APT}/zz-k3sprio": 'Unattended-Upgrade::Automatic-Reboot "false";',
}
REQUIRED = {"/run/reboot-required": ""}
ON, HOUR_S = "reboot: {when-required: true}", 3600


def seconds_until_it_goes(*schedules, start_s, run_s=20, role="priority"):
    """Each run has its pod from 2 s after it is due."""
    cronjobs = [CronJob(pod(f"c{n}", role), 0, s, "UTC") for n, (s, _) in enumerate(schedules)]
    idle, busy = (Rig(*pods, on=DRAINED).plan for pods in ((), (priority("run", **OF_A_JOB),)))
    idle_at = None
    for now_s in range(start_s, 3 * HOUR_S):
        runs = role == "priority" and any(2 <= now_s % every_s < run_s for _, every_s in schedules)
        plan = busy if runs else idle
        what, idle_at = wait_for_work(plan, cronjobs, config(), MONDAY_NOON_AT + now_s, idle_at)
        if not what:
            return now_s
    return None


HOURLY, EACH_MINUTE, EVERY_TEN = ("0 * * * *", 3600), ("* * * * *", 60), ("*/10 * * * *", 600)


@pytest.mark.parametrize(
    ("schedules", "given", "goes_s"),
    [
        ([HOURLY], {"start_s": 1800}, 1800),
        ([HOURLY], {"start_s": 3400}, 3620),
        ([HOURLY], {"start_s": 3601}, 3620),  # due, and its pod is not there yet
        ([HOURLY], {"start_s": 3400, "role": "batch"}, 3400),
        ([EACH_MINUTE], {"start_s": 90}, 140),
        ([EVERY_TEN], {"start_s": 500, "run_s": 420}, 1020),
        ([EACH_MINUTE, HOURLY], {"start_s": 3390}, 3620),
    ],
)
def test_it_goes_in_a_gap_or_else_just_after_a_run(schedules, given, goes_s):
    assert seconds_until_it_goes(*schedules, **given) == goes_s


def test_only_priority_jobs_are_waited_for():
    rig = Rig(priority("camera"), priority("done", **OF_A_JOB, **FINISHED), on=DRAINED)
    assert wait_for_work(rig.plan, (), config(), 0, None).what == ""
    rig.add(priority("report", **OF_A_JOB))
    assert wait_for_work(rig.plan, (), config(), 0, None).what == "the priority work default/report"


class Box:
    """A rebooter, with this as its drain, its clock and its commands."""

    def __init__(self, root, monkeypatch):
        self.root, self.boot_id, self.settings = root, "first", ""
        self.now_s, self.is_draining, self.api_is_up = 100.0, False, True
        self.ran, self.told, self.answers = [], [], {}
        clock = SimpleNamespace(
            monotonic=lambda: self.now_s, time=lambda: MONDAY_NOON_AT + self.now_s
        )
        for module in ("service.rebooting", "host.updates"):
            monkeypatch.setattr(f"k3sprio.{module}.time", clock)
        self.work = [batch("job")]
        self.restart()

    def restart(self):
        self.rebooter = rebooting.Rebooter(
            self, lambda: config(self.settings), self.told.extend, self.root, self.run
        )
        self.rebooter.restore()

    def _call_api(self):
        if not self.api_is_up:
            raise K3sprioError("The API server does not answer")

    def ensure(self, actor):
        self._call_api()
        was_draining, self.is_draining = self.is_draining, True
        return not was_draining

    def cancel(self, actor):
        self._call_api()
        self.is_draining = False
        return ""

    def has_ended(self):
        return not self.is_draining

    def run(self, *command, **_):
        if isinstance(answer := self.answers.get(command[0], ""), Exception):
            raise answer
        self.ran.append(command)
        return answer

    def after(self, seconds):
        """What the reboot waits for, or None if there is none."""
        self.now_s += seconds
        for _ in range(2):
            self.rebooter.follow(
                Rig(*self.work, on=DRAINED if self.is_draining else node()).plan, ()
            )
            self.rebooter.step()
        return self.rebooter.section().get("waits_for")

    @property
    def reboots(self):
        return self.ran.count(("systemctl", "reboot"))


@pytest.fixture
def box(tmp_path, monkeypatch):
    return Box(tmp_path / "root", monkeypatch)


@pytest.mark.parametrize("api_is_up", [True, False])
def test_the_timeout_reboots_once_and_says_what_is_lost(box, api_is_up):
    box.api_is_up = api_is_up
    box.rebooter.ask({"timeout_s": 600}, "root")
    assert box.after(599)
    assert (box.reboots, box.after(1), box.after(1), box.reboots) == (0, "", "", 1)
    assert box.told[-1].message == "The node is rebooting, which loses the work of default/job."


@pytest.mark.parametrize("timeout_s", ["soon", -1, math.nan, math.inf])
def test_a_bad_timeout_is_refused(box, timeout_s):
    with pytest.raises(K3sprioError, match="not a number of seconds"):
        box.rebooter.ask({"timeout_s": timeout_s}, "root")
    assert box.after(1) is None


def test_a_refused_reboot_is_tried_again(box):
    box.answers["systemctl"], box.work = K3sprioError("it is inhibited."), []
    box.rebooter.ask({}, "root")
    assert box.after(1) == "another try, since it is inhibited"
    box.answers.clear()
    assert (box.after(10), box.reboots) == ("", 1)


def test_only_now_interrupts_the_package_manager(box):
    lock = lay_out(box.root, {"/var/lib/dpkg/lock-frontend": ""}) / "var/lib/dpkg/lock-frontend"
    hold = "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'w'), fcntl.LOCK_EX); input('.')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", hold, lock], **pipes) as apt:
        apt.stdout.read(1)
        box.rebooter.ask({"timeout_s": 0}, "root")
        assert (box.after(1), box.reboots) == ("the package manager to finish", 0)
        box.rebooter.ask({"now": True}, "root")
        assert (box.after(1), box.reboots) == ("", 1)
    box.rebooter.ask({"timeout_s": 0}, "root")
    assert (box.after(1), box.reboots) == ("", 2)


@pytest.mark.parametrize(
    ("settings", "files", "begins"),
    [
        ("", REQUIRED, False),
        (ON, {}, False),
        (ON, REQUIRED, True),
        ("", REQUIRED | TAKEN_OVER, True),
        ("reboot: {when-required: false}", REQUIRED | TAKEN_OVER, False),
        ("", REQUIRED | TAKEN_OVER | {f"{APT}/50unattended-upgrades": ""}, False),
    ],
)
def test_a_required_reboot_is_made_if_the_user_has_asked_for_that(box, settings, files, begins):
    box.settings = settings
    lay_out(box.root, files)
    assert (bool(box.after(1)), box.is_draining) == (begins, begins)
    box.after(24 * HOUR_S - 1)
    assert box.reboots == 0
    box.after(1)
    assert box.reboots == begins


@pytest.mark.parametrize(("said", "begins"), [("Reboot is required to", True), ("", False)])
def test_dnf_is_asked_once_an_hour_and_its_failure_is_no_yes(box, said, begins):
    box.settings, box.answers["systemd-run"] = ON, said
    lay_out(box.root, {"/usr/bin/dnf": ""})
    assert (bool(box.after(1)), bool(box.after(3000)), len(box.ran)) == (begins, begins, 1)


@pytest.mark.parametrize("how", ["command", "annotation"])
def test_a_cancelled_reboot_rests_for_a_day_through_a_restart(box, how):
    box.settings = ON
    lay_out(box.root, REQUIRED)
    assert box.after(1)
    (box.rebooter if how == "command" else box).cancel("root")
    assert box.after(1) is None
    box.restart()
    assert (box.after(22 * HOUR_S), box.is_draining, bool(box.after(HOUR_S))) == (None, False, True)


def test_a_need_that_the_reboot_does_not_cure_makes_no_loop(box, tmp_path):
    box.settings, box.work = ON, []
    lay_out(box.root, REQUIRED)
    box.after(1)
    (tmp_path / "reboot.json").unlink()
    box.boot_id, box.now_s, box.is_draining = "second", 30, False
    for _ in range(2):
        box.restart()
        assert (box.after(11 * HOUR_S), box.reboots) == (None, 1)
    assert (box.after(HOUR_S), box.reboots) == ("", 2)


@pytest.mark.parametrize("was_draining", [True, False])
def test_turning_it_off_ends_only_its_own_drain(box, was_draining):
    box.settings, box.is_draining = ON, was_draining
    lay_out(box.root, REQUIRED)
    assert box.after(1)
    box.settings, box.api_is_up = "", False
    box.after(1)
    box.api_is_up = True
    assert (box.after(1), box.is_draining) == (None, was_draining)


def test_the_time_and_the_users_of_unattended_upgrades_are_heeded(box):
    local = time.localtime(MONDAY_NOON_AT + box.now_s + 2 * HOUR_S)
    text = f'{KEY}-Time "{local.tm_hour}:{local.tm_min:02}"; {KEY}-WithUsers "no";'
    lay_out(box.root, REQUIRED | TAKEN_OVER | {f"{APT}/52local": text})
    box.settings = "reboot: {max-wait: 2d}"
    assert (box.after(HOUR_S), box.after(HOUR_S)) == (None, "the batch work default/job")
    box.work, box.answers["users"] = [], "pi"
    assert "Automatic-Reboot-Time" in box.after(2 * HOUR_S)
    assert "users to log out" in box.after(22 * HOUR_S)
    box.answers.clear()
    assert (box.after(60), box.reboots) == ("", 1)


def test_a_login_that_stays_keeps_the_queue_closed_only_for_max_wait(box):
    lay_out(box.root, REQUIRED | TAKEN_OVER | {f"{APT}/52local": f'{KEY}-WithUsers "no";'})
    assert box.after(1)
    box.work, box.answers["users"] = [], "pi"
    assert "users to log out" in box.after(23 * HOUR_S)
    assert (box.after(HOUR_S), box.after(HOUR_S), box.is_draining) == (None, None, False)
    box.answers.clear()
    assert (box.after(60), box.reboots) == ("", 1)
