"""Which memory is asked for. That the kernel then reads it is shown in the lab."""

from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from k3sprio.host.memory import prefetcher
from k3sprio.host.memory.prefetcher import Prefetcher, swapped_mappings
from k3sprio.model.quantities import MIB
from tests.fast.host.trees import fill, make

SMAPS = b"""\
00400000-00401000 r-xp 00000000 fe:00 12 /odd \xff name: Swap: 4 kB
Swap:                  0 kB
VmFlags:
7f0000000000-7f0000a00000 rw-p 00000000 00:00 0
Swap:               2048 kB
SwapPss:            2048 kB
VmFlags: rd wr
"""


def test_only_mappings_with_something_in_swap_are_listed(tmp_path):
    (tmp_path / "smaps").write_bytes(SMAPS)
    assert list(swapped_mappings(str(tmp_path / "smaps"))) == [range(0x7F << 40, 0x7F0000A00000)]


@pytest.fixture
def rig(root, monkeypatch):
    """`first` has 10 MiB in swap. `last` has a byte, which shows that `first` is dealt with."""
    rig = SimpleNamespace(sizes=[], fetcher=Prefetcher(), on_step=lambda: None)
    rig.first, rig.last = make(root / "first"), make(root / "last")
    fill(rig.first.path, {"cgroup.procs": 1})
    fill(rig.last.path, {"cgroup.procs": 2})
    mappings = {"/proc/1/smaps": [range(10 * MIB)], "/proc/2/smaps": [range(1)]}

    def will_need(_pidfd, _address, size_bytes):
        rig.sizes.append(size_bytes)
        rig.on_step()

    calls = SimpleNamespace(process=nullcontext, will_need=will_need)
    monkeypatch.setattr(prefetcher, "syscalls", calls)
    monkeypatch.setattr(prefetcher, "swapped_mappings", mappings.get)
    return rig


def test_a_container_is_gone_through_once_in_small_steps(rig, eventually):
    rig.fetcher.want([rig.first])
    eventually(lambda: len(rig.sizes) == 3)
    rig.fetcher.want([rig.first, rig.last])
    eventually(lambda: 1 in rig.sizes)
    assert rig.sizes == [4 * MIB, 4 * MIB, 2 * MIB, 1]


@pytest.mark.parametrize("why", ["unwanted", "at its limit", "refused"])
def test_it_stops_early(rig, eventually, why):
    def after_the_first_step():
        rig.on_step = lambda: None
        rig.fetcher.want([rig.last] if why == "unwanted" else [rig.first, rig.last])
        if why == "at its limit":
            fill(rig.first.path, {"memory.max": 100, "memory.current": 90})
        if why == "refused":
            raise OSError

    rig.on_step = after_the_first_step
    rig.fetcher.want([rig.first])
    eventually(lambda: 1 in rig.sizes)
    assert rig.sizes == [4 * MIB, 1]
