"""The swap from the second release's plain file to a forced uninstall, in order on one box."""

import pytest

from tests.lab.harness import holds, image, pods, wait_for
from tests.lab.harness.lab import PLAIN_FILE, PODS_SWAP_LIMIT
from tests.lab.harness.service import LAUNCHER, SECOND_RELEASE, export
from tests.lab.harness.settings import RUN
from tests.lab.k3s_standin import Box
from tests.lab.scenarios import PAUSE, REACTION_S, filling
from tests.lab.secrets_on_disk import HELD_MIB, Holder

OLD = "/opt/lab/old"
FILE_MIB = 1024


@pytest.fixture(scope="module")
def box(any_lab, tmp_path_factory):
    box, lab = Box(any_lab).with_package(), any_lab
    packages = tmp_path_factory.mktemp("packages")
    source = export(SECOND_RELEASE, tmp_path_factory.mktemp("old"))
    (source / "systemd").rename((source / "k3sprio").rename(packages / "k3sprio") / "systemd")
    image.byte_compile(RUN / "debian", packages)
    lab.put_tree(packages, OLD)
    launcher = LAUNCHER.replace("import sys\n", f"import sys; sys.path.insert(0, '{OLD}')\n")
    lab.put(f"{OLD}/bin/k3sprio", launcher, 0o755)
    box.report(f"install --yes --swap file:{FILE_MIB}Mi", program=f"{OLD}/bin/k3sprio")

    ns = lab.namespace()
    box.holder = Holder(lab, ns)
    over = pods.worker(mib=90, limits={"memory": "48Mi"})
    box.over = ns.submit(pods.pod("over", over, annotations={"k3sprio.io/swap": "400Mi"}))
    box.large = ns.submit(pods.batch("large", pods.worker(mib=650), annotations=PAUSE))
    for pod in (box.over, box.large):
        pod.wait_loaded()
    box.urgent = ns.submit(filling(1150)).wait_loaded(240)
    return box


def test_an_upgrade_moves_pods_that_do_not_fit_in_ram_and_wipes_the_plain_file(box):
    lab, everyone = box.lab, (box.holder.pod, box.over, box.large, box.urgent)
    assert box.holder.push_out() >= HELD_MIB
    assert box.holder.is_on_disk(in_a_row=4)
    assert box.large.swap_mib() > 100
    identities = [pod.identity() for pod in everyone]

    report = box.report("install --yes", timeout_s=600)

    assert (report["swap"]["encrypted"], report["warnings"]) == (True, [])
    assert sum(box.swaps().values()) == FILE_MIB
    assert lab.run("dmsetup ls --target crypt | cut -f1 | sort").split() == [
        f"k3sprio-swap{part}" for part in ("", ".2", ".3", ".4")
    ]
    assert [pod.identity() for pod in everyone] == identities
    assert lab.oom_kills() == 0
    assert box.holder.push_out() >= HELD_MIB
    assert not box.holder.is_on_disk()
    box.over.finish()


def test_the_swap_gives_way_before_the_kubelet_evicts_and_comes_back(box):
    lab = box.lab

    def fill_until(free_percent, name):
        size = f"$(($(stat -f -c '(%a - %b * {free_percent} / 100) * %S' /)))"
        lab.run(f"fallocate -l {size} /filler-{name}")

    def has_disk_pressure():
        conditions = {each["type"]: each["status"] for each in lab.node()["status"]["conditions"]}
        return conditions["DiskPressure"] == "True"

    fill_until(7, "first")
    wait_for(lambda: sum(box.swaps().values()) < FILE_MIB, REACTION_S, "swap to go", poll_s=1)
    lab.run("fallocate -l 400M /filler-second")  # with all the swap there, under 5% would be left
    holds(lambda: not has_disk_pressure(), 15, "the kubelet sees room", poll_s=1)
    lab.run("rm /filler-*")

    wait_for(lambda: sum(box.swaps().values()) == FILE_MIB, REACTION_S, "its return", poll_s=1)
    assert [pod.restarts() for pod in (box.large, box.urgent)] == [0, 0]


def test_a_forced_uninstall_kills_what_does_not_fit_and_nothing_goes_to_plain_swap(box):
    lab, identities = box.lab, [pod.identity() for pod in (box.urgent, box.holder.pod)]
    lab.run(f"fallocate -l 512M {PLAIN_FILE} && mkswap {PLAIN_FILE} && swapon {PLAIN_FILE}")
    wait_for(lambda: lab.run(f"cat {PODS_SWAP_LIMIT}") != "max", REACTION_S, "the limit")

    done = box.k3sprio("uninstall --yes --force", timeout_s=600)

    assert done.returncode == 0
    assert f"kill the pod {box.large.key}" in done.stderr
    assert list(box.swaps()) == [PLAIN_FILE]
    assert not lab.run("losetup; systemctl list-units --no-legend 'k3sprio*'")
    assert not lab.run("grep -rl --include=cgroup.freeze 1 /sys/fs/cgroup/kubepods.slice || :")
    box.large.delete()
    assert [pod.identity() for pod in (box.urgent, box.holder.pod)] == identities
    assert lab.run(f"cat {PODS_SWAP_LIMIT}") == "max"
    assert box.holder.push_out() == 0
    assert not box.holder.is_on_disk(in_a_row=4)  # as on stock, the kubelet may swap again
    box.urgent.finish()
