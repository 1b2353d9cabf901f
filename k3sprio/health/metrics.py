"""node-problem-detector's two metrics under its names, and a count of remedies."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    UnknownMetricFamily,
)
from prometheus_client.registry import Collector

from k3sprio.config.health import TRUE
from k3sprio.health.config.definitions import LogMonitor, Monitor
from k3sprio.health.monitors.findings import Findings


class HealthCollector(Collector):
    def __init__(
        self,
        findings: Findings,
        monitors: Callable[[], Sequence[Monitor]],
        remedies: Mapping[str, int],
    ) -> None:
        self._findings = findings
        self._monitors = monitors
        self._remedies = remedies

    def collect(self) -> Iterator[Metric]:
        found = self._findings.snapshot()
        monitors = [monitor for monitor in self._monitors() if monitor.counted]
        rules = [rule for monitor in monitors for rule in monitor.rules]
        rules += [rule for m in monitors if isinstance(m, LogMonitor) for rule, _ in m.fallbacks]

        # As a counter it would get `_total` added, and existing alerts would miss it.
        counter = UnknownMetricFamily(
            "problem_counter", "Times that each problem was found.", labels=["reason"]
        )
        for reason in sorted({rule.reason for rule in rules}):
            counter.add_metric([reason], found.counts.get(reason, 0))
        yield counter

        gauge = GaugeMetricFamily(
            "problem_gauge",
            "1 while the condition is True for this reason.",
            labels=["type", "reason"],
        )
        for name, reason in sorted({(r.condition, r.reason) for r in rules if r.condition}):
            if now := found.conditions.get(name):
                gauge.add_metric([name, reason], now.status == TRUE and now.reason == reason)
        yield gauge

        remedies = CounterMetricFamily(
            "k3sprio_remedies", "Steps that remedies have taken.", labels=["reason"]
        )
        for reason, count in sorted(dict(self._remedies).items()):
            remedies.add_metric([reason], count)
        yield remedies
