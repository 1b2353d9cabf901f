import time
from datetime import datetime, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k3sprio.config.health import HealthConfig
from k3sprio.health.config.builtin import builtin_monitors
from k3sprio.health.config.patterns import has_open_alternatives
from k3sprio.health.config.time_layouts import Layout
from k3sprio.health.monitors.logs import Splitter
from k3sprio.health.monitors.matching import Line, Matcher
from k3sprio.health.monitors.volumes import Volumes
from tests.fast.health.rig import load, monitor, permanent, temporary

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def fire(loaded, *lines):
    matcher = Matcher(loaded, Volumes())
    return [match for at, text in enumerate(lines) for match in matcher.feed(Line(at, text))]


@pytest.mark.parametrize(
    ("pattern", "lines", "messages"),
    [
        ("failed", ["pump failed", "pump failed twice"], ["pump failed"]),
        (r"one\ntwo", ["zero", "line one", "two"], ["line one\ntwo"]),
        ("one.*two", ["one", "two"], []),
        ("a|b", ["a", "x", "y", "z"], ["a", "a\nx", "a\nx\ny"]),
        ("(a|b)", ["a", "x"], ["a"]),
        ("^a", ["a"], []),
        (r"^a\nb\nc", ["a", "b", "c"], ["a\nb\nc"]),
        ("(?m)^a", ["ba", "a"], ["a"]),
        ("a$", ["a", "b"], ["a"]),
        (r"[[:digit:]]+ \pL+", ["12 é"], ["12 é"]),
        (r"\d", ["٣"], []),
        (r"x(?i)yz", ["xYZ", "XYZ"], ["xYZ"]),
        (r"\Qa.b\E(?<n>c)", ["a.bc", "axbc"], ["a.bc"]),
        (r"\pL{50}", ["é" * 50], ["é" * 50]),
        ("(a+)+b", ["a" * 10_000], []),  # backtracking would never end
    ],
)
def test_patterns_match_as_in_node_problem_detector(tmp_path, pattern, lines, messages):
    loaded = load(tmp_path, monitor(temporary(pattern), bufferSize=3))
    assert [match.message for match in fire(loaded, *lines)] == messages


def test_every_rule_is_tried_and_the_first_line_gives_the_time(tmp_path):
    second = permanent(pattern=r"b\nc", patternGeneratedMessageSuffix="call Ana")
    matches = fire(load(tmp_path, monitor(temporary("c"), second)), "a", "b", "c")
    assert [(m.rule.reason, m.at, m.message) for m in matches] == [
        ("Seen", 2, "c"),
        ("PumpBroken", 1, "b\nc; call Ana"),
    ]


@pytest.mark.parametrize("pattern", ["(a|b)", r"a\|b", "[|]", "[]|]", "[[:alpha:]|]", r"\Q|\E"])
def test_a_bar_that_is_enclosed_is_no_trouble(pattern):
    assert not has_open_alternatives(pattern)
    assert has_open_alternatives(rf"{pattern}\(|c")


KERNEL_LINES = {
    "OOMKilling": [
        "Out of memory: Killed process 812 (python3) total-vm:9000kB, anon-rss:80kB, UID:0",
        "Memo cgroup out of memory: Killed process 9 (a b) total-vm:1kB, anon-rss:1kB",
        "Out of memory (oom_kill_allocating_task): Killed process 9 (a) total-vm:1kB",
    ],
    "TaskHung": [
        "INFO: task sync:8 blocked in I/O wait for more than 122 seconds.",
        "INFO: task jbd2/mmcblk0p2-:97 blocked for more than 120 seconds.",
    ],
    "FilesystemError": ["EXT4-fs error (device sda1): ext4_find_entry:1455: inode #2"],
    "ThermalEvent": [
        "mce: CPU2: Core temperature above threshold, cpu clock throttled (total events = 1)",
        "thermal thermal_zone0: cpu-thermal: critical temperature reached, shutting down",
    ],
    "RemountedReadOnly": [
        "EXT4-fs (dm-0): Remounting filesystem read-only",
        "BTRFS info (device nvme0n1p2: state EA): forced readonly",
        "XFS (sda2): Filesystem has been shut down due to log error (0x2).",
        "FAT-fs (mmcblk0p1): Filesystem has been set read-only",
    ],
    "DiskError": [
        "I/O error, dev mmcblk0, sector 532480 op 0x1:(WRITE) flags 0x800 phys_seg 1 prio class 2",
        "blk_update_request: critical medium error, dev sda, sector 12 op 0x0:(READ)",
        "Buffer I/O error on dev nvme0n1p2, logical block 0, lost sync page write",
        "mmcblk0: error -110 transferring data, sector 2048, nr 8, cmd response 0x900",
        "nvme nvme0: controller is down; will reset: CSTS=0xffffffff",
    ],
    "SwapReadError": [
        "Read-error on swap-device (254:0:8200)",
        "Read-error on swap-device",
        "zswap: Decompression error from zswap (0:77 lzo 1204->0)",
    ],
    "SwapWriteError": [
        "Write-error on swap-device (179:2:264)",
        "Write error -5 on dio swapfile (8192)",
    ],
    "ZramError": ["zram: Decompression failed! err=-22, page=3"],
    "UndervoltageDetected": [
        "hwmon hwmon1: Undervoltage detected!",
        "Under-voltage detected! (0x00050005)",
    ],
    None: [
        "EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro",
        "EXT4-fs (loop3): Remounting filesystem read-only",
        "I/O error, dev loop0, sector 0 op 0x0:(READ)",
        "I/O error, dev sr0, sector 0 op 0x0:(READ)",
        "hwmon hwmon1: Voltage normalised",
        'audit: name="EXT4-fs (sda1): Remounting filesystem read-only"',
    ],
}


