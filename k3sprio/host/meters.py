"""What the node and each workload use, with counters turned into rates."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from k3sprio.host.cgroup.tree import Cgroup, number_after
from k3sprio.host.disks import disk_counters
from k3sprio.host.memory.swap import read_swap
from k3sprio.host.procfs import PAGE_BYTES, Procfs, pressure_field
from k3sprio.model.snapshots import DiskTraffic, Node, Usage
from k3sprio.model.workloads import Resources

_SHORTEST_SPAN_S = 0.4  # a rate over less is mostly noise
_MOST_THREADS = 256
_DROPPABLE = ("active_file ", "inactive_file ", "slab_reclaimable ")
_KUBELET_PATHS = ("/var/lib/kubelet", "/var/lib/rancher/k3s")  # its nodefs and its imagefs


class Rates:
    """How fast counters change, per second. Asked too soon, it gives the last answer again."""

    def __init__(self) -> None:
        self._at_s = 0.0
        self._counters: Mapping[str, float] = {}
        self._rates: dict[str, float] = {}

    def update(self, now_s: float, counters: Mapping[str, float]) -> Mapping[str, float]:
        span_s = now_s - self._at_s
        if span_s >= _SHORTEST_SPAN_S:
            shared = counters.keys() & self._counters.keys()
            self._rates = {key: (counters[key] - self._counters[key]) / span_s for key in shared}
            self._at_s, self._counters = now_s, counters
        return self._rates


class NodeMeter:
    def __init__(self, proc: str = "/proc", disk_paths: Sequence[str] = _KUBELET_PATHS) -> None:
        self._procfs, self._disk_paths = Procfs(proc), disk_paths
        self._rates = Rates()
        self._boot_id = (self._procfs.read("sys/kernel/random/boot_id") or "").strip()

    def measure(self, now_s: float) -> Node:
        """The name, the allocatable and the peers are the cluster's to add."""
        procfs = self._procfs
        cpus, idle_s = procfs.cpu_count_and_idle_s()
        pages = procfs.vmstat("pswpin", "pswpout", "zswpin", "zswpout")
        read_bytes, written_bytes, zswap_in_bytes, zswap_out_bytes = (n * PAGE_BYTES for n in pages)
        # What zswap takes and gives back never reaches a device, but it stalls work all the same.
        in_bytes, out_bytes = read_bytes + zswap_in_bytes, written_bytes + zswap_out_bytes
        rates = self._rates.update(now_s, {"idle": idle_s, "in": in_bytes, "out": out_bytes})
        capacity = Resources(cpus * 1000, procfs.memory_bytes("MemTotal") or 0)
        idle_millis = max(0, round(rates.get("idle", cpus) * 1000))
        free = Resources(idle_millis, min(capacity.memory_bytes, procfs.available_bytes()))
        swap = replace(
            read_swap(procfs.path),
            in_bytes_per_s=round(rates.get("in", 0)),
            out_bytes_per_s=round(rates.get("out", 0)),
            written_bytes=written_bytes,
        )
        node = Node("", capacity, capacity, capacity - free, swap, procfs.pressure())
        disk_percent = _disk_available_percent(self._disk_paths)
        return replace(node, disk_available_percent=disk_percent, boot_id=self._boot_id)


