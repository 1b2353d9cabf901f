"""Output that cannot be written ends in one line, however the command prints."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fast.history.journals import busy_weeks, written

BOX = str(Path(__file__).with_name("box.yaml"))


def run(arguments, redirection="", **more):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", sys.executable, "-m", "k3sprio"]
    done = subprocess.run([*command, *arguments], stderr=subprocess.PIPE, text=True, **more)
    return done.returncode, done.stderr


@pytest.mark.parametrize(
    "arguments",
    [["history", "--csv"], ["history", "--json"], ["report"], ["plan", BOX], ["--help"]],
    ids=lambda arguments: " ".join(arguments)[:14],
)
def test_a_full_disk(arguments, tmp_path, monkeypatch):
    monkeypatch.setenv("K3SPRIO_HISTORY", str(written(tmp_path / "h.db", busy_weeks(140)).path))
    expected = "k3sprio: The output is incomplete: No space left on device.\n"
    assert run(arguments, ">/dev/full") == (1, expected)


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        ending = run(["config", "show"], stdout=pipe)
    assert ending == (1, "k3sprio: The output is incomplete: Broken pipe.\n")


def test_no_output_at_all():
    expected = "k3sprio: The output is incomplete: Bad file descriptor.\n"
    assert run(["--version"], ">&-") == (1, expected)
