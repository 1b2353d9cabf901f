"""Wires the monitors to the remedies, and gives the status its `health` section."""

import logging
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from k3sprio.config.health import Remedy
from k3sprio.config.settings import Config
from k3sprio.health import describe
from k3sprio.health.config.advice import SINGLE_NODE_WARNING, advise_on_config
from k3sprio.health.config.definitions import Monitor
from k3sprio.health.config.loading import load_monitors
from k3sprio.health.metrics import HealthCollector
from k3sprio.health.monitors.findings import Checkpoint, Findings, read_checkpoint, write_checkpoint
from k3sprio.health.monitors.runners import Runner
from k3sprio.health.ports import Engine
from k3sprio.health.publisher import Publisher
from k3sprio.health.remedies.cordoner import Cordoner
from k3sprio.health.remedies.decisions import Verdict, judge, pause_cause, usable_remedies
from k3sprio.health.status import HealthStatus, MonitorStatus
from k3sprio.kube.client import Api
from k3sprio.kube.events import EventRecorder, NodeEvent
from k3sprio.kube.nodes import CORDON_ANNOTATION, Drain, NodeView, parse_node
from k3sprio.model import names
from k3sprio.model.errors import Fault
from k3sprio.model.events import Event, Verb
from k3sprio.model.workloads import Json
from k3sprio.runtime.worker import Worker, stop_all

log = logging.getLogger(__name__)

_IDLE_S = 60.0
_DEBOUNCE_S = 0.1  # one decision answers all the changes of a flood
_DRAIN_TICK_S = 1.0
_STOP_S = 2.0


