"""What the demo measured, as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from k3sprio.history.records import Row
from k3sprio.model.workloads import Json

NOISY_BELOW_PERCENT = 85
CANNOT_SHOW = (
    "Swap: on a node, paused work's memory moves to swap. That needs root.",
    "The scheduler: batch pods give up their requests, so that none is preempted.",
    "Cgroups: here SIGSTOP and SIGCONT stand in for the freezer and the CPU quota.",
)


@dataclass(frozen=True, slots=True)
class Speed:
    """Of the priority work, over one stretch of time."""

    numbers_per_s: int
    cpu_percent: int  # of the core
    batch_cpu_percent: int


@dataclass(frozen=True, slots=True)
class BatchResult:
    name: str
    start: int
    stop: int
    answer: int | None  # None if it died
    expected: int
    paused_s: float  # for how long the kernel showed it stopped, making no progress
    paused_at_percent: int | None

    @property
    def correct(self) -> bool:
        return self.answer == self.expected


@dataclass(frozen=True, slots=True)
class Results:
    alone: Speed
    without_k3sprio: Speed
    with_k3sprio: Speed
    batch: Sequence[BatchResult]
    history: Sequence[Row]
    duration_s: float

    @property
    def failures(self) -> list[str]:
        """Judged by the share of CPU time, which other programs on the core do not change."""
        gained = _share(self.with_k3sprio) > 1.5 * _share(self.without_k3sprio)
        return [
            *(f"{job.name} did not give the right answer" for job in self.batch if not job.correct),
            *(f"{job.name} was never paused" for job in self.batch if not job.paused_s),
            *(() if gained else ("the priority work gained little from k3sprio",)),
        ]

    @property
    def noisy(self) -> bool:
        """Whether other programs took enough of the core to distort the speeds."""
        speeds = self.alone, self.without_k3sprio, self.with_k3sprio
        return any(s.cpu_percent + s.batch_cpu_percent < NOISY_BELOW_PERCENT for s in speeds)

    def percent_of_alone(self, speed: Speed) -> int:
        return round(100 * speed.numbers_per_s / max(1, self.alone.numbers_per_s))

    def as_json(self) -> Json:
        return {
            "ok": not self.failures,
            "failures": self.failures,
            "duration_s": round(self.duration_s, 1),
            "priority": {
                "alone": asdict(self.alone),
                "without_k3sprio": asdict(self.without_k3sprio),
                "with_k3sprio": asdict(self.with_k3sprio),
                "noisy": self.noisy,
            },
            "batch": [asdict(job) | {"correct": job.correct} for job in self.batch],
            "history": list(self.history),
            "cannot_show": list(CANNOT_SHOW),
        }

    def as_text(self) -> str:
        speeds = {
            "alone": self.alone,
            "beside batch, without k3sprio": self.without_k3sprio,
            "beside batch, with k3sprio": self.with_k3sprio,
        }
        lines = ["Priority work: numbers tested per second"]
        for name, speed in speeds.items():
            percent = self.percent_of_alone(speed)
            bar = "#" * min(24, round(percent / 5))
            lines.append(f"  {name:30}{speed.numbers_per_s:>10,} {percent:4}%  {bar}")
        if self.noisy:
            taken = ", ".join(f"{_others_percent(speed)}%" for speed in speeds.values())
            shares = ", ".join(f"{_share(speed):.0%}" for speed in speeds.values())
            lines.append(f"  These speeds are rough: other programs took {taken} of the core.")
            lines.append(f"  Of the CPU time that was left, the priority work had {shares}.")
        lines += ["", "Batch work: primes counted, and checked with a sieve"]
        lines += [_batch_line(job) for job in self.batch]
        lines += ["", "What this demo cannot show", *(f"  {limit}" for limit in CANNOT_SHOW), ""]
        if self.failures:
            return "\n".join([*lines, f"The demo failed: {'; '.join(self.failures)}."])
        return "\n".join(
            [*lines, f"Nothing was killed, and no work was lost ({self.duration_s:.0f} s)."]
        )


def _share(speed: Speed) -> float:
    return speed.cpu_percent / max(1, speed.cpu_percent + speed.batch_cpu_percent)


def _others_percent(speed: Speed) -> int:
    return max(0, 100 - speed.cpu_percent - speed.batch_cpu_percent)


def _batch_line(job: BatchResult) -> str:
    pause = f"paused at {job.paused_at_percent}% for {job.paused_s:.1f} s"
    answer = "died" if job.answer is None else f"found {job.answer:,}"
    verdict = "right" if job.correct else f"WRONG, there are {job.expected:,}"
    return f"  {job.name}  {pause if job.paused_s else 'never paused'}, {answer}: {verdict}"
