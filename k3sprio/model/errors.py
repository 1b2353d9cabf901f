"""Errors that the user can act on. The command line prints them without a traceback."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches


class K3sprioError(Exception):
    """The message says what is wrong and how to fix it."""


@dataclass(frozen=True, slots=True)
class Fault:
    """One thing wrong in a file."""

    file: str
    message: str
    fix: str = ""
    line: int | None = None
    place: str = ""  # such as `rules[2].role`

    def __str__(self) -> str:
        where = self.file if self.line is None else f"{self.file}:{self.line}"
        what = ": ".join(part for part in (where, self.place, self.message) if part)
        return f"{what}. {self.fix}" if self.fix else what


class InputError(K3sprioError):
    """Everything that is wrong in the user's files, reported at once."""

    def __init__(self, *faults: Fault) -> None:
        super().__init__("\n".join(map(str, faults)))
        self.faults = faults


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A hint that names the nearest choice, or nothing if none is near."""
    by_lowercase = {choice.lower(): choice for choice in choices}
    near = get_close_matches(word[:100].lower(), by_lowercase, n=1)
    return f"Did you mean {by_lowercase[near[0]]!r}?" if near else ""


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut short."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
