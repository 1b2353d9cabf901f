"""node-problem-detector's JSON, read into a monitor or refused with all its faults."""

from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from k3sprio.config.faults import JSON_SHAPES, message_and_fix
from k3sprio.config.sections import bare_key
from k3sprio.files.documents import Document, Place
from k3sprio.files.text import BAD_BYTE, BAD_BYTE_ADVICE
from k3sprio.health.config.advice import advise_on_pattern, kubernetes_reason_hint
from k3sprio.health.config.definitions import (
    FileMonitor,
    JournalMonitor,
    LogMonitor,
    Monitor,
    ScriptMonitor,
    ScriptRule,
)
from k3sprio.health.config.fields import KUBERNETES_CONDITIONS, Key
from k3sprio.health.config.scripts import ScriptError, check_script, find_script
from k3sprio.model.errors import Fault, did_you_mean, quoted
from k3sprio.model.quantities import duration_text
from k3sprio.model.workloads import Json

MAX_RULES = 200
_MOST_UNKNOWN_KEYS = 20
_PLUGINS: dict[str, type[Monitor]] = {
    "kmsg": LogMonitor,
    "journald": JournalMonitor,
    "filelog": FileMonitor,
    "custom": ScriptMonitor,
}
_STATS_KEYS = {"cpu", "disk", "host", "memory", "net", "osfeature"}
_STATS_FIX = (
    "`k3sprio status` and /metrics cover CPU, memory, swap and pressure; "
    "node_exporter covers disks and the network. Leave this file out."
)
_adapter = cache(TypeAdapter)


@dataclass(slots=True)
class Loaded:
    monitors: list[Monitor] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # what they are in is refused
    warnings: list[Fault] = field(default_factory=list)  # it runs, but maybe not as meant


class _Reader:
    """Places are given by the names of fields, and reported as the file spells them."""

    def __init__(self, document: Document, loaded: Loaded) -> None:
        self._document, self._loaded = document, loaded
        self._written: dict[Place, Place] = {}
        self._titles: dict[Place, str] = {}  # of the rules

    def refuse(self, at: Place, message: str, fix: str) -> None:
        self._loaded.faults.append(self._fault(at, message, fix))

    def warn(self, at: Place, message: str, fix: str) -> None:
        self._loaded.warnings.append(self._fault(at, message, fix))

    def _fault(self, at: Place, message: str, fix: str) -> Fault:
        place = self._written.get(at) or (*self._written.get(at[:-1], at[:-1]), *at[-1:])
        return self._document.fault(place, self._titles.get(at[:2], "") + message, fix)

    def values(self, shape: Any, data: Any, at: Place = ()) -> Any:
        """An object by the names of its fields. Keys match in any case, and empty means unset."""
        if not isinstance(data, dict):
            return data
        entries = {bare_key(".".join(key)): (key, value) for key, value in _entries(data)}
        _, reason = entries.get("reason", ((), None))
        if at[:1] == ("rules",) and reason and isinstance(reason, str) and reason.isprintable():
            self._titles[at] = f"rule {reason[:128]}: "
        values, keyed = {}, list(_keyed_fields(shape))
        for name, kind, key in keyed:
            written, value = entries.pop(bare_key(key.name), (key.name.split("."), None))
            here = (*at, name)
            self._written[here] = (*self._written.get(at[:1], ()), *at[1:], *written)
            if isinstance(value, str) and BAD_BYTE in value:
                self.warn(here, *BAD_BYTE_ADVICE)
            if name in ("conditions", "rules") and isinstance(value, list):
                if len(value) > MAX_RULES:
                    limit = f"there are more than the limit of {MAX_RULES}"
                    self.refuse(here, limit, "Split the monitor.")
                items = enumerate(value[:MAX_RULES])
                value = [self.values(get_args(kind)[0], item, (*here, n)) for n, item in items]
            if value not in (None, ""):
                values[name] = value
            elif key.example:
                fix = f'Add it, as in "{written[-1]}": "{key.example}".'
                self.refuse(here, "this key is missing or empty", fix)
        known = [key.name.split(".")[-1] for _, _, key in keyed]
        for written, _ in list(entries.values())[:_MOST_UNKNOWN_KEYS]:
            fix = did_you_mean(written[-1], known) or "Remove it."
            self.warn((*at, *written), "this key has no effect", fix)
        return values


def _keyed_fields(shape: Any) -> Iterator[tuple[str, Any, Key]]:
    for each in fields(shape):
        if (parts := get_args(each.type)) and isinstance(parts[-1], Key):
            yield each.name, parts[0], parts[-1]


def _entries(data: Json) -> Iterator[tuple[tuple[str, ...], Any]]:
    for key, value in data.items():
        if bare_key(key) == "pluginconfig" and isinstance(value, dict | None):
            yield from (((key, inner), each) for inner, each in (value or {}).items())
        else:
            yield (key,), value


