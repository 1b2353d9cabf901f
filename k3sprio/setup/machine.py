"""The gateway to the node's files and commands, so that a directory can stand in for the node."""

import os
import re
import signal
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from k3sprio.control.client import Client
from k3sprio.files.text import decode, read_text
from k3sprio.host.cgroup.release import release_restraints
from k3sprio.host.cgroup.tree import ROOT, Cgroup
from k3sprio.host.commands import run_command
from k3sprio.host.procfs import Procfs
from k3sprio.host.systemd import Systemctl
from k3sprio.kube.client import Api
from k3sprio.model.errors import Fault, InputError, K3sprioError
from k3sprio.model.quantities import KIB

MAX_FILE_BYTES = 256 * KIB
TOP = Path("/")
CGROUPS = Path(ROOT.path)
_MAX_LINKS = 40
_KERNEL_FOLDERS = ("proc", "run", "sys")
_NOWHERE = f"{os.devnull}/nothing"


@dataclass(frozen=True)
class Machine:
    """Paths are given as the node sees them. Only a live machine runs commands."""

    root: Path = TOP
    live: bool = True
    # Texts to read in place of what is on disk, to see what a change would do. None hides a file.
    imagined: Mapping[Path, str | None] = field(default_factory=dict)

    @classmethod
    def at(cls, root: Path | None) -> "Machine":
        return cls() if root is None else cls(root.resolve(), live=False)

    def resolve(self, path: Path | str) -> Path:
        """Follow links as the node would, so that an absolute one never leads out of the root."""
        # On text and not on Paths, which are too slow for the thousands of calls that a scan makes.
        done, rest, links = "", str(path).split("/"), 0
        while rest:
            if (part := rest.pop(0)) in ("", "."):
                continue
            step = done.rpartition("/")[0] if part == ".." else f"{done}/{part}"
            try:
                target = os.readlink(self._under_root(step))  # noqa: PTH115
            except (OSError, ValueError):
                done = step
                continue
            if (links := links + 1) > _MAX_LINKS:
                raise InputError(Fault(str(path), "is a loop of symbolic links", "Remove it."))
            done = "" if target.startswith("/") else done
            rest[:0] = target.split("/")
        return Path(done or "/")

    def locate(self, path: Path | str, *, follow: bool = True) -> Path:
        """Where this process finds the file."""
        real = self.resolve(path) if follow else self.resolve(Path(path).parent) / Path(path).name
        return Path(self._under_root(str(real)))

    def _under_root(self, path: str) -> str:
        top = path[1:].partition("/")[0]
        if not self.live and top in _KERNEL_FOLDERS and os.path.ismount(self.root / top):
            return _NOWHERE  # mounted for a chroot, they describe the builder and not the image
        return f"{self.root}{path}".replace("//", "/", 1)

    def exists(self, path: Path | str) -> bool:
        return os.access(self.locate(path), os.F_OK)

    def read(self, path: Path) -> str | None:
        """A file of settings, or None if there is none. One that cannot be read is an error."""
        if path in self.imagined:
            return self.imagined[path]
        try:
            self.locate(path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return None
        except OSError:
            pass  # reading it gives the message
        return read_text(self.locate(path), MAX_FILE_BYTES)

    def read_if_possible(self, path: Path) -> str:
        """Another program's regular file. Only root reads some, and no check should end on that."""
        with suppress(InputError):
            return ((path in self.imagined or self.head(path, 1)) and self.read(path)) or ""
        return ""

    def peek(self, path: Path | str) -> str | None:
        """What the kernel says in a file, or None if it will not say."""
        try:
            return decode(self.locate(path).read_bytes()).strip()
        except OSError:
            return None

    def head(self, path: Path | str, size_bytes: int) -> bytes:
        """The start of a regular file. Anything else has none, so a pipe cannot hold this up."""
        try:
            if not (file := self.locate(path)).is_file():
                return b""
            with file.open("rb") as opened:
                return opened.read(size_bytes)
        except (OSError, ValueError, InputError):
            return b""

    @property
    def cgroups(self) -> Cgroup:
        return Cgroup(str(self.locate(CGROUPS)))

    @property
    def container(self) -> str:
        """The kind of container that the node is, such as lxc. Empty if it has its own kernel."""
        variable = re.search(r"(?:^|\0)container=([\w-]+)", self.peek("/proc/1/environ") or "")
        if named := self.peek("/run/systemd/container") or (variable and variable[1]):
            return named
        mounts = {str(mount.point): mount.filesystem for mount in self.procfs.mounts()}
        if mounts and self.exists("/.dockerenv"):  # an image that Docker built has the file too
            return "docker"
        return "lxc" if "fuse.lxcfs" in map(mounts.get, ("/proc/swaps", "/proc/meminfo")) else ""

    @property
    def procfs(self) -> Procfs:
        return Procfs(read_file=self.peek)

    def children(self, folder: Path | str) -> list[Path]:
        """In byte order of their names."""
        folder = Path(folder)
        try:
            found = {folder / child.name for child in self.locate(folder).iterdir()}
        except (FileNotFoundError, NotADirectoryError):
            found = set()
        except OSError as error:
            message = f"cannot be read: {error.strerror}"
            raise InputError(Fault(str(folder), message, "Run as root.")) from None
        found |= {path for path in self.imagined if path.parent == folder}
        shown = (path for path in found if self.imagined.get(path, "") is not None)
        return sorted(shown, key=lambda path: os.fsencode(path.name))

    def disk_space(self, path: Path) -> tuple[int, int]:
        """The total and the free bytes where this path is, or would be."""
        usage = psutil.disk_usage(str(self.nearest(path)))
        return usage.total, usage.free

    def is_read_only(self, path: Path) -> bool:
        """Of the filesystem where this path is, or would be."""
        return bool(os.statvfs(self.nearest(path)).f_flag & os.ST_RDONLY)

    def nearest(self, path: Path) -> Path:
        """Where this process finds the path, or else the last part of it that exists."""
        path = self.resolve(path)
        return self.locate(next(step for step in (path, *path.parents) if self.exists(step)))

    @property
    def privileged(self) -> bool:
        return os.geteuid() == 0

    def run(self, *command: str, **options: Any) -> str:
        assert self.live
        return run_command(*command, **options)

    def succeeds(self, *command: str) -> bool:
        try:
            self.run(*command)
        except K3sprioError:
            return False
        return True

    @property
    def systemctl(self) -> Systemctl:
        return Systemctl(self.run)

    def unit_state(self, unit: str) -> dict[str, str]:
        return self.systemctl.show(unit, "ActiveState", "InvocationID")

    def is_active(self, unit: str) -> bool:
        return self.unit_state(unit).get("ActiveState") == "active"

    def api(self, kubeconfig: Path) -> Api:
        assert self.live
        return Api(kubeconfig)

    def service(self) -> Client:
        assert self.live
        return Client()

    def release_restraints(self) -> None:
        assert self.live
        release_restraints()

    def kill(self, pids: Iterable[int]) -> None:
        assert self.live
        for pid in filter(None, pids):  # 0 stands for a process in another namespace
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    def now_s(self) -> float:
        return time.monotonic()

    def sleep(self, duration_s: float) -> None:
        time.sleep(duration_s)
