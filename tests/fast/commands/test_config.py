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
    as_json = (k3sprio("config", "show", name, "--json").json for name in ("c.yaml", "shown.yaml"))
    assert next(as_json) == next(as_json)
    assert k3sprio("config", "show", "shown.yaml", "--json").json["batch"]["max-pause"] == "20m"


def test_wrong_usage_exits_2(k3sprio):
    assert k3sprio("config", "chek").code == 2


def test_a_warning_does_not_fail_the_check(k3sprio):
    Path("c.yaml").write_text("batch: {cpu-floor: 20}")
    outcome = k3sprio("config", "check", "c.yaml")
    assert outcome.code == 0
    assert outcome.out.startswith("warning: c.yaml:1: batch.cpu-floor: '20' is 20 cores")
    report = k3sprio("config", "check", "c.yaml", "--json").json
    assert (report["ok"], report["warnings"][0]["place"]) == (True, "batch.cpu-floor")


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("apiVersion: v1\nkind: ConfigMap\ndata: {}", "manifest of kind 'ConfigMap'"),
        ("settings: {log_monitors: []}\nmetrics: {enabled: true}", "node-problem-detector's Helm"),
        ("image: {tag: v1}\nmetrics: {enabled: true}", "a Helm chart's values"),
        ('{"plugin": "kmsg", "rules": []}', "a node-problem-detector monitor"),
        ("write-kubeconfig-mode: '0644'\ndisable: traefik", "k3s's config"),
    ],
)
def test_another_tools_file_is_named_once(k3sprio, text, kind):
    Path("c.yaml").write_text(text)
    (fault,) = k3sprio("config", "check", "c.yaml", "--json").json["faults"]
    assert kind in fault["message"]
