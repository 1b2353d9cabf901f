"""No rule of a user's silences a built-in one, and a rule for an older kernel is pointed out."""

import pytest

from k3sprio.health.config.checking import check_files
from tests.fast.health.rig import (
    READ_ONLY,
    file_monitor,
    monitor,
    permanent,
    replayed,
    save,
    temporary,
)

OOM = (
    "Out of memory: Killed process 88 (ffmpeg) total-vm:9kB, anon-rss:8kB, file-rss:0kB, "
    "shmem-rss:0kB, UID:0 pgtables:4kB oom_score_adj:999"
)
DISK = "I/O error, dev sda, sector 8 op 0x0:(READ) flags 0x0 phys_seg 1 prio class 2"
UNSET = {"conditions": [{"type": "DiskFailing"}]}


def checked(folder, own, settings=""):
    config = f"health: {{monitors: {save(folder, own)}, {settings}}}"
    return check_files([save(folder, config, "config.yaml")])


def found(loaded, log):
    readers = [each for each in loaded.monitors if each.plugin == "kmsg"]
    return [(each.source, each.reason, each.condition) for each in replayed(readers, log)]


@pytest.mark.parametrize(
    ("own", "log", "reason", "condition"),
    [
        (monitor(temporary("score 1 or sacrifice child", "OOMKilling")), OOM, "OOMKilling", None),
        (monitor(temporary(r"process \d+ \(java\).*", "OOMKilling")), OOM, "OOMKilling", None),
        (monitor(permanent("OOMKilling", pattern="x")), OOM, "OOMKilling", None),
        (monitor(temporary("x", "DiskError")), DISK, "DiskError", "DiskFailing"),
        (monitor(temporary("x", "DiskFailing")), DISK, "DiskError", "DiskFailing"),
        (monitor(temporary("x")) | UNSET, DISK, "DiskError", "DiskFailing"),
        (monitor(permanent("DiskFailing", pattern="x")), DISK, "DiskError", None),
        (
            file_monitor("/gone.log", permanent("FilesystemReadOnly", pattern=".*read-only")),
            READ_ONLY,
            "RemountedReadOnly",
            None,
        ),
    ],
)
def test_what_the_users_rule_misses_is_still_reported(tmp_path, own, log, reason, condition):
    assert found(checked(tmp_path, own), log) == [("k3sprio-kernel", reason, condition)]


@pytest.mark.parametrize("pattern", ["Killed process.*", r"oom-kill:.*\n.*Killed process.*"])
def test_what_it_finds_is_reported_once(tmp_path, pattern):
    loaded = checked(tmp_path, monitor(temporary(pattern, "OOMKilling")))
    assert found(loaded, f"oom-kill:constraint=x\n{OOM}") == [("test", "OOMKilling", None)]
    assert loaded.warnings == []


def test_an_ignored_rule_reports_nothing(tmp_path):
    loaded = checked(tmp_path, monitor(temporary("x", "OOMKilling")), "ignore: OOMKilling")
    assert found(loaded, OOM) == []


@pytest.mark.parametrize("name", ["DiskFailing", "Overheating"])
def test_taking_a_built_in_condition_gets_a_warning_unless_it_is_meant(tmp_path, name):
    own = monitor(permanent(name, pattern="x"))
    (warning,) = checked(tmp_path, own).warnings
    assert f"it takes {name} from the built-in rules" in warning.message
    assert checked(tmp_path, own, f"ignore: {name}").warnings == []
    assert checked(tmp_path, own, "builtin: false").warnings == []


@pytest.mark.parametrize(
    ("pattern", "since"),
    [
        (r"Kill process \d+ (.+) score \d+ or sacrifice child\nKilled process \d+ .*", "5.1"),
        (r"Kill process \d+ \(postgres\).*", "5.1"),
        (r"Killed process \d+ (.+) total-vm:\d+kB, anon-rss:\d+kB, file-rss:\d+kB", "5.4"),
        ("BUG: unable to handle kernel NULL pointer dereference at .*", "5.2"),
        ("unable to handle kernel paging request.*", "5.2"),
        (r"divide error: 0000 \[#\d+\] SMP", "4.15"),
        ("end_request: I/O error, dev nvme.*", "3.18"),
        ("blk_update_request: .*", "5.16"),
        (r"I/O error, dev \w+, sector \d+", "5.3"),
        ("Package temperature above threshold.*", "5.5"),
    ],
)
def test_a_stale_rule_is_pointed_out_and_the_fix_is_not_stale(tmp_path, pattern, since):
    (warning,) = checked(tmp_path, monitor(temporary(pattern))).warnings
    assert f"cannot fire on Linux {since} or later" in warning.message
    fixed = warning.fix.removeprefix("Match ").partition(" instead")[0]
    assert checked(tmp_path, monitor(temporary(fixed))).warnings == []


@pytest.mark.parametrize(
    "own",
    [
        monitor(temporary("(Kill process|Killed process) .*")),
        monitor(temporary("(blk_update_request: )?I/O error.*")),
        monitor(temporary("(?i)unable to handle kernel NULL pointer.*")),
        monitor(temporary("Kill process.*"), plugin="journald", pluginConfig={"source": "app"}),
    ],
)
def test_a_rule_that_can_fire_is_not_called_stale(tmp_path, own):
    assert not [each for each in checked(tmp_path, own).warnings if "Linux" in each.message]
