"""What the installer makes of the storage that it finds on a running node."""

import pytest

from tests.lab.harness.settings import REPO
from tests.lab.k3s_standin import Box

WRITEBACK = "/sys/fs/cgroup/kubepods.slice/memory.zswap.writeback"


@pytest.fixture(scope="module")
def box(any_lab):
    box = Box(any_lab).with_package()
    any_lab.put("/root/swap", (REPO / "systemd/swap").read_text(), 0o755)
    return box


def try_swap_file(box, folder):
    """The kernel's own answer."""
    before = box.lab.run(f"ls -AR {folder}"), box.swaps()
    done = box.lab.attempt(f"SWAP_FILE={folder}/new/k3sprio-swap/swapfile /root/swap try")
    assert (box.lab.run(f"ls -AR {folder}"), box.swaps()) == before
    return done


def test_btrfs_on_two_devices_gets_zram_as_the_kernel_takes_no_file(box):
    box.lab.run(
        "truncate -s 600M /a /b && a=$(losetup -f --show /a) && b=$(losetup -f --show /b) && "
        "mkfs.btrfs -q -d raid1 -m raid1 $a $b && mkdir /mirror && mount -o device=$b $a /mirror"
    )
    plan = box.report("install --dry-run --swap-dir /mirror")
    assert (plan["swap"]["file"], plan["swap"]["zram_mib"] > 0) == (None, True)
    assert "/mirror is on btrfs with raid1" in "".join(plan["warnings"])
    assert "swapon failed: Invalid argument" in try_swap_file(box, "/mirror").stderr
    box.lab.run("umount /mirror && losetup -D && rm /a /b")


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
def test_a_trial_passes_and_leaves_nothing(box, filesystem):
    box.lab.run(f"truncate -s 320M /a && mkfs.{filesystem} -q /a && mount /a /mnt")
    done = try_swap_file(box, "/mnt")
    box.lab.run("umount /mnt && rm /a")
    assert done.returncode == 0, done.stderr


def test_a_refusal_that_no_mount_shows_is_found_by_trying(box):
    box.lab.run("mkdir /sealed && chattr +i /sealed")
    done = box.k3sprio("install --yes --swap file:64Mi --swap-dir /sealed")
    assert "was tried in /sealed, and failed (Operation not permitted)" in done.stderr
    assert box.lab.attempt("test -e /var/lib/k3sprio/install.json").returncode == 1


def test_an_overlay_on_ram_is_refused(box):
    options = "lowerdir=/usr/local/lib,upperdir=/run/rw/upper,workdir=/run/rw/work"
    box.lab.run("mkdir -p /run/rw/upper /run/rw/work")
    box.lab.run(f"mount -t overlay -o {options} overlay /usr/local/lib")
    done = box.k3sprio("install --yes")
    box.lab.run("umount --lazy /usr/local/lib")
    assert "written to /usr/local/lib stays in RAM" in done.stderr


def test_a_new_swap_folder_is_made_and_removed_and_doctor_sees_its_hazards(box):
    as_found = box.files()
    box.report("install --yes --swap file:128Mi --swap-dir /srv/new/swap")
    assert sum(box.swaps().values()) == 128
    assert "/srv/new/swap/k3sprio-swap/swapfile" in box.lab.run("losetup")

    box.lab.run(f"mkdir -p /var/lib/etcd/member && echo 0 >{WRITEBACK}")
    warned = {c["name"] for c in box.report("doctor")["checks"] if c["level"] == "warn"}
    box.lab.run(f"rm -r /var/lib/etcd && echo 1 >{WRITEBACK}")
    assert {"swap-etcd", "zswap"} <= warned

    box.report("uninstall --yes")
    assert (box.files(), box.swaps()) == (as_found, {})
