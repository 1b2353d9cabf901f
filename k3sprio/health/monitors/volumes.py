"""Which disks are pods' volumes, whose errors say nothing about the node's own.

The running node knows best. The log answers for a disk that is gone, and in a replay.
"""

import math
import re
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from k3sprio.health.config.builtin import DISK
from k3sprio.host.procfs import Procfs

_NAMED = re.compile(rf"(?:\(|\[|dev |device |nvme |^)({DISK}|dm-\d+|md\d+)")
_NO_HARDWARE = re.compile(r"(?:loop|nbd|rbd|drbd|ublkb)\d")
_KUBELET_MOUNT = re.compile(r"/(?:pods/[^/]+/volume|plugins/kubernetes\.io/)")
_SURVEY_EVERY_S = 1.0

# A SCSI host says what it is. If that line is lost, Longhorn's target still gives its vendor.
_SCSI_HOST = re.compile(r"scsi (?:host(\d+): (.*iSCSI)?|(\d+):[\d:]+ Direct-Access +(IET) )")
_SCSI_DISK = re.compile(r"sd (\d+):[\d:]+ \[(sd[a-z]+)\]")
_NVME = re.compile(r"nvme (nvme\d+): (?:(new ctrl: NQN)|pci function)")


class Volumes:
    def __init__(self, root: Path | None = None) -> None:
        """Without a `root`, the log is another node's."""
        self._root = root
        self._surveyed: dict[str, bool] = {}
        self._surveyed_s = -math.inf
        self._logged: dict[str, bool] = {}  # disks, and SCSI hosts by their numbers

    def learn(self, line: str) -> None:
        """From every line of the kernel's, in order, since names are used again."""
        if line.startswith("Linux version "):
            self._logged.clear()
        elif host := _SCSI_HOST.match(line):
            self._logged[host[1] or host[3]] = bool(host[2] or host[4])
        elif disk := _SCSI_DISK.match(line):
            self._logged[disk[2]] = self._logged.get(disk[1], False)
        elif controller := _NVME.match(line):
            self._logged[controller[1]] = bool(controller[2])
        if self._root and time.monotonic() > self._surveyed_s + _SURVEY_EVERY_S and _disk_in(line):
            self._refresh()  # while the disk is there to be asked about

    def is_named_in(self, line: str) -> bool:
        self._refresh()
        return self._is_volume(_disk_in(line))

    def _refresh(self) -> None:
        if self._root:
            self._surveyed_s = time.monotonic()
            with suppress(OSError):  # a device went meanwhile
                self._surveyed |= self._survey(self._root)

    def _is_volume(self, disk: str) -> bool:
        return self._surveyed.get(disk, self._logged.get(disk, False))

    def _survey(self, root: Path) -> dict[str, bool]:
        devices = {_disk_in(each.name) or each.name: each for each in root.glob("sys/block/*")}
        mounts = defaultdict(list)
        for point, _, source, number, _ in Procfs(str(root / "proc")).mounts():
            by_number = root / "sys/dev/block" / number  # btrfs has none
            name = (by_number if by_number.exists() else root / source.lstrip("/")).resolve().name
            mounts[_disk_in(name) or name].append(str(point))

        def parts(disk: str) -> list[str]:
            slaves = devices[disk].glob("slaves/*") if disk in devices else ()
            return [_disk_in(slave.name) or slave.name for slave in slaves]

        def stack(disk: str) -> Iterator[str]:
            yield disk
            for part in parts(disk):
                yield from stack(part)

        # A node may boot from the network.
        system = {part for disk, points in mounts.items() if "/" in points for part in stack(disk)}

        def is_volume(disk: str) -> bool:
            if disk in system:
                return False
            if disk not in devices:
                return self._is_volume(disk)
            if mounts.get(disk) and all(map(_KUBELET_MOUNT.search, mounts[disk])):
                return True
            if below := parts(disk):
                return all(map(is_volume, below))
            return _is_remote(devices[disk])

        return {disk: is_volume(disk) for disk in devices}


def _disk_in(text: str) -> str:
    return named[1] if (named := _NAMED.search(text)) else ""


def _is_remote(device: Path) -> bool:
    """Reached over iSCSI or NVMe over fabrics, or served by a file or a program."""
    transports = [*device.glob("device/transport"), *device.glob("device/nvme*/transport")]
    return bool(
        _NO_HARDWARE.match(device.name)
        or re.search(r"/host\d+/session\d+/", str(device.resolve()))
        or any(each.read_text().strip() != "pcie" for each in transports)
    )
