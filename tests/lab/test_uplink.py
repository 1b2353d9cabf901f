"""Batch work yields a thin link, whose modem holds 400 ms of packets."""

import json
import time
from contextlib import contextmanager
from datetime import datetime

import pytest

from tests.lab.harness import holds, modem, pods, wait_for
from tests.lab.harness.modem import DEVICE, GOODPUT_MBIT, LAN, RATES, SERVER, SERVER_6
from tests.lab.harness.terminal import glance

SHORT_MS, LONG_MS = 100, 200  # of a round trip, which takes 22 ms on the idle link
FLOOD = "-u -b12M -l1400"
# As kube-router enforces a NetworkPolicy: what no rule has marked is rejected.
POLICY = (
    f"FORWARD -s {modem.PODS} -p tcp ! --dport 7000 -j MARK --set-xmark 0x10000/0x10000",
    f"FORWARD -s {modem.PODS} -p tcp -m mark ! --mark 0x10000/0x10000 -j REJECT",
)


@pytest.fixture(scope="module")
def site(lab):
    """Its pods are older than the service, which adopts them."""
    with modem.site():
        ns = lab.namespace()
        backup, camera = (
            ns.submit(modem.idle_pod(*each)) for each in (("backup", "batch"), ("camera",))
        )
        backup.wait_running(), camera.wait_running()
        lab.service.start()
        yield backup, camera
        lab.service.stop()
        ns.delete()


def set_role(lab, pod, role):
    lab.api.patch(pod.path, {"metadata": {"labels": {pods.ROLE: role}}})


def wait_for_queue(pod, *, long):
    def is_so():
        took_ms = modem.round_trip_ms(pod)
        return took_ms > LONG_MS if long else took_ms < SHORT_MS

    wait_for(is_so, 30, f"the modem's queue to be {'long' if long else 'short'}")


def traces(lab):
    """All that shaping could leave behind."""
    rules = "from k3sprio.host.network import marks; print(marks.count_rules())"
    return lab.run(
        f"ls /sys/class/net | grep k3sprio; tc qdisc show dev {DEVICE};"
        f"for hook in ingress egress; do tc filter show dev {DEVICE} $hook; done;"
        f"/opt/lab/venv/bin/python -c '{rules}'"
    )


@contextmanager
def changed(lab, change, undoing):
    lab.run(change)
    try:
        yield
    finally:
        lab.attempt(undoing)


def without_module(name):
    """A change and its undoing."""
    file = "/run/modprobe.d/lab.conf"
    refuse = f"mkdir -p /run/modprobe.d; echo install {name} /bin/false >{file}"
    return f"{refuse}; modprobe -r --wait 5000 {name}", f"rm {file}"


def notices(lab, word):
    return [each for each in lab.service.status()["notices"] if word in each]


def test_an_old_upload_yields_once_there_is_priority_work(lab, site):
    backup, camera = site
    # It is to have forgotten the idle link's round trip, as one does after 300 s.
    sysctl = f"nsenter -t {backup.pid()} -n sysctl net.ipv4.tcp_min_rtt_wlen"
    lab.run(f"{sysctl}=2")
    with modem.transfer(backup):
        wait_for_queue(camera, long=True)
        holds(lambda: modem.round_trip_ms(camera) > LONG_MS, 3, "batch alone fills the queue")
        lab.run(f"{sysctl}=300")
        set_role(lab, camera, "priority")
        wait_for_queue(camera, long=False)
        assert modem.mbit(camera, 4) > 0.7 * GOODPUT_MBIT
        assert any("TCP slows down" in note for note in lab.service.explain(backup)["notes"])
        assert "k3sprio_network_yielding_workloads 1.0" in lab.service.fetch("/metrics")
    with modem.transfer(camera):  # other pods' TCP is as it was
        wait_for_queue(camera, long=True)


def test_a_new_pod_yields_from_its_start_even_on_the_hosts_network(lab, site, ns):
    backup, camera = site
    set_role(lab, camera, "priority")
    set_role(lab, backup, "normal")
    modem.wait_for_status(yielding=0)
    lab.run(
        "ip netns exec server busybox nc -ll -p 6000 -e dd of=/dev/null &>/dev/null </dev/null &"
    )
    upload = f"echo go; for n in 1 2 3 4; do nc {SERVER} 6000 </dev/zero & done; wait"
    new = ns.start(pods.batch("new", pods.worker(command=["sh", "-c", upload]), hostNetwork=True))
    assert 35 < max(modem.round_trip_ms(camera) for _ in range(5)) < SHORT_MS  # busy, not full
    began_at = datetime.fromisoformat(new.timed_logs()[:23] + "+00:00").timestamp()
    *_, last = (each for each in lab.service.history() if each["action"] == "network")
    assert "yields" in last["message"]
    assert last["at"] < began_at

    modem.reconfigure(RATES)
    assert new.key in wait_for(lambda: notices(lab, "cake cannot tell"), 30, "the notice")[0]
    assert sum("host's network" in note for note in lab.service.explain(new)["notes"]) == 1
    modem.hang_up()  # or what its sockets hold would outlast the pod
    modem.reconfigure(None)
    modem.wait_for_status(device=None)
    set_role(lab, backup, "batch")


def test_a_batch_unit_yields(lab, site):
    _, camera = site
    set_role(lab, camera, "priority")
    modem.reconfigure(None)
    upload = (
        f"systemd-run --collect --unit=lab-backup iperf3 -c {SERVER} -p {modem.serve()} -P4 -t0"
    )
    with changed(lab, upload, "systemctl stop lab-backup"):
        wait_for_queue(camera, long=True)
        modem.reconfigure({"rules": [{"match": {"unit": "lab-backup.service"}, "role": "batch"}]})
        wait_for_queue(camera, long=False)
        lab.run("systemctl is-active lab-backup")


