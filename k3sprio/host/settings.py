"""A decision, translated into the values of cgroup files."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from k3sprio.host.cgroups import Cgroup, read_file
from k3sprio.host.grants import SWAP_MAX, limit_text
from k3sprio.host.release import FREEZE, Knob
from k3sprio.model.plans import Action, Decision
from k3sprio.model.workloads import Kind

WEIGHT = "cpu.weight"
_PERIOD_US = 100_000
_LEAST_WEIGHT = 1
# At the least weight a probe starves on a busy box, whatever else is allowed. Weights rank only
# siblings, so against a Guaranteed pod the whole QoS class needs some too.
STANDING_PROBE_WEIGHT = 10
_ANSWERING_WEIGHT = 1000
_ANSWERING_CLASS_WEIGHT = 100

Original = Callable[[Knob], str | None]
Values = dict[Knob, str | None]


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
        values |= {Knob(each, FREEZE): "1" for each in placed.containers.values()}
    elif decision.cpu_cap_millis is not None:
        values[Knob(cgroup, "cpu.max")] = _cpu_max(decision.cpu_cap_millis, cgroup, original)
        if workload.probes or workload.warming_up:  # the cap bounds what the weight can take
            values |= answering(placed, original)
        else:
            values[Knob(cgroup, WEIGHT)] = str(_LEAST_WEIGHT)
    if workload.kind is Kind.UNIT and decision.treatment.swap_bytes is not None:
        values[Knob(cgroup, SWAP_MAX)] = limit_text(decision.treatment.swap_bytes)
    return values


def answering(placed: Placed, original: Original) -> Values:
    """The weights with which a pod answers a probe in time."""
    values: Values = {Knob(placed.cgroup, WEIGHT): str(_ANSWERING_WEIGHT)}
    if placed.decision.workload.qos_class != "Guaranteed":
        knob = Knob(placed.cgroup.parent, WEIGHT)
        values[knob] = str(max(int(original(knob) or 0), _ANSWERING_CLASS_WEIGHT))
    return values


def awake(placed: Placed, original: Original) -> Values:
    thawed = {Knob(each, FREEZE): "0" for each in placed.containers.values()}
    return {**thawed, **answering(placed, original)}


def disk_limit(placed: Placed, bytes_per_s: int, disks: Sequence[str]) -> Values:
    limits = f"rbps={bytes_per_s} wbps={bytes_per_s} riops=max wiops=max"
    return {Knob(placed.cgroup, "io.max", disk): f"{disk} {limits}" for disk in disks}


def real_disks(sys_block: str = "/sys/block") -> list[str]:
    """MAJOR:MINOR of each whole disk with hardware behind it, so not zram, loop or dm."""
    disks = (each for each in Cgroup(sys_block).children() if each.has("device"))
    return [number for each in disks if (number := read_file(f"{each.path}/dev"))]


def protection(placements: Iterable[Placed], root: Cgroup) -> Values:
    """A cgroup is protected no further than each of its ancestors is."""
    sizes: Counter[Cgroup] = Counter()
    for placed in placements:
        if size_bytes := placed.decision.memory_low_bytes:
            sizes.update(dict.fromkeys(placed.containers.values(), size_bytes))
            cgroup = placed.cgroup
            while cgroup != root:
                sizes[cgroup] += size_bytes
                cgroup = cgroup.parent
    return {Knob(cgroup, "memory.low"): limit_text(size) for cgroup, size in sizes.items()}


def _cpu_max(cap_millis: int, cgroup: Cgroup, original: Original) -> str:
    """Never more than its own limit."""
    quota, _, period = (original(Knob(cgroup, "cpu.max")) or "max").partition(" ")
    quota_us = cap_millis * _PERIOD_US // 1000
    if quota.isdigit():
        quota_us = min(quota_us, int(quota) * _PERIOD_US // int(period))
    return f"{quota_us} {_PERIOD_US}"
