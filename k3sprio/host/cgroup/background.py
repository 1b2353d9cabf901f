"""Running work at the lowest CPU weight on the node.

A weight ranks only siblings, so no thread of the service can weigh less than `system.slice`. The
work therefore runs in a forked process, in a cgroup of its own at the top of the tree. A starved
thread would hold the interpreter's lock, too.
"""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from k3sprio.host import syscalls
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.cgroup.writer import WEIGHT

_NAME = "k3sprio-background"


@contextmanager
def at_lowest_weight(root: Cgroup, numbers: Iterable[int]) -> Iterator[Iterator[int]]:
    """Works through a lazy iterable in another process, which ends when the block does."""
    cgroup = root / _NAME
    Path(cgroup.path).mkdir(exist_ok=True)
    try:
        if cgroup.has(WEIGHT):
            cgroup.write(WEIGHT, "1")
        read_end, write_end = os.pipe()
        if not (pid := os.fork()):
            _work(cgroup, numbers, write_end)
        os.close(write_end)
        try:
            with os.fdopen(read_end) as lines:
                yield map(int, lines)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    finally:
        remove_background_cgroup(root)


def remove_background_cgroup(root: Cgroup) -> None:
    with suppress(OSError):
        Path((root / _NAME).path).rmdir()


def _work(cgroup: Cgroup, numbers: Iterable[int], write_end: int) -> None:
    """It is outside the unit's cgroup, so it must not outlive the service or hold its sockets."""
    try:
        syscalls.die_with_parent()
        os.closerange(3, write_end)
        os.closerange(write_end + 1, os.sysconf("SC_OPEN_MAX"))
        cgroup.write("cgroup.procs", "0")
        for number in numbers:
            os.write(write_end, b"%d\n" % number)
    finally:
        os._exit(0)
