"""Batch and priority pods behind a modem of 8 Mbit/s that holds 400 ms of packets."""

import time

import pytest

from tests.bench.pairing import OURS, STOCK, Figure, alternate
from tests.lab.harness import modem, pods
from tests.lab.harness.modem import DEVICE, LAN, RATES, SERVER

NO_SETTING, RATES_GIVEN, BESIDE_IDLE = "no setting", "rates given", "no setting, idle priority pod"
VEGAS = "stock with vegas"  # of the kernel's congestion controls that were tried, it yields most
FILL_S = 4
WAYS = {"upload": "", "download": "-R"}
# What lies beyond the modem, the far end, the direction, and for how many seconds.
LINKS = {
    "upload on a thin link": (modem.THIN, SERVER, "", 3),
    "download on a thin link": (modem.THIN, SERVER, "-R", 4),
    "upload on the LAN": (modem.THIN, LAN, "", 2),
    "upload on a path of 200 ms": ("delay 200ms", SERVER, "", 10),
    "upload with 0.3% loss": ("delay 30ms loss 0.3%", SERVER, "", 6),
    "upload with 15 ms of jitter": ("delay 40ms 15ms rate 1gbit", SERVER, "", 4),
}
LAN_LIMIT = f"dev {DEVICE} root tbf rate 100mbit burst 100k latency 10ms"  # or the CPU would be it


@pytest.fixture(scope="module")
def site(lab):
    lab.run("modprobe tcp_vegas")
    with modem.site():
        ns = lab.namespace()
        yield ns.start(modem.idle_pod("backup", "batch")), ns.start(modem.idle_pod("camera"))
        ns.delete()


def arms(lab, camera, ours):
    """Yields each arm, and batch work's options for iperf3.

    `ours` gives each of k3sprio's arms its config, and the camera's role.
    """
    for window in alternate(lab, (STOCK, OURS)):
        if window == STOCK:
            yield from ((STOCK, ""), (VEGAS, "-C vegas"))
            continue
        for arm, (config, role) in ours.items():
            lab.api.patch(camera.path, {"metadata": {"labels": {pods.ROLE: role}}})
            modem.reconfigure(config)
            modem.wait_for_status(device=config and DEVICE, yielding=role == "priority")
            yield arm, ""


def test_priority_work_beside_batch_transfers(lab, site):
    backup, camera = site
    shares = {way: Figure(f"A priority {way}'s share of the link", "of it") for way in WAYS}
    trips = {way: Figure(f"A priority request beside a batch {way}", "times idle") for way in WAYS}
    ours = {NO_SETTING: (None, "priority"), RATES_GIVEN: (RATES, "priority")}
    whole_mbit, idle_ms = modem.mbit(camera, 4), modem.round_trip_ms(camera, 15)
    print(f"\nThe idle link: {whole_mbit:.2f} Mbit/s, {idle_ms:.1f} ms")
    for arm, options in arms(lab, camera, ours):
        for way, direction in WAYS.items():
            if arm == VEGAS and direction:
                continue  # the far end chooses its own
            with modem.transfer(backup, f"-P4 {direction} {options}"):
                time.sleep(FILL_S)
                trips[way].add(arm, modem.round_trip_ms(camera, 11) / idle_ms)
                shares[way].add(arm, modem.mbit(camera, 5, direction, omit_s=3) / whole_mbit)
    for figure, targets in (
        (shares["upload"], {arm: {"at_least": 0.9} for arm in ours}),
        (trips["upload"], {NO_SETTING: {"at_most": 3}, RATES_GIVEN: {"at_most": 1.2}}),
        (shares["download"], {}),
        (trips["download"], {RATES_GIVEN: {"at_most": 1.5}}),
    ):
        for arm in figure.rounds:
            figure.report(arm, **targets.get(arm, {}))


def test_batch_alone(lab, site):
    backup, camera = site
    found = {link: Figure(f"A batch {link}", "Mbit/s") for link in LINKS}
    ours = {
        NO_SETTING: (None, "normal"),
        BESIDE_IDLE: (None, "priority"),
        RATES_GIVEN: (RATES, "normal"),
    }
    lab.run(f"tc qdisc add {LAN_LIMIT}")
    lab.run(f"nsenter -t {backup.pid()} -n sysctl net.ipv4.tcp_no_metrics_save=1")
    for arm, options in arms(lab, camera, ours):
        for link, (netem, address, direction, seconds) in LINKS.items():
            if arm == VEGAS and direction:
                continue
            modem.set_path(netem)
            mbit = modem.mbit(backup, seconds, f"{direction} {options}", address, omit_s=1)
            found[link].add(arm, mbit)
    for figure in found.values():
        figure.report(STOCK)
        for arm in list(figure.rounds)[1:]:
            figure.compare(STOCK, arm, at_least=0.9)
