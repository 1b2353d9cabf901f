"""Work that can wait gives way to work with a deadline.

Python runs one thread at a time, and on a busy node all of them share the unit's part of a CPU.
The state is the process's, as the interpreter's lock is.
"""

import os
import select
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from itertools import groupby

_urgent: set[object] = set()
_changed = threading.Condition()
# Told True as urgent work begins, and False once none is left.
listeners: list[Callable[[bool], None]] = []


@contextmanager
def urgently() -> Iterator[None]:
    work = object()
    with _changed:
        if not _urgent:
            _announce(urgent=True)
        _urgent.add(work)
    try:
        yield
    finally:
        with _changed:
            _urgent.remove(work)
            if not _urgent:
                _announce(urgent=False)
                _changed.notify_all()


def urgent_while_behind(chunks: Iterable[bytes], socket_fd: int) -> Iterator[bytes]:
    """A stream comes in order, so urgent news may wait behind a backlog of any length."""
    poller = select.poll()
    poller.register(socket_fd, select.POLLIN)
    for has_backlog, run in groupby(chunks, lambda _: bool(poller.poll(0))):
        with urgently() if has_backlog else nullcontext():
            yield from run


def _announce(*, urgent: bool) -> None:
    for listener in listeners:
        listener(urgent)


def give_way(timeout_s: float) -> None:
    """Returns once nothing urgent is going on, or after this long."""
    with _changed:
        _changed.wait_for(lambda: not _urgent, timeout_s)


def set_niceness(niceness: int) -> None:
    """Of this thread, and of those that it starts. It ranks them within the unit's cgroup only."""
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), niceness)
