"""The engine's backend on a real node: what the cluster says of the pods, and the kernel."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from k3sprio.admission.admitter import Admitter
from k3sprio.config.settings import Config
from k3sprio.engine.loop import Engine
from k3sprio.host.alarms import CpuAlarm
from k3sprio.host.cgroup.release import INTENT_FILE
from k3sprio.host.cgroup.tree import Cgroup, cgroup_of
from k3sprio.host.features import probe_features
from k3sprio.host.memory.swap import read_swap
from k3sprio.host.procfs import Procfs
from k3sprio.host.systemd import Systemd, run_from_service
from k3sprio.host.units import find_units
from k3sprio.kube.client import Api
from k3sprio.kube.informer import NO_ANSWER_YET
from k3sprio.kube.view import ClusterView
from k3sprio.model.plans import Plan
from k3sprio.model.snapshots import CronJob, Observation
from k3sprio.model.status import WorkloadStatus
from k3sprio.model.workloads import Json
from k3sprio.policy.pool import usable_swap_bytes
from k3sprio.probes.counters import ProbeSampler
from k3sprio.probes.stopping import Stopper
from k3sprio.runtime.log import log
from k3sprio.service.cluster_writer import ClusterWriter
from k3sprio.service.draining import Draining
from k3sprio.service.enforcer import Enforcer
from k3sprio.service.observer import Observer
from k3sprio.service.publisher import StatePublisher
from k3sprio.service.rebooting import Rebooter
from k3sprio.service.sensors import SensorReader
from k3sprio.service.shutdowns import Shutdowns


class NodeBackend:
    def __init__(
        self,
        api: Api,
        engine: Engine,
        node_name: str | None,
        *,
        dry_run: bool,
        root: Cgroup,
        proc: str,
        node_seen: Callable[[Json, int], None],
        other_notices: Callable[[], Iterable[str]],
    ) -> None:
        """`other_notices` go into the status too. Their sources have logged them already."""
        self._engine, self._dry_run, self._root = engine, dry_run, root
        self._other_notices = other_notices
        self._notices: tuple[str, ...] = ()
        self._api_trouble = ""
        self._cronjobs: tuple[CronJob, ...] = ()

        self._features = probe_features(root, proc)
        self._systemd = Systemd()
        self._enforcer = Enforcer(root, self._features, self._systemd, INTENT_FILE, engine.record)
        self._observer = Observer(root, proc, self._enforcer.dirty_bytes)
        self._probes, self._stopper = ProbeSampler(api, engine.nudge), Stopper(api)
        self._view = ClusterView(api, node_name, engine.nudge, self._probes.sample_soon, node_seen)
        self._cpu_alarm = CpuAlarm(engine.nudge)
        self._writer = ClusterWriter(api, engine.record)
        self.admitter = Admitter(
            api,
            lambda: engine.config,
            lambda: self._view.peers,
            lambda: usable_swap_bytes(read_swap(proc), engine.config.swap),
            self._view.complete,
        )
        self.states = StatePublisher(api, self._view.node)
        top = Path(proc).parent
        self._sensors = SensorReader(top, engine.nudge)
        boot_id = Procfs(proc).read("sys/kernel/random/boot_id") or "unknown"
        self.draining = Draining(api, self._view.node, boot_id, engine.record)
        self.rebooter = Rebooter(
            self.draining, lambda: engine.config, engine.record, top, run_from_service
        )
        self.shutdowns = Shutdowns(top, root, engine.nudge)
        self._saw_shutdown = False

    def start(self) -> None:
        self._view.start()
        self._sensors.start()
        if not self._dry_run:
            self.admitter.start()
            self.states.start()
            self.rebooter.start()
            self.shutdowns.start()

    def observe(self, config: Config) -> Observation:
        self._saw_shutdown = self.shutdowns.has_begun
        pods = self._view.take_pods()
        units = find_units(config, self._root, self._systemd.stopping)
        seen = self._observer.observe([*pods, *units])
        swap = replace(seen.node.swap, reclaim_bytes_per_s=self._enforcer.reclaim_bytes_per_s)
        node = replace(
            seen.node, swap=swap, temperature=self._sensors.temperature, power=self._sensors.power
        )
        if reported := self._view.node():
            # An API that is out of date must not make the node larger than it is.
            node = replace(
                node,
                name=reported.name,
                allocatable=node.capacity - (node.capacity - reported.allocatable),
                allocatable_counts=reported.allocatable_counts,
                peers=self._view.peers,
                is_evicting=reported.is_evicting,
                is_shutting_down=reported.is_shutting_down or self._saw_shutdown,
                drain=self.draining.request() if self._view.has_shown_pods else None,
            )
        self._cronjobs = self._view.cronjobs()
        return replace(
            seen,
            node=node,
            cronjobs=self._cronjobs,
            jobs=self._view.jobs(),
            probe_samples=self._probes.take(),
            notices=self._refresh_notices(swap.unusable),
        )

    def enforce(self, plan: Plan, config: Config) -> None:
        self._observer.follow(plan)
        self._probes.follow(plan)
        exposed = (plan.decisions[uid].workload for uid in plan.cpu_alarms)
        self._cpu_alarm.want(filter(None, (cgroup_of(each, self._root) for each in exposed)))
        is_outdated = self.shutdowns.has_begun and not self._saw_shutdown  # it would freeze again
        if not (self._dry_run or is_outdated):
            self._enforcer.enforce(plan, config)
            decisions = plan.decisions.values()
            self._stopper.stop_hung((d.workload, f) for d in decisions for f in d.failing_probes)
            self._writer.write(plan, single_node=not self._view.peers)
            self.admitter.note(plan)
            self.states.follow(plan)
            self.draining.follow(plan)
            self.rebooter.follow(plan, self._cronjobs)
            self.shutdowns.follow(plan, self._sensors.power)

    def release(self) -> None:
        if not self._dry_run:
            self._enforcer.release()

    def explain(self, target: str) -> WorkloadStatus:
        """The engine's answer, and what is in force for each container. For any thread."""
        status = self._engine.explain(target)
        self._observer.fill_in(self._engine.decision_on(target).workload, status["containers"])
        return status

    def figures(self) -> Json:
        return {"api_connected": self._view.connected, **self.admitter.figures()}

    def _refresh_notices(self, swap_trouble: str) -> tuple[str, ...]:
        """Each is logged once, as it appears, but for the one that every start has."""
        before, self._api_trouble = self._api_trouble, self._view.trouble
        if before not in ("", NO_ANSWER_YET) and not self._api_trouble:
            log.info("The cluster is being watched again")
        own = (
            "This is a dry run: nothing is changed." if self._dry_run else "",
            self._api_trouble,
            self._view.membership.notice,
            *self.admitter.troubles(),
            self.draining.trouble,
            self._probes.trouble,
            self._stopper.trouble,
            swap_trouble and f"Swap: {swap_trouble}.",
            *self._features.fallbacks(),
        )
        for notice in own:
            if notice and notice not in (*self._notices, NO_ANSWER_YET):
                log.warning("%s", notice)
        logged = (self._enforcer.trouble, self.admitter.misses.notice, *self._other_notices())
        self._notices = tuple(filter(None, (*own, *logged, self.rebooter.notice())))
        return self._notices
