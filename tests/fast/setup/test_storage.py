"""What is under swap and its folder: ZFS, btrfs, the network, etcd's disk."""

from pathlib import Path

import pytest

from k3sprio.model.quantities import GIB
from tests.fast.setup.nodes import CONFIG, RUNNING, SWAPS_HEAD, contents

MOUNTINFO, BLOCK = "/proc/self/mountinfo", "/sys/class/block"
ON_ZFS = {MOUNTINFO: "25 1 0:23 / / rw - zfs rpool/ROOT rw\n"}
ON_BTRFS = {MOUNTINFO: "25 1 0:30 /@ / rw - btrfs /dev/sda2 rw\n"}
SECOND_DISK = {MOUNTINFO: f"{RUNNING[MOUNTINFO]}26 25 259:1 / /mnt rw - xfs /dev/nvme0n1p1 rw\n"}
ETCD = {CONFIG: "cluster-init: true"}


def swap_on(name):
    return {"/proc/swaps": f"{SWAPS_HEAD}{name} partition 8388608 0 -2\n"}


def btrfs(uuid, profile, *devices):
    folder = f"/sys/fs/btrfs/{uuid}"
    files = {f"{folder}/devices/{device}/size": "1" for device in devices}
    return files | {f"{folder}/allocation/data/{profile}/total_bytes": "1"}


@pytest.fixture
def planned(k3sprio):
    """The swap file's size, and all the warnings."""

    def ask(*flags):
        done = k3sprio("install", "--dry-run", "--json", *flags).json
        return done["swap"]["file_mib"], " ".join(done["warnings"])

    return ask


@pytest.mark.parametrize(
    ("files", "kind"),
    [
        (swap_on("/dev/zd0"), "ZFS"),
        (swap_on("/dev/zd16p1"), "ZFS"),
        (swap_on("/dev/dm-0") | {f"{BLOCK}/dm-0/slaves/zd0": ""}, "ZFS"),
        (swap_on("/dev/loop0") | ON_ZFS | {f"{BLOCK}/loop0/loop/backing_file": "/s"}, "ZFS"),
        (swap_on("/dev/nbd0"), "network storage"),
        (
            swap_on("/dev/sdb1") | {f"{BLOCK}/sdb": Path("/sys/devices/host3/session1/block/sdb")},
            "network storage",
        ),
    ],
)
def test_swap_that_can_hang_the_node_is_warned_of_and_not_relied_on(node, k3sprio, files, kind):
    node(files)
    for done in (k3sprio("doctor"), k3sprio("install", "--dry-run")):
        assert f"is on {kind}, which is known to hang" in done.out
    refused = k3sprio("install", "--yes", "--swap", "existing", "--no-encrypt-swap")
    assert "no swap to rely on" in refused.err


@pytest.mark.parametrize("source", ["/dev/zvol/rpool/swap", 'UUID="ab"'])
def test_an_image_with_a_zfs_volume_in_fstab_is_warned(image, k3sprio, source):
    fstab = f"{source} none swap discard 0 0"
    root = image({"/etc/fstab": fstab, "/dev/disk/by-uuid/ab": Path("../../zd0")})
    assert "is on ZFS" in k3sprio("doctor", "--root", root).out


def test_a_partition_beside_zfs_is_fine_but_no_file_is_advised_there(node, k3sprio, planned):
    node(ON_ZFS | swap_on("/dev/sda3"))
    assert planned("--no-encrypt-swap") == (0, "")
    k3sprio("install", "--yes", "--no-encrypt-swap")
    assert "--encrypt-swap --swap-dir DIR" in k3sprio("doctor").out


@pytest.mark.parametrize(("least_gib", "level"), [(0.5, "pass"), (2, "warn")])
def test_the_zfs_cache_is_named(node, k3sprio, least_gib, level):
    node({"/proc/spl/kstat/zfs/arcstats": f"c_min 4 {int(least_gib * GIB)}\nsize 4 {3 * GIB}"})
    (check,) = (c for c in k3sprio("doctor", "--json").json["checks"] if c["name"] == "zfs")
    assert (check["level"], "holds 3.0Gi" in check["message"]) == (level, True)


