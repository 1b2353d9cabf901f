"""What the kernel says of the workloads. It needs no API server, and corrects a stale one."""

import time
from collections.abc import Iterable
from dataclasses import replace

from k3sprio.host.cgroups import Cgroup, cgroup_of, container_cgroups, kubepods, number_after
from k3sprio.host.grants import SWAP_MAX
from k3sprio.host.meters import NodeMeter, Rates, measure_workload
from k3sprio.host.release import FREEZE
from k3sprio.model.config import Config
from k3sprio.model.plans import Plan
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.snapshots import Observation
from k3sprio.model.status import ContainerStatus
from k3sprio.model.workloads import Kind, Phase, Resources, Role, Workload


class Observer:
    def __init__(self, root: Cgroup, proc: str = "/proc") -> None:
        self._root, self._proc = root, proc
        self._node_meter = NodeMeter(proc)
        self._rates: dict[str, Rates] = {}
        self._all_pods = Rates()
        self._priority: set[str] = set()
        self._trimmed: set[str] = set()

    def follow(self, plan: Plan, config: Config) -> None:
        """Stalls cost more to measure, and matter only where the plan steers by them."""
        treatments = {uid: each.treatment for uid, each in plan.decisions.items()}
        self._priority = {uid for uid, each in treatments.items() if each.role is Role.PRIORITY}
        self._trimmed = {
            uid for uid, each in treatments.items() if config.swap.trim and each.swap_bytes
        }

    def observe(self, workloads: Iterable[Workload]) -> Observation:
        now_s = time.monotonic()
        node = self._node_meter.measure(now_s)
        seen, usage, rates = [], {}, {}
        for workload in workloads:
            uid = workload.uid
            if workload.phase is not Phase.FINISHED and (cgroup := cgroup_of(workload, self._root)):
                stalls = uid in self._priority or uid in self._trimmed
                rates[uid] = self._rates.get(uid) or Rates()
                if used := measure_workload(
                    cgroup, rates[uid], now_s, stalls=stalls, proc=self._proc
                ):
                    usage[uid] = used
                if uid in self._priority and _has_exited(workload, cgroup):
                    workload = _as_exited(workload)
            elif workload.working:  # the API's news is older than a reboot or a kill
                workload = _as_exited(workload)
            seen.append(workload)
        self._rates = rates
        in_pods_millis = sum(
            usage[e.uid].cpu_millis for e in seen if e.uid in usage and e.namespace
        )
        stray = Resources(max(0, self._all_pods_millis(now_s) - in_pods_millis) if usage else 0)
        return Observation(replace(node, used=node.used - stray), tuple(seen), usage)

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


def _has_exited(workload: Workload, cgroup: Cgroup) -> bool:
    """Only the sandbox is left. A container that restarted unseen would make a second child."""
    if workload.kind is not Kind.POD or not workload.working:
        return False
    return sum(child.populated() for child in cgroup.children()) <= 1


def _as_exited(workload: Workload) -> Workload:
    containers = (replace(each, running=False, started=False) for each in workload.containers)
    return replace(workload, containers=tuple(containers))
