"""Setting each container's swap limit from its first instant, and keeping it there.

The runtime writes the kubelet's zero several times while a container starts, and again on a
resize. A container that bursts at once is killed unless each write is answered within
milliseconds, so this runs on inotify in a worker of its own. The limits outlive the service: a pod
that lives partly in swap would be killed without its own. So does the limit of all pods together,
which is in force before any container gets swap.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from inotify_simple import INotify, flags

from k3sprio.host.cgroup.tree import CRUN_SUBGROUP, ROOT, Cgroup, kubepods
from k3sprio.host.cgroup.writer import SWAP_MAX, set_swap_limit
from k3sprio.host.memory.pods_limit import own_limit_bytes, save_limit, saved_limit
from k3sprio.host.memory.swap import pods_limit_bytes
from k3sprio.host.procfs import PAGE_BYTES
from k3sprio.host.systemd import Systemd
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.runtime.worker import Worker

_SWEEP_EVERY_S = 10  # for whatever inotify missed


@dataclass(frozen=True, slots=True)
class Grant:
    size_bytes: int
    durable: frozenset[str]  # IDs of the containers for which systemd should remember it


def limit_text(size_bytes: int) -> str:
    """As the kernel reads a memory limit back."""
    return "max" if size_bytes >= UNLIMITED_BYTES else str(size_bytes // PAGE_BYTES * PAGE_BYTES)


class Grants:
    def __init__(self, systemd: Systemd, root: Cgroup = ROOT) -> None:
        self.pods_limit_bytes: int | None = None  # which keeps them out of plain swap
        self._systemd, self._root = systemd, root
        self._wanted: Mapping[Cgroup, Grant] = {}
        self._is_new = True  # and has to look at what an earlier run left
        self._inotify = INotify()
        self._watches: dict[int, tuple[Cgroup, Cgroup] | None] = {}  # a file's pod and cgroup
        self._persisted: set[Cgroup] = set()
        self._worker = Worker("grants", self._run, essential=True)
        self._worker.start()

    def want(self, grants: Mapping[Cgroup, Grant]) -> None:
        """By the pod's cgroup, which need not exist yet."""
        limit_bytes = pods_limit_bytes(self._root)
        if self._is_new or (grants, limit_bytes) != (self._wanted, self.pods_limit_bytes):
            self._is_new = False
            self.pods_limit_bytes, self._wanted = limit_bytes, dict(grants)
            self._worker.wake()

    def _run(self, worker: Worker) -> None:
        swept = None
        while not worker.stopped:
            timeout_s = _SWEEP_EVERY_S if self._wanted or self._watches else math.inf
            sweep = (
                not worker.poll([self._inotify.fileno()], timeout_s) or swept is not self._wanted
            )
            for event in self._inotify.read(timeout=0):
                if event.mask & flags.MODIFY and (watched := self._watches.get(event.wd)):
                    self._grant(*watched)
                elif event.mask & (flags.CREATE | flags.MODIFY | flags.Q_OVERFLOW):
                    sweep = True
            if sweep:
                swept = self._wanted
                self._sweep()

    def _sweep(self) -> None:
        """Each watch is set before the read that it backs up, so nothing falls in between."""
        stale, self._watches = self._watches, {}
        seen = set()
        if self.pods_limit_bytes is not None or saved_limit(self._root):
            for top in filter(self._watch_down_to, kubepods(self._root)):
                self._watch(f"{top.path}/{SWAP_MAX}", flags.MODIFY, (top, top))
                self._grant(top, top)
                seen.add(top)
        for pod in self._wanted:
            if not self._watch_down_to(pod):
                continue
            containers = pod.children()
            for container in containers:
                self._watch(container.path, flags.CREATE, None)
            subgroups = [each for c in containers if (each := c / CRUN_SUBGROUP).has("")]
            for cgroup in (*containers, *subgroups, pod):
                if not self._watch(f"{cgroup.path}/{SWAP_MAX}", flags.MODIFY, (pod, cgroup)):
                    # The file comes with no event, once its parent turns the controller on.
                    self._watch(f"{cgroup.parent.path}/cgroup.subtree_control", flags.MODIFY, None)
                self._grant(pod, cgroup)
                seen.add(cgroup)
        self._persisted &= seen
        for descriptor in stale.keys() - self._watches.keys():
            with suppress(OSError):
                self._inotify.rm_watch(descriptor)

    def _watch_down_to(self, cgroup: Cgroup) -> bool:
        """Watch the directory if it exists, or else the one in which it will appear."""
        if self._watch(cgroup.path, flags.CREATE, None):
            return True
        parent_exists = bool(cgroup.path) and self._watch_down_to(cgroup.parent)
        return parent_exists and self._watch(cgroup.path, flags.CREATE, None)

    def _watch(self, path: str, mask: int, meaning: tuple[Cgroup, Cgroup] | None) -> bool:
        try:
            self._watches[self._inotify.add_watch(path, mask)] = meaning
        except FileNotFoundError:
            return False
        except OSError:
            pass  # out of watches: the sweeps have to do
        return True

    def _limit_all_pods(self, top: Cgroup) -> None:
        if (found := top.read(SWAP_MAX)) is None:
            return
        if not saved_limit(self._root):
            save_limit(self._root, found)
        limits = (own_limit_bytes(self._root), self.pods_limit_bytes)
        size_bytes = min((each for each in limits if each is not None), default=UNLIMITED_BYTES)
        self._set(top, found, limit_text(size_bytes), durable=True)

    def _grant(self, pod: Cgroup, cgroup: Cgroup) -> None:
        if pod in kubepods(self._root):
            self._limit_all_pods(pod)
        if not (grant := self._wanted.get(pod)) or (found := cgroup.read(SWAP_MAX)) is None:
            return
        # The pod's own limit is only there to bound the sum of its containers.
        if cgroup == pod and (
            not grant.size_bytes or found == limit_text(grant.size_bytes) == "max"
        ):
            return
        value = limit_text(grant.size_bytes)
        if grant.size_bytes or found != value:  # zero is the kubelet's own value
            durable = cgroup == pod or any(each in cgroup.name for each in grant.durable)
            self._set(cgroup, found, value, durable=durable)

    def _set(self, cgroup: Cgroup, found: str, value: str, *, durable: bool) -> None:
        if found != value:
            self._persisted.discard(cgroup)
            set_swap_limit(cgroup, value)
        if durable and cgroup.unit and cgroup not in self._persisted:
            self._persisted.add(cgroup)
            self._systemd.persist(cgroup.unit, "MemorySwapMax", value.replace("max", "infinity"))
