"""Parse a log's lines, and find the rules that each fires, as node-problem-detector does."""

import json
import re
from collections import deque
from dataclasses import dataclass
from typing import NamedTuple

from k3sprio.health.config.builtin import KERNEL
from k3sprio.health.config.definitions import FileMonitor, LogMonitor, LogRule
from k3sprio.health.config.patterns import Pattern, encode
from k3sprio.health.monitors.volumes import Volumes
from k3sprio.model.quantities import KIB

MAX_LINE_BYTES = 16 * KIB
_KMSG = re.compile(r"\d+,(\d{1,20}),(\d{1,20}),[^;]*;(.*)", re.ASCII)


@dataclass(frozen=True, slots=True)
class Line:
    at: float  # Unix time
    text: str
    position: float = 0  # rises through the log, whatever the clock does


@dataclass(frozen=True, slots=True)
class Match:
    rule: LogRule
    at: float
    message: str


class Matcher:
    """Every rule is tried on the last few lines, and must match up to the end of the newest."""

    def __init__(self, monitor: LogMonitor, volumes: Volumes) -> None:
        self._volumes = volumes
        self._rules = monitor.rules
        # Nearly every line matches nothing, which one search can tell. Only ours surely combine.
        texts = [rule.pattern.text for rule in KERNEL.rules]
        self._any_rule = Pattern("|".join(texts)) if monitor.key == KERNEL.key else None
        self._lines: deque[Line] = deque(maxlen=monitor.buffer_lines)
        self._encoded = deque([b""] * monitor.buffer_lines, maxlen=monitor.buffer_lines)
        self._fallbacks = [
            (rule, [Matcher(rival, volumes) for rival in rivals])
            for rule, rivals in monitor.fallbacks
        ]

    def feed(self, line: Line) -> list[Match]:
        self._lines.append(line)
        self._encoded.append(encode(line.text)[:MAX_LINE_BYTES])
        buffer = b"\n".join(self._encoded)
        # Each rival is fed every line, as its patterns may span several.
        fallbacks = [
            rule for rule, rivals in self._fallbacks if not sum(len(r.feed(line)) for r in rivals)
        ]
        if self._any_rule and self._any_rule.start_in(buffer) is None:
            return []
        return [
            self._match(rule, len(buffer) - start)
            for rule in (*self._rules, *fallbacks)
            if (start := rule.pattern.start_in(buffer)) is not None
            if rule.of_volume is None or rule.of_volume == self._volumes.is_named_in(line.text)
        ]

    def _match(self, rule: LogRule, tail_bytes: int) -> Match:
        touched: list[Line] = []
        for line, encoded in zip(reversed(self._lines), reversed(self._encoded), strict=False):
            touched.insert(0, line)
            if (tail_bytes := tail_bytes - len(encoded) - 1) <= 0:
                break
        message = "\n".join(line.text for line in touched)
        return Match(rule, touched[0].at, f"{message}; {rule.suffix}" if rule.suffix else message)


def split_line(monitor: FileMonitor, text: str, now_at: float) -> Line | None:
    """A line of a log file, unless it is skipped or has another shape."""
    if any(part in text for part in monitor.skip):
        return None
    if (message := monitor.message.last_group(encode(text))) is None:
        return None
    at = time_of(monitor, text, now_at)
    return None if at is None else Line(at, message, at)


def time_of(monitor: FileMonitor, text: str, now_at: float) -> float | None:
    return monitor.layout.parse(monitor.timestamp.last_group(encode(text)) or "", now_at)


class KernelRecord(NamedTuple):
    sequence: int
    uptime_s: float
    message: str


class JournalRecord(NamedTuple):
    at: float
    identifier: str | None
    message: str


def kernel_record(text: str) -> KernelRecord | None:
    """A line of /dev/kmsg."""
    match = _KMSG.match(text)
    return KernelRecord(int(match[1]), int(match[2]) / 1e6, match[3].strip()) if match else None


def journal_record(text: str) -> JournalRecord | None:
    """A line of `journalctl -o json`."""
    try:
        entry = json.loads(text)
        message, at = entry["MESSAGE"], int(entry.get("__REALTIME_TIMESTAMP", 0)) / 1e6
        if isinstance(message, list):  # it is not UTF-8, or holds control characters
            message = bytes(message).decode(errors="replace")
        return JournalRecord(at, entry.get("SYSLOG_IDENTIFIER"), message.strip())
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
