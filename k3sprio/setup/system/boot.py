"""The kernel's command line: what the boot files put on it, and how to change that."""

import re
from contextlib import suppress
from pathlib import Path

from k3sprio.model.errors import InputError
from k3sprio.setup.machine import Machine
from k3sprio.setup.system import pi_boot
from k3sprio.setup.system.distribution import tools_of

_GRUB = Path("/etc/default/grub")
# The first of these that exists is in use, and takes options in this place.
_OTHER_LOADERS = {
    Path("/boot/extlinux/extlinux.conf"): "the APPEND line of",  # NVIDIA Jetson
    **{Path(f"/boot/{os}Env.txt"): "extraargs= in" for os in ("armbian", "orangepi", "dietpi")},
}
_DEBIAN_PI_OPTIONS = "/etc/default/raspi-extra-cmdline"
_VOLATILE_ROOT = re.compile(r"""\b(overlayroot=["']?tmpfs|boot=overlay|systemd\.volatile=[yot1])""")


def configured(machine: Machine) -> list[tuple[Path, str]]:
    """The lines that the next boot's options come from, with their files, in the kernel's order."""
    if files := pi_boot.cmdline_files(machine):
        return [(file, (machine.peek(file) or "").partition("\n")[0]) for file in files]
    files = [_GRUB, Path("/etc/kernel/cmdline")]
    for folder, suffix in ((f"{_GRUB}.d", ".cfg"), ("/boot/loader/entries", ".conf")):
        with suppress(InputError):  # only root may list some
            files += [path for path in machine.children(folder) if path.suffix == suffix]
    files = [*filter(machine.exists, _OTHER_LOADERS)][:1] or files
    lines = [(file, line) for file in files for line in _lines(machine, file)]
    return sorted(lines, key=lambda each: "GRUB_CMDLINE_LINUX_DEFAULT" in each[1])


def has_volatile_root(machine: Machine) -> bool:
    """Whether the next boot lays a filesystem in RAM over the root."""
    lines = [line for _, line in configured(machine)]
    for name in ("overlayroot.conf", "overlayroot.local.conf"):
        lines += _lines(machine, Path("/etc", name))
    return any(map(_VOLATILE_ROOT.search, lines))


def has(cmdline: str, options: str) -> bool:
    return options.split()[-1] in _words(cmdline)


def contrary(cmdline: str, options: str) -> str:
    """The word that turns off what these options turn on, unless a later one undoes that."""
    name, _, value = (wanted := options.split()[-1]).partition("=")
    pattern = rf"{name}=(0|n|no|off|f|false)".replace("_", "[-_]")
    if name == "cgroup_enable":
        pattern = rf"cgroup_disable=(\w+,)*{value}(,\w+)*"
    words = [word for word in _words(cmdline) if word == wanted or re.fullmatch(pattern, word)]
    return words[-1] if words[-1:] not in ([], [wanted]) else ""


def option_fix(machine: Machine, options: str) -> str:
    """How to get these options to the kernel, or why they did not get there."""
    booted, lines = machine.procfs.read("cmdline") or "", configured(machine)
    pi_files, tools = pi_boot.cmdline_files(machine), tools_of(machine)
    if machine.container:
        return f"Boot the container's host with {options}, and let the container have the feature."
    # A Pi's firmware turns the memory controller off by itself, so there only the file counts.
    word = contrary(" ".join(line for _, line in lines), options)
    if word := word or ("" if pi_files else contrary(booted, options)):
        files = " and ".join({str(file): 0 for file, line in lines if word in _words(line)})
        if pi_files:
            return f"In {files}, put {options} in place of {word}, and reboot."
        if any(map(machine.exists, _OTHER_LOADERS)):
            return f"Remove {word} from {files or 'the boot options'}, and reboot."
        return tools.remove_option.format(option=word, files=files or "the boot options")
    if has(booted, options):
        return f"The node booted with {options}, but its kernel lacks the feature. Use a newer one."
    if pi_files:
        return _pi_fix(machine, lines, options)
    if file := next((file for file, line in lines if has(line, options)), None):
        update = "Reboot" if file in _OTHER_LOADERS else "Update the boot loader, and reboot"
        return f"{file} already has {options}. {update}."
    if file := next(filter(machine.exists, _OTHER_LOADERS), None):
        return f"Add {options} to {_OTHER_LOADERS[file]} {file}, and reboot."
    return tools.add_options.format(options=options)


def _pi_fix(machine: Machine, lines: list[tuple[Path, str]], options: str) -> str:
    if not (lacking := [file for file, line in lines if not has(line, options)]):
        return f"{lines[0][0]} already has {options}. Reboot."
    # Debian's own raspi-firmware writes config.txt and cmdline.txt anew with each kernel.
    if "Do not modify this file" in (machine.peek(pi_boot.FOLDERS[0] / "config.txt") or ""):
        return f"Add {options} to {_DEBIAN_PI_OPTIONS}, run `update-initramfs -u`, and reboot."
    named, ending = " and ".join(map(str, lacking)), "and reboot."
    if len(lines) > 1:
        ending += " The filters in config.txt decide which file a board reads."
    if any(has(machine.peek(file) or "", options) for file in lacking):
        return f"Move {options} to the end of line 1 of {named}, the only line read, {ending}"
    used = {machine.resolve(file) for file, _ in lines}
    for stray in (path for folder in pi_boot.FOLDERS for path in machine.children(folder)):
        is_unread = stray.match("*cmd*.txt") and machine.resolve(stray) not in used
        if is_unread and has(machine.peek(stray) or "", options):
            return f"{stray} is not read. Move {options} to line 1 of {named}, {ending}"
    return f"Add {options} to the end of line 1 of {named}, {ending}"


def _lines(machine: Machine, file: Path) -> list[str]:
    return [line.partition("#")[0] for line in (machine.peek(file) or "").splitlines()]


def _words(cmdline: str) -> list[str]:
    """Also of a line that assigns them to a variable."""
    return re.split(r"""[\s"']+|\b(?:extraargs|GRUB_CMDLINE_\w+)=""", cmdline)
