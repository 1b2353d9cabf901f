import json
import sys
from types import SimpleNamespace

import pytest

from k3sprio.cli.app import main
from k3sprio.setup.machine import Machine
from tests.fast.setup.nodes import IMAGE, RUNNING, TOKEN, World, lay_out


@pytest.fixture(autouse=True)
def never_this_machine(monkeypatch):
    """A test that forgot --root must not reach the machine that it runs on."""
    at = Machine.at
    monkeypatch.setattr(Machine, "at", lambda root: at(root) if root else pytest.fail("no root"))


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr("os.fsync", lambda descriptor: None)


@pytest.fixture
def k3sprio(monkeypatch, capsys):
    """Runs the command, and sees to it that the token is in none of its output."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["k3sprio", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        assert TOKEN[-12:] not in out + err
        data = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(code=ending.value.code, out=out, err=err, json=data)

    return run


@pytest.fixture
def image(tmp_path):
    """Makes a directory with k3s's files, changed by those given."""
    return lambda files=None: lay_out(tmp_path / "image", IMAGE | (files or {}))


@pytest.fixture
def node(tmp_path, monkeypatch):
    """Makes a pretended running node, which commands without --root then work on."""

    def make(files=None, **facts):
        world = World(lay_out(tmp_path / "edge", RUNNING | (files or {})), **facts)
        monkeypatch.setattr(Machine, "at", lambda root: world.machine)
        return world

    return make
