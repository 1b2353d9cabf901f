"""The one gateway to systemd: systemctl, sd_notify, and a scope made over D-Bus."""

import logging
import os
import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from k3sprio.host.commands import run_command
from k3sprio.host.procfs import Procfs
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.runtime.worker import Worker

log = logging.getLogger(__name__)

LOGIND_DROP_IN = Path("/etc/systemd/logind.conf.d/10-k3sprio.conf")
_GATHER_S = 0.3  # a starting container has its properties reset several times in a row
_BACKGROUND_TIMEOUT_S = 30
_JOB_TIMEOUT_S = 180
_SCOPE_TIMEOUT_S = 10


def notify(message: str) -> None:
    """sd_notify(3). Does nothing outside a unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
            link.setblocking(False)
            link.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def child_environment() -> dict[str, str]:
    """Less what would let a child speak in our name, as newer systemctl does of its exit status."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("NOTIFY_", "WATCHDOG_"))}


def run_from_service(*command: str, check: bool = True) -> str:
    # A soft reboot would keep the kernel, and the boot's ID by which a drain ends.
    environment = child_environment() | {"SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT": "1"}
    return run_command(*command, environment=environment, check=check)


def is_shutting_down() -> bool:
    with suppress(K3sprioError):
        return run_from_service("systemctl", "is-system-running", check=False) == "stopping"
    return False


@dataclass(frozen=True, slots=True)
class Systemctl:
    """Each call blocks, and raises K3sprioError if it fails, unless it says otherwise."""

    run: Callable[..., str]  # such as run_command

    def show(self, unit: str, *properties: str) -> dict[str, str]:
        output = self.run("systemctl", "show", f"--property={','.join(properties)}", "--", unit)
        values: dict[str, str] = {}
        for name, _, value in (line.partition("=") for line in output.splitlines()):
            values[name] = f"{values[name]}\n{value}" if name in values else value  # as Exec* are
        return values

    def stopping(self, units: Collection[str]) -> set[str]:
        states = self.run("systemctl", "is-active", "--", *units, check=False).split()
        return {unit for unit, state in zip(units, states, strict=False) if state == "deactivating"}

    def set_properties(self, unit: str, values: Mapping[str, str]) -> None:
        """Until the next boot."""
        assignments = (f"{name}={value}" for name, value in values.items())
        self.run("systemctl", "set-property", "--runtime", "--", unit, *assignments)

    def daemon_reload(self) -> None:
        self.run("systemctl", "daemon-reload", timeout_s=_JOB_TIMEOUT_S)

    def restart(self, unit: str, *, block: bool = True, timeout_s: float = _JOB_TIMEOUT_S) -> None:
        options = () if block else ("--no-block",)
        self.run("systemctl", "restart", *options, unit, timeout_s=timeout_s)

    def try_stop(self, unit: str) -> bool:
        with suppress(K3sprioError):
            self.run("systemctl", "stop", unit, timeout_s=_JOB_TIMEOUT_S)
            return True
        return False

    def try_reset_failed(self, unit: str) -> None:
        with suppress(K3sprioError):  # it is not loaded
            self.run("systemctl", "reset-failed", unit)


class Systemd:
    """The service's calls, made in a worker, since systemctl can be slow on a busy node."""

    def __init__(self) -> None:
        self.stopping: Collection[str] = ()
        self._properties: dict[str, dict[str, str]] = {}
        self._asked_about: Collection[str] = ()
        self._lock = threading.Lock()
        self._worker = Worker("systemd", self._run, essential=True)
        self._worker.start()

    def persist(self, unit: str, name: str, value: str) -> None:
        """Make a cgroup value survive daemon-reload, which rewrites all from systemd's memory."""
        with self._lock:
            self._properties.setdefault(unit, {})[name] = value
        self._worker.wake()

    def ask_which_are_stopping(self, units: Collection[str]) -> None:
        """The answer appears in `stopping`."""
        with self._lock:
            self._asked_about = units
        self._worker.wake()

    def _run(self, worker: Worker) -> None:
        run = partial(run_command, timeout_s=_BACKGROUND_TIMEOUT_S, environment=child_environment())
        systemctl = Systemctl(run)
        while worker.wait() and worker.sleep(_GATHER_S):
            with self._lock:
                properties, self._properties = self._properties, {}
                units, self._asked_about = list(self._asked_about), ()
            if units:
                stopping = set()
                with _logging_failure():
                    stopping = systemctl.stopping(units)
                self.stopping = stopping
            for unit, values in properties.items():
                with _logging_failure():
                    systemctl.set_properties(unit, values)


@contextmanager
def _logging_failure() -> Iterator[None]:
    try:
        yield
    except K3sprioError as error:
        if "not found" not in str(error):  # a container may be gone by now
            log.warning("%s", error)


def enter_priority_scope() -> None:
    """Move this process into a scope of its own, which the service treats as priority work.

    Unlike systemd-run, this lets the caller wait for batch work to give way before it starts.
    """
    pid = str(os.getpid())
    scope = names.PRIORITIZE_SCOPES.replace("*", pid)
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
    method = ("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))")
    properties = (
        *("3", "PIDs", "au", "1", pid),
        *("MemorySwapMax", "t", "0"),
        *("CollectMode", "s", "inactive-or-failed"),
    )
    call = ("call", *manager, *method, scope, "fail", *properties, "0")
    run_command("busctl", *call, environment=child_environment())
    deadline_s = time.monotonic() + _SCOPE_TIMEOUT_S
    while scope not in (Procfs().read("self/cgroup") or ""):
        if time.monotonic() > deadline_s:
            raise K3sprioError(f"systemd did not create {scope}. See: journalctl -u {scope}")
        time.sleep(0.01)
