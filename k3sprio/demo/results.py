"""What the demo measured, as JSON and as text."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

from k3sprio.history.records import Row
from k3sprio.model.workloads import Json
from k3sprio.render.tables import section, table

CALM = 0.9
BAR_CELLS = 16
CANNOT_SHOW = (
    "Swap: on a node, batch memory is copied to swap ahead, and freed when needed.",
    "Probes: a paused pod is not restarted for the liveness probes that it misses.",
    "The scheduler: batch pods give up their requests, so that none is preempted.",
    "Cgroups: here SIGSTOP and SIGCONT stand in for the freezer and CPU weights.",
)


@dataclass(frozen=True, slots=True)
class Speed:
    """Of the priority work, over one stretch of time."""

    numbers_per_s: int
    cpu_percent: int  # of the core
    batch_cpu_percent: int

    @property
    def share(self) -> float:
        """Of the CPU time that the demo's processes had. Other programs do not change it."""
        return self.cpu_percent / max(1, self.cpu_percent + self.batch_cpu_percent)


@dataclass(frozen=True, slots=True)
class Loan:
    """The core while the priority work waits for input, and soon after it has woken."""

    idle: Speed
    awake: Speed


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
    loan: Loan | None = None

    @property
    def failures(self) -> list[str]:
        gained = self.with_k3sprio.share > 1.5 * self.without_k3sprio.share
        return [
            *(f"{job.name} did not give the right answer" for job in self.batch if not job.correct),
            *(f"{job.name} was never paused" for job in self.batch if not job.paused_s),
            *(() if gained else ("the priority work gained little from k3sprio",)),
        ]

    @property
    def noisy(self) -> bool:
        """Whether other programs took part of the core, or the core's own speed changed."""
        speeds = self.alone, self.without_k3sprio, self.with_k3sprio
        whole_core = [s.numbers_per_s / max(1, s.cpu_percent) for s in speeds]
        had = [(s.cpu_percent + s.batch_cpu_percent) / 100 for s in speeds]
        return min(had) < CALM or min(whole_core) < CALM * max(whole_core)

    @property
    def gain(self) -> str:
        """On a busy machine, speeds say more about other programs than about k3sprio."""
        runs = self.without_k3sprio, self.with_k3sprio
        if self.noisy:
            without, with_it = (round(100 * speed.share) for speed in runs)
            measure = "the demo's CPU time"
        else:
            without, with_it = map(self.percent_of_alone, runs)
            measure = "its full speed"
        return (
            f"The urgent job had {without}% of {measure} without k3sprio, and {with_it}% with it."
        )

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
            "loan": self.loan and asdict(self.loan),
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
        rows = [("Priority work", "numbers/s", "speed", "CPU share", "")]
        for name, speed in speeds.items():
            figures = f"{speed.numbers_per_s:,}", f"{self.percent_of_alone(speed)}%"
            bar = "#" * round(speed.share * BAR_CELLS)
            rows.append((f"  {name}", *figures, f"{speed.share:.0%}", bar))
        lines = table(rows, right=(1, 2, 3))
        if self.noisy:
            lines.append(
                "  The speeds are rough, as this machine was busy. The CPU shares still hold."
            )
        if self.loan:
            lines += section("Lending: batch work's part of the core", _loan_lines(self.loan))
        answers = [_batch_line(job) for job in self.batch]
        lines += section("Batch work: primes counted, and checked with a sieve", answers)
        lines += section("What this demo cannot show", CANNOT_SHOW)
        verdict = f"Nothing was killed, and no work was lost ({self.duration_s:.0f} s)."
        if self.failures:
            verdict = f"The demo failed: {'; '.join(self.failures)}."
        return "\n".join([*lines, "", verdict])


def _loan_lines(loan: Loan) -> list[str]:
    return [
        f"{loan.idle.batch_cpu_percent:3}% while the urgent job waited for input",
        f"{loan.awake.batch_cpu_percent:3}% once it had woken",
    ]


def _batch_line(job: BatchResult) -> str:
    pause = f"paused at {job.paused_at_percent}% for {job.paused_s:.1f} s"
    answer = "died" if job.answer is None else f"found {job.answer:,}"
    verdict = "right" if job.correct else f"WRONG, there are {job.expected:,}"
    return f"{job.name}  {pause if job.paused_s else 'never paused'}, {answer}: {verdict}"
