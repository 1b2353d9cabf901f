"""A user's file as clean text, whatever saved it."""

import codecs
import sys
from pathlib import Path

from k3sprio.model.errors import Fault, InputError
from k3sprio.model.quantities import human_bytes

STDIN = Path("-")


def read_text(path: Path, max_bytes: int) -> str:
    """Read a file, or standard input for `-`."""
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
    return decode(raw)


def decode(raw: bytes) -> str:
    """Text with no byte order mark, and with Unix line ends."""
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # PowerShell's `>`
        text = raw.decode("utf-16", errors="replace")
    else:
        try:
            text = raw.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
