"""YAML and JSON documents that remember their line numbers, within limits of size and depth.

They are built from the parser's events and not with `yaml.load`, which loses lines, hides
duplicate keys, recurses without bound and reads 22:00 as the number 1320.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from k3sprio.model.errors import Fault, InputError, quoted

MAX_DEPTH = 64
MAX_ALIASED_VALUES = 100_000
_DEEPEST_LINE = 10  # values below this depth share their parent's line

Place = tuple[str | int, ...]

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {
    spelling: value
    for value, words in ((True, "true yes on"), (False, "false no off"))
    for word in words.split()
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]{0,30})")


@dataclass(slots=True)
class Document:
    file: str
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    duplicates: list[tuple[Place, int]] = field(default_factory=list)  # the last value is kept

    def fault(self, place: Sequence[str | int], message: str, fix: str = "") -> Fault:
        """A fault at this place, on the line of the nearest part of it that exists."""
        parents = (tuple(place[:length]) for length in range(len(place), -1, -1))
        line = next((self.lines[parent] for parent in parents if parent in self.lines), None)
        text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
        return Fault(self.file, message, fix, line, text.removeprefix("."))


def parse_documents(text: str, file: str, *, typed: bool = True) -> list[Document]:
    """The documents that are not empty.

    If `typed`, bare integers and booleans are read as such, as kubectl and k3s do. If not, every
    scalar but null stays text, for a schema to interpret.
    """
    if typed and text.lstrip().startswith(("{", "[")) and (document := _json(text, file)):
        return [document]
    builder = _Builder(file, typed)
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.YAMLError as error:
        raise InputError(_syntax_fault(error, text, file)) from None
    return [document for document in builder.documents if document.data is not None]


def _too_deep(file: str, line: int | None = None) -> InputError:
    message = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    return InputError(Fault(file, message, "Check that it is the right file.", line))


def _json(text: str, file: str) -> Document | None:
    """The fast path. JSON is YAML too, so whatever fails here gets its message from there."""
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    level = [data]
    for _ in range(MAX_DEPTH):
        children = (child for item in level for child in _children(item))
        if not (level := [child for child in children if isinstance(child, dict | list)]):
            return Document(file, data)
    raise _too_deep(file)


def _children(value: Any) -> Any:
    return value.values() if isinstance(value, dict) else value


def _syntax_fault(error: yaml.YAMLError, text: str, file: str) -> Fault:
    # The parser's own text would quote the line, which may hold a secret.
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return Fault(file, "is not a text file", "Save it as UTF-8 text.")
    lines = text.split("\n")
    index = min(error.problem_mark.line, len(lines) - 1)
    tabbed = re.match(r" *\t", lines[index])
    fix = "Indent with spaces, not tabs." if tabbed else "Check the indentation and the quotes."
    return Fault(file, f"is not valid YAML or JSON: {error.problem}", fix, index + 1)


@dataclass(slots=True)
class _Open:
    """A mapping or a list whose end has not come yet."""

    value: Any
    place: Place
    anchor: str | None
    values_before: int
    key: str | None = None
    merges: list[Any] = field(default_factory=list)


class _Builder:
    def __init__(self, file: str, typed: bool) -> None:
        self.documents: list[Document] = []
        self._file = file
        self._typed = typed
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}  # the value, and how many it expands to
        self._values = 0
        self._aliased_values = 0
        self._line = 1

    def take(self, event: Any) -> None:
        self._line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            self._scalar(event)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= MAX_DEPTH:
                raise _too_deep(self._file, self._line)
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Open(empty, self._add(empty), event.anchor, self._values))
        elif isinstance(event, yaml.CollectionEndEvent):
            self._close(self._open.pop())
        elif isinstance(event, yaml.AliasEvent):
            self._alias(str(event.anchor))
        elif isinstance(event, yaml.DocumentStartEvent):
            self.documents.append(Document(self._file))

    def _scalar(self, event: Any) -> None:
        value: Any = event.value
        parent = self._open[-1] if self._open else None
        if parent and isinstance(parent.value, dict) and parent.key is None:
            self._key(parent, value)
            return
        if event.implicit[0]:  # neither quoted nor tagged
            if value in _NULLS:
                value = None
            elif self._typed:
                value = int(value) if _INTEGER.fullmatch(value) else _BOOLEANS.get(value, value)
        self._add(value)
        if event.anchor:
            self._anchors[event.anchor] = value, 1

    def _key(self, parent: _Open, key: str) -> None:
        parent.key = key
        document, place = self.documents[-1], (*parent.place, key)
        if key in parent.value:
            document.duplicates.append((place, self._line))
        if len(place) <= _DEEPEST_LINE:
            document.lines[place] = self._line

    def _alias(self, anchor: str) -> None:
        if anchor not in self._anchors:
            raise self._error(f"the alias {quoted(anchor)} has no anchor", "Quote the value.")
        value, count = self._anchors[anchor]
        self._values += count
        self._aliased_values += count
        if self._aliased_values > MAX_ALIASED_VALUES:
            message = f"aliases expand to more than the limit of {MAX_ALIASED_VALUES:,} values"
            raise self._error(message, "Use fewer aliases.")
        self._add(value)

    def _add(self, value: Any) -> Place:
        self._values += 1
        document = self.documents[-1]
        if not self._open:
            document.data, document.lines[()] = value, self._line
            return ()
        parent = self._open[-1]
        if isinstance(parent.value, list):
            place = (*parent.place, len(parent.value))
            parent.value.append(value)
            if len(place) <= _DEEPEST_LINE:
                document.lines[place] = self._line
            return place
        if parent.key is None:
            raise self._error("a key must be plain text", "Quote it, or fill in the template.")
        key, parent.key = parent.key, None
        if key == "<<":
            parent.merges.append(value)
        else:
            parent.value[key] = value
        return (*parent.place, key)

    def _close(self, closed: _Open) -> None:
        for merge in closed.merges:
            for source in merge if isinstance(merge, list) else [merge]:
                if not isinstance(source, dict):
                    raise self._error("<< takes a mapping", "Point it at the anchor of a mapping.")
                for key, value in source.items():
                    closed.value.setdefault(key, value)
        if closed.anchor:
            self._anchors[closed.anchor] = closed.value, self._values - closed.values_before + 1

    def _error(self, message: str, fix: str) -> InputError:
        return InputError(Fault(self._file, message, fix, self._line))
