"""docs/api.md says what is so."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from k3sprio import api

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/api.md").read_text("utf-8")


def test_the_example_runs(service, tmp_path, monkeypatch, capsys):
    shutil.copy(ROOT / "tests/fast/commands/box.yaml", tmp_path / "cluster.yaml")
    monkeypatch.chdir(tmp_path)
    (example,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)

    exec(example, {})

    printed = capsys.readouterr().out
    assert "planned: train pause memory-pool\n" in printed
    assert "now: paused-by-hand\n" in printed
    assert re.search(r"^recorded: \S+ start$", printed, re.MULTILINE)


def test_every_public_name_is_on_the_page():
    assert [name for name in api.__all__ if not re.search(f"`{name}[`(]", PAGE)] == []


def test_a_refused_file_is_named(tmp_path):
    with pytest.raises(api.InputError) as refusal:
        api.plan(tmp_path / "missing.yaml")
    assert [fault.file for fault in refusal.value.faults] == [str(tmp_path / "missing.yaml")]


def test_importing_the_package_loads_none_of_it():
    code = "import sys, k3sprio; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in loaded if "k3sprio." in name} == set()
    assert "pydantic" not in loaded
