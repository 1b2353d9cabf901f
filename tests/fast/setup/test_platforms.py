"""Nodes that are not laid out like Debian: late mounts, SELinux, read-only paths, 32 bits."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.fast.setup.nodes import RUNNING, contents, lay_out

LOCAL, ATTACHED = "/usr/local/lib/systemd/system", "/etc/systemd/system.attached"
WANTS = "/etc/systemd/system/multi-user.target.wants"
UNITS = ("k3sprio.service", "k3sprio-swap.service")
MOUNTINFO = "/proc/self/mountinfo"
IMAGE_FLAGS = "--k3s-version", "1.34", "--swap", "file:64Mi", "--yes"


def mounted(point):
    return {MOUNTINFO: f"{RUNNING[MOUNTINFO]}26 25 8:2 / {point} rw - ext4 /dev/sda2 rw\n"}


def unit_folders(root):
    """Where the links that enable our units lead. Each must be the only copy."""
    targets = [(root / WANTS[1:] / name).readlink() for name in UNITS]
    copies = [path for name in UNITS for path in root.rglob(name) if not path.is_symlink()]
    assert copies == [root / target.relative_to("/") for target in targets]
    return {str(target.parent) for target in targets}


@pytest.mark.parametrize(
    ("files", "folder"),
    [
        ({}, LOCAL),
        (mounted("/usr"), LOCAL),
        (mounted("/usr/local/share"), LOCAL),
        (mounted("/usr/local"), ATTACHED),
        (mounted("/usr/local/lib"), ATTACHED),
        (mounted("/data") | {"/usr/local": Path("/data/l"), "/data/l/.keep": ""}, ATTACHED),
    ],
)
def test_units_go_where_systemd_looks_at_boot(node, k3sprio, files, folder):
    world = node(files)
    as_found = contents(world.root)
    assert k3sprio("install", "--yes").code == 0
    assert unit_folders(world.root) == {folder}
    assert [each.name for each in world.root.glob("etc/systemd/system/k3s*.service")] == [
        "k3s.service"
    ]
    assert k3sprio("uninstall", "--yes").code == 0
    assert contents(world.root) == as_found


@pytest.mark.parametrize(
    "files",
    [
        {"/etc/fstab": "UUID=1 /usr/local btrfs subvol=/@/usr/local 0 0"},
        {"/usr/local": Path("../var/usrlocal"), "/var/usrlocal/.keep": ""},
        {"/etc/systemd/system/usr-local.mount": "[Mount]\nWhat=/dev/sdb1\nWhere=/usr/local"},
    ],
)
def test_an_image_that_will_mount_usr_local_late(image, k3sprio, files):
    root = image(files)
    assert k3sprio("install", "--root", root, *IMAGE_FLAGS).code == 0
    assert unit_folders(root) == {ATTACHED}


@pytest.mark.skipif(not shutil.which("systemctl"), reason="needs systemd's own search")
def test_systemd_finds_the_units_before_usr_local_is_mounted(image, k3sprio):
    root = image({"/etc/fstab": "/dev/sdb1 /usr/local ext4 defaults"})
    k3sprio("install", "--root", root, *IMAGE_FLAGS)
    shutil.rmtree(root / "usr/local")
    command = ["systemctl", f"--root={root}", "is-enabled", *UNITS]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "enabled\nenabled\n"


def test_units_that_a_boot_would_miss_are_reported_and_moved(node, k3sprio):
    world = node()
    as_found = contents(world.root)
    k3sprio("install", "--yes")
    lay_out(world.root, mounted("/usr/local"))
    assert "is mounted after systemd reads its units" in k3sprio("doctor").out
    world.log.clear()
    assert k3sprio("install", "--yes").code == 0
    assert unit_folders(world.root) == {ATTACHED}
    assert world.log == [
        "systemctl daemon-reload",
        "systemd-run --quiet --wait --collect true",
        "systemctl restart k3sprio.service",
    ]
    assert "is mounted after" not in k3sprio("doctor").out
    k3sprio("uninstall", "--yes")
    assert contents(world.root) == as_found


def test_under_selinux_files_are_labelled_before_systemd_reads_them(node, k3sprio):
    world = node({"/sys/fs/selinux/enforce": "1"})
    k3sprio("install", "--yes")
    assert world.log[0].startswith("restorecon")
    assert {LOCAL, f"{LOCAL}/k3sprio.service"} <= set(world.log[0].split())
    unit = world.path(f"{LOCAL}/k3sprio-swap.service").read_text()
    assert "\nExecStart=/bin/sh /usr/local/lib/k3sprio/swap start\n" in unit


@pytest.mark.parametrize("point", ["/usr", "/etc", "/var/lib"])
def test_a_read_only_mount_is_named_before_any_change(node, k3sprio, point):
    world = node(mounted(point), read_only=(point,))
    as_found = contents(world.root)
    done = k3sprio("install", "--yes")
    assert f"{point} is mounted read-only, and k3sprio has to write {point}/" in done.err
    assert (done.code, world.log, contents(world.root)) == (1, [], as_found)


@pytest.mark.parametrize(
    ("bits", "e_machine", "message"),
    [(32, 40, "is 32-bit ARM,"), (32, 3, "is 32-bit,"), (64, 183, "")],
)
def test_a_32_bit_system_is_refused(image, k3sprio, bits, e_machine, message):
    header = (b"\x7fELF" + bytes([bits // 32])).ljust(18, b"\0") + bytes([e_machine, 0])
    root = image({"/bin/sh": Path("/usr/bin/dash"), "/usr/bin/dash": header})
    done = k3sprio("install", "--root", root, *IMAGE_FLAGS)
    assert (done.code, message in done.err) == (bool(message), True)
    assert message in k3sprio("doctor", "--root", root).out
