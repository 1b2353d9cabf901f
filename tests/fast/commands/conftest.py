import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from k3sprio.cli.app import main
from k3sprio.model import names
from tests.fast.cluster.manifests import node


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def k3sprio(monkeypatch, capsys, tmp_path):
    """Runs the command in an empty folder, on a box with no config."""
    monkeypatch.setattr(names, "CONFIG_FILE", tmp_path / "etc/config.yaml")
    monkeypatch.setattr(names, "STATE_DIR", tmp_path)
    monkeypatch.delenv("K3SPRIO_NODE_NAME", raising=False)
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["k3sprio", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


class Answer:
    def __init__(self, data):
        self.data = data
        self.notices = " ".join(data["notices"])

    def __getitem__(self, key):
        return {each["name"]: each[key] for each in self.data["pods"]}

    def warnings(self, name):
        return {each["reason"]: each["message"] for each in self["warnings"][name]}


@pytest.fixture
def plan(k3sprio):
    def run(*objects, config="", swap="16Gi", box=None, options=()):
        Path("box.json").write_text(json.dumps({"items": [box or node(), *objects]}))
        Path("c.yaml").write_text(config)
        options = (*options, *(("--swap", swap) if swap else ()))
        outcome = k3sprio("plan", "box.json", "--config", "c.yaml", "--json", *options)
        assert (outcome.code, outcome.err) == (0, "")
        return Answer(outcome.json)

    return run
