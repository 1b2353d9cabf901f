"""Pods get no plain swap unless that was chosen: at an install, an upgrade and an uninstall."""

import json
from pathlib import Path

import pytest

from k3sprio.model.quantities import GIB, MIB
from tests.fast.setup.nodes import MAPPING, SWAP_FILE, SWAPS_HEAD, contents, lay_out, pod
from tests.fast.setup.test_running_node import START, in_order

ALLOWED = "/etc/k3sprio/allow-plain-swap"
RECORD = "/var/lib/k3sprio/install.json"
BLOCK, PODS = "/sys/class/block", "/sys/fs/cgroup/kubepods.slice"
PLAIN = f"{SWAPS_HEAD}/dev/sda2 partition 8388608 0 -2\n"
ON_LUKS = {
    "/proc/self/mountinfo": "25 1 254:1 / / rw - ext4 /dev/dm-1 rw\n",
    f"{BLOCK}/dm-1/slaves/dm-0": "",
    f"{BLOCK}/dm-0/dm/uuid": "CRYPT-LUKS2-abc",
}


def running(name, swap_mib, limit="max"):
    """The cgroups of a pod that k3sprio has given swap."""
    files = {"memory.swap.max": "max", "memory.swap.current": str(swap_mib * MIB)}
    own = {"memory.max": limit, "cgroup.events": "populated 1", "cgroup.procs": str(swap_mib)}
    folder = f"{PODS}/kubepods-pod{name}.slice"
    return {f"{folder}/{n}": text for n, text in (files | {"cgroup.freeze": "0"}).items()} | {
        f"{folder}/main.scope/{n}": text for n, text in (files | own).items()
    }


@pytest.fixture
def earlier_release(node):
    """A node as 5ca5777 left it, with more in its plain file than RAM can take."""

    def make(files=None, **facts):
        record = Path(__file__).with_name("install-record-1.json").read_text()
        swaps = f"{SWAPS_HEAD}{SWAP_FILE} file 4194304 3000000 0\n"
        world = node({RECORD: record, SWAP_FILE: "", "/proc/swaps": swaps} | (files or {}), **facts)
        with world.path(SWAP_FILE).open("wb") as file:
            file.truncate(MIB)
        return world

    return make


@pytest.mark.parametrize(
    ("files", "flags", "is_encrypted", "is_allowed"),
    [
        ({}, [], True, False),
        ({}, ["--no-encrypt-swap"], False, True),
        ({ALLOWED: ""}, [], False, True),
        ({ALLOWED: ""}, ["--encrypt-swap"], True, False),
        (ON_LUKS, [], False, False),
        (ON_LUKS | {f"{BLOCK}/dm-1/slaves/sdb": ""}, [], True, False),
        (ON_LUKS | {f"{BLOCK}/dm-0/dm/uuid": "CRYPT-INTEGRITY-abc"}, [], True, False),
    ],
)
def test_what_is_encrypted(node, k3sprio, files, flags, is_encrypted, is_allowed):
    world = node(files)
    assert k3sprio("install", "--yes", "--json", *flags).json["swap"]["encrypted"] == is_encrypted
    assert not k3sprio("install", "--yes", "--json").json["changed"]
    assert world.path(ALLOWED).exists() == is_allowed


def test_the_users_plain_swap_is_relied_on_only_by_choice(node, k3sprio):
    node({"/proc/swaps": PLAIN})
    assert "--no-encrypt-swap" in k3sprio("install", "--yes", "--swap", "existing").err
    assert "pods are kept out of it" in k3sprio("install", "--dry-run", "--swap", "none").out
    assert "Pods get no swap" in k3sprio("doctor").out


def test_zram_that_writes_back_to_a_disk_is_plain_swap(node, k3sprio):
    swaps = f"{SWAPS_HEAD}/dev/zram0 partition 2097152 0 100\n"
    node({"/proc/swaps": swaps, f"{BLOCK}/zram0/backing_dev": "/dev/loop0"})
    assert k3sprio("install", "--dry-run", "--json", "--swap", "zram").json["swap"]["zram_mib"]


def test_an_upgrade_has_swap_on_throughout(earlier_release, k3sprio):
    world = earlier_release()
    assert k3sprio("install", "--yes", "--json").json["swap"]["encrypted"]
    assert in_order(world.log, "start-spare", "swap remove", "swap create", "remove-spare", START)
    assert world.path("/proc/swaps").read_text() == f"{SWAPS_HEAD}{MAPPING} file 4 0 0\n"


def test_an_upgrade_with_no_room_for_that_is_refused(earlier_release, k3sprio):
    world = earlier_release(free_bytes=16 * GIB + 600 * MIB)
    assert "will not fit" in k3sprio("install", "--yes", "--swap", "file:512Mi").err
    assert world.log == []


def test_an_upgrade_that_cannot_begin_leaves_the_old_swap_on(earlier_release, k3sprio):
    world = earlier_release(failing=("start-spare",))
    assert "It was rolled back" in k3sprio("install", "--yes").err
    assert "swap remove" not in world.log
    assert not json.loads(world.path(RECORD).read_text())["installation"]["swap"]["encrypted"]


def test_a_pod_that_lives_on_plain_swap_is_not_cut_off(node, k3sprio):
    node({"/proc/swaps": PLAIN} | running("a", 100, str(64 * MIB)))
    assert "pods would lose it" in k3sprio("install", "--yes", "--swap", "none").err


def test_a_forced_uninstall_kills_the_largest_and_keeps_the_rest_out_of_plain_swap(node, k3sprio):
    limits = {f"{PODS}/memory.swap.max": "4096", "/run/k3sprio/kubepods.memory.swap.max": "max"}
    world = node({"/proc/swaps": PLAIN} | limits | running("small", 5) | running("large", 3000))
    k3sprio("install", "--yes")
    lay_out(world.root, {"/proc/swaps": f"{PLAIN}{MAPPING} partition 4194304 3000000 0\n"})
    world.pods = [pod("large")]

    assert "kill the pod work/large" in k3sprio("uninstall", "--yes", "--force").err

    assert [line for line in world.log if line.startswith("kill")] == ["kill 3000"]
    assert in_order(world.log, "podsmall.slice MemorySwapMax=0", "kill", "swap off", "infinity")
    assert world.path(f"{PODS}/kubepods-podlarge.slice/cgroup.freeze").read_text() == "0"
    assert world.path(f"{PODS}/memory.swap.max").read_text() == "max"


def test_if_swapoff_fails_the_service_takes_over_again(node, k3sprio):
    world = node(running("a", 100))
    k3sprio("install", "--yes")
    world.failing, world.log = ("off",), []
    assert "k3sprio was started again" in k3sprio("uninstall", "--yes").err
    assert (world.log[-1], "kill 100" in world.log) == (START, False)


def test_the_plain_file_of_an_image_is_wiped(image, k3sprio, tmp_path):
    root = image()
    as_found = contents(root)
    k3sprio("install", "--root", root, "--k3s-version", "1.34", "--no-encrypt-swap", "--yes")
    lay_out(root, {SWAP_FILE: bytes(4086) + b"SWAPSPACE2" + b"secret" * MIB})
    (blocks := tmp_path / "blocks").hardlink_to(root / SWAP_FILE[1:])
    assert k3sprio("uninstall", "--root", root, "--yes").code == 0
    assert (set(blocks.read_bytes()), contents(root)) == ({0}, as_found)
