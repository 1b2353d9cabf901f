"""Monitors out of the user's files: JSON as it is, or inside a ConfigMap."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from k3sprio.files.documents import Document, Place, parse_documents
from k3sprio.files.text import read_text
from k3sprio.health.builtin import builtin_monitors
from k3sprio.health.fields import Complaints
from k3sprio.health.monitors import Monitor
from k3sprio.health.parsing import parse_monitor
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError
from k3sprio.model.health_config import HealthConfig
from k3sprio.model.quantities import MIB

MONITORS_DIR = names.CONFIG_FILE.parent / "monitors.d"
MAX_FILE_BYTES = MIB  # the most that a ConfigMap holds
_SUFFIXES = (".json", ".yaml", ".yml")
_JSON_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)


@dataclass(slots=True)
class Loaded(Complaints):
    monitors: list[Monitor] = field(default_factory=list)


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


def monitor_files(paths: Iterable[Path], complaints: Complaints) -> list[Path]:
    """A folder stands for the JSON and YAML files in it."""
    files: list[Path] = []
    for path in paths:
        try:
            inside = sorted(path.iterdir()) if path.is_dir() else None
        except OSError as error:
            fault = Fault(str(path), f"cannot be read: {error.strerror}", "Check the path.")
            complaints.faults.append(fault)
            continue
        if inside is None:
            files.append(path)
        else:
            files += [f for f in inside if f.suffix.lower() in _SUFFIXES and f.name[0] != "."]
    return list(dict.fromkeys(files))


def read_documents(path: Path, complaints: Complaints) -> list[Document]:
    try:
        return _parse(read_text(path, MAX_FILE_BYTES), str(path))
    except InputError as error:
        complaints.faults += error.faults
        return []


def _parse(text: str, file: str) -> list[Document]:
    text = _JSON_COMMENT.sub("", text)
    documents = parse_documents(text, file)
    if not documents:
        raise InputError(Fault(file, "is empty", "Put a monitor in it, or remove it."))
    if not documents[0].lines:  # JSON's own parser is exact, and only YAML's knows the lines
        with suppress(InputError):
            lined = parse_documents(text, file, typed=False)[0]
            documents[0].lines, documents[0].duplicates = lined.lines, lined.duplicates
    return documents


def manifests(document: Document) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The Kubernetes objects in a document, which may be a List of them."""
    data = document.data
    if not isinstance(data, dict) or "kind" not in data:
        return
    if not isinstance(items := data.get("items"), list):
        yield (), data
        return
    yield from ((("items", n), item) for n, item in enumerate(items) if isinstance(item, dict))


def add_monitors(
    documents: list[Document], path: Path, loaded: Loaded, *, expected: bool = True
) -> None:
    faults_before = len(loaded.faults)
    found = [inner for document in documents for inner in _unwrapped(document, loaded)]
    for document in found:
        if not isinstance(document.data, dict):
            fix = "Write a JSON object with a plugin and rules."
            loaded.faults.append(document.fault((), "is not a monitor", fix))
            continue
        for place, line in document.duplicates:
            twice = document.fault(place, "this key appears twice", "Remove the first.")
            loaded.warnings.append(replace(twice, line=line))
        if monitor := parse_monitor(document, path.absolute().parent, loaded):
            loaded.warnings += _shared_conditions(monitor, loaded.monitors)
            loaded.monitors.append(monitor)
    if expected and documents and not found and len(loaded.faults) == faults_before:
        fix = "Name a monitor's JSON, or a ConfigMap that holds some."
        loaded.faults.append(Fault(str(path), "holds no monitor", fix))


def _unwrapped(document: Document, complaints: Complaints) -> Iterator[Document]:
    if not isinstance(document.data, dict) or "kind" not in document.data:
        yield document
    for place, manifest in manifests(document):
        entries = manifest.get("data") if manifest.get("kind") == "ConfigMap" else None
        for key, text in entries.items() if isinstance(entries, dict) else ():
            # Scripts often share the ConfigMap.
            if isinstance(text, str) and (key.endswith(".json") or text.lstrip().startswith("{")):
                yield from _embedded(document, (*place, "data", key), text, complaints)


def _embedded(outer: Document, place: Place, text: str, complaints: Complaints) -> list[Document]:
    """Its lines count from its key, which is right for the usual `key: |` block."""
    file, offset = f"{outer.file}[{place[-1]}]", outer.lines.get(place, 0)
    try:
        return _parse("\n" * offset + text, file)
    except InputError as error:
        complaints.faults += error.faults
        return []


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
