"""Monitors out of the user's files: JSON as it is, or packaged for Kubernetes."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from k3sprio.config.foreign import NPD_VALUES, foreign_kind
from k3sprio.config.health import HealthConfig
from k3sprio.files.documents import Document
from k3sprio.files.text import read_text
from k3sprio.health.config.builtin import builtin_monitors
from k3sprio.health.config.definitions import Monitor
from k3sprio.health.config.packagings import Unpacker, parse_file
from k3sprio.health.config.parsing import Loaded, parse_monitor
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError
from k3sprio.model.quantities import MIB

MONITORS_DIR = names.CONFIG_FILE.parent / "monitors.d"
MAX_FILE_BYTES = MIB  # the most that a ConfigMap holds
_SUFFIXES = (".json", ".yaml", ".yml")


def load_monitors(config: HealthConfig, running: Sequence[Monitor] = ()) -> Loaded:
    """All that the service is to run. A file with a fault leaves its monitor as it was."""
    loaded = Loaded()
    if config.enabled:
        for path in monitor_files(configured_paths(config), loaded):
            add_monitors(read_documents(path, loaded), path, loaded)
        refused = {fault.file for fault in loaded.faults} - {m.file for m in loaded.monitors}
        loaded.monitors += [m for m in running if {m.file, m.file.partition("[")[0]} & refused]
        loaded.monitors += builtin_monitors(config, loaded.monitors)
    return loaded


def configured_paths(config: HealthConfig) -> list[Path]:
    paths = [Path(path) for path in config.monitors]
    return paths or [folder for folder in [MONITORS_DIR] if folder.exists()]


def monitor_files(paths: Iterable[Path], loaded: Loaded) -> list[Path]:
    """A folder stands for the JSON and YAML files in it."""
    files: list[Path] = []
    for path in paths:
        try:
            inside = sorted(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            fault = Fault(str(path), f"cannot be read: {error.strerror}", "Check the path.")
            loaded.faults.append(fault)
            continue
        if inside is None:
            files.append(path)
        else:
            files += [f for f in inside if f.suffix.lower() in _SUFFIXES and f.name[0] != "."]
    return list(dict.fromkeys(files))


def read_documents(path: Path, loaded: Loaded) -> list[Document]:
    try:
        return parse_file(read_text(path, MAX_FILE_BYTES), str(path))
    except InputError as error:
        loaded.faults += error.faults
        return []


def add_monitors(
    documents: list[Document], path: Path, loaded: Loaded, *, expected: bool = True
) -> None:
    faults_before = len(loaded.faults)
    unpacker = Unpacker(loaded)
    found = [inner for document in documents for inner in unpacker.monitors(document)]
    fix = "Write a JSON object with a plugin and rules."
    loaded.faults += [
        document.fault((), "is not a monitor", fix)
        for document in documents
        if not isinstance(document.data, dict)
    ]
    for document in found:
        for place, line in document.duplicates:
            twice = document.fault(place, "this key appears twice", "Remove the first.")
            loaded.warnings.append(replace(twice, line=line))
        if monitor := parse_monitor(document, path.absolute().parent, loaded):
            loaded.warnings += _shared_conditions(monitor, loaded.monitors)
            loaded.monitors.append(monitor)
    if expected and documents and not found and len(loaded.faults) == faults_before:
        loaded.faults.append(_no_monitor(path, documents[0].data))


def _no_monitor(path: Path, data: Any) -> Fault:
    kind = foreign_kind(data)
    fix = "Name a monitor's JSON, or a ConfigMap or Helm values that hold some."
    if kind == NPD_VALUES:
        fix = "Only its settings.custom_monitor_definitions are read. Put your monitors there."
    return Fault(str(path), f"is {kind}, and holds no monitor" if kind else "holds no monitor", fix)


def _shared_conditions(monitor: Monitor, earlier: list[Monitor]) -> list[Fault]:
    owners = {healthy.type: other.file for other in earlier for healthy in other.conditions}
    return [
        Fault(
            monitor.file,
            f"{owners[healthy.type]} declares {healthy.type} too, so each overwrites the other",
            "Rename one, or keep one monitor.",
            place="conditions",
        )
        for healthy in monitor.conditions
        if healthy.type in owners
    ]
