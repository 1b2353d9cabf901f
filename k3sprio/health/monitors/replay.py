"""What a saved log would trigger. It takes the output of dmesg and journalctl as it comes."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from k3sprio.config.health import TRUE
from k3sprio.health.config.definitions import FileMonitor, LogMonitor, Plugin
from k3sprio.health.monitors.conditions import Conditions, Finding
from k3sprio.health.monitors.matching import (
    Line,
    Matcher,
    journal_record,
    kernel_record,
    split_line,
    time_of,
)
from k3sprio.health.monitors.volumes import Volumes

_SAMPLE_LINES = 1000  # from which the log's format is told
_CLOCK = r"\d\d:\d\d:\d\d(?:[.,]\d+)?"
_ISO_TIME = rf"\d{{4}}-\d\d-\d\dT{_CLOCK}(?:Z|[-+]\d\d:?\d\d)?"
_UPTIME = r"\[ *\d+\.\d+\]"
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# journalctl's short, short-iso, short-full, short-unix and short-monotonic; and syslog files.
_SYSLOG = re.compile(
    rf"(?:[^\W\d]{{3,5}}\.? +\d\d? {_CLOCK}|\w{{3}} \d{{4}}-\d\d-\d\d {_CLOCK} \S+|\d{{9,}}\.\d+"
    rf"|(?P<dmesg_too>{_ISO_TIME}|{_UPTIME}))"
    r" (?:(?P<host>[\w.-]+) )?(?P<identifier>[^\s\[:]+)(?P<pid>\[\d+\])?:(?: |$)"
)
# What dmesg puts before a message, in any number and order.
_DMESG_PREFIXES = (
    r"<\d+>",  # -r
    r"\w+ *: *(?:emerg|alert|crit|err|warn|notice|info|debug) *:",  # -x
    r"\[[ +<]*\d+\.\d+(?:>| +< *\d+\.\d+>)?\]",  # the uptime, -d and -H
    r"\[[^\]]{0,20}\d\d:\d\d[^\]]{0,25}\]",  # -T and -H
    _ISO_TIME,
    r"\[ *[TC]\d+\]",  # the caller
)
_DMESG = re.compile(rf"(?:(?:{'|'.join(_DMESG_PREFIXES)}) *)+")
_JOURNAL_NOTE = re.compile(r"-- (?:Boot|Reboot|Logs begin|Journal begins|No entries).*--")
_KERNEL = ("kernel", "unknown")  # the journal's name for what a user wrote to /dev/kmsg


@dataclass(frozen=True, slots=True)
class Replayed:
    line: int
    source: str
    reason: str
    type: str
    condition: str | None
    changed: bool  # false where the condition was set for this reason already
    message: str


def replay(monitors: Sequence[LogMonitor], log: Iterable[str], now_at: float) -> Iterator[Replayed]:
    """Every line counts, however old it is."""
    # A log has no-break spaces if it comes out of a web page or a mail.
    lines = (_COLOUR.sub("", line).replace("\N{NO-BREAK SPACE}", " ") for line in log)
    sample = list(islice(lines, _SAMPLE_LINES))
    # `[1.0] host cron: x` and dmesg's `[1.0] hwmon hwmon1: x` look alike. The other lines tell.
    hosts = {head["host"] for head in map(_SYSLOG.match, sample) if head and _is_syslog(head)}
    hosts.discard(None)
    conditions, volumes = Conditions(), Volumes()
    conditions.declare(monitors, {}, now_at)
    readers = [(m, Matcher(m, volumes), _own_format(m, sample, now_at)) for m in monitors]
    for number, raw in enumerate(chain(sample, lines), 1):
        if not raw.strip() or _JOURNAL_NOTE.match(raw):
            continue
        identifier, message = _split_prefix(raw.strip(), hosts)
        if identifier in (None, *_KERNEL):
            volumes.learn(message)
        for monitor, matcher, own_format in readers:
            if own_format:
                line = split_line(own_format, raw, now_at)
            else:
                is_read = message and _would_read(monitor, identifier, raw)
                line = Line(now_at, message) if is_read else None
            for match in matcher.feed(line) if line else ():
                rule, text = match.rule, match.message
                kind = "permanent" if rule.condition else "temporary"
                taken = conditions.take(Finding(monitor, rule, TRUE, text, now_at), now_at)
                changed = taken is not None or not rule.condition
                yield Replayed(
                    number, monitor.source, rule.reason, kind, rule.condition, changed, text
                )


def _own_format(monitor: LogMonitor, sample: list[str], now_at: float) -> FileMonitor | None:
    """A `filelog` monitor, if the log is in its format."""
    if isinstance(monitor, FileMonitor) and any(time_of(monitor, raw, now_at) for raw in sample):
        return monitor
    return None


def _would_read(monitor: LogMonitor, identifier: str | None, raw: str) -> bool:
    """`identifier` is None where the line does not say who logged it."""
    if isinstance(monitor, FileMonitor):
        return not any(part in raw for part in monitor.skip)
    wanted = _KERNEL if monitor.plugin is Plugin.KMSG else (monitor.identifier,)
    return identifier is None or identifier in wanted


def _is_syslog(head: re.Match[str]) -> bool:
    named = head["host"] and head["pid"]
    return bool(named or not head["dmesg_too"] or head["identifier"] == "kernel")


def _split_prefix(text: str, hosts: set[str]) -> tuple[str | None, str]:
    if text.startswith("{") and (entry := journal_record(text)):
        return entry.identifier, entry.message
    if record := kernel_record(text):
        return "kernel", record.message
    identifier = None
    head = _SYSLOG.match(text)
    if head and (_is_syslog(head) or head["host"] in hosts):
        identifier, text = head["identifier"], text[head.end() :]
    if identifier in (None, *_KERNEL) and (stamp := _DMESG.match(text)):
        text = text[stamp.end() :]
    return identifier, text.strip()
