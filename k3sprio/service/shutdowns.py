"""Shutdowns that do not wait for batch work: a warning before one, and a thaw as one begins."""

import os
import socket
import time
from collections.abc import Callable
from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, possible_cgroups
from k3sprio.host.cgroup.writer import thaw
from k3sprio.host.dbus import Bus, CallError, Peer
from k3sprio.host.systemd import LOGIND_DROP_IN
from k3sprio.model.names import some_of
from k3sprio.model.plans import Action, Plan
from k3sprio.model.snapshots import Power
from k3sprio.model.workloads import Role
from k3sprio.policy.reboot import at_stake
from k3sprio.probes.shutdown import save_hooks
from k3sprio.runtime.worker import Worker

LOGIND = Peer("org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager")
_BUS_SOCKET = "run/dbus/system_bus_socket"
_NO_BUS_S = 60


class Shutdowns:
    def __init__(self, top: Path, cgroups: Cgroup, changed: Callable[[], None]) -> None:
        self.has_begun = False
        self._top, self._cgroups, self._changed = top, cgroups, changed
        self._plan: Plan | None = None
        self._warning = ""
        self._worker = Worker("logind", self._run)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    def follow(self, plan: Plan, power: Power | None) -> None:
        # A desktop's power manager is not root, and must be able to shut down on a low battery.
        self._plan, warning = plan, "" if power and power.battery else _warning(plan)
        if warning != self._warning:
            self._warning = warning
            self._worker.wake()

    def leave_hooks(self) -> None:
        decisions = self._plan.decisions.values() if self._plan else ()
        save_hooks(each.workload for each in decisions if each.settings.role is Role.BATCH)

    def _run(self, worker: Worker) -> None:
        if not (path := self._top / _BUS_SOCKET).exists():
            worker.sleep(_NO_BUS_S)
            return
        locks: list[int] = []
        try:
            with socket.socket(socket.AF_UNIX) as link:
                bus, shown = Bus(link, path, self._prepare), ""
                bus.subscribe(LOGIND, "PrepareForShutdown")
                while not worker.stopped:
                    if self._warning != shown and not self.has_begun:
                        shown = self._warning
                        old, locks = locks, self._inhibit(bus, shown)
                        _close(old)
                    if worker.poll([link.fileno()]):
                        bus.receive()
        except ConnectionError:
            if not self.has_begun:  # D-Bus may stop before we do
                raise
        finally:
            _close(locks)

    def _inhibit(self, bus: Bus, why: str) -> list[int]:
        """A lock that root is free to ignore, since a UPS's daemon must be able to shut down."""
        if not (why and Path(f"{self._top}{LOGIND_DROP_IN}").is_file()):
            return []  # without that file, logind would ignore the power button
        for mode in ("block-weak", "block"):  # before systemd 257, the second is the weak one
            try:
                return bus.call(LOGIND, "Inhibit", "shutdown", "k3sprio", why, mode)
            except CallError as error:
                if not str(error).endswith(".InvalidArgs"):
                    break  # such as on a node that runs no logind
        return []

    def _prepare(self, has_begun: bool) -> None:
        """A kubelet with graceful node shutdown runs hooks now, and they fail in a frozen pod."""
        self.has_begun = has_begun
        for decision in self._plan.decisions.values() if self._plan and has_begun else ():
            if decision.action is Action.PAUSE:
                for top in possible_cgroups(decision.workload, self._cgroups):
                    for cgroup in top.tree():
                        thaw(cgroup)
        self._changed()


def _warning(plan: Plan) -> str:
    if not (pods := at_stake(plan)):
        return ""
    since = time.strftime("%a %H:%M", time.localtime(pods[0].started_at))
    return (
        f"A reboot would lose the work of {some_of([pod.title for pod in pods])} since {since}. "
        "To wait for it, run: sudo k3sprio reboot"
    )


def _close(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)
