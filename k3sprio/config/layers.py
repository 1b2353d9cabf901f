"""The host's config file laid over the settings of the ConfigMap, and where each value is from."""

from collections.abc import Iterator
from typing import Any

from pydantic import ValidationError

from k3sprio.config.config_map import LISTS, SECTIONS
from k3sprio.config.faults import YAML_SHAPES, message_and_fix
from k3sprio.config.settings import Config
from k3sprio.files.documents import Place, place_text
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError


def layered(host: Config, cluster: Config | None) -> Config:
    """The host wins, key by key. Its rules come first, since the first that matches counts."""
    if cluster is None or not host.config_map.enabled:
        return host
    try:
        merged = Config.model_validate(_over(_given(host), _given(cluster)))
    except ValidationError as error:
        detail = error.errors()[0]
        message, fix = message_and_fix(detail, YAML_SHAPES)
        message = f"together with the host's config file, {message}"
        place = place_text(detail["loc"])
        raise InputError(Fault(names.CONFIG_MAP_TITLE, message, fix, place=place)) from None
    changes = {name: getattr(merged, name) for name in SECTIONS}
    changes |= {name: getattr(host, name) + getattr(cluster, name) for name in LISTS}
    return host.model_copy(update=changes)


def sources(host: Config, cluster: Config | None, host_name: str) -> dict[Place, str]:
    """Of each value that is not a default. A rule or a window counts as one value."""
    layers = [(host, host_name)]
    if cluster and host.config_map.enabled:
        layers.append((cluster, names.CONFIG_MAP_TITLE))
    found: dict[Place, str] = {}
    for config, name in reversed(layers):
        given = config.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={*LISTS})
        found |= dict.fromkeys(_places(given, ()), name)
    for key in LISTS:
        items = (name for config, name in layers for _ in getattr(config, key))
        found |= {(key, index): name for index, name in enumerate(items)}
    return found


def _given(config: Config) -> dict[str, Any]:
    return config.model_dump(mode="json", by_alias=True, exclude_unset=True, include=SECTIONS)


def _over(upper: Any, lower: Any) -> Any:
    if not (isinstance(upper, dict) and isinstance(lower, dict)):
        return upper
    return lower | {key: _over(value, lower.get(key)) for key, value in upper.items()}


def _places(data: Any, place: Place) -> Iterator[Place]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _places(value, (*place, key))
    else:
        yield place
