"""Kernel messages that have been reworded, and the rules that still wait for the old words."""

from collections.abc import Iterator
from dataclasses import dataclass

from k3sprio.health.config.definitions import LogMonitor, LogRule, Plugin
from k3sprio.health.config.patterns import encode

_KERNEL_FILES = ("kern", "messages", "syslog", "dmesg")


@dataclass(frozen=True, slots=True)
class _Rewording:
    since: str
    words: str  # which only the old message has
    old: tuple[str, ...]
    current: tuple[str, ...]
    pattern: str  # for the current message


_VICTIM = "Killed process 4321 (java) total-vm:812004kB, anon-rss:402100kB, file-rss:128kB"
_OOM_SCOPES = ("Out of memory", "Memory cgroup out of memory")
_OOM_KILLS = tuple(
    f"{scope}: {_VICTIM}, shmem-rss:0kB, UID:1000 pgtables:920kB oom_score_adj:950"
    for scope in _OOM_SCOPES
)
_OOM_PATTERN = r"Killed process \d+ .*"
_ADDRESS = "0000000000000008"
_IO_ERROR = "I/O error, dev sda, sector 2048"
_IO_DETAILS = "op 0x0:(READ) flags 0x0 phys_seg 1 prio class 0"
_REWORDINGS = (
    _Rewording("5.4", "", (_VICTIM, f"{_VICTIM}, shmem-rss:0kB"), _OOM_KILLS, _OOM_PATTERN),
    _Rewording(
        "5.1",
        "sacrifice child",
        tuple(
            f"{scope}: Kill process 4321 (java) score 950 or sacrifice child{more}"
            for scope in _OOM_SCOPES
            for more in ("", f"\n{_VICTIM}", f"\n{_VICTIM}, shmem-rss:0kB")
        ),
        _OOM_KILLS,
        _OOM_PATTERN,
    ),
    _Rewording("5.1", "Kill process", (), _OOM_KILLS, _OOM_PATTERN),
    _Rewording("5.0", "killed as a result of limit", (), _OOM_KILLS, _OOM_PATTERN),
    _Rewording(
        "5.2",
        "BUG: unable to handle kernel NULL",
        (f"BUG: unable to handle kernel NULL pointer dereference at {_ADDRESS}",),
        (
            f"BUG: kernel NULL pointer dereference, address: {_ADDRESS}",
            f"Unable to handle kernel NULL pointer dereference at virtual address {_ADDRESS}",
        ),
        "kernel NULL pointer dereference.*",
    ),
    _Rewording(
        "5.2",
        "BUG: unable to handle kernel paging",
        (f"BUG: unable to handle kernel paging request at {_ADDRESS}",),
        (
            f"BUG: unable to handle page fault for address: {_ADDRESS}",
            f"Unable to handle kernel paging request at virtual address {_ADDRESS}",
        ),
        "[Uu]nable to handle (page fault|kernel paging request).*",
    ),
    _Rewording(
        "4.15",
        "",
        ("divide error: 0000 [#1] SMP",),
        ("divide error: 0000 [#1] PREEMPT SMP NOPTI", "Oops: divide error: 0000 [#1] SMP PTI"),
        "divide error: .*",
    ),
    *(
        _Rewording(since, caller, (old,), (f"{_IO_ERROR} {_IO_DETAILS}",), "I/O error, dev .*")
        for since, caller, old in (
            ("5.3", "", _IO_ERROR),
            ("3.18", "end_request", f"end_request: {_IO_ERROR}"),
            ("5.3", "print_req_error", f"print_req_error: {_IO_ERROR}"),
            ("5.16", "blk_update_request", f"blk_update_request: {_IO_ERROR} {_IO_DETAILS}"),
        )
    ),
    _Rewording(
        "5.5",
        "temperature above threshold",
        ("CPU0: Core temperature above threshold, cpu clock throttled (total events = 1)",),
        ("CPU0: Core temperature is above threshold, cpu clock is throttled (total events = 1)",),
        "temperature is above threshold.*",
    ),
    _Rewording(
        "4.13",
        "NMI watchdog: BUG: soft lockup",
        (),
        ("watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [java:4321]",),
        "BUG: soft lockup.*",
    ),
    _Rewording(
        "4.3",
        "EXT3-fs",
        (),
        ("EXT4-fs error (device sda1): x", "EXT4-fs (sda1): Remounting filesystem read-only"),
        "EXT4-fs error.*",
    ),
    _Rewording(
        "",
        "Under-voltage detected",
        ("Under-voltage detected! (0x00050005)",),
        ("hwmon hwmon1: Undervoltage detected!",),
        "Under-?voltage detected.*",
    ),
)


def stale_rules(monitor: LogMonitor) -> Iterator[tuple[int, str, str]]:
    """The index of each, a message and a fix."""
    for index, rule in enumerate(monitor.rules if _reads_the_kernel(monitor) else ()):
        if any(_matches(rule, each.current) for each in _REWORDINGS):
            continue
        named = (each for each in _REWORDINGS if each.words and each.words in rule.pattern.text)
        matched = (each for each in _REWORDINGS if _matches(rule, each.old))
        if found := next(named, None) or next(matched, None):
            kernels = f"Linux {found.since} or later" if found.since else "a current kernel"
            message = f"it cannot fire on {kernels}, which words this message differently"
            yield index, message, f"Match {found.pattern} instead, or remove the rule."


def _reads_the_kernel(monitor: LogMonitor) -> bool:
    file = monitor.log_path.rpartition("/")[2] if monitor.plugin is Plugin.FILELOG else ""
    return monitor.identifier == "kernel" or file.startswith(_KERNEL_FILES)


def _matches(rule: LogRule, messages: tuple[str, ...]) -> bool:
    return any(rule.pattern.start_in(encode(message)) is not None for message in messages)
