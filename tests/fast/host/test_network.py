"""Following a plan for the network, with the kernel's part faked. The lab has the real thing."""

import errno
import os
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from k3sprio.host.cgroup.release import release_restraints
from k3sprio.host.cgroup.tree import Cgroup, possible_cgroups
from k3sprio.host.network import backoff, cake, marks, shaper
from k3sprio.host.network.routes import Uplink
from k3sprio.model.errors import K3sprioError
from k3sprio.service.network import Network
from tests.fast.builders import WAITING, batch, priority
from tests.fast.cluster.server import wait_for
from tests.fast.policy.rig import Rig

RATES = {cake.UP: 8_000_000}


@pytest.fixture
def kernel(monkeypatch):
    kernel = SimpleNamespace(uplink=Uplink(2, "eth0", frozenset()), on=None, bulk=None, tries=0)
    kernel.refusal = None

    def install(shape, addresses):
        kernel.on, kernel.bulk, kernel.tries = shape.uplink.name, addresses, kernel.tries + 1
        if kernel.refusal:
            raise kernel.refusal
        return ""

    def attach(cgroup):
        if kernel.refusal:
            raise kernel.refusal
        return os.open(cgroup.path, os.O_RDONLY)

    monkeypatch.setattr(shaper, "find_uplink", lambda: kernel.uplink)
    monkeypatch.setattr(cake, "install", install)
    monkeypatch.setattr(cake, "remove", lambda: setattr(kernel, "on", None))
    monkeypatch.setattr(cake, "inventory", lambda _: kernel.on)
    monkeypatch.setattr(marks, "mark_as_bulk", lambda found, _: setattr(kernel, "bulk", found))
    monkeypatch.setattr(backoff, "_attach", attach)
    return kernel


@pytest.fixture
def node(kernel, tmp_path):
    root, entries = Cgroup(f"{tmp_path}/cgroup"), []
    Path(root.path, "kubepods/burstable").mkdir(parents=True)
    network = Network(root, str(tmp_path), entries.extend)

    def follow(*workloads, settings=""):
        rig = Rig(*workloads, priority("camera"), settings=settings)
        network.follow(rig.plan, rig.config, released=False)

    def place(workload):
        Path(possible_cgroups(workload, root)[1].path).mkdir()
        return workload

    yield SimpleNamespace(network=network, entries=entries, follow=follow, place=place)
    network.stop()
    assert kernel.on is None


def test_shaping_follows_the_default_route(kernel):
    keeper = shaper.Shaper()
    for uplink in (kernel.uplink, None, replace(kernel.uplink, index=3, name="wwan0")):
        kernel.uplink = uplink
        keeper.want(RATES, frozenset())
        assert kernel.on == (uplink and uplink.name)
        assert ("no default route" in keeper.trouble) == (uplink is None)


def test_a_new_pod_changes_only_the_marks(kernel):
    keeper = shaper.Shaper()
    keeper.want(RATES, frozenset())
    keeper.want(RATES, frozenset({"10.42.0.7"}))
    assert (kernel.tries, kernel.bulk) == (1, {"10.42.0.7"})


def test_a_failure_leaves_nothing_and_is_tried_again_later(kernel, monkeypatch):
    keeper, kernel.refusal = shaper.Shaper(), K3sprioError("The kernel lacks ifb.")
    for _ in range(2):
        keeper.want(RATES, frozenset())
        assert (kernel.tries, kernel.on, keeper.shape) == (1, None, None)
        assert "lacks ifb" in keeper.trouble
    kernel.refusal = None
    monkeypatch.setattr(shaper, "_RETRY_S", 0)
    keeper.want(RATES, frozenset())
    assert (kernel.on, keeper.trouble) == ("eth0", "")


def test_a_cgroup_is_reached_as_it_appears_with_no_new_plan(node):
    old, new = node.place(batch("old")), batch("new", **WAITING)
    node.follow(old, new)
    wait_for(lambda: node.network.section()["yielding"] == 1)
    node.place(new)
    wait_for(lambda: node.network.section()["yielding"] == 2)
    node.follow()
    wait_for(lambda: len(node.entries) == 2)
    assert ["TCP yields" in each.message for each in node.entries] == [True, False]


def test_the_hosts_address_is_never_marked(node, kernel):
    hosted = batch("hosted", addresses=("192.168.1.2",), host_network=True)
    node.follow(hosted, batch("own", addresses=("10.42.0.7",)), settings="network: {uplink: 8M}")
    (notice,) = wait_for(lambda: node.network.notices)
    assert "default/hosted" in notice
    assert kernel.bulk == {"10.42.0.7"}


def test_a_refused_program_is_one_notice_until_yield_is_off(node, kernel):
    kernel.refusal = OSError(errno.EPERM, "Operation not permitted")
    both = node.place(batch("a")), node.place(batch("b"))
    node.follow(*both)
    (notice,) = wait_for(lambda: node.network.notices)
    assert "Operation not permitted" in notice
    assert node.network.section()["yielding"] == 0
    node.follow(*both, settings="network: {yield: false}")
    wait_for(lambda: not node.network.notices)


def test_bbr_is_named(node, tmp_path):
    (folder := tmp_path / "sys/net/ipv4").mkdir(parents=True)
    (folder / "tcp_congestion_control").write_text("bbr\n")
    node.follow(node.place(batch("backup")))
    assert "BBR" in wait_for(lambda: node.network.notices)[0]


def test_release_goes_by_the_ifb_devices(kernel, tmp_path):
    root, kernel.on = Cgroup(f"{tmp_path}/fs/cgroup"), "eth0"
    assert not release_restraints(tmp_path / "none", root).restored
    assert kernel.on
    (device := tmp_path / "class/net" / cake.DOWN).mkdir(parents=True)
    assert release_restraints(tmp_path / "none", root).restored == [str(device)]
    assert not kernel.on
