"""Nodes that are not laid out like Debian: late mounts, SELinux, overlays, containers."""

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
        "systemctl kill --signal=HUP systemd-logind.service",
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


def refusal(k3sprio, root):
    """What install says last as it refuses. Doctor must fail too, and nothing may change."""
    as_found = contents(root)
    done = k3sprio("install", "--root", root, "--k3s-version", "1.34", "--yes")
    assert (done.code, contents(root), k3sprio("doctor", "--root", root).code) == (1, as_found, 1)
    return done.err.splitlines()[-1]


def overlay(upper, point="/"):
    return f"30 1 0:21 / {point} rw - overlay overlay rw,lowerdir=/ro,upperdir={upper}/u\n"


DISK = RUNNING[MOUNTINFO]
IN_RAM = "21 1 0:20 / /rw rw - tmpfs tmpfs rw\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({MOUNTINFO: IN_RAM + overlay("/rw")}, "written to / stays in RAM"),
        ({MOUNTINFO: overlay("/left-in-the-initrd")}, "written to / stays in RAM"),
        ({MOUNTINFO: DISK + IN_RAM + overlay("/rw", "/etc")}, "written to /etc stays in RAM"),
        ({MOUNTINFO: DISK + IN_RAM.replace("/rw", "/var")}, "written to /var stays in RAM"),
        ({MOUNTINFO: "25 1 252:1 / / rw - ext4 /dev/zram1 rw"}, "gone at the next boot"),
        ({MOUNTINFO: "25 1 7:0 / / ro - squashfs /dev/loop0 ro"}, "/ is mounted read-only"),
        ({"/etc/os-release": 'ID="nixos"'}, "NixOS"),
        ({"/usr/local": Path("/nix/store/a"), "/nix/store/a/.keep": ""}, "store must not change"),
        ({"/sbin/openrc-run": ""}, "without systemd"),
    ],
)
def test_a_system_that_would_not_keep_or_start_the_install_is_refused(
    image, k3sprio, files, message
):
    assert message in refusal(k3sprio, image(files))


@pytest.mark.parametrize(
    "files",
    [
        {MOUNTINFO: DISK + overlay("/sysroot/var/lib/overlay", "/etc")},
        {MOUNTINFO: "21 1 8:2 / /rw rw - ext4 /dev/sda2 rw\n" + overlay("/rw")},
        {"/etc/fstab": "/dev/sda1 / ext4 ro 0 0"},
        {"/etc/overlayroot.conf": '#overlayroot=tmpfs\noverlayroot=""'},
    ],
)
def test_a_system_that_keeps_what_is_written_is_not(image, k3sprio, files):
    done = k3sprio("install", "--root", image(files), "--k3s-version", "1.34", "--yes")
    assert (done.code, "next boot" in done.out) == (0, False)


def test_an_image_that_will_boot_into_an_overlay_is_installed_and_warned(image, k3sprio):
    root = image({"/etc/overlayroot.conf": 'overlayroot="tmpfs:recurse=0"'})
    done = k3sprio("install", "--root", root, "--k3s-version", "1.34", "--yes", "--json").json
    assert done["swap"]["file"] is None
    assert "each boot loses the history" in "".join(done["warnings"])


@pytest.mark.parametrize(
    "files",
    [
        {"/run/systemd/container": "lxc\n"},
        {"/proc/1/environ": "TERM=linux\0container=systemd-nspawn\0"},
        {MOUNTINFO: DISK + "26 25 0:40 /proc/swaps /proc/swaps rw - fuse.lxcfs lxcfs rw"},
        {MOUNTINFO: overlay("/var/lib/docker/overlay2/a"), "/.dockerenv": ""},
    ],
)
def test_a_container_leaves_swap_to_its_host(node, k3sprio, files):
    world = node(files | {"/proc/swaps": "none virtual 524288 0 0"})
    done, doctor = k3sprio("install", "--yes"), k3sprio("doctor").out
    assert "Swap: k3sprio adds none" in done.out
    assert all("so swap is set on its host" in said for said in (done.out, doctor))
    assert "install --" not in doctor
    for kind in ("file:1Gi", "zram"):
        assert "is a container" in k3sprio("install", "--yes", "--swap", kind).err
    assert not any(line.startswith("swap") for line in world.log)
