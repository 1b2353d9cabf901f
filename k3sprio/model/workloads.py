"""A pod, a systemd unit or a local process, reduced to what decisions need."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, NamedTuple

from k3sprio.model.deadlines import Deadline
from k3sprio.model.names import title_of

Json = dict[str, Any]


class Word(str, Enum):
    """An enum that prints and serialises as its value."""

    def __str__(self) -> str:
        return str(self.value)


class Role(Word):
    PRIORITY = "priority"
    BATCH = "batch"
    NORMAL = "normal"


class OnPriority(Word):
    AUTO = "auto"
    PAUSE = "pause"
    THROTTLE = "throttle"


class ActiveWhen(Word):
    RUNNING = "running"
    BUSY = "busy"


class Kind(Word):
    POD = "pod"
    UNIT = "unit"
    PROCESS = "process"


class Phase(Word):
    WAITING = "waiting"  # nothing has started yet
    UNSCHEDULABLE = "unschedulable"
    RUNNING = "running"  # something has started, if only an init container
    FINISHED = "finished"


class Resource(Word):
    CPU = "cpu"
    MEMORY = "memory"


@dataclass(frozen=True, slots=True)
class Resources:
    cpu_millis: int = 0
    memory_bytes: int = 0

    def __getitem__(self, resource: Resource) -> int:
        return self.cpu_millis if resource is Resource.CPU else self.memory_bytes

    def __add__(self, other: "Resources") -> "Resources":
        return Resources(self.cpu_millis + other.cpu_millis, self.memory_bytes + other.memory_bytes)

    def __sub__(self, other: "Resources") -> "Resources":
        """Never below zero."""
        return Resources(
            max(0, self.cpu_millis - other.cpu_millis),
            max(0, self.memory_bytes - other.memory_bytes),
        )

    def at_least(self, other: "Resources") -> "Resources":
        return Resources(
            max(self.cpu_millis, other.cpu_millis), max(self.memory_bytes, other.memory_bytes)
        )

    def at_most(self, other: "Resources") -> "Resources":
        return self - (self - other)

    def fits_in(self, room: "Resources") -> bool:
        return self.cpu_millis <= room.cpu_millis and self.memory_bytes <= room.memory_bytes


NOTHING = Resources()


PODS = "pods"  # the node's pod slots, as its allocatable names them
PORT, CLAIM = "port ", "claim "  # how the names of host ports and of DRA claims begin
DRIVER_CLAIM = CLAIM + "on "  # a claim whose driver is known, by the name of that


class ProbeType(Word):
    """The probes that can get a container killed, by their fields in a container's spec."""

    LIVENESS = "livenessProbe"
    STARTUP = "startupProbe"

    @property
    def label(self) -> str:
        return str(self.value).removesuffix("Probe")


@dataclass(frozen=True, slots=True)
class Probe:
    """A liveness or startup probe."""

    period_s: int = 10
    timeout_s: int = 1
    failure_threshold: int = 3  # as its author wrote it
    raised: bool = False  # the kubelet's threshold is out of reach, so we apply this one


# Why a container ended, if not by its own doing. A pod's ending adds Kubernetes' own reasons.
OOM_KILLED = "OOMKilled"
HUNG = "Hung"  # stopped by us, in the kubelet's place
PROBE_KILLS = {ProbeType.LIVENESS: "LivenessProbeFailed", ProbeType.STARTUP: "StartupProbeFailed"}
KILL_REASONS = frozenset({OOM_KILLED, HUNG, *PROBE_KILLS.values()})
NODE_SHUTDOWN, POWER_CUT = "NodeShutdown", "PowerCut"
_LASTING_KINDS = ("CronJob", "Deployment", "StatefulSet", "DaemonSet")


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    id: str = ""  # without the runtime's prefix; empty until it exists
    running: bool = False
    started: bool = False  # running, and past its startup probe
    awaited: bool = False  # being created
    restarts: int = 0
    last_exit: str = ""  # such as OOMKilled
    requests: Resources = NOTHING
    limits: Resources = NOTHING
    liveness: Probe | None = None
    has_readiness_probe: bool = False
    startup: Probe | None = None
    exit_reason: str = ""  # of the container with this ID, once it has ended
    exit_code: int | None = None  # of its latest run that has ended

    @property
    def probes(self) -> dict[ProbeType, Probe]:
        both = {ProbeType.LIVENESS: self.liveness, ProbeType.STARTUP: self.startup}
        return {kind: probe for kind, probe in both.items() if probe}


@dataclass(frozen=True, slots=True)
class Owner:
    """A reference to an object in the same namespace, or in none."""

    kind: str
    name: str
    api_version: str = field(default="", compare=False)

    @property
    def group_kind(self) -> tuple[str, str]:
        return self.api_version.rpartition("/")[0], self.kind

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


@dataclass(frozen=True, slots=True)
class Metadata:
    """What a pod's owner or namespace says to us."""

    kind: str
    role: str | None
    annotations: Mapping[str, str]  # ours, without the prefix
    mistaken_keys: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Shown:
    """Our state label on a pod, and the reason and message of our condition."""

    state: str = ""
    reason: str = ""
    message: str = ""
    unready: bool = False  # its Ready condition is ours
    would_be_ready: bool = False  # without that


@dataclass(frozen=True, slots=True)
class Ending:
    """How a workload ended, or why it is being deleted."""

    outcome: str  # Succeeded, Failed, OOMKilled, PreemptionByScheduler, ...
    killed: bool = False  # not by its own doing


class PreStopHook(NamedTuple):
    container: Json  # its name, lifecycle and ports
    pod_ip: str
    grace_s: int


