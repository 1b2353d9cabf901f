"""Other disks and another kernel set-up."""

import pytest

from tests.lab.harness.settings import REPO, Variant
from tests.lab.k3s_standin import Box

DISK = "/mnt/my disk"
# systemd 256 and later heed the first only with the second.
CGROUP_V1 = "systemd.unified_cgroup_hierarchy=0 SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1"


@pytest.fixture(scope="module")
def box(any_lab):
    # Debian 13's kernel has no memory controller for cgroup v1, so the kubelet cannot start.
    box = Box(any_lab, Variant(kernel_args=CGROUP_V1), wait_for_node=False).with_package()
    any_lab.run("systemctl stop kubelet")
    any_lab.put("/root/swap", (REPO / "systemd/swap").read_text(), 0o755)
    return box


def test_cgroup_v1_is_refused_with_the_boot_option(box):
    as_found = box.files()
    done = box.k3sprio("install --yes")
    assert done.returncode == 1
    assert "Remove systemd.unified_cgroup_hierarchy=0" in done.stderr
    assert box.files() == as_found


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
def test_a_swap_file_on(box, filesystem):
    lab = box.lab
    lab.run(f"truncate -s 600M /disk && mkfs.{filesystem} -q /disk")
    lab.run(f"mkdir -p '{DISK}' && mount /disk '{DISK}'")
    script = f"SWAP_FILE='{DISK}/k3sprio-swap/swapfile' /root/swap"

    assert "No room for 580 MiB" in lab.attempt(f"FILE_MIB=2320 {script} start").stderr
    lab.run(f"FILE_MIB=128 {script} start && FILE_MIB=128 {script} start")
    assert list(box.swaps().values()) == [32] * 4
    if filesystem == "btrfs":
        lab.run(f"cd '{DISK}' && btrfs subvolume snapshot . shot && btrfs subvolume delete shot")
    lab.run(f"{script} remove && {script} remove")

    assert box.swaps() == {}
    assert "k3sprio" not in lab.run(f"ls '{DISK}'")
    lab.run(f"umount '{DISK}' && rm /disk")
