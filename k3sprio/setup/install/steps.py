"""The steps that take a node from one state to another, forwards or back, and which are needed."""

import os
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from k3sprio.host.lock import take_lock
from k3sprio.host.systemd import LOGIND_DROP_IN
from k3sprio.kube.client import Api, ApiError
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, human_bytes
from k3sprio.setup import cluster
from k3sprio.setup.install.entries import Change, write_entry
from k3sprio.setup.install.record import NO_LAYOUT, SwapLayout
from k3sprio.setup.k3s.kubelet import KubeletSettings, SwapSettings, read_kubelet_settings
from k3sprio.setup.k3s.restart import Target, restart_and_verify
from k3sprio.setup.k3s.service import KubeletService, find_kubelet
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import own_swap
from k3sprio.setup.swap.sizing import describe
from k3sprio.setup.system.units import DROP_IN, SEARCH_PATH

Say = Callable[[str], None]
_LOCK_FILE = "/run/k3sprio-install.lock"


@dataclass(frozen=True, slots=True)
class Steps:
    """In the order that they are taken."""

    spare: SwapLayout = NO_LAYOUT  # holds the pods from the old swap until the new
    old_swaps: list[SwapLayout] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    relabel: tuple[Path, ...] = ()  # for SELinux
    make_group: bool = False
    reload: bool = False
    new_swap: SwapLayout = NO_LAYOUT
    remove_spare: bool = False
    restart: Target | None = None
    swap_behavior: str | None = None  # what the kubelet must then show
    # Last, because it lowers the requests of running pods, which no rollback can undo.
    start_service: bool = False

    @property
    def described(self) -> list[str]:
        return [text for text, _ in self._each()]

    def take(self, machine: Machine, say: Say) -> None:
        for text, step in self._each():
            say(text)
            with trying_to(text):
                step(machine)

    def _each(self) -> Iterator[tuple[str, Callable[[Machine], object]]]:
        if self.spare != NO_LAYOUT:
            size = human_bytes(self.spare.file_mib * MIB)
            start = partial(own_swap.start_spare, layout=self.spare)
            yield f"turn on {size} of temporary encrypted swap, to hold the pods meanwhile", start
        for old in self.old_swaps:
            yield f"remove {describe(old)}", partial(own_swap.remove, layout=old)
        for change in self.changes:
            write = partial(write_entry, path=change.path, entry=change.after)
            yield f"{change.verb} {change.path}", write
        if self.relabel:
            # A new file takes its folder's label, which systemd may not be allowed to use.
            command = ("restorecon", "-i", *map(str, self.relabel))
            yield "restore the files' SELinux labels", lambda machine: machine.succeeds(*command)
        if self.make_group:
            add = ("groupadd", "--system", names.GROUP)
            yield f"add the group {names.GROUP}", lambda machine: machine.run(*add, timeout_s=180)
        if self.reload:
            yield "reload systemd", _reload_systemd
        if (layout := self.new_swap) != NO_LAYOUT:
            yield f"turn on {describe(layout)}", partial(own_swap.turn_on, layout=layout)
        if self.remove_spare:
            yield "remove the temporary swap", own_swap.remove_spare
        if target := self.restart:
            restart = partial(restart_and_verify, target=target, swap_behavior=self.swap_behavior)
            yield f"restart {target.unit} and wait for the node (pods keep running)", restart
        if self.start_service:
            yield f"start {names.UNIT}", lambda machine: machine.systemctl.restart(names.UNIT)


@contextmanager
def trying_to(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise K3sprioError(f"Could not {what}: {error.strerror}.") from None


def _reload_systemd(machine: Machine) -> None:
    machine.systemctl.daemon_reload()
    # systemd 257 writes a running unit's new memory settings only when another in its slice starts.
    machine.succeeds("systemd-run", "--quiet", "--wait", "--collect", "true")
    machine.succeeds("systemctl", "kill", "--signal=HUP", "systemd-logind.service")  # if it runs


def affects_systemd(path: Path) -> bool:
    return path == LOGIND_DROP_IN or any(path.is_relative_to(folder) for folder in SEARCH_PATH)


def needs_restart(
    machine: Machine,
    kubelet: KubeletService | None,
    target: Target,
    changes: Sequence[Change],
    *,
    owed: bool,
) -> bool:
    """Whether the running kubelet's swap settings differ from those that the changes leave.

    If the kubelet cannot be asked, or k3s's config cannot be read (no `kubelet`), they are taken to
    differ if the kubelet's drop-in changes, or if an earlier run left a restart `owed`.
    """
    running = cluster.live_kubelet_config(target.api, target.node_name)
    if kubelet is None or running is None:
        return owed or any(c.path.name == DROP_IN and not affects_systemd(c.path) for c in changes)
    return SwapSettings.of(running) != settings_after(machine, kubelet, changes)[1].swap


def imagined_after(machine: Machine, changes: Sequence[Change]) -> Machine:
    texts = {c.path: c.after.content.decode(errors="replace") if c.after else None for c in changes}
    return replace(machine, imagined=texts)


def settings_after(
    machine: Machine, kubelet: KubeletService, changes: Sequence[Change]
) -> tuple[KubeletService, KubeletSettings]:
    """The service and its settings, as they would be read after the changes."""
    after = imagined_after(machine, changes)
    kubelet = find_kubelet(after, kubelet.unit, kubelet.version)
    return kubelet, read_kubelet_settings(after, kubelet)


def reload_warnings(steps: Steps, api: Api) -> list[str]:
    with suppress(ApiError):
        if steps.reload and (pods := cluster.gpu_pods(api)):
            return [
                "On some NVIDIA set-ups, reloading systemd takes the GPU from running containers: "
                f"{', '.join(pods)}. Wait for them to end, or be ready to restart them."
            ]
    return []


@contextmanager
def alone(machine: Machine) -> Iterator[None]:
    """Keep a second installer out."""
    if not machine.live or not machine.privileged:
        yield
        return
    busy = "Another install, uninstall or selftest is running. Wait for it."
    lock = take_lock(machine.locate(_LOCK_FILE), busy)
    try:
        yield
    finally:
        os.close(lock)


@contextmanager
def handling(handler: Callable[..., object] | int, *signals: int) -> Iterator[None]:
    earlier = {number: signal.signal(number, handler) for number in signals}
    try:
        yield
    finally:
        for number, old in earlier.items():
            signal.signal(number, old)