def test_cake_puts_batch_udp_and_downloads_last_and_spares_the_lan(lab, site, tmp_path):
    backup, camera = site
    modem.reconfigure(RATES)
    modem.wait_for_status(device=DEVICE)
    for address in (SERVER, SERVER_6):
        with modem.transfer(backup, FLOOD, address):
            assert modem.mbit(camera, 3, address=address) > 0.7 * GOODPUT_MBIT, address
    with modem.transfer(backup, "-R -P4"):
        time.sleep(3)  # its first burst fills the modem
        wait_for_queue(camera, long=False)
        assert modem.mbit(camera, 4, "-R") > 0.4 * GOODPUT_MBIT  # one connection of five
    bulk, others, _ = json.loads(lab.run("tc -j -s qdisc show dev k3sprio-down"))[0]["tins"]
    assert min(bulk["sent_bytes"], others["sent_bytes"]) > 1e6
    for direction in ("", "-R"):
        assert modem.mbit(backup, 1, direction, LAN, omit_s=0) > 3 * GOODPUT_MBIT
    assert any("bulk class" in note for note in lab.service.explain(backup)["notes"])
    assert 'link_bytes_per_second{direction="up"} 1e+06' in lab.service.fetch("/metrics")
    assert f"cake shapes {DEVICE} for 8Mbit up" in lab.service.cli("status").stdout
    glance(lab, tmp_path, "Network ↑8Mbit ↓8Mbit")


def test_bandwidth_annotations_and_network_policies_still_hold(lab, site, ns):
    limits = {f"kubernetes.io/{way}-bandwidth": "2M" for way in ("ingress", "egress")}
    modem.reconfigure(RATES)
    modem.wait_for_status(device=DEVICE)
    adding, deleting = (";".join(f"iptables -{k} {rule}" for rule in POLICY) for k in "AD")
    with changed(lab, adding, deleting):
        limited = ns.start(modem.idle_pod("limited", "batch", annotations=limits))
        # The runtime allows a burst of minutes, so the limits are read and not measured.
        assert lab.run("tc qdisc").count("rate 2Mbit") == 2
        assert modem.mbit(limited, 1, omit_s=0) > 0
        client = (
            f"nsenter -t {limited.pid()} -n iperf3 -n1K -c {SERVER} -p {modem.serve(port=7000)}"
        )
        assert "refused" in lab.attempt(client).stderr
    assert lab.attempt(client).returncode == 0


def test_an_operators_ingress_qdisc_and_a_missing_module_break_nothing(lab, site):
    backup, _ = site
    ingress = f"tc qdisc %s dev {DEVICE} ingress"
    for word, change, undoing in (
        ("ingress qdisc", ingress % "add", ingress % "delete"),
        ("sch_cake", *without_module("sch_cake")),
    ):
        modem.reconfigure(None)
        modem.wait_for_status(device=None)
        with changed(lab, change, undoing):
            before = traces(lab)
            modem.reconfigure(RATES)
            (notice,) = wait_for(lambda word=word: notices(lab, word), 30, "the notice")
            assert lab.service.explain(backup)["notes"].count(notice) == 1
            assert traces(lab) == before
            assert modem.round_trip_ms(backup, 3) < SHORT_MS
    assert lab.service.cli("doctor --json").stdout.count("sch_cake") == 1
    modem.reconfigure(None)
    wait_for(lambda: not notices(lab, "sch_cake"), 30, "the notice to go")


def test_without_ctinfo_the_link_is_shaped_all_the_same(lab, site):
    backup, camera = site
    modem.reconfigure(None)
    modem.wait_for_status(device=None)
    with changed(lab, *without_module("act_ctinfo")):
        modem.reconfigure(RATES)
        wait_for(lambda: notices(lab, "act_ctinfo"), 30, "the notice")
        with modem.transfer(backup, "-R -P4"):
            time.sleep(3)
            wait_for_queue(camera, long=False)
            assert modem.mbit(camera, 4, "-R") > 0.3 * GOODPUT_MBIT  # one connection of five
    modem.reconfigure(None)
    modem.wait_for_status(device=None)


def test_release_and_a_crash_undo_it_all_and_leave_the_operators_qdiscs(lab, site):
    backup, camera = site
    set_role(lab, camera, "priority")
    stock = traces(lab)
    own = f"tc qdisc add dev {DEVICE} root handle 7: sfq; tc qdisc add dev {DEVICE} clsact;"
    own += f"tc filter add dev {DEVICE} egress prio 5 matchall action continue"
    undoing = f"tc qdisc delete dev {DEVICE} root; tc qdisc delete dev {DEVICE} clsact"
    with modem.transfer(backup):
        with changed(lab, own, undoing):
            before = traces(lab)
            modem.reconfigure(RATES)
            modem.wait_for_status(device=DEVICE, yielding=1)
            assert "sfq 7:" in traces(lab) != before
            assert lab.service.cli("release --for 20s").returncode == 0
            modem.wait_for_status(device=None, yielding=0)
            assert traces(lab) == before
        wait_for_queue(camera, long=True)
        modem.wait_for_status(device=DEVICE, yielding=1)

        lab.run("ip link set k3sprio-up down")  # which would cut the node off for good
        wait_for(lambda: lab.run("ip link show k3sprio-up up"), 30, "the repair")
        wait_for_queue(camera, long=False)

        lab.service.signal("KILL")
        lab.service.stop()
        assert traces(lab) == stock
        wait_for_queue(camera, long=True)
