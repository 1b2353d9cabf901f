"""What /proc says about the node: memory, swap, CPU time, pressure and mounts.

Not psutil: it lists no swap areas and no pressure, and has one global path for /proc, whereas an
image under --root has its own.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from k3sprio.host.cgroup.tree import number_after, read_file
from k3sprio.model.quantities import KIB
from k3sprio.model.snapshots import Pressure

PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")  # 16 KiB on a Raspberry Pi 5
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True, slots=True)
class SwapArea:
    path: Path
    size_bytes: int | None  # None in an image whose files do not tell
    used_bytes: int = 0
    priority: int = 0

    @property
    def is_zram(self) -> bool:
        """Seen from another mount namespace, the path has no /dev."""
        return bool(re.fullmatch(r"(/dev)?/zram\d+( \(deleted\))?", str(self.path)))


class Mount(NamedTuple):
    point: Path
    filesystem: str
    source: str
    number: str = ""  # MAJOR:MINOR
    options: tuple[str, ...] = ()  # the mount's and the filesystem's


@dataclass(frozen=True, slots=True)
class Procfs:
    """A file that is missing or unreadable is ordinary: kernels differ, and processes exit."""

    path: str = "/proc"
    read_file: Callable[[str], str | None] = read_file

    def read(self, name: str) -> str | None:
        return self.read_file(f"{self.path}/{name}")

    def memory_bytes(self, field: str) -> int | None:
        """A field of meminfo, such as MemAvailable."""
        match = re.search(rf"^{field}:\s*(\d+)", self.read("meminfo") or "", re.MULTILINE)
        return int(match[1]) * KIB if match else None

    def available_bytes(self) -> int:
        """The memory that work could have without swapping."""
        return (self.memory_bytes("MemAvailable") or 0) + self.zfs_cache_bytes()[1]

    def zfs_cache_bytes(self) -> tuple[int, int]:
        """What the ARC keeps, and what it gives back on demand. MemAvailable leaves both out."""
        rows = table_rows(self.read("spl/kstat/zfs/arcstats"))
        stats = {row[0]: int(row[2]) for row in rows if row[0] in ("size", "c_min")}
        size_bytes, least_bytes = stats.get("size", 0), stats.get("c_min", 0)
        return min(size_bytes, least_bytes), max(0, size_bytes - least_bytes)

    def vmstat(self, *counters: str) -> list[int]:
        text = self.read("vmstat")
        return [number_after(f"{counter} ", text) for counter in counters]

    def cpu_count_and_idle_s(self) -> tuple[int, float]:
        """Idle time is exact, whereas busy time is sampled."""
        text = self.read("stat") or ""
        return text.count("\ncpu"), sum(map(int, text.split(None, 6)[4:6])) / _TICKS_PER_S

    def run_queue_wait_s(self, thread_id: int) -> float:
        return int((self.read(f"{thread_id}/schedstat") or "0 0").split()[1]) / 1e9

    def pressure(self, average: str = "avg10") -> Pressure | None:
        """None without PSI. With psi=0 the files are there, and the read is what fails."""
        if (memory := self.read("pressure/memory")) is None:
            return None
        cpu, io = self.read("pressure/cpu") or "", self.read("pressure/io") or ""
        lines = ((cpu, "some"), (memory, "some"), (memory, "full"), (io, "some"))
        return Pressure(*(pressure_field(text, line, average) for text, line in lines))

    def swap_areas(self) -> list[SwapArea] | None:
        if (text := self.read("swaps")) is None:
            return None
        return [
            SwapArea(Path(row[0]), int(row[2]) * KIB, int(row[3]) * KIB, int(row[4]))
            for row in table_rows(text)
            if row[2].isdigit()
        ]

    def mounts(self) -> Iterator[Mount]:
        for row in table_rows(self.read("self/mountinfo")):
            filesystem, source, *more_options = row[row.index("-") + 1 :]
            options = tuple(",".join([row[5], *more_options]).split(","))
            yield Mount(Path(row[4]), filesystem, source, row[2], options)


def mount_holding(mounts: Iterable[Mount], path: Path) -> Mount:
    """The last one that was mounted at the nearest folder above. The path has no links."""
    above = [Mount(Path("/"), "auto", ""), *(m for m in mounts if path.is_relative_to(m.point))]
    return sorted(above, key=lambda mount: len(mount.point.parts))[-1]


def pressure_field(text: str, line: str, field: str) -> float:
    """From a PSI file, the node's or a cgroup's. The line is `some` or `full`."""
    match = re.search(rf"^{line} .*?{field}=([\d.]+)", text, re.MULTILINE)
    return float(match[1]) if match else 0.0


def table_rows(text: str | None) -> Iterator[list[str]]:
    """Of a table in the format of fstab, which writes a space in a name as an octal escape."""
    for line in (text or "").splitlines():
        if len(words := line.split()) >= 3 and not words[0].startswith("#"):
            yield [re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), w) for w in words]
