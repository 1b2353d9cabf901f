"""Reading a resumed workload's memory back from swap in bulk, ahead of its page faults.

It is best effort: where the kernel refuses, the workload faults its pages in by itself.
"""

import threading
from collections.abc import Collection, Iterator
from contextlib import suppress

from k3sprio.host import syscalls
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.memory.reclaimer import give_way_to_other_threads
from k3sprio.host.memory.smaps import in_steps, read_smaps
from k3sprio.model.quantities import MIB
from k3sprio.runtime.worker import Worker

_STEP_BYTES = 4 * MIB  # the process cannot map memory during a step
_FULL_PERCENT = 90  # of its limit; more would only push its other pages out


class Prefetcher:
    def __init__(self) -> None:
        self._wanted: frozenset[Cgroup] = frozenset()
        self._begun: set[Cgroup] = set()
        self._lock = threading.Lock()
        self._worker = Worker("prefetcher", self._run, essential=True)
        self._worker.start()

    def want(self, containers: Collection[Cgroup]) -> None:
        """Each is gone through once, and no further than while it is wanted."""
        with self._lock:
            self._wanted = frozenset(containers)
            self._begun &= self._wanted
            if self._wanted - self._begun:
                self._worker.wake()

    def _run(self, worker: Worker) -> None:
        give_way_to_other_threads()
        while worker.wait():
            while container := self._begin_next():
                for pid in container.pids():
                    with suppress(OSError):  # it has exited, or the kernel is too old
                        self._fetch(pid, container)

    def _begin_next(self) -> Cgroup | None:
        with self._lock:
            if container := next(iter(self._wanted - self._begun), None):
                self._begun.add(container)
            return container

    def _fetch(self, pid: int, container: Cgroup) -> None:
        with syscalls.process(pid) as pidfd:
            for mapping in swapped_mappings(f"/proc/{pid}/smaps"):
                for address, size_bytes in in_steps(mapping, _STEP_BYTES):
                    if container not in self._wanted or _is_full(container):
                        return
                    syscalls.will_need(pidfd, address, size_bytes)


def swapped_mappings(smaps: str) -> Iterator[range]:
    return (each.addresses for each in read_smaps(smaps) if each.swap_bytes)


def _is_full(container: Cgroup) -> bool:
    if not (limit_bytes := container.read_int("memory.max")):
        return False
    return (container.read_int("memory.current") or 0) * 100 >= limit_bytes * _FULL_PERCENT
