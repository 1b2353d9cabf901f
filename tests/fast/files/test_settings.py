import json
from pathlib import Path

import pytest
from hypothesis import given

from k3sprio.config.loading import MOST_FAULTS, load_config, parse_config
from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.errors import InputError
from tests.fast.model.fuzzing import damaged, seeded

EXAMPLE = Path(__file__).parents[3] / "docs/examples/config.yaml"


def faults(text):
    with pytest.raises(InputError) as caught:
        parse_config(text, "c.yaml")
    return [str(fault) for fault in caught.value.faults]


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "{}", "batch:\nrules:\n"])
def test_nothing_means_the_defaults(text):
    assert parse_config(text) == Config()


@pytest.mark.parametrize(
    "text",
    [
        "batch:\n  max_pause: 90 seconds\n  on_priority: PAUSE",
        "Batch: {maxPause: '1m30s', onPriority: \"Pause\"}",
        '{\n\t"batch": {"max-pause": "1.5m", "on-priority": "pause"}\n}',
    ],
)
def test_other_spellings(text):
    assert parse_config(text) == parse_config("batch: {max-pause: 90s, on-priority: pause}")


def test_users_words_stay_as_they_wrote_them():
    text = "rules: [{match: {namespace: no, labels: {v: 1.10, a-b: on, a_b: 007}}, swap: off}]"
    (rule,) = parse_config(text).rules
    assert rule.match.namespace == ("no",)
    assert rule.match.labels == {"v": "1.10", "a-b": "on", "a_b": "007"}
    assert rule.swap_bytes == 0


@pytest.mark.parametrize(
    ("keys", "lower"),
    [
        ("", 100),
        ("priority-threshold: 5", 100),
        ("upper-percent: 90%", 88),
        ("lower-percent: 70", 70),
    ],
)
def test_the_lower_percent_moves_only_with_the_upper(keys, lower):
    config = parse_config(f"pool: {{cpu: {{requests: {{{keys}}}}}}}")
    assert config.pool.cpu.requests.target_percent == lower


def test_setting_a_threshold_for_cpu_use_turns_it_on():
    assert not Config().pool.cpu.usage.enabled
    assert parse_config("pool: {cpu: {usage: {upper-percent: 80}}}").pool.cpu.usage.enabled


FAULTY = """\
rules:
  - match: {namespaces: ml}
    role: bach
    maxPause: 10
  - namespace: ml
  - match: {namespace: "a, b"}
    swap: 512m
  - match: {owner: Job}
windows:
  - {from: "8:00", to: "9:00", timezone: europe/berlin}
batch:
  min-hlod: 1s
  cpu-floor: 1m
  turn: 1m
  turn: 2m
  probe-cpu-floor: 1
  probe_cpu_floor: 2
pool:
  memory:
    margin-percent: 150
    requests: {upper-percent: 90, lower-percent: 95}
swap: off
zram-ratio: 2
version: 2
"""


def test_every_fault_comes_at_once_with_its_line_and_fix():
    assert [fault.removeprefix("c.yaml:") for fault in faults(FAULTY)] == [
        "2: rules[0].match.namespaces: unknown key. Did you mean 'namespace'?",
        "3: rules[0].role: 'bach' is not a choice here. Did you mean 'batch'?",
        "4: rules[0].maxPause: '10' is not a duration. Write it like 30s, 10m or 1h30m.",
        "5: rules[1].match: this key is missing. Add it.",
        "5: rules[1].namespace: unknown key. It belongs under rules.match.",
        "6: rules[2].match.namespace: 'a, b' is not one name. Write several like [first, second].",
        "7: rules[2].swap: '512m' is not a size. Write off, unlimited or, say, 2Gi.",
        "8: rules[3]: this rule sets nothing. Add a role, indented as far as match.",
        "10: windows[0].timezone: 'europe/berlin' is not a time zone. "
        "Did you mean 'Europe/Berlin'?",
        "12: batch.min-hlod: unknown key. Did you mean 'min-hold'?",
        "13: batch.cpu-floor: 1m is too little. Write 10m or more.",
        "15: batch.turn: this key appears twice. Merge the two.",
        "17: batch.probe_cpu_floor: this key appears twice, in two spellings. Remove one.",
        "20: pool.memory.margin-percent: '150' is not valid here. Write 100 or less.",
        "21: pool.memory.requests: lower-percent (95) must be below upper-percent (90). "
        "Lower it, or leave it out.",
        "22: swap: 'off' is not valid here. Write keys and values, indented below it.",
        "23: zram-ratio: unknown key. It belongs under swap.",
        "24: version: this k3sprio cannot read version 2. Write 1, or upgrade k3sprio.",
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("rules: [{match: {}, role: batch}]", "nothing to match on"),
        ("rules: [{match: {unit: a, namespace: b}, role: batch}]", "not both"),
        ("rules: [{match: {priority: {min: 2, max: 1}}, role: batch}]", "min is above max"),
        ("rules: [{match: {priority: {min: 99999999999}}, role: batch}]", "2147483648 or less"),
        ("rules: {match: {owner: Job}, role: batch}", "a dash before each item"),
        ("swap: {soft-percent: 96}", "above hard-percent"),
        ("swap: {zram-ratio: nan}", "Write a number"),
        ("webhook: {port: 10282}", "are the same"),
        ("batch: {}\n---\nswap: {}", "c.yaml:3: a second document"),
        ("just words", "keys and values"),
    ],
)
def test_refuses(text, words):
    (fault,) = faults(text)
    assert words in fault


def test_the_wrong_file_does_not_flood_the_terminal():
    found = faults("".join(f"key{number}: 1\n" for number in range(5000)))
    assert len(found) == MOST_FAULTS + 1
    assert "has more faults" in found[-1]


def test_only_the_usual_file_may_be_absent(tmp_path, monkeypatch):
    usual = tmp_path / "config.yaml"
    monkeypatch.setattr(names, "CONFIG_FILE", usual)
    assert load_config() == Config()
    with pytest.raises(InputError, match="cannot be read"):
        load_config(usual)
    usual.symlink_to(tmp_path / "unmounted")
    with pytest.raises(InputError, match="cannot be read"):
        load_config()


def shown(config):
    return config.model_dump(mode="json", by_alias=True)


@seeded(250)
@given(damaged(shown(load_config(EXAMPLE))))
def test_a_damaged_config_reads_back_or_has_faults_with_lines_and_fixes(data):
    try:
        config, found = parse_config(json.dumps(data, indent=1)), ()
    except InputError as error:
        config, found = Config(), error.faults
    assert all(fault.line and fault.fix for fault in found)
    assert shown(parse_config(json.dumps(shown(config)))) == shown(config)
