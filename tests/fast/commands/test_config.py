from pathlib import Path

import pytest

from k3sprio.model import names

EXAMPLE = Path(__file__).parents[3] / "docs/examples/config.yaml"


def test_check_says_which_file_it_read(k3sprio):
    assert "the defaults apply" in k3sprio("config", "check").out
    names.CONFIG_FILE.parent.mkdir()
    names.CONFIG_FILE.write_text("batch: {turn: 1m}")
    assert k3sprio("config", "check").out == f"{names.CONFIG_FILE} is valid.\n"
    assert k3sprio("config", "check", "--config", EXAMPLE).out == f"{EXAMPLE} is valid.\n"
    assert k3sprio("config", "check", EXAMPLE, "--json").json == {"ok": True, "faults": []}


@pytest.mark.parametrize("command", ["check", "show"])
def test_faults_are_on_stderr_and_in_the_json(k3sprio, command):
    Path("c.yaml").write_text("batch:\n  trun: 1m\n\x20\x20turn-cpu: lots\n")
    outcome = k3sprio("config", command, "c.yaml", "--json")
    assert (outcome.code, outcome.json["ok"]) == (1, False)
    assert outcome.json["faults"][0] == {
        "file": "c.yaml",
        "line": 2,
        "place": "batch.trun",
        "message": "unknown key",
        "fix": "Did you mean 'turn'?",
    }
    assert [line[:19] for line in outcome.err.splitlines()] == [
        "k3sprio: c.yaml:2: ",
        "k3sprio: c.yaml:3: ",
    ]


def test_check_reads_the_monitors_too(k3sprio, tmp_path):
    Path("c.yaml").write_text(f"health: {{monitors: {tmp_path}/gone.json}}")
    outcome = k3sprio("config", "check", "c.yaml")
    assert outcome.code == 1
    assert "gone.json" in outcome.err


def test_escape_codes_do_not_reach_the_terminal(k3sprio):
    Path("c.yaml").write_text('"\\e[2J": 1')
    assert "\\x1b[2J: unknown key" in k3sprio("config", "check", "c.yaml").err


def test_what_show_prints_is_the_same_config(k3sprio):
    Path("c.yaml").write_text(EXAMPLE.read_text().replace("day shift", "Frühschicht"), "utf-8")
    first = k3sprio("config", "show", "c.yaml").out
    assert "name: Frühschicht" in first
    Path("shown.yaml").write_text(first, "utf-8")
    assert k3sprio("config", "show", "shown.yaml").out == first
    assert k3sprio("config", "show", "shown.yaml", "--json").json["batch"]["max-pause"] == "20m"


def test_wrong_usage_exits_2(k3sprio):
    assert k3sprio("config", "chek").code == 2
