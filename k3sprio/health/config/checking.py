"""Every fault in a set of files, whichever kind each is: monitors, our config, or Draino's."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from k3sprio.config.foreign import foreign_kind, keys_of
from k3sprio.config.health import HealthConfig
from k3sprio.config.loading import load_config
from k3sprio.config.sections import bare_key
from k3sprio.config.settings import Config
from k3sprio.files.documents import Document
from k3sprio.health.config.advice import SINGLE_NODE_WARNING, Advice, advise_on_config
from k3sprio.health.config.builtin import builtin_monitors, displaced_conditions
from k3sprio.health.config.definitions import Monitor
from k3sprio.health.config.draino import import_draino
from k3sprio.health.config.host_facts import dead_rules, open_to_others
from k3sprio.health.config.loading import (
    add_monitors,
    configured_paths,
    monitor_files,
    read_documents,
)
from k3sprio.health.config.packagings import is_monitor
from k3sprio.health.config.parsing import Loaded
from k3sprio.model.errors import Fault, InputError, K3sprioError


@dataclass(frozen=True, slots=True)
class _Settings:
    health: HealthConfig
    document: Document
    translated: bool = False  # from a Draino command line, so its places are not the file's


def check_files(paths: Sequence[Path], root: Path = Path("/")) -> Loaded:
    """A config brings in the monitors that it names. With no config, none is built in."""
    loaded = Loaded()
    settings: list[_Settings] = []
    files = monitor_files(paths, loaded)
    for path in files:  # it grows
        documents = read_documents(path, loaded)
        if documents and _is_config(documents[0].data):
            if health := _health_section(path, loaded):
                settings.append(_Settings(health, documents[0]))
                known = {file.resolve() for file in files}
                named = monitor_files(configured_paths(health), loaded)
                files += [file for file in named if file.resolve() not in known]
            continue
        commands = [(d, words) for d in documents for words in _draino_commands(d.data)]
        for document, words in commands:
            try:
                settings.append(_Settings(import_draino(words).config, document, translated=True))
            except K3sprioError as error:
                loaded.faults.append(Fault(str(path), f"Draino's command line: {error}"))
        monitors_before = len(loaded.monitors)
        add_monitors(documents, path, loaded, expected=not commands)
        for monitor in loaded.monitors[monitors_before:]:
            loaded.warnings += [*dead_rules(monitor, root), *open_to_others(monitor, path)]

    users = list(loaded.monitors)
    health = next((each.health for each in settings if not each.translated), HealthConfig())
    loaded.warnings += [
        Fault(
            monitor.file,
            f"it takes {name} from the built-in rules, so only its own rules set that condition",
            f"Rename the condition, or add {name} to health.ignore if this is meant.",
            place="conditions",
        )
        for name, monitor in displaced_conditions(health, users).items()
    ]
    for each in settings:
        monitors = users + builtin_monitors(each.health, users)
        _advise(each, monitors, loaded)
        if not each.translated:
            loaded.monitors = monitors
    return loaded


def _is_config(data: Any) -> bool:
    has_our_keys = not keys_of(data).isdisjoint(map(bare_key, Config.known_keys()))
    return has_our_keys and not foreign_kind(data) and not is_monitor(data)


def _health_section(path: Path, loaded: Loaded) -> HealthConfig | None:
    try:
        return load_config(path).health
    except InputError as error:
        loaded.faults += error.faults
        return None


def _draino_commands(manifest: Any) -> Iterator[list[str]]:
    """Of a pod, of anything that has a pod template, or of a List of those."""
    with suppress(KeyError, TypeError, AttributeError):
        for item in manifest.get("items", ()):
            yield from _draino_commands(item)
        for container in manifest["spec"].get("template", manifest)["spec"]["containers"]:
            if "draino" in f"{container.get('image')} {container.get('name')}":
                yield [*map(str, (*container.get("command", ()), *container.get("args", ())))]


def _advise(settings: _Settings, monitors: Sequence[Monitor], loaded: Loaded) -> None:
    advice = list(advise_on_config(settings.health, monitors))
    single = Advice(SINGLE_NODE_WARNING, "Consider pause-batch.")
    advice += [
        (("remedies", index, "action"), single)
        for index, remedy in enumerate(settings.health.remedies)
        if remedy.action.cordons and not remedy.dry_run
    ]
    for place, each in advice:
        where = ("spec",) if settings.translated else ("health", *place)
        fault = settings.document.fault(where, each.message, each.fix)
        (loaded.faults if each.fatal else loaded.warnings).append(fault)
