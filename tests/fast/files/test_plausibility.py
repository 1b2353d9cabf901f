"""A slip of the unit is questioned, and the config still loads."""

import pytest
import yaml

from k3sprio.config.loading import check_config, load_config
from k3sprio.config.settings import Config


@pytest.fixture
def warnings(tmp_path):
    def check(text, encoding="utf-8"):
        path = tmp_path / "c.yaml"
        path.write_text(text, encoding)
        config, found = check_config(path)
        assert config == load_config(path)
        return [str(warning).removeprefix(f"{path}:") for warning in found]

    return check


def nested(place, value):
    for key in reversed(place.split(".")):
        value = {key: value}
    return yaml.safe_dump(value)


def test_a_warning_has_the_line_the_meaning_and_the_fix(warnings):
    assert warnings("swap:\n  maxPerPod: 8\nbatch:\n  cpu-floor: 20\n") == [
        "2: swap.maxPerPod: '8' is only 8 bytes. Check the unit: did you mean 8Gi?",
        "4: batch.cpu-floor: '20' is 20 cores, where the default is 20m. "
        "Write 20m for thousandths of a core, or 20000m if you mean it.",
    ]


@pytest.mark.parametrize(
    ("place", "slip", "meant"),
    [
        ("batch.cpu-floor", "5", "5000m"),
        ("batch.probe-cpu-floor", "600", "2"),
        ("priority.busy-cpu", "1.5m", "1.5"),
        ("swap.max-per-pod", "512k", "512Mi"),
        ("swap.max-per-pod", "8e3", "8e9"),
        ("swap.max-per-pod", "8Mi", "off"),
        ("swap.max-per-pod", "512Ti", "unlimited"),
        ("swap.daily-write-budget", "20Mi", "20Gi"),
        ("batch.disk-bytes-per-second", "5000", "512Ki"),
        ("batch.max-pause", "10ms", "0"),
        ("batch.min-hold", "5h", "500ms"),
        ("priority.idle-delay", "30d", "1h"),
        ("history.retention", "90m", "1d"),
        ("health.drain.buffer", "10ms", "10s"),
        ("health.expire.DiskFailing", "5ms", "never"),
        ("health.overheating-celsius", "85000", "95"),
        ("pool.memory.overcommit-ratio", "100", "2"),
        ("swap.soft-percent", "1", "1%"),
    ],
)
def test_a_slip_is_questioned_and_what_was_meant_is_not(warnings, place, slip, meant):
    (warning,) = warnings(nested(place, slip))
    assert f"{place}: '{slip}' is" in warning
    assert warnings(nested(place, meant)) == []


def test_rules_and_remedies_are_questioned_too(warnings):
    found = warnings(
        "rules:\n- {match: {owner: a}, swap: 2Gi}\n- {match: {owner: a}, swap: 512, max-pause: 2s}"
        "\nhealth: {remedies: [{conditions: [DiskFailing, Ready=Unknown,5ms]}]}"
    )
    assert [warning.split(": ")[:2] for warning in found] == [
        ["3", "rules[1].swap"],
        ["3", "rules[1].max-pause"],
        ["4", "health.remedies[0].conditions"],
    ]


def test_the_defaults_are_plausible(warnings):
    assert warnings(yaml.safe_dump(Config().model_dump(mode="json", by_alias=True))) == []
    assert warnings("") == warnings("batch:\n  turn:\n") == []


def test_a_value_with_a_lost_character_is_questioned(warnings):
    (warning,) = warnings("# é\nrules: [{name: café, match: {owner: a}, role: batch}]", "cp1252")
    assert warning.startswith("2: rules[0].name: a character in it is not UTF-8")


def test_a_retired_setting_loads_and_is_named_once(tmp_path, caplog):
    path = tmp_path / "config.yaml"
    path.write_text("batch: {easedCpu: 600m, turn: 1m}\npool:\n  memory: {floor: 32Mi}\n")
    with caplog.at_level("INFO"):
        (config, found), _ = check_config(path), check_config(path)
    assert config.batch.turn_s == 60
    assert [(each.line, each.place, each.fix) for each in found] == [
        (1, "batch.easedCpu", "Remove it."),
        (3, "pool.memory.floor", "Remove it."),
    ]
    assert caplog.messages == list(map(str, found))
