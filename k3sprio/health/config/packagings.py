"""Monitors inside other files: ConfigMaps, Helm values, and the manifests that carry those.

They are found by their shape, wherever they lie, so no chart or operator needs to be known.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from k3sprio.config.foreign import NPD_SETTINGS, keys_of
from k3sprio.config.sections import bare_key
from k3sprio.files.documents import Document, Place, parse_documents
from k3sprio.health.config.parsing import Loaded
from k3sprio.model.errors import Fault, InputError

_JSON_COMMENT = re.compile(r"^[ \t]*//.*", re.MULTILINE)
_MONITOR_KEYS = {"plugin", "pluginconfig", "logpath", "invokeinterval"}
_FOLDERS = ("data", "stringdata", "custommonitordefinitions")  # their keys are files' names
_VALUES = ("valuescontent", "values")
_MOST_LAYERS = 3  # a monitor in the values in a HelmChart in a ConfigMap
_IMAGE_FOLDER = "/config/"


def parse_file(text: str, file: str) -> list[Document]:
    text = _JSON_COMMENT.sub("", text)
    documents = parse_documents(text, file)
    if not documents:
        raise InputError(Fault(file, "is empty", "Put a monitor in it, or remove it."))
    if not documents[0].lines:  # JSON's own parser is exact, and only YAML's knows the lines
        with suppress(InputError):
            lined = parse_documents(text, file, typed=False)[0]
            documents[0].lines, documents[0].duplicates = lined.lines, lined.duplicates
    return documents


def is_monitor(data: Any) -> bool:
    """Whether a whole file is meant as one, however faulty."""
    if not isinstance(data, dict) or "kind" in data:
        return False
    keys, rules = keys_of(data), data.get("rules")
    parts = [*data.values(), *(rules if isinstance(rules, list) else ())]
    return bool(
        keys & _MONITOR_KEYS
        or len(keys & {"source", "conditions", "rules"}) > 1
        or any(keys_of(part) & {"metricsconfigs", "pattern", "reason"} for part in parts)
    )


class Unpacker:
    def __init__(self, loaded: Loaded) -> None:
        self._loaded = loaded
        self._seen: dict[int, object] = {}  # an alias is looked into once

    def monitors(self, document: Document, layers: int = 0) -> Iterator[Document]:
        if is_monitor(document.data):
            yield document
        elif isinstance(document.data, dict):
            yield from self._inside(document, document.data, (), layers)

    def _inside(self, outer: Document, data: Any, place: Place, layers: int) -> Iterator[Document]:
        for key, value in data.items() if isinstance(data, dict) else enumerate(data):
            is_text = isinstance(value, str) and _may_hold_monitor((*place, key), value)
            if not (is_text or isinstance(value, dict | list)) or id(value) in self._seen:
                continue
            self._seen[id(value)] = value
            if is_text:
                yield from self._embedded(outer, (*place, key), value, layers)
            elif {"plugin", "rules"} <= keys_of(value):
                yield _part(outer, (*place, key), value)
            elif bare_key(key) in NPD_SETTINGS and isinstance(value, list):
                self._warn_of_stock_monitors(outer, (*place, key), value)
            else:
                yield from self._inside(outer, value, (*place, key), layers)

    def _embedded(
        self, outer: Document, place: Place, text: str, layers: int
    ) -> Iterator[Document]:
        """Its lines count from its key, which is right for the usual `key: |` block."""
        file, offset = f"{outer.file}[{place[-1]}]", outer.lines.get(place, 0)
        try:
            documents = parse_file("\n" * offset + text, file) if layers < _MOST_LAYERS else []
        except InputError as error:
            self._loaded.faults += error.faults
            return
        for document in documents:
            yield from self.monitors(document, layers + 1)

    def _warn_of_stock_monitors(self, outer: Document, place: Place, paths: list[Any]) -> None:
        if stock := [str(path) for path in paths if str(path).startswith(_IMAGE_FOLDER)]:
            message = f"not read, being in node-problem-detector's image: {', '.join(stock)[:200]}"
            fix = "The built-in rules watch the kernel. For more, save those files and add them."
            self._loaded.warnings.append(outer.fault(place, message, fix))


def _may_hold_monitor(place: Place, text: str) -> bool:
    """Scripts and other programs' settings often share the ConfigMap."""
    name = str(place[-1])
    is_file = len(place) > 1 and bare_key(place[-2]) in _FOLDERS
    if is_file and (name.endswith(".json") or text.lstrip().startswith("{")):
        return True
    is_yaml = name.endswith((".yaml", ".yml")) or bare_key(name) in _VALUES
    return is_yaml and ("plugin" in text or "_monitor" in text)


def _part(outer: Document, place: Place, data: Any) -> Document:
    depth = len(place)
    return Document(
        f"{outer.file}[{place[-1]}]",
        data,
        {at[depth:]: line for at, line in outer.lines.items() if at[:depth] == place},
        [(at[depth:], line) for at, line in outer.duplicates if at[:depth] == place],
    )
