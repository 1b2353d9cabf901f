"""An install beside the real unattended-upgrades, through a reboot to the uninstall. In order."""

import json

import pytest

from tests.lab.harness import wait_for
from tests.lab.k3s_standin import Box
from tests.lab.scenarios import REACTION_S, wait_paused
from tests.lab.shutdowns import (
    PROOF,
    boot_id,
    drain_of,
    hurry_sandboxes,
    last_shutdown,
    pending_reboot,
    saver,
    wait_holding,
    wait_rebooted,
)

APT_FILE = "/etc/apt/apt.conf.d/50unattended-upgrades"
SCHEDULED = "/run/systemd/shutdown/scheduled"
DNF = "#!/bin/sh\ntouch /var/log/dnf.log && echo Reboot is required\nexit 1\n"


@pytest.fixture(scope="module")
def box(any_lab):
    box, lab = Box(any_lab).with_package(), any_lab
    turn_on = r's|^//\(.*Automatic-Reboot\) "false"|\1 "true"|'
    in_an_hour = r's|^//\(.*Automatic-Reboot-Time\) .*|\1 "+60";|'
    lab.run(f"sed -i -e '{turn_on}' -e '{in_an_hour}' {APT_FILE}")
    box.before = box.files()
    box.findings = json.loads(box.k3sprio("doctor --json").stdout)["checks"]
    box.installed = box.report("install --yes --swap file:1Gi")
    box.saver = lab.namespace().submit(saver(100))
    box.checksum = wait_holding(box.saver)
    return box


def schedules_a_reboot(lab):
    said = lab.run("touch /run/reboot-required && unattended-upgrade -v 2>&1", timeout_s=300)
    print(said)
    return lab.attempt(f"test -e {SCHEDULED} && shutdown -c").returncode == 0


def test_doctor_warns_and_the_install_takes_the_reboot_over(box):
    (finding,) = (each for each in box.findings if each["name"] == "reboots")
    assert (finding["level"], APT_FILE in finding["message"]) == ("warn", True)
    assert (box.installed["takes_over_reboot"], box.installed["warnings"]) == (True, [])
    assert "would lose the work of" in box.lab.run("systemd-inhibit --list")


def test_dnf_is_asked_outside_the_sandbox_and_a_need_that_ends_ends_the_drain(box):
    """The box has no dnf, so a script gives its answer."""
    lab = box.lab
    lab.put("/usr/bin/dnf", DNF, 0o755)
    try:
        lab.run("systemctl reload k3sprio")
        wait_for(lambda: drain_of(lab), REACTION_S, "the drain", poll_s=1)
    finally:
        lab.service.configure({"reboot": {"max-wait": "20s"}})
        lab.run("rm /usr/bin/dnf && systemctl restart k3sprio")

    def is_over():
        return lab.service.status()["pods"] and not (pending_reboot(lab) or drain_of(lab))

    wait_for(is_over, REACTION_S, "its end", poll_s=1)


def test_the_service_reboots_in_the_place_of_unattended_upgrades_after_max_wait(box):
    lab, pod = box.lab, box.saver
    lab.kubectl("annotate", "-n", pod.namespace, "pod", pod.name, "k3sprio.io/pause=true")
    wait_paused(pod)
    lab.attempt(f"echo 200M >{pod.cgroup_path()}/memory.reclaim")
    assert pod.swap_mib() > 80
    hurry_sandboxes(lab, pod)
    before, box.swaps_before = boot_id(lab), box.swaps()

    assert not schedules_a_reboot(lab)
    lab.attempt("systemctl reload k3sprio")
    wait_rebooted(lab, before)

    last_shutdown(lab)
    assert "rebooting, which loses the work of" in lab.run("journalctl -b -1 -u k3sprio")
    assert lab.run(f"cat {PROOF}/state").splitlines() == [
        "hook inside",
        f"signal {box.checksum} True",
    ]
    lab.kubectl("annotate", "-n", pod.namespace, "pod", pod.name, "k3sprio.io/pause-")
    wait_for(lambda: pod.phase() == "Succeeded", 120, "it to go on from its state", poll_s=1)
    assert (drain_of(lab), pending_reboot(lab)) == (None, {})
    assert json.loads(lab.run("cat /run/k3sprio/reboot.json"))["rest_until_s"] > 20 * 3600


def test_encrypted_swap_let_go_of_the_disk_and_is_back(box):
    lab = box.lab
    assert sum(box.swaps_before.values()) == sum(box.swaps().values()) == 1024
    assert len(lab.run("dmsetup ls --target crypt").splitlines()) == len(box.swaps())
    assert lab.run("systemctl --failed --no-legend") == ""
    assert "recover" not in lab.run("dmesg | grep EXT4-fs; cat /run/initramfs/fsck.log || :")


def test_uninstall_gives_the_reboot_back(box):
    box.lab.run("rm /etc/k3sprio/config.yaml")
    box.report("uninstall --yes")
    assert box.files() ^ box.before == set()
    assert box.lab.attempt("systemctl is-active k3sprio-shutdown").returncode
    assert schedules_a_reboot(box.lab)
