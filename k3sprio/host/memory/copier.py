"""Copying batch memory to swap while it stays in RAM, so that it can later be dropped at once.

A page that is paged out to a disk stays in the swap cache, and a touch maps it again. Only what a
workload does not write again is worth copying, and no kernel interface for finding that works on
arm64 too. But paging out writes a page only if it is dirty. So each pass pages out a few pages of
each range, and counts the writes.
"""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from functools import partial

from k3sprio.host import syscalls
from k3sprio.host.cgroup.background import at_lowest_weight
from k3sprio.host.cgroup.tree import Cgroup, number_after
from k3sprio.host.memory.smaps import in_steps, read_smaps
from k3sprio.host.procfs import PAGE_BYTES, Procfs
from k3sprio.model.plans import CopyBudget
from k3sprio.model.quantities import KIB, MIB
from k3sprio.runtime.worker import Worker

_RANGE_BYTES = 16 * MIB
_SAMPLE_PAGES = 16
_SAMPLE_BYTES = _SAMPLE_PAGES * PAGE_BYTES
_STEP_BYTES = 4 * MIB  # the process cannot map memory during a step
_SHORTEST_GAP_S, _LONGEST_GAP_S = 30, 600  # between passes: half the workload's age, within these
_FIRST_COPIES, _DAY_S = 1.25, 86400  # of its memory may be written at first, and one more each day

_Runner = Callable[[Cgroup, Iterable[int]], AbstractContextManager[Iterator[int]]]


@dataclass(slots=True)
class _Progress:
    first_seen_s: float
    next_pass_s: float
    written_bytes: int = 0
    dirty_bytes: int | None = None


