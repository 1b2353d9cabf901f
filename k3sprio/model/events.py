"""What happened, one entry at a time. The log, the history and pod events all take these."""

from dataclasses import dataclass

from k3sprio.model.names import title_of
from k3sprio.model.plans import Wait
from k3sprio.model.workloads import Kind, Role, Word, Workload

SELF = "k3sprio"
_JOB_UID_LABEL = "batch.kubernetes.io/controller-uid"


class Verb(Word):
    # The service. Nothing is restrained, and no episode is open, after a start or a stop.
    SERVICE_START = "service-start"
    SERVICE_STOP = "service-stop"
    RELOAD = "reload"
    COMMAND = "command"  # the reason is the command's name
    DRAIN = "drain"  # the reason says whether it began, is done or has ended
    SWAP_WRITTEN = "swap-written"  # by the whole node since the last such entry: size_bytes
    NETWORK = "network"  # what yields the uplink has changed

    # Priority work. An episode lasts from PRIORITY_START to PRIORITY_END.
    PRIORITY_START = "priority-start"
    PRIORITY_RUNNING = "priority-running"  # duration_s from its creation, if we saw it start
    PRIORITY_END = "priority-end"
    RESERVE = "reserve"  # size_bytes, for priority work that has no pod yet
    RESERVATION_END = "reservation-end"

    # Batch work. Each of these begins a stretch in a new state.
    QUEUE = "queue"
    ADMIT = "admit"  # duration_s in the queue
    START = "start"  # first seen running
    THROTTLE = "throttle"
    PAUSE = "pause"
    RESUME = "resume"  # duration_s held back; cpu_s of work done so far
    FINISH = "finish"  # the reason is Succeeded, Failed or Deleted
    KILLED = "killed"  # the reason is mostly Kubernetes' own, such as OOMKilled; cpu_s lost

    # These leave its state as it is.
    ADOPT = "adopt"
    RESIZE = "resize"
    SWAP_OUT = "swap-out"  # size_bytes more of it in swap
    RESTART = "restart"  # a container; the reason is how the old one ended
    EVICT = "evict"
    AVOIDED = "avoided"  # what stock Kubernetes would have done to it; cpu_s of work done so far
    WARN = "warn"

    # Node health. The reason is the rule's.
    PROBLEM = "problem"
    PROBLEM_CLEARED = "problem-cleared"
    REMEDY = "remedy"


@dataclass(frozen=True, slots=True)
class Subject:
    uid: str
    kind: Kind
    namespace: str
    name: str
    role: Role
    owner: str = ""  # the one that outlasts it, such as CronJob/backup
    job: str = ""
    job_uid: str = ""  # empty if the Job has a selector of its own

    @classmethod
    def of(cls, workload: Workload, role: Role) -> "Subject":
        top, job_uid = workload.top_owner, workload.labels.get(_JOB_UID_LABEL, "")
        identity = workload.uid, workload.kind, workload.namespace, workload.name
        return cls(*identity, role, str(top or ""), workload.job or "", job_uid)

    @property
    def title(self) -> str:
        return title_of(self.namespace, self.name)


@dataclass(frozen=True, slots=True)
class Event:
    at: float  # Unix time
    verb: Verb
    reason: str  # a `Reason`, unless the verb says otherwise
    message: str  # a sentence for people
    subject: Subject | None = None
    causes: tuple[str, ...] = ()  # UIDs of the priority workloads that are to blame
    actor: str = SELF
    size_bytes: int | None = None
    duration_s: float | None = None
    cpu_s: float | None = None


@dataclass(frozen=True, slots=True)
class Stall:
    """A time of which a workload spent a part waiting. Only the history takes these."""

    at: float  # its end
    length_s: float
    subject: Subject
    wait: Wait
    waited_s: float
    cause: str = ""  # the UID of the priority workload that is to blame
