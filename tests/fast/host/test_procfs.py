"""Reading /proc."""

from pathlib import Path

import pytest

from k3sprio.host.meters import NodeMeter
from k3sprio.host.procfs import Procfs, SwapArea
from k3sprio.model.quantities import GIB, KIB
from k3sprio.model.snapshots import Pressure
from tests.fast.host.trees import fill


def test_a_missing_file_is_told_from_an_empty_one(tmp_path):
    procfs = Procfs(str(tmp_path))
    assert procfs.swap_areas() is None
    assert procfs.memory_bytes("MemTotal") is None
    assert procfs.pressure() is None
    fill(tmp_path, {"swaps": "Filename Type Size Used Priority"})
    assert procfs.swap_areas() == []


def test_a_space_in_a_name_is_unescaped(tmp_path):
    mount = r"25 1 8:1 / /my\040disk rw shared:1 - ext4 /dev/sda1 rw"
    fill(tmp_path, {"swaps": r"/my\040disk/swap file 8 2 -2", "self/mountinfo": mount})
    procfs = Procfs(str(tmp_path))
    assert procfs.swap_areas() == [SwapArea(Path("/my disk/swap"), 8 * KIB, 2 * KIB, -2)]
    assert list(procfs.mounts()) == [(Path("/my disk"), "ext4", "/dev/sda1", "8:1", ("rw", "rw"))]


@pytest.mark.parametrize(
    ("path", "is_zram"),
    [("/dev/zram0", True), ("/zram1", True), ("/zram0 (deleted)", True), ("/zram-spill", False)],
)
def test_zram_is_told_by_its_device_name(path, is_zram):
    assert SwapArea(Path(path), 0).is_zram == is_zram


def test_pressure_is_read_by_line_and_window(tmp_path):
    fill(tmp_path, {"pressure/memory": "some avg10=1.00 avg60=2.00\nfull avg10=3.00 avg60=4.50"})
    assert Procfs(str(tmp_path)).pressure("avg60") == Pressure(0, 2, 4.5, 0)


@pytest.mark.parametrize(("arc_gib", "used_gib"), [(None, 14), (12, 3), (0.5, 14)])
def test_the_zfs_cache_above_its_minimum_is_not_in_use(tmp_path, arc_gib, used_gib):
    fill(tmp_path, {"meminfo": "MemTotal: 16777216 kB\nMemAvailable: 2097152 kB"})
    if arc_gib:
        rows = f"l2_size 4 {99 * GIB}\nc_min 4 {GIB}\nsize     4    {int(arc_gib * GIB)}"
        fill(tmp_path, {"spl/kstat/zfs/arcstats": f"9 1 0x01 3 144 1 2\nname type data\n{rows}"})
    assert NodeMeter(str(tmp_path)).measure(1).used.memory_bytes == used_gib * GIB
