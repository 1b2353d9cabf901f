"""What is read of the node's disks, and of each workload's copies."""

import pytest

from k3sprio.host.disks import has_flash_card
from k3sprio.host.meters import Rates, measure_disks
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import DiskTraffic
from k3sprio.service.observer import Observer
from tests.fast.builders import batch
from tests.fast.host.trees import PROC, fill, make, place


def test_traffic_is_known_for_the_disks_in_use(root):
    cgroup, rates = make(root / "pod"), Rates()
    for now_s, n in ((1, 0), (3, 100)):
        busy = f"8:0 rbytes={n} wbytes={3 * n} rios={n // 10} wios={n // 5} dbytes=9 dios=9"
        fill(cgroup.path, {"io.stat": f"{busy}\n8:16 rbytes=5 wbytes=5 rios=1 wios=1\n7:0 "})
        traffic = measure_disks(cgroup, rates, now_s)
    assert traffic == {"8:0": DiskTraffic(200, 15)}


@pytest.mark.parametrize(
    ("name", "files", "found"),
    [
        ("mmcblk0", {}, True),
        ("sda", {"removable": 1}, True),
        ("sda", {"removable": 1, "size": 0}, False),
        ("sr0", {"removable": 1, "ro": 1}, False),
        ("nvme0n1", {}, False),
    ],
)
def test_which_disks_are_flash_cards(tmp_path, name, files, found):
    fill(tmp_path / name, {"device/name": "", "size": 99, "removable": 0, "ro": 0} | files)
    assert has_flash_card(str(tmp_path)) is found


def test_a_card_does_not_count_where_swap_is_known_to_be_on_another_disk(tmp_path):
    block, usual = tmp_path / "sys/block", {"device/name": "", "size": 99}
    fill(block / "mmcblk0", usual)
    fill(block / "sda", usual | {"sda1/partition": 1})
    layers = {"dm-0/slaves/loop0": "", "loop0/loop/backing_file": "/ssd/swap"}
    fill(tmp_path / "sys/class/block", layers)
    (tmp_path / "sys/class/block/sda1").symlink_to(block / "sda/sda1")
    fill(tmp_path, {"proc/self/mountinfo": "25 1 8:1 / /ssd rw - ext4 /dev/sda1 rw"})
    assert not has_flash_card(str(block), ["/dev/dm-0"])
    assert has_flash_card(str(block), ["/dev/dm-0", "/elsewhere"])


@pytest.mark.parametrize(("dirty_mib", "copied_mib"), [(None, 0), (0, 80), (70, 30)])
def test_a_page_that_was_written_again_is_no_copy(root, tmp_path, dirty_mib, copied_mib):
    fill(tmp_path / "proc", PROC)
    cgroup, _ = place(job := batch("job"), root)
    sizes = {"memory.current": 100 * MIB, "memory.swap.current": 80 * MIB}
    fill(cgroup.path, sizes | {"memory.stat": f"swapcached {80 * MIB}"})
    observer = Observer(root, str(tmp_path / "proc"), lambda _: dirty_mib and dirty_mib * MIB)
    assert observer.observe([job]).usage["job"].copied_bytes == copied_mib * MIB
