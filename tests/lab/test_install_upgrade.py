"""Upgrades from each release, with paused and queued work.

The tests that take `box` run in order, on one box that began with the first release.
"""

import json

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.service import CONFIG, FIRST_RELEASE, SECOND_RELEASE
from tests.lab.k3s_standin import NO_COMPILE, Box
from tests.lab.k3s_standin.bundles import make_bundle
from tests.lab.scenarios import LEDGER, PAUSE, large_priority, wait_paused, wait_throttled

RECORD = "/var/lib/k3sprio/install.json"
SETTINGS = "# mine\r\nrules:\r\n  - {name: mine, match: {labels: {team: ml}}, role: batch}\r\n"


def stored_on(pod):
    found = pod.get()
    return found["metadata"]["annotations"][LEDGER], found["spec"]["containers"]


@pytest.fixture(scope="session")  # so that they are made before the lab is taken
def bundles(tmp_path_factory):
    commits = FIRST_RELEASE, SECOND_RELEASE, None
    return {commit: make_bundle(tmp_path_factory.mktemp("bundle"), commit) for commit in commits}


def with_installers(box, old, new):
    box.old = f"{NO_COMPILE} {box.with_bundle(old, '/root/old')}"
    box.new = f"{NO_COMPILE} {box.with_bundle(new, '/root/new')}"
    return box


def upgrade(box, batch, queued):
    """Checks that all that was stored is kept, and returns the installer's report."""
    lab = box.lab
    holds(queued.is_gated, 5, f"{queued} is queued")
    stored = [stored_on(pod) for pod in (batch, queued)]
    assert batch.get()["spec"]["containers"][0]["resources"]["requests"]["cpu"] != "1"
    originals = json.loads(lab.run(f"cat {RECORD}"))["originals"]
    history = box.report("history", program="k3sprio")["entries"]
    assert any(entry.get("name") == batch.name for entry in history), history
    old_environment, k3s = lab.run("ls /opt/k3sprio"), box.runs_of("k3s")

    report = box.report("--yes", program=box.new, timeout_s=900)

    assert (report["changed"], report["warnings"], report["swap"]["encrypted"]) == (True, [], True)
    (environment,) = lab.run("ls /opt/k3sprio").split()
    assert environment != old_environment
    assert environment in lab.run(f"cat /proc/{lab.service.pid()}/cmdline")
    assert box.runs_of("k3s") == k3s
    kept = box.report("history", program="k3sprio")["entries"]
    assert len(kept) >= len(history)
    assert all(old.items() <= new.items() for old, new in zip(history, kept, strict=False))
    assert lab.attempt(f"cat {CONFIG}").stdout == SETTINGS
    assert originals.items() <= json.loads(lab.run(f"cat {RECORD}"))["originals"].items()
    assert [stored_on(pod) for pod in (batch, queued)] == stored
    for pod in (batch, queued):
        assert lab.service.explain(pod)["ledger"]["cpu_millis"] == 1000
    return report


def batch_by_the_config(**more):
    requests = pods.resources("1", "750Mi")
    worker = pods.worker(requests=requests, livenessProbe=pods.probe("http", 10), **more)
    return pods.pod("batch", worker, labels={"team": "ml"}, annotations=PAUSE)


def queued_batch():
    return pods.batch("queued", pods.worker(requests=pods.resources("1", "1000Mi")))


