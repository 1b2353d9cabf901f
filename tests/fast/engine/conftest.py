"""The real loop on its own thread, over a box and a clock that the test sets."""

import threading
from dataclasses import replace
from types import SimpleNamespace

import pytest

from k3sprio.engine import loop
from k3sprio.engine.commands import Command
from k3sprio.model.events import Event
from tests.fast.builders import MONDAY_NOON_AT, config, observation


class FakeBox:
    """The clock moves only with what is shown, so an extra look changes nothing."""

    def __init__(self):
        self.shown = 0, observation()
        self.now_s, self.actions, self.entries = 0, {}, []
        self.fault, self.saved, self.boots, self.booted_at = None, "", 0, MONDAY_NOON_AT

    def observe(self, _):
        self.now_s, seen = self.shown
        return replace(seen, node=replace(seen.node, boot_id=str(self.boots)))

    def enforce(self, plan, _):
        self.actions = {uid: each.action for uid, each in plan.decisions.items()}
        if self.fault:
            raise self.fault

    def release(self):
        self.actions = {}

    def record(self, entries):
        self.entries.extend(each for each in entries if isinstance(each, Event))

    def save(self, text):
        self.saved = text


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

    def reboot(self, in_order=True, down_s=60):
        box, saved = self.box, self.box.saved
        self.stop()
        box.saved = box.saved if in_order else saved
        box.boots, box.booted_at = box.boots + 1, box.booted_at + box.now_s + down_s
        box.shown = 0, observation()
        self.checkpoint_file.unlink(missing_ok=True)
        self.start()

    def order(self, verb, target="", for_s=None):
        return self.engine.submit(Command(verb, "root", target, for_s))

    def show(self, *workloads, after_s=0, **seen):
        self.box.shown = self.box.shown[0] + after_s, observation(*workloads, **seen)
        self.order("refresh")
        return self.box.actions

    def wait(self, seconds):
        return self.show(*self.box.shown[1].workloads, after_s=seconds)


@pytest.fixture
def service(monkeypatch, tmp_path):
    box = FakeBox()
    clock = SimpleNamespace(
        monotonic=lambda: box.now_s, time=lambda: box.booted_at + box.now_s, thread_time=lambda: 0
    )
    monkeypatch.setattr(loop, "time", clock)
    service = Service(box, tmp_path / "memo.json")
    service.start()
    yield service
    service.stop()
