"""Whether k3sprio can work on this system at all, and what it has to work around."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from k3sprio.host.features import FEATURES, probe_features
from k3sprio.setup.doctor.findings import Finding, Level, failure, passed, warning
from k3sprio.setup.machine import CGROUPS, Machine
from k3sprio.setup.swap import storage
from k3sprio.setup.system import boot, pi_boot
from k3sprio.setup.system.distribution import release_ids

_ELF_32 = b"\x7fELF\x01"
_E_MACHINE, _EM_ARM = slice(18, 20), 40
_UNIFIED = "systemd.unified_cgroup_hierarchy=1"
_MEMORY = "cgroup_memory=1 cgroup_enable=memory"
# What is wrong without each of these boot options.
_NEEDED = {
    _UNIFIED: "This node is on cgroup v1, and k3sprio needs cgroup v2.",
    _MEMORY: "The kernel's memory controller is off.",
    "cgroup_enable=cpu": "The kernel's CPU controller is off.",
}
_NIXOS = "On NixOS, units come from the system's configuration, for which k3sprio has no module."


def check_platform(machine: Machine) -> Iterator[Finding]:
    # By the shell's ELF header: 32-bit Raspberry Pi OS boots a 64-bit kernel, so uname lies.
    header = machine.head("/bin/sh", _E_MACHINE.stop)
    if header.startswith(_ELF_32):
        kind, fix = "32-bit", "Install a 64-bit OS."
        if int.from_bytes(header[_E_MACHINE], "little") == _EM_ARM:
            kind, fix = "32-bit ARM", f"{fix} A Raspberry Pi 3 or later can run one."
        message = f"This system is {kind}, and k3sprio runs only on arm64 and x86-64."
        yield failure("architecture", message, fix)
    has_systemd = any(machine.exists(f"{top}/lib/systemd/systemd") for top in ("", "/usr"))
    if "nixos" in release_ids(machine) or machine.exists("/etc/NIXOS"):
        yield failure("platform", _NIXOS, "Use another distribution for this node.")
    elif not has_systemd and any(map(machine.exists, ("/sbin/openrc-run", "/etc/init.d/k3s"))):
        message = "This system starts its services without systemd, which k3sprio needs."
        yield failure("platform", message, "Use a distribution that has systemd.")
    elif machine.live and not machine.exists("/run/systemd/system"):
        message = "systemd is not running here."
        yield failure("platform", message, "To prepare an image, use --root DIR.")
    if machine.container:
        message = f"This node is a container ({machine.container}), so swap is set on its host."
        fix = "Turn swap on there, and let the container use it. k3sprio adds none."
        yield warning("platform", message, fix)


def check_cgroups(machine: Machine) -> Iterator[Finding]:
    controllers = machine.peek(CGROUPS / "cgroup.controllers")
    if controllers is None and not machine.live and not machine.children(CGROUPS):
        yield from _check_boot_files(machine)  # an image has no kernel to ask
        return
    offered = (controllers or "").split()
    present = controllers is not None, "memory" in offered, "cpu" in offered
    for (options, message), is_present in zip(_NEEDED.items(), present, strict=True):
        if not is_present:
            yield failure("cgroups", message, boot.option_fix(machine, options))
            return
    yield passed("cgroups", "cgroup v2, with the CPU and memory controllers.")
    features = probe_features(machine.cgroups, str(machine.locate("/proc")))
    for feature, available in features.availability().items():
        if available:
            yield passed(feature.name, f"{feature.name} is available.")
        else:
            option = feature.boot_option
            fix = boot.option_fix(machine, option) if option else feature.fix
            yield warning(feature.name, feature.absence, fix)


def _check_boot_files(machine: Machine) -> Iterator[Finding]:
    lines = boot.configured(machine)
    cmdline = " ".join(line for _, line in lines)
    optional = {each.boot_option: each.absence for each in FEATURES.values() if each.boot_option}
    for options, consequence in (_NEEDED | optional).items():
        if word := boot.contrary(cmdline, options):
            message = f"The image boots with {word}. {consequence}"
            yield warning("cgroups", message, boot.option_fix(machine, options))
    if pi_boot.cmdline_files(machine) and not boot.contrary(cmdline, _MEMORY):
        if all(boot.has(line, _MEMORY) for _, line in lines):
            yield passed("cgroups", f"{lines[0][0]} turns the memory controller on.")
        else:
            message = "Raspberry Pi OS boots with the memory controller off."
            yield warning("cgroups", message, boot.option_fix(machine, _MEMORY))


def check_writable(machine: Machine, paths: Iterable[Path]) -> Iterator[Finding]:
    """Whether these files can be written, and are still there after a reboot."""
    by_obstacle = defaultdict(list)
    for path in paths:
        if obstacle := _obstacle_to_writing(machine, path.parent):
            by_obstacle[obstacle].append(path)
    for (level, cause, fix), (first, *others) in by_obstacle.items():
        more = f" and {len(others)} more" if others else ""
        yield Finding("install", level, f"{cause}, and k3sprio has to write {first}{more}.", fix)


def _obstacle_to_writing(machine: Machine, folder: Path) -> tuple[Level, str, str] | None:
    mount = storage.mount_of(machine, folder)
    or_image = "or put k3sprio into the OS image with --root."
    if machine.resolve(folder).is_relative_to("/nix/store"):
        return Level.FAIL, "Nix's store must not change", _NIXOS
    if "ro" in mount.options or machine.is_read_only(folder):
        point = mount.point if mount.options else machine.root
        return Level.FAIL, f"{point} is mounted read-only", f"Remount it read-write, {or_image}"
    if not storage.rests_on(machine, folder, storage.RAM):
        return None
    cause = f"What is written to {mount.point} stays in RAM and is gone at the next boot"
    if not mount.options:  # an image keeps the install, though not what the service writes later
        fix = "The image keeps these, but put /var/lib on a disk, or each boot loses the history."
        return Level.WARN, cause, fix
    return Level.FAIL, cause, f"Turn the overlay off or mount a disk there, {or_image}"