class Health:
    """Every method is for any thread. Only `stop` waits, and only `clear` raises.

    One thread decides, and never touches the network, so that batch work is paused and resumed
    with the API server away. Another talks to the API server. Each monitor has its own.
    """

    def __init__(
        self,
        config: Config,
        api: Api,
        engine: Engine,
        *,
        events: EventRecorder,
        dry_run: bool,
        run_dir: Path = names.RUN_DIR,
        root: Path = Path("/"),
    ) -> None:
        self._config, self._engine, self._dry_run, self._root = config, engine, dry_run, root
        self._checkpoint_file = run_dir / "health.json"
        self._saved = Checkpoint() if dry_run else read_checkpoint(self._checkpoint_file)
        self._announced = self._saved.announced
        self._decider = Worker("health", self._decide_for_ever)
        self._writer = Worker("health writer", self._write_for_ever)
        self._findings = Findings(self._saved, self._announce, self._decider.wake)
        self._publisher = Publisher(api, events)
        self._cordoner = Cordoner(api, engine, self._announce, self._verdicts)
        self._reloads_wanted, self._reloads_done = 1, 0
        self._runners: list[Runner] = []
        self._remedies: list[Remedy] = []
        self._faults: list[Fault] = []
        self._warnings: list[str] = []
        self._node: NodeView | None = None
        self._pause_cause = ""
        self._remedy_counts: Counter[str] = Counter()
        self.collector = HealthCollector(self._findings, self._monitors, self._remedy_counts)

    def start(self) -> None:
        self._engine.add_section("health", lambda: dict(self.status()))
        self._decider.start()
        if not self._dry_run:
            self._writer.start()

    def stop(self) -> None:
        """Conditions and a cordon stay on the node, for the next start to take up."""
        stop_all([self._writer, self._decider], _STOP_S)
        stop_all(self._monitor_workers(), _STOP_S)
        self._save()

    def reload(self, config: Config) -> None:
        """The monitors' files are read again too."""
        self._config = config
        self._reloads_wanted += 1
        self._decider.wake()

    def node_changed(self, node: Json, peers: int) -> None:
        self._node = parse_node(node)
        self._cordoner.alone = not peers
        self._decider.wake()

    def clear(self, condition: str, actor: str) -> str:
        """One condition that came from a log, or all of them for no name."""
        if cleared := self._findings.clear(condition, actor):
            return f"Cleared {', '.join(cleared)}."
        return f"{condition} is not set." if condition else "No log line has set a condition."

    def status(self) -> HealthStatus:
        found, node = self._findings.snapshot(), self._node
        verdicts = self._verdicts(node)
        conditions = describe.condition_statuses(found, node, verdicts)
        monitors = [runner.status() for runner in self._runners]
        running = {monitor["file"] for monitor in monitors}
        monitors += [
            MonitorStatus(source="", plugin="", file=file, state="failed", message="Not loaded")
            for file in dict.fromkeys(fault.file for fault in self._faults)
            if file not in running
        ]
        failed = sum(monitor["state"] == "failed" for monitor in monitors)
        enabled = self._config.health.enabled
        return HealthStatus(
            summary=describe.summary(conditions, failed) if enabled else "Health is turned off.",
            conditions=conditions,
            problems=list(found.problems),
            remedies=[describe.remedy_status(v, node, self._cordoner.progress) for v in verdicts],
            monitors=monitors,
            notices=self._notices(),
        )

    def _notices(self) -> list[str]:
        notices = [*map(str, self._faults), *self._warnings]
        if self._cordoner.alone and any(r.action.cordons and not r.dry_run for r in self._remedies):
            notices.append(f"A remedy may cordon the node. Note that {SINGLE_NODE_WARNING}.")
        if self._node and self._node.cordon_unreadable:
            notices.append(
                f"The node's annotation {CORDON_ANNOTATION} cannot be read, so no remedy "
                "cordons or uncordons it. To remove the annotation: "
                f"kubectl annotate node {self._node.name} {CORDON_ANNOTATION}-"
            )
        return notices + [w.failure for w in (self._decider, self._writer) if w.failure]

    def _monitors(self) -> list[Monitor]:
        return [runner.monitor for runner in self._runners]

    def _monitor_workers(self) -> list[Worker]:
        return [worker for runner in self._runners for worker in runner.workers]

    def _verdicts(self, node: NodeView | None) -> list[Verdict]:
        found = self._findings.snapshot()
        return judge(self._remedies, found.conditions, found.unchecked, node, time.time())

    def _announce(self, event: NodeEvent) -> None:
        verb, reason, message = event.verb, event.reason, event.message
        self._engine.record([Event(time.time(), verb, reason, message, actor=event.actor)])
        if verb is Verb.REMEDY:
            self._remedy_counts[reason] += 1
        self._publisher.queue(event)
        self._writer.wake()

    def _decide_for_ever(self, worker: Worker) -> None:
        while not worker.stopped:
            if (wanted := self._reloads_wanted) != self._reloads_done:
                self._load(self._config)
                self._reloads_done = wanted
            requeue_s = self._decide()
            worker.failure = ""
            self._writer.wake()
            if worker.wait(requeue_s):
                time.sleep(_DEBOUNCE_S)

    def _load(self, config: Config) -> None:
        health = config.health
        loaded = load_monitors(health, running=self._monitors())
        stop_all(self._monitor_workers(), _STOP_S)
        self._findings.declare(loaded.monitors, health.expire)
        remedies = health.remedies if health.enabled else ()
        self._remedies = usable_remedies(remedies, loaded.monitors, dry_run=self._dry_run)
        self._runners = [Runner(m, self._findings, config, self._root) for m in loaded.monitors]
        for worker in self._monitor_workers():
            if not self._decider.stopped:
                worker.start()
        advice = advise_on_config(health, loaded.monitors) if health.enabled else ()
        self._faults = loaded.faults
        self._warnings = [f"health.{place[0]}: {a.message}. {a.fix}" for place, a in advice]
        for notice in (*self._notices(), *loaded.warnings):
            log.warning("%s", notice)

    def _decide(self) -> float:
        """Returns how long nothing will change by itself."""
        self._findings.expire()
        verdicts = self._verdicts(self._node)
        due = {verdict.key: verdict for verdict in verdicts if verdict.due}
        if (cause := pause_cause(verdicts)) != self._pause_cause:
            self._pause_cause = cause
            self._engine.set_node_problem(cause)
            if not cause:
                message = "No node problem calls for pausing batch work any more"
                self._announce(NodeEvent(Verb.REMEDY, "BatchResumed", message, warning=False))
        for key, verdict in due.items():
            if key not in self._announced and (event := describe.event_of(verdict)):
                self._announce(event)
        self._announced = tuple(due)
        self._save()
        times_at = [*self._findings.snapshot().expiries_at.values()]
        times_at += [verdict.due_at for verdict in verdicts if verdict.due_at and not verdict.due]
        return min([_IDLE_S, *(at - time.time() for at in times_at)])

    def _save(self) -> None:
        current = self._findings.checkpoint(self._announced)
        if current != self._saved and not self._dry_run:
            self._saved = current
            write_checkpoint(self._checkpoint_file, current)

    def _write_for_ever(self, worker: Worker) -> None:
        while not worker.stopped:
            # Before the first load, no remedy is known, and a cordon would be lifted.
            if self._node and self._reloads_done:
                self._write(self._node)
                worker.failure = ""
            cordon = self._node.cordon if self._node else None
            draining = cordon and cordon.drain in (Drain.SCHEDULED, Drain.RUNNING)
            worker.wait(_DRAIN_TICK_S if draining else self._publisher.seconds_to_heartbeat())

    def _write(self, node: NodeView) -> None:
        """An admission policy that refuses one kind of write must not hold up the others."""
        try:
            node = self._publisher.write_conditions(node, self._findings.snapshot().conditions)
            self._update_node(node)
        finally:
            try:
                self._update_node(self._cordoner.advance(node, self._config.health.drain))
            finally:
                self._publisher.post_events(node.name)

    def _update_node(self, node: NodeView) -> None:
        """From the answer to a write, unless the watch is ahead of that."""
        with suppress(ValueError):
            if self._node and int(node.version) > int(self._node.version):
                self._node = node
