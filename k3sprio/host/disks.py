"""The node's disks, and the traffic that a cgroup has had on each."""

import os
from collections.abc import Iterable
from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, read_file


def real_disks(sys_block: str = "/sys/block") -> list[str]:
    """MAJOR:MINOR of each whole disk with hardware behind it, so not zram, loop or dm."""
    return [
        number for each in _with_hardware(sys_block) if (number := read_file(f"{each.path}/dev"))
    ]


def has_flash_card(sys_block: str = "/sys/block", paths: Iterable[str] = ()) -> bool:
    """An SD card, eMMC or USB stick, under these files or partitions.

    Where LVM or btrfs hides the disk, any may be under them. An empty card reader has no size.
    """
    disks = _with_hardware(sys_block)
    by_number = {part.read("dev"): disk for disk in disks for part in (disk, *disk.children())}
    under = [by_number.get(_device_number(path)) for path in paths]
    return any(
        (disk.name.startswith("mmcblk") or disk.read("removable") == "1")
        and disk.read("ro") != "1"
        and disk.read_int("size")
        for disk in (filter(None, under) if under and all(under) else disks)
    )


def _device_number(path: str) -> str:
    try:
        facts = Path(path).stat()
    except OSError:
        return ""
    number = facts.st_rdev or facts.st_dev
    return f"{os.major(number)}:{os.minor(number)}"


def _with_hardware(sys_block: str) -> list[Cgroup]:
    return [each for each in Cgroup(sys_block).children() if each.has("device")]


def disk_counters(cgroup: Cgroup) -> dict[str, int]:
    """From io.stat, with keys such as `8:0 bytes` and `8:0 ios`. Reads and writes are added up."""
    counters = {}
    for line in (cgroup.read("io.stat") or "").splitlines():
        disk, *words = line.split()
        fields = dict(word.split("=") for word in words if "=" in word)
        for unit in ("bytes", "ios"):
            counters[f"{disk} {unit}"] = sum(int(fields.get(way + unit, 0)) for way in "rw")
    return counters
