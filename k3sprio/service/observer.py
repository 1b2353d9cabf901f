"""What the kernel says of the workloads. It needs no API server, and corrects a stale one."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from k3sprio.host.cgroup.tree import Cgroup, cgroup_of, container_cgroups, kubepods, number_after
from k3sprio.host.cgroup.writer import FREEZE, SWAP_MAX
from k3sprio.host.disks import has_flash_card
from k3sprio.host.meters import NodeMeter, Rates, measure_disks, measure_workload
from k3sprio.host.procfs import Procfs
from k3sprio.model.plans import NEVER_S, Plan
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.snapshots import Node, Observation, Usage
from k3sprio.model.status import ContainerStatus
from k3sprio.model.workloads import NOTHING, Kind, Phase, Resource, Resources, Role, Workload

_RESYNC_EVERY_S = 30
_MOVED_PERCENT = 2  # of the node's CPU or RAM


@dataclass(frozen=True, slots=True)
class _Reading:
    reported: Workload  # by the API
    found: Workload
    usage: Usage | None


class Observer:
    """Of most normal pods only the sum matters, so they are read again only when that moves."""

    def __init__(
        self,
        root: Cgroup,
        proc: str = "/proc",
        dirty_bytes: Callable[[Cgroup], int | None] = lambda _: None,
    ) -> None:
        self._root, self._proc, self._dirty_bytes = root, proc, dirty_bytes
        self._flash: tuple[int, bool] | None = None  # as judged for this much swap
        self._node_disks = Rates()
        self._disk_rates: dict[str, Rates] = {}  # of the workloads whose disks are watched
        self._node_meter = NodeMeter(proc)
        self._rates: dict[str, Rates] = {}
        self._all_pods = Rates()
        self._readings: dict[str, _Reading] = {}
        self._resynced_s, self._resynced_rest = NEVER_S, NOTHING
        self._priority: set[str] = set()
        self._with_stalls: frozenset[str] = frozenset()
        self._unmanaged: set[str] = set()

    def follow(self, plan: Plan) -> None:
        by_uid = [(uid, each.settings) for uid, each in plan.decisions.items()]
        self._priority = {uid for uid, t in by_uid if t.role is Role.PRIORITY}
        self._with_stalls = plan.watch_stalls | self._priority
        plain = {uid for uid, t in by_uid if t.role is Role.NORMAL and not t.swap_bytes}
        self._unmanaged = plain - plan.watch_stalls
        sharing = (uid for uid, t in by_uid if t.role is not Role.NORMAL and self._priority)
        self._disk_rates = {uid: self._disk_rates.get(uid) or Rates() for uid in sharing}

    def observe(self, workloads: Iterable[Workload]) -> Observation:
        now_s = time.monotonic()
        node, all_pods_millis = self._node_meter.measure(now_s), self._all_pods_millis(now_s)
        readings = {w.uid: self._cached(w) or self._read(w, now_s) for w in workloads}
        rest = _rest(node, all_pods_millis, readings.values())
        if now_s - self._resynced_s >= _RESYNC_EVERY_S or _moved(self._resynced_rest, rest, node):
            cached = [r.reported for uid, r in readings.items() if r is self._readings.get(uid)]
            readings |= {each.uid: self._read(each, now_s) for each in cached}
            rest = _rest(node, all_pods_millis, readings.values())
            self._resynced_s, self._resynced_rest = now_s, rest
        self._readings = readings
        self._rates = {uid: rates for uid, rates in self._rates.items() if uid in readings}

        usage = {uid: each.usage for uid, each in readings.items() if each.usage}
        stray = Resources(max(0, rest.cpu_millis) if usage else 0)
        found = tuple(each.found for each in readings.values())
        disks = measure_disks(self._root, self._node_disks, now_s)
        node = replace(
            node, used=node.used - stray, disks=disks, has_flash_card=self._swaps_to_flash(node)
        )
        return Observation(node, found, usage)

    def _swaps_to_flash(self, node: Node) -> bool:
        if not self._flash or self._flash[0] != node.swap.disk_bytes:
            paths = [str(a.path) for a in Procfs(self._proc).swap_areas() or () if not a.is_zram]
            sys_block = self._root.parent.parent / "block"
            self._flash = node.swap.disk_bytes, has_flash_card(sys_block.path, paths)
        return self._flash[1]

    def _cached(self, workload: Workload) -> _Reading | None:
        last = self._readings.get(workload.uid) if workload.uid in self._unmanaged else None
        return last if last and last.reported == workload else None

    def _read(self, workload: Workload, now_s: float) -> _Reading:
        uid = workload.uid
        absent = workload.gated or workload.phase is Phase.FINISHED
        if absent or not (cgroup := cgroup_of(workload, self._root)):
            # If the API says that it runs, that news is older than a reboot or a kill.
            return _Reading(workload, _as_exited(workload) if workload.working else workload, None)
        rates = self._rates[uid] = self._rates.get(uid) or Rates()
        stalls = uid in self._with_stalls
        usage = measure_workload(cgroup, rates, now_s, stalls=stalls, proc=self._proc)
        if usage and uid in self._disk_rates:
            usage = replace(usage, disks=measure_disks(cgroup, self._disk_rates[uid], now_s))
        if usage and usage.swap_cached_bytes:
            usage = replace(usage, copied_bytes=_copied_bytes(usage, self._dirty_bytes(cgroup)))
        exited = uid in self._priority and _has_exited(workload, cgroup)
        return _Reading(workload, _as_exited(workload) if exited else workload, usage)

    def _all_pods_millis(self, now_s: float) -> int:
        """A pod that has just come or gone has no rate, and its CPU would pass for the system's."""
        used_us = sum(number_after("usage_usec ", e.read("cpu.stat")) for e in kubepods(self._root))
        return round(self._all_pods.update(now_s, {"us": used_us}).get("us", 0) / 1000)

    def fill_in(self, workload: Workload, containers: list[ContainerStatus]) -> None:
        """Add what is in force for each container right now. For any thread."""
        pod = cgroup_of(workload, self._root)
        cgroups = container_cgroups(workload, pod) if pod else {}
        for container in containers:
            if cgroup := cgroups.get(container["name"]):
                unlimited = cgroup.read(SWAP_MAX) == "max"
                allowance_bytes = UNLIMITED_BYTES if unlimited else cgroup.read_int(SWAP_MAX)
                container["swap_allowance_bytes"] = allowance_bytes
                container["swap_bytes"] = cgroup.read_int("memory.swap.current")
                container["frozen"] = cgroup.read(FREEZE) == "1"


