"""Which pages are written, on a model of the kernel's paging. The lab shows the kernel's own."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from k3sprio.host.memory import copier
from k3sprio.host.procfs import PAGE_BYTES
from k3sprio.model.plans import CopyBudget
from k3sprio.model.quantities import GIB, MIB
from tests.fast.host.trees import fill, make

SIZE_BYTES = 160 * MIB
PAGES = range(SIZE_BYTES // PAGE_BYTES)
DAY_S = 86400


class Box:
    """One process with one mapping. Its `sleep` and `wait` stand in for the copier's thread."""

    def __init__(self, root, proc, monkeypatch):
        self.cgroup, self.proc = make(root / "pod"), proc
        fill(self.cgroup.path, {"cgroup.procs": 1, "memory.current": SIZE_BYTES})
        self.dirty, self.dropped, self.written = set(PAGES), set(), 0
        self.now_s = self.until_s = self.slept_s = 0
        self.rewrites, self.mapping = lambda: (), "rw-p 00000000 00:00 0"
        self.most_bytes, self.budget = GIB, CopyBudget(GIB, 32 * MIB)
        clock = SimpleNamespace(monotonic=lambda: self.now_s, sleep=self.sleep)
        monkeypatch.setattr(copier, "time", clock)
        monkeypatch.setattr(copier, "syscalls", self)
        monkeypatch.setattr(copier, "Worker", lambda *_, **__: self)
        self.restart()

    def restart(self):
        self.copier = copier.Copier(self.cgroup, str(self.proc), lambda _, work: nullcontext(work))

    def run(self, duration_s):
        """Returns what was written, in copies of the process's memory."""
        self.until_s, before = self.now_s + duration_s, self.written
        self.copier.want({self.cgroup: self.most_bytes}, self.budget)
        self.copier._run(self)
        return (self.written - before) / len(PAGES)

    def wait(self, timeout_s):
        self.now_s += timeout_s
        self.dirty.update(self.rewrites())
        dirty = f"Private_Dirty: {len(self.dirty) * PAGE_BYTES // 1024} kB"
        smaps = f"0-{SIZE_BYTES:x} {self.mapping}\n{dirty}\nSwap: 0 kB"
        fill(self.proc, {"1/smaps": smaps, "1/smaps_rollup": dirty, "vmstat": self._vmstat()})
        return self.now_s <= self.until_s

    def sleep(self, duration_s):
        self.slept_s += duration_s

    def start(self):
        pass

    wake = start
    process = nullcontext

    def page_out(self, _pidfd, address, size_bytes):
        pages = set(PAGES[address // PAGE_BYTES : (address + size_bytes) // PAGE_BYTES])
        self.written += len(pages & self.dirty)
        self.dropped |= pages - self.dirty
        self.dirty -= pages
        fill(self.proc, {"vmstat": self._vmstat()})

    def will_need(self, _pidfd, address, size_bytes):
        self.dropped -= set(PAGES[address // PAGE_BYTES : (address + size_bytes) // PAGE_BYTES])

    def _vmstat(self):
        return f"pswpout {self.written}"


@pytest.fixture
def box(root, tmp_path, monkeypatch):
    return Box(root, tmp_path / "proc", monkeypatch)


def test_memory_that_is_only_read_is_copied_once_after_a_minute_and_stays_in_ram(box):
    assert box.run(45) < 0.01
    assert box.run(3600) > 0.99
    assert (box.written, box.dirty, box.dropped) == (len(PAGES), set(), set())
    assert box.copier.dirty_bytes(box.cgroup) == 0
    assert box.slept_s == pytest.approx(SIZE_BYTES / box.budget.bytes_per_s)


def test_memory_that_is_written_all_the_time_is_left_alone(box):
    box.rewrites = lambda: PAGES
    assert box.run(3600) < 0.06


@pytest.mark.parametrize(
    ("rewritten", "copies"), [(PAGES[: len(PAGES) // 2], 0.5), (PAGES[::5], 1)], ids=str
)
def test_of_memory_that_is_partly_written_the_rest_is_copied_once(box, rewritten, copies):
    box.rewrites = lambda: rewritten
    assert box.run(3600) == pytest.approx(copies, abs=0.04)
    assert box.dropped == set()
    assert box.dirty == set(rewritten)


def test_a_restart_copies_only_what_has_changed(box):
    box.run(120)
    box.restart()
    box.dirty.update(PAGES[: len(PAGES) // 5])
    assert (box.run(120), box.dirty, box.dropped) == (0.2, set(), set())


def test_memory_that_is_rewritten_now_and_then_costs_about_a_copy_a_day(box):
    box.budget = CopyBudget(100 * GIB, 32 * MIB)
    box.most_bytes, box.rewrites = 100 * GIB, lambda: PAGES if box.now_s % 3600 == 0 else ()
    assert 1 < box.run(DAY_S / 4) <= 1.5


@pytest.mark.parametrize("limit", ["its own", "the node's"])
def test_it_stops_at_the_limit(box, limit):
    if limit == "its own":
        box.most_bytes = 64 * MIB
    else:
        box.budget = CopyBudget(64 * MIB, 32 * MIB)
    assert 0.25 < box.run(3600) <= 0.4


@pytest.mark.parametrize("mapping", ["rw-s 00000000 00:01 7 /dev/zero", "rw-p 00000000 fe:00 9 /a"])
def test_shared_memory_and_files_are_left_alone(box, mapping):
    box.mapping = mapping
    assert box.run(3600) == 0


def test_ranges_keep_their_edges_as_a_mapping_grows():
    small, grown = (list(copier.aligned_ranges(range(low * MIB, 40 * MIB))) for low in (20, 3))
    assert small == [range(20 * MIB, 32 * MIB), range(32 * MIB, 40 * MIB)]
    assert grown == [range(3 * MIB, 16 * MIB), range(16 * MIB, 32 * MIB), small[1]]
