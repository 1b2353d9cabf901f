import sys

import pytest

from k3sprio.cli.app import main
from tests.fast.health.rig import Rig


@pytest.fixture
def rig(tmp_path, monkeypatch):
    for name in (
        "workers.RETRY_S",
        "logs.POLL_S",
        "sensors.PERIOD_S",
        "cordoner.ROUND_S",
        "service._GATHER_S",
        "service._DRAIN_TICK_S",
    ):
        monkeypatch.setattr(f"k3sprio.health.{name}", 0.02)
    rig = Rig(tmp_path)
    yield rig
    rig.close()


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs `k3sprio health ARGUMENTS`, and gives the exit code, the output and the errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["k3sprio", "health", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run
