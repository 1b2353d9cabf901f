"""install.sh from an offline bundle, on a plain kubelet and a Python without python3-venv."""

import subprocess

import pytest

from tests.lab.harness.settings import GUEST_PYTHON_VERSION, REPO
from tests.lab.k3s_standin import Box

BUNDLE = f"k3sprio-x86_64-python{GUEST_PYTHON_VERSION}"
# Byte-compiling every library would take the emulator many minutes.
SCRIPT = f"PIP_COMPILE=no /root/{BUNDLE}/install.sh"


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bundle")
    command = [REPO / "install.sh", "--bundle", "x86_64", GUEST_PYTHON_VERSION]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    subprocess.run(["tar", "-xzf", f"{BUNDLE}.tar.gz"], cwd=folder, check=True)
    return folder / BUNDLE


def test_install_twice_and_uninstall(bundle, any_lab):
    box, lab = Box(any_lab), any_lab
    lab.put_tree(bundle, f"/root/{BUNDLE}")
    lab.run("rm -r /usr/lib/python3*/ensurepip /usr/share/python-wheels")
    lab.run("sed -i /failSwapOn/d /etc/kubelet.yaml")
    as_found = box.files()

    assert box.report("--yes --swap zram", program=SCRIPT, timeout_s=900)["changed"]
    assert lab.run("readlink /usr/local/bin/k3sprio").startswith("/opt/k3sprio/env-")
    assert not box.report("--yes", program=SCRIPT)["changed"]

    config = box.wait_for_kubelet()
    assert (config["failSwapOn"], config["memorySwap"]) == (False, {"swapBehavior": "NoSwap"})
    assert [name.rstrip("0123456789") for name in box.swaps()] == ["/dev/zram"]
    lab.service.wait_for_webhook()

    box.report("uninstall --yes", program="k3sprio")
    assert box.files() == as_found
    assert box.swaps() == {}
    assert box.wait_for_kubelet()["failSwapOn"]
