"""The real engine, socket and history on a made-up node, and a dashboard to drive against them."""

import asyncio
import threading
import time
from contextlib import asynccontextmanager
from dataclasses import replace

from k3sprio.config.settings import Config
from k3sprio.control.client import Client
from k3sprio.control.server import ControlServer
from k3sprio.engine.commands import Command
from k3sprio.engine.loop import Engine
from k3sprio.history.reader import History
from k3sprio.history.recorder import HistoryRecorder
from k3sprio.model.names import ROLE_LABEL
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Node, Observation, Pressure, Swap, Usage
from k3sprio.model.workloads import Container, Phase, Resources, Workload
from k3sprio.tui.app import Dashboard
from k3sprio.tui.source import Source

PATIENCE_S = 45
CAPACITY = Resources(8000, 16 * GIB)


def pod(name, role=None, *, cpu_millis=100, memory_mib=100, swap_mib=0, **fields):
    workload = Workload(
        uid=f"uid-{name}",
        name=name,
        namespace="default",
        labels={ROLE_LABEL: role} if role else {},
        containers=(Container("main", "id", running=True, started=True),),
    )
    return replace(workload, **fields), Usage(cpu_millis, memory_mib * MIB, swap_mib * MIB)


def queued_pod(name):
    workload, _ = pod(name, "batch", phase=Phase.WAITING, gated=True, containers=())
    return replace(workload, ledger=Resources(2000, 14 * GIB)), None


def busy_node():
    return [
        pod("infer", "priority", cpu_millis=3000, memory_mib=4096, requests=Resources(0, 4 * GIB)),
        pod("train", "batch", cpu_millis=0, swap_mib=900, annotations={"on-priority": "pause"}),
        pod("encode", "batch", cpu_millis=1500, memory_mib=2000),
        pod("web", cpu_millis=200, memory_mib=300),
        queued_pod("backfill"),
    ]


class Rig:
    def __init__(self, directory):
        self.pods = []
        self.notices = ()
        self.history = History(directory / "history.db")
        self.client = Client(directory / "sock")
        config = Config()
        self.recorder = HistoryRecorder(self.history.path, config.history)
        self.engine = Engine(self, config, [self.recorder])
        self.server = ControlServer(self.client.path, self.engine)
        self._loop = threading.Thread(target=self.engine.run)

    def __enter__(self):
        self._loop.start()
        self.server.start()
        self.place([])
        return self

    def __exit__(self, *_):
        self.server.close()
        self.engine.stop()
        self._loop.join()
        self.recorder.close()

    def place(self, pods):
        self.pods = pods
        self.engine.submit(Command("refresh", "test"))
        assert self.recorder.flush(PATIENCE_S)

    def observe(self, config):
        usage = {workload.uid: use for workload, use in self.pods if use}
        used = Resources(
            300 + sum(use.cpu_millis for use in usage.values()),
            GIB + sum(use.memory_bytes for use in usage.values()),
        )
        swap = Swap(32 * GIB, used_bytes=sum(use.swap_bytes for use in usage.values()))
        node = Node("edge-1", CAPACITY, CAPACITY, used, swap, Pressure(cpu_percent=12))
        workloads = tuple(workload for workload, _ in self.pods)
        return Observation(node, workloads, usage, notices=self.notices)

    def enforce(self, plan, config):
        pass

    def release(self):
        pass

    def source(self, **changes):
        return replace(Source(self.client, self.history, may_act=True), **changes)

    def reason_of(self, name):
        return self.engine.explain(name)["reason"]


class Operator:
    """Knows the dashboard only by what is on the screen."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    async def press(self, *keys):
        for key in keys:
            await self.pilot.press(key)
            await self.pilot.pause()

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def lines(self):
        return [strip.text for strip in self.strips]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def selected(self):
        return next((line for line in self.lines if "│▌" in line), "")

    def order_of(self, *names):
        rows = [line for line in self.lines if line.startswith("│")]
        return sorted(names, key=lambda name: next(i for i, r in enumerate(rows) if name in r))

    async def until(self, condition):
        deadline_s = time.monotonic() + PATIENCE_S
        while not condition():
            assert time.monotonic() < deadline_s, self.text
            await asyncio.sleep(0.02)

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts))

    async def loses(self, text):
        await self.until(lambda: text not in self.text)

    async def click(self, text, times=1):
        await self.sees(text)
        y, line = [(y, line) for y, line in enumerate(self.lines) if text in line][-1]
        await self.pilot.click(offset=(line.index(text), y), times=times)


@asynccontextmanager
async def dashboard(source, size=(80, 24), **options):
    app = source if isinstance(source, Dashboard) else Dashboard(source, **options)
    async with app.run_test(size=size, notifications=True) as pilot:
        yield Operator(pilot)
