"""Where a missing kernel option has to go, and how each distribution's users are told."""

from pathlib import Path

import pytest

from k3sprio.setup.machine import Machine
from k3sprio.setup.system.boot import option_fix
from tests.fast.setup.nodes import lay_out

BOOT = "/boot/firmware"
MODEL = "/proc/device-tree/model"
BY_MODEL = "[pi4]\ncmdline=a.txt\n[pi5]\ncmdline=b.txt\n[cm4]\ncmdline=c.txt\n[all]\n"
RHEL = {"/etc/os-release": 'ID="rocky"\nID_LIKE="rhel centos fedora"\n'}
SUSE = {"/usr/lib/os-release": 'ID="opensuse-leap"\nID_LIKE="suse opensuse"\n'}


@pytest.fixture
def fix(tmp_path):
    return lambda files: option_fix(Machine.at(lay_out(tmp_path, files)), "psi=1")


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
        ({"/etc/default/grub": 'GRUB_CMDLINE_LINUX="psi=1"'}, "already has psi=1. Update the boot"),
        (RHEL, 'grubby --update-kernel=ALL --args="psi=1"'),
        (RHEL | {"/usr/bin/rpm-ostree": "", "/ostree/repo": ""}, 'kargs --append="psi=1"'),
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


V1, V2 = "systemd.unified_cgroup_hierarchy=false", "systemd.unified_cgroup_hierarchy=1"
GRUB, EXTLINUX = "/etc/default/grub", "/boot/extlinux/extlinux.conf"


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (
            {GRUB: f'GRUB_CMDLINE_LINUX_DEFAULT="{V1} quiet"\nGRUB_CMDLINE_LINUX="{V2}"'},
            f"Remove {V1} from {GRUB}, run update-grub",
        ),
        ({f"{GRUB}.d/5.cfg": f"GRUB_CMDLINE_LINUX={V1}"}, f"Remove {V1} from {GRUB}.d/5.cfg,"),
        (RHEL | {"/boot/loader/entries/a.conf": f"options ro {V1}"}, f"--remove-args={V1}"),
        ({EXTLINUX: f"  APPEND {V2} {V1}"}, f"Remove {V1} from {EXTLINUX}, and"),
        ({"/boot/armbianEnv.txt": f"extraargs={V1}"}, f"Remove {V1} from /boot/armbianEnv.txt"),
        ({f"{BOOT}/cmdline.txt": f"{V1} quiet"}, f"put {V2} in place of {V1}"),
    ],
)
def test_an_option_that_forces_cgroup_v1_is_named(image, k3sprio, files, advice, is_running):
    kernel = {"/proc/cmdline": f"{V2} {V1}", "/sys/fs/cgroup/memory/tasks": "1"}
    assert advice in k3sprio("doctor", "--root", image(files | (kernel if is_running else {}))).out


@pytest.mark.parametrize(
    ("text", "is_named"),
    [
        (f'#GRUB_CMDLINE_LINUX="{V1}"', False),
        (f'GRUB_CMDLINE_LINUX_DEFAULT="{V2}"\nGRUB_CMDLINE_LINUX="{V1}"', False),
        ('GRUB_CMDLINE_LINUX="cgroup_disable=pids,memory"', True),
        ('GRUB_CMDLINE_LINUX="cgroup_disable=cpuset"', False),
        ('GRUB_CMDLINE_LINUX="psi=0"', True),
    ],
)
def test_only_an_option_in_force_counts_against_an_image(image, k3sprio, text, is_named):
    assert (
        "The image boots with" in k3sprio("doctor", "--root", image({GRUB: text})).out
    ) == is_named


def test_an_option_that_only_the_running_kernel_shows_is_named(fix):
    assert fix({"/proc/cmdline": "psi=1 psi=0"}).startswith("Remove psi=0 from the boot options")


def test_a_missing_tool_comes_from_the_nodes_own_package_manager(node, k3sprio):
    node(RHEL, failing=("dmsetup",))
    assert "dnf install device-mapper\n" in k3sprio("install", "--yes", "--encrypt-swap").err


@pytest.mark.parametrize(
    ("facts", "is_found"),
    [
        ({"sudo_path": "/sbin:/bin:/usr/sbin:/usr/bin"}, False),
        ({"sudo_path": "/usr/local/bin/:/usr/bin"}, True),
        ({"failing": ("sudo",)}, True),
    ],
)
def test_a_sudo_that_will_not_find_the_command_is_pointed_out(node, k3sprio, facts, is_found):
    node(**facts)
    assert ("sudo /usr/local/bin/k3sprio selftest" in k3sprio("install", "--yes").out) != is_found
    assert ("sudo does not look in /usr/local/bin" in k3sprio("doctor").out) != is_found
