"""Rules that are valid, but cannot fire on this node."""

import os
import re
import shutil
import time
from collections.abc import Iterator
from pathlib import Path

from k3sprio.health.config.definitions import (
    FileMonitor,
    LogMonitor,
    Monitor,
    Plugin,
    ScriptMonitor,
    ScriptRule,
)
from k3sprio.health.config.scripts import ScriptError, check_only_root_writes
from k3sprio.health.config.stale import stale_rules
from k3sprio.health.monitors.matching import time_of
from k3sprio.model.errors import Fault, quoted
from k3sprio.model.quantities import KIB

_UNIT_FOLDERS = ("etc", "run", "usr/local/lib", "usr/lib", "lib")
_SAMPLE_BYTES = 64 * KIB
_INSIDE_K3S = "k3s runs it inside k3s.service, and the built-in K3sRestartLoop watches that."
# What stock rules look for, by the unit that would have to exist.
_UNITS = {
    "kubelet": (r"kubelet\\?\.service|Kubernetes kubelet|--component=kubelet", _INSIDE_K3S),
    "containerd": (
        r"containerd\\?\.service|containerd container runtime|--component=cri",
        _INSIDE_K3S,
    ),
    "docker": (
        r"docker\\?\.service|Docker Application|task docker:|/var/lib/docker|--component=docker"
        r"|^dockerd\n",
        "k3s uses its own containerd. Remove the rule.",
    ),
    "abrtd": (r"^abrt-notification\n", "Remove the rule."),
}


def dead_rules(monitor: Monitor, root: Path = Path("/")) -> Iterator[Fault]:
    if isinstance(monitor, LogMonitor):
        yield from (Fault(monitor.file, *trouble) for trouble in _log_faults(monitor))
        for index, message, fix in stale_rules(monitor):
            reason = monitor.rules[index].reason
            yield Fault(monitor.file, f"rule {reason}: {message}", fix, place=f"rules[{index}]")
        words = [f"{monitor.identifier}\n{rule.pattern.text}" for rule in monitor.rules]
    else:
        words = [" ".join(rule.args) for rule in monitor.rules if isinstance(rule, ScriptRule)]
    for index, text in enumerate(words):
        for unit, (sign, fix) in _UNITS.items():
            if re.search(sign, text) and not _has_unit(unit, root):
                reason = monitor.rules[index].reason
                message = f"rule {reason}: it cannot fire, since this node has no {unit}.service"
                yield Fault(monitor.file, message, fix, place=f"rules[{index}]")


def open_to_others(monitor: Monitor, path: Path) -> Iterator[Fault]:
    if isinstance(monitor, ScriptMonitor) and path.is_file():
        try:
            check_only_root_writes(path.absolute())
        except ScriptError as error:
            yield Fault(monitor.file, f"root runs its scripts, but {error.message}", error.fix)


def _has_unit(name: str, root: Path) -> bool:
    return any((root / f / f"systemd/system/{name}.service").exists() for f in _UNIT_FOLDERS)


def _log_faults(monitor: LogMonitor) -> Iterator[tuple[str, str]]:
    path, none = monitor.log_path, "no rule can fire, since"
    if monitor.plugin is Plugin.JOURNALD:
        if not shutil.which("journalctl"):
            yield f"{none} this node has no journalctl", "Use a filelog monitor."
        if path and not os.path.isdir(path):  # noqa: PTH112  (it never raises)
            yield f"{none} {path} does not exist", "Remove logPath, to read the usual journal."
    elif isinstance(monitor, FileMonitor):
        try:
            lines = _last_lines(Path(path))
        except OSError as error:
            fix = "Correct logPath, or use the kmsg or journald plugin."
            yield f"{none} {path} cannot be read: {error.strerror}", fix
            return
        if lines and not any(time_of(monitor, line, time.time()) for line in lines):
            message = f"{none} no time can be read from lines such as {quoted(lines[-1])}"
            yield message, "Correct timestamp and timestampFormat."


def _last_lines(path: Path) -> list[str]:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        offset = max(0, os.fstat(descriptor).st_size - _SAMPLE_BYTES)
        text = os.pread(descriptor, _SAMPLE_BYTES, offset).decode(errors="replace")
    finally:
        os.close(descriptor)
    return [line for line in text.splitlines() if line.strip()]
