"""The monitors that are on unless the config says otherwise. They only report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from k3sprio.config.health import HealthConfig
from k3sprio.health.config.definitions import (
    Healthy,
    LogMonitor,
    LogRule,
    Monitor,
    Plugin,
    Rule,
)
from k3sprio.health.config.patterns import Pattern

FILE = "builtin"

_Monitor = TypeVar("_Monitor", bound=Monitor)

READ_ONLY = Healthy("FilesystemReadOnly", "FilesystemsWritable", "No filesystem has shut down")
DISK_FAILING = Healthy("DiskFailing", "NoDiskErrors", "No disk has reported errors lately")
SWAP_FAILING = Healthy("SwapFailing", "SwapReadable", "Swap has lost no page lately")
UNDERVOLTAGE = Healthy("Undervoltage", "VoltageNormal", "The supply has not sagged lately")
OVERHEATING = Healthy("Overheating", "TemperatureNormal", "The temperature is normal")
RESTART_LOOP = Healthy("K3sRestartLoop", "K3sSteady", "k3s is not restarting over and over")
SWAP_FULL = Healthy("SwapNearlyFull", "SwapHasRoom", "Swap is not nearly full")
THRASHING = Healthy("Thrashing", "NotThrashing", "Work is not stalled on memory")

TOO_HOT = Rule("TemperatureHigh", OVERHEATING.type)
K3S_RESTARTING = Rule("K3sRestarting", RESTART_LOOP.type)
SWAP_LOW = Rule("SwapRunningOut", SWAP_FULL.type)
MEMORY_STALLED = Rule("StalledOnMemory", THRASHING.type)

# Not loop, nbd, optical or floppy devices, whose errors say nothing about the node.
DISK = r"(?:[sv]d[a-z]+|xvd[a-z]+|nvme\d+|mmcblk\d+)"
_OF_A_DISK = rf"\((?:device )?(?:{DISK}|dm-|md\d)[^)]*\)"
_READ_ONLY = (
    rf"(?:EXT[234]|F2FS)-fs {_OF_A_DISK}: Remounting filesystem read-only",
    rf"BTRFS \w+ {_OF_A_DISK}: forced readonly",
    rf"FAT-fs {_OF_A_DISK}: Filesystem has been set read-only",
    rf"XFS {_OF_A_DISK}: .*(?:Shutting down filesystem|Filesystem has been shut down)",
)
_DISK_ERRORS = (
    rf"(?:\w+: )?(?:I/O|critical medium) error, dev {DISK}",
    rf"Buffer I/O error on dev(?:ice)? {DISK}",
    r"nvme nvme\d+: (?:controller is down|Device not ready; aborting)",
    r"mmcblk\d+: (?:error -\d+ (?:transferring data|sending)|recovery failed)",
    r"mmc\d+: Card stuck (?:being busy|in programming state)",
)


def _rule(
    reason: str, *starts: str, sets: Healthy | None = None, of_volume: bool | None = None
) -> LogRule:
    """It starts at the start of the line, so that a process cannot fire it through its name."""
    pattern = Pattern(f"^(?:{'|'.join(starts)})")
    return LogRule(reason, sets.type if sets else None, pattern=pattern, of_volume=of_volume)


KERNEL = LogMonitor(
    file=FILE,
    plugin=Plugin.KMSG,
    source="k3sprio-kernel",
    conditions=(READ_ONLY, DISK_FAILING, SWAP_FAILING, UNDERVOLTAGE),
    rules=(
        _rule(
            "OOMKilling", r"(?:[\w ()]*[Oo]ut of memory[\w ()]*: )?Killed process \d+ .* total-vm:"
        ),
        _rule(
            "TaskHung", r"(?:INFO: )?task .+:\d+ blocked (?:in I/O wait )?for more than \d+ seconds"
        ),
        _rule(
            "FilesystemError",
            r"(?:EXT4-fs error|BTRFS (?:error|critical)) \(device ",
            r"XFS \(\S+\): .*[Cc]orruption",
        ),
        _rule(
            "ThermalEvent",
            r"(?:mce: )?CPU\d+: \w+ temperature (?:is )?above threshold",
            r"thermal thermal_zone\d+: .*critical temperature reached",
        ),
        _rule("RemountedReadOnly", *_READ_ONLY, sets=READ_ONLY, of_volume=False),
        _rule("DiskError", *_DISK_ERRORS, sets=DISK_FAILING, of_volume=False),
        _rule("VolumeError", *_READ_ONLY, *_DISK_ERRORS, of_volume=True),
        _rule(
            "SwapReadError",
            "Read-error on swap-device",
            "(?:zswap: )?Decompression error from zswap",
            sets=SWAP_FAILING,
        ),
        # The page stays in RAM, so nothing is lost. zram says this whenever memory is short.
        _rule("SwapWriteError", "Write-error on swap-device", r"Write error -?\d+ on dio swapfile"),
        # A zram device may hold a filesystem, so this alone says nothing of swap.
        _rule("ZramError", r"zram: (?:Dec|C)ompression failed"),
        _rule(
            "UndervoltageDetected",
            r"(?:hwmon hwmon\d+: )?Under-?voltage detected!",
            sets=UNDERVOLTAGE,
        ),
    ),
    lookback_s=3600,
    buffer_lines=1,
    # A read-only filesystem stays so until someone acts.
    lifetimes_s={DISK_FAILING.type: 86400, SWAP_FAILING.type: 86400, UNDERVOLTAGE.type: 3600},
)
SENSORS = Monitor(
    file=FILE,
    plugin=Plugin.SENSORS,
    source="k3sprio-sensors",
    conditions=(OVERHEATING, RESTART_LOOP, SWAP_FULL, THRASHING),
    rules=(TOO_HOT, K3S_RESTARTING, SWAP_LOW, MEMORY_STALLED),
    skip_initial_status=True,  # a node with no thermometer has no Overheating
)
_RULES = (*KERNEL.rules, *SENSORS.rules)


def builtin_names() -> list[str]:
    """What `ignore` takes."""
    return [name for rule in _RULES for name in (rule.reason, rule.condition) if name]


def builtin_monitors(config: HealthConfig, others: Sequence[Monitor] = ()) -> list[Monitor]:
    """A rule gives way to one of the user's for the same thing, but reports what that misses."""
    if not config.builtin:
        return []
    taken = displaced_conditions(config, others)
    rules, fallbacks = [], []
    for rule in (each for each in KERNEL.rules if not _is_ignored(each, config)):
        if (rivals := _rivals(rule, others)) or rule.condition in taken:
            # A condition that is the user's may start their remedies, so this is only an event.
            fallbacks.append((replace(rule, condition=None), rivals))
        else:
            rules.append(rule)
    kernel = replace(_only(KERNEL, rules), fallbacks=tuple(fallbacks))
    sensed = [r for r in SENSORS.rules if not _is_ignored(r, config) and r.condition not in taken]
    monitors: list[Monitor] = [kernel] if rules or fallbacks else []
    return [*monitors, _only(SENSORS, sensed)] if sensed else monitors