@pytest.mark.parametrize(
    ("reason", "line"), [(reason, line) for reason, lines in KERNEL_LINES.items() for line in lines]
)
def test_built_in_rules(reason, line):
    matches = fire(builtin_monitors(HealthConfig())[0], line, "the next line")
    assert [match.rule.reason for match in matches] == ([reason] if reason else [])


def test_built_in_rules_give_way(tmp_path):
    own = load(tmp_path, monitor(temporary("x", "TaskHung"), permanent("Thrashing", pattern="x")))
    config = HealthConfig.model_validate({"ignore": ["Undervoltage", "DiskError"]})
    kernel, sensors = builtin_monitors(config, [own])
    assert [healthy.type for healthy in kernel.conditions] == ["FilesystemReadOnly", "SwapFailing"]
    assert "TaskHung" not in [rule.reason for rule in kernel.rules]
    assert "Thrashing" not in [healthy.type for healthy in sensors.conditions]


@pytest.fixture
def two_hours_east(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EET-2")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.usefixtures("two_hours_east")
@pytest.mark.parametrize(
    ("layout", "text", "utc"),
    [
        ("Jan _2 15:04:05", "Jan  3 12:30:05", "2025-01-03 10:30:05"),
        ("Jan _2 15:04:05", "Dec 31 23:00:00", "2024-12-31 21:00:00"),
        ("0102 15:04:05.000000", "0103 12:00:00.250000", "2025-01-03 10:00:00.250"),
        (
            "2006-01-02T15:04:05.999999999-07:00",
            "2023-05-06T07:08:09.5-03:30",
            "2023-05-06 10:38:09.500",
        ),
        ("2006-01-02T15:04:05.999999999-07:00", "2023-05-06T07:08:09Z", "2023-05-06 07:08:09"),
        ("2006-01-02T15:04:05Z0700", "2023-05-06T07:08:09.125+0100", "2023-05-06 06:08:09.125"),
        ("Mon Jan 2 15:04:05 MST 2006", "Sat May 6 07:08:09 UTC 2023", "2023-05-06 07:08:09"),
        ("Monday, 02-January-06 3:04PM", "Saturday, 06-MAY-23 12:08AM", "2023-05-05 22:08:00"),
        ("2006.002 15:04:05,000", "2023.126 07:08:09,500", "2023-05-06 05:08:09.500"),
        ("20060102150405", "20230506070809", "2023-05-06 05:08:09"),
        ("Jan _2 15:04:05", "Jan 32 12:30:05", None),
        ("Jan _2 15:04:05", "Foo  3 12:30:05", None),
        ("Jan _2 15:04:05", "Jan  3 12:30:05 more", None),
    ],
)
def test_go_time_layouts(layout, text, utc):
    now_at = datetime(2025, 1, 4, tzinfo=timezone.utc).timestamp()
    expected = utc and datetime.fromisoformat(f"{utc}+00:00").timestamp()
    assert Layout(layout).parse(text, now_at) == expected


@pytest.mark.parametrize("layout", ["%Y-%m-%d %H:%M:%S", "yyyy-MM-dd", "RFC3339", "2" * 90])
def test_what_is_no_layout_is_refused(layout):
    with pytest.raises(ValueError, match="not a Go time layout"):
        Layout(layout)


@seeded
@given(
    st.datetimes(datetime(1971, 1, 1), datetime(2200, 1, 1), timezones=st.timezones()),  # noqa: DTZ001
    st.integers(0, 40),
    st.text("0123456789+-:. Z", max_size=2),
)
def test_a_layout_reads_any_moment_and_survives_damage(moment, cut, noise):
    layout, text = Layout("2006-01-02T15:04:05.999999999Z07:00"), moment.isoformat()
    assert layout.parse(text, 0) == pytest.approx(moment.timestamp(), abs=1e-5)
    assert isinstance(layout.parse(text[:cut] + noise + text[cut + 1 :], 0), float | None)


@seeded
@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)))
def test_lines_do_not_depend_on_how_they_arrive(chunks):
    splitter = Splitter(max_bytes=5)
    lines = [line for chunk in chunks for line in splitter.feed(chunk)]
    assert lines == [line[:5] for line in b"".join(chunks).decode().split("\n")[:-1]]
