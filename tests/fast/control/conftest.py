"""The real engine, history and socket, over a box that only lists workloads."""

import sys
import tempfile
import threading
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from k3sprio.cli.app import main
from k3sprio.config.settings import Config
from k3sprio.control.client import Client
from k3sprio.control.metrics import Metrics
from k3sprio.control.server import ControlServer
from k3sprio.engine.commands import Command
from k3sprio.engine.loop import Engine
from k3sprio.history.recorder import HistoryRecorder
from k3sprio.model.names import ROLE_LABEL
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Node, Observation, Swap, Usage
from k3sprio.model.workloads import Container, Resources, Workload

SIZE = Resources(4000, 8 * GIB)


class ListedBox:
    def __init__(self):
        self.workloads = []
        self.notices = ()

    def add(self, name, role="batch", namespace="ml"):
        self.workloads.append(
            Workload(
                f"uid-{len(self.workloads)}",
                name,
                namespace,
                labels={ROLE_LABEL: role},
                node_name="box",
                containers=(Container("main", "abc", running=True, started=True),),
                ledger=Resources(500, 256 * MIB),
                requests=Resources() if role == "batch" else Resources(500, 256 * MIB),
            )
        )

    def observe(self, config):
        node = Node("box", SIZE, SIZE, Resources(900, GIB), Swap(disk_bytes=8 * GIB))
        usage = {each.uid: Usage(250, 100 * MIB, 7 * MIB) for each in self.workloads}
        return Observation(node, tuple(self.workloads), usage, notices=self.notices)

    def enforce(self, plan, config):
        self.plan = plan

    def release(self):
        self.plan = None


@pytest.fixture
def directory(monkeypatch):
    """Short enough for a socket's path, and open to other users."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        monkeypatch.setenv("K3SPRIO_SOCKET", f"{name}/control.sock")
        monkeypatch.setenv("K3SPRIO_HISTORY", f"{name}/history.db")
        monkeypatch.delenv("SUDO_USER", raising=False)
        yield Path(name)


@pytest.fixture
def service(directory):
    box, metrics = ListedBox(), Metrics()
    box.add("train")
    box.add("web", "normal")
    history = HistoryRecorder(directory / "history.db", Config().history)
    engine = Engine(box, Config(), [history, metrics])
    server = ControlServer(directory / "control.sock", engine)
    loop = threading.Thread(target=engine.run)

    def settle():
        engine.submit(Command("refresh", "test"))
        assert history.flush()

    def stop():
        server.close()
        engine.stop()
        loop.join()
        history.close()

    loop.start()
    try:
        server.start()
        settle()
        parts = {"box": box, "engine": engine, "server": server, "metrics": metrics}
        yield SimpleNamespace(**parts, client=Client(), settle=settle, stop=stop)
    finally:
        stop()


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def k3sprio(directory, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["k3sprio", *arguments])
        with pytest.raises(SystemExit) as ending:
            main()
        return Outcome(ending.value.code, *capsys.readouterr())

    return run
