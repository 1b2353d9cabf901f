"""Follow the kernel's log, the journal or a file.

Each reader yields once for every line, None for one that does not count, so that its caller can
pace it. It ends when the worker is stopped, and raises if the log cannot be read.
"""

import os
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from k3sprio.health.config.definitions import FileMonitor, JournalMonitor
from k3sprio.health.monitors.matching import (
    MAX_LINE_BYTES,
    Line,
    journal_record,
    kernel_record,
    split_line,
    time_of,
)
from k3sprio.host.systemd import child_environment
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import KIB, MIB
from k3sprio.runtime.worker import Worker

POLL_S = 0.5
_IDLE_S = 3600
_CHUNK_BYTES = 16 * KIB  # more than any record of the kernel's
_MAX_BACKLOG_BYTES = 64 * MIB
_HEAD_BYTES = 128


@dataclass(frozen=True, slots=True)
class Start:
    """How much of what was logged earlier counts."""

    since_at: float
    after_position: float  # up to here, an earlier run has dealt with it

    def takes(self, line: Line) -> bool:
        return line.at >= self.since_at and line.position > self.after_position


class Splitter:
    """Whole lines out of chunks, cut to a limit."""

    def __init__(self, max_bytes: int = MAX_LINE_BYTES) -> None:
        self._max_bytes = max_bytes
        self._rest = b""

    def feed(self, chunk: bytes) -> list[str]:
        *lines, rest = (self._rest + chunk).split(b"\n")
        self._rest = rest[: self._max_bytes]
        return [line[: self._max_bytes].decode(errors="replace").rstrip("\r") for line in lines]


def follow_kmsg(
    path: Path, start: Start, worker: Worker, learn: Callable[[str], None]
) -> Iterator[Line | None]:
    """`learn` gets every line, however old."""
    splitter, caught_up = Splitter(), False
    with _open(path) as device:
        with suppress(OSError):
            os.lseek(device.fileno(), 0, os.SEEK_DATA)  # past what `dmesg --clear` has cleared
        worker.failure = ""
        while not worker.stopped:
            try:
                chunk = os.read(device.fileno(), _CHUNK_BYTES)
            except BrokenPipeError:  # a flood overwrote what we had yet to read
                continue
            except BlockingIOError:
                caught_up = True
                worker.wait(_IDLE_S, device.fileno())
                continue
            if not chunk:
                raise K3sprioError(f"{path} is not the kernel's log.")
            for text in splitter.feed(chunk):
                if line := _kernel_line(text):
                    learn(line.text)
                yield line if line and (caught_up or start.takes(line)) else None


def _kernel_line(text: str) -> Line | None:
    if not (record := kernel_record(text)) or not record.message:
        return None
    age_s = max(0, time.monotonic() - record.uptime_s)
    return Line(time.time() - age_s, record.message, record.sequence)


def follow_journal(monitor: JournalMonitor, start: Start, worker: Worker) -> Iterator[Line | None]:
    command = ["journalctl", "--follow", "--no-tail", "--quiet", "--all", "--output=json"]
    command += ["--output-fields=MESSAGE", f"--identifier={monitor.identifier}"]
    command += [f"--since=@{max(0, int(start.since_at))}"]
    if folder := monitor.log_path:
        if not Path(folder).is_dir():
            raise K3sprioError(
                f"There is no journal in {folder}. Remove logPath to read the system's journal."
            )
        command.append(f"--directory={folder}")
    splitter = Splitter(8 * MAX_LINE_BYTES)  # JSON spells a raw byte in up to six
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=child_environment()
    ) as child:
        try:
            assert child.stdout
            worker.failure = ""
            os.set_blocking(output := child.stdout.fileno(), False)
            while worker.wait(_IDLE_S, output):
                try:
                    chunk = os.read(output, _CHUNK_BYTES)
                except BlockingIOError:
                    continue
                if not chunk:
                    raise K3sprioError(f"journalctl ended with status {child.wait()}.")
                for record in map(journal_record, splitter.feed(chunk) or [""]):
                    fresh = record and record.at > start.after_position
                    yield Line(record.at, record.message, record.at) if record and fresh else None
        finally:
            child.kill()


def follow_file(monitor: FileMonitor, start: Start, worker: Worker) -> Iterator[Line | None]:
    """Through rotation, whether that renames the file or truncates it."""
    path = Path(monitor.log_path)
    with ExitStack() as opened:
        file = opened.enter_context(_open_regular(path))
        worker.failure = ""
        file.seek(_backlog_offset(file, monitor, start.since_at))
        splitter, caught_up, head = Splitter(), False, b""
        while not worker.stopped:
            # A truncated file may have grown past our place again, but it begins otherwise.
            earlier_head, head = head, os.pread(file.fileno(), _HEAD_BYTES, 0)
            if os.fstat(file.fileno()).st_size < file.tell() or not head.startswith(earlier_head):
                file.seek(0)
                splitter = Splitter()
            replaced = _is_replaced(path, file)
            if chunk := file.read(_CHUNK_BYTES):
                for text in splitter.feed(chunk) or [""]:
                    line = split_line(monitor, text, time.time())
                    yield line if line and (caught_up or start.takes(line)) else None
            elif replaced:
                opened.close()
                file = opened.enter_context(_open_regular(path))
                splitter, head = Splitter(), b""
            else:
                caught_up = True
                worker.wait(POLL_S)


def _open(path: Path) -> BinaryIO:
    try:
        return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    except OSError as error:
        raise K3sprioError(f"Cannot read {path}: {error.strerror}.") from None


def _open_regular(path: Path) -> BinaryIO:
    if path.exists() and not stat.S_ISREG(path.stat().st_mode):
        raise K3sprioError(f"{path} is not a regular file.")
    return _open(path)


def _is_replaced(path: Path, file: BinaryIO) -> bool:
    """Not while the new file is empty: its writer may still be on the old one."""
    try:
        new = path.stat()
    except FileNotFoundError:
        return False
    return new.st_size > 0 and not os.path.samestat(new, os.fstat(file.fileno()))


def _backlog_offset(file: BinaryIO, monitor: FileMonitor, since_at: float) -> int:
    """A place before the first line that counts, so that a large log need not be read whole."""
    size, back = os.fstat(file.fileno()).st_size, _CHUNK_BYTES
    while back < min(size, _MAX_BACKLOG_BYTES):
        lines = Splitter().feed(os.pread(file.fileno(), _CHUNK_BYTES, size - back))[1:]
        times = (time_of(monitor, text, time.time()) for text in lines)
        if next(filter(None, times), since_at) < since_at:
            break
        back *= 2
    return max(0, size - back)
