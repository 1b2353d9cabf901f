"""systemd units, read from their files as systemd would, and words quoted for them."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from k3sprio.model.errors import InputError, K3sprioError, quoted
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.shell import UNKNOWN, Command, ShellReader, Source

ADMIN_UNITS = Path("/etc/systemd/system")
# Not in ADMIN_UNITS, where k3s-uninstall.sh would take k3sprio.service for another k3s and give up.
OUR_UNITS = Path("/usr/local/lib/systemd/system")
# For a node that mounts /usr/local after systemd has read its units. Of the other folders that
# systemd searches, this alone is writable on an immutable OS, lasts, and yields to ADMIN_UNITS.
ATTACHED_UNITS = Path("/etc/systemd/system.attached")
SEARCH_PATH = (
    ADMIN_UNITS,
    ATTACHED_UNITS,
    Path("/run/systemd/system"),
    OUR_UNITS,
    Path("/usr/lib/systemd/system"),
    Path("/lib/systemd/system"),
)
DROP_IN = "90-k3sprio.conf"


class Units:
    """The node's units, listed once, since a node has hundreds and each has six places to be."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self._paths: dict[str, list[Path]] = defaultdict(list)  # by name, strongest first
        for folder in SEARCH_PATH:
            for path in machine.children(folder):
                self._paths[path.name].append(path)
        self._settings: dict[str, list[tuple[str, str, str, Source]]] = {}

    @property
    def names(self) -> set[str]:
        return set(self._paths)

    def mask_of(self, name: str) -> Path | None:
        """The link to /dev/null, or the empty file, that masks the unit."""
        path = self._fragment(name)
        is_mask = path and (self.machine.peek(path) == "" or is_null(self.machine, path))
        return path if is_mask else None

    def started(self, *others: str) -> set[str]:
        """The enabled units and these others, with all that they pull in or set off."""
        started, rest = set(), list(others)
        for name, folders in self._paths.items():
            if name.endswith((".wants", ".requires")):
                rest += [link.name for folder in folders for link in self.machine.children(folder)]
        while rest:
            with suppress(InputError):
                if (name := rest.pop()) in started or self.mask_of(name):
                    continue
                started.add(name)
                for key, value, _ in self.settings(name, "Unit"):
                    rest += value.split() if key in ("Wants", "Requires", "BindsTo") else ()
                if name.endswith(".timer"):
                    service = f"{name.removesuffix('.timer')}.service"
                    rest.append(self.values(name, "Timer").get("Unit", service))
        return started

    def settings(self, name: str, section: str) -> list[tuple[str, str, Source]]:
        """Each key and value of one section, from the unit's file and then its drop-ins."""
        if name not in self._settings:
            # An imagined drop-in may be in a folder that is not there yet.
            folders = [ADMIN_UNITS / f"{name}.d"] if self.machine.imagined else []
            folders += self._paths.get(f"{name}.d", ())
            files = filter(None, (self._fragment(name), *drop_in_files(self.machine, folders)))
            self._settings[name] = [row for f in files for row in ini_settings(self.machine, f)]
        return [row[1:] for row in self._settings[name] if row[0] == section]

    def values(self, name: str, section: str) -> dict[str, str]:
        return {key: value for key, value, _ in self.settings(name, section)}

    def listed(self, name: str, key: str) -> list[tuple[str, Source]]:
        """The values of a service's key that may be repeated. An empty one starts anew."""
        found: list[tuple[str, Source]] = []
        for each, value, source in self.settings(name, "Service"):
            if each == key:
                value = value.replace("%N", name.removesuffix(".service")).replace("%n", name)
                found = [*found, (value, source)] if value else []
        return found

    def environment(self, name: str) -> dict[str, str]:
        words = (word for line in self.listed(name, "Environment") for word in _words(*line))
        environment = dict(word.partition("=")[::2] for word in words)
        for file, _ in self.listed(name, "EnvironmentFile"):
            environment |= read_environment(self.machine.read(Path(file.removeprefix("-"))) or "")
        return environment

    def commands(self, name: str, *keys: str) -> Iterator[Command]:
        """Those under these keys, each followed by those that it runs."""
        environment = self.environment(name)
        for text, source in (line for key in keys for line in self.listed(name, key)):
            words = _words(bare := text.lstrip("-@:+!"), source)
            if "@" in text.removesuffix(bare):  # the second word is only argv[0]
                del words[1:2]
            filled = tuple(part for word in words for part in _fill(word, environment, source))
            yield from ShellReader(self.machine).command(Command(filled, environment, source))

    def _fragment(self, name: str) -> Path | None:
        paths = self._paths.get(name, ())
        return next((p for p in paths if self.machine.exists(p) or is_null(self.machine, p)), None)


def is_null(machine: Machine, path: Path) -> bool:
    """An image may have no /dev/null for the link to lead to."""
    return machine.resolve(path) == Path("/dev/null")


def drop_in_files(machine: Machine, folders: Sequence[Path], suffix: str = ".conf") -> list[Path]:
    """In the order that they are read. A name in an earlier folder hides it in the later ones."""
    paths = (path for folder in reversed(folders) for path in machine.children(folder))
    by_name = {path.name: path for path in paths if path.suffix == suffix}
    return [by_name[name] for name in sorted(by_name)]


def ini_settings(machine: Machine, path: Path) -> Iterator[tuple[str, str, str, Source]]:
    """Sections, keys and values, in systemd's syntax. A section's header has an empty key."""
    section = ""
    for number, line in whole_lines(machine.read(path) or ""):
        key, _, value = line.partition("=")
        if line.startswith("["):
            section, key, value = line[1:-1], "", ""
        yield section, key.strip(), value.strip(), Source(str(path), number)


def whole_lines(text: str) -> Iterator[tuple[int, str]]:
    """Continued lines joined, each with the number of its first."""
    parts: list[str] = []
    first = 1
    for number, line in enumerate(map(str.strip, [*text.split("\n"), ""]), 1):
        if line.startswith(("#", ";")):
            continue
        first = first if parts else number
        parts.append(line.removesuffix("\\").strip())
        if not line.endswith("\\"):
            yield first, " ".join(parts).strip()
            parts = []


def read_environment(text: str) -> dict[str, str]:
    pairs = (line.partition("=") for _, line in whole_lines(text) if "=" in line)
    return {key.strip(): re.sub(r"""^(["'])(.*)\1$""", r"\2", v.strip()) for key, _, v in pairs}


def _words(text: str, source: Source) -> list[str]:
    text = re.sub("%[%Hlm]", lambda specifier: "%" if specifier[0] == "%%" else UNKNOWN, text)
    try:
        return shlex.split(text)
    except ValueError:
        raise InputError(source.fault("a quote is never closed", "Close it.")) from None


def _fill(word: str, environment: dict[str, str], source: Source) -> list[str]:
    if whole := re.fullmatch(r"\$(\w+)", word):
        return _words(environment.get(whole[1], ""), source)
    pattern = r"\$\$|\$\{(\w+)\}"
    return [re.sub(pattern, lambda name: environment.get(name[1], "") if name[1] else "$", word)]


def quote(word: str) -> str:
    """One word of Environment= or RequiresMountsFor=."""
    if not word.isprintable():
        raise K3sprioError(f"{quoted(word)} cannot go in a systemd unit. Choose a plainer name.")
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%") + '"'
