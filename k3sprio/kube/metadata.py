"""Our labels and annotations on any object, and the keys that look as if they were meant to be."""

import re
from collections.abc import Iterator, Mapping

from k3sprio.kube.kinds import owner_of
from k3sprio.model import names
from k3sprio.model.errors import did_you_mean, quoted
from k3sprio.model.workloads import Json, Metadata, Owner

_LONGEST_ANNOTATION, _MOST_MISTAKES = 200, 5
_NEAR_PREFIX = re.compile(r"k[38]s?[-_.]?prio(?:\.(?:io|com|dev|org))?[-_./](.+)", re.IGNORECASE)
_LABELS = (names.ROLE_LABEL, names.STATE_LABEL)


def texts(mapping: Json | None) -> dict[str, str]:
    """Hand-written manifests hold bare numbers and booleans."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (mapping or {}).items()
    }


def settings_in(annotations: Mapping[str, str]) -> dict[str, str]:
    return {
        key.removeprefix(names.PREFIX): value[:_LONGEST_ANNOTATION]
        for key, value in annotations.items()
        if key.startswith(names.PREFIX) and key != names.LEDGER_ANNOTATION
    }


def mistaken_keys(labels: Mapping[str, str], annotations: Mapping[str, str]) -> tuple[str, ...]:
    """A sentence on each. An unknown annotation with the right prefix is the policy's to find."""
    found = [
        *_mistakes("label", [key for key in labels if key not in _LABELS]),
        *_mistakes("annotation", [key for key in annotations if not key.startswith(names.PREFIX)]),
    ]
    return tuple(found[:_MOST_MISTAKES])


def _mistakes(kind: str, keys: list[str]) -> Iterator[str]:
    for key in keys:
        if not (match := _NEAR_PREFIX.fullmatch(key)):
            continue
        mistake = f"the {kind} {quoted(key)} does nothing"
        if did_you_mean(match[1], ["role"]):
            yield f"{mistake}. Write the label {names.ROLE_LABEL}"
        elif meant := next((n for n in names.SETTINGS if did_you_mean(match[1], [n])), None):
            yield f"{mistake}. Write the annotation {names.PREFIX}{meant}"


def said_by(kind: str, item: Json) -> Metadata | None:
    """Of a namespace or a pod's owner. None if it says nothing to us."""
    metadata = item.get("metadata") or {}
    labels, annotations = texts(metadata.get("labels")), texts(metadata.get("annotations"))
    said = (
        labels.get(names.ROLE_LABEL),
        settings_in(annotations),
        mistaken_keys(labels, annotations),
    )
    return None if said == (None, {}, ()) else Metadata(kind, *said)


def owners_in(metadata: Json) -> tuple[Owner, ...]:
    """Its controller comes first."""
    references = sorted(
        metadata.get("ownerReferences") or (), key=lambda r: not r.get("controller")
    )
    return tuple(owner_of(str(r["kind"]), str(r["name"]), r.get("apiVersion")) for r in references)
