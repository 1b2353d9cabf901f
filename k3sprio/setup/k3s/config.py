"""k3s's settings, merged from its files and its command line as k3s merges them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from k3sprio.files.documents import Document, parse_documents
from k3sprio.model.errors import Fault, InputError
from k3sprio.setup.machine import TOP, Machine
from k3sprio.setup.system.shell import Command, Source

DEFAULT_FILE = Path("/etc/rancher/k3s/config.yaml")
_SHORT_FLAGS = {"c": "config", "d": "data-dir", "o": "write-kubeconfig"}
_MAX_REPEATED_KEYS = 20  # each costs one more parse of the file
_FLAG_AS_A_LINE = re.compile(r"^(?:--([a-z][\w-]{0,40})(?:[= ]|$)|([A-Za-z][\w-]{0,40}) *=)", re.M)


@dataclass(frozen=True, slots=True)
class Value:
    data: Any
    source: Source


@dataclass(frozen=True, slots=True)
class Key:
    """One top-level key of one file."""

    name: str
    appends: bool  # written `name+`
    values: tuple[Value, ...]
    source: Source


@dataclass(frozen=True, slots=True)
class K3sConfig:
    file: Path
    keys: tuple[Key, ...]  # in the order that k3s reads them
    flags: tuple[tuple[str, Value], ...]
    environment: dict[str, str]

    @property
    def drop_in_dir(self) -> Path:
        return Path(f"{self.file}.d")

    def values(self, name: str) -> list[Value]:
        """Of a repeatable flag: the files' first, then the command line's."""
        gathered: list[Value] = []
        for key in self.keys:
            if key.name == name:
                gathered = [*gathered, *key.values] if key.appends else list(key.values)
        return gathered + [value for flag, value in self.flags if flag == name]

    def text(self, name: str, variable: str = "") -> str:
        """Of a flag that takes one value. The files become flags, so they beat the environment."""
        values = self.values(name)
        return str(values[-1].data) if values else self.environment.get(variable, "")

    def is_on(self, name: str, variable: str = "") -> bool:
        return is_true(self.text(name, variable))

    def wiped(self) -> Iterator[tuple[Key, Key]]:
        """Each key that loses values, with the later plain key that throws them away."""
        pending: dict[str, list[Key]] = defaultdict(list)
        for key in self.keys:
            kept = [value.data for value in key.values]
            for earlier in () if key.appends else pending.pop(key.name, ()):
                if any(value.data not in kept for value in earlier.values):
                    yield earlier, key
            pending[key.name].append(key)


def is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "1")


def read_k3s_config(machine: Machine, command: Command) -> K3sConfig:
    flags = tuple(
        (_SHORT_FLAGS.get(name, name), Value(text, command.source))
        for name, text in parse_flags(command.words[1:])
    )
    given = next((value.data for name, value in flags if name == "config"), DEFAULT_FILE)
    file = TOP / (command.environment.get("K3S_CONFIG_FILE") or given)
    drop_ins = [
        path
        for path in machine.children(f"{file}.d")
        if path.name.lower().endswith((".yaml", ".yml")) and not machine.locate(path).is_dir()
    ]
    keys: list[Key] = []
    faults: list[Fault] = []
    for path in (file, *drop_ins):
        try:
            if (text := machine.read(path)) is None and path != file:
                faults.append(Fault(str(path), "is a link to nothing", "Remove it."))
            keys += _keys(text or "", str(path))
        except InputError as error:
            faults += error.faults
    if faults:
        raise InputError(*faults)
    return K3sConfig(file, tuple(keys), flags, command.environment)


def parse_flags(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Names and values, from `--a=1`, `--a 1` and `--a`."""
    index = 0
    while index < len(words):
        word, index = words[index], index + 1
        if not word.startswith("-"):
            continue
        name, equals, value = word.lstrip("-").partition("=")
        # The value of --kubelet-arg may itself begin with dashes.
        follows = index < len(words) and (name.endswith("-arg") or words[index][:1] != "-")
        if not equals:
            value, index = (words[index], index + 1) if follows else ("true", index)
        yield name, value


def read_mapping(text: str, file: str) -> Document:
    """The first document, which is all that k3s and the kubelet read. No error quotes a value."""
    try:
        documents = parse_documents(text, file)
    except InputError as error:
        faults = (
            replace(fault, message=re.sub("alias .* has", "alias has", fault.message))
            for fault in error.faults
        )
        raise InputError(*faults) from None
    document = documents[0] if documents else Document(file, {})
    if not isinstance(document.data, dict):
        fix = "Write each setting as `key: value`, with a space after the colon."
        raise InputError(document.fault((), "does not hold keys and values", fix))
    return document


def _as_key(variable: str) -> str:
    return variable.lower().removeprefix("k3s_").replace("_", "-")


def _keys(text: str, file: str) -> list[Key]:
    if faults := [
        Source(file, text.count("\n", 0, line.start()) + 1).fault(
            "is written like a flag or a variable, which is not YAML",
            f"Write `{_as_key(line[1] or line[2])}: VALUE`.",
        )
        for line in list(_FLAG_AS_A_LINE.finditer(text))[:10]
    ]:
        raise InputError(*faults)
    documents = [read_mapping(text, file)]
    # A document keeps only the last of a repeated key, so the text above each is read too.
    repeats = [line for place, line in documents[0].duplicates if len(place) == 1]
    for line in repeats[:_MAX_REPEATED_KEYS]:
        with suppress(InputError):
            documents.append(read_mapping("\n".join(text.split("\n")[: line - 1]), file))
    keys = {
        (key.source.line or 0, key.name): key
        for document in documents
        for key in _keys_of(document)
    }
    return [keys[place] for place in sorted(keys)]


def _keys_of(document: Document) -> Iterator[Key]:
    for name, data in document.data.items():
        source = Source(document.file, document.lines.get((name,)))
        items = data if isinstance(data, list) else [] if data is None else [data]
        values = tuple(
            Value(item, Source(document.file, document.lines.get((name, index), source.line)))
            for index, item in enumerate(items)
        )
        bare = name.removesuffix("+")
        yield Key(_SHORT_FLAGS.get(bare, bare), name.endswith("+"), values, source)
