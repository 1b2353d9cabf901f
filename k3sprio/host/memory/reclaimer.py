"""Pushing memory to swap. The kernel does the work in the writer's time, so this has a worker."""

import time
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from k3sprio.host import syscalls
from k3sprio.host.cgroup.tree import Cgroup, number_after
from k3sprio.host.cgroup.writer import reclaim, reclaim_through_memory_high
from k3sprio.host.memory.smaps import in_steps, read_smaps
from k3sprio.model.quantities import MIB
from k3sprio.runtime.precedence import set_niceness
from k3sprio.runtime.worker import Worker

_STEP_BYTES = 16 * MIB  # small, so that a change of plan takes effect soon
_NICENESS = 10
_WRITEBACK_POLL_S, _WRITEBACK_POLLS = 0.02, 100
_CLEAN_PER_DIRTY = 8  # in a mapping that counts as copied
_TIMED_STEPS, _LEAST_TIMED_BYTES = 64, 128 * MIB  # the first steps may only fill zswap


def give_way_to_other_threads() -> None:
    """Moving memory takes a whole CPU, and the loop must not wait for it."""
    set_niceness(_NICENESS)


class Reclaimer:
    def __init__(self, *, has_memory_reclaim: bool, takes_swappiness: bool = False) -> None:
        self._has_memory_reclaim, self._takes_swappiness = has_memory_reclaim, takes_swappiness
        self.bytes_per_s: int | None = None  # of RAM freed by writing, over the latest steps
        self._timed: deque[tuple[int, float]] = deque(maxlen=_TIMED_STEPS)
        self._paused: Collection[Cgroup] = ()
        self._goals: dict[Cgroup, int] = {}
        self._worker = Worker("reclaimer", self._run, essential=True)
        self._worker.start()

    def want(self, goals_bytes: Mapping[Cgroup, int], paused: Collection[Cgroup] = ()) -> None:
        """Replaces whatever is left of the last goals. What is paused has no pages in use."""
        self._paused = paused
        self._goals = dict(goals_bytes)  # from here on, only the worker changes this copy
        if goals_bytes:
            self._worker.wake()

    def _run(self, worker: Worker) -> None:
        give_way_to_other_threads()
        while worker.wait():
            self._reach_goals()

    def _reach_goals(self) -> None:
        drops: dict[Cgroup, Iterator[int]] = {}
        while goals := self._goals:
            cgroup, left_bytes = next(iter(goals.items()))
            freed_bytes = 0
            if cgroup in self._paused:
                freed_bytes = next(drops.setdefault(cgroup, drop_copies(cgroup)), 0)
            freed_bytes = freed_bytes or self._write_out(cgroup, min(left_bytes, _STEP_BYTES))
            if 0 < freed_bytes < left_bytes:
                goals[cgroup] = left_bytes - freed_bytes
            else:
                del goals[cgroup]

    def _write_out(self, cgroup: Cgroup, size_bytes: int) -> int:
        began_s, slots_bytes = time.monotonic(), _slots_bytes(cgroup)
        freed_bytes = self._step(cgroup, size_bytes)
        # Behind dm-crypt the kernel gives up while its writes are under way. The next try frees
        # those pages.
        before_bytes = slots_bytes
        for _ in range(_WRITEBACK_POLLS):
            if freed_bytes > 0 or not (cgroup in self._goals and _is_writing(cgroup, before_bytes)):
                break
            before_bytes = _slots_bytes(cgroup)
            time.sleep(_WRITEBACK_POLL_S)
            freed_bytes = self._step(cgroup, size_bytes)
        took_s = time.monotonic() - began_s
        if 0 < freed_bytes <= 2 * (_slots_bytes(cgroup) - slots_bytes):  # not just copies
            self._note_speed(freed_bytes, took_s)
        return freed_bytes

    def _note_speed(self, freed_bytes: int, took_s: float) -> None:
        self._timed.append((freed_bytes, took_s))
        if (timed_bytes := sum(size for size, _ in self._timed)) >= _LEAST_TIMED_BYTES:
            self.bytes_per_s = int(timed_bytes / sum(seconds for _, seconds in self._timed))

    def _step(self, cgroup: Cgroup, size_bytes: int) -> int:
        before_bytes = cgroup.read_int("memory.current") or 0
        if self._has_memory_reclaim:
            reclaim(cgroup, size_bytes, anon_first=self._takes_swappiness)
        elif before_bytes > size_bytes:
            reclaim_through_memory_high(cgroup, before_bytes - size_bytes)
        return before_bytes - (cgroup.read_int("memory.current") or before_bytes)


def drop_copies(cgroup: Cgroup) -> Iterator[int]:
    """Frees the mappings that have a copy in swap, a step at a time, and yields what each frees.

    memory.reclaim would first find out which pages are in use, and mix writes in with the drops.
    """
    has_copies = number_after("swapcached ", cgroup.read("memory.stat")) >= _STEP_BYTES
    for pid in cgroup.pids() if has_copies else ():
        # It has exited, or the kernel is too old.
        with suppress(OSError), syscalls.process(pid) as pidfd:
            for addresses in _copied_mappings(pid):
                for address, size_bytes in in_steps(addresses, _STEP_BYTES):
                    before_bytes = cgroup.read_int("memory.current") or 0
                    syscalls.page_out(pidfd, address, size_bytes)
                    freed_bytes = before_bytes - (cgroup.read_int("memory.current") or before_bytes)
                    yield max(1, freed_bytes)  # 0 would say that there is no more


def _copied_mappings(pid: int) -> Iterator[range]:
    for mapping in read_smaps(f"/proc/{pid}/smaps"):
        is_copied = mapping.clean_bytes >= _CLEAN_PER_DIRTY * mapping.dirty_bytes
        if is_copied and mapping.is_worth_paging_out(mapping.clean_bytes):
            yield mapping.addresses


def _is_writing(cgroup: Cgroup, earlier_slots_bytes: int) -> bool:
    """Whether pages have got slots since then, or are still on their way to the disk."""
    writeback_bytes = number_after("file_writeback ", cgroup.read("memory.stat"))
    return writeback_bytes > 0 or _slots_bytes(cgroup) > earlier_slots_bytes


def _slots_bytes(cgroup: Cgroup) -> int:
    return cgroup.read_int("memory.swap.current") or 0
