"""Uninstalling: when k3s is restarted, what is told of the pods, and with the record gone."""

import json
from pathlib import Path

import pytest

from k3sprio.model.ledger import RAISED_THRESHOLD
from tests.fast.setup.nodes import (
    CONFIG,
    KUBELET_DIR,
    OURS,
    SWAP_FILE,
    UNIT,
    contents,
    lay_out,
    pod,
)

RESTART = "systemctl restart --no-block k3s.service"
RECORD = "var/lib/k3sprio/install.json"
OWN_UNITS = "/usr/local/lib/systemd/system"


def files(root):
    """Without the record, it is not known which of the usual folders the install made."""
    found = contents(root).items()
    return {name: entry for name, entry in found if entry[1] is not True or "k3sprio" in name}


@pytest.fixture
def environment(monkeypatch):
    """The command runs from where install.sh puts it."""
    program = Path("/opt/k3sprio/env-1/bin/k3sprio")
    monkeypatch.setattr("k3sprio.setup.install.plan._program", lambda machine: (program, []))
    return {str(program): "#!python"}


@pytest.mark.parametrize(("behavior", "restarts"), [("NoSwap", False), ("LimitedSwap", True)])
def test_k3s_is_restarted_only_if_its_kubelet_would_differ(node, k3sprio, behavior, restarts):
    world = node()
    k3sprio("install", "--yes", "--swap-behavior", behavior)
    world.run(tuple(RESTART.split()), None)  # as a reboot would
    world.log.clear()
    warnings = k3sprio("uninstall", "--dry-run", "--no-restart", "--json").json["warnings"]
    assert k3sprio("uninstall", "--yes").code == 0
    assert (RESTART in world.log, bool(warnings)) == (restarts, restarts)


def test_a_pod_that_cannot_be_put_right_stops_it_unless_forced(node, k3sprio):
    ledger = {"version": 2, "requests": {}, "failureThresholds": {"main": {"livenessProbe": 3}}}
    raised, plain = pod("raised", ledger=json.dumps(ledger)), pod("plain")
    for each, threshold in ((raised, RAISED_THRESHOLD), (plain, 3)):
        probe = {"tcpSocket": {"port": 80}, "failureThreshold": threshold}
        each["spec"]["containers"][0]["livenessProbe"] = probe
    node(pods=[raised, plain])
    k3sprio("install", "--yes")
    assert k3sprio("uninstall", "--yes").code == 1
    report = k3sprio("uninstall", "--yes", "--force", "--json").json
    assert report["raised_probe_pods"] == ["work/raised"]
    assert "if they hang: work/raised. Wait" in report["warnings"][0]


@pytest.mark.parametrize("installed_again", [False, True])
@pytest.mark.parametrize(
    ("extra", "version"),
    [
        ({}, "v1.34.3+k3s1"),
        ({}, "v1.30.3+k3s1"),
        ({CONFIG: "data-dir: /srv/k3s\nnode-name: edge\n"}, "v1.34.3+k3s1"),
        ({CONFIG: "kubelet-arg: config-dir=/srv/mine", "/srv/mine/.keep": ""}, "v1.31.1+k3s1"),
        ({"/etc/fstab": "/dev/sdb1 /usr/local ext4 defaults 0 2\n"}, "v1.34.3+k3s1"),
    ],
)
def test_with_the_record_gone_all_of_ours_goes(
    node, k3sprio, environment, extra, version, installed_again
):
    world = node(extra, version=version)
    as_found = files(world.root)
    lay_out(world.root, environment)
    assert k3sprio("install", "--yes").code == 0
    swap_file = lay_out(world.root, {SWAP_FILE: ""}) / SWAP_FILE[1:]
    world.path(RECORD).unlink()
    if installed_again:
        assert k3sprio("install", "--yes").code == 0
    world.log.clear()

    report = k3sprio("uninstall", "--yes", "--json").json

    assert len(report["warnings"]) == (not installed_again)
    assert {"systemctl stop k3sprio.service", "thaw", "swap remove"} <= {*world.log}
    assert f"remove an encrypted swap file of 8.0Gi at {SWAP_FILE}" in " ".join(report["steps"])
    swap_file.unlink()  # as the real script does
    swap_file.parent.rmdir()
    assert files(world.root) == as_found