def displaced_conditions(config: HealthConfig, others: Sequence[Monitor]) -> dict[str, Monitor]:
    """The built-in conditions that a rule of the user's sets, each with its monitor."""
    ours = {rule.condition for rule in _RULES if config.builtin and not _is_ignored(rule, config)}
    return {
        rule.condition: monitor
        for monitor in others
        for rule in monitor.rules
        if rule.condition and rule.condition in ours
    }


def _is_ignored(rule: Rule, config: HealthConfig) -> bool:
    return rule.reason in config.ignore or rule.condition in config.ignore


def _rivals(ours: Rule, others: Sequence[Monitor]) -> tuple[LogMonitor, ...]:
    """The user's rules that read the same log for the same condition, or the same event."""

    def is_rival(rule: Rule) -> bool:
        is_alike = bool(ours.condition) or rule.reason == ours.reason
        return is_alike and rule.condition == ours.condition

    return tuple(
        _only(monitor, rules)
        for monitor in others
        if isinstance(monitor, LogMonitor) and monitor.plugin is Plugin.KMSG
        if (rules := list(filter(is_rival, monitor.rules)))
    )


def _only(monitor: _Monitor, rules: Sequence[Rule]) -> _Monitor:
    used = {rule.condition for rule in rules}
    conditions = tuple(healthy for healthy in monitor.conditions if healthy.type in used)
    return replace(monitor, rules=tuple(rules), conditions=conditions)