@dataclass(frozen=True, slots=True)
class Workload:
    uid: str
    name: str
    namespace: str = ""
    kind: Kind = Kind.POD
    created_at: float = 0.0  # Unix time
    started_at: float = 0.0  # on the node; 0 until then

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # ours, without the prefix
    namespace_role: str | None = None  # the role label of its namespace
    priority_class: str = ""
    priority: int = 0
    preempts: bool = True  # by its preemptionPolicy
    owners: tuple[Owner, ...] = ()  # the direct owner, then its owners, and so on
    gang: str = ""  # equal for pods that cannot make progress without each other
    static: bool = False

    phase: Phase = Phase.RUNNING
    node_name: str = ""
    gated: bool = False  # by us
    gated_by_others: bool = False
    deleting: bool = False
    being_killed: bool = False  # by the kubelet, which deletes nothing
    ending: Ending | None = None
    qos_class: str = "Burstable"
    cgroup_id: str = ""  # a pod's UID as the kubelet knows it; a unit's cgroup path
    containers: tuple[Container, ...] = ()

    requests: Resources = NOTHING  # as the scheduler counts them now
    ledger: Resources = NOTHING  # as its author wrote them
    uncounted: Resources = NOTHING  # of its ledger, now that it is no longer batch work
    limits: Resources = NOTHING  # zero where any container has none
    kept: Mapping[Resource, str] = field(default_factory=dict)  # why a request had to stay
    exclusive: frozenset[str] = frozenset()  # such as `nvidia.com/gpu` or `port 80/TCP`
    claims: tuple[Owner, ...] = ()  # its ResourceClaims, or their templates
    deadline: Deadline | None = None
    endless: bool = False  # a container has restartPolicy Always
    behind_service: bool = False
    scaled_by: frozenset[Resource] = frozenset()  # the requests that an autoscaler goes by
    has_exec_hook: bool = False  # a preStop command, which cannot start in a frozen container
    addresses: tuple[str, ...] = ()  # its IPs
    host_network: bool = False
    pre_stop_hooks: tuple[PreStopHook, ...] = field(default=(), compare=False)
    has_ledger: bool = False  # it has been through the webhook, or adopted
    job_deadline_s: int | None = None  # its Job's activeDeadlineSeconds, with any extension
    job_is_active: bool = False  # its Job has neither ended nor been suspended
    replaced_by_cronjob: str = ""  # the name of its CronJob, if that replaces a Job that runs late
    counts: Mapping[str, int] = field(default_factory=dict)  # requests, other than CPU and memory
    refusal: str = ""  # why the scheduler finds no place for it
    injected_device: bool = False  # its runtime gives it a GPU that the scheduler knows nothing of
    tmpfs_bytes: int = 0  # the sizeLimits of its emptyDir volumes in memory
    unsized_tmpfs: bool = False  # one of those has no sizeLimit
    mistaken_keys: tuple[
        str, ...
    ] = ()  # a sentence on each label or annotation that is nearly ours
    inherited: tuple[Metadata, ...] = ()  # from its owners, the nearest first, and its namespace
    # Not compared, so that the echo of our own write wakes nobody.
    shown: Shown = field(default=Shown(), compare=False)

    @property
    def title(self) -> str:
        return title_of(self.namespace, self.name)

    @property
    def job(self) -> str | None:
        return next((owner.name for owner in self.owners[:1] if owner.kind == "Job"), None)

    @property
    def top_owner(self) -> Owner | None:
        """The one that people know it by."""
        lasting = (owner for owner in self.owners if owner.kind in _LASTING_KINDS)
        return next(lasting, self.owners[-1] if self.owners else None)

    @property
    def fixed_deadline_s(self) -> int | None:
        """Its own deadline, if that goes by the wall clock."""
        return self.deadline.own_s if self.deadline and not self.deadline.extension else None

    @property
    def cronjob(self) -> str | None:
        """The name of the CronJob that it is a run of."""
        return next((owner.name for owner in self.owners if owner.kind == "CronJob"), None)

    @property
    def given_up(self) -> Resources:
        return self.ledger - self.requests

    @property
    def probes(self) -> list[Probe]:
        return [container.liveness for container in self.containers if container.liveness]

    @property
    def kept_probes(self) -> list[Probe]:
        """The liveness probes over which the kubelet would still restart a container."""
        return [probe for probe in self.probes if not probe.raised]

    @property
    def raised_probes(self) -> list[Probe]:
        return [p for each in self.containers for p in each.probes.values() if p.raised]

    @property
    def holds_device(self) -> bool:
        return self.injected_device or any(not name.startswith(PORT) for name in self.exclusive)

    def contends_for(self, name: str) -> bool:
        """A claim whose driver is unknown may be in the way of any other."""
        if name in self.exclusive or not name.startswith(CLAIM):
            return name in self.exclusive
        claims = (each for each in self.exclusive if each.startswith(CLAIM))
        return any(
            not (name.startswith(DRIVER_CLAIM) and c.startswith(DRIVER_CLAIM)) for c in claims
        )

    @property
    def working(self) -> bool:
        """Whether any process of it runs."""
        if self.kind is Kind.POD:
            return any(container.running for container in self.containers)
        return self.phase is Phase.RUNNING

    @property
    def has_exited(self) -> bool:
        """Its containers have, and the kubelet has yet to restart them or to end the pod."""
        return self.phase is Phase.RUNNING and not (self.working or self.warming_up)

    @property
    def warming_up(self) -> bool:
        """Whether a container is being created, or has yet to pass its startup probe."""
        return any(each.awaited or (each.running and not each.started) for each in self.containers)
