"""The real loop on its own thread, over a box and a clock that the test sets."""

import threading
from types import SimpleNamespace

import pytest

from k3sprio.engine import loop
from k3sprio.engine.commands import Command
from tests.fast.builders import MONDAY_NOON_AT, config, observation


class FakeBox:
    """The clock moves only with what is shown, so an extra look changes nothing."""

    def __init__(self):
        self.shown = 0, observation()
        self.now_s, self.actions, self.entries = 0, {}, []
        self.fault = None

    def observe(self, _):
        self.now_s, seen = self.shown
        return seen

    def enforce(self, plan, _):
        self.actions = {uid: each.action for uid, each in plan.decisions.items()}
        if self.fault:
            raise self.fault

    def release(self):
        self.actions = {}

    def record(self, entries):
        self.entries.extend(entries)


class Service:
    def __init__(self, box, checkpoint_file):
        self.box, self.checkpoint_file = box, checkpoint_file
        self.crash, self.beats = None, []

    def start(self):
        self.engine = loop.Engine(
            self.box,
            config(),
            [self.box],
            checkpoint_file=self.checkpoint_file,
            heartbeat=lambda: self.beats.append(self.box.now_s),
        )
        self.thread = threading.Thread(target=self._run)
        self.thread.start()
        self.order("refresh")

    def _run(self):
        try:
            self.engine.run()
        except OSError as error:
            self.crash = error

    def stop(self):
        self.engine.stop()
        self.thread.join()

    def order(self, verb, target="", for_s=None):
        return self.engine.submit(Command(verb, "root", target, for_s))

    def show(self, *workloads, after_s=0):
        self.box.shown = self.box.shown[0] + after_s, observation(*workloads)
        self.order("refresh")
        return self.box.actions

    def wait(self, seconds):
        return self.show(*self.box.shown[1].workloads, after_s=seconds)


@pytest.fixture
def service(monkeypatch, tmp_path):
    box = FakeBox()
    clock = SimpleNamespace(
        monotonic=lambda: box.now_s, time=lambda: MONDAY_NOON_AT + box.now_s, thread_time=lambda: 0
    )
    monkeypatch.setattr(loop, "time", clock)
    service = Service(box, tmp_path / "memo.json")
    service.start()
    yield service
    service.stop()
