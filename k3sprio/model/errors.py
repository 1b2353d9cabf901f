"""Errors that the user can act on. The command line prints them without a traceback."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[+-]?\d+|[^\W_]")
_UNITS = ("percent", "ratio", "celsius", "bytes", "millis", "seconds", "minutes", "hours", "days")
_ENDING = re.compile(r"(?<=...)(?:ing|ed|es|e|s)$")


class K3sprioError(Exception):
    """The message says what is wrong and how to fix it."""


class AmbiguousError(K3sprioError):
    """A name fits several workloads."""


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
    """A hint that names the one choice of which the word is a misspelling, or nothing.

    To look alike is not enough: `min-pause` is not `max-pause`, nor `uncordon` `cordon`.
    """
    written = _words(word[:100])
    ranks = {choice: _rank(written, choice) for choice in choices if choice}
    best = min(filter(None, ranks.values()), default=None)
    nearest = [choice for choice, rank in ranks.items() if best and rank == best]
    return f"Did you mean {nearest[0]!r}?" if len(nearest) == 1 else ""


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


def _rank(written: list[str], choice: str) -> int | None:
    """1 for the same name in another spelling, more for a looser match, and None for none."""
    meant = _words(choice)
    ours, theirs = "".join(written), "".join(meant)
    if not ours or re.findall(r"[+-]?\d+", ours) != re.findall(r"[+-]?\d+", theirs):
        return None  # train-1 is not train-2
    if ours == theirs:
        return 1
    reordered = any("".join(meant[n:] + meant[:n]) == ours for n in range(len(meant)))
    if reordered or _stem(written) == _stem(meant) or written == _words(choice.split("/")[-1]):
        return 2
    if _is_slip(written, meant):
        return 3
    # Undervolt for Undervoltage, but not swap for swap-out.
    is_cut_short = len(written) == len(meant) and len(written[-1]) > 3 and theirs.startswith(ours)
    return 4 if is_cut_short else None


def _stem(words: list[str]) -> str:
    return "".join(_ENDING.sub("", word) for word in words if word not in _UNITS) or "".join(words)


def _is_slip(written: list[str], meant: list[str]) -> bool:
    """One letter too many, too few, out of place or wrong, where that makes no other word."""
    pairs = [("".join(written), "".join(meant))]
    if len(written) == len(meant):
        pairs = [pair for pair in zip(written, meant, strict=True) if pair[0] != pair[1]]
    return all(_is_one_slip(*pair) for pair in pairs)


def _is_one_slip(ours: str, theirs: str) -> bool:
    same = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), None)
    same = min(len(ours), len(theirs)) if same is None else same
    a, b = ours[same:], theirs[same:]
    if a[1:] == b or a == b[1:] or (a[:2] == b[1::-1] and a[2:] == b[2:]):
        return len(theirs) > 2
    # gpu is not cpu, match not batch, and rule not role.
    return a[1:] == b[1:] and same > 0 and len(theirs) > 4


def quoted(value: object) -> str:
    """A user's value for a message: escaped, and cut short."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
