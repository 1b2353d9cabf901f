"""Making the node's network match a plan, on a thread of its own, and telling of it."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from inotify_simple import INotify, flags

from k3sprio.config.settings import Config
from k3sprio.host.cgroup.tree import Cgroup, possible_cgroups, read_file
from k3sprio.host.network import cake
from k3sprio.host.network.backoff import Backoff
from k3sprio.host.network.shaper import Shaper
from k3sprio.model.events import Event, Verb
from k3sprio.model.names import some_of
from k3sprio.model.plans import Plan
from k3sprio.model.quantities import rate_text
from k3sprio.model.reasons import Reason
from k3sprio.model.status import WorkloadStatus
from k3sprio.model.workloads import Json, Kind, Role, Workload
from k3sprio.policy.network import NetworkPlan, plan_network
from k3sprio.runtime.log import log
from k3sprio.runtime.worker import Worker, stop_all

_CHECK_EVERY_S = 10  # for a new default route, and for parts that somebody has removed
_STOP_S = 5
_NOTHING_YIELDS = "Nothing yields"


class Network:
    def __init__(self, root: Cgroup, proc: str, record: Callable[[Sequence[Event]], None]) -> None:
        self._root, self._proc, self._record = root, proc, record
        self._backoff, self._shaper = Backoff(), Shaper()
        self._wanted = NetworkPlan()
        self._yielding: frozenset[str] = frozenset()  # UIDs
        self._summary = _NOTHING_YIELDS
        self.notices: list[str] = []
        self._worker = Worker("network", self._run)
        self._worker.start()

    def follow(self, plan: Plan, config: Config, *, released: bool) -> None:
        if (wanted := plan_network(plan, config.network, released=released)) != self._wanted:
            self._wanted = wanted
            self._worker.wake()

    def stop(self) -> None:
        stop_all([self._worker], _STOP_S)

    def section(self) -> Json:
        shape = self._shaper.shape
        rates = shape.bits_per_s if shape else {}
        return {
            "summary": self._summary,
            "yielding": len(self._yielding),
            "device": shape and shape.uplink.name,
            "uplink_bits_per_s": rates.get(cake.UP),
            "downlink_bits_per_s": rates.get(cake.DOWN),
        }

    def explain(self, status: WorkloadStatus) -> WorkloadStatus:
        if status["role"] != Role.BATCH:
            return status
        notes, uid = status["notes"], status["uid"]
        if uid in self._yielding:
            notes.append("Its TCP slows down when a queue builds up, while there is priority work.")
        for workload in (w for w in self._wanted.bulk if w.uid == uid and self._shaper.shape):
            if _on_host_network(workload):
                notes.append("It is on the host's network, so its UDP and downloads do not yield.")
            else:
                notes.append("Its traffic through the modem is in cake's bulk class.")
        notes += self._troubles()
        return status

    def _run(self, worker: Worker) -> None:
        try:
            with INotify() as inotify:
                while not worker.stopped:
                    self._back_off(wanted := self._wanted, inotify)
                    shapes = self._shape(wanted)
                    self._tell(wanted)
                    worker.wait(_CHECK_EVERY_S if shapes else math.inf, inotify.fileno())
                    inotify.read(timeout=0)
        finally:
            self._backoff.want(())
            self._shaper.want({}, frozenset())

    def _back_off(self, wanted: NetworkPlan, inotify: INotify) -> None:
        """A pod's cgroup is made before its sandbox, so this is ahead of its first connection."""
        uids = {c: w.uid for w in wanted.backing_off for c in possible_cgroups(w, self._root)}
        for parent in {cgroup.parent for cgroup in uids}:
            with suppress(OSError):
                inotify.add_watch(parent.path, flags.CREATE)
        self._yielding = frozenset(uids[each] for each in self._backoff.want(uids))

    def _shape(self, wanted: NetworkPlan) -> bool:
        both = {cake.UP: wanted.uplink_bits_per_s, cake.DOWN: wanted.downlink_bits_per_s}
        rates = {device: rate for device, rate in both.items() if rate}
        pods = (each for each in wanted.bulk if not _on_host_network(each))
        self._shaper.want(rates, frozenset(address for pod in pods for address in pod.addresses))
        return bool(rates)

    def _tell(self, wanted: NetworkPlan) -> None:
        notices = self._troubles()
        if self._shaper.shape and (hosted := [w.title for w in wanted.bulk if _on_host_network(w)]):
            notices.append(
                f"cake cannot tell this batch work from the host, whose network it uses, so its "
                f"UDP and downloads do not yield: {some_of(hosted)}."
            )
        for notice in notices:
            if notice not in self.notices:
                log.warning("%s", notice)
        self.notices = notices
        if (summary := "; ".join(self._in_force()) or _NOTHING_YIELDS) != self._summary:
            self._summary = summary
            self._record([Event(time.time(), Verb.NETWORK, Reason.UPLINK.value, summary)])

    def _in_force(self) -> Iterator[str]:
        if self._yielding:
            yield "Batch work's TCP yields to priority work"
        if shape := self._shaper.shape:
            words = {cake.UP: "up", cake.DOWN: "down"}
            rates = (f"{rate_text(rate)} {words[name]}" for name, rate in shape.bits_per_s.items())
            yield f"cake shapes {shape.uplink.name} for {' and '.join(rates)}"

    def _troubles(self) -> list[str]:
        troubles = [
            self._backoff.trouble if self._wanted.may_back_off else "",
            self._shaper.trouble,
        ]
        default = self._yielding and read_file(f"{self._proc}/sys/net/ipv4/tcp_congestion_control")
        if default and default.startswith("bbr"):
            troubles.append(
                "The node's TCP uses BBR, which does not slow down when k3sprio asks it to. "
                "Set network.uplink, and network.yield to false."
            )
        return list(filter(None, troubles))


def _on_host_network(workload: Workload) -> bool:
    return workload.host_network or workload.kind is not Kind.POD