def _rest(node: Node, all_pods_millis: int, readings: Iterable[_Reading]) -> Resources:
    """The pods' CPU and the node's memory that no reading accounts for. It can be below zero."""
    cpu_millis, memory_bytes = all_pods_millis, node.used.memory_bytes
    for reading in readings:
        if usage := reading.usage:
            cpu_millis -= usage.cpu_millis if reading.reported.kind is Kind.POD else 0
            memory_bytes -= usage.memory_bytes
    return Resources(cpu_millis, memory_bytes)


def _copied_bytes(usage: Usage, dirty_bytes: int | None) -> int:
    """A page that is written again can keep its slot, so the swap cache alone says too much."""
    if dirty_bytes is None:
        return 0
    return min(usage.swap_cached_bytes, max(0, usage.swappable_bytes - dirty_bytes))


def _moved(before: Resources, now: Resources, node: Node) -> bool:
    return any(abs(now[r] - before[r]) * 100 > node.capacity[r] * _MOVED_PERCENT for r in Resource)


def _has_exited(workload: Workload, cgroup: Cgroup) -> bool:
    """Only the sandbox is left. A container that restarted unseen would make a second child."""
    if workload.kind is not Kind.POD or not workload.working:
        return False
    return sum(child.populated() for child in cgroup.children()) <= 1


def _as_exited(workload: Workload) -> Workload:
    containers = (replace(each, running=False, started=False) for each in workload.containers)
    return replace(workload, containers=tuple(containers))
