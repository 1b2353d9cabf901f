import codecs
import copy
import json
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from k3sprio.config.loading import parse_config
from k3sprio.health.config.checking import check_files
from k3sprio.health.config.draino import import_draino
from k3sprio.model.errors import InputError
from tests.fast.health.rig import file_monitor, load, monitor, permanent, save, temporary

GOOD = monitor(permanent(pattern="pump failed"), lookback="1h30m", bufferSize=4)


def test_four_mistakes_of_one_user_are_all_reported(tmp_path, cli):
    rule = permanent("NodeStatusUnknown", "NodeLost", pattern="Kubelet stopped posting node status")
    wrong = monitor(rule | {"type": "temporary/permanent"}) | {"conditions": [{"type": "Ready"}]}
    path = save(tmp_path, wrong)
    save(tmp_path, GOOD, "good.json")
    remedy = "remedies:\n    - action: drain\n      conditions: [NodeStatusUnknown]"
    config = save(tmp_path, f"health:\n  monitors: {tmp_path}\n  {remedy}\n", "config.yaml")

    code, text, _ = cli("check", config)

    assert code == 1
    assert [line.removeprefix("error: ") for line in text.split("\n") if "error: " in line] == [
        f"{path}:6: conditions[0].type: Ready belongs to the kubelet, which would fight over it. "
        "Remove it, and to act on it, name it in a remedy, as in Ready=Unknown,5m.",
        f"{path}:11: rules[0].type: rule NodeLost: 'temporary/permanent' is not a rule type. "
        "Write temporary for an event, or permanent for a condition.",
        f"{path}:12: rules[0].condition: rule NodeLost: the condition 'NodeStatusUnknown' is not "
        "declared. NodeStatusUnknown is a reason, not a condition: write Ready=Unknown,5m in a "
        "remedy.",
        f"{config}:5: health.remedies[0].conditions: NodeStatusUnknown is a reason, not a "
        "condition. Write Ready=Unknown,5m.",
    ]
    assert "the node controller says this" in text
    assert f"ok: {tmp_path}/good.json" in text
    report = json.loads(cli("check", config, "--json")[1])
    assert (report["ok"], len(report["faults"])) == (False, 4)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (GOOD | {"plugin": "kmesg"}, "Did you mean 'kmsg'?"),
        (GOOD | {"plugin": "sensors"}, "is not a plugin"),
        (GOOD | {"plugin": "journald"}, "pluginConfig.source: this key is missing"),
        (GOOD | {"plugin": None}, "plugin: this key is missing or empty"),
        (GOOD | {"pluginConfig": 5}, "pluginConfig: it is not an object"),
        (monitor(plugin="custom", PluginConfig={"Concurrency": True}), "PluginConfig.Concurrency"),
        (monitor(temporary(5)), "rules[0].pattern: rule Seen: 5 is not valid here. Write text"),
        (GOOD | {"lookback": 5}, "5 is not a duration"),
        (GOOD | {"bufferSize": "10"}, "Write a whole number"),
        (GOOD | {"bufferSize": 10**9}, "out of range"),
        (GOOD | {"rules": ["x"]}, "rules[0]: 'x' is not valid here. Write an object in braces"),
        (GOOD | {"rules": [temporary("x")] * 201}, "limit of 200"),
        (GOOD | {"rules": [permanent("Pumps", pattern="x")]}, "Did you mean 'Pump'?"),
        (GOOD | {"rules": [permanent("", pattern="x")]}, "condition: rule PumpBroken: this key"),
        (monitor(temporary("(?=x)")), "rule Seen: the pattern is not valid"),
        (monitor(temporary("x\\")), "trailing \\"),
        (monitor(temporary("")), "pattern: rule Seen: this key is missing or empty"),
        (monitor(temporary("x", "two\nlines")), "is not a name"),
        (file_monitor("app.log", temporary("x")), "not an absolute path"),
        (monitor(plugin="custom", pluginConfig={"invoke_interval": "0s"}), "more than zero"),
        ({"cpu": {"metricsConfigs": {}}, "invokeInterval": "60s"}, "/metrics cover CPU"),
        ({"kind": "DaemonSet"}, "holds no monitor"),
        ([GOOD], "is not a monitor"),
        ("", "is empty"),
        ('{\n"plugin": "kmsg"\n"rules": []}', "monitor.json:3: is not valid YAML or JSON"),
        pytest.param("[" * 100_000, "nest", id="deep"),
        pytest.param(" " * 2_000_000, "larger than the limit", id="large"),
    ],
)
def test_a_fault_is_named_with_its_fix(tmp_path, content, complaint):
    loaded = check_files([save(tmp_path, content)])
    (fault,) = loaded.faults
    assert complaint in str(fault)
    assert fault.fix
    assert not loaded.monitors


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (GOOD | {"lookbak": "5m"}, "Did you mean 'lookback'?"),
        (GOOD | {"skipList": ["x"]}, "skipList: this key has no effect"),
        (GOOD | {"rules": [temporary("x")]}, "no rule sets Pump"),
        (monitor(), "there are no rules"),
        (monitor(temporary("a|b")), "only its last alternative"),
        (monitor(temporary("^a")), "Write (?m)^"),
        (monitor(temporary("Started Kubernetes kubelet.")), "no kubelet.service. k3s runs it"),
        (monitor(temporary(r"task docker:\d+ blocked")), "no docker.service"),
        (file_monitor("/nowhere.log", temporary("x")), "/nowhere.log cannot be read"),
        (json.dumps(GOOD)[:-1] + ', "source": "again"}', "appears twice"),
        ("health: {remedies: [{action: report}]}", "never acts"),
        ("health: {remedies: [{conditions: DiskFailng}]}", "Did you mean 'DiskFailing'?"),
        ("health: {remedies: [{conditions: DiskError}]}", "Write DiskFailing."),
        ("health: {remedies: [{conditions: OOMKilling}]}", "an event, not a condition"),
        ("health: {remedies: [{conditions: DiskFailing, action: cordon}]}", "single node"),
        ("health: {ignore: Undervolt}", "Did you mean 'Undervoltage'?"),
        ("health: {expire: {Thrashing: 1h}}", "no log monitor sets"),
    ],
)
def test_dead_config_gets_a_warning(tmp_path, content, complaint):
    loaded = check_files([save(tmp_path, content)], root=tmp_path)
    (warning,) = loaded.warnings
    assert complaint in str(warning)
    assert loaded.monitors
    assert not loaded.faults


