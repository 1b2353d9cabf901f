"""The swap that an image will turn on by itself, read from the files of whatever provides it."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from k3sprio.host.procfs import SwapArea, table_rows
from k3sprio.model.quantities import MIB
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.startup import AT_BOOT, jobs
from k3sprio.setup.system.units import Units, drop_in_files, ini_settings, is_null, read_environment

Area = tuple[Path, int | None]  # with its size in bytes, if that can be told

_ZRAM = Path("/dev/zram0")
_CONFIG_ROOTS = (Path("/etc"), Path("/usr/local/lib"), Path("/usr/lib"))
_DPHYS, _DPHYS_DEFAULT_MIB = "dphys-swapfile", "2048"  # twice the RAM, up to this
# Packages whose scripts work out their swap from their settings, such as zramswap or nvzramconfig.
_PACKAGED = re.compile(rf"{_DPHYS}|(?!.*log).*zram[^@]*")


def configured_swap(machine: Machine) -> Iterator[SwapArea]:
    units = Units(machine)
    started = units.started()
    areas = [*_of_packages(units, started), *_of_swapon_commands(units)]
    if not units.mask_of("swap.target"):  # which pulls in all of these
        areas += [*_of_fstab(machine), *_of_zram_generator(machine), *_of_rpi_swap(machine)]
    swap_units = (units.values(name, "Swap") for name in sorted(started) if name.endswith(".swap"))
    areas += [(Path(unit["What"]), None) for unit in swap_units if "What" in unit]
    for path, size_bytes in dict(areas).items():
        unit = str(path).lstrip("/").replace("-", "\\x2d").replace("/", "-") + ".swap"
        if not units.mask_of(unit):
            yield SwapArea(path, size_bytes or _file_bytes(machine, path))


def _of_fstab(machine: Machine) -> Iterator[Area]:
    for source, _, filesystem, *rest in table_rows(machine.peek("/etc/fstab")):
        automatic = [word for word in "".join(rest[:1]).split(",") if word in ("auto", "noauto")]
        if filesystem == "swap" and automatic[-1:] != ["noauto"]:
            tag, equals, value = source.replace('"', "").partition("=")
            yield Path(f"/dev/disk/by-{tag.lower()}/{value}" if equals else source), None


def _of_zram_generator(machine: Machine) -> Iterator[Area]:
    for section, keys in _sections(machine, "systemd/zram-generator.conf").items():
        is_swap = keys.get("fs-type", "ext2" if keys.get("mount-point") else "swap") == "swap"
        limits = (keys.get(key) for key in ("zram-size", "zram-fraction", "host-memory-limit"))
        if re.fullmatch(r"zram\d+", section) and is_swap and "0" not in limits:
            yield Path("/dev", section), None


def _of_rpi_swap(machine: Machine) -> Iterator[Area]:
    """Raspberry Pi OS since trixie. Under `zram+file` the file only backs zram."""
    sections = _sections(machine, "rpi/swap.conf")
    generator = "/usr/lib/systemd/system-generators/rpi-swap-generator"
    if not (sections or machine.exists(generator)):
        return
    mechanism = sections["Main"].get("Mechanism", "auto")
    if mechanism == "swapfile":
        file = sections["File"]
        yield Path(file.get("Path", "/var/swap")), _mib(file.get("FixedSizeMiB", ""))
    elif mechanism != "none":
        yield _ZRAM, None


def _of_packages(units: Units, started: set[str]) -> Iterator[Area]:
    machine = units.machine
    files = {path.name: path for path in machine.children("/etc/default")}
    files |= {_DPHYS: Path("/etc", _DPHYS)} if machine.exists(f"/etc/{_DPHYS}") else {}
    services = {name.removesuffix(".service") for name in started if name.endswith(".service")}
    links = (link.name for level in "S23" for link in machine.children(f"/etc/rc{level}.d"))
    known = {name.removesuffix(".service") for name in units.names}
    services |= {link[3:] for link in links if link.startswith("S")} - known
    # Settings with no unit beside them are an init script's, or left by a package that was removed.
    for name in files.keys() - known:
        package = name.replace("zramswap", "zram-tools")
        if "." not in name and not machine.exists(f"/var/lib/dpkg/info/{package}.postrm"):
            services.add(name)
    for name in sorted(filter(_PACKAGED.fullmatch, services)):
        text = machine.read_if_possible(files[name]) if name in files else ""
        settings = read_environment(re.sub(r"[ \t]+#.*", "", text))
        size = settings.get("CONF_SWAPSIZE") or settings.get("CONF_MAXSWAP", _DPHYS_DEFAULT_MIB)
        if name == _DPHYS and size != "0":
            yield Path(settings.get("CONF_SWAPFILE", "/var/swap")), _mib(size)
        elif name != _DPHYS and "false" not in (settings.get("ENABLED"), settings.get("SWAP")):
            yield _ZRAM, None


def _of_swapon_commands(units: Units) -> Iterator[Area]:
    for job in jobs(units):
        if job.when == AT_BOOT or (job.unit and not _PACKAGED.match(job.unit)):
            for swapon in job.command.running("swapon"):
                paths = (word for word in swapon.words[1:] if word.startswith("/"))
                yield from ((_ZRAM if "/dev/zram" in word else Path(word), None) for word in paths)


def _sections(machine: Machine, name: str) -> dict[str, dict[str, str]]:
    """Of a file that, like systemd's own, has one main copy and any number of drop-ins."""
    copies = (root / name for root in _CONFIG_ROOTS)
    main = [path for path in copies if machine.exists(path) or is_null(machine, path)]
    drop_ins = drop_in_files(machine, [root / f"{name}.d" for root in _CONFIG_ROOTS])
    sections: dict[str, dict[str, str]] = defaultdict(dict)
    for path in (*main[:1], *drop_ins):
        for section, key, value, _ in ini_settings(machine, path):
            sections[section][key] = value
    return sections


def _mib(text: str) -> int | None:
    return int(text) * MIB if re.fullmatch(r"[0-9]{1,9}", text) else None


def _file_bytes(machine: Machine, path: Path) -> int | None:
    """A file that is all but empty is a placeholder, which first boot will fill."""
    size_bytes = machine.locate(path).stat().st_size if machine.head(path, 1) else 0
    return size_bytes if size_bytes >= MIB else None
