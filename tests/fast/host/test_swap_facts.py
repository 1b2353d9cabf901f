"""Swap that is there and cannot be used, and memory that cannot go to it."""

import pytest

from k3sprio.host.memory import swap
from k3sprio.host.meters import NodeMeter, Rates, measure_workload
from k3sprio.host.procfs import PAGE_BYTES
from k3sprio.model.quantities import MIB
from tests.fast.host.trees import PROC, fill, make


@pytest.mark.parametrize(
    ("files", "takes_swappiness", "why"),
    [
        ({"meminfo": "SwapTotal: 1048576 kB", "sys/vm/swappiness": 60}, False, ""),
        ({"meminfo": "SwapTotal: 1024 kB"}, True, "swapoff is running"),
        ({"sys/vm/swappiness": 0}, False, "vm.swappiness is 0"),
        ({"sys/vm/swappiness": 0}, True, ""),
    ],
)
def test_swap_that_pods_cannot_be_moved_to(tmp_path, monkeypatch, files, takes_swappiness, why):
    monkeypatch.setattr(swap, "reclaim_takes_swappiness", lambda: takes_swappiness)
    fill(tmp_path / "proc", PROC | files)
    unusable = swap.read_swap(str(tmp_path / "proc")).unusable
    assert (unusable[: len(why)], bool(unusable)) == (why, bool(why))


def test_zswap_traffic_counts_as_swapping_but_not_as_wear(tmp_path):
    meter = NodeMeter(str(tmp_path), [str(tmp_path), "/nonexistent"])
    for now_s, pages in ((1, 0), (2, 100)):
        fill(tmp_path, PROC | {"vmstat": f"pswpin 0\npswpout 0\nzswpin {pages}\nzswpout {pages}"})
        node = meter.measure(now_s)
    assert node.swap.in_bytes_per_s == node.swap.out_bytes_per_s == 100 * PAGE_BYTES
    assert node.swap.written_bytes == 0
    assert node.disk_available_percent is not None


def test_a_pods_locked_and_compressed_pages_and_its_oom_kills(root):
    stat = f"zswapped {90 * MIB}\nzswap {30 * MIB}\nunevictable {50 * MIB}"
    files = {"memory.current": 100 * MIB, "memory.stat": stat, "memory.events": "oom 3\noom_kill 2"}
    fill(make(cgroup := root / "pod").path, files)
    usage = measure_workload(cgroup, Rates(), 1, stalls=False)
    assert (usage.swappable_bytes, usage.zswap_bytes, usage.oom_kills) == (20 * MIB, 30 * MIB, 2)


def test_copies_do_not_count_as_swap_in_use(tmp_path):
    fill(tmp_path, PROC | {"meminfo": "SwapCached: 768 kB"})
    found = swap.read_swap(str(tmp_path))
    assert (found.used_bytes, found.cached_bytes) == (256 * 1024, 768 * 1024)


@pytest.mark.parametrize(("zswap", "is_unusable"), [("Y", True), ("N", False)])
def test_zswap_without_writeback_above_the_pods_bars_swap(tmp_path, zswap, is_unusable):
    fill(tmp_path / "proc", PROC)
    files = {"module/zswap/parameters/enabled": zswap}
    fill(tmp_path / "sys", files | {"fs/cgroup/kubepods.slice/memory.zswap.writeback": 0})
    unusable = swap.read_swap(str(tmp_path / "proc")).unusable
    assert ("is 0 in the cgroup /kubepods.slice" in unusable) is is_unusable
