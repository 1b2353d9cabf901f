"""Installs that go wrong, on a k3s old enough to configure its kubelet by flags alone."""

import subprocess

import pytest

from tests.lab.harness import wait_for
from tests.lab.harness.settings import Variant
from tests.lab.k3s_standin import PROGRAM, Box

UNIT = "k3s-edge"
USERS_DROP_IN = "/etc/rancher/k3s/config.yaml.d/50-gates.yaml"
ENCRYPTED = "install --yes --swap file:512Mi --encrypt-swap --swap-behavior LimitedSwap"


@pytest.fixture(scope="module")
def box(any_lab):
    box = Box(any_lab, Variant(kubernetes="1.30.3"))
    box.with_k3s(UNIT, ["--kubelet-arg", "max-pods=77"]).with_package()
    box.stock_config = box.wait_for_kubelet()
    return box


def test_a_kubelet_that_fails_on_the_new_config_is_rolled_back(box):
    # This turns NodeSwap off without naming it, and the kubelet then refuses any swapBehavior.
    box.lab.put(USERS_DROP_IN, "kubelet-arg: feature-gates=AllBeta=false\n")
    as_found = box.files()

    done = box.k3sprio("install --yes --swap-behavior LimitedSwap")

    assert done.returncode == 1
    assert "keeps failing" in done.stderr
    assert "It was rolled back" in done.stderr
    assert "swapBehavior cannot be set" in box.lab.run(f"journalctl -u {UNIT} -g swapBehavior")
    assert box.files() == as_found
    assert box.swaps() == {}
    assert box.wait_for_kubelet()["memorySwap"] == {}
    assert box.lab.attempt("ls /var/lib/k3sprio").returncode
    box.lab.run(f"rm {USERS_DROP_IN}")


def test_an_install_cut_by_a_power_failure_can_be_finished(box):
    box.as_found = box.files()
    box.lab.run("sync")
    with box.lab.spawn(f"{PROGRAM} {ENCRYPTED}", stderr=subprocess.PIPE, text=True) as running:
        # The kubelet's files are written by now, and the service's are not.
        assert any("system.slice.d" in line for line in running.stderr)
        box.lab.power_cut(wait_for_node=False)
        running.kill()
    box.wait_for_kubelet()
    assert '"unfinished": {' in box.lab.run("cat /var/lib/k3sprio/install.json")

    assert box.report("install --yes", program="k3sprio")["swap"]["encrypted"]

    config = box.wait_for_kubelet()
    assert config["maxPods"] == 77
    assert config == box.stock_config | {"memorySwap": {"swapBehavior": "LimitedSwap"}}


def test_a_reboot_brings_k3s_and_newly_keyed_swap_even_if_the_service_fails(box):
    def first_block():
        direct = "dd if=/var/lib/k3sprio-swap/swapfile iflag=direct bs=4k count=1 status=none"
        return box.lab.run(f"{direct} | od -An -v -tx1 | tr -d ' \\n'")

    before = first_block()
    box.lab.put("/etc/k3sprio/config.yaml", "rules: [")
    box.lab.reboot(wait_for_node=False)

    assert box.wait_for_kubelet()["memorySwap"] == {"swapBehavior": "LimitedSwap"}
    assert sum(box.swaps().values()) == 512
    assert "adiantum" in box.lab.run("cryptsetup status k3sprio-swap")  # the CPU has no AES
    after = first_block()
    assert b"SWAPSPACE2".hex() not in after
    assert after[-64:] != before[-64:]  # the same signature, under another key
    assert "config.yaml:" in box.lab.run("journalctl -b -u k3sprio")
    box.lab.run("rm /etc/k3sprio/config.yaml")
    wait_for(lambda: box.lab.run("systemctl is-active k3sprio"), 90, "the service", poll_s=1)


def test_k3s_can_be_uninstalled_first(box):
    box.lab.run(f"k3s-uninstall.sh {UNIT}")
    assert box.lab.attempt("ls /usr/local/bin/k3s").returncode

    box.report("uninstall --yes --purge", program="k3sprio")

    assert box.files() <= box.as_found
    assert box.swaps() == {}
    assert not box.lab.run("losetup; ls /dev/mapper /var/lib | grep k3sprio || :")