def parse_monitor(document: Document, folder: Path, loaded: Loaded) -> Monitor | None:
    """`folder` is where the paths of scripts start."""
    reader, faults_before = _Reader(document, loaded), len(loaded.faults)
    top = {bare_key(key): value for key, value in document.data.items()}
    if not (shape := _shape_of(top, reader)):
        return None
    values = {"file": document.file, "source": f"{top['plugin']}-monitor"}
    values |= reader.values(shape, document.data)
    _check_across_fields(values, reader)
    try:
        monitor: Monitor = _adapter(shape).validate_python(values)
    except ValidationError as error:
        for detail in error.errors():
            if detail["type"] != "missing":  # that was said with an example
                reader.refuse(detail["loc"], *message_and_fix(detail, JSON_SHAPES))
        loaded.faults[faults_before:] = sorted(loaded.faults[faults_before:], key=_line)
        return None
    if isinstance(monitor, ScriptMonitor):
        monitor = replace(monitor, rules=tuple(_runnable_rules(monitor, folder, reader)))
    if len(loaded.faults) > faults_before:
        return None
    if not monitor.rules:
        reader.warn(("rules",), "there are no rules, so it finds nothing", "Add one.")
    used = {rule.condition for rule in monitor.rules}
    for idle in (healthy.type for healthy in monitor.conditions if healthy.type not in used):
        reader.warn(("conditions",), f"no rule sets {idle}", "Add a permanent rule, or remove it.")
    return monitor


def _line(fault: Fault) -> int:
    return fault.line or 0


def _shape_of(top: Json, reader: _Reader) -> Any:
    plugin, choices = top.get("plugin"), f"Write one of {', '.join(_PLUGINS)}."
    if not isinstance(top.get("pluginconfig"), dict | None):
        reader.refuse(("pluginConfig",), "it is not an object", "Put it in braces.")
    if not plugin and _STATS_KEYS & top.keys():
        reader.refuse((), "this is a system-stats config, which k3sprio does not run", _STATS_FIX)
    elif not plugin:
        reader.refuse(("plugin",), "this key is missing or empty", choices)
    elif str(plugin) not in _PLUGINS:
        fix = did_you_mean(str(plugin), _PLUGINS) or choices
        reader.refuse(("plugin",), f"{quoted(plugin)} is not a plugin", fix)
    return _PLUGINS.get(str(plugin))


def _objects(values: Json, name: str) -> Iterator[tuple[Place, Json]]:
    items = values[name] if isinstance(values.get(name), list) else ()
    return (((name, n), item) for n, item in enumerate(items) if isinstance(item, dict))


def _check_across_fields(values: Json, reader: _Reader) -> None:
    """Before validation, so that one bad value hides none of this."""
    declared: list[str] = []
    for at, healthy in _objects(values, "conditions"):
        if (its_type := str(healthy.get("type"))) in declared:
            reader.warn((*at, "type"), f"{its_type} is declared twice", "Remove one.")
        if healthy.get("status", "False") != "False":
            reader.warn((*at, "status"), "a condition always starts as False", "Remove this key.")
        declared.append(its_type)
    for at, rule in _objects(values, "rules"):
        here, name, kind = (*at, "condition"), rule.get("condition"), rule.get("written_type")
        if kind == "permanent" and not name:
            fix = f'Add it, as in "condition": "{declared[0] if declared else "DiskProblem"}".'
            reader.refuse(here, "this key is missing or empty", fix)
        elif kind == "temporary" and rule.pop("condition", None):
            reader.warn(here, "a temporary rule sets no condition", "Make it permanent.")
        elif isinstance(name, str) and name not in declared:
            usable = (each for each in declared if each not in KUBERNETES_CONDITIONS)
            hint = kubernetes_reason_hint(name) or did_you_mean(name, usable)
            message = f"the condition {quoted(name)} is not declared"
            reader.refuse(here, message, hint or 'Declare it under "conditions".')
        buffer_lines = values.get("buffer_lines") or LogMonitor.buffer_lines
        for advice in advise_on_pattern(str(rule.get("pattern")), values["plugin"], buffer_lines):
            reader.warn((*at, "pattern"), *advice)


def _runnable_rules(monitor: ScriptMonitor, folder: Path, reader: _Reader) -> Iterator[ScriptRule]:
    for index, rule in enumerate(monitor.rules):
        if rule.timeout_s > monitor.timeout_s:
            message = f"its timeout exceeds the global one of {duration_text(monitor.timeout_s)}"
            fix = "Lower it, or raise pluginConfig.timeout."
            reader.refuse(("rules", index, "timeout_s"), message, fix)
        path = find_script(rule.path, folder)
        try:
            check_script(path, rule.args)
        except ScriptError as error:
            reader.refuse(("rules", index, "path"), error.message, error.fix)
        yield replace(
            rule,
            path=str(path),
            timeout_s=rule.timeout_s or monitor.timeout_s,
            interval_s=rule.interval_s or monitor.interval_s,
        )
