"""The JSON that `status`, `explain`, `plan`, the metrics and the dashboard are made from.

Keys are only ever added. None means unavailable, never zero.
"""

from typing import Any, TypedDict


class Amounts(TypedDict):
    cpu_millis: int
    memory_bytes: int


class WarningStatus(TypedDict):
    reason: str
    message: str


class ContainerStatus(TypedDict):
    name: str
    id: str
    restarts: int
    # These three are read live, and only for `explain`.
    frozen: bool | None
    swap_bytes: int | None
    swap_allowance_bytes: int | None  # UNLIMITED_BYTES for no limit
    swap_note: str  # why the allowance is what it is


class WaitsStatus(TypedDict):
    """How long priority work has waited for each, since the service first saw it."""

    cpu_s: float | None
    memory_s: float | None
    io_s: float | None


class WorkloadStatus(TypedDict):
    uid: str
    kind: str
    namespace: str
    name: str
    role: str
    role_source: str
    action: str  # none, queue, throttle, pause
    state: str  # running, waiting, terminating, finished, queued, throttled, paused
    reason: str
    message: str
    claims: bool
    held_back_s: float | None  # the time that it has really lost since it last ran freely
    queue_position: int | None
    waits_for: str  # if it is queued or paused, such as "priority work to end"
    next_run_s: float | None  # until a timer lets it run, if that does not come first
    blockers: list[str]  # the first few workloads in its way, as namespace/name
    starts_in_s: float | None  # an estimate, if it is queued or paused
    ends_in_s: float | None  # an estimate
    estimate_basis: str  # what that goes by, or why there is none
    pending_s: float | None  # of priority work: from its creation until it ran, or until now
    is_pending: bool
    waits: WaitsStatus | None  # of priority work
    waits_measured_s: float
    priority: int
    requests: Amounts
    ledger: Amounts
    charge: Amounts
    uncharged: Amounts  # of its request: what priority work lends, or batch work does not use
    cpu_millis: int | None
    memory_bytes: int | None
    swap_bytes: int | None
    copied_bytes: int | None  # of its memory: what has an up-to-date copy in swap
    cpu_cap_millis: int | None
    memory_cap_bytes: int | None
    settings: dict[str, str]  # the effective value of each annotation that applies to its role
    warnings: list[WarningStatus]  # promises at risk
    notes: list[str]  # what to expect, such as NotReady while paused
    containers: list[ContainerStatus]


class SwapStatus(TypedDict):
    disk_bytes: int
    zram_bytes: int
    used_bytes: int  # by pages that are not in RAM
    usable_bytes: int
    in_bytes_per_s: int
    out_bytes_per_s: int
    written_bytes: int  # since boot
    written_today_bytes: int
    daily_write_budget_bytes: int | None


class PressureStatus(TypedDict):
    cpu_percent: float
    memory_percent: float
    memory_full_percent: float
    io_percent: float


class NodeStatus(TypedDict):
    name: str
    capacity: Amounts
    used: Amounts
    swap: SwapStatus
    pressure: PressureStatus | None
    cpu_celsius: float | None
    on_battery: bool | None  # None with neither a battery nor a UPS


class PoolStatus(TypedDict):
    """allocatable - margin - system - others + overcommit = size"""

    allocatable: Amounts
    margin: Amounts
    system: Amounts
    others: Amounts
    overcommit: Amounts
    size: Amounts
    charged: Amounts  # by admitted batch work that is not paused
    reserved: Amounts  # the part of `others` that is reservations
    lent: Amounts  # by priority work, and so not in `others`
    admitted: Amounts  # the whole requests of all admitted batch work, which the queue goes by


class RoomStatus(TypedDict):
    """The memory that new priority work could have."""

    free_bytes: int  # at once
    copied_bytes: int  # more at once, by dropping batch memory that has a copy in swap
    swappable_bytes: int  # more, once the rest of batch work has been swapped out
    swap_out_s: float | None  # how long that would take, once the speed has been measured
    missing_bytes: int  # still to be freed for the reservations


class ReservationStatus(TypedDict):
    holder: str
    cronjob: str  # namespace/name; empty for one made by hand
    size_bytes: int
    expires_in_s: float


class AwaitedStatus(TypedDict):
    uid: str
    namespace: str
    name: str
    state: str
    ran_s: float
    cpu_s: float  # that a reboot now would lose
    ends_in_s: float | None  # an estimate


class IgnoredStatus(TypedDict):
    namespace: str
    name: str
    why: str  # it is not expected to end


class DrainStatus(TypedDict):
    drained: bool
    began_at: float  # Unix time
    until_at: float | None  # None if it lasts until the next boot
    waits_for: list[AwaitedStatus]
    ignores: list[IgnoredStatus]


class Status(TypedDict):
    version: str
    at: float  # Unix time
    summary: str  # one sentence
    notices: list[str]  # standing trouble and fallbacks in use
    node: NodeStatus
    pool: PoolStatus
    room: RoomStatus
    reservations: list[ReservationStatus]
    drain: DrainStatus | None
    priority_waits: WaitsStatus  # at each moment, of the workload that waited most
    pods: list[WorkloadStatus]  # systemd units too
    # Sections that other parts add, by name: `service` (pid, started_at, dry_run, api_connected,
    # webhook_calls), `health` and `network`.
    sections: dict[str, dict[str, Any]]