@pytest.mark.parametrize(
    ("files", "obstacle"),
    [
        (btrfs("a", "raid1", "sda2", "sdb2"), "btrfs with raid1"),
        (btrfs("a", "dup", "sda2"), "btrfs with dup"),
        (btrfs("a", "single", "sda2", "sdb2"), "btrfs with 2 devices"),
        (btrfs("a", "single", "sda2"), ""),
        (btrfs("a", "raid1", "sdb", "sdc") | btrfs("b", "single", "sda2"), ""),
    ],
)
def test_btrfs_holds_a_file_only_on_one_device_and_unmirrored(node, planned, files, obstacle):
    node(ON_BTRFS | files)
    assert "btrfs" in planned()[1]  # no encrypted file goes there
    file_mib, warnings = planned("--no-encrypt-swap")
    assert (file_mib, obstacle in warnings) == (0 if obstacle else 8192, True)
    assert ("--swap-dir" in warnings) == bool(obstacle)


def test_a_file_that_fails_its_trial_is_not_planned(node, k3sprio, planned):
    world = node(failing=("try",))
    file_mib, warnings = planned()
    assert (file_mib, "tried in /var/lib, and failed (as arranged)" in warnings) == (0, True)
    assert "--swap-dir" in k3sprio("install", "--yes", "--swap", "file:1Gi").err
    assert world.log == []


def test_a_new_folder_is_accepted_and_goes_with_the_uninstall(node, k3sprio):
    world = node()
    as_found = contents(world.root)
    assert k3sprio("install", "--yes", "--swap-dir", "/srv/new/swap").code == 0
    world.path("/srv/new/swap").mkdir(parents=True)  # as the real script does
    assert k3sprio("uninstall", "--yes").code == 0
    assert contents(world.root) == as_found


@pytest.mark.parametrize(
    ("files", "flags", "is_shared"),
    [
        (ETCD, [], True),
        ({"/var/lib/rancher/k3s/server/db/etcd/member/wal": ""}, [], True),
        ({"/var/lib/rancher/k3s/server/db/etcd/name": ""}, [], False),
        (ETCD | swap_on("/dev/sda3"), [], True),
        (ETCD | swap_on("/dev/dm-1") | {f"{BLOCK}/dm-1/slaves/sda5": ""}, [], True),
        (ETCD | swap_on("/dev/sdb1"), ["--no-encrypt-swap"], False),
        (ETCD | SECOND_DISK, ["--swap-dir", "/mnt", "--no-encrypt-swap"], False),
        (ETCD, ["--swap", "zram"], False),
    ],
)
def test_swap_on_the_disk_of_etcd_is_warned_of(node, k3sprio, files, flags, is_shared):
    node(files)
    for done in (k3sprio("install", "--yes", *flags), k3sprio("doctor")):
        assert ("shares a disk with etcd" in done.out) == is_shared


@pytest.mark.parametrize(
    "cgroup", ["", "kubepods.slice", "kubepods.slice/kubepods-burstable.slice", "kubepods"]
)
@pytest.mark.parametrize("enabled", ["Y", "N"])
def test_zswap_is_not_turned_on_where_it_would_keep_pods_from_disk(node, k3sprio, cgroup, enabled):
    files = {f"/sys/fs/cgroup/{cgroup}/memory.zswap.writeback": "0"}
    node(files | {"/sys/module/zswap/parameters/enabled": enabled})
    assert k3sprio("install", "--dry-run", "--json").json["swap"]["zswap_percent"] == 0
    assert (f"is 0 in the cgroup /{cgroup}," in k3sprio("doctor").out) == (enabled == "Y")


def test_writeback_that_is_off_beside_the_pods_does_not_matter(node, k3sprio):
    node({"/sys/fs/cgroup/system.slice/memory.zswap.writeback": "0"})
    assert k3sprio("install", "--dry-run", "--json").json["swap"]["zswap_percent"] == 10
