"""The monitors that are on unless the config says otherwise. They only report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from k3sprio.health.monitors import Healthy, LogMonitor, LogRule, Monitor, Plugin, Rule
from k3sprio.health.patterns import Pattern
from k3sprio.model.health_config import HealthConfig

FILE = "builtin"

_Monitor = TypeVar("_Monitor", bound=Monitor)

READ_ONLY = Healthy("FilesystemReadOnly", "FilesystemsWritable", "No filesystem has shut down")
DISK_FAILING = Healthy("DiskFailing", "NoDiskErrors", "No disk has reported errors lately")
UNDERVOLTAGE = Healthy("Undervoltage", "VoltageNormal", "The supply has not sagged lately")
OVERHEATING = Healthy("Overheating", "TemperatureNormal", "The temperature is normal")
RESTART_LOOP = Healthy("K3sRestartLoop", "K3sSteady", "k3s is not restarting over and over")
SWAP_FULL = Healthy("SwapNearlyFull", "SwapHasRoom", "Swap is not nearly full")
THRASHING = Healthy("Thrashing", "NotThrashing", "Work is not stalled on memory")

TOO_HOT = Rule("TemperatureHigh", OVERHEATING.type)
K3S_RESTARTING = Rule("K3sRestarting", RESTART_LOOP.type)
SWAP_LOW = Rule("SwapRunningOut", SWAP_FULL.type)
MEMORY_STALLED = Rule("StalledOnMemory", THRASHING.type)

# Not loop, nbd, optical or floppy devices, whose errors say nothing about the box.
_DISK = r"(?:sd[a-z]|vd[a-z]|xvd[a-z]|nvme\d|mmcblk\d)"
_OF_A_DISK = rf"\((?:device )?(?:{_DISK}|dm-|md\d)[^)]*\)"

# Each starts at the start of the line, so that a process cannot fire one through its name.
_KERNEL_RULES = (
    (
        "OOMKilling",
        None,
        r"(?:[\w ()]*[Oo]ut of memory[\w ()]*: )?Killed process \d+ .* total-vm:",
    ),
    ("TaskHung", None, r"(?:INFO: )?task .+:\d+ blocked for more than \d+ seconds"),
    (
        "FilesystemError",
        None,
        r"(?:EXT4-fs error|BTRFS (?:error|critical)) \(device |XFS \(\S+\): .*[Cc]orruption",
    ),
    (
        "ThermalEvent",
        None,
        r"(?:mce: )?CPU\d+: \w+ temperature (?:is )?above threshold"
        r"|thermal thermal_zone\d+: .*critical temperature reached",
    ),
    (
        "RemountedReadOnly",
        READ_ONLY.type,
        rf"(?:EXT[234]|F2FS)-fs {_OF_A_DISK}: Remounting filesystem read-only"
        rf"|BTRFS \w+ {_OF_A_DISK}: forced readonly"
        rf"|FAT-fs {_OF_A_DISK}: Filesystem has been set read-only"
        rf"|XFS {_OF_A_DISK}: .*(?:Shutting down filesystem|Filesystem has been shut down)",
    ),
    (
        "DiskError",
        DISK_FAILING.type,
        rf"(?:\w+: )?(?:I/O|critical medium) error, dev {_DISK}"
        rf"|Buffer I/O error on dev(?:ice)? {_DISK}"
        r"|nvme nvme\d+: (?:controller is down|Device not ready; aborting)"
        r"|mmcblk\d+: (?:error -\d+ (?:transferring data|sending)|recovery failed)"
        r"|mmc\d+: Card stuck (?:being busy|in programming state)",
    ),
    (
        "UndervoltageDetected",
        UNDERVOLTAGE.type,
        r"(?:hwmon hwmon\d+: )?Under-?voltage detected!",
    ),
)
# A read-only filesystem stays so until someone acts.
_LIFETIMES_S = {DISK_FAILING.type: 86400.0, UNDERVOLTAGE.type: 3600.0}

SENSORS = Monitor(
    FILE,
    Plugin.SENSORS,
    "k3sprio-sensors",
    (OVERHEATING, RESTART_LOOP, SWAP_FULL, THRASHING),
    (TOO_HOT, K3S_RESTARTING, SWAP_LOW, MEMORY_STALLED),
    skip_initial_status=True,  # a box with no thermometer has no Overheating
)


def builtin_names() -> list[str]:
    """What `ignore` takes."""
    pairs = [rule[:2] for rule in _KERNEL_RULES] + [(r.reason, r.condition) for r in SENSORS.rules]
    return [name for pair in pairs for name in pair if name]


def builtin_monitors(config: HealthConfig, others: Sequence[Monitor] = ()) -> list[Monitor]:
    """A rule gives way to one of the user's that reports the same thing."""
    if not config.builtin:
        return []
    dropped = {*config.ignore, *(healthy.type for m in others for healthy in m.conditions)}
    dropped |= {
        rule.reason
        for monitor in others
        for rule in monitor.rules
        if monitor.plugin is Plugin.KMSG and not rule.condition
    }
    kernel = LogMonitor(
        FILE,
        Plugin.KMSG,
        "k3sprio-kernel",
        (READ_ONLY, DISK_FAILING, UNDERVOLTAGE),
        tuple(
            LogRule(reason, condition, Pattern(f"^(?:{start})"))
            for reason, condition, start in _KERNEL_RULES
        ),
        lookback_s=3600,
        buffer_lines=1,
        lifetimes_s=_LIFETIMES_S,
    )
    kept = (_without(kernel, dropped), _without(SENSORS, dropped))
    return [monitor for monitor in kept if monitor.rules]


def _without(monitor: _Monitor, names: set[str]) -> _Monitor:
    rules = tuple(rule for rule in monitor.rules if names.isdisjoint((rule.reason, rule.condition)))
    used = {rule.condition for rule in rules}
    conditions = tuple(healthy for healthy in monitor.conditions if healthy.type in used)
    return replace(monitor, rules=rules, conditions=conditions)
