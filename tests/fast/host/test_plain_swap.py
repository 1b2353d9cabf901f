"""Keeping pods out of swap that is not encrypted."""

from unittest.mock import Mock

import pytest

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.memory.grants import Grants
from k3sprio.host.memory.swap import pods_limit_bytes, read_swap
from k3sprio.model.quantities import KIB, MIB
from tests.fast.host.trees import fill

PODS = "sys/fs/cgroup/kubepods.slice"
NODE = {
    "sys/class/block/dm-0/dm/uuid": "CRYPT-PLAIN-k3sprio-swap",
    "sys/class/block/zram0/backing_dev": "none",
    "sys/class/block/zram1/backing_dev": "/dev/sda3",
    f"{PODS}/memory.swap.max": "max",
    "run/k3sprio/control.sock": "",
}
OURS, PLAIN = ("/dev/dm-0", 1024, 0, 0), ("/dev/sda2", 512, 100, -2)


@pytest.fixture
def node(tmp_path):
    def make(*areas, files=None):
        rows = (f"{path} x {mib * KIB} {used * KIB} {first}" for path, mib, used, first in areas)
        fill(tmp_path, NODE | {"proc/swaps": "\n".join(rows)} | (files or {}))
        return Cgroup(f"{tmp_path}/sys/fs/cgroup")

    return make


@pytest.mark.parametrize(
    ("areas", "files", "limit_mib", "size_mib", "why"),
    [
        ([OURS], {}, None, 1024, ""),
        ([OURS, ("/dev/zram0", 64, 0, 100)], {}, None, 1088, ""),
        ([OURS, PLAIN], {}, 768, 768, ""),
        ([("/dm-0", 1024, 0, 0), PLAIN], {}, 768, 768, ""),
        (
            [("/dev/dm-0", 1024, 196, 0), PLAIN],
            {f"{PODS}/memory.swap.current": 100 * MIB},
            672,
            768,
            "",
        ),
        ([OURS, PLAIN], {"proc/meminfo": f"SwapTotal: {512 * KIB} kB"}, 0, 1536, "not encrypted"),
        ([OURS, PLAIN], {"proc/meminfo": f"SwapTotal: {1024 * KIB} kB"}, 768, 768, "swapoff"),
        ([OURS, ("/dev/sda2", 512, 0, 0)], {}, 0, 1536, "lower its priority"),
        ([OURS, ("/dev/zram1", 64, 0, 100)], {}, 0, 1088, "/dev/zram1 is not encrypted"),
        ([PLAIN], {}, 0, 512, "--no-encrypt-swap"),
        ([PLAIN], {"etc/k3sprio/allow-plain-swap": ""}, None, 512, ""),
        ([], {"run/k3sprio-swap/failure": "it broke"}, None, 0, "it broke, so pods get no"),
        ([OURS], {f"{PODS}/memory.swap.max": 100 * MIB}, None, 100, ""),
    ],
)
def test_what_pods_may_use(node, tmp_path, areas, files, limit_mib, size_mib, why):
    assert pods_limit_bytes(node(*areas, files=files)) == (limit_mib and limit_mib * MIB)
    swap = read_swap(f"{tmp_path}/proc")
    assert swap.total_bytes == size_mib * MIB
    assert (why in swap.unusable, bool(swap.unusable)) == (True, bool(why))


@pytest.mark.parametrize("own", ["max", str(900 * MIB)])
def test_the_limit_is_held_and_a_later_run_gives_the_operators_back(
    node, tmp_path, eventually, own
):
    root, systemd = node(OURS, PLAIN, files={f"{PODS}/memory.swap.max": own}), Mock()
    top, first = root / "kubepods.slice", Grants(systemd, root)
    first.want({})
    eventually(lambda: systemd.persist.called)
    systemd.persist.assert_called_with("kubepods.slice", "MemorySwapMax", str(768 * MIB))
    top.write("memory.swap.max", "max")  # as systemd might
    eventually(lambda: top.read_int("memory.swap.max") == 768 * MIB)

    fill(tmp_path, {"etc/k3sprio/allow-plain-swap": ""})
    first._worker.stop()
    Grants(systemd, root).want({})
    eventually(lambda: top.read("memory.swap.max") == own)
