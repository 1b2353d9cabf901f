"""A decision, translated into the values of cgroup files."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.cgroup.writer import FREEZE, SWAP_MAX, WEIGHT, CgroupFile
from k3sprio.host.memory.grants import limit_text
from k3sprio.model.plans import Action, Decision
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.workloads import Kind

_PERIOD_US = 100_000
_LEAST_WEIGHT = 1
_DAY_MS = 86_400_000

Original = Callable[[CgroupFile], str | None]
Values = dict[CgroupFile, str | None]


@dataclass(frozen=True, slots=True)
class Placed:
    """A decision, and where its workload is."""

    decision: Decision
    cgroup: Cgroup
    containers: Mapping[str, Cgroup]


def restraint(placed: Placed, original: Original) -> Values:
    decision, cgroup = placed.decision, placed.cgroup
    workload = decision.workload
    values: Values = {}
    if decision.action is Action.PAUSE:
        # Containers and never the pod: in a frozen pod, exec probes and new containers hang.
        values |= {CgroupFile(each, FREEZE): "1" for each in placed.containers.values()}
    elif decision.action is Action.THROTTLE and not (workload.kept_probes or workload.warming_up):
        # It is never raised, since from Kubernetes 1.36 the kubelet reads it back as a request.
        values[CgroupFile(cgroup, WEIGHT)] = str(_LEAST_WEIGHT)
    if decision.cpu_cap_millis is not None:
        values[CgroupFile(cgroup, "cpu.max")] = _cpu_max(decision.cpu_cap_millis, cgroup, original)
    if decision.zswap_cap_bytes is not None:
        values[CgroupFile(cgroup, "memory.zswap.max")] = limit_text(decision.zswap_cap_bytes)
    if workload.kind is Kind.UNIT and decision.swap_max_bytes is not None:
        values[CgroupFile(cgroup, SWAP_MAX)] = limit_text(decision.swap_max_bytes)
    return values


def memory_high(cgroup: Cgroup, size_bytes: int, original: Original) -> Values:
    """A write below current use would block on reclaim, so follow the reclaimer down."""
    file = CgroupFile(cgroup, "memory.high")
    now_bytes = cgroup.read_int("memory.current") or 0
    now_bytes = min(now_bytes, cgroup.read_int(file.file) or now_bytes)
    own_bytes = _size_bytes(original(file)) or UNLIMITED_BYTES
    return {file: limit_text(min(max(size_bytes, now_bytes), own_bytes))}


def disk_limit(placed: Placed, bytes_per_s: int, disks: Sequence[str]) -> Values:
    limits = f"rbps={bytes_per_s} wbps={bytes_per_s} riops=max wiops=max"
    return {CgroupFile(placed.cgroup, "io.max", disk): f"{disk} {limits}" for disk in disks}


def without_khugepaged(root: Cgroup) -> Values:
    """It would join copied pages into huge pages again, and those have no copy."""
    folder = root.parent.parent / "kernel/mm/transparent_hugepage/khugepaged"
    return {CgroupFile(folder, "scan_sleep_millisecs"): str(_DAY_MS)}


def protection(
    placements: Iterable[Placed], root: Cgroup, original: Original = CgroupFile.read
) -> Values:
    """A cgroup is protected no further than each of its ancestors is."""
    sizes: Counter[Cgroup] = Counter()
    for placed in placements:
        if size_bytes := placed.decision.memory_low_bytes:
            lowest = (placed.cgroup, *placed.containers.values())
            sizes.update({each: size_bytes for low in lowest for each in _up_to(root, low)})
    files = {CgroupFile(cgroup, "memory.low"): size for cgroup, size in sizes.items()}
    # With MemoryQoS the kubelet protects some too.
    return {k: limit_text(max(size, _size_bytes(original(k)))) for k, size in files.items()}


def _up_to(root: Cgroup, cgroup: Cgroup) -> Iterator[Cgroup]:
    while cgroup != root:
        yield cgroup
        cgroup = cgroup.parent


def _size_bytes(text: str | None) -> int:
    return UNLIMITED_BYTES if text == "max" else int(text or 0)


def _cpu_max(cap_millis: int, cgroup: Cgroup, original: Original) -> str:
    """Never more than its own limit."""
    quota, _, period = (original(CgroupFile(cgroup, "cpu.max")) or "max").partition(" ")
    quota_us = cap_millis * _PERIOD_US // 1000
    if quota.isdigit():
        quota_us = min(quota_us, int(quota) * _PERIOD_US // int(period))
    return f"{quota_us} {_PERIOD_US}"
