"""What an operator can tell the running engine to do."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class Order:
    """`release` lets all batch work run; `refresh` only makes the loop look again."""

    verb: Literal["pause", "resume", "release", "refresh"]
    actor: str
    target: str = ""  # a name, namespace/name or UID
    for_s: float | None = None
