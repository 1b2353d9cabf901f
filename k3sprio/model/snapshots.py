"""Everything that one decision may know."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from k3sprio.model.deadlines import Deadline
from k3sprio.model.workloads import ProbeType, Resources, Workload

EVERYTHING = "*"  # the key of an override on all workloads


@dataclass(frozen=True, slots=True)
class DiskTraffic:
    """Reads and writes together."""

    bytes_per_s: int = 0
    requests_per_s: int = 0


@dataclass(frozen=True, slots=True)
class Usage:
    """What one workload uses now. A stall is None where the kernel cannot tell."""

    cpu_millis: int = 0
    memory_bytes: int = 0  # resident, less the caches that the kernel can simply drop
    swap_bytes: int = 0
    growth_bytes_per_s: int = 0  # of memory and swap together
    major_faults_per_s: int = 0
    cpu_stall_percent: float | None = None
    memory_stall_percent: float | None = None
    cpu_wait_percent: float | None = None  # of the time, some thread waited, if only for another
    io_stall_percent: float | None = None
    cpu_used_s: float = 0.0  # since it started
    unswappable_bytes: int = 0  # of its memory: locked pages, and tmpfs mounted with noswap
    zswap_bytes: int = 0  # of its memory: compressed copies of pages that count as swap too
    cpu_throttled: bool = False  # it ran into the cpu.max of its own cgroup, where our cap goes
    oom_kills: int = 0  # since it started
    swap_cached_bytes: int = 0  # of its memory: pages that have a slot in swap too
    copied_bytes: int = 0  # of those: the unchanged ones, which can be dropped without a write
    # By MAJOR:MINOR, for the disks that it uses now. Measured only beside priority work.
    disks: Mapping[str, DiskTraffic] = field(default_factory=dict)

    @property
    def swappable_bytes(self) -> int:
        return max(0, self.memory_bytes - self.unswappable_bytes - self.zswap_bytes)


@dataclass(frozen=True, slots=True)
class Swap:
    disk_bytes: int = 0
    zram_bytes: int = 0
    used_bytes: int = 0
    in_bytes_per_s: int = 0
    out_bytes_per_s: int = 0
    written_bytes: int = 0  # since boot
    unusable: str = ""  # why pods cannot be moved to it, although it is there
    reclaim_bytes_per_s: int | None = None  # how fast we write to it, once that is measured
    cached_bytes: int = 0  # slots of pages that are in RAM too, which `used_bytes` leaves out

    @property
    def total_bytes(self) -> int:
        return self.disk_bytes + self.zram_bytes


@dataclass(frozen=True, slots=True)
class Pressure:
    """The share of time in which work waited, from PSI."""

    cpu_percent: float = 0.0
    memory_percent: float = 0.0
    memory_full_percent: float = 0.0
    io_percent: float = 0.0


@dataclass(frozen=True, slots=True)
class Temperature:
    """Of the CPU."""

    celsius: float
    headroom_celsius: float | None = None  # until it would slow itself, if that is known


@dataclass(frozen=True, slots=True)
class Power:
    battery: str = ""  # the one that the node runs on; empty on mains


@dataclass(frozen=True, slots=True)
class DrainRequest:
    began_at: float  # Unix time
    until_at: float  # or infinity


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    capacity: Resources
    allocatable: Resources
    used: Resources  # by everything; memory is the total less what is available
    swap: Swap = Swap()
    pressure: Pressure | None = None  # None without PSI
    peers: int = 0  # other nodes in the cluster
    # All that is allocatable but CPU and memory: pods, ephemeral-storage, hugepages, devices.
    allocatable_counts: Mapping[str, int] = field(default_factory=dict)
    disk_available_percent: int | None = None  # on the fullest disk that the kubelet watches
    disks: Mapping[str, DiskTraffic] = field(default_factory=dict)  # those in use, by MAJOR:MINOR
    has_flash_card: bool = False  # under its swap: an SD card, eMMC or USB stick, which wear out
    is_evicting: bool = False  # the kubelet reports a pressure condition
    is_shutting_down: bool = False
    temperature: Temperature | None = None
    power: Power | None = None  # None with neither a battery nor a UPS
    drain: DrainRequest | None = None
    boot_id: str = ""

    @property
    def available_bytes(self) -> int:
        return max(0, self.capacity.memory_bytes - self.used.memory_bytes)


ProbeKey = tuple[str, str, ProbeType]  # with the pod's UID and the container's name


@dataclass(frozen=True, slots=True)
class ProbeResults:
    """The kubelet's counters. They outlast a container's restart, but not the kubelet's."""

    successes: int = 0
    failures: int = 0


@dataclass(frozen=True, slots=True)
class ProbeSample:
    asked_s: float  # on the monotonic clock
    results: Mapping[ProbeKey, ProbeResults]


@dataclass(frozen=True, slots=True)
class CronJob:
    pod: Workload  # as its template would make one, but with the CronJob's own name
    memory_bytes: int  # that the pods of one run request together
    schedule: str
    time_zone: str = ""
    will_run: bool = True  # beside what runs now
    replaces_jobs: bool = False


@dataclass(frozen=True, slots=True)
class Observation:
    """What the node looks like."""

    node: Node
    workloads: tuple[Workload, ...] = ()
    usage: Mapping[str, Usage] = field(default_factory=dict)  # by UID
    notices: tuple[str, ...] = ()  # standing trouble, such as an API that does not answer
    probe_samples: tuple[ProbeSample, ...] = ()  # since the last observation, oldest first
    cronjobs: tuple[CronJob, ...] = ()
    jobs: tuple[Deadline, ...] = ()  # of those that have one, or a CronJob


@dataclass(frozen=True, slots=True)
class Override:
    """An operator's order to keep a workload paused, or running."""

    pause: bool
    actor: str
    until_s: float | None = None  # on the monotonic clock


@dataclass(frozen=True, slots=True)
class Snapshot:
    now_s: float  # monotonic; every timer uses it, so a clock jump moves none
    now_at: float  # Unix time, for time windows and the history
    observed: Observation
    overrides: Mapping[str, Override] = field(default_factory=dict)  # by UID, or EVERYTHING
    node_problem: str = ""  # a condition whose remedy is to pause batch
    promoted: tuple[str, ...] = ()  # UIDs that go first in the queue, in this order
