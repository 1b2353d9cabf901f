"""Whether the node runs on a battery, as the kernel's power supplies and NUT tell."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from k3sprio.host.cgroup.tree import read_file
from k3sprio.host.commands import run_command
from k3sprio.model.errors import K3sprioError
from k3sprio.model.snapshots import Power

_NUT_FOLDERS = ("etc/nut", "etc/ups")  # Debian's and Red Hat's
_MONITORED = re.compile(r'^\s*MONITOR\s+"?(\w[^\s"]*)"?\s+(\d+)', re.MULTILINE)
_DEFINED = re.compile(r"^\s*\[(\w[^\]\s]*)\]", re.MULTILINE)
_UPSC_TIMEOUT_S = 5


def read_power(root: Path, run: Callable[..., str] = run_command) -> Power | None:
    """None on a node with neither a battery nor a UPS."""
    found = [*_kernel_supplies(root), *_ups(root, run)]
    return next((each for each in found if each.battery), found[0] if found else None)


def _kernel_supplies(root: Path) -> Iterator[Power]:
    def read(supply: Path, name: str) -> str:
        return read_file(str(supply / name)) or ""

    # A mouse's or a phone's battery has the scope Device.
    own = [s for s in root.glob("sys/class/power_supply/*") if read(s, "scope") != "Device"]
    batteries = sorted(each for each in own if read(each, "type") in ("Battery", "UPS"))
    # A battery that is held at a charge limit discharges with the cable in.
    has_mains = any(read(each, "online") in ("1", "2") for each in own if each not in batteries)
    draining = (each.name for each in batteries if read(each, "status") == "Discharging")
    if batteries:
        yield Power("" if has_mains else next(draining, ""))


def _ups(root: Path, run: Callable[..., str]) -> Iterator[Power]:
    """With two that feed the node, either one on mains is enough."""
    states = {}
    for name in _ups_names(root):
        with suppress(K3sprioError):  # a UPS that does not answer says nothing of the mains
            states[name] = run("upsc", name, "ups.status", timeout_s=_UPSC_TIMEOUT_S).split()
    if states:
        is_out = all("OB" in flags and "CAL" not in flags for flags in states.values())
        yield Power(f"the UPS {min(states)}" if is_out else "")


def _ups_names(root: Path) -> list[str]:
    """Those that upsmon says feed this node, or with no upsmon, all that are attached to it."""

    def text(name: str) -> str:
        return "\n".join(read_file(str(root / folder / name)) or "" for folder in _NUT_FOLDERS)

    if monitored := _MONITORED.findall(text("upsmon.conf")):
        return [name for name, supplies in monitored if int(supplies)]
    return _DEFINED.findall(text("ups.conf"))
