"""Talking to systemd. Its tools can be slow on a busy box, so the loop never waits for one."""

import logging
import os
import socket
import subprocess
import threading
import time
from collections.abc import Collection
from contextlib import suppress

log = logging.getLogger(__name__)

_GATHER_S = 0.3  # a starting container has its properties reset several times in a row
_TIMEOUT_S = 30


def notify(message: str) -> None:
    """sd_notify(3). Does nothing outside a unit."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link, suppress(OSError):
            link.setblocking(False)
            link.sendto(message.encode(), "\0" + address[1:] if address[0] == "@" else address)


def child_environment() -> dict[str, str]:
    """Less what would let a child speak in our name, as newer systemctl does of its exit status."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("NOTIFY_", "WATCHDOG_"))}


class Systemd:
    def __init__(self) -> None:
        self.stopping: Collection[str] = ()
        self._properties: dict[str, dict[str, str]] = {}
        self._asked_about: Collection[str] = ()
        self._changed = threading.Condition()
        threading.Thread(target=self._run, name="systemd", daemon=True).start()

    def persist(self, unit: str, name: str, value: str) -> None:
        """Make a cgroup value survive daemon-reload, which rewrites all from systemd's memory."""
        with self._changed:
            self._properties.setdefault(unit, {})[name] = value
            self._changed.notify()

    def ask_which_are_stopping(self, units: Collection[str]) -> None:
        """The answer appears in `stopping`."""
        with self._changed:
            self._asked_about = units
            self._changed.notify()

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._properties or self._asked_about)
            time.sleep(_GATHER_S)
            with self._changed:
                properties, self._properties = self._properties, {}
                units, self._asked_about = list(self._asked_about), ()
            if units:
                states = zip(units, _systemctl("is-active", "--", *units).split(), strict=False)
                self.stopping = {unit for unit, state in states if state == "deactivating"}
            for unit, values in properties.items():
                assignments = (f"{name}={value}" for name, value in values.items())
                _systemctl("set-property", "--runtime", "--", unit, *assignments)


def _systemctl(*arguments: str) -> str:
    try:
        done = subprocess.run(
            ["systemctl", *arguments],
            capture_output=True,
            text=True,
            timeout=_TIMEOUT_S,
            env=child_environment(),
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        log.warning("systemctl %s failed: %s", arguments[0], error)
        return ""
    if done.stderr and "not found" not in done.stderr:  # a container may be gone by now
        log.warning("systemctl %s: %s", arguments[0], done.stderr.strip())
    return done.stdout
