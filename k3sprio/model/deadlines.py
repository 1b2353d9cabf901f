"""What ends a pod or a Job after a time, and how much more time k3sprio has given it."""

from dataclasses import dataclass

# A pod's deadline can only be lowered, so it begins out of reach.
RAISED_DEADLINE_S = 1_000_000_000


@dataclass(frozen=True, slots=True)
class Extension:
    """It is granted ahead of need, so it is more than the time for which the work was held back."""

    seconds: int = 0
    bars_replace: bool = False  # a CronJob may not yet replace the Job


@dataclass(frozen=True, slots=True)
class Deadline:
    """The activeDeadlineSeconds of a pod or a Job, and the next run of that Job's CronJob."""

    kind: str  # Pod or Job
    namespace: str
    name: str
    uid: str
    started_at: float | None  # Unix time; None unless the clock runs
    own_s: int | None  # as its author wrote it
    extension: Extension | None = None  # None while Kubernetes goes by `own_s`
    cronjob: str = ""
    scheduled_at: float = 0.0  # by that CronJob
