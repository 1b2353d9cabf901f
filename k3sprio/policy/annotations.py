"""The settings that a pod, its owners and its namespace give it, and what is wrong with them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from k3sprio.config.settings import parse_allowance_bytes
from k3sprio.model import names
from k3sprio.model.errors import did_you_mean, quoted
from k3sprio.model.plans import Pause
from k3sprio.model.quantities import parse_duration_s
from k3sprio.model.workloads import ActiveWhen, Metadata, OnPriority, Word, Workload

_RFC_3339 = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.\d+)?(Z|[+-]\d\d:\d\d)", re.ASCII)
_POD, _PAUSE = "pod", "pause"


def not_a_choice(text: str, choices: Iterable[str]) -> str:
    words = list(map(str, choices))
    hint = did_you_mean(text, words) or f"Write one of {', '.join(words)}"
    return f"{quoted(text)} is not a choice. {hint}"


def _choice(choices: type[Word]) -> Callable[[str], Word]:
    def parse(text: str) -> Word:
        if text.strip().lower() not in list(choices):
            raise ValueError(not_a_choice(text, choices))
        return choices(text.strip().lower())

    return parse


def _flag(text: str) -> bool:
    if text.strip().lower() not in ("true", "false"):
        raise ValueError(not_a_choice(text, ("true", "false")))
    return text.strip().lower() == "true"


def parse_until_at(text: str) -> float:
    word = text.strip().upper()
    if word in ("TRUE", "FALSE"):
        return math.inf if word == "TRUE" else -math.inf
    if not (match := _RFC_3339.fullmatch(word)):
        fix = "Write true, or a time with its zone, like 2030-01-31T18:00:00Z"
        raise ValueError(f"{quoted(text)} is not a time. {fix}")
    return datetime.fromisoformat(match[1] + match[2].replace("Z", "+00:00")).timestamp()


# With the name of the rule's field that each stands for.
RULE_SETTINGS: dict[str, tuple[str, Callable[[str], object]]] = {
    "on-priority": ("on_priority", _choice(OnPriority)),
    "active-when": ("active_when", _choice(ActiveWhen)),
    "max-pause": ("max_pause_s", parse_duration_s),
    "swap": ("swap_bytes", parse_allowance_bytes),
    "keep-requests": ("keep_requests", _flag),
    "keep-probes": ("keep_probes", _flag),
    "keep-deadline": ("keep_deadline", _flag),
    "lend": ("lend", _flag),
}


def read_annotations(workload: Workload, ignored: list[str]) -> tuple[dict[str, Any], Pause | None]:
    """The nearest of each setting. Of pauses it is the longest, so a pod cannot undo its Job's."""
    if not (workload.annotations or workload.mistaken_keys or workload.inherited):
        return {}, None
    settings: dict[str, Any] = {}
    pauses: list[Pause] = []
    own = Metadata(_POD, None, workload.annotations, workload.mistaken_keys)
    for holder in (own, *workload.inherited):
        faults = [*holder.mistaken_keys, *_read(holder, settings, pauses)]
        ignored += [each if holder is own else f"on its {holder.kind}, {each}" for each in faults]
    return settings, max(pauses, key=lambda each: each.until_at, default=None)


def _read(holder: Metadata, settings: dict[str, Any], pauses: list[Pause]) -> Iterator[str]:
    """Adds to `settings` and `pauses`, and yields the faults."""
    for key, text in holder.annotations.items():
        try:
            if key == _PAUSE:
                pauses.append(Pause(holder.kind, parse_until_at(text)))
            elif key not in RULE_SETTINGS:
                hint = "Make it a label" if key == "role" else did_you_mean(key, names.SETTINGS)
                yield f"{names.PREFIX}{key} is not a k3sprio annotation. {hint}".strip()
            elif holder.kind == names.NAMESPACE:
                yield f"{names.PREFIX}{key} does nothing. Put it on the pod, or in a rule"
            else:
                field, parse = RULE_SETTINGS[key]
                settings.setdefault(field, parse(text))
        except ValueError as error:
            yield f"{names.PREFIX}{key}: {error}"
