"""Batch and priority pods behind a modem of 8 Mbit/s that holds 400 ms of packets."""

import time

import pytest

from tests.bench.pairing import OURS, STOCK, Figure, alternate
from tests.lab.harness import modem, pods
from tests.lab.harness.modem import DEVICE, LAN, RATES, SERVER

NO_SETTING, RATES_GIVEN, BESIDE_IDLE = "no setting", "rates given", "no setting, idle priority pod"
FILL_S = 4
# What lies beyond the modem, where batch uploads to, and for how many seconds.
LINKS = {
    "a thin link": (modem.THIN, SERVER, 3),
    "the LAN": (modem.THIN, LAN, 2),
    "a path of 200 ms": ("delay 200ms", SERVER, 12),
    "a path with 0.3% loss": ("delay 30ms loss 0.3%", SERVER, 6),
    "a path with 15 ms of jitter": ("delay 40ms 15ms rate 1gbit", SERVER, 4),
}
LAN_LIMIT = f"dev {DEVICE} root tbf rate 100mbit burst 100k latency 10ms"  # or the CPU would be it


@pytest.fixture(scope="module")
def site(lab):
    with modem.site():
        ns = lab.namespace()
        yield ns.start(modem.idle_pod("backup", "batch")), ns.start(modem.idle_pod("camera"))
        ns.delete()


def arms(lab, camera, ours):
    """`ours` gives each of k3sprio's arms its config, and the camera's role."""
    for window in alternate(lab, (STOCK, OURS)):
        if window == STOCK:
            yield STOCK
            continue
        for arm, (config, role) in ours.items():
            lab.api.patch(camera.path, {"metadata": {"labels": {pods.ROLE: role}}})
            modem.reconfigure(config)
            modem.wait_for_status(device=config and DEVICE, yielding=role == "priority")
            yield arm


def test_priority_work_beside_batch_transfers(lab, site):
    backup, camera = site
    share = Figure("A priority upload's share of the link", "of it")
    trips = {
        options: Figure(f"A priority request beside a batch {way}", "times the idle link's")
        for way, options in (("upload", "-P4"), ("download", "-P4 -R"))
    }
    ours = {NO_SETTING: (None, "priority"), RATES_GIVEN: (RATES, "priority")}
    whole_mbit, idle_ms = modem.mbit(camera, 4), modem.round_trip_ms(camera, 15)
    print(f"\nThe idle link: {whole_mbit:.2f} Mbit/s, {idle_ms:.1f} ms")
    for arm in arms(lab, camera, ours):
        for options, figure in trips.items():
            with modem.transfer(backup, options):
                time.sleep(FILL_S)
                figure.add(arm, modem.round_trip_ms(camera, 11) / idle_ms)
                if "-R" not in options:
                    share.add(arm, modem.mbit(camera, 5, omit_s=3) / whole_mbit)
    upload, download = trips.values()
    for figure in (share, upload, download):
        figure.report(STOCK)
    for arm in ours:
        share.report(arm, at_least=0.9)
    upload.report(NO_SETTING, at_most=3)
    upload.report(RATES_GIVEN, at_most=1.2)
    download.report(NO_SETTING)
    download.report(RATES_GIVEN, at_most=1.5)


def test_batch_alone(lab, site):
    backup, camera = site
    found = {link: Figure(f"A batch upload on {link}", "Mbit/s") for link in LINKS}
    ours = {
        NO_SETTING: (None, "normal"),
        BESIDE_IDLE: (None, "priority"),
        RATES_GIVEN: (RATES, "normal"),
    }
    lab.run(f"tc qdisc add {LAN_LIMIT}")
    lab.run(f"nsenter -t {backup.pid()} -n sysctl net.ipv4.tcp_no_metrics_save=1")
    for arm in arms(lab, camera, ours):
        for link, (netem, address, seconds) in LINKS.items():
            modem.set_path(netem)
            found[link].add(arm, modem.mbit(backup, seconds, address=address, omit_s=1))
    for figure in found.values():
        for arm in ours:
            figure.compare(STOCK, arm, at_least=0.9)
