"""One worker process, as the demo starts, watches and signals it."""

import os
import signal
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from k3sprio.demo import worker
from k3sprio.host.procfs import Procfs
from k3sprio.model.errors import K3sprioError


@dataclass(frozen=True, slots=True)
class Reading:
    at_s: float
    cpu_s: float
    memory_bytes: int
    waited_s: float | None  # ready to run, but without a CPU


class Job:
    """The kernel kills the process when the thread that made the job ends."""

    def __init__(self, name: str, numbers: range, cpu: int, directory: Path) -> None:
        self.name, self.numbers = name, numbers
        self.idle = False
        self._cpu_s = 0.0
        self._progress_file = directory / f"{name}.progress"
        self._progress_file.touch()
        arguments = os.getpid(), cpu, numbers.start, numbers.stop, self._progress_file
        self._child = subprocess.Popen(
            [sys.executable, "-I", "-S", worker.__file__, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._process = psutil.Process(self._child.pid)
        if (greeting := self._next_line()) != "ready":
            self.close()
            raise K3sprioError(f"The demo's process {name} did not start: {greeting}")

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def exit_code(self) -> int | None:
        return self._child.poll()

    @property
    def stopped(self) -> bool:
        """What the kernel says, not what we asked for."""
        try:
            return self._process.status() == psutil.STATUS_STOPPED
        except psutil.NoSuchProcess:
            return False

    @property
    def numbers_done(self) -> int:
        return int.from_bytes(self._progress_file.read_bytes(), "little")

    @property
    def percent_done(self) -> int:
        return 100 * self.numbers_done // len(self.numbers)

    @property
    def cpu_s(self) -> float:
        """As last seen, if it has gone."""
        self.read()
        return self._cpu_s

    def read(self) -> Reading | None:
        """None once it has gone."""
        try:
            times, memory = self._process.cpu_times(), self._process.memory_info()
        except psutil.NoSuchProcess:
            return None
        self._cpu_s = times.user + times.system
        waited_s = Procfs().run_queue_wait_s(self.pid) or None  # 0 if the kernel does not count it
        return Reading(time.monotonic(), self._cpu_s, memory.rss, waited_s)

    def let_run(self, run: bool) -> None:
        if self.stopped == run:
            self._child.send_signal(signal.SIGCONT if run else signal.SIGSTOP)

    def set_idle(self, idle: bool) -> None:
        """It waits of its own accord, which is no restraint."""
        self.idle = idle
        self._child.send_signal(signal.SIGUSR1 if idle else signal.SIGUSR2)

    def answer(self) -> int | None:
        return int(self._next_line()) if self._child.wait() == 0 else None

    def close(self) -> None:
        with self._child:
            self._child.kill()

    def _next_line(self) -> str:
        assert self._child.stdout
        return self._child.stdout.readline().strip()
