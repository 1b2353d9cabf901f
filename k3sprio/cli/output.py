"""What every command shares for printing."""

import io
import json
import os
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from typing import Annotated, Any

import typer

from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.model.printing import printable

JsonFlag = Annotated[bool, typer.Option("--json", help="Print JSON.")]
_TABLE_ROWS = 1000


class _Stdout(io.FileIO):
    """The first write that fails is an error for the user. Later ones are dropped."""

    has_failed = False

    def write(self, data: Any) -> int:
        if self.has_failed:
            return len(data)
        try:
            return super().write(data)
        except OSError as error:
            self.has_failed = True
            raise K3sprioError(f"The output is incomplete: {error.strerror}.") from None


def guard_stdout() -> None:
    """However a command prints, a full disk or a closed pipe then raises K3sprioError."""
    if sys.stdout is not (old := sys.__stdout__):
        return  # a caller collects the output
    descriptor = old.fileno() if old else os.open(os.devnull, os.O_RDONLY)  # closed, so it fails
    sys.stdout = io.TextIOWrapper(
        io.BufferedWriter(_Stdout(descriptor, "w", closefd=False)),
        old.encoding if old else None,
        errors="backslashreplace",  # a name that the locale lacks is no error
        line_buffering=bool(old and (old.line_buffering or old.write_through)),
    )


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2))


def print_json_rows(key: str, rows: Iterable[Mapping[str, object]]) -> None:
    """One object that holds the list, written as the rows come. An error midway joins it."""
    opening = before = f'{{"{key}": [\n'
    try:
        for row in rows:
            sys.stdout.write(f"{before}  {json.dumps(row)}")
            before = ",\n"
    except K3sprioError as error:
        if before == opening:
            raise
        print_error(error, as_json=False)
        print("\n],", _error_json(error).removeprefix("{"))
        raise typer.Exit(1) from None
    print(f'{{"{key}": []}}' if before == opening else "\n]}")


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[int] = ()
) -> bool:
    """Written as the rows come, and aligned a page at a time. False if there were none."""
    from k3sprio.render.tables import table

    rest, has_begun = iter(rows), False
    while page := list(islice(rest, _TABLE_ROWS)):
        lines = table([headings, *page], right)
        print("\n".join(lines[1:] if has_begun else lines))
        has_begun = True
    return has_begun


def print_text(text: str) -> None:
    """Print lines that may hold users' words."""
    print("\n".join(map(printable, text.split("\n"))))


def print_lines(lines: Iterable[str]) -> None:
    print_text("\n".join(lines))


def print_answer(answer: str, *, as_json: bool) -> None:
    """What the service said to a command."""
    if as_json:
        print_json({"ok": True, "message": answer})
    else:
        print(printable(answer))


def print_error(error: K3sprioError, *, as_json: bool) -> None:
    for line in str(error).split("\n"):
        print(f"k3sprio: {printable(line)}", file=sys.stderr)
    if as_json:
        print(_error_json(error))


def _error_json(error: K3sprioError) -> str:
    """On one line, since it may follow others in a stream of objects."""
    faults = error.faults if isinstance(error, InputError) else ()
    return json.dumps({"ok": False, "error": str(error), "faults": [asdict(f) for f in faults]})
