"""The commands that a node runs by itself: from units, boot scripts, udev, cron and cloud-init."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from k3sprio.files.documents import parse_documents
from k3sprio.model.errors import InputError
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.shell import Command, ShellReader, Source
from k3sprio.setup.system.units import Units, drop_in_files, whole_lines

AT_BOOT, ON_SCHEDULE = "at each boot", "on a schedule"
_START_KEYS = ("ExecCondition", "ExecStartPre", "ExecStart", "ExecStartPost")
# Scripts and crontabs, and folders of them. To the reader, a crontab's times are a wrapper's words.
_SCRIPTS = {
    AT_BOOT: (
        *("/etc/rc.local", "/etc/rc.d/rc.local", "/etc/init.d/boot.local"),
        "/var/lib/cloud/scripts/per-boot",
    ),
    ON_SCHEDULE: (
        *(f"/etc/cron{end}" for end in ("tab", ".d", ".hourly", ".daily", ".weekly", ".monthly")),
        *(f"/var/spool/cron/{name}" for name in ("", "crontabs", "tabs")),
    ),
}
_UDEV_FOLDERS = [Path(top, "udev/rules.d") for top in ("/etc", "/usr/lib", "/lib")]
_USER_DATA = (
    "/etc/cloud/cloud.cfg",
    "/boot/firmware/user-data",
    "/boot/user-data",
    "/var/lib/cloud/seed/nocloud/user-data",
    "/var/lib/cloud/instance/user-data.txt",
)


@dataclass(frozen=True, slots=True)
class Job:
    command: Command
    when: str  # such as "at each boot"
    unit: str = ""


def jobs(units: Units, *other_units: str) -> Iterator[Job]:
    """All but k3sprio's own. These other units count even if they are not enabled."""
    machine, rules = units.machine, list(_udev_rules(units.machine))
    wanted = (name for rule, _ in rules for name in _udev_values(rule, r"ENV\{SYSTEMD_WANTS\}"))
    for name in sorted(units.started(*other_units, *wanted)):
        if name.endswith(".service") and not name.startswith("k3sprio"):
            yield from unit_jobs(units, name, _START_KEYS, f"at each start of {name}")
    for when, places in _SCRIPTS.items():
        paths = (path for place in places for path in (Path(place), *_files_in(machine, place)))
        for path in dict.fromkeys(machine.resolve(p) for p in paths if machine.head(p, 1)):
            yield from _jobs(machine, machine.read_if_possible(path), Source(str(path)), when)
    for rule, source in rules:
        device = "".join(_udev_values(rule, "KERNEL=")[:1])
        for text in _udev_values(rule, r"RUN(?:\{program\})?"):
            text = re.sub(r"%N|\$(devnode|tempnode|env\{DEVNAME\})", "/dev/%k", text)
            text = text.replace("$kernel", "%k").replace("$name", "%k").replace("%k", device)
            yield from _jobs(machine, text, source, AT_BOOT)
    yield from _cloud_init_jobs(machine)


def unit_jobs(units: Units, name: str, keys: tuple[str, ...], when: str) -> Iterator[Job]:
    with suppress(InputError):  # systemd does not run a unit that it cannot read either
        yield from (Job(command, when, name) for command in units.commands(name, *keys))


def _udev_rules(machine: Machine) -> Iterator[tuple[str, Source]]:
    """Those about swap. A node has thousands of others."""
    for path in drop_in_files(machine, _UDEV_FOLDERS, ".rules"):
        for number, rule in whole_lines(machine.read_if_possible(path)):
            if re.search("swap|zram", rule) and 'ACTION=="remove"' not in rule:
                yield rule, Source(str(path), number)


def _udev_values(rule: str, key: str) -> list[str]:
    return re.findall(rf'\b{key}\s*[+:]?=\s*"([^"]*)"', rule)


def _cloud_init_jobs(machine: Machine) -> Iterator[Job]:
    keys = {"bootcmd": AT_BOOT} | ({} if machine.live else {"runcmd": "at first boot"})
    drop_ins = [p for p in _files_in(machine, "/etc/cloud/cloud.cfg.d") if p.suffix == ".cfg"]
    for path in (*map(Path, _USER_DATA), *drop_ins):
        try:
            (document,) = parse_documents(machine.read_if_possible(path), str(path), typed=False)
        except (InputError, ValueError):
            continue
        data = document.data if isinstance(document.data, dict) else {}
        if isinstance(swap := data.get("swap"), dict) and swap.get("size") not in (None, "0"):
            text = shlex.join(["swapon", str(swap.get("filename", "/swap.img"))])
            yield from _jobs(machine, text, Source(f"{path}, swap"), AT_BOOT)
        for key, when in keys.items():
            items = data.get(key)
            for index, item in enumerate(items if isinstance(items, list) else ()):
                text = shlex.join(map(str, item)) if isinstance(item, list) else str(item)
                source = Source(str(path), document.lines.get((key, index)))
                yield from _jobs(machine, text, source, when)


def _jobs(machine: Machine, text: str, source: Source, when: str) -> Iterator[Job]:
    at_boot = {number for number, line in enumerate(text.split("\n"), 1) if "@reboot" in line}
    is_at_boot = False  # which holds for the scripts that such a line runs, too
    for command in ShellReader(machine).script(text, source, {}):
        if command.source.file == source.file:
            is_at_boot = command.source.line in at_boot
        yield Job(command, AT_BOOT if is_at_boot else when)


def _files_in(machine: Machine, folder: str) -> list[Path]:
    """Without the backups that cron and run-parts pass over."""
    with suppress(InputError):
        backup = re.compile(r"^\.|~$|\.(bak|old|orig|disabled|dpkg-\w+|rpm\w+)$")
        return [path for path in machine.children(folder) if not backup.search(path.name)]
    return []
