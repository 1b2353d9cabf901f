"""The CPU's temperature, from thermal zones and hwmon, and the point at which it slows itself."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from k3sprio.host.cgroup.tree import read_file
from k3sprio.model.snapshots import Temperature

_CPU_ZONE = re.compile(r"cpu|soc|pkg|package|core|cluster|^tj", re.IGNORECASE)
_FAKE_ZONES = ("PMIC-Die",)  # a Jetson's always reads 100 °C
_CPU_CHIPS = ("coretemp", "k10temp", "zenpower")  # the first sensor of each is the whole package
_PI_LIMIT_CELSIUS = 80  # its firmware slows it there, and tells the kernel nothing
_LOWEST_LIMIT_CELSIUS = 40  # a trip point that nobody has set reads 0, or less


class Sensor(NamedTuple):
    file: Path
    limit_celsius: float | None


def find_sensors(root: Path) -> list[Sensor]:
    """Those of the CPU, or else every thermal zone."""
    found = root.glob("sys/class/thermal/thermal_zone*")
    zones = {zone: kind for zone in found if (kind := _text(zone / "type")) not in _FAKE_ZONES}
    chips = (c for c in root.glob("sys/class/hwmon/hwmon*") if _text(c / "name") in _CPU_CHIPS)
    sensors = [Sensor(chip / "temp1_input", _limit(chip / "temp1_crit")) for chip in chips]
    of_cpu = [zone for zone, kind in zones.items() if _CPU_ZONE.search(kind)]
    is_pi = "raspberrypi" in _text(root / "proc/device-tree/compatible")
    for zone in of_cpu or ([] if sensors else zones):
        limits = [*_passive_trips(zone), *[_PI_LIMIT_CELSIUS] * is_pi]
        sensors.append(Sensor(zone / "temp", min(limits, default=None)))
    return sensors


def read_temperature(sensors: list[Sensor]) -> Temperature | None:
    """A sensor whose device sleeps gives an error, and is left out."""
    readings = [(now, each) for each in sensors if (now := _celsius(each.file)) is not None]
    if not readings:
        return None
    headrooms = (each.limit_celsius - now for now, each in readings if each.limit_celsius)
    return Temperature(max(now for now, _ in readings), min(headrooms, default=None))


def _passive_trips(zone: Path) -> Iterator[float]:
    for kind in zone.glob("trip_point_*_type"):
        limit = _limit(kind.with_name(kind.name.replace("_type", "_temp")))
        if limit and _text(kind) == "passive":
            yield limit


def _limit(file: Path) -> float | None:
    celsius = _celsius(file)
    return celsius if celsius and celsius >= _LOWEST_LIMIT_CELSIUS else None


def _celsius(file: Path) -> float | None:
    text = _text(file)
    return int(text) / 1000 if text.removeprefix("-").isdecimal() else None


def _text(file: Path) -> str:
    return read_file(str(file)) or ""
