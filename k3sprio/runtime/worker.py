"""The service's one kind of background thread: it can be woken, stopped and waited for."""

import logging
import math
import os
import select
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from k3sprio.model.errors import K3sprioError

log = logging.getLogger(__name__)

RETRY_S = 5.0
_LONGEST_WAIT_S = 86400
# Python runs one thread at a time, so a busy one works in bursts and leaves the rest to the loop.
_BURST_S = 0.002
_REST_PER_WORK = 4


class Worker:
    """Runs `work` in a thread, and again a while after each time that it returns or fails.

    If it is `essential`, it runs only once, and an exception goes to `threading.excepthook`,
    where the service stops so that systemd restarts it.
    """

    def __init__(
        self, name: str, work: Callable[["Worker"], None], *, essential: bool = False
    ) -> None:
        self.failure = ""
        self.stopped = False
        self._logged = ""
        self._rested_cpu_s = 0.0
        self._wakeup = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        # Only the thread refers to `work`, and lets go at its end, so no cycle keeps the eventfd.
        run = partial(work, self) if essential else partial(self._run_with_retries, work)
        self._thread = threading.Thread(target=run, name=name, daemon=True)

    def __del__(self) -> None:
        os.close(self._wakeup)

    def start(self) -> None:
        self._thread.start()
        with suppress(OSError):  # Python tells the kernel, and so `top -H`, only from 3.14 on.
            Path(f"/proc/self/task/{self._thread.native_id}/comm").write_text(self._thread.name)

    def wake(self) -> None:
        """Ends the current `wait`, or else the next one, so that no change is missed."""
        os.eventfd_write(self._wakeup, 1)

    def stop(self) -> None:
        self.stopped = True
        self.wake()

    def join(self, deadline_s: float) -> None:
        if self._thread.is_alive():
            self._thread.join(max(0, deadline_s - time.monotonic()))

    def wait(self, timeout_s: float = math.inf, readable: int | None = None) -> bool:
        """Until it is woken, or the descriptor has something. False once it is stopped."""
        self.poll(() if readable is None else (readable,), timeout_s)
        return not self.stopped

    def poll(
        self, readable: Iterable[int], timeout_s: float = math.inf, urgent: Iterable[int] = ()
    ) -> set[int]:
        """Like `wait`, but returns the descriptors that are ready. `urgent` is for POLLPRI."""
        poller = select.poll()
        for descriptor in (self._wakeup, *readable):
            poller.register(descriptor, select.POLLIN)
        for descriptor in urgent:
            poller.register(descriptor, select.POLLPRI)
        timeout_ms = 0 if self.stopped else min(max(0, timeout_s), _LONGEST_WAIT_S) * 1000
        ready = {descriptor for descriptor, _ in poller.poll(timeout_ms)}
        if self._wakeup in ready:
            os.eventfd_read(self._wakeup)
        return ready - {self._wakeup}

    def sleep(self, duration_s: float) -> bool:
        """Like `wait`, but only a stop ends it early. It uses up any `wake` that comes."""
        until_s = time.monotonic() + duration_s
        while not self.stopped and (left_s := until_s - time.monotonic()) > 0:
            self.wait(left_s)
        return not self.stopped

    def pace(self) -> bool:
        """Rest after each burst of work. False once it is stopped."""
        if (worked_s := time.thread_time() - self._rested_cpu_s) >= _BURST_S:
            self.sleep(worked_s * _REST_PER_WORK)
            self._rested_cpu_s = time.thread_time()
        return not self.stopped

    def _run_with_retries(self, work: Callable[["Worker"], None]) -> None:
        while not self.stopped:
            try:
                work(self)
            except Exception as error:  # nothing here may take the service down
                expected = isinstance(error, OSError | K3sprioError)
                self.failure = str(error) if expected else f"Unexpected {error!r}"
                if self.failure != self._logged:
                    log.warning("%s: %s", self._thread.name, self.failure, exc_info=not expected)
                self._logged = self.failure
            self.sleep(RETRY_S)


def stop_all(workers: Collection[Worker], timeout_s: float) -> None:
    """The timeout is for all of them together."""
    for worker in workers:
        worker.stop()
    deadline_s = time.monotonic() + timeout_s
    for worker in workers:
        worker.join(deadline_s)


class Turns:
    """A semaphore that serves in order of arrival.

    Python's lets a thread that leaves take its place again at once, so a script that is always
    due, as a hung one is, would keep the others from ever running.
    """

    def __init__(self, places: int) -> None:
        self._changed = threading.Condition()
        self._arrived, self._admitted = 0, places

    def __enter__(self) -> None:
        with self._changed:
            ticket = self._arrived
            self._arrived += 1
            self._changed.wait_for(lambda: ticket < self._admitted)

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._admitted += 1
            self._changed.notify_all()
