"""A running monitor: the workers that read its log, script or sensors."""

import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

from k3sprio.config.health import FALSE, TRUE
from k3sprio.config.settings import Config
from k3sprio.health.config.definitions import (
    FileMonitor,
    JournalMonitor,
    LogMonitor,
    Monitor,
    ScriptMonitor,
    ScriptRule,
)
from k3sprio.health.monitors import logs, sensors
from k3sprio.health.monitors.conditions import Finding
from k3sprio.health.monitors.findings import Findings
from k3sprio.health.monitors.matching import Line, Matcher
from k3sprio.health.monitors.plugins import run_plugin
from k3sprio.health.monitors.volumes import Volumes
from k3sprio.health.status import MonitorStatus
from k3sprio.runtime.worker import Turns, Worker


class Runner:
    def __init__(self, monitor: Monitor, findings: Findings, config: Config, root: Path) -> None:
        self.monitor = monitor
        self._findings = findings
        self._root = root
        self._volumes = Volumes(root)
        self._note = ""
        if isinstance(monitor, LogMonitor):
            jobs = [partial(self._follow, monitor, int(time.time() - monitor.lookback_s))]
        elif isinstance(monitor, ScriptMonitor):
            turns = Turns(monitor.concurrency)
            jobs = [partial(self._invoke, monitor, rule, turns) for rule in monitor.rules]
        else:
            jobs = [partial(self._sense, config)]
        self.workers = [Worker(f"monitor {monitor.source}", job) for job in jobs]

    def status(self) -> MonitorStatus:
        failure = next((worker.failure for worker in self.workers if worker.failure), "")
        return MonitorStatus(
            source=self.monitor.source,
            plugin=str(self.monitor.plugin),
            file=self.monitor.file,
            state="failed" if failure else "running",
            message=failure or self._note,
        )

    def _follow(self, monitor: LogMonitor, since_at: float, worker: Worker) -> None:
        matcher = Matcher(monitor, self._volumes)
        start = logs.Start(since_at, self._findings.position_in(monitor))
        for line in self._lines(monitor, start, worker):
            if not worker.pace():
                return
            if line and not (monitor.delay_s and _uptime_s(line) < monitor.delay_s):
                for match in matcher.feed(line):
                    at = min(match.at, time.time())
                    finding = Finding(monitor, match.rule, TRUE, match.message, at)
                    self._findings.take(finding, line.position)

    def _lines(
        self, monitor: LogMonitor, start: logs.Start, worker: Worker
    ) -> Iterator[Line | None]:
        if isinstance(monitor, FileMonitor):
            return logs.follow_file(monitor, start, worker)
        if isinstance(monitor, JournalMonitor):
            return logs.follow_journal(monitor, start, worker)
        return logs.follow_kmsg(self._root / "dev/kmsg", start, worker, self._volumes.learn)

    def _invoke(
        self, monitor: ScriptMonitor, rule: ScriptRule, turns: Turns, worker: Worker
    ) -> None:
        next_s = 0.0
        while worker.sleep(next_s - time.monotonic()) and worker.pace():
            with turns:
                next_s = time.monotonic() + rule.interval_s
                if worker.stopped:
                    return
                with run_plugin(rule, monitor.max_output_bytes, worker) as (status, message):
                    if not worker.stopped:
                        self._findings.take(Finding(monitor, rule, status, message, time.time()))
            worker.failure = ""

    def _sense(self, config: Config, worker: Worker) -> None:
        thresholds, known = sensors.thresholds(config), self._findings.snapshot().conditions
        raised = {condition.type for condition in known.values() if condition.status == TRUE}
        alarms = {
            rule: sensors.Alarm(thresholds[rule], raised=rule.condition in raised)
            for rule in self.monitor.rules
        }
        with closing(sensors.Sensors(self._root)) as readers:
            while not worker.stopped:
                readings = {rule: readers.read(rule) for rule in alarms}
                for rule, value in readings.items():
                    if value is not None:
                        high = alarms[rule].is_raised_by(value, time.monotonic())
                        status = TRUE if high else FALSE
                        message = thresholds[rule].sentence.format(value)
                        self._findings.take(
                            Finding(self.monitor, rule, status, message, time.time())
                        )
                missing = [str(rule.condition) for rule, value in readings.items() if value is None]
                self._note = (
                    f"Cannot be measured on this node: {', '.join(missing)}" if missing else ""
                )
                worker.failure = ""
                worker.sleep(sensors.PERIOD_S)


def _uptime_s(line: Line) -> float:
    return time.monotonic() - (time.time() - line.at)