def test_with_the_record_gone_a_drop_in_folder_that_an_upgrade_emptied_goes(node, k3sprio):
    world = node()
    k3sprio("install", "--yes")
    emptied = world.path(f"{OWN_UNITS}/k3sprio.service.d")
    emptied.mkdir(exist_ok=True)
    for drop_in in emptied.iterdir():
        drop_in.unlink()
    world.path(RECORD).unlink()

    assert k3sprio("uninstall", "--yes").code == 0

    assert not emptied.exists()


def test_an_image_without_its_record_loses_its_swap_file_too(image, k3sprio):
    root = image({"/srv/.keep": ""})
    as_found = files(root)
    k3sprio("install", "--root", root, "--k3s-version", "v1.34.3", "--swap-dir", "/srv", "--yes")
    lay_out(root, {"/srv/k3sprio-swap/swapfile": "made at first boot"})
    (root / RECORD).unlink()
    assert k3sprio("uninstall", "--root", root, "--yes", "--json").json["changed"]
    assert files(root) == as_found
    assert not k3sprio("uninstall", "--root", root, "--yes", "--json").json["changed"]


def test_what_may_be_the_users_stays_and_is_listed(node, k3sprio):
    world = node()
    k3sprio("install", "--yes")
    theirs = {
        f"{OURS}.bak": world.path(OURS).read_text(),
        "/etc/sysusers.d/k3sprio.conf": "g k3sprio 990\n",
        "/etc/systemd/system/k3sprio.service.d/override.conf": "[Service]\nNice=0\n",
        f"{OWN_UNITS}/k3sprio-swap.service.d/20-mine.conf": "[Unit]\nAfter=disk.mount\n",
    }
    kept = {"/etc/k3sprio/config.yaml": "{}", "/var/lib/k3sprio/history.db": "rows"}
    lay_out(world.root, theirs | kept | {"/etc/group": "k3sprio:x:990:ann\n"})
    world.path(RECORD).unlink()

    listed = k3sprio("uninstall", "--yes", "--json").json["warnings"][1].partition(": ")[2]

    assert {*listed.split(", ")} == {*theirs, "/usr/local/bin/k3sprio", "the group k3sprio (ann)"}
    assert {name: world.path(name).read_text() for name in theirs | kept} == theirs | kept
    assert "groupdel k3sprio" not in world.log
    assert not world.path(f"{OWN_UNITS}/k3sprio.service").exists()


@pytest.mark.parametrize("k3s", ["gone", "broken"])
def test_with_the_record_gone_k3s_need_not_be_readable(node, k3sprio, k3s):
    world = node({"/etc/group": "k3sprio:x:990:\n"})
    k3sprio("install", "--yes")
    world.path(RECORD).unlink()
    world.path(UNIT).unlink() if k3s == "gone" else world.path(CONFIG).write_text("a: [")
    assert k3sprio("uninstall", "--yes").code == 0
    assert [name for name in files(world.root) if "k3sprio" in name] == ["/usr/local/bin/k3sprio"]
    assert "groupdel k3sprio" in world.log
    assert world.path(KUBELET_DIR).is_dir()


def test_a_swap_file_that_is_not_ours_is_never_deleted(image, k3sprio):
    layout = "[Service]\nEnvironment=SWAP_FILE=/srv/data\n"
    root = image({f"{OWN_UNITS}/k3sprio-swap.service.d/10-layout.conf": layout, "/srv/data": "x"})
    as_found = contents(root)
    assert "10-layout.conf" in k3sprio("uninstall", "--root", root, "--yes", "--purge").out
    assert contents(root) == as_found
