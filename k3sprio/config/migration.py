"""Settings that no longer mean anything. A file that has them still loads."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from k3sprio.config.sections import bare_key
from k3sprio.files.documents import Document, Place
from k3sprio.model.errors import Fault

_RETIRED = {
    "batch.eased-cpu": "a pod that cannot be paused runs on the spare CPU",
    "batch.resume-gap": "pods resume as soon as their memory fits",
    "pool.cpu.margin-percent": "the kernel shares out the CPU",
    "pool.cpu.floor": "a pod counts as the CPU that it requests",
    "pool.memory.floor": "a pod counts as the memory that it requests or uses",
}
_BY_PATH = {tuple(map(bare_key, key.split("."))): why for key, why in _RETIRED.items()}
_DEEPEST = max(map(len, _BY_PATH))


def migrated(document: Document) -> Document:
    return replace(document, data=_without_retired(document.data, (), []))


def retired_settings(document: Document) -> Iterator[Fault]:
    places: list[Place] = []
    _without_retired(document.data, (), places)
    for place in places:
        why = _BY_PATH[tuple(map(bare_key, place))]
        yield document.fault(place, f"this setting has no effect, since {why}", "Remove it.")


def _without_retired(data: Any, place: Place, found: list[Place]) -> Any:
    if not isinstance(data, dict) or len(place) == _DEEPEST:
        return data
    kept = {}
    for key, value in data.items():
        if tuple(map(bare_key, (*place, key))) in _BY_PATH:
            found.append((*place, key))
        else:
            kept[key] = _without_retired(value, (*place, key), found)
    return kept
