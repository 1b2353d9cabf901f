"""Checks of the kernel's features, each tried by using it, and of the boot options behind them."""

from collections.abc import Iterator
from pathlib import Path

from k3sprio.host.cgroups import Cgroup
from k3sprio.host.features import probe_features
from k3sprio.setup.findings import Finding, failure, passed, warning
from k3sprio.setup.machine import Machine
from k3sprio.setup.storage import BOOT_FILES

CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_OPTIONS = "cgroup_memory=1 cgroup_enable=memory"
_EXTLINUX = Path("/boot/extlinux/extlinux.conf")  # NVIDIA Jetson
_ARMBIAN = Path("/boot/armbianEnv.txt")


def check_cgroups(machine: Machine) -> Iterator[Finding]:
    """What k3sprio cannot do without."""
    controllers = machine.peek(CGROUPS / "cgroup.controllers")
    if controllers is None and not machine.live and not machine.children(CGROUPS):
        yield from _check_boot_files(machine)  # an image has no kernel to ask
        return
    if controllers is None:
        fix = boot_option_fix(machine, "systemd.unified_cgroup_hierarchy=1")
        yield failure("cgroups", "This box is on cgroup v1, and k3sprio needs cgroup v2.", fix)
    elif "memory" not in controllers.split():
        fix = boot_option_fix(machine, _MEMORY_OPTIONS)
        yield failure("cgroups", "The kernel's memory controller is off.", fix)
    elif "cpu" not in controllers.split():
        fix = (
            "Remove cgroup_disable=cpu from the boot options, or use a kernel with that controller."
        )
        yield failure("cgroups", "The kernel's CPU controller is off.", fix)
    else:
        yield passed("cgroups", "cgroup v2, with the CPU and memory controllers.")


def _check_boot_files(machine: Machine) -> Iterator[Finding]:
    if used := next(filter(machine.exists, BOOT_FILES), None):
        first_line = (machine.peek(used) or "").partition("\n")[0]
        if _MEMORY_OPTIONS.split()[-1] in first_line.split():
            yield passed("cgroups", f"{used} turns the memory controller on.")
        else:
            message = "Raspberry Pi OS boots with the memory controller off."
            yield warning("cgroups", message, boot_option_fix(machine, _MEMORY_OPTIONS))


def check_features(machine: Machine) -> Iterator[Finding]:
    """What k3sprio works around."""
    if not machine.exists(CGROUPS / "cgroup.controllers"):
        return
    has = probe_features(Cgroup(str(machine.locate(CGROUPS))), str(machine.locate("/proc")))
    for name, present, loss, fix in (
        ("pressure", has.psi, "stalls are judged roughly", boot_option_fix(machine, "psi=1")),
        (
            "cpu.max",
            has.cpu_max,
            "throttling only lowers a pod's CPU weight",
            "Use a kernel built with CONFIG_CFS_BANDWIDTH.",
        ),
        (
            "memory.reclaim",
            has.memory_reclaim,
            "memory is pushed to swap through memory.high",
            "Use Linux 5.19 or newer.",
        ),
        (
            "memory.swap.max",
            has.swap_accounting,
            "swap cannot be kept from priority work",
            boot_option_fix(machine, "swapaccount=1"),
        ),
        (
            "pidfd_getfd",
            has.socket_copies,
            "pods with a network liveness probe are throttled and not paused",
            "Use Linux 5.6 or newer.",
        ),
    ):
        if present:
            yield passed(name, f"{name} is available.")
        else:
            yield warning(name, f"{name} is unavailable, so {loss}.", fix)


def boot_option_fix(machine: Machine, options: str) -> str:
    """How to get these options to the kernel, or why they did not get there."""

    def has_them(text: str) -> bool:
        return options.split()[-1] in text.split()

    if has_them(machine.peek("/proc/cmdline") or ""):
        return f"The box booted with {options}, but this kernel lacks the feature. Use a newer one."
    if present := [path for path in BOOT_FILES if machine.exists(path)]:
        used = present[0]
        first, _, rest = (machine.peek(used) or "").partition("\n")
        if has_them(first):
            return f"{used} already has {options}. Reboot."
        if has_them(rest):
            return f"Move {options} to the end of line 1 of {used}, the only line read, and reboot."
        for ignored in present[1:]:
            if has_them(machine.peek(ignored) or ""):
                return f"{ignored} is not read. Move {options} to line 1 of {used}, and reboot."
        return f"Add {options} to the end of line 1 of {used}, and reboot."
    if machine.exists(_EXTLINUX):
        return f"Add {options} to the APPEND line of {_EXTLINUX}, and reboot."
    if machine.exists(_ARMBIAN):
        return f"Add {options} to extraargs= in {_ARMBIAN}, and reboot."
    return f"Add {options} to GRUB_CMDLINE_LINUX in /etc/default/grub, run update-grub, and reboot."
