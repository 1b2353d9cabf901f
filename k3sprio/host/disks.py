"""The node's disks, and the traffic that a cgroup has had on each."""

from k3sprio.host.cgroup.tree import Cgroup, read_file


def real_disks(sys_block: str = "/sys/block") -> list[str]:
    """MAJOR:MINOR of each whole disk with hardware behind it, so not zram, loop or dm."""
    return [
        number for each in _with_hardware(sys_block) if (number := read_file(f"{each.path}/dev"))
    ]


def has_flash_card(sys_block: str = "/sys/block") -> bool:
    """An SD card, eMMC or USB stick. A card reader or optical drive that is empty has no size."""
    return any(
        (disk.name.startswith("mmcblk") or disk.read("removable") == "1")
        and disk.read("ro") != "1"
        and disk.read_int("size")
        for disk in _with_hardware(sys_block)
    )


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
