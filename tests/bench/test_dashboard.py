"""The real `k3sprio top` on a 200x50 terminal, with 110 pods. Needs no lab.

Costs are the dashboard's CPU time, which other work on the machine hardly changes. Writing the
million rows takes minutes; K3SPRIO_BENCH_HISTORY names a file to keep them in.
"""

import os
import random
import select
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pytest

from k3sprio.model.quantities import MIB
from tests.bench.measuring import ROUNDS, Samples
from tests.fast.history.journals import busy_weeks, written
from tests.fast.tui.rig import Rig, pod
from tests.fast.tui.terminal import top_on_a_terminal

ROWS = 1_000_000
WATCH_S = 15
END = b"\x1b[F"


class RestlessRig(Rig):
    """Every pod's use changes at every look, so every row must be drawn again."""

    def observe(self, config):
        seen, jitter = super().observe(config), random.randrange
        usage = {
            uid: replace(use, cpu_millis=jitter(60), memory_bytes=jitter(50, 99) * MIB)
            for uid, use in seen.usage.items()
        }
        return replace(seen, usage=usage)

    def status(self):
        self.engine.nudge()
        return self.engine.status()


class Top:
    def __init__(self, process, terminal):
        self._clock = (~process.pid << 3) | 2  # what clock_getcpuclockid returns
        self._terminal = terminal

    @property
    def cpu_s(self):
        return time.clock_gettime(self._clock)

    def output(self, duration_s):
        ready, _, _ = select.select([self._terminal], [], [], duration_s)
        return self._terminal.read(1 << 16) if ready else b""

    def cost_ms(self, keys, *texts, since_s=None):
        """From a key until the texts have been drawn."""
        since_s = self.cpu_s if since_s is None else since_s
        self._terminal.write(keys)
        seen, deadline_s = b"", time.monotonic() + 120
        while not all(text.encode() in seen for text in texts):
            assert time.monotonic() < deadline_s, seen[-2000:]
            seen += self.output(1)
        cost_ms = (self.cpu_s - since_s) * 1000
        self.percent_of_a_core(0.3)
        return cost_ms

    def percent_of_a_core(self, duration_s):
        began_s, cpu_s = time.monotonic(), self.cpu_s
        while time.monotonic() < began_s + duration_s:
            self.output(0.05)
        return 100 * (self.cpu_s - cpu_s) / (time.monotonic() - began_s)


@contextmanager
def top(rig, history):
    with top_on_a_terminal(rig.client.path, history) as (process, terminal):
        yield Top(process, terminal)


@pytest.fixture(scope="module")
def rig():
    roles = ["priority"] * 2 + ["batch"] * 58 + [None] * 50
    with tempfile.TemporaryDirectory() as directory, RestlessRig(Path(directory)) as rig:
        rig.server.add_look("status", lambda _: rig.status())
        rig.place([pod(f"pod-{n}", role, cpu_millis=30) for n, role in enumerate(roles)])
        yield rig


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    path = Path(os.environ.get("K3SPRIO_BENCH_HISTORY") or tmp_path_factory.mktemp("big") / "h.db")
    if not path.exists():
        written(path, busy_weeks(ROWS))
    return path


def test_a_million_rows_at_most_double_the_first_frame_and_each_page(rig, million, tmp_path):
    frames, pages = Samples("First frame", "CPU ms"), Samples("A history page", "CPU ms")
    empty = written(tmp_path / "empty.db", []).path
    for _ in range(2 * ROUNDS + 1):
        with top(rig, empty) as screen:
            texts = "Workloads · 110", "Nothing is recorded"
            frames["empty"].append(screen.cost_ms(b"", *texts, since_s=0))
            pages["empty"].append(screen.cost_ms(b"3", "History · 0", "Nothing is recorded"))
        with top(rig, million) as screen:
            texts = "Workloads · 110", "Succeeded"
            frames["a million"].append(screen.cost_ms(b"", *texts, since_s=0))
            pages["first of a million"].append(screen.cost_ms(b"3", "History · 100+"))
            for rows in (200, 300, 400):
                pages["later ones"].append(screen.cost_ms(END, f"History · {rows}+"))
    for samples in (frames, pages):
        samples.show()
    assert max(samples.ratio(setup) for samples in (frames, pages) for setup in samples) <= 2


def test_the_open_dashboard_uses_under_five_percent_of_a_core(rig, million):
    use = Samples("The open dashboard", "% of a core")
    with top(rig, million) as screen:
        screen.cost_ms(b"", "Workloads · 110")
        for name, keys, text in (
            ("Now", b"", ""),
            ("History", b"3", "History · 100+"),
            ("Timeline, 15 min", b"2", "15m up to now"),
            ("Timeline, a day", b"---", "1d up to now · the 150 most"),
            ("Timeline, 4 weeks", b"--", "28d up to now"),
        ):
            screen.cost_ms(keys, text)
            use[name].append(screen.percent_of_a_core(WATCH_S))
    with top(rig, rig.history.path) as screen:
        screen.cost_ms(b"", "Workloads · 110")
        screen.cost_ms(b"2", "Priority episodes")
        use["Timeline, 60 live"].append(screen.percent_of_a_core(WATCH_S))
    use.show()
    assert max(map(use.median, use)) < 5
