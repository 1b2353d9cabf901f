"""The ConfigMap: what it may hold, how the host's file lies over it, and the commands on it."""

import textwrap
from pathlib import Path

import pytest
import yaml

from k3sprio.config.layers import layered
from k3sprio.config.loading import parse_config, parse_config_map
from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.errors import InputError

HEAD = """\
# From Git.
apiVersion: v1
kind: ConfigMap
metadata: {name: k3sprio, namespace: kube-system}
data:
  config.yaml: |
"""


def manifest(settings):
    return HEAD + textwrap.indent(settings, "    ")


def both(host, cluster):
    return layered(parse_config(host), parse_config_map(cluster, "cm"))


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_check_takes_the_manifest_and_gives_the_lines_of_that_file(k3sprio, ending):
    others = "---\napiVersion: v1\nkind: Namespace\nmetadata: {name: ml}\n"
    Path("cm.yaml").write_text(manifest("batch:\n  turn: 1m\n") + others, newline=ending)
    assert k3sprio("config", "check", "cm.yaml").code == 0
    Path("cm.yaml").write_text(manifest("batch:\n  trun: 1m\n"), newline=ending)
    assert (
        "cm.yaml:8: batch.trun: unknown key. Did you mean 'turn'?"
        in k3sprio("config", "check", "cm.yaml").err
    )


@pytest.mark.parametrize(
    ("old", "new", "fix"),
    [
        ("name: k3sprio", "name: k3sprio-config", "Write k3sprio."),
        ("name: k3sprio", "name: site", "has the name k3sprio"),
        ("kube-system", "default", "Write kube-system."),
        ("config.yaml:", "config.yml:", "there is no key config.yaml"),
        (": |", ":", "with the bar"),
    ],
)
def test_a_manifest_that_the_service_would_not_read_is_refused(old, new, fix):
    with pytest.raises(InputError, match=fix):
        parse_config(manifest("batch: {turn: 1m}").replace(old, new))


@pytest.mark.parametrize(
    "text",
    [
        *(f"{key}: {{}}" for key in ("swap", "history", "webhook", "metrics", "health")),
        "configMap: {enabled: true}",
        "Rules: [{Match: {UNIT: ssh}, role: batch}]",
        "<<: {metrics: {port: 80}}",
    ],
)
def test_nothing_that_reaches_the_host_can_come_from_it(text):
    with pytest.raises(InputError, match="a ConfigMap cannot"):
        parse_config_map(text, "cm")


def test_the_host_wins_key_by_key_and_its_rules_come_first():
    config = both(
        "batch: {turn: 1m}\nrules: [{name: host, match: {unit: x}, role: batch}]\n"
        "swap: {trim: true}",
        "batch: {turn: 5m, max-pause: 1h}\npool: {cpu: {usage: {upper-percent: 80}}}\n"
        "rules: [{name: git, match: {namespace: x}, role: batch}]",
    )
    assert (config.batch.turn_s, config.batch.max_pause_s, config.swap.trim) == (60, 3600, True)
    assert (config.pool.cpu.usage.enabled, config.pool.cpu.usage.target_percent) == (True, 78)
    assert [rule.name for rule in config.rules] == ["host", "git"]
    assert both("", "") == Config()


def test_the_host_can_turn_it_off():
    assert both("config-map: {enabled: false}", "batch: {turn: 5m}").batch.turn_s == 120


def test_values_that_are_wrong_only_together_are_a_fault():
    with pytest.raises(InputError, match="batch: together with the host's config file"):
        both("batch: {longest-max-pause: 1m}", "batch: {shortest-max-pause: 1h}")


def test_show_says_where_each_value_is_from(k3sprio):
    names.CONFIG_FILE.parent.mkdir()
    names.CONFIG_FILE.write_text("batch: {turn: 1m}")
    kept = "batch: {turn: 5m, max-pause: 1h}\npriority: {namespaces: a}\n"
    kept += "rules: [{match: {namespace: [a, b]}, role: batch}]"
    Path(names.KEPT_CONFIG_MAP).write_text(kept)
    cluster = "ConfigMap kube-system/k3sprio"
    assert k3sprio("config", "show", "--sources", "--json").json == {
        "batch.turn": str(names.CONFIG_FILE),
        **dict.fromkeys(("batch.max-pause", "rules[0]", "priority.namespaces"), cluster),
    }
    shown = k3sprio("config", "show").out
    assert f"  # from {cluster}\n  max-pause: 1h\n" in shown
    assert f"  # from {names.CONFIG_FILE}\n  turn: 1m\n" in shown
    assert f"  # from {cluster}\n  namespaces:\n" in shown
    assert yaml.safe_load(shown) == k3sprio("config", "show", "--json").json


@pytest.mark.parametrize("as_list", [False, True])
def test_it_is_found_among_neighbours_with_like_names(k3sprio, as_list):
    def neighbour(name, key, text):
        metadata = {"name": name, "namespace": "monitoring"}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {key: text}}

    items = [
        neighbour("k3sprio-dashboard", "k3sprio.json", "{}"),
        neighbour("k3sprio", "config.yaml", "port: 80"),
        yaml.safe_load(manifest("batch: {turn: 1m}")),
    ]
    documents = [{"apiVersion": "v1", "kind": "List", "items": items}] if as_list else items
    Path("site.yaml").write_text(yaml.safe_dump_all(documents))
    assert k3sprio("config", "show", "site.yaml", "--json").json["batch"]["turn"] == "1m"
