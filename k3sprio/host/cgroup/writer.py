"""Every write to a cgroup file.

A restraint goes through `CgroupWriter`, which first puts the original value on record in the intent
file. Undoing one needs no record, and neither do the writes at the end of this module.
"""

import errno
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from k3sprio.files.atomic import write_atomically
from k3sprio.host.cgroup.tree import Cgroup, read_file, write_file
from k3sprio.model.quantities import MIB

log = logging.getLogger(__name__)

FREEZE = "cgroup.freeze"
SWAP_MAX = "memory.swap.max"
WEIGHT = "cpu.weight"
_RAISED_WEIGHT = "1000"  # ten times the default. More would starve the API server on one CPU.
OOM_SCORE_ADJ = "oom_score_adj"  # not a file of the cgroup's, but of each process in it
_GONE = (errno.ENOENT, errno.ENODEV, errno.ESRCH)
# A surprise in these is no new original: the reclaimer may have memory.high lowered just then.
_OURS_ALONE = (FREEZE, "memory.high")


@dataclass(frozen=True, slots=True)
class CgroupFile:
    cgroup: Cgroup
    file: str
    device: str = ""  # io.max holds a line for each

    @property
    def path(self) -> str:
        return f"{self.cgroup.path}/{self.file}"

    def read(self) -> str | None:
        if self.file == OOM_SCORE_ADJ:
            return next(filter(None, map(read_file, self._paths())), None)
        text = self.cgroup.read(self.file)
        if text is None or not self.device:
            return text
        lines = (line for line in text.splitlines() if line.startswith(f"{self.device} "))
        return next(lines, f"{self.device} rbps=max wbps=max riops=max wiops=max")

    def write(self, value: str) -> None:
        for path in self._paths():
            try:
                write_file(path, value)
            except OSError as error:
                if error.errno not in _GONE:
                    raise

    def _paths(self) -> list[str]:
        if self.file == OOM_SCORE_ADJ:
            return [f"/proc/{pid}/{self.file}" for pid in sorted(self.cgroup.pids())]
        return [self.path]


@dataclass(frozen=True, slots=True)
class Original:
    value: str
    inode: int | None


# Values are spelled as the kernel reads them back.
# None puts a file on record for someone else to write, and for the writer to restore.
Values = Mapping[CgroupFile, str | None]


class CgroupWriter:
    """Holds cgroup files at our values, and gives them back.

    systemd and the kubelet rewrite these files whenever they like. So each is read before it is
    trusted, and what they wrote becomes the value to restore.
    """

    def __init__(self, intent_file: Path) -> None:
        self.trouble = ""
        self._intent_file = intent_file
        self._originals: dict[CgroupFile, Original] = {}
        self._recorded: dict[CgroupFile, Original] = {}
        self._written: dict[CgroupFile, str] = {}

    def apply(self, wanted: Values) -> None:
        """Files that are no longer mentioned are restored, once new restraints are in force."""
        failures = [
            *self._take(wanted),
            *map(self._restore, self._originals.keys() - wanted.keys()),
            self._record(),
        ]
        trouble = next(filter(None, failures), "")
        if trouble and trouble != self.trouble:
            log.error("%s", trouble)
        self.trouble = trouble

    def original(self, file: CgroupFile) -> str | None:
        original = self._originals.get(file)
        return original.value if original else file.read()

    def holds(self, file: CgroupFile) -> bool:
        return file in self._originals

    def _take(self, wanted: Values) -> Iterator[str]:
        """Yields what goes wrong. Nothing is written that is not on record."""
        changes = {}
        for file, value in wanted.items():
            if (now := file.read()) is None:
                continue
            last, known = self._written.get(file), self._originals.get(file)
            if known and known.inode != file.cgroup.inode():  # a unit's cgroup has been made anew
                del self._originals[file]
            if file not in self._originals or (last and value is not None and now != last):
                self._learn(file, now)
            if value is not None and not value == last == now:
                changes[file] = value
        yield self._record()
        for file in sorted(changes.keys() & self._recorded.keys(), key=lambda k: k.file != FREEZE):
            if failure := try_write(file, changes[file]):
                yield failure
            else:
                self._written[file] = changes[file]

    def _restore(self, file: CgroupFile) -> str:
        """It needs no record. What somebody else has written since is left as it is."""
        found = file.read()
        overwritten = found != self._written.get(file, found) and file.file not in _OURS_ALONE
        failure = "" if overwritten else try_write(file, self._originals[file].value)
        if not failure:
            del self._originals[file]
            self._written.pop(file, None)
        return failure

    def _learn(self, file: CgroupFile, found: str) -> None:
        if file.file in _OURS_ALONE and file in self._originals:
            return
        self._originals[file] = Original("0" if file.file == FREEZE else found, file.cgroup.inode())

    def _record(self) -> str:
        if self._originals != self._recorded:
            try:
                write_intent(self._intent_file, self._originals)
            except OSError as error:
                return (
                    f"Cannot write {self._intent_file}: {error.strerror}. "
                    "No more batch work is paused or throttled until that works."
                )
            self._recorded = dict(self._originals)
        return ""


