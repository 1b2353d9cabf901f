"""A monitor, as node-problem-detector's JSON describes it, once it has been found valid."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from k3sprio.health.config.patterns import Pattern
from k3sprio.health.config.time_layouts import Layout
from k3sprio.model.workloads import Word

KUBERNETES_CONDITIONS = (
    "Ready",
    "MemoryPressure",
    "DiskPressure",
    "PIDPressure",
    "NetworkUnavailable",
)


class Plugin(Word):
    KMSG = "kmsg"
    JOURNALD = "journald"
    FILELOG = "filelog"
    CUSTOM = "custom"
    SENSORS = "sensors"  # built in; no file can ask for it


@dataclass(frozen=True, slots=True)
class Healthy:
    """A declared condition, and what it says while it is False."""

    type: str
    reason: str
    message: str


@dataclass(frozen=True, slots=True)
class Rule:
    reason: str
    condition: str | None  # None for a temporary rule

    @property
    def type(self) -> str:
        return "permanent" if self.condition else "temporary"


@dataclass(frozen=True, slots=True)
class LogRule(Rule):
    pattern: Pattern  # of a file: with `\z` appended
    suffix: str = ""
    of_volume: bool | None = None  # whether the disk that the line names must be a pod's volume


@dataclass(frozen=True, slots=True)
class ScriptRule(Rule):
    path: Path
    args: tuple[str, ...]
    timeout_s: float
    interval_s: float


@dataclass(frozen=True, slots=True)
class Monitor:
    file: str
    plugin: Plugin
    source: str
    conditions: tuple[Healthy, ...]
    rules: tuple[Rule, ...]
    counted: bool = True  # in the metrics
    skip_initial_status: bool = False  # its conditions appear with their first result

    @property
    def key(self) -> str:
        """Stock files share sources, and one file may hold several monitors."""
        return f"{self.file} {self.plugin} {self.source}"


@dataclass(frozen=True, slots=True)
class LineFormat:
    """How a `filelog` monitor takes a line apart."""

    timestamp: Pattern
    message: Pattern
    layout: Layout
    skip: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class LogMonitor(Monitor):
    rules: tuple[LogRule, ...]
    log_path: str = ""
    identifier: str = ""  # the SYSLOG_IDENTIFIER that a `journald` monitor follows
    line_format: LineFormat | None = None
    lookback_s: float = 0.0
    delay_s: float = 0.0
    buffer_lines: int = 10
    lifetimes_s: Mapping[str, float] = field(default_factory=dict)  # unless the config says
    fallbacks: tuple["Fallback", ...] = ()


@dataclass(frozen=True, slots=True)
class Fallback:
    """A built-in rule whose job a user's has taken. It reports the lines that those miss."""

    rule: LogRule
    rivals: tuple[LogMonitor, ...]  # cut down to the rules that took it


@dataclass(frozen=True, slots=True)
class ScriptMonitor(Monitor):
    rules: tuple[ScriptRule, ...]
    max_output_bytes: int = 80
    concurrency: int = 3
    follows_message: bool = False
