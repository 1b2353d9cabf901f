"""The node's disks, what rests on them, and the traffic that a cgroup has had on each."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from k3sprio.host.cgroup.tree import Cgroup, read_file
from k3sprio.host.procfs import Procfs, mount_holding

_ENCRYPTING = re.compile(r"CRYPT-(?!VERITY|INTEGRITY)")  # a device-mapper UUID
_MOST_LAYERS = 16  # a loop device can be mounted over its own file


class Disk(NamedTuple):
    name: str  # empty where it cannot be told
    is_encrypted: bool  # on the way to it


def real_disks(sys_block: str = "/sys/block") -> list[str]:
    """MAJOR:MINOR of each whole disk with hardware behind it, so not zram, loop or dm."""
    return [
        number for each in _with_hardware(sys_block) if (number := read_file(f"{each.path}/dev"))
    ]


def has_flash_card(sys_block: str = "/sys/block", paths: Iterable[str] = ()) -> bool:
    """An SD card, eMMC or USB stick, under these files or partitions.

    Where the disk cannot be told, any may be under them. An empty card reader has no size.
    """
    disks, top = _with_hardware(sys_block), sys_block.removesuffix("/sys/block")
    by_name = {disk.name: disk for disk in disks}
    under = [by_name.get(disk.name) for path in paths for disk in disks_under(Path(path), top)]
    return any(
        (disk.name.startswith("mmcblk") or disk.read("removable") == "1")
        and disk.read("ro") != "1"
        and disk.read_int("size")
        for disk in (filter(None, under) if under and all(under) else disks)
    )


def disks_under(path: Path, top: str = "") -> list[Disk]:
    """Where the writes to a file or device end up. The node's files are under `top`."""

    def follow(name: str, is_encrypted: bool, depth: int) -> Iterator[Disk]:
        device = Path(f"{top}/sys/class/block/{name}")
        is_encrypted |= bool(_ENCRYPTING.match(read_file(f"{device}/dm/uuid") or ""))
        below = [slave.name for slave in device.glob("slaves/*")]
        if (device / "partition").exists():
            below.append(device.resolve().parent.name)
        backing = read_file(f"{device}/loop/backing_file") or read_file(f"{device}/backing_dev")
        if backing and backing != "none":
            below += _devices_of(Path(backing), top)
        if below and depth < _MOST_LAYERS:
            for each in below:
                yield from follow(each, is_encrypted, depth + 1)
        elif not name.startswith("zram"):
            yield Disk(name, is_encrypted)

    return [disk for name in _devices_of(path, top) for disk in follow(name, False, 0)]


def _devices_of(path: Path, top: str) -> list[str]:
    """A device's own name, or else those of the filesystem that holds the path."""
    if path.is_relative_to("/dev"):
        return [Path(f"{top}{path}").resolve().name]
    mount = mount_holding(Procfs(f"{top}/proc").mounts(), path)
    if mount.number and (numbered := Path(f"{top}/sys/dev/block/{mount.number}")).is_symlink():
        return [numbered.resolve().name]
    if not mount.source.startswith("/dev/"):
        return [""]
    name = Path(f"{top}{mount.source}").resolve().name  # btrfs has no number, and may have more
    pools = (member.parent for member in Path(f"{top}/sys/fs/btrfs").glob(f"*/devices/{name}"))
    return [member.name for pool in pools for member in pool.iterdir()] or [name]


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
