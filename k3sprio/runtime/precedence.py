"""Work that can wait gives way to work with a deadline.

Python runs one thread at a time, and on a busy node all of them share the unit's part of a CPU.
The state is the process's, as the interpreter's lock is.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_urgent: set[int] = set()  # thread IDs
_changed = threading.Condition()
# Told True as urgent work begins, and False once none is left.
listeners: list[Callable[[bool], None]] = []


@contextmanager
def urgently() -> Iterator[None]:
    with _changed:
        if not _urgent:
            _announce(urgent=True)
        _urgent.add(threading.get_ident())
    try:
        yield
    finally:
        with _changed:
            _urgent.remove(threading.get_ident())
            if not _urgent:
                _announce(urgent=False)
                _changed.notify_all()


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
