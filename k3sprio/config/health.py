"""The `health` section of the config. docs/health.md explains it."""

import re
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator

from k3sprio.config.sections import AnyCase, OneOrMany, Seconds, Section
from k3sprio.model.errors import quoted
from k3sprio.model.quantities import duration_text, parse_duration_s
from k3sprio.model.workloads import Word

TRUE, FALSE, UNKNOWN = "True", "False", "Unknown"
CONDITION_TYPE = re.compile(r"[A-Za-z][\w./-]{0,252}", re.ASCII)


@dataclass(frozen=True, slots=True)
class Criterion:
    """A node condition that has had this status for this long."""

    type: str
    status: str = TRUE
    for_s: float = 0.0

    def __str__(self) -> str:
        return f"{self.type}={self.status},{duration_text(self.for_s)}"


def parse_criterion(text: object) -> Criterion:
    """Draino's `Type` or `Type=Status,Duration`."""
    head, comma, duration = str(text).partition(",")
    name, equals, status = (part.strip() for part in head.partition("="))
    if not CONDITION_TYPE.fullmatch(name) or (comma and not equals):
        raise ValueError(
            f"{quoted(text)} is not a condition. Write it like DiskFailing or Ready=Unknown,5m"
        )
    status = status.capitalize() if equals else TRUE
    if status not in (TRUE, FALSE, UNKNOWN):
        raise ValueError(f"{quoted(text)} has no valid status. Write True, False or Unknown")
    return Criterion(name, status, parse_duration_s(duration) if comma else 0.0)


def _rejoin(value: Any) -> list[Any]:
    """YAML splits `[Ready=Unknown,5m]` at the comma."""
    items: list[Any] = []
    for item in value if isinstance(value, list | tuple) else [value]:
        if items and str(item)[:1].isdigit() and re.fullmatch("[^=,]+=[^=,]+", str(items[-1])):
            items[-1] = f"{items[-1]},{item}"
        else:
            items.append(item)
    return items


def absolute_path(path: str) -> str:
    if not path.startswith("/") or not path.isprintable():
        raise ValueError(f"{quoted(path)} is not an absolute path. Start it with a slash")
    return path


def parse_lifetime_s(text: object) -> float | None:
    if str(text).strip().lower() == "never":
        return None
    if not (seconds := parse_duration_s(text)):
        raise ValueError("a condition cannot expire at once. Write never or, say, 1h")
    return seconds


_Criterion = Annotated[
    Criterion, PlainValidator(parse_criterion, json_schema_input_type=str), PlainSerializer(str)
]
_Lifetime = Annotated[
    float | None,
    BeforeValidator(parse_lifetime_s, json_schema_input_type=str),
    PlainSerializer(lambda seconds: duration_text(seconds) if seconds else "never"),
]


class RemedyAction(Word):
    REPORT = "report"
    PAUSE_BATCH = "pause-batch"
    CORDON = "cordon"
    DRAIN = "drain"

    @property
    def cordons(self) -> bool:
        return self in (RemedyAction.CORDON, RemedyAction.DRAIN)


class Remedy(Section):
    """Any one of the conditions is enough, so an empty list matches nothing."""

    conditions: Annotated[tuple[_Criterion, ...], BeforeValidator(_rejoin)] = ()
    action: AnyCase[RemedyAction] = RemedyAction.REPORT
    node_labels: dict[str, str] = Field(default_factory=dict)
    dry_run: bool = False


class DrainConfig(Section):
    delay_s: Seconds = 10
    buffer_s: Seconds = 600
    max_grace_period_s: Seconds = 480
    eviction_headroom_s: Seconds = 30
    evict_daemonset_pods: bool = False
    evict_statefulset_pods: bool = False
    evict_emptydir_pods: bool = False
    evict_unreplicated_pods: bool = False
    protected_pod_annotations: OneOrMany[str] = ()  # KEY or KEY=VALUE


class HealthConfig(Section):
    enabled: bool = True
    builtin: bool = True
    ignore: OneOrMany[str] = ()  # reasons or conditions of the built-in rules
    overheating_celsius: Annotated[int, Field(ge=1)] = 85
    monitors: OneOrMany[Annotated[str, AfterValidator(absolute_path)]] = ()  # files or folders
    expire: dict[str, _Lifetime] = Field(default_factory=dict)  # by condition, or `*`
    remedies: tuple[Remedy, ...] = ()
    drain: DrainConfig = Field(default_factory=DrainConfig)
