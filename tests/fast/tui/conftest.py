import asyncio
import inspect
import tempfile
from pathlib import Path

import pytest

from k3sprio.tui import app
from tests.fast.tui.rig import Rig, busy_node


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test = pyfuncitem.obj
    if not inspect.iscoroutinefunction(test):
        return None
    asyncio.run(test(*(pyfuncitem.funcargs[name] for name in inspect.signature(test).parameters)))
    return True


@pytest.fixture(autouse=True)
def _plain_and_quick(monkeypatch):
    monkeypatch.setattr(app, "POLL_S", 0.2)
    # The pilot would wait after each key for a whole process at rest, which polling never is.
    for module in ("app", "pilot"):
        monkeypatch.setattr(f"textual.{module}.wait_for_idle", lambda *_: asyncio.sleep(0.005))
    for name in ("NO_COLOR", "COLORFGBG", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def empty_rig():
    # Not tmp_path, which is too long for a socket.
    with tempfile.TemporaryDirectory() as directory, Rig(Path(directory)) as rig:
        yield rig


@pytest.fixture
def rig(empty_rig):
    empty_rig.place(busy_node())
    return empty_rig
