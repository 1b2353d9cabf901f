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
MAX_VALUES = 500_000  # each takes a few hundred bytes; a pod that kubectl saved has about 300
MAX_ALIASED_VALUES = 100_000
_LETTERS_PER_VALUE = 100  # a long text counts as several values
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
_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_BLANK = re.compile(r"\S")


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
        return Fault(self.file, message, fix, line, place_text(place))


def place_text(place: Sequence[str | int]) -> str:
    """Such as `rules[2].role`."""
    text = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place)
    return text.removeprefix(".")


def parse_documents(text: str, file: str, *, typed: bool = True) -> list[Document]:
    """The documents that are not empty.

    If `typed`, bare integers and booleans are read as such, as kubectl and k3s do. If not, every
    scalar but null stays text, for a schema to interpret.
    """
    if typed and _may_be_small_json(text) and (documents := _json(text, file)):
        return documents
    # Text out of a JSON string can hold half a character. As a NUL, it gets YAML's own refusal.
    text, builder = _SURROGATE.sub("\0", text), _Builder(file, typed)
    try:
        for event in yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            builder.take(event)
    except yaml.YAMLError as error:
        if "nesting depth" in str(error):  # libyaml's own limit, met as it looks ahead
            raise _too_deep(file) from None
        raise InputError(_syntax_fault(error, text, file)) from None
    return [document for document in builder.documents if document.data is not None]


def _too_deep(file: str, line: int | None = None) -> InputError:
    message = f"is nested deeper than the limit of {MAX_DEPTH} levels"
    return InputError(Fault(file, message, "Check that it is the right file.", line))


def _may_be_small_json(text: str) -> bool:
    """Its decoder cannot be stopped, so a text that may be past the limit is read as YAML."""
    return text.lstrip().startswith(("{", "[")) and sum(map(text.count, ",[{")) <= MAX_VALUES


def _json(text: str, file: str) -> list[Document]:
    """One value, or several in a row as jq prints them.

    JSON is YAML too, so whatever fails here gets its message from there.
    """
    decoder, end = json.JSONDecoder(), 0
    values: list[Any] = []
    try:
        while start := _NOT_BLANK.search(text, end):
            if len(values) > MAX_VALUES:
                return []
            value, end = decoder.raw_decode(text, start.start())
            values.append(value)
    except (ValueError, RecursionError):
        return []
    if _depth(values) > MAX_DEPTH + 1:
        raise _too_deep(file)
    return [Document(file, value) for value in values if value is not None]


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [each for each in level if isinstance(each, dict | list)]:
        level = [c for each in level for c in (each.values() if isinstance(each, dict) else each)]
        depth += 1
    return depth


def _syntax_fault(error: yaml.YAMLError, text: str, file: str) -> Fault:
    # The parser's own text would quote the line, which may hold a secret.
    if not isinstance(error, yaml.MarkedYAMLError) or not error.problem_mark:
        return Fault(file, "is not a text file", "Save it as UTF-8 text.")
    lines = text.split("\n", error.problem_mark.line + 1)
    index = min(error.problem_mark.line, len(lines) - 1)
    fix = "Check the indentation and the quotes."
    if re.match(r" *\t", lines[index]):
        fix = "Indent with spaces, not tabs."
    elif lines[index].startswith("```"):
        fix = "Remove the lines of backticks."
    elif "\xa0" in text:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        fix = f"Replace the no-break spaces, from line {line} on, with plain ones."
    elif "alias" in str(error.context):
        fix = "Put quotes around a value that starts with *."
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
        self._written_values = 0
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
        if event.implicit[0]:  # neither quoted nor tagged
            if value in _NULLS:
                value = None
            elif self._typed:
                value = int(value) if _INTEGER.fullmatch(value) else _BOOLEANS.get(value, value)
        if parent := self._awaiting_key():
            self._key(parent, event.value)
        else:
            self._add(value)
            self._values += len(event.value) // _LETTERS_PER_VALUE
        if event.anchor:
            self._anchors[event.anchor] = value, 1 + len(event.value) // _LETTERS_PER_VALUE

    def _awaiting_key(self) -> _Open | None:
        parent = self._open[-1] if self._open else None
        return parent if parent and isinstance(parent.value, dict) and parent.key is None else None

    def _key(self, parent: _Open, key: str) -> None:
        parent.key = key
        self._values += len(key) // _LETTERS_PER_VALUE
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
        if len(self._open) + _depth(value) > MAX_DEPTH:
            raise _too_deep(self._file, self._line)
        if (parent := self._awaiting_key()) and not isinstance(value, dict | list):
            self._key(parent, value if isinstance(value, str) else json.dumps(value))
        else:
            self._add(value)

    def _add(self, value: Any) -> Place:
        self._values += 1
        self._written_values += 1
        if self._written_values > MAX_VALUES:
            message = f"has more than the limit of {MAX_VALUES:,} values"
            raise self._error(message, "Check that it is the right file, or save fewer objects.")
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
