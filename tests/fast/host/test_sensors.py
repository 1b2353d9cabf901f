"""Temperatures and power supplies, from files of the shapes that real boards have."""

import pytest

from k3sprio.host.power import read_power
from k3sprio.host.thermal import find_sensors, read_temperature
from k3sprio.model.errors import K3sprioError
from k3sprio.model.snapshots import Power, Temperature


def tree(root, folders):
    for folder, files in folders.items():
        (root / folder).mkdir(parents=True)
        for name, text in files.items():
            (root / folder / name).write_text(f"{text}\n")
    return root


def zone(number, kind, celsius, **trips):
    files = {"type": kind, "temp": celsius * 1000}
    for index, (name, at) in enumerate(trips.items()):
        files |= {f"trip_point_{index}_type": name, f"trip_point_{index}_temp": at * 1000}
    return {f"sys/class/thermal/thermal_zone{number}": files}


def chip(number, name, celsius, **more):
    return {f"sys/class/hwmon/hwmon{number}": {"name": name, "temp1_input": celsius * 1000, **more}}


PI = {"proc/device-tree": {"compatible": "raspberrypi,4-model-b\0brcm,bcm2711"}}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        ({}, None),
        (chip(0, "nvme", 70) | chip(1, "k10temp", 61) | zone(0, "acpitz", 17), Temperature(61)),
        (
            chip(0, "coretemp", 70, temp1_crit=100_000) | zone(0, "x86_pkg_temp", 71, passive=-274),
            Temperature(71, 30),
        ),
        (zone(0, "cpu-thermal", 72, critical=110) | PI, Temperature(72, 8)),
        (zone(0, "soc-thermal", 60, passive=75) | zone(1, "gpu-thermal", 90), Temperature(60, 15)),
        (zone(0, "acpitz", 50, passive=95) | zone(1, "PMIC-Die", 100), Temperature(50, 45)),
    ],
)
def test_the_cpus_temperature_and_its_own_limit(tmp_path, folders, expected):
    assert read_temperature(find_sensors(tree(tmp_path, folders))) == expected


def supply(name, **files):
    return {f"sys/class/power_supply/{name}": files}


DRAINING = supply("BAT0", type="Battery", status="Discharging")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (supply("AC", type="Mains", online=0), None),
        (supply("hidpp_battery_0", type="Battery", status="Discharging", scope="Device"), None),
        (DRAINING | supply("AC", type="Mains", online=0), Power("BAT0")),
        (DRAINING | supply("AC", type="Mains", online=1), Power()),
        (supply("ups", type="UPS", status="Discharging", online=1), Power("ups")),
        (supply("BAT0", type="Battery", status="Full"), Power()),
    ],
)
def test_only_the_nodes_own_battery_counts(tmp_path, folders, expected):
    assert read_power(tree(tmp_path, folders)) == expected


@pytest.mark.parametrize(
    ("upsmon", "expected"),
    [
        ("MONITOR a@localhost 1 user secret primary", Power("the UPS a@localhost")),
        ("MONITOR a@localhost 0 user secret primary\nMONITOR b 1 user secret primary", Power()),
        ("MONITOR gone 1 user secret primary", None),
        ("# MONITOR b 1 user secret primary", Power("the UPS a")),
    ],
)
def test_nut_is_asked_about_the_ups_that_feeds_the_node(tmp_path, upsmon, expected):
    def upsc(_, name, variable, **__):
        if name == "gone":
            raise K3sprioError("Data stale")
        return "OB LB" if name.startswith("a") else "OL CHRG"

    root = tree(tmp_path, {"etc/nut": {"upsmon.conf": upsmon, "ups.conf": "[a]\ndriver = x"}})
    assert read_power(root, upsc) == expected
