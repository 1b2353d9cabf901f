"""Kernel notifications that should not wait for the next reconcile."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress

from inotify_simple import INotify, flags

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.units import unit_slices
from k3sprio.runtime.worker import Worker

# 10% of a two-second window, in microseconds. The kernel fires at most once a window.
_MEMORY_STALL_TRIGGER = b"some 200000 2000000\0"
_CPU_STALL_TRIGGER = b"full 100000 500000\0"  # a fifth of the shortest window that there is
_MEASURE_S = 0.5  # the first ring begins a measurement of the stall alone, and a second ends it
_FALSE_ALARM_S = 5  # a pod that waits for its own CPU limit rings too
_UNIT_START_S = 0.05  # a unit's cgroup is made before its first process is


def start_alarms(root: Cgroup, ring: Callable[[], None]) -> None:
    """Call `ring` when memory pressure rises, and when a unit starts or ends."""
    inotify, triggers = INotify(), []
    for cgroup in unit_slices(root):
        with suppress(OSError):
            inotify.add_watch(cgroup.path, flags.CREATE | flags.DELETE)
    with suppress(OSError):  # no PSI
        triggers.append(_open_trigger("/proc/pressure/memory", _MEMORY_STALL_TRIGGER))

    def listen(worker: Worker) -> None:
        while not worker.stopped:
            if worker.poll([inotify.fileno()], urgent=triggers):
                if inotify.read(timeout=0):
                    worker.sleep(_UNIT_START_S)
                ring()

    Worker("alarms", listen, essential=True).start()


class CpuAlarm:
    """Calls `ring` when one of some cgroups begins to wait for CPU."""

    def __init__(self, ring: Callable[[], None]) -> None:
        self._ring, self._wanted = ring, frozenset[Cgroup]()
        self._worker = Worker("cpu alarm", self._run, essential=True)
        self._worker.start()

    def want(self, cgroups: Iterable[Cgroup]) -> None:
        if (wanted := frozenset(cgroups)) != self._wanted:
            self._wanted = wanted
            self._worker.wake()

    def _run(self, worker: Worker) -> None:
        while not worker.stopped:
            wanted, triggers = self._wanted, []
            with ExitStack() as opened:
                for cgroup in wanted:
                    with suppress(OSError):  # no PSI, or it has gone
                        path = f"{cgroup.path}/cpu.pressure"
                        triggers.append(_open_trigger(path, _CPU_STALL_TRIGGER))
                        opened.callback(os.close, triggers[-1])
                has_fired = worker.poll((), urgent=triggers)
            for wait_s in (_MEASURE_S, _FALSE_ALARM_S) if has_fired else ():
                if wanted is self._wanted:
                    self._ring()
                    worker.wait(wait_s)


def _open_trigger(path: str, trigger: bytes) -> int:
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        os.write(descriptor, trigger)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
