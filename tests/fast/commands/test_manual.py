"""The manual, the schema and the examples, kept in step with the code."""

import re
from pathlib import Path
from typing import get_args

import pytest
import typer
import yaml

import k3sprio as package
from k3sprio.admission.webhook import MAX_REVIEW_BYTES
from k3sprio.cli.app import app
from k3sprio.config import loading
from k3sprio.config.loading import parse_config
from k3sprio.config.sections import Section
from k3sprio.config.settings import Config, Rule
from k3sprio.files import documents
from k3sprio.files.text import MAX_OBJECTS_BYTES
from k3sprio.model import names
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.simulate.dumps import MOST_PODS
from tests.fast.cluster.manifests import node

DOCS = Path(__file__).parents[3] / "docs"
PAGES = [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]
CONFIG_PAGE = (DOCS / "config.md").read_text("utf-8")
COMMANDS_PAGE = (DOCS / "commands.md").read_text("utf-8")


def section_in(annotation):
    if get_args(annotation):
        return next(filter(None, map(section_in, get_args(annotation))), None)
    return annotation if isinstance(annotation, type) and issubclass(annotation, Section) else None


def keys_of(section, prefix=""):
    for field in section.model_fields.values():
        if inner := section_in(field.annotation):
            yield from keys_of(
                inner, prefix + field.alias + ("[]." if field.default == () else ".")
            )
        else:
            yield prefix + field.alias


def documented_defaults():
    """By key, from the tables of keys and the table of triggers."""
    found = {}
    for table in re.findall(r"^\| (?:Key|Trigger) .*\n(?:\|.*\n)+", CONFIG_PAGE, re.M):
        heading, _, *rows = (
            [cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()
        )
        for key, *cells in rows:
            if heading[0] == "Key":
                found[key] = cells[0]
            else:
                found |= {f"{key}.{name}": c for name, c in zip(heading[1:], cells, strict=True)}
    return found


def test_every_key_is_documented_and_no_other():
    keys = set(keys_of(Config))
    health = {key for key in keys if key.startswith("health.")}
    as_annotations = {f"rules[].{name}" for name in names.SETTINGS}
    assert documented_defaults().keys() == keys - health - as_annotations
    health_page = (DOCS / "health.md").read_text("utf-8")
    assert [key for key in health if key.rpartition(".")[2] not in health_page] == []


def test_the_documented_defaults_are_the_real_ones():
    for key, text in documented_defaults().items():
        if "[]" not in key:
            real = Config().model_dump(mode="json", by_alias=True)
            for step in key.split("."):
                real = real[step]
            documented = None if text == "none" else yaml.safe_load(text)
            assert real in (documented, [documented]), key


def test_every_annotation_is_documented():
    documented = re.findall(r"^\| `k3sprio\.io/([\w-]+)`", CONFIG_PAGE, re.M)
    assert set(documented) == set(names.SETTINGS)
    assert set(Rule.known_keys()) - {"name", "match", "role"} == set(documented) - {"pause"}


def test_the_documented_limits_are_the_real_ones():
    sizes = (loading.MAX_CONFIG_BYTES, MAX_OBJECTS_BYTES, MAX_REVIEW_BYTES)
    for limit in (
        *(f"{size // MIB} MiB" for size in sizes),
        f"{loading.MOST_FAULTS} faults",
        f"{MOST_PODS:,} pods",
        f"{documents.MAX_DEPTH} levels",
        f"{documents.MAX_VALUES:,} values",
        f"{documents.MAX_ALIASED_VALUES:,} values",
    ):
        assert f" {limit}" in CONFIG_PAGE


def test_the_pages_own_configs_are_valid():
    assert Config() not in map(parse_config, re.findall(r"```yaml\n(.*?)```", CONFIG_PAGE, re.S))


def test_the_schema_file_is_current(k3sprio):
    """To renew it: k3sprio config schema > docs/config.schema.json"""
    assert k3sprio("config", "schema").out == (DOCS / "config.schema.json").read_text("utf-8")


def commands_in(group, prefix=""):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands_in(command, f"{name} ")
        else:
            yield prefix + name, {flag for each in command.params for flag in each.opts}


def test_every_command_and_variable_is_documented():
    commands = dict(commands_in(typer.main.get_command(app)))
    assert [name for name in commands if not re.search(rf"`{name}[` ]", COMMANDS_PAGE)] == []
    assert {n for n, flags in commands.items() if "--json" not in flags} == {
        "top",
        "run",
        "prioritize",
    }
    source = "".join(p.read_text("utf-8") for p in Path(package.__file__).parent.rglob("*.py"))
    variables = r"K3SPRIO_[A-Z_]+"
    assert set(re.findall(variables, source)) == set(re.findall(variables, COMMANDS_PAGE))


def test_the_examples_do_what_they_say(k3sprio):
    config = DOCS / "examples/config.yaml"
    assert k3sprio("config", "check", config).code == 0
    Path("box.yaml").write_text(yaml.safe_dump(node()))
    manifests = sorted(set(config.parent.glob("*.yaml")) - {config})
    pods = k3sprio("plan", "box.yaml", *manifests, "--swap", "4Gi", "--json").json["pods"]
    assert {each["name"]: (each["role"], each["action"]) for each in pods} == {
        "checksum": ("batch", "throttle"),
        "frontend": ("priority", "none"),
        "urgent": ("priority", "none"),
        "bursty": ("normal", "none"),
    }
    assert [each["warnings"] for each in pods] == [[]] * 4


def test_every_flag_is_documented():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    flags = {flag for _, each in commands_in(typer.main.get_command(app)) for flag in each}
    long_flags = [flag for flag in flags if flag.startswith("--")]
    assert [flag for flag in long_flags if not re.search(rf"{flag}(?![\w-])", manual)] == []


def test_every_reason_code_is_documented_in_the_words_that_users_see():
    rows = re.findall(r"^\| `(.*)` \| (.*)\. \|$", (DOCS / "reasons.md").read_text("utf-8"), re.M)
    assert sorted(rows) == sorted((reason.value, reason.meaning) for reason in Reason)


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text("utf-8"), re.M)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors_of(target), f"{file}#{anchor}"
