"""The demo's story. It starts processes and measures them; every restraint is the engine's."""

import os
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from math import isqrt

import psutil

from k3sprio.demo.backend import CAPACITY
from k3sprio.demo.jobs import Job
from k3sprio.demo.results import BatchResult, Loan, Results, Speed
from k3sprio.demo.stage import Stage
from k3sprio.model.names import ROLE_LABEL
from k3sprio.model.workloads import Kind, Resources, Role, Workload

STEPS = 8
SAMPLE_S = 0.05
MEASURE_S = 4.0
STARTUP_S = 3.0
SETTLE_S = 1.5  # between a change and the measurement of it
BATCH_CPU_S = 3.0  # of a job of size 1
SHORTEST_PAUSE_S = 1.0  # a throttled job is never stopped for so long
URGENT_NUMBERS = range(500_000_000, 600_000_000)
BATCH_JOBS = {  # the first number of each, its size, and its on-priority annotation
    "primes-a": (700_000_000, 1, "pause"),
    "primes-b": (800_000_000, 1, "pause"),
    "primes-c": (900_000_000, 4, "auto"),
}


class Interrupted(Exception):
    """Someone asked the story to stop."""


@dataclass(frozen=True, slots=True)
class Scene:
    step: int
    text: str


class _PauseTimer:
    """The longest that a job was seen stopped and making no progress."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.longest_s = 0.0
        self.at_percent: int | None = None
        self._since: tuple[float, int] | None = None

    def sample(self) -> None:
        now_s, done = time.monotonic(), self.job.numbers_done
        if not self.job.stopped:
            self._since = None
        elif self._since is None or self._since[1] != done:
            self._since = now_s, done
        elif now_s - self._since[0] > max(SHORTEST_PAUSE_S, self.longest_s):
            self.longest_s, self.at_percent = now_s - self._since[0], self.job.percent_done


class Story:
    def __init__(self, stage: Stage, narrate: Callable[[Scene], None] = lambda _: None) -> None:
        self.scene = Scene(0, "Setting up.")
        self.progress: dict[str, int] = {}  # percent, by batch job
        self._stage, self._narrate = stage, narrate
        self._cpu = _calmest_cpu()
        self._batch: list[_PauseTimer] = []
        self._running = ExitStack()
        self._interrupted = threading.Event()
        self._playing = threading.Lock()

    def interrupt(self) -> None:
        """From another thread. Returns when the story's processes have ended."""
        self._interrupted.set()
        with self._playing:
            pass

    def play(self) -> Results:
        started_s = time.monotonic()
        with self._playing, self._running:
            self._say("An urgent job runs alone on one CPU core. This is its full speed.")
            alone = self._run_urgent(_workload("urgent-alone"))

            self._say("Three long batch jobs start on the same core. Each counts primes.")
            self._start_batch(_batch_size(alone))
            self._watch(MEASURE_S * 2 / 3, until=lambda: self._batch_is_past(25))

            self._say(
                "Without k3sprio: the urgent job comes back with no priority label, "
                "so it has to share the core with the batch jobs."
            )
            without = self._run_urgent(
                _workload("urgent-no-label"), lambda: self._batch_is_past(65)
            )

            urgent = _workload("urgent", Role.PRIORITY)
            self._stage.place(urgent, None)
            self._say(
                f"With k3sprio: it comes back as priority work, and takes {STARTUP_S:.0f} s to "
                "start, as a pod would. All batch work is paused at once."
            )
            self._watch(STARTUP_S)

            self._say(
                "It runs. Two batch jobs stay paused, as their annotations ask; "
                "the third is throttled to the CPU that is left over."
            )
            job = self._start(urgent, URGENT_NUMBERS)
            with_k3sprio = self._measure(job, MEASURE_S)

            self._say("It waits for input, and lends the core that it requested to the third job.")
            job.set_idle(True)
            self._watch(SETTLE_S)
            idle = self._measure(job, MEASURE_S / 2)

            self._say("It wakes, and takes the core back.")
            job.set_idle(False)
            self._watch(SETTLE_S)
            awake = self._measure(job, MEASURE_S / 2)
            self._end(urgent, job)

            self._say("The urgent job is done. The batch jobs go on from where they were.")
            self._watch(float("inf"), until=self._batch_has_ended)
            batch = [_result(timer) for timer in self._batch]
            history = self._stage.settled_history()
        took_s = time.monotonic() - started_s
        return Results(alone, without, with_k3sprio, batch, history, took_s, Loan(idle, awake))

    def _say(self, text: str) -> None:
        self.scene = Scene(self.scene.step + 1, text)
        self._narrate(self.scene)

    def _start(self, workload: Workload, numbers: range) -> Job:
        job = Job(workload.name, numbers, self._cpu, self._stage.directory)
        self._running.callback(job.close)
        self._stage.place(workload, job)
        return job

    def _end(self, workload: Workload, job: Job) -> None:
        self._stage.remove(workload)
        job.close()

    def _start_batch(self, count: int) -> None:
        for name, (start, size, on_priority) in BATCH_JOBS.items():
            workload = _workload(name, Role.BATCH, {"on-priority": on_priority})
            job = self._start(workload, range(start, start + size * count))
            self._batch.append(_PauseTimer(job))

    def _run_urgent(self, workload: Workload, until: Callable[[], bool] = lambda: False) -> Speed:
        job = self._start(workload, URGENT_NUMBERS)
        speed = self._measure(job, MEASURE_S, until)
        self._end(workload, job)
        return speed

    def _measure(self, job: Job, for_s: float, until: Callable[[], bool] = lambda: False) -> Speed:
        def sample() -> tuple[float, ...]:
            batch_cpu_s = sum(timer.job.cpu_s for timer in self._batch)
            return time.monotonic(), job.numbers_done, job.cpu_s, batch_cpu_s

        first = sample()
        self._watch(for_s, until)
        elapsed_s, numbers, cpu_s, batch_s = (b - a for a, b in zip(first, sample(), strict=True))
        return Speed(*(round(n / elapsed_s) for n in (numbers, cpu_s * 100, batch_s * 100)))

    def _watch(self, longest_s: float, until: Callable[[], bool] = lambda: False) -> None:
        end_s = time.monotonic() + longest_s
        while not self._interrupted.wait(SAMPLE_S):
            self._stage.keep_up()
            for timer in self._batch:
                timer.sample()
            self.progress = {s.job.name: s.job.percent_done for s in self._batch}
            if until() or time.monotonic() >= end_s:
                return
        raise Interrupted

    def _batch_is_past(self, percent: int) -> bool:
        """The jobs are sized by a speed that may have been low, and must last to be paused."""
        return max(self.progress.values()) > percent

    def _batch_has_ended(self) -> bool:
        return all(timer.job.exit_code is not None for timer in self._batch)


