"""Monitors on a real kernel, journal and systemd."""

import json
import re

import pytest

from tests.lab.harness import wait_for

MONITORS = "/etc/k3sprio/monitors.d"
SAG = "hwmon hwmon1: Undervoltage detected!"


def condition(lab, name):
    return next((c for c in lab.node()["status"]["conditions"] if c["type"] == name), {})


def wait_for_status(lab, name, status, timeout_s=60):
    wait_for(lambda: condition(lab, name).get("status") == status, timeout_s, f"{name}={status}")


def permanent(name, **more):
    rule = {"type": "permanent", "condition": name, "reason": f"{name}Seen", **more}
    return {"conditions": [{"type": name, "reason": "Fine", "message": "fine"}], "rules": [rule]}


@pytest.fixture(autouse=True)
def clean_kernel_log(lab):
    lab.run("dmesg --clear")
    yield
    lab.run("dmesg --clear")


def test_a_kernel_line_sets_a_condition_that_describe_shows(lab):
    lab.service.start(webhook=False)
    wait_for_status(lab, "Undervoltage", "False", 120)

    lab.run(f"echo '{SAG}' >/dev/kmsg")

    def described():
        text = lab.kubectl("describe", "node")
        shown = re.search(rf"Undervoltage +True .* UndervoltageDetected +{SAG}", text)
        return shown and re.search(r"Warning +UndervoltageDetected .* k3sprio-kernel", text)

    wait_for(described, 60, "the condition and its event", poll_s=1)
    gauge = 'problem_gauge{reason="UndervoltageDetected",type="Undervoltage"} 1.0'
    assert gauge in lab.service.fetch("/metrics")
    assert condition(lab, "Ready")["status"] == "True"


def reasons(lab):
    problems = lab.service.status()["sections"]["health"]["problems"]
    return {problem["reason"] for problem in problems}


def test_journal_file_plugin_and_restart_loop(lab):
    journal = {"plugin": "journald", "source": "journal", "pluginConfig": {"source": "labd"}}
    file = {
        "plugin": "filelog",
        "source": "file",
        "logPath": "/var/log/lab-health.log",
        "lookback": "1m",
        "pluginConfig": {
            "timestamp": r"^\S+",
            "message": " (.*)",
            "timestampFormat": "2006-01-02T15:04:05Z07:00",
        },
    }
    script = {"plugin": "custom", "source": "script", "pluginConfig": {"invoke_interval": "3s"}}
    for monitor in (
        journal | permanent("InJournal", pattern="pump failed"),
        file | permanent("InFile", pattern="pump failed"),
        script | permanent("InScript", path="check.sh"),
    ):
        lab.put(f"{MONITORS}/{monitor['source']}.json", json.dumps(monitor))
    lab.put(f"{MONITORS}/broken.json", '{"plugin": "kmsg", "rules": [')
    check = "#!/bin/sh\nsleep 1; cat /proc/self/oom_score_adj; ! test -e /etc/k3sprio/bad\n"
    lab.put(f"{MONITORS}/check.sh", check, 0o755)
    lab.run(": >/var/log/lab-health.log")
    lab.service.start(webhook=False)
    wait_for_status(lab, "InJournal", "False", 120)
    wait_for_status(lab, "K3sRestartLoop", "False")

    try:
        lab.run(
            "echo pump failed | systemd-cat -t labd; touch /etc/k3sprio/bad; cd /var/log;"
            "mv lab-health.log lab-health.log.1; echo $(date -Is) pump failed >lab-health.log;"
            "systemd-run --unit=k3s-lab --collect -p Restart=always -p RestartSec=1"
            " -p StartLimitIntervalSec=0 /bin/false"
        )
        for name in ("InJournal", "InFile", "InScript", "K3sRestartLoop"):
            wait_for_status(lab, name, "True")
    finally:
        lab.attempt("systemctl stop k3s-lab; rm /var/log/lab-health.log*")
    assert condition(lab, "InScript")["message"] == "0"
    assert "broken.json" in lab.service.report("health status")["notices"][0]

    lab.run(f"rm -r {MONITORS}; systemctl reload k3sprio")
    wait_for(lambda: not condition(lab, "InJournal"), 60, "a removed monitor's condition to go")
    assert lab.run("cat /sys/fs/cgroup/system.slice/k3sprio.service/cgroup.procs") == str(
        lab.service.pid()
    )


@pytest.fixture(scope="module")
def load_table(lab):
    """Of /dev/mapper/lab, a mapping over a loop device. With no target, it is sound again."""
    loop = lab.run("truncate -s 64M /run/lab.img && losetup --find --show /run/lab.img")
    linear = f"linear {loop} 0"

    def load(target=None):
        lab.run(f"dmsetup load lab --table '0 131072 {target or linear}'")
        lab.run("dmsetup resume --nolockfs lab")

    lab.run(f"dmsetup create lab --table '0 131072 {linear}'")
    lab.spoil()  # swapoff never returns from a device that has lost pages
    return load


@pytest.mark.usefixtures("load_table")
def test_a_volumes_errors_set_no_condition_and_a_disks_do(lab):
    lab.service.start(webhook=False)
    wait_for_status(lab, "FilesystemReadOnly", "False", 120)

    lab.run(
        "mkdir -p /mnt/lab && mkfs.ext4 -qF /dev/mapper/lab"
        " && mount -o errors=remount-ro /dev/mapper/lab /mnt/lab"
        " && echo lab >/sys/fs/ext4/$(basename $(realpath /dev/mapper/lab))/trigger_fs_error"
    )
    wait_for(lambda: "VolumeError" in reasons(lab), 30, "the volume's event")
    assert "FilesystemReadOnly" not in lab.service.status()["sections"]["health"]["summary"]

    disk = lab.run("basename $(findmnt -no SOURCE /)")
    lab.run(f"echo 'EXT4-fs ({disk}): Remounting filesystem read-only' >/dev/kmsg")
    wait_for_status(lab, "FilesystemReadOnly", "True", 30)
    lab.run("umount /mnt/lab")
    lab.service.cli("health clear")


def test_swap_that_fails_is_reported(lab, load_table):
    def swap_out(unit):
        reclaim = f"/sys/fs/cgroup/system.slice/{unit}.service/memory.reclaim"
        lab.attempt(f"for _ in 1 2 3; do echo 16M >{reclaim}; sleep 1; done")

    lab.service.start(webhook=False)
    wait_for_status(lab, "SwapFailing", "False", 120)
    lab.run("mkswap /dev/mapper/lab && swapon /dev/mapper/lab")
    try:
        for unit in ("lab-lost", "lab-kept"):
            lab.run(f"systemd-run --unit={unit} --collect sh -c 'trap : USR1; sleep 600 & wait'")
        swap_out("lab-lost")
        load_table("error")

        swap_out("lab-kept")
        wait_for(lambda: "SwapWriteError" in reasons(lab), 30, "the failed write's event")
        lab.run("systemctl kill --signal=USR1 lab-lost")
        wait_for_status(lab, "SwapFailing", "True", 30)
    finally:
        load_table()
        lab.attempt("systemctl stop lab-lost lab-kept")
    assert condition(lab, "DiskFailing")["status"] == "False"
