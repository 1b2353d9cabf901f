"""The settings as YAML, with a comment on where each is from."""

from collections.abc import Mapping
from typing import Any

import yaml

from k3sprio.files.documents import Place, parse_documents, place_text


def source_of_each(sources: Mapping[Place, str]) -> dict[str, str]:
    return {place_text(place): source for place, source in sources.items()}


def annotated_yaml(settings: Any, sources: Mapping[Place, str], *, allow_unicode: bool) -> str:
    """A comment has a line of its own, since a value may go on over several."""
    text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=allow_unicode)
    (document,) = parse_documents(text, "")
    by_line = {document.lines[place]: source for place, source in sources.items()}
    lines = ["# Each comment says where the value below it is from. The others are defaults."]
    for number, line in enumerate(text.removesuffix("\n").split("\n"), 1):
        if number in by_line:
            indent = line[: len(line) - len(line.lstrip())]
            lines.append(f"{indent}# from {ascii(by_line[number])[1:-1]}")
        lines.append(line)
    return "\n".join(lines)
