"""Checks of systemd, and of the installation itself."""

import shlex
from collections.abc import Iterator

from k3sprio import __version__
from k3sprio.model import names
from k3sprio.model.quantities import MIB, human_bytes
from k3sprio.setup.doctor.findings import Finding, failure, passed, warning
from k3sprio.setup.doctor.platform_checks import check_writable
from k3sprio.setup.install.entries import read_entry
from k3sprio.setup.install.payload import PROGRAM, SWAP_UNIT, unit_dir
from k3sprio.setup.install.record import RECORD_FILE, Record, SwapLayout
from k3sprio.setup.machine import CGROUPS, Machine
from k3sprio.setup.swap import own_swap
from k3sprio.setup.system.distribution import sudo_finds
from k3sprio.setup.system.units import ADMIN_UNITS, OUR_UNITS

_INSTALL = "Run: sudo k3sprio install"


def check_install(machine: Machine, record: Record | None) -> Iterator[Finding]:
    again = _INSTALL if machine.live else f"{_INSTALL} --root {shlex.quote(str(machine.root))}"
    if not record:
        yield from check_writable(machine, [RECORD_FILE, PROGRAM, ADMIN_UNITS / names.UNIT])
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
    for finding in check_writable(machine, [RECORD_FILE]):  # as in an image that is now booted
        yield warning("install", finding.message, f"Mount a disk at {names.STATE_DIR}.")
    if not machine.live:
        yield from check_program(machine)
    elif not own_swap.is_on(machine, record.installation.swap):
        fix = f"See why with `journalctl -u {SWAP_UNIT}`, then run `k3sprio install`."
        yield failure("swap", "The swap that k3sprio sets up is not on.", fix)
    elif machine.privileged:
        yield from _check_parts(machine, record.installation.swap)
    if machine.exists(stray := ADMIN_UNITS / names.UNIT):
        message = f"{stray} hides the installed unit, and makes k3s-uninstall.sh give up."
        yield warning("install", message, "Remove it, and put your changes in a drop-in.")


def _check_parts(machine: Machine, layout: SwapLayout) -> Iterator[Finding]:
    size_bytes, whole_bytes = own_swap.files_bytes(machine, layout), layout.file_mib * MIB
    if 0 < size_bytes < whole_bytes:
        message = (
            f"The swap in {layout.file} has {human_bytes(size_bytes)} of its "
            f"{human_bytes(whole_bytes)}, since its disk is too full for the rest."
        )
        yield warning("swap", message, "Free some disk space, and it grows again.")


def check_program(machine: Machine) -> Iterator[Finding]:
    """Of an image, in which nothing can be installed from outside."""
    if not machine.exists(PROGRAM):
        message = f"The image has no {PROGRAM}, so the service could not start."
        yield warning("install", message, "In the image's chroot, run: ./install.sh --root /")


def check_sudo(machine: Machine) -> Iterator[Finding]:
    if not sudo_finds(machine, PROGRAM):
        message = f"sudo does not look in {PROGRAM.parent}, so `sudo {PROGRAM.name}` is not found."
        fix = f"Write `sudo {PROGRAM}`, or add that folder to secure_path with visudo."
        yield warning("sudo", message, fix)


def check_protection(machine: Machine, unit: str) -> Iterator[Finding]:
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
