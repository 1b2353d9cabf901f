"""What else would reboot or drain the node, as `plan`, `doctor` and `install` tell of it."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from k3sprio.host import apt
from k3sprio.host.updates import Updates
from k3sprio.setup.doctor.reboot_checks import check_reboots
from k3sprio.setup.machine import Machine
from tests.fast.cluster import manifests
from tests.fast.setup.nodes import World, lay_out

EXAMPLES = Path(__file__).parents[3] / "docs/examples/reboots"
PLAN, KURED = (
    yaml.safe_load((EXAMPLES / f"{n}.yaml").read_text()) for n in ("upgrade-plan", "kured")
)
(SENTINEL,) = KURED["spec"]["template"]["spec"]["containers"][0]["env"]
ON, OFF = (f'{apt.KEY} "{word}";\n' for word in ("true", "false"))
THEIRS = f"{apt.PARTS}/50unattended-upgrades"
DEBIAN = {str(apt.PROGRAM): "", THEIRS: ON}
TIMER = "/etc/systemd/system/timers.target.wants/dnf-automatic.timer"


@pytest.mark.parametrize(
    ("files", "is_on"),
    [
        ({"50a": f"//{ON}# {ON}/*\n{ON}*/"}, False),
        ({"50a": f'Acquire::http::Proxy "http://a/*";{ON}'}, True),
        ({"50a": 'unattended-upgrade {\n Origins {"a"; "b";};\n automatic-reboot Yes;\n};'}, True),
        ({"50a": 'Other { Automatic-Reboot "1"; };'}, False),
        ({"50a": ON, "51b.conf": OFF}, False),
        ({"50a": ON, "51b.bak": OFF, "51b~": OFF}, True),
        ({"50a": OFF, "../apt.conf": ON}, True),
    ],
)
def test_apts_config_is_read_as_apt_reads_it(tmp_path, files, is_on):
    lay_out(tmp_path, {f"{apt.PARTS}/{name}": text for name, text in files.items()})
    assert bool(Updates(tmp_path, None).automatic_reboot().asked_in) == is_on
    if program := shutil.which("apt-config"):
        (tmp_path / "first").write_text(f'Dir "{tmp_path}/";')
        command, variables = (
            [program, "shell", "A", f"{apt.KEY}/b"],
            {"APT_CONFIG": f"{tmp_path}/first"},
        )
        assert (b"true" in subprocess.check_output(command, env=variables)) == is_on


def kured(**container):
    made = manifests.container(image="ghcr.io/kubereboot/kured:1.23.0", **container)
    return manifests.controller("DaemonSet", manifests.pod("kured", containers=[made]))


def upgrade(**changes):
    return PLAN | {"spec": {k: v for k, v in (PLAN["spec"] | changes).items() if v is not None}}


@pytest.mark.parametrize(
    ("item", "said"),
    [
        (kured(), "would drain and reboot under a running Job"),
        (kured(args=["--blocking-pod-selector=app=other"]), "would drain and reboot"),
        (kured(env=[SENTINEL]), ""),
        (PLAN, ""),
        (upgrade(prepare=None), "would drain the node"),
        (upgrade(prepare=None, drain={}), "would drain the node"),
        (upgrade(prepare=None, drain=None, cordon=True), ""),
        (upgrade(prepare=None, drain=None, upgrade={"args": ["up && reboot"]}), "would reboot"),
        (upgrade(jobActiveDeadlineSecs=None), "its deadline may end it first"),
        (PLAN | {"spec": ["nonsense"]}, ""),
    ],
)
def test_plan_and_doctor_tell_of_controllers(plan, tmp_path, item, said):
    class Cluster:
        def items(self, path):
            return [item] if path.endswith(f"/{item['kind'].lower()}s") else []

    (finding,) = check_reboots(Machine.at(tmp_path), Cluster())
    assert (finding.level, said in finding.message) == ("warn" if said else "pass", True)
    notices = [n for n in plan(item).data["notices"] if "Plan" in n or "reboot" in n]
    assert notices == [str(finding)] * bool(said)


def test_the_lines_that_they_give_are_those_of_the_examples(plan):
    given = re.search(r"--reboot-sentinel-command=('.*')", plan(kured()).notices)[1]
    assert shlex.split(given) == [SENTINEL["value"]]
    lines = re.findall("`(.*?)`", plan(upgrade(prepare=None)).notices)
    assert yaml.safe_load("\n".join(lines)) == {
        k: PLAN["spec"][k] for k in ("prepare", "jobActiveDeadlineSecs")
    }


@pytest.mark.parametrize(
    ("lines", "timer", "warns"),
    [
        ("reboot = when-needed", "", True),
        ("reboot = when-needed", None, False),
        ("reboot = never\n[base]\nreboot = when-needed", "", False),
        ("reboot = when-changed\nreboot_command = k3sprio reboot", "", False),
    ],
)
def test_doctor_tells_of_dnf_automatic(tmp_path, lines, timer, warns):
    lay_out(tmp_path, {"/etc/dnf/automatic.conf": f"[commands]\n{lines}\n", TIMER: timer})
    (finding,) = check_reboots(World(tmp_path).machine, None)
    assert ("automatic.conf:2" in finding.message) == warns


def test_plan_tells_of_the_host_only_for_files_of_this_machine(plan, tmp_path, monkeypatch):
    here = Machine.at(lay_out(tmp_path / "root", DEBIAN))
    monkeypatch.setattr(Machine, "at", lambda root: here)
    assert THEIRS in plan(box=manifests.node(os.uname().nodename.lower())).notices
    assert THEIRS not in plan(box=manifests.node("another-machine")).notices
