"""config.yaml, read into a `Config` or refused with every fault at once."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from k3sprio.files.documents import Document, parse_documents
from k3sprio.files.text import read_text
from k3sprio.model import names
from k3sprio.model.config import Config
from k3sprio.model.errors import Fault, InputError, did_you_mean, quoted
from k3sprio.model.quantities import MIB
from k3sprio.model.sections import Section, bare_key, key_of

MAX_CONFIG_BYTES = MIB

_SHAPES = {
    "model_type": "keys and values, indented below it",
    "dict_type": "keys and values, indented below it",
    "tuple_type": "a list, with a dash before each item",
    "string_type": "one piece of text",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number, such as 1.5",
    "float_type": "a number, such as 1.5",
}


def load_config(path: Path | None = None) -> Config:
    """A file that the user names must exist; the usual one need not."""
    if path is None and not names.CONFIG_FILE.exists():
        return Config()
    path = path or names.CONFIG_FILE
    return parse_config(read_text(path, MAX_CONFIG_BYTES), str(path))


def parse_config(text: str, file: str = "config.yaml") -> Config:
    documents = parse_documents(text, file, typed=False)
    if not documents:
        return Config()
    document = documents[0]
    faults = [extra.fault((), "a second document starts", "Merge them.") for extra in documents[1:]]
    faults += [
        replace(document.fault(place, "this key appears twice", "Merge the two."), line=line)
        for place, line in document.duplicates
    ]
    try:
        config = Config.model_validate(document.data)
    except ValidationError as error:
        faults += [_fault(document, detail) for detail in error.errors()]
    if faults:
        raise InputError(*sorted(faults, key=lambda fault: fault.line or 0))
    return config


def _fault(document: Document, detail: ErrorDetails) -> Fault:
    kind, place, value = detail["type"], _as_written(document.data, detail["loc"]), detail["input"]
    if kind == "extra_forbidden":
        return document.fault(place, "unknown key", _key_hint(detail["loc"]))
    if kind == "missing":
        return document.fault(place, "this key is missing", "Add it.")
    if kind == "value_error":
        message, _, fix = str(detail["ctx"]["error"]).rpartition(". ")
        if not message:
            return document.fault(place, fix)
        return document.fault(place, message, fix if fix.endswith("?") else f"{fix}.")
    if kind in ("enum", "literal_error"):
        choices = detail["ctx"]["expected"]
        hint = did_you_mean(str(value), choices.split("'")[1::2]) or f"Write {choices}."
        return document.fault(place, f"{quoted(value)} is not a choice here", hint)
    fix = f"Write {_SHAPES[kind]}" if kind in _SHAPES else detail["msg"].replace("Input", "It")
    return document.fault(place, f"{quoted(value)} is not valid here", f"{fix}.")


def _as_written(data: Any, location: tuple[str | int, ...]) -> list[str | int]:
    """The location in the user's own spelling, which is what the line numbers go by."""
    place: list[str | int] = []
    for step in location:
        if isinstance(data, dict) and isinstance(step, str):
            step = next((key for key in data if bare_key(key) == bare_key(step)), step)
            data = data.get(step)
        elif isinstance(step, int):
            if not isinstance(data, list):  # one value, given in place of a list
                continue
            data = data[step]
        place.append(step)
    return place


def _key_hint(location: tuple[str | int, ...]) -> str:
    *parents, key = (step for step in location if isinstance(step, str))
    keys_by_path = dict(_sections(Config, ()))
    siblings = keys_by_path.get(tuple(parents), [])
    homes = [
        ".".join(path) or "the top level"
        for path, keys in keys_by_path.items()
        if bare_key(key) in map(bare_key, keys)
    ]
    if homes:
        nearest = min(homes, key=lambda home: not home.startswith(".".join(parents)))
        return f"It belongs under {nearest}."
    return did_you_mean(key, siblings) or f"The keys here are: {', '.join(siblings)}."


def _sections(
    annotation: Any, path: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    for argument in get_args(annotation):
        yield from _sections(argument, path)
    if (
        not get_args(annotation)
        and isinstance(annotation, type)
        and issubclass(annotation, Section)
    ):
        yield path, annotation.known_keys()
        for name, field in annotation.model_fields.items():
            yield from _sections(field.annotation, (*path, field.alias or key_of(name)))
