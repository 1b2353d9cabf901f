import pytest

from k3sprio.model import names
from tests.fast.commands.conftest import k3sprio, plan

__all__ = ["k3sprio", "plan"]


@pytest.fixture(autouse=True)
def own_folders(monkeypatch, tmp_path):
    for name in ("RUN_DIR", "STATE_DIR"):
        monkeypatch.setattr(names, name, tmp_path)
