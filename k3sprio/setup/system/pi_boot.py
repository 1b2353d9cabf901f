"""Which file a Raspberry Pi's firmware takes the kernel's command line from."""

import re
from collections.abc import Iterator
from pathlib import Path

from k3sprio.setup.machine import Machine

# In this order: where the first is in use, the second holds notes that say so.
FOLDERS = (Path("/boot/firmware"), Path("/boot"))
_DEFAULT_NAME = "cmdline.txt"
_MODEL_FILES = ("/proc/device-tree/model", "/sys/firmware/devicetree/base/model", "/proc/cpuinfo")
_MODEL_FILTER = re.compile(r"((?:pi|cm)\d+)([a-z+]*)")
_NEVER = ("none", "tryboot")  # a tryboot lasts for one boot


def cmdline_files(machine: Machine) -> list[Path]:
    """None on any other node. Several where config.txt chooses by what cannot be told from here."""
    if not (folder := _boot_folder(machine)):
        return []
    values = {"cmdline": {_DEFAULT_NAME}, "os_prefix": {""}}
    for key, value, is_sure in _settings(machine, folder):
        if key in values:
            values[key] = {value} if is_sure else {*values[key], value}
    possible = {
        _file(machine, folder, prefix, name or _DEFAULT_NAME)
        for prefix in values["os_prefix"]
        for name in values["cmdline"]
    }
    files = sorted(filter(machine.exists, possible)) or sorted(possible)
    booted = _root_of(machine.procfs.read("cmdline"))
    return [file for file in files if booted and _root_of(machine.peek(file)) == booted] or files


def _boot_folder(machine: Machine) -> Path | None:
    new, old = (folder / _DEFAULT_NAME for folder in FOLDERS)
    if str(new) in (machine.peek(old) or ""):  # even if the boot partition is not mounted
        return new.parent
    files = (folder / name for folder in FOLDERS for name in (_DEFAULT_NAME, "config.txt"))
    return next((file.parent for file in files if machine.exists(file)), None)


def _settings(machine: Machine, folder: Path) -> Iterator[tuple[str, str, bool]]:
    """Each key and value of config.txt that may apply to this board, and whether it surely does."""
    model = " ".join(machine.peek(file) or "" for file in _MODEL_FILES)
    found = re.search(r"Raspberry Pi (Compute Module )?(\d+)", model)
    # A board passes its own filter, and that of its generation.
    own = found and {f"pi{found[2][0]}", f"{'cm' if found[1] else 'pi'}{found[2]}"}
    # A model replaces the one before it, and other filters add up. None: it may pass or not.
    passes: dict[str, bool | None] = {}
    lines, included = ["include config.txt"], set()
    while lines:
        line = lines.pop(0).partition("#")[0].strip()
        key, value, *_ = *re.split(r"\s*=\s*|\s+", line, maxsplit=1), ""
        if (name := line.strip("[]").lower()) == "all":
            passes = {}
        elif board := _MODEL_FILTER.fullmatch(name):
            is_variant = own and board[1] in own and board[2]  # such as pi3+ or cm4s
            passes["model"] = name in own if own and not is_variant else None
        elif line.startswith("["):
            passes[name] = False if name in _NEVER else None
        elif False not in passes.values():
            yield key, value, all(passes.values())
            if key == "include" and value not in included:
                included.add(value)
                lines[:0] = (machine.peek(folder / value.lstrip("/")) or "").splitlines()


def _file(machine: Machine, folder: Path, prefix: str, name: str) -> Path:
    below, _, start = prefix.lstrip("/").rpartition("/")
    # The firmware drops a prefix under which it finds no OS.
    is_viable = any(path.name.startswith(start) for path in machine.children(folder / below))
    return folder / (f"{prefix}{name}" if is_viable and name[0] != "/" else name).lstrip("/")


def _root_of(cmdline: str | None) -> list[str]:
    return [word for word in (cmdline or "").split() if word.startswith("root=")]