def write_intent(path: Path, originals: Mapping[CgroupFile, Original]) -> None:
    rows = [
        {
            "cgroup": file.cgroup.path,
            "file": file.file,
            "device": file.device,
            "original": original.value,
            "inode": original.inode,
        }
        for file, original in originals.items()
    ]
    write_atomically(path, json.dumps({"version": 1, "knobs": rows}).encode())


def read_intent(path: Path) -> dict[CgroupFile, Original]:
    return {
        CgroupFile(Cgroup(r["cgroup"]), r["file"], r["device"]): Original(r["original"], r["inode"])
        for r in json.loads(path.read_bytes())["knobs"]
    }


def try_write(file: CgroupFile, value: str) -> str:
    """What went wrong, if anything."""
    try:
        file.write(value)
    except OSError as error:
        return f"Cannot write {file.path}: {error.strerror}."
    return ""


def thaw(cgroup: Cgroup) -> None:
    """It takes no lock, and waits for nothing."""
    try_write(CgroupFile(cgroup, FREEZE), "0")


def set_swap_limit(cgroup: Cgroup, limit: str) -> None:
    """Not on record, since a container's swap limit must outlive the service."""
    with suppress(OSError):
        cgroup.write(SWAP_MAX, limit)


class OwnWeight:
    """The CPU weight of the service's cgroup. Not on record, since it ends with the service."""

    def __init__(self, cgroup: Cgroup) -> None:
        self._file = CgroupFile(cgroup, WEIGHT)
        self._usual: str | None = None

    def set_raised(self, raised: bool) -> None:
        if raised:
            self._usual = self._file.read()
        if self._usual:  # without the CPU controller, a thread's own niceness does the job
            try_write(self._file, _RAISED_WEIGHT if raised else self._usual)


def reclaim(cgroup: Cgroup, size_bytes: int, *, anon_first: bool) -> bool:
    """It blocks. False if the kernel refuses, or frees less than was asked for."""
    option = " swappiness=200" if anon_first else ""  # page cache is as good as free already
    try:
        cgroup.write("memory.reclaim", f"{size_bytes}{option}")
    except OSError:
        return False
    return True


def reclaim_through_memory_high(cgroup: Cgroup, target_bytes: int) -> None:
    """For kernels without memory.reclaim. The service has memory.high on record beforehand."""
    if high := cgroup.read("memory.high"):
        lowered = str(target_bytes // MIB * MIB)
        with suppress(OSError):
            cgroup.write("memory.high", lowered)
            if cgroup.read("memory.high") == lowered:  # unless the loop has set it since
                cgroup.write("memory.high", high)
