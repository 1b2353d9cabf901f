"""config.yaml, read into a `Config` or refused with every fault at once."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, get_args

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from k3sprio.config import config_map
from k3sprio.config.faults import YAML_SHAPES, message_and_fix
from k3sprio.config.foreign import foreign_kind
from k3sprio.config.migration import migrated, retired_settings
from k3sprio.config.plausibility import implausible
from k3sprio.config.sections import Section, bare_key, key_of
from k3sprio.config.settings import Config
from k3sprio.files.documents import Document, Place, parse_documents
from k3sprio.files.text import read_text
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError, did_you_mean
from k3sprio.model.quantities import MIB

MAX_CONFIG_BYTES = MIB
MOST_FAULTS = 100


def config_in_use(path: Path | None = None) -> Path | None:
    """A file that the user names must exist; the usual one need not."""
    if path:
        return path
    try:
        os.lstat(names.CONFIG_FILE)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass  # it may well be there, and reading it says what is wrong
    return names.CONFIG_FILE


def load_config(path: Path | None = None) -> Config:
    path = config_in_use(path)
    return parse_config(read_text(path, MAX_CONFIG_BYTES), str(path)) if path else Config()


def check_config(path: Path) -> tuple[Config, list[Fault]]:
    """As `load_config`, with warnings about settings that are retired, or valid but implausible."""
    config, documents = _parsed(read_text(path, MAX_CONFIG_BYTES), str(path))
    warnings = [
        w for each in documents for w in (*retired_settings(each), *implausible(config, each))
    ]
    return config, warnings[:MOST_FAULTS]


def parse_config(text: str, file: str = "config.yaml") -> Config:
    """The text may also be manifests that hold our ConfigMap."""
    return _parsed(text, file)[0]


def parse_config_map(text: str, file: str) -> Config:
    """From the ConfigMap's config.yaml."""
    return _validated(parse_documents(text, file, typed=False), file, in_cluster=True)


def load_kept_config_map() -> Config | None:
    """What the service last took from the ConfigMap."""
    if not os.path.lexists(path := names.STATE_DIR / names.KEPT_CONFIG_MAP):
        return None
    return parse_config_map(read_text(path, MAX_CONFIG_BYTES), str(path))


def _parsed(text: str, file: str) -> tuple[Config, list[Document]]:
    documents = parse_documents(text, file, typed=False)
    ours = [each for each in documents if config_map.is_ours(each.data)]
    if manifest := max(ours, key=lambda each: config_map.likeness(each.data), default=None):
        text = config_map.settings_text(manifest.data, manifest)
        documents = parse_documents(text, file, typed=False)
    return _validated(documents, file, in_cluster=bool(manifest)), documents


def _validated(documents: list[Document], file: str, *, in_cluster: bool) -> Config:
    if not documents:
        return Config()
    if kind := foreign_kind(documents[0].data):
        fix = "Name k3sprio's config.yaml. `health check` takes monitors, and `plan` manifests."
        if documents[0].data.get("kind") == "ConfigMap":
            fix = f"k3sprio's own ConfigMap has the name {names.CONFIG_MAP}. {fix}"
        raise InputError(Fault(file, f"is {kind}, not a k3sprio config", fix))
    document = migrated(documents[0])
    for retired in retired_settings(documents[0]):
        _log_once(str(retired))
    faults = [extra.fault((), "a second document starts", "Merge them.") for extra in documents[1:]]
    faults += [
        replace(document.fault(place, "this key appears twice", "Merge the two."), line=line)
        for place, line in document.duplicates
    ]
    faults += [
        document.fault(place, "this key appears twice, in two spellings", "Remove one.")
        for place in _respelled(document.data, ())
    ]
    faults += config_map.host_only(document) if in_cluster else ()
    try:
        config = Config.model_validate(document.data)
    except ValidationError as error:
        faults += [_fault(document, detail) for detail in islice(error.errors(), MOST_FAULTS + 1)]
    if not faults:
        return config
    faults.sort(key=lambda fault: fault.line or 0)
    if len(faults) > MOST_FAULTS:
        faults[MOST_FAULTS:] = [Fault(file, "has more faults", "Check that it is the right file.")]
    raise InputError(*faults)


@cache
def _log_once(message: str) -> None:
    logging.getLogger(__name__).info("%s", message)


def _respelled(data: Any, place: Place) -> Iterator[Place]:
    """Keys that a section would read as one. Labels and the like are keyed by users' words."""
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _respelled(item, (*place, index))
    elif isinstance(data, dict):
        path = tuple(bare_key(step) for step in place if isinstance(step, str))
        if path not in _bare_paths():
            return
        seen = set()
        for key, value in data.items():
            if bare_key(key) in seen:
                yield *place, key
            seen.add(bare_key(key))
            yield from _respelled(value, (*place, key))


@cache
def _bare_paths() -> set[tuple[str, ...]]:
    return {tuple(map(bare_key, path)) for path, _ in _sections(Config, ())}


def _fault(document: Document, detail: ErrorDetails) -> Fault:
    place = _as_written(document.data, detail["loc"])
    if detail["type"] == "extra_forbidden":
        return document.fault(place, "unknown key", _key_hint(detail["loc"], detail["input"]))
    return document.fault(place, *message_and_fix(detail, YAML_SHAPES))


def _as_written(data: Any, location: tuple[str | int, ...]) -> list[str | int]:
    """The location in the user's own spelling, which is what the line numbers go by."""
    place: list[str | int] = []
    for step in location:
        if isinstance(data, dict) and isinstance(step, str):
            if step not in data:
                step = next((key for key in data if bare_key(key) == bare_key(step)), step)
            data = data.get(step)
        elif isinstance(step, int):
            if not isinstance(data, list) or step >= len(data):  # one value in place of a list
                continue
            data = data[step]
        place.append(step)
    return place


def _key_hint(location: tuple[str | int, ...], value: Any) -> str:
    *parents, key = (step for step in location if isinstance(step, str))
    siblings = dict(_sections(Config, ())).get(tuple(parents), [])
    homes = _homes(tuple(parents), key, value)
    is_below = any(len(home) > len(parents) for home in homes)
    near = did_you_mean(key, siblings)
    if is_below or (homes and not near):
        return f"It belongs under {' or '.join('.'.join(h) or 'the top level' for h in homes)}."
    return near or f"The keys here are: {', '.join(siblings)}."


def _homes(parents: tuple[str, ...], key: str, value: Any) -> list[tuple[str, ...]]:
    """Where the key would be, but for its indentation.

    One of the same name elsewhere does something else: `metrics.enabled` turns no swap off.
    """
    keys_by_path = dict(_sections(Config, ()))
    homes = [
        path
        for path, keys in keys_by_path.items()
        for known in keys
        if bare_key(known) == bare_key(key)
        and (path[:-1] == parents or path == parents[: len(path)])
        and ((*path, known) not in keys_by_path or isinstance(value, dict | list))
    ]
    # `enabled` or `port` on its own could be meant for anything.
    return homes if len(homes) == 1 or key.strip().lower() != bare_key(key) else []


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