def _disk_available_percent(paths: Sequence[str]) -> int | None:
    percents = []
    for path in paths:
        with suppress(OSError, ZeroDivisionError):
            disk = os.statvfs(path)
            percents.append(disk.f_bavail * 100 // disk.f_blocks)
    return min(percents, default=None)


def measure_disks(cgroup: Cgroup, rates: Rates, now_s: float) -> dict[str, DiskTraffic]:
    """Those that it uses now. A disk is missing from the counters until its first request."""
    rate = rates.update(now_s, disk_counters(cgroup))
    disks = {key.partition(" ")[0] for key, value in rate.items() if value > 0}
    return {d: DiskTraffic(round(rate[f"{d} bytes"]), round(rate[f"{d} ios"])) for d in disks}


def measure_workload(
    cgroup: Cgroup, rates: Rates, now_s: float, *, stalls: bool, proc: str = "/proc"
) -> Usage | None:
    charged_bytes, cpu_stat = cgroup.read_int("memory.current"), cgroup.read("cpu.stat")
    if charged_bytes is None:
        return None
    stat = cgroup.read("memory.stat")
    memory_bytes = max(0, charged_bytes - sum(number_after(key, stat) for key in _DROPPABLE))
    # A page that came back keeps its slot for a while, and would count twice.
    slots_bytes = cgroup.read_int("memory.swap.current") or 0
    cached_bytes = min(slots_bytes, number_after("swapcached ", stat))
    swap_bytes = slots_bytes - cached_bytes
    zswap_bytes = number_after("zswap ", stat)
    counters = {
        "cpu_s": number_after("usage_usec ", cpu_stat) / 1e6,
        "throttles": number_after("nr_throttled ", cpu_stat),
        "bytes": memory_bytes - zswap_bytes + swap_bytes,
        "faults": number_after("pgmajfault ", stat),
    }
    rate = rates.update(now_s, counters | _stall_counters(cgroup, proc) if stalls else counters)
    cpus = max(0.0, rate.get("cpu_s", 0))
    return Usage(
        cpu_millis=round(cpus * 1000),
        memory_bytes=memory_bytes,
        swap_bytes=swap_bytes,
        growth_bytes_per_s=round(rate.get("bytes", 0)),
        major_faults_per_s=max(0, round(rate.get("faults", 0))),
        cpu_stall_percent=_cpu_stall_percent(rate, cpus),
        memory_stall_percent=_percent(rate, "memory_stall_s"),
        cpu_wait_percent=_cpu_wait_percent(rate, cpus),
        io_stall_percent=_percent(rate, "io_stall_s"),
        cpu_used_s=counters["cpu_s"],
        unswappable_bytes=min(memory_bytes, number_after("unevictable ", stat)),
        zswap_bytes=min(memory_bytes, zswap_bytes),
        cpu_throttled=rate.get("throttles", 0) > 0,
        oom_kills=number_after("oom_kill ", cgroup.read("memory.events")),
        swap_cached_bytes=cached_bytes,
    )


def _stall_counters(cgroup: Cgroup, proc: str) -> dict[str, float]:
    throttled_us = sum(number_after("throttled_usec ", c.read("cpu.stat")) for c in cgroup.tree())
    counters = {"throttled_s": throttled_us / 1e6}
    for resource in ("memory", "io"):
        if pressure := cgroup.read(f"{resource}.pressure"):
            counters[f"{resource}_stall_s"] = pressure_field(pressure, "some", "total") / 1e6
    # `some` would count the workload's own threads waiting for each other.
    if "full" in (cpu := cgroup.read("cpu.pressure") or ""):
        counters["cpu_stall_s"] = pressure_field(cpu, "full", "total") / 1e6
        counters["cpu_wait_s"] = pressure_field(cpu, "some", "total") / 1e6
    else:
        threads = cgroup.pids("cgroup.threads")[:_MOST_THREADS]
        counters["queued_s"] = sum(map(Procfs(proc).run_queue_wait_s, threads))
    return counters


def _percent(rate: Mapping[str, float], key: str) -> float | None:
    return max(0.0, rate[key]) * 100 if key in rate else None


def _cpu_wait_percent(rate: Mapping[str, float], cpus: float) -> float | None:
    if (queued_s := rate.get("queued_s")) is None:
        return _percent(rate, "cpu_wait_s")
    return max(0.0, queued_s) / max(1.0, queued_s + cpus) * 100


def _cpu_stall_percent(rate: Mapping[str, float], cpus: float) -> float | None:
    """Waiting for its own CPU limit is no fault of batch work."""
    own_s = max(0.0, rate.get("throttled_s", 0))
    if "cpu_stall_s" in rate:
        return max(0.0, rate["cpu_stall_s"] - own_s) * 100
    if "queued_s" in rate:
        queued_s = max(0.0, rate["queued_s"] - own_s)
        return queued_s / max(1.0, queued_s + cpus) * 100
    return None
