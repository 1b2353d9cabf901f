"""Checks of swap, of systemd, and of the installation itself."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from k3sprio import __version__
from k3sprio.host.procfs import SwapArea
from k3sprio.model import names
from k3sprio.model.quantities import human_bytes
from k3sprio.setup.doctor.findings import Finding, failure, passed, warning
from k3sprio.setup.install.entries import read_entry
from k3sprio.setup.install.payload import PROGRAM, SWAP_UNIT, unit_dir
from k3sprio.setup.install.record import Record
from k3sprio.setup.k3s.service import KubeletService
from k3sprio.setup.machine import CGROUPS, Machine
from k3sprio.setup.swap import own_swap, storage
from k3sprio.setup.system.distribution import sudo_finds
from k3sprio.setup.system.units import ADMIN_UNITS, OUR_UNITS

_INSTALL = "Run: sudo k3sprio install"
_DAY_S = 86400
_RECLAIM_TAKES_SWAPPINESS = (6, 11)


def check_swap(machine: Machine) -> Iterator[Finding]:
    if (areas := machine.procfs.swap_areas()) is None:
        return
    on_disk = [area for area in areas if not area.is_zram]
    yield from _check_size(areas, storage.memory_bytes(machine) or 0)
    yield from _check_swappiness(machine) if areas else ()
    if not on_disk:
        return
    if bare := [str(area.path) for area in on_disk if not storage.is_encrypted(machine, area.path)]:
        message = f"Batch pods' memory is swapped to {', '.join(bare)} unencrypted."
        yield warning("swap-encryption", message, f"{_INSTALL} --encrypt-swap")
    else:
        yield passed("swap-encryption", "Disk swap is encrypted.")
    written = _written_per_day(machine)
    if any(storage.is_on_sd_card(machine, area.path) for area in on_disk):
        fix = "Move it with `k3sprio install --swap-dir DIR`, or set swap.daily-write-budget."
        yield warning("swap-wear", f"Swap is on an SD card, which it wears out. {written}", fix)
    else:
        yield passed("swap-wear", written)


def _check_size(areas: list[SwapArea], memory_bytes: int) -> Iterator[Finding]:
    disk_bytes = storage.disk_bytes(areas)
    zram_bytes = sum(area.size_bytes or 0 for area in areas) - disk_bytes
    sizes = (
        f"{human_bytes(disk_bytes)} of disk swap and {human_bytes(zram_bytes)} of zram, "
        f"for {human_bytes(memory_bytes)} of RAM."
    )
    more = f"{_INSTALL} --swap file:{human_bytes(memory_bytes)}"
    if not areas:
        yield warning("swap", "There is no swap, so batch pods keep their memory requests.", more)
    elif not disk_bytes:
        message = f"{sizes} zram is RAM, so by default batch pods keep their memory requests."
        yield warning("swap", message, more)
    elif disk_bytes < memory_bytes / 2:
        message = f"{sizes} Batch pods' memory requests are lowered only by what swap can hold."
        yield warning("swap", message, more)
    elif zram_bytes > memory_bytes / 2:
        message = f"{sizes} Data that compresses badly fills RAM through zram first."
        yield warning("swap", message, "Make zram a quarter of RAM or less.")
    else:
        yield passed("swap", sizes)


def _check_swappiness(machine: Machine) -> Iterator[Finding]:
    release = re.findall(r"\d+", machine.procfs.read("sys/kernel/osrelease") or "")[:2]
    is_overridable = tuple(map(int, release)) >= _RECLAIM_TAKES_SWAPPINESS
    if machine.procfs.read("sys/vm/swappiness") == "0" and not is_overridable:
        message = "vm.swappiness is 0, so a kernel before Linux 6.11 swaps no paused pod out."
        fix = "Run `sysctl vm.swappiness=1`, and change it in /etc/sysctl.conf or /etc/sysctl.d."
        yield warning("swappiness", message, fix)


def _written_per_day(machine: Machine) -> str:
    (pages,), uptime = machine.procfs.vmstat("pswpout"), machine.procfs.read("uptime")
    if not uptime:
        return "The amount swapped out is unavailable."
    size_bytes, days = pages * machine.page_bytes, float(uptime.split()[0]) / _DAY_S
    if days < 1:
        return f"{human_bytes(size_bytes)} was swapped out since boot, less than a day ago."
    return f"{human_bytes(size_bytes / days)} a day was swapped out since boot."


def check_install(machine: Machine, record: Record | None) -> Iterator[Finding]:
    again = _INSTALL if machine.live else f"{_INSTALL} --root {shlex.quote(str(machine.root))}"
    if not record:
        yield warning("install", "`k3sprio install` has not been run here.", again)
        return
    version = record.installation.k3sprio_version
    lost = [str(path) for path in record.installation.files if not read_entry(machine, path)]
    if record.unfinished:
        fix = "Run `k3sprio install` to finish, or `k3sprio uninstall` to undo it."
        yield failure("install", "An install or uninstall was interrupted.", fix)
    elif lost:
        yield failure("install", f"These files are gone: {', '.join(lost)}.", again)
    elif OUR_UNITS / names.UNIT in record.installation.files and unit_dir(machine) != OUR_UNITS:
        message = (
            f"{OUR_UNITS} is mounted after systemd reads its units, so a reboot would leave "
            "neither the service nor its swap."
        )
        yield failure("install", message, again)
    elif version != __version__:
        yield warning("install", f"{version} was installed, and this is {__version__}.", again)
    else:
        yield passed("install", f"k3sprio {version} is installed.")
    if not machine.live:
        yield from check_program(machine)
    elif not own_swap.is_on(machine, record.installation.swap):
        fix = f"See why with `journalctl -u {SWAP_UNIT}`, then run `k3sprio install`."
        yield failure("swap", "The swap that k3sprio sets up is not on.", fix)
    if machine.exists(stray := ADMIN_UNITS / names.UNIT):
        message = f"{stray} hides the installed unit, and makes k3s-uninstall.sh give up."
        yield warning("install", message, "Remove it, and put your changes in a drop-in.")


def check_program(machine: Machine) -> Iterator[Finding]:
    """Of an image, in which nothing can be installed from outside."""
    if not machine.exists(PROGRAM):
        message = f"The image has no {PROGRAM}, so the service could not start."
        yield warning("install", message, "In the image's chroot, run: ./install.sh --root /")


def check_writable(machine: Machine, paths: Iterable[Path]) -> Iterator[Finding]:
    by_mount: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if machine.is_read_only(path.parent):
            mount = storage.mount_of(machine, path.parent) if machine.live else None
            by_mount[str(mount.point if mount else machine.root)].append(path)
    for point, (first, *others) in by_mount.items():
        more = f" and {len(others)} more" if others else ""
        yield failure(
            "install",
            f"{point} is mounted read-only, and k3sprio has to write {first}{more}.",
            "Remount it read-write, or put k3sprio into the OS image with --root.",
        )


def check_sudo(machine: Machine) -> Iterator[Finding]:
    if not sudo_finds(machine, PROGRAM):
        message = f"sudo does not look in {PROGRAM.parent}, so `sudo {PROGRAM.name}` is not found."
        fix = f"Write `sudo {PROGRAM}`, or add that folder to secure_path with visudo."
        yield warning("sudo", message, fix)


def check_protection(machine: Machine, kubelet: KubeletService) -> Iterator[Finding]:
    unit = kubelet.unit.name
    group = CGROUPS / "system.slice" / unit
    if (swap_max := machine.peek(group / "memory.swap.max")) is None:
        return
    fix = f"Run `k3sprio install`, or find what overrides it: systemctl cat {unit} system.slice"
    lows = [machine.peek(folder / "memory.low") or "0" for folder in (group, group.parent)]
    if swap_max != "0":
        yield warning("protection", f"{unit} can be swapped out.", fix)
    elif "0" in lows:
        yield warning(
            "protection", f"{unit} has no memory.low, so its memory is not protected.", fix
        )
    else:
        yield passed("protection", f"{unit} stays out of swap, and its memory is protected.")


def check_oomd(machine: Machine) -> Iterator[Finding]:
    """It kills by swap use and by pressure, and a paused pod shows both."""
    if not machine.is_active("systemd-oomd.service"):
        yield passed("systemd-oomd", "systemd-oomd is not running.")
        return
    for unit in ("-.slice", "kubepods.slice"):
        modes = machine.systemctl.show(unit, "ManagedOOMSwap", "ManagedOOMMemoryPressure")
        if "kill" in modes.values():
            settings = "ManagedOOMSwap=auto ManagedOOMMemoryPressure=auto"
            fix = f"Run: systemctl set-property -- {unit} {settings}"
            message = f"systemd-oomd watches {unit}, and may kill batch pods."
            yield warning("systemd-oomd", message, fix)
            return
    yield passed("systemd-oomd", "systemd-oomd runs, but does not watch pods.")