def test_a_rule_for_a_unit_that_exists_is_fine(tmp_path):
    (tmp_path / "lib/systemd/system").mkdir(parents=True)
    save(tmp_path, "", "lib/systemd/system/docker.service")
    path = save(tmp_path, monitor(temporary("Starting docker.service")))
    assert check_files([path], root=tmp_path).warnings == []


def test_a_log_in_another_format_is_pointed_out(tmp_path):
    log = save(tmp_path, "May  6 07:08:09 box kernel: x\n", "kern.log")
    (warning,) = check_files([save(tmp_path, file_monitor(log, temporary("x")))]).warnings
    assert "no time can be read" in warning.message


def config_map(**files):
    blocks = (f"  {name}.json: |\n" + re.sub("(?m)^", "    ", text) for name, text in files.items())
    return "kind: ConfigMap\ndata:\n  check.sh: exit 0\n" + "\n".join(blocks)


CLEAN = json.dumps(GOOD, indent=2)


@pytest.mark.parametrize(
    "raw",
    [
        codecs.BOM_UTF8 + CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-16"),
        json.dumps(GOOD, indent="\t").encode(),
        f"// The pump\n\n{CLEAN}".replace('"source"', '// its name\n"source"').encode(),
        CLEAN.replace('"pump failed"', '"pump failed",').encode(),
        CLEAN.replace("bufferSize", "BufferSize").replace("pattern", "PATTERN").encode(),
        yaml.safe_dump(json.loads(CLEAN)).encode(),
        f"kind: ServiceAccount\n---\n{config_map(pump=CLEAN)}".encode(),
        json.dumps({"kind": "List", "items": [yaml.safe_load(config_map(pump=CLEAN))]}).encode(),
    ],
    ids=["windows", "utf-16", "tabs", "comments", "comma", "case", "yaml", "manifests", "list"],
)
def test_a_file_as_users_save_it_reads_like_a_clean_one(tmp_path, raw):
    (tmp_path / "saved").write_bytes(raw)
    loaded = check_files([tmp_path / "saved"])
    (read,) = loaded.monitors
    assert (read.lookback_s, read.buffer_lines) == (5400, 4)
    assert read.rules[0].pattern.text == r"pump failed\z"
    assert loaded.faults + loaded.warnings == []


def test_a_fault_in_a_config_map_costs_one_monitor_and_has_the_manifests_line(tmp_path):
    text = config_map(good=CLEAN, bad=CLEAN.replace("1h30m", "soon"))
    loaded = check_files([save(tmp_path, text, "npd.yaml")])
    (fault,) = loaded.faults
    assert fault.file.endswith("npd.yaml[bad.json]")
    assert "soon" in text.split("\n")[fault.line - 1]
    assert [Path(each.file).name for each in loaded.monitors] == ["npd.yaml[good.json]"]


