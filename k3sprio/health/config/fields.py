"""The kinds of value in a monitor file, as types that pydantic validates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from pydantic import AfterValidator, GetPydanticSchema, PlainValidator
from pydantic_core import PydanticUseDefault

from k3sprio.config.health import CONDITION_TYPE, absolute_path
from k3sprio.health.config.patterns import Pattern, encode
from k3sprio.health.config.time_layouts import Layout
from k3sprio.model.errors import quoted
from k3sprio.model.quantities import parse_duration_s

KUBERNETES_CONDITIONS = (
    "Ready",
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
)
_MAX_NAME_LENGTH = 128  # the most that the API server takes for an event's reason


@dataclass(frozen=True, slots=True)
class Key:
    """Where a field is written in the file. One with an example is required."""

    name: str
    example: str = ""


def _name(name: str) -> str:
    if len(encode(name)) > _MAX_NAME_LENGTH or not name.isprintable():
        fix = f"Write one line of at most {_MAX_NAME_LENGTH} characters"
        raise ValueError(f"{quoted(name)} is not a name. {fix}")
    return name


def _condition_type(name: str) -> str:
    if name in KUBERNETES_CONDITIONS:
        fix = f"Remove it, and to act on it, name it in a remedy, as in {name}=Unknown,5m"
        raise ValueError(f"{name} belongs to the kubelet, which would fight over it. {fix}")
    if not CONDITION_TYPE.fullmatch(name):
        raise ValueError(f"{quoted(name)} is not a name. Write it like DiskProblem")
    return name


def _rule_type(name: str) -> str:
    if name not in ("temporary", "permanent"):
        fix = "Write temporary for an event, or permanent for a condition"
        raise ValueError(f"{quoted(name)} is not a rule type. {fix}")
    return name


def count_up_to(most: int) -> AfterValidator:
    def check(count: int) -> int:
        if count == 0:
            raise PydanticUseDefault
        if not 0 < count <= most:
            raise ValueError(f"{quoted(count)} is out of range. Write 1 to {most}")
        return count

    return AfterValidator(check)


def _positive_s(value: object) -> float:
    if not (seconds := parse_duration_s(value)):
        raise ValueError("it must be more than zero. Write it like 30s")
    return seconds


def _pattern(text: str, *, anchored: bool = False) -> Pattern:
    try:
        plain = Pattern(text, captures=not anchored)
        return Pattern(text + r"\z") if anchored else plain
    except ValueError as error:
        fix = "Write it in Go's RE2 syntax, which has no look-around and no back-references"
        raise ValueError(f"the pattern is not valid: {error}. {fix}") from None


def _from_text(parse: Callable[[str], Any]) -> GetPydanticSchema:
    return GetPydanticSchema(lambda _, schema_of: schema_of(Annotated[str, AfterValidator(parse)]))


Name = Annotated[str, AfterValidator(_name)]
Text = Annotated[str, AfterValidator(lambda text: encode(text).decode())]
ConditionType = Annotated[str, AfterValidator(_condition_type)]
RuleType = Annotated[str, AfterValidator(_rule_type)]
LogPath = Annotated[str, AfterValidator(absolute_path)]
Duration = Annotated[float, PlainValidator(lambda value: parse_duration_s(value))]
PositiveDuration = Annotated[float, PlainValidator(_positive_s)]
Regex = Annotated[Pattern, _from_text(_pattern)]
AnchoredRegex = Annotated[Pattern, _from_text(partial(_pattern, anchored=True))]
TimeLayout = Annotated[Layout, _from_text(Layout)]
