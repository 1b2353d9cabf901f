import json
import sys
from dataclasses import dataclass

import pytest

from k3sprio.cli.app import main
from k3sprio.model import names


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
