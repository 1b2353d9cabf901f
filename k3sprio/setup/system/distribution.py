"""Advice in the words of the node's own distribution."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from k3sprio.model.errors import K3sprioError
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.units import read_environment


class Tools(NamedTuple):
    install: str
    add_options: str
    remove_option: str


def _with_grub(install: str, update: str) -> Tools:
    ending = f", run {update}, and reboot."
    add = "Add {options} to GRUB_CMDLINE_LINUX in /etc/default/grub"
    return Tools(install, add + ending, "Remove {option} from {files}" + ending)


_OSTREE = Tools(
    "rpm-ostree install",
    'Run `rpm-ostree kargs --append="{options}"`, and reboot.',
    "Remove {option} with `rpm-ostree kargs --delete={option}`, and reboot.",
)
_RED_HAT = Tools(
    "dnf install",
    'Run `grubby --update-kernel=ALL --args="{options}"`, and reboot.',
    "Remove {option} with `grubby --update-kernel=ALL --remove-args={option}`, and reboot.",
)


def release_ids(machine: Machine) -> set[str]:
    """Of the distribution, and of those that it is like."""
    text = machine.peek("/etc/os-release") or machine.peek("/usr/lib/os-release") or ""
    release = read_environment(text)
    return set(f"{release.get('ID', '')} {release.get('ID_LIKE', '')}".split())


def tools_of(machine: Machine) -> Tools:
    if machine.exists("/usr/bin/rpm-ostree") and machine.exists("/ostree"):
        return _OSTREE
    if machine.exists("/usr/sbin/transactional-update"):
        return _with_grub("transactional-update pkg install", "transactional-update grub.cfg")
    if release_ids(machine) & {"rhel", "fedora", "centos"}:
        return _RED_HAT
    if release_ids(machine) & {"suse", "opensuse"}:
        return _with_grub("zypper install", "update-bootloader")
    return _with_grub("apt-get install", "update-grub")


def package_command(machine: Machine, package: str) -> str:
    command = f"{tools_of(machine).install} {package}"
    if command.startswith(("zypper", "transactional")):
        return command.replace("btrfs-progs", "btrfsprogs")
    return command.replace("apt-get install device-mapper", "apt-get install dmsetup")


def sudo_finds(machine: Machine, program: Path) -> bool:
    """RHEL's and SUSE's sudo leave /usr/local/bin out of the path. Only root may ask for free."""
    with suppress(K3sprioError):
        if machine.live and machine.privileged:
            folders = machine.run("sudo", "--non-interactive", "printenv", "PATH").split(":")
            return program.parent in map(Path, folders)
    return True
