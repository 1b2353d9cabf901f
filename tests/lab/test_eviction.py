"""The kubelet evicts a paused pod. It is warned of, gets its signal, and is put on record."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import PAUSE, ending, telling_its_end, told_end, wait_paused, warning

THRESHOLD = "s/^evictionHard: {/&memory.available: 600Mi, /"
QUICK_RECOVERY = "$a evictionPressureTransitionPeriod: 1s"


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.spoil()  # a full disk costs the node its images
    lab.run(f"sed -i -e '{THRESHOLD}' -e '{QUICK_RECOVERY}' /etc/kubelet.yaml")
    lab.run("systemctl restart kubelet")
    lab.service.start()


def wait_evicted(lab, pod):
    path = pod.cgroup_path()
    # One that ends well on SIGTERM has succeeded.
    wait_for(lambda: pod.phase() in ("Failed", "Succeeded"), 120, f"{pod} to be evicted")
    assert ending(lab, pod) == [("killed", "TerminationByKubelet")]
    assert lab.attempt(f"test -d {path}").returncode


def test_a_memory_threshold_is_warned_of_and_the_eviction_is_recorded(lab, ns):
    """With swap, k3sprio would free the memory before the kubelet did."""
    assert "memory.available" in lab.service.cli("doctor").stdout
    container = worker(mib=500, requests=resources("100m", "500Mi"))
    manifest = pods.batch("batch", container, annotations=PAUSE, terminationGracePeriodSeconds=20)
    batch = ns.submit(pods.leaving_proof(manifest, "evicted")).wait_loaded()
    urgent = ns.start(pods.priority("urgent", worker(mib=100, requests=resources("1", "200Mi"))))
    wait_paused(batch)
    identity = urgent.identity()

    lab.run("systemd-run --collect --unit=lab-hog -p MemorySwapMax=0 /opt/lab/work -m700 -p8081")

    wait_evicted(lab, batch)
    lab.run(f"systemctl stop lab-hog; test -e {pods.PROOF_FOLDER}/evicted")
    urgent.finish()
    assert urgent.identity() == identity


def test_a_full_disk_is_warned_of_and_the_eviction_is_recorded(lab, ns):
    def leave(percent):
        size, free = map(int, lab.run("df -B1 --output=size,avail / | tail -1").split())
        lab.run(f"fallocate -l {free - size * percent // 100} /filler-{percent}")

    lab.wait_ready()
    batch = ns.start(telling_its_end("batch", annotations=PAUSE))
    ns.start(pods.priority("urgent"))
    wait_paused(batch)

    leave(7)
    assert "may evict" in warning(lab, batch, "disk-space")
    leave(3)

    wait_evicted(lab, batch)
    assert told_end(lab, "batch") == ["hook", "signal"]
    lab.run("rm /filler-*")
