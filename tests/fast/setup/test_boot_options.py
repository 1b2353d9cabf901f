"""Where a missing kernel option has to go, and how each distribution's users are told."""

from pathlib import Path

import pytest

from k3sprio.setup.doctor.kernel_checks import boot_option_fix
from k3sprio.setup.machine import Machine
from tests.fast.setup.nodes import lay_out

BOOT = "/boot/firmware"
MODEL = "/proc/device-tree/model"
BY_MODEL = "[pi4]\ncmdline=a.txt\n[pi5]\ncmdline=b.txt\n[cm4]\ncmdline=c.txt\n[all]\n"
RHEL = {"/etc/os-release": 'ID="rocky"\nID_LIKE="rhel centos fedora"\n'}
SUSE = {"/usr/lib/os-release": 'ID="opensuse-leap"\nID_LIKE="suse opensuse"\n'}


@pytest.fixture
def fix(tmp_path):
    return lambda files: boot_option_fix(Machine.at(lay_out(tmp_path, files)), "psi=1")


@pytest.mark.parametrize(
    ("config", "files", "name"),
    [
        ("[all]\nos_prefix=current/\n\n[tryboot]\nos_prefix=new/\n", {}, "current/cmdline.txt"),
        ("cmdline=a.txt\r\n#cmdline=b.txt\r\n", {}, "a.txt"),
        ("os_prefix=current/\ncmdline=/a.txt", {}, "a.txt"),
        ("os_prefix=gone/", {}, "cmdline.txt"),
        ("os_prefix=test-", {f"{BOOT}/test-cmdline.txt": ""}, "test-cmdline.txt"),
        ("cmdline=a.txt\ninclude user.txt", {f"{BOOT}/user.txt": "cmdline=b.txt"}, "b.txt"),
        (
            "include config.txt\n[none]\ninclude u.txt",
            {f"{BOOT}/u.txt": "cmdline=b.txt"},
            "cmdline.txt",
        ),
        ("[tryboot]\n[pi4]\ncmdline=a.txt", {}, "cmdline.txt"),
        (BY_MODEL, {MODEL: "Raspberry Pi 4 Model B Rev 1.4\0"}, "a.txt"),
        (BY_MODEL, {MODEL: "Raspberry Pi 500 Rev 1.0\0"}, "b.txt"),
        (BY_MODEL, {"/proc/cpuinfo": "Model\t: Raspberry Pi Compute Module 4 Rev 1.0"}, "c.txt"),
        (BY_MODEL, {MODEL: "Raspberry Pi 3 Model B Plus Rev 1.3\0"}, "cmdline.txt"),
        (
            "[boot_partition=2]\ncmdline=a.txt\n[boot_partition=3]\ncmdline=b.txt",
            {"/proc/cmdline": "console=ttyS0 root=/dev/b.txt"},
            "b.txt",
        ),
    ],
)
def test_a_pi_is_sent_to_the_file_that_its_firmware_reads(fix, config, files, name):
    names = ("cmdline.txt", "a.txt", "b.txt", "c.txt", "current/cmdline.txt", "new/cmdline.txt")
    present = {f"{BOOT}/{each}": f"root=/dev/{each}" for each in names}
    said = fix(present | files | {f"{BOOT}/config.txt": config})
    assert said == f"Add psi=1 to the end of line 1 of {BOOT}/{name}, and reboot."


@pytest.mark.parametrize(
    ("stray", "start"), [("psi=1", f"{BOOT}/cmdline.txt is not read. Move"), (None, "Add")]
)
def test_a_stray_cmdline_txt_is_not_believed(fix, stray, start):
    files = {f"{BOOT}/config.txt": "os_prefix=current/", f"{BOOT}/current/cmdline.txt": "quiet"}
    said = fix(files | {f"{BOOT}/cmdline.txt": stray})
    assert said.startswith(start)
    assert said.endswith(f"line 1 of {BOOT}/current/cmdline.txt, and reboot.")


def test_where_the_board_is_unknown_every_file_it_might_read_is_named(fix):
    files = {f"{BOOT}/{name}.txt": "quiet" for name in "ab"} | {f"{BOOT}/c.txt": "psi=1"}
    assert f"of {BOOT}/a.txt and {BOOT}/b.txt, and" in fix(files | {f"{BOOT}/config.txt": BY_MODEL})


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({}, "run update-grub"),
        (RHEL, 'grubby --update-kernel=ALL --args="psi=1"'),
        (RHEL | {"/usr/bin/rpm-ostree": "", "/ostree/repo": ""}, "rpm-ostree kargs --append=psi=1"),
        (SUSE, "run update-bootloader"),
        (SUSE | {"/usr/sbin/transactional-update": ""}, "transactional-update grub.cfg"),
        ({f"{BOOT}/config.txt": "# Do not modify this file!"}, "/etc/default/raspi-extra-cmdline"),
        (
            {f"{BOOT}/cmdline.txt": "psi=1", "/boot/cmdline.txt": Path("firmware/cmdline.txt")},
            "Reboot.",
        ),
        ({"/boot/orangepiEnv.txt": ""}, "extraargs= in /boot/orangepiEnv.txt"),
    ],
)
def test_each_distribution_gets_its_own_advice(fix, files, advice):
    assert advice in fix(files)


def test_a_missing_tool_comes_from_the_nodes_own_package_manager(node, k3sprio):
    node(RHEL, failing=("cryptsetup",))
    assert "dnf install cryptsetup\n" in k3sprio("install", "--yes", "--encrypt-swap").err


@pytest.mark.parametrize(
    ("files", "is_found"),
    [
        ({}, False),
        ({"/etc/sudoers.d/path": 'Defaults secure_path="/usr/local/bin/:/usr/bin"'}, True),
        ({"/etc/sudoers.d/path": "Defaults !secure_path"}, True),
        ({"/etc/sudoers": "# Defaults secure_path = /bin"}, True),
    ],
)
def test_a_sudo_that_will_not_find_the_command_is_pointed_out(node, k3sprio, files, is_found):
    node({"/etc/sudoers": "Defaults    secure_path = /sbin:/bin:/usr/sbin:/usr/bin\n"} | files)
    assert ("sudo /usr/local/bin/k3sprio selftest" in k3sprio("install", "--yes").out) != is_found
    assert ("sudo does not look in /usr/local/bin" in k3sprio("doctor").out) != is_found
