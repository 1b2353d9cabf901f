"""Leftovers from the days when Kubernetes needed swap off, which would undo an install."""

import re
from collections.abc import Iterator
from pathlib import Path

from k3sprio.model.errors import Fault
from k3sprio.setup.doctor.findings import Finding, Level, of_fault
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.shell import Command, Source
from k3sprio.setup.system.startup import jobs, unit_jobs
from k3sprio.setup.system.units import Units

CHECK = "swapoff"
_ALL = re.compile(r"--all|-[a-z]*a[a-z]*")
_LISTING = re.compile(r"--show|--summary|-s$")
_OURS = "k3sprio-swap"  # in the names of the file and its mapping
_FIX = "Batch pods would have no swap, and the kubelet does not need it off. Remove it"


def find_swapoffs(machine: Machine, k3s_unit: str) -> Iterator[Finding]:
    units = Units(machine)
    on_stop = f"whenever {k3s_unit} stops or restarts"
    found = [
        *jobs(units, k3s_unit),
        *unit_jobs(units, k3s_unit, ("ExecStop", "ExecStopPost"), on_stop),
    ]
    managers = {job.command.source.file for job in found if _turns_swap_on(job.command)}
    faults: dict[Source, Fault] = {}
    for job in found:
        fix = f"{_FIX}, and run: systemctl daemon-reload" if job.unit else f"{_FIX}."
        for swapoff in job.command.running("swapoff"):
            if what := _what_goes_off(swapoff, beside_swapon=swapoff.source.file in managers):
                fault = swapoff.source.fault(f"swapoff turns {what} off {job.when}", fix)
                faults.setdefault(swapoff.source, fault)
    yield from (of_fault(CHECK, Level.WARN, fault) for fault in faults.values())
    if mask := units.mask_of("swap.target"):
        message = "swap.target is masked, so swap in fstab and in .swap units stays off at boot"
        fix = "k3sprio's own swap is not affected. To use yours, run: systemctl unmask swap.target"
        yield of_fault(CHECK, Level.WARN, Source(str(mask)).fault(message, fix))


def _turns_swap_on(command: Command) -> bool:
    return any(not any(map(_LISTING.match, each.words)) for each in command.running("swapon"))


def _what_goes_off(swapoff: Command, *, beside_swapon: bool) -> str:
    """A file that also runs swapon is managing the areas that it names.

    That excuses no `swapoff -a`: `swapon -a` knows only fstab, where our swap is not.
    """
    arguments = swapoff.words[1:]
    if any(map(_ALL.fullmatch, arguments)):
        return "all swap"
    areas = [word for word in arguments if Path(word).is_absolute()]
    if beside_swapon:
        return ", ".join(area for area in areas if _OURS in area)
    return ", ".join(areas) or "swap"  # xargs or a loop says which
