"""A monitor, as node-problem-detector's JSON describes it. A file sets the fields with a `Key`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import StrictBool, StrictInt

from k3sprio.health.config.fields import (
    AnchoredRegex,
    ConditionType,
    Duration,
    Key,
    LogPath,
    Name,
    PositiveDuration,
    Regex,
    RuleType,
    Text,
    TimeLayout,
    count_up_to,
)
from k3sprio.model.workloads import Word


class Plugin(Word):
    KMSG = "kmsg"
    JOURNALD = "journald"
    FILELOG = "filelog"
    CUSTOM = "custom"
    SENSORS = "sensors"  # built in; no file can ask for it


@dataclass(frozen=True)
class Healthy:
    """A declared condition, and what it says while it is False."""

    type: Annotated[ConditionType, Key("type", "DiskProblem")]
    reason: Annotated[Name, Key("reason")] = ""
    message: Annotated[Text, Key("message")] = ""
    status: Annotated[str, Key("status")] = "False"


@dataclass(frozen=True)
class Rule:
    reason: Annotated[Name, Key("reason", "DiskBroken")]
    condition: Annotated[str | None, Key("condition")] = None  # None for a temporary rule
    written_type: Annotated[RuleType, Key("type", "temporary")] = ""


@dataclass(frozen=True, kw_only=True)
class LogRule(Rule):
    pattern: Annotated[AnchoredRegex, Key("pattern", "I/O error.*")]
    suffix: Annotated[str, Key("patternGeneratedMessageSuffix")] = ""
    of_volume: bool | None = None  # whether the disk that the line names must be a pod's volume


@dataclass(frozen=True, kw_only=True)
class ScriptRule(Rule):
    path: Annotated[str, Key("path", "/usr/local/bin/check")]
    args: Annotated[tuple[str, ...], Key("args")] = ()
    timeout_s: Annotated[PositiveDuration, Key("timeout")] = 0  # the monitor's, once it is loaded
    interval_s: Annotated[PositiveDuration, Key("invoke_interval")] = 0


@dataclass(frozen=True, kw_only=True)
class Monitor:
    file: str
    plugin: Annotated[Plugin, Key("plugin")]
    source: Annotated[Name, Key("source")]
    conditions: Annotated[tuple[Healthy, ...], Key("conditions")] = ()
    rules: tuple[Rule, ...] = ()
    counted: Annotated[StrictBool, Key("metricsReporting")] = True
    skip_initial_status: bool = False  # its conditions appear with their first result

    @property
    def key(self) -> str:
        """Stock files share sources, and one file may hold several monitors."""
        return f"{self.file} {self.plugin} {self.source}"


@dataclass(frozen=True, kw_only=True)
class LogMonitor(Monitor):
    rules: Annotated[tuple[LogRule, ...], Key("rules")] = ()
    log_path: Annotated[LogPath, Key("logPath")] = ""
    lookback_s: Annotated[Duration, Key("lookback")] = 0
    delay_s: Annotated[Duration, Key("delay")] = 0
    buffer_lines: Annotated[StrictInt, count_up_to(200), Key("bufferSize")] = 10
    identifier: str = "kernel"  # the SYSLOG_IDENTIFIER of its lines
    lifetimes_s: Mapping[str, float] = field(default_factory=dict)  # unless the config says
    # Built-in rules whose job users' have taken, each with those. It reports what they miss.
    fallbacks: tuple[tuple[LogRule, tuple["LogMonitor", ...]], ...] = ()


@dataclass(frozen=True, kw_only=True)
class JournalMonitor(LogMonitor):
    identifier: Annotated[Name, Key("pluginConfig.source", "k3s")] = ""


@dataclass(frozen=True, kw_only=True)
class FileMonitor(LogMonitor):
    log_path: Annotated[LogPath, Key("logPath", "/var/log/syslog")] = ""
    skip: Annotated[tuple[str, ...], Key("skipList")] = ()
    timestamp: Annotated[Regex, Key("pluginConfig.timestamp", "^.{15}")]
    message: Annotated[Regex, Key("pluginConfig.message", "kernel: (.*)")]
    layout: Annotated[TimeLayout, Key("pluginConfig.timestampFormat", "Jan _2 15:04:05")]
    identifier: str = ""


@dataclass(frozen=True, kw_only=True)
class ScriptMonitor(Monitor):
    rules: Annotated[tuple[ScriptRule, ...], Key("rules")] = ()
    timeout_s: Annotated[PositiveDuration, Key("pluginConfig.timeout")] = 5
    interval_s: Annotated[PositiveDuration, Key("pluginConfig.invoke_interval")] = 30
    concurrency: Annotated[StrictInt, count_up_to(1000), Key("pluginConfig.concurrency")] = 3
    skip_initial_status: Annotated[StrictBool, Key("pluginConfig.skip_initial_status")] = False
    max_output_bytes: Annotated[
        StrictInt, count_up_to(2**31), Key("pluginConfig.max_output_length")
    ] = 80
    follows_message: Annotated[
        StrictBool, Key("pluginConfig.enable_message_change_based_condition_update")
    ] = False
