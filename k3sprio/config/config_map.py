"""The ConfigMap that configures k3sprio from the cluster, and what it may hold.

Whoever can write it need not be root on the host. So it can set nothing that runs a script, names
a unit or a path, or opens a port.
"""

import re
from collections.abc import Iterator
from typing import Any

from k3sprio.config.sections import bare_key
from k3sprio.config.settings import Config
from k3sprio.files.documents import Document, Place
from k3sprio.files.text import decode
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError, quoted

# What it may set: the sections that are merged key by key, and the lists that are joined.
SECTIONS = {"priority", "batch", "pool"}
LISTS = ("rules", "windows")
_SECTION = re.compile(f"^({'|'.join((*SECTIONS, *LISTS))}):", re.MULTILINE)
_ON_THE_HOST = f"Move it to {names.CONFIG_FILE} on the node."


def is_ours(data: Any) -> bool:
    """Or is meant to be, or is a List that holds such a one."""
    return any(likeness(item) for _, item in _objects(data))


def likeness(item: Any) -> int:
    """0 for any other object, 1 for our settings under a wrong name, and more for ours."""
    metadata = item.get("metadata") if isinstance(item, dict) else None
    if not isinstance(metadata, dict) or item.get("kind") != "ConfigMap":
        return 0
    name, namespace = str(metadata.get("name")), metadata.get("namespace")
    if name == names.CONFIG_MAP and namespace == names.SYSTEM_NAMESPACE:
        return 3
    has_settings = any(_SECTION.search(str(text)) for _, text in _items(item.get("data")))
    if name == names.CONFIG_MAP and not namespace:
        return 2 if has_settings or names.CONFIG_MAP_KEY in dict(_items(item.get("data"))) else 0
    return int(names.CONFIG_MAP in name and has_settings and not metadata.get("uid"))


def _objects(data: Any) -> list[tuple[Place, Any]]:
    items = data.get("items") if isinstance(data, dict) else None
    if not isinstance(items, list):
        return [((), data)]
    return [(("items", index), item) for index, item in enumerate(items)]


def settings_text(item: dict[str, Any], document: Document, place: Place = ()) -> str:
    """Its config.yaml, on the same lines as in the manifest."""
    inside, item = max(_objects(item), key=lambda each: likeness(each[1]))
    place = (*place, *inside)

    def refusal(steps: Place, message: str, fix: str) -> InputError:
        return InputError(document.fault((*place, *steps), message, fix))

    for key, wanted in (("name", names.CONFIG_MAP), ("namespace", names.SYSTEM_NAMESPACE)):
        if (found := item["metadata"].get(key) or wanted) != wanted:
            message = f"k3sprio does not read a ConfigMap whose {key} is {quoted(found)}"
            raise refusal(("metadata", key), message, f"Write {wanted}.")
    data, key = item.get("data") or {}, names.CONFIG_MAP_KEY
    if not isinstance(data, dict) or (data and key not in data):
        raise refusal(("data",), f"there is no key {key}", "Put the settings under that key.")
    if not isinstance(text := data.get(key) or "", str):
        raise refusal(("data", key), "this must be text", f"Write `{key}: |`, with the bar.")
    return "\n" * document.lines.get((*place, "data", key), 0) + decode(
        text.encode(errors="replace")
    )


def host_only(document: Document) -> Iterator[Fault]:
    """The keys that a config file may have, and a ConfigMap may not."""
    forbidden = set(map(bare_key, Config.known_keys())) - {"version", *SECTIONS, *LISTS}
    for key, value in _items(document.data):
        if bare_key(key) in forbidden:
            yield document.fault((key,), "a ConfigMap cannot set this", _ON_THE_HOST)
        if bare_key(key) == "rules" and isinstance(value, list):
            for place in _units(value):
                yield document.fault((key, *place), "a ConfigMap cannot name a unit", _ON_THE_HOST)


def _units(rules: list[Any]) -> Iterator[Place]:
    for index, rule in enumerate(rules):
        for key, match in _items(rule):
            for name, units in _items(match) if bare_key(key) == "match" else ():
                if bare_key(name) == "unit" and units:
                    yield index, key, name


def _items(data: Any) -> list[tuple[str, Any]]:
    return list(data.items()) if isinstance(data, dict) else []
