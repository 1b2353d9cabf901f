"""The commands that a command line leads to, through `sh -c` and shell scripts. Nothing is run.

This is no shell: every branch counts as taken, and what only running could tell is UNKNOWN.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path, PurePosixPath

from k3sprio.model.errors import Fault
from k3sprio.setup.machine import Machine

UNKNOWN = "\N{OBJECT REPLACEMENT CHARACTER}"  # for what is filled in only as a command runs
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh", "su", "runuser")
_KEYWORDS = ("if", "then", "elif", "else", "while", "until", "do", "!", "{", "exec", "export")
# Any other program may be a wrapper, as env, nice and sudo are. These run none of their arguments.
_NOT_WRAPPER_NAMES = """
[ [[ awk cat chmod cp docker echo grep journalctl killall ln logger ls mv pgrep pkill podman printf
rm sed ssh systemctl test type which
"""
_NOT_WRAPPERS = frozenset(_NOT_WRAPPER_NAMES.split())
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_VARIABLE = re.compile(r"\$(?:(\w+|[@*])|\{(\w+|[@*])(?::?[-=]([^}]*))?\})")
_SUBSTITUTION = re.compile(r"\$\([^()]*\)|`[^`]*`")
_SHEBANG = re.compile(rb"#![^\n]*\b(?:ba|da|a|z|k)?sh\b")
# An init script is run with `start`, and what it does to stop is beside the point.
_STOP_BRANCH = re.compile(
    r"""^[ \t]*(?:["']?stop["']?\).*?;;|\w*stop\w* ?\(\).*?^\})""", re.M | re.S
)
_LONGEST_VALUE = 4096  # a script can double a variable on each line
_MAX_DEPTH = 4
_MAX_WRAPPER_WORDS = 64


@dataclass(frozen=True, slots=True)
class Source:
    """Where a value was written."""

    file: str
    line: int | None = None

    def __str__(self) -> str:
        return self.file if self.line is None else f"{self.file}:{self.line}"

    def fault(self, message: str, fix: str, place: str = "") -> Fault:
        return Fault(self.file, message, fix, self.line, place)


@dataclass(frozen=True, slots=True)
class Command:
    words: tuple[str, ...]
    environment: dict[str, str]
    source: Source

    def running(self, program_pattern: str) -> "Iterator[Command]":
        """From each word that names such a program on, without the wrappers before it."""
        environment = dict(self.environment)
        for index, word in enumerate(self.words[:_MAX_WRAPPER_WORDS]):
            name = PurePosixPath(word).name
            if assignment := _ASSIGNMENT.fullmatch(word):
                environment[assignment[1]] = assignment[2]
            elif name in _NOT_WRAPPERS or self.words[index : index + 2] == ("command", "-v"):
                return
            elif re.fullmatch(program_pattern, name):
                yield Command(self.words[index:], dict(environment), self.source)


class ShellReader:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._read: set[str] = set()  # scripts may call each other

    def command(self, command: Command, depth: int = 0) -> Iterator[Command]:
        """The command itself, and then those inside it."""
        yield command
        if depth >= _MAX_DEPTH:
            return
        for inner in command.running("(?s).*"):
            program, *arguments = inner.words
            variables = inner.environment
            if PurePosixPath(program).name in _SHELLS:
                text, source = _inline_script(arguments), inner.source
                file = next((word for word in arguments if word.startswith("/")), "")
                if not text and file:
                    text, source = self._text(file), Source(file)
                    after_file = arguments[arguments.index(file) + 1 :]
                    variables = variables | {"@": shlex.join(after_file)}
            elif program.startswith("/") and _SHEBANG.match(self._machine.head(program, 80)):
                text, source = self._text(program), Source(program)
                variables = variables | {"@": shlex.join(arguments)}
            else:
                continue
            yield from self.script(text, source, variables, depth + 1)
            return

    def script(
        self, text: str, source: Source, variables: dict[str, str], depth: int = 0
    ) -> Iterator[Command]:
        """A whole one if the source has no line. It assigns to `variables`, as if sourced."""
        for number, line in _logical_lines(text):
            where = source if source.line else replace(source, line=number)
            for raw in _simple_commands(line):
                words = tuple(filled for word in raw for filled in _expand(word, variables))
                if all(assignments := [_ASSIGNMENT.fullmatch(word) for word in words]):
                    variables |= {each[1]: each[2] for each in assignments if each}
                elif words[0] in (".", "source") and words[1:] and depth < _MAX_DEPTH:
                    sourced = self._text(words[1])
                    yield from self.script(sourced, Source(words[1]), variables, depth + 1)
                else:
                    yield from self.command(Command(words, dict(variables), where), depth)

    def _text(self, file: str) -> str:
        if not file.startswith("/") or file in self._read:
            return ""
        self._read.add(file)
        return self._machine.read_if_possible(Path(file))


def _inline_script(arguments: Sequence[str]) -> str:
    pairs = pairwise(arguments)
    return next((text for flag, text in pairs if re.fullmatch(r"-[a-z]*c[a-z]*", flag)), "")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    text = _STOP_BRANCH.sub(lambda branch: "\n" * branch[0].count("\n"), text)
    number = 1
    for line in re.split(r"(?<!\\)\n", text):
        yield number, line.replace("\\\n", "")
        number += line.count("\n") + 1


def _simple_commands(line: str) -> Iterator[list[str]]:
    """Split at `;`, `&&` and the like, with no keywords and no redirections."""
    lexer = shlex.shlex(_SUBSTITUTION.sub(UNKNOWN, line), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    try:
        tokens = iter([*lexer, ";"])
    except ValueError:  # a quote that goes on in the next line
        return
    words: list[str] = []
    for token in tokens:
        if re.fullmatch(r"&?[<>]+[&|]?", token):
            next(tokens, None)
            words = words[:-1] if words[-1:] in (["1"], ["2"]) else words
        elif re.fullmatch(r"[;&|()]+", token):
            if words:
                yield words
            words = []
        elif words or token not in _KEYWORDS:
            words.append(token)
    if words:
        yield words


def _expand(word: str, variables: dict[str, str]) -> list[str]:
    def value(variable: re.Match[str]) -> str:
        name = (variable[1] or variable[2]).replace("*", "@")
        return variables.get(name) or variable[3] or (UNKNOWN if name == "HOSTNAME" else "")

    filled = _VARIABLE.sub(value, word)[:_LONGEST_VALUE]
    if word in ("$@", "${@}"):
        with suppress(ValueError):
            return shlex.split(filled)
    return filled.split() if _VARIABLE.fullmatch(word) else [filled]
