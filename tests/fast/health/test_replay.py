import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from k3sprio.config.health import HealthConfig
from k3sprio.health.config.builtin import builtin_monitors
from k3sprio.health.monitors.replay import replay
from tests.fast.health.rig import (
    READ_ONLY,
    file_monitor,
    load,
    monitor,
    permanent,
    replayed,
    save,
    temporary,
)

MESSAGES = [
    "Linux version 6.1.0",
    "hwmon hwmon1: Undervoltage detected!",
    "mmcblk0: recovery failed!",
    "INFO: task sync:12 blocked for more than 120 seconds.",
    READ_ONLY,
]
KERNEL = builtin_monitors(HealthConfig())[:1]
JOURNAL_HEADS = [
    "May 06 07:08:09 box",
    "May  6 07:08:09.123456 box.example",
    "2023-05-06T07:08:09+0200 box",
    "2023-05-06T07:08:09.123456+02:00 box",
    "Sat 2023-05-06 07:08:09 CEST box",
    "1683349689.123456 box",
    "[   12.345678] box",
    "May 06 07:08:09",
]


@pytest.mark.parametrize(
    "form",
    [
        "{}",
        "  {}  \n",
        "[   12.345678] {}",
        "[12345.678901] [  T123] {}",
        "<3>[   12.345678] {}",
        "kern  :err   : [   12.345678] {}",
        "[Sat May  6 07:08:09 2023] {}",
        "[May 6 07:08] {}",
        "[  +0.000012] {}",
        "[   12.345678 <    0.000012>] {}",
        "2023-05-06T07:08:09,123456+02:00 {}",
        "\x1b[32m[   12.345678] \x1b[0m{}",
        "[\xa0\xa0\xa012.345678]\xa0{}",
        "kern  :crit  : [  +0.000012] [Sat May  6 07:08:09 2023] [  T123] {}",
        "[   12.345678] [<    0.000012>] 2023-05-06T07:08:09,123456+02:00 [    C1] {}",
        "2023-05-06T07:08:09,123456+02:00 [May 6 07:08] [   12.345678] {}",
        "2023-05-06T07:08:09.123456789Z <3>[   12.345678][  T123] {}",
        "3,812,12345678,-;{}",
        "May  6 07:08:09 box kernel: [   12.345678] {}",
        '{{"SYSLOG_IDENTIFIER": "kernel", "MESSAGE": "{}"}}',
        *(f"{head} kernel: {{}}" for head in JOURNAL_HEADS),
    ],
)
def test_every_form_of_a_log_gives_the_same_messages(form):
    matches = replayed(KERNEL, "\n".join(map(form.format, MESSAGES)))
    assert [match.message for match in matches] == MESSAGES[1:]


@pytest.mark.parametrize("head", JOURNAL_HEADS[:-1])
def test_a_monitor_sees_only_its_own_part_of_the_journal(tmp_path, head):
    source = {"source": "pumpd"}
    pump = load(tmp_path, monitor(temporary(".*only"), plugin="journald", pluginConfig=source))
    names = ("kernel", "pumpd[12]", "pumpd", "cron[3]")
    log = "-- Boot 1f --\n" + "\n".join(f"{head} {name}: {READ_ONLY}" for name in names)
    matches = replayed([pump, *KERNEL], log)
    assert [(m.line, m.source) for m in matches] == [
        (2, "k3sprio-kernel"),
        (3, "test"),
        (4, "test"),
    ]


def test_a_file_monitor_takes_its_own_format_or_bare_messages(tmp_path):
    loaded = load(tmp_path, file_monitor("/a.log", temporary("pump failed"), skipList=["test"]))
    own = (
        "2023-05-06T07:08:09Z pump failed\nbare pump failed\n2023-05-06T07:08:09Z test pump failed"
    )
    assert [match.line for match in replayed([loaded], own)] == [1]
    assert [match.line for match in replayed([loaded], "test pump failed\npump failed")] == [2]


def test_the_command_prints_matches_in_order(tmp_path, cli):
    config = save(tmp_path, monitor(temporary("failed"), permanent(pattern="pump failed")))
    log = save(tmp_path, "pump failed \r\nfan failed\r\npump failed\r\n", "log")
    code, text, _ = cli("replay", config, log, "--json")
    keys = ("reason", "type", "condition", "changed")
    assert code == 0
    assert [tuple(match[key] for key in keys) for match in json.loads(text)["matches"]] == [
        ("Seen", "temporary", None, True),
        ("PumpBroken", "permanent", "Pump", True),
        ("Seen", "temporary", None, True),
        ("Seen", "temporary", None, True),
        ("PumpBroken", "permanent", "Pump", False),
    ]
    assert "1  PumpBroken  Pump=True  pump failed" in cli("replay", config, log)[1]
    assert cli("replay", "builtin", log) == (0, "No rule matches.\n", "")
    assert "The log is empty" in cli("replay", "builtin", save(tmp_path, "\n", "none.log"))[2]


def test_a_long_log_is_replayed_as_it_is_read():
    first = next(replay(KERNEL, itertools.repeat(READ_ONLY), 0))
    assert (first.line, first.reason) == (1, "RemountedReadOnly")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_long_lines_and_many_matches_keep_their_numbers(tmp_path, cli, encoding):
    log = tmp_path / "log"
    log.write_bytes(("x" * 50_000 + f"\r\n{READ_ONLY}" * 1500).encode(encoding))
    heading, *rows = cli("replay", "builtin", log)[1].splitlines()
    assert heading.split()[0] == "LINE"
    assert [int(row.split()[0]) for row in rows] == list(range(2, 1502))


def test_the_command_refuses_what_it_cannot_replay(tmp_path, cli):
    log = save(tmp_path, "", "log")
    for config, read, complaint in [
        (save(tmp_path, monitor(plugin="custom"), "a"), log, "has no log monitor"),
        (save(tmp_path, monitor(temporary("(")), "b"), log, "pattern is not valid"),
        ("builtin", tmp_path / "absent", "cannot be read"),
    ]:
        code, _, errors = cli("replay", config, read)
        assert (code, complaint in errors) == (1, True)


PIECES = [
    *JOURNAL_HEADS,
    '{"MESSAGE":',
    "[1]",
    "null",
    "}",
    "3,1,1,-;",
    " kernel: ",
    "\n",
    "\0",
    "[",
]


@settings(derandomize=True, deadline=None, database=None, max_examples=100)
@given(st.lists(st.sampled_from(PIECES) | st.text("a1 .:-<é漢\x1b\t", max_size=5)).map("".join))
def test_no_noise_hides_the_line_after_it(noise):
    matches = replayed(KERNEL, f"{noise}\n{READ_ONLY}")
    assert [(match.line, match.message) for match in matches] == [
        (noise.count("\n") + 2, READ_ONLY)
    ]
