"""A user's file as clean text, whatever saved it."""

import io
import json
import sys
from collections.abc import Iterator
from pathlib import Path

from k3sprio.model.errors import Fault, InputError
from k3sprio.model.quantities import MIB, human_bytes

MAX_OBJECTS_BYTES = 32 * MIB  # of one file of saved objects
STDIN = Path("-")
BAD_BYTE = "\N{REPLACEMENT CHARACTER}"
BAD_BYTE_ADVICE = ("a character in it is not UTF-8, and is lost", "Save the file as UTF-8.")


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file, or standard input for `-`."""
    return decode(_read_bytes(path, max_bytes))


def read_lines(path: Path, max_bytes: int, max_letters: int) -> Iterator[str]:
    """As `read_text`, but decoded one line at a time. A long line is cut short."""
    raw = _read_bytes(path, max_bytes).lstrip(b"\0")
    text = io.TextIOWrapper(io.BytesIO(raw), json.detect_encoding(raw), errors="replace")
    while line := text.readline(max_letters):
        rest = line
        while rest and not rest.endswith("\n"):
            rest = text.readline(max_letters)
        yield line.rstrip("\n\x1a")


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        if path == STDIN:
            raw = sys.stdin.buffer.read(max_bytes + 1)
        else:
            with path.open("rb") as file:
                raw = file.read(max_bytes + 1)
    except OSError as error:
        fix = "Run as root." if isinstance(error, PermissionError) else "Check the path."
        raise InputError(Fault(str(path), f"cannot be read: {error.strerror}", fix)) from None
    if len(raw) > max_bytes:
        limit = f"is larger than the limit of {human_bytes(max_bytes)}"
        raise InputError(Fault(str(path), limit, "Check that it is the right file, or split it."))
    return raw


def decode(raw: bytes) -> str:
    """UTF-8 or UTF-16, with Unix line ends. A byte that is neither becomes U+FFFD, as in Go."""
    raw = raw.lstrip(b"\0")  # the hole in a log that was truncated under its writer
    text = raw.decode(json.detect_encoding(raw), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