def _workload(
    name: str, role: Role | None = None, annotations: dict[str, str] | None = None
) -> Workload:
    requests = Resources(CAPACITY.cpu_millis if role is Role.PRIORITY else 0)
    return Workload(
        uid=name,
        name=name,
        kind=Kind.PROCESS,
        created_at=time.time(),
        labels={ROLE_LABEL: role} if role else {},
        annotations=annotations or {},
        requests=requests,
        ledger=requests,
    )


def _batch_size(alone: Speed) -> int:
    """Smaller on a busy core, to end in time, but not so small that a lull would finish it."""
    whole_core_per_s = alone.numbers_per_s * 100 / max(1, alone.cpu_percent)
    return max(10_000, int(round(max(alone.numbers_per_s, whole_core_per_s / 4) * BATCH_CPU_S, -4)))


def _result(timer: _PauseTimer) -> BatchResult:
    job = timer.job
    return BatchResult(
        job.name,
        job.numbers.start,
        job.numbers.stop,
        job.answer(),
        count_primes(job.numbers),
        round(timer.longest_s, 1),
        timer.at_percent,
    )


def _calmest_cpu() -> int:
    busy = dict(enumerate(psutil.cpu_percent(0.1, percpu=True)))
    return min(os.sched_getaffinity(0), key=lambda cpu: busy.get(cpu, 0))


def count_primes(numbers: range) -> int:
    """With a sieve, which shares nothing with the worker whose answer it checks."""
    start, stop = max(2, numbers.start), numbers.stop
    if start >= stop:
        return 0
    maybe_prime = bytearray([1]) * (stop - start)
    for factor in range(2, isqrt(stop) + 1):
        first = max(factor * factor, start + -start % factor)
        maybe_prime[first - start :: factor] = bytes(len(range(first, stop, factor)))
    return maybe_prime.count(1)
