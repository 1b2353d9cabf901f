"""The boot script's own decisions, in folders that stand in for the kernel's."""

import os
import subprocess

import pytest

from tests.fast.setup.nodes import lay_out
from tests.fast.setup.test_scripts import SWAP, moved


@pytest.fixture
def swap(tmp_path):
    places = {
        "=/sys/module/zswap/parameters": f"={tmp_path}/zswap",
        "=/run/k3sprio-swap": f"={tmp_path}/state",
        "/proc/swaps": f"{tmp_path}/swaps",
        "/dev/mapper": f"{tmp_path}/mapper",
    }
    lay_out(tmp_path, {"swaps": "Filename\n"})
    script = moved(SWAP, tmp_path / "swap", places)

    def run(verb, **variables):
        variables["PATH"] = os.environ["PATH"]
        return subprocess.run(["sh", script, verb], env=variables, capture_output=True, text=True)

    return run


def test_the_zswap_shrinker_is_turned_on_and_put_back(swap, tmp_path):
    lay_out(tmp_path / "zswap", {"enabled": "N", "max_pool_percent": "20", "shrinker_enabled": "N"})
    for verb, expected in (("start", "Y"), ("remove", "N")):
        assert swap(verb, ZSWAP_PERCENT="10").returncode == 0
        assert (tmp_path / "zswap/shrinker_enabled").read_text().strip() == expected


@pytest.mark.parametrize(("free_percent", "is_made"), [("0", True), ("100", False)])
def test_a_file_is_made_only_if_enough_stays_free(swap, tmp_path, free_percent, is_made):
    file = tmp_path / "folder/swapfile"
    done = swap("create", SWAP_FILE=str(file), FILE_MIB="1", FREE_PERCENT=free_percent)
    assert (file.exists(), "No room" not in done.stderr) == (is_made, is_made)


def test_a_folder_that_is_not_there_yet_is_made(swap, tmp_path):
    file = tmp_path / "new/disk/k3sprio-swap/swapfile"
    assert swap("create", SWAP_FILE=str(file), FILE_MIB="1", FREE_PERCENT="0").returncode == 0
    assert [path.stat().st_mode & 0o777 for path in (file, *file.parents[:2])] == [
        0o600,
        0o700,
        0o755,
    ]


def test_a_file_that_was_plain_swap_is_wiped_before_it_goes(swap, tmp_path):
    file = tmp_path / "k3sprio-swap/swapfile"
    lay_out(file.parent, {file.name: (bytes(4086) + b"SWAPSPACE2").ljust(3 << 20, b"s")})
    (blocks := tmp_path / "blocks").hardlink_to(file)
    assert swap("remove", SWAP_FILE=str(file)).returncode == 0
    assert (blocks.read_bytes() == bytes(3 << 20), file.parent.exists()) == (True, False)


def test_all_but_the_first_part_give_way_to_a_full_disk(swap, tmp_path):
    layout = {"SWAP_FILE": f"{tmp_path}/k3sprio-swap/swapfile", "FILE_MIB": "4"}
    swap("create", FREE_PERCENT="0", **layout)
    for low_percent, count in (("0", 4), ("100", 1)):
        assert swap("resize", LOW_PERCENT=low_percent, **layout).returncode == 0
        assert len([*tmp_path.glob("k3sprio-swap/*")]) == count