def test_from_the_second_release_work_in_swap_finishes_and_all_is_put_back(bundles, any_lab):
    box = with_installers(Box(any_lab).with_k3s(), bundles[SECOND_RELEASE], bundles[None])
    lab, ns = any_lab, any_lab.namespace()
    lab.put(CONFIG, SETTINGS)
    as_found = box.files()
    box.report("--yes", program=box.old, timeout_s=900)
    lab.service.wait_for_webhook()
    batch = ns.submit(batch_by_the_config(mib=700)).wait_loaded()
    urgent = ns.submit(large_priority()).wait_loaded()
    wait_for(lambda: batch.is_frozen() and batch.swap_mib() > 100, 60, f"{batch} to be in swap")
    queued = ns.submit(queued_batch())
    identities = [pod.identity() for pod in (batch, urgent)]

    upgrade(box, batch, queued)

    wait_paused(batch)
    assert batch.swap_mib() > 100
    assert queued.is_gated()
    urgent.finish()
    batch.finish()
    queued.wait_running().finish()
    assert [pod.identity() for pod in (batch, urgent)] == identities
    assert lab.oom_kills() == 0

    assert box.report("uninstall --yes", program="k3sprio")["unrecognised"] == []

    assert box.files() == as_found
    assert box.swaps() == {}


@pytest.fixture(scope="module")
def box(bundles, any_lab):
    """/usr/local is a mount of its own, as on SUSE."""
    box = Box(any_lab)
    any_lab.run(
        "mv /usr/local /var/usr-local && mkdir /usr/local &&"
        "echo '/var/usr-local /usr/local none bind 0 0' >>/etc/fstab && mount /usr/local"
    )
    return with_installers(box.with_k3s(), bundles[FIRST_RELEASE], bundles[None])


def test_a_read_only_mount_is_refused_at_once(box):
    box.lab.run("mount -o remount,bind,ro /usr/local")
    done = box.k3sprio("--yes", program=box.new)
    box.lab.run("mount -o remount,bind,rw /usr/local")
    assert (done.returncode, "/usr/local/bin is read-only" in done.stderr) == (1, True)
    assert box.lab.attempt("ls /opt/k3sprio").returncode


def test_from_the_first_release_paused_and_queued_work_finishes(box):
    lab, ns = box.lab, box.lab.namespace()
    lab.put(CONFIG, SETTINGS)
    box.report("--yes --swap file:1Gi", program=box.old, timeout_s=900)
    batch = ns.submit(batch_by_the_config(mib=100)).wait_loaded()
    by_hand = ns.start(pods.batch("by-hand"))
    assert box.k3sprio(f"pause {by_hand.key}", program="k3sprio").returncode == 0
    urgent = ns.start(pods.priority("urgent", pods.worker(requests={"cpu": "1500m"})))
    for pod in (batch, by_hand):
        wait_paused(pod)
    queued = ns.submit(queued_batch())
    identities = [pod.identity() for pod in (batch, by_hand, urgent)]

    assert upgrade(box, batch, queued)["swap"]["file_mib"] == 1024

    wait_paused(by_hand)
    wait_throttled(batch)  # the first release left its probe to the kubelet
    urgent.finish()
    batch.finish()
    queued.wait_running().finish()
    assert by_hand.is_frozen()
    assert [pod.identity() for pod in (batch, by_hand, urgent)] == identities
    ns.end_pods()


def test_a_reboot_brings_the_service_and_the_swap(box):
    box.lab.reboot()
    wait_for(lambda: box.lab.run("systemctl status k3sprio"), 120, "the service", poll_s=1)
    assert box.lab.run("systemctl is-enabled k3sprio k3sprio-swap").split() == ["enabled"] * 2
    assert list(box.swaps().values()) == [256] * 4
    box.lab.service.wait_for_webhook()


def test_k3s_uninstalls_to_its_end_and_then_k3sprio_with_no_record(box):
    box.lab.run("k3s-uninstall.sh")
    assert box.lab.attempt("ls /usr/local/bin/k3s").returncode
    box.lab.run(f"rm {RECORD}")

    assert box.report("uninstall --yes", program="k3sprio")["unrecognised"] == []

    left = box.lab.run("find /etc /opt /usr/local -name '*k3sprio*'")
    assert (left, box.lab.run("ls /etc/k3sprio")) == ("/etc/k3sprio", "config.yaml")
    assert box.swaps() == {}
