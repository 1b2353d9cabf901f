"""Which swap each kind of node gets."""

from pathlib import Path

import pytest

from k3sprio.model.quantities import GIB
from tests.fast.setup.nodes import CONFIG, KUBELET_DIR, KUBELET_HEAD, SWAPS_HEAD

PLAIN = "--no-encrypt-swap"
NO_ZSWAP = {"/sys/module/zswap/parameters/enabled": None}
SD_CARD = {
    "/proc/self/mountinfo": "25 1 179:2 / / rw - ext4 /dev/root rw\n"
    "26 25 259:1 / /mnt/fast\\040disk rw - xfs /dev/nvme0n1p1 rw\n",
    "/sys/dev/block/179:2": Path("../../class/block/mmcblk0p2"),
    "/sys/class/block/mmcblk0p2/partition": "2",
    "/sys/class/block/mmcblk0/device/type": "SD",
    "/sys/block/mmcblk0/device/name": "card",
    "/sys/block/mmcblk0/size": "62333952",
    "/mnt/fast disk/.keep": "",
}


def swaps(*rows):
    return {"/proc/swaps": SWAPS_HEAD + "".join(f"{n} file {mib << 10} 0 -2\n" for n, mib in rows)}


@pytest.mark.parametrize(
    ("files", "flags", "file_mib", "zram_mib", "zswap_percent"),
    [
        ({}, [], 8192, 0, 10),
        (NO_ZSWAP, [], 4096, 512, 0),
        (swaps(("/swap.img", 2048)), [PLAIN], 0, 0, 0),
        (swaps(("/var/swap", 512)), [PLAIN], 7680, 0, 10),
        (swaps(("/dev/zram0", 4096)), [], 4096, 0, 0),
        (swaps(("/dev/zram0", 1024)), ["--swap", "zram"], 0, 0, 0),
        (swaps(("/swap.img", 100)), ["--swap", "existing", PLAIN], 0, 0, 0),
        (swaps(("/swap.img", 8192)), [], 8192, 0, 10),
        ({}, ["--swap", "zram"], 0, 1024, 0),
        ({}, ["--swap", "File:8 GiB"], 8192, 0, 10),
        ({}, ["--swap", "none"], 0, 0, 0),
        (SD_CARD, [], 0, 1024, 0),
        (SD_CARD, ["--swap", "file:1Gi"], 1024, 0, 10),
        (SD_CARD, ["--swap-dir", "/mnt/fast disk"], 4096, 0, 10),
        (SD_CARD | {"/sys/class/block/mmcblk0/device/type": "MMC"}, [], 4096, 0, 10),
        ({"/proc/self/mountinfo": "25 1 0:30 / / rw - zfs tank rw"}, [], 0, 1024, 0),
    ],
)
def test_layout(node, k3sprio, files, flags, file_mib, zram_mib, zswap_percent):
    node(files)
    swap = k3sprio("install", "--dry-run", "--json", *flags).json["swap"]
    assert (swap["file_mib"], swap["zram_mib"], swap["zswap_percent"]) == (
        file_mib,
        zram_mib,
        zswap_percent,
    )


def test_an_sd_card_is_told_how_to_opt_in(node, k3sprio):
    node(SD_CARD)
    assert "opt in with --swap file:SIZE" in k3sprio("install", "--dry-run").out


def test_a_tight_disk_gets_a_smaller_file(node, k3sprio):
    node(free_bytes=21 * GIB)
    assert k3sprio("install", "--dry-run", "--json").json["swap"]["file_mib"] == 1024


@pytest.mark.parametrize("flags", [[], ["--swap", "file:3Gi"]])
def test_a_full_disk_is_refused(node, k3sprio, flags):
    node(free_bytes=12 * GIB)
    assert "Not enough disk space" in k3sprio("install", "--yes", *flags).err


@pytest.mark.parametrize(
    "files",
    [{"/boot/firmware/cmdline.txt": "quiet"}, {"/etc/fstab": "# swap\nUUID=1 none swap sw 0 0"}],
)
def test_an_image_for_a_pi_or_with_swap_of_its_own_gets_no_file(image, k3sprio, files):
    flags = "--k3s-version", "1.34", "--dry-run", "--json", PLAIN
    assert k3sprio("install", "--root", image(files), *flags).json["swap"]["file"] is None


@pytest.mark.parametrize(
    ("files", "flags", "room"),
    [
        ({}, [], "4.0Gi"),
        ({CONFIG: "kubelet-arg: image-gc-high-threshold=82"}, [], "1.0Gi"),
        ({f"{KUBELET_DIR}/a.conf": f"{KUBELET_HEAD}imageGCHighThresholdPercent: 83"}, [], "2.0Gi"),
        ({CONFIG: "kubelet-arg: image-gc-high-threshold=100"}, [], "10.0Gi"),
        (SD_CARD, ["--swap-dir", "/mnt/fast disk"], "10.0Gi"),
        (
            SD_CARD | {CONFIG: "data-dir: /mnt/fast disk/k3s"},
            ["--swap-dir", "/mnt/fast disk"],
            "4.0Gi",
        ),
    ],
)
def test_a_file_stays_short_of_image_collection_on_the_images_disk(
    node, k3sprio, files, flags, room
):
    node(files, free_bytes=20 * GIB)  # of 100
    said = k3sprio("install", "--yes", "--swap", "file:11Gi", *flags).err
    assert f"has room for {room} of swap" in said
    assert ("deletes unused images" in said) == (room != "10.0Gi")


def test_a_lower_threshold_holds_for_auto_and_for_a_file_made_at_boot(node, k3sprio):
    world = node({CONFIG: "kubelet-arg: image-gc-high-threshold=70"}, free_bytes=36 * GIB)
    assert k3sprio("install", "--yes", "--json").json["swap"]["file_mib"] == 1024
    assert "FREE_PERCENT=31\n" in next(world.root.rglob("10-layout.conf")).read_text()


@pytest.mark.parametrize(
    ("files", "low_percent", "free_percent"),
    [
        ({}, 9, 16),
        ({CONFIG: "kubelet-arg: eviction-hard=nodefs.available<20%"}, 24, 25),
        ({CONFIG: "kubelet-arg: eviction-soft=imagefs.available<30Gi"}, 34, 35),
        ({CONFIG: "kubelet-arg: eviction-hard=nodefs.available<100%"}, 0, 16),
    ],
)
def test_swap_stays_clear_of_the_kubelets_disk_eviction(
    node, k3sprio, files, low_percent, free_percent
):
    world = node(files)
    assert k3sprio("install", "--yes").code == 0
    said = "".join(path.read_text() for path in world.root.rglob("10-layout.conf"))
    assert f"FREE_PERCENT={free_percent}\n" in said
    assert (f"LOW_PERCENT={low_percent}\n" in said) == ("Wants=" in said) == bool(low_percent)