def test_the_conditions_in_a_draino_manifest_are_checked(tmp_path):
    container = {"image": "draino:1", "command": ["/draino", "--dry-run", "NodeStatusUnknown"]}
    manifest = {"kind": "Deployment", "spec": {"template": {"spec": {"containers": [container]}}}}
    (fault,) = check_files([save(tmp_path, manifest)]).faults
    assert fault.fix == "Write Ready=Unknown,5m."


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("DiskFailing", ["DiskFailing=True,0s"]),
        ("Ready=Unknown,5m", ["Ready=Unknown,5m"]),
        (
            "[Ready=Unknown,5m, Pump, Ready=False,1h]",
            ["Ready=Unknown,5m", "Pump=True,0s", "Ready=False,1h"],
        ),
        ("['Pump = true, 90s', Fan=True]", ["Pump=True,1m30s", "Fan=True,0s"]),
    ],
)
def test_the_syntax_of_conditions(written, meant):
    config = parse_config(f"health:\n  remedies:\n    - conditions: {written}")
    assert list(map(str, config.health.remedies[0].conditions)) == meant
    shown = json.dumps(config.model_dump(mode="json", by_alias=True))
    assert parse_config(shown).health == config.health


@pytest.mark.parametrize("written", ["Pump=Broken,5m", "Pump=True,5", "Pump,5m", "''", "{a: b}"])
def test_a_bad_condition_is_refused_with_its_line(written):
    with pytest.raises(InputError, match=r"config.yaml:3: health.remedies\[0\].conditions"):
        parse_config(f"health:\n  remedies:\n    - conditions: {written}")


def test_a_draino_command_line_becomes_config_that_loads(cli):
    line = (
        "/draino -d --listen :10002 --max-grace-period=2m --drain-buffer 1h --evict-emptydir-pods"
        " --no-evict-daemonset-pods --protected-pod-annotation=a --protected-pod-annotation b=c"
        " --node-label=edge=true KernelDeadlock Ready=Unknown,10m"
    )
    code, text, notes = cli("import-draino", "--", *line.split())
    health = parse_config(text).health
    (remedy,), drain = health.remedies, health.drain
    assert (code, remedy.action, remedy.node_labels) == (0, "drain", {"edge": "true"})
    assert list(map(str, remedy.conditions)) == ["KernelDeadlock=True,0s", "Ready=Unknown,10m"]
    assert (drain.max_grace_period_s, drain.buffer_s) == (120, 3600)
    assert (drain.evict_emptydir_pods, drain.evict_daemonset_pods) == (True, False)
    assert drain.protected_pod_annotations == ("a", "b=c")
    assert "--listen is left out" in notes
    assert "single node" in notes


def test_a_node_filter_that_is_lost_makes_it_a_dry_run():
    (remedy,) = import_draino(["--skip-drain", "--node-label-expr=x", "Pump"]).config.remedies
    assert (remedy.action, remedy.dry_run) == ("cordon", True)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("--dry-run", "No condition is named"),
        ("--drain-bufer=1m Pump", "Did you mean '--drain-buffer'?"),
        ("--drain-buffer=1 Pump", "--drain-buffer: '1' is not a duration"),
        ("Pump --drain-buffer", "lacks its value"),
        ("--node-label=x Pump", "Write KEY=VALUE"),
        ("NodeStatusUnknown", "Write Ready=Unknown,5m"),
        ("Ready", "is a healthy node"),
    ],
)
def test_a_bad_draino_command_line_is_refused(cli, line, complaint):
    code, text, errors = cli("import-draino", "--", *line.split())
    assert (code, text) == (1, "")
    assert complaint in errors


def test_the_manuals_examples_are_valid(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/health.md").read_text()
    examples = re.findall(r"```(json|yaml)\n(.*?)```", manual, re.DOTALL)
    assert {kind for kind, _ in examples} == {"json", "yaml"}
    for _, text in examples:
        assert load(tmp_path, text).rules


def _places(value, place=()):
    yield place
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from _places(value[key], (*place, key))


SAMPLES = json.loads(
    json.dumps(
        [
            file_monitor("/dev/null", permanent(pattern="x"), skipList=["y"], delay="1s"),
            monitor(temporary("x"), plugin="journald", pluginConfig={"source": "a"}, logPath="/"),
            monitor(permanent(path="/bin/sh", args=["a"], timeout="1s"), plugin="custom"),
            {"kind": "List", "items": [yaml.safe_load(config_map(pump=CLEAN))]},
            {"kind": "Pod", "spec": {"containers": [{"name": "draino", "args": ["-d", "A"]}]}},
            {"health": {"remedies": [{"conditions": ["A=True,1s"]}], "expire": {"*": "1h"}}},
        ]
    )
)
SPOTS = [(sample, place) for sample in SAMPLES for place in _places(sample) if place]
ODD_TEXT = st.text("a/\\(|[=,-\0\n 1s", max_size=6) | st.sampled_from(["/\ud800", "/" + "a" * 5000])
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD_TEXT, inner, max_size=2),
    max_leaves=3,
)


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)
@given(st.sampled_from(SPOTS), ANY_JSON)
def test_any_value_anywhere_is_loaded_or_refused(tmp_path, spot, value):
    damaged = parent = copy.deepcopy(spot[0])
    for key in spot[1][:-1]:
        parent = parent[key]
    parent[spot[1][-1]] = value
    loaded = check_files([save(tmp_path, damaged)])
    assert loaded.monitors or loaded.faults or loaded.warnings