class Copier:
    def __init__(self, root: Cgroup, proc: str = "/proc", run: _Runner = at_lowest_weight) -> None:
        self._procfs, self._in_background = Procfs(proc), partial(run, root)
        self._progress: Mapping[Cgroup, _Progress] = {}
        self._left_bytes: dict[Cgroup, int] = {}
        self._budget, self._spent_bytes = CopyBudget(), 0
        self._worker = Worker("copier", self._run)
        self._worker.start()

    def want(self, most_bytes: Mapping[Cgroup, int], budget: CopyBudget) -> None:
        """Name every batch workload, with 0 if it is not to be copied now, or it starts afresh."""
        now_s, before = time.monotonic(), self._progress
        self._left_bytes, self._budget, self._spent_bytes = dict(most_bytes), budget, 0
        self._progress = {
            each: before.get(each) or _Progress(now_s, now_s + _SHORTEST_GAP_S)
            for each in most_bytes
        }
        if most_bytes and not before:
            self._worker.wake()

    def dirty_bytes(self, cgroup: Cgroup) -> int | None:
        """Its memory that has no copy, as last measured."""
        progress = self._progress.get(cgroup)
        return progress.dirty_bytes if progress else None

    def _run(self, worker: Worker) -> None:
        while worker.wait(_SHORTEST_GAP_S if self._progress else math.inf):
            for cgroup, progress in self._progress.items():
                if self._budget.bytes_per_s and self._is_worth_a_look(cgroup):
                    self._look(cgroup, progress)

    def _look(self, cgroup: Cgroup, progress: _Progress) -> None:
        is_due = time.monotonic() >= progress.next_pass_s and self._may_write(cgroup, progress)
        with self._in_background(self._measure_and_copy(cgroup, copies=is_due)) as sizes_bytes:
            progress.dirty_bytes = next(sizes_bytes, None)
            for written_bytes in sizes_bytes:
                self._count(cgroup, progress, written_bytes)
                if not self._may_write(cgroup, progress):
                    return
        if is_due:
            now_s = time.monotonic()
            gap_s = min(max(_SHORTEST_GAP_S, (now_s - progress.first_seen_s) / 2), _LONGEST_GAP_S)
            progress.next_pass_s = now_s + gap_s

    def _is_worth_a_look(self, cgroup: Cgroup) -> bool:
        return bool(self._left_bytes.get(cgroup) or cgroup.read_int("memory.swap.current"))

    def _measure_dirty_bytes(self, pid: int) -> int:
        """Pss_Dirty, from Linux 6.0, counts its share of shared pages too."""
        rollup = self._procfs.read(f"{pid}/smaps_rollup")
        return max(number_after(key, rollup) for key in ("Pss_Dirty:", "Private_Dirty:")) * KIB

    def _may_write(self, cgroup: Cgroup, progress: _Progress) -> bool:
        copies = _FIRST_COPIES + (time.monotonic() - progress.first_seen_s) / _DAY_S
        left_bytes = min(
            self._left_bytes.get(cgroup, 0),
            self._budget.size_bytes - self._spent_bytes,
            copies * (cgroup.read_int("memory.current") or 0) - progress.written_bytes,
        )
        return left_bytes >= _RANGE_BYTES

    def _measure_and_copy(self, cgroup: Cgroup, *, copies: bool) -> Iterator[int]:
        """Its dirty bytes, and then what is written for each range. This runs in the background."""
        yield sum(map(self._measure_dirty_bytes, cgroup.pids()))
        bytes_per_s = self._budget.bytes_per_s
        for pid in cgroup.pids() if copies and bytes_per_s else ():
            # It has exited, or the kernel is too old.
            with suppress(OSError), syscalls.process(pid) as pidfd:
                for addresses in self._dirty_ranges(pid):
                    began_s = time.monotonic()
                    yield (written_bytes := self._copy_if_unchanged(pidfd, addresses))
                    time.sleep(max(0, began_s + written_bytes / bytes_per_s - time.monotonic()))

    def _dirty_ranges(self, pid: int) -> Iterator[range]:
        for mapping in read_smaps(f"{self._procfs.path}/{pid}/smaps"):
            if mapping.is_worth_paging_out(mapping.dirty_bytes):
                yield from aligned_ranges(mapping.addresses)

    def _copy_if_unchanged(self, pidfd: int, addresses: range) -> int:
        """The first sample was made clean by the last pass, and the second only by a whole copy."""
        first, second = addresses[:_SAMPLE_BYTES], addresses[_SAMPLE_BYTES : 2 * _SAMPLE_BYTES]
        pages = changed_pages = self._page_out(pidfd, first)
        if changed_pages <= _SAMPLE_PAGES // 2:
            pages += (uncopied_pages := self._page_out(pidfd, second))
            if uncopied_pages - changed_pages >= _SAMPLE_PAGES // 2:
                pages += self._page_out(pidfd, addresses[2 * _SAMPLE_BYTES :])
        with suppress(OSError):  # those of them that were clean have been dropped
            syscalls.will_need(pidfd, addresses.start, len(first) + len(second))
        return pages * PAGE_BYTES

    def _page_out(self, pidfd: int, addresses: range) -> int:
        """How many pages the node wrote to swap meanwhile."""
        (before,) = self._procfs.vmstat("pswpout")
        with suppress(OSError):  # it is locked, or has been unmapped
            for address, size_bytes in in_steps(addresses, _STEP_BYTES):
                syscalls.page_out(pidfd, address, size_bytes)
        return self._procfs.vmstat("pswpout")[0] - before

    def _count(self, cgroup: Cgroup, progress: _Progress, written_bytes: int) -> None:
        self._spent_bytes += written_bytes
        self._left_bytes[cgroup] = self._left_bytes.get(cgroup, 0) - written_bytes
        progress.written_bytes += written_bytes
        progress.dirty_bytes = max(0, (progress.dirty_bytes or 0) - written_bytes)


def aligned_ranges(whole: range) -> Iterator[range]:
    """Cut at the same addresses in each pass, however the mapping has grown."""
    for start in range(whole.start - whole.start % _RANGE_BYTES, whole.stop, _RANGE_BYTES):
        yield range(max(start, whole.start), min(start + _RANGE_BYTES, whole.stop))
