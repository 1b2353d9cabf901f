"""Recognising k3sprio's files by their paths and content, where no install record names them."""

import re
from contextlib import suppress
from pathlib import Path

from k3sprio import __version__
from k3sprio.host.apt import TAKEOVER_FILE
from k3sprio.host.memory.swap import ALLOW_PLAIN_SWAP
from k3sprio.host.systemd import LOGIND_DROP_IN
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.setup.install.entries import read_entry
from k3sprio.setup.install.payload import (
    OWN_KUBELET_DIR,
    PROGRAM,
    RESIZE_UNIT,
    SWAP_SCRIPT,
    SWAP_UNIT,
)
from k3sprio.setup.install.record import (
    NO_LAYOUT,
    Entry,
    Installation,
    Record,
    SwapChoice,
    SwapLayout,
)
from k3sprio.setup.k3s.config import DEFAULT_FILE
from k3sprio.setup.k3s.kubelet import COPIED_DIR, NO_SWAP
from k3sprio.setup.k3s.service import find_kubelet
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.units import ADMIN_UNITS, ATTACHED_UNITS, DROP_IN, OUR_UNITS, Units

ENVIRONMENTS = Path("/opt/k3sprio")  # made by install.sh
_UNIT_DIRS = (OUR_UNITS, ATTACHED_UNITS)
_UNITS = (names.UNIT, SWAP_UNIT, RESIZE_UNIT)
_OWN_DROP_IN_DIRS = [folder / f"{unit}.d" for folder in _UNIT_DIRS for unit in _UNITS]
_SUFFIXES = ("", ".conf", ".service", ".yaml")
_SWAP_FILE = "k3sprio-swap/swapfile"
_STOCK_KUBELET_DIR = Path("/var/lib/rancher/k3s/agent/etc/kubelet.conf.d")
_WITH_MANAGED_DIR = "v1.32"
# Every file that any release has written has a line that begins with one of these.
_MARKS = (
    b"# Written by `k3sprio install`",
    b"# Sets up k3sprio's swap",
    b"# Members of this group may look at k3sprio",
    b"Description=k3sprio: ",
    b"Description=Swap for k3sprio's",
)


def complete_record(machine: Machine, record: Record | None) -> Record | None:
    """The record, with all of ours that it misses. None if k3sprio is not installed.

    An install that followed the loss of a record took the earlier one's files for the user's.
    """
    own = [path for path in _named_for_us(machine) if _is_ours(machine, path, _read(machine, path))]
    swap = _swap_layout(machine)
    if not record and not own and swap == NO_LAYOUT:
        return None
    known = record or Record(installation=_installation(machine, own))
    originals = dict.fromkeys(own) | {
        path: None if _is_ours(machine, path, entry) else entry
        for path, entry in known.originals.items()
    }
    if record and originals == record.originals:
        return record
    folders = {folder for path in own for folder in path.parents if _is_made_for_us(folder)}
    folders |= set(filter(machine.exists, _OWN_DROP_IN_DIRS))  # an upgrade may have emptied one
    installation = known.installation.model_copy(update={} if known.swaps else {"swap": swap})
    return Record(
        installation=installation,
        originals=originals,
        made_folders=tuple(sorted({*known.made_folders, *folders, names.STATE_DIR})),
        made_group=known.made_group or _group_members(machine) == "",
        restart_owed=known.restart_owed,
        unfinished=known.unfinished,
    )


def unrecognised(machine: Machine, record: Record | None) -> list[str]:
    """What bears k3sprio's name and stays, because it may be the user's."""
    ours = record.originals if record else [PROGRAM]  # which pip may have put there
    left = sorted(str(path) for path in _named_for_us(machine) if path not in ours)
    if record and not record.made_group and (members := _group_members(machine)):
        left.append(f"the group {names.GROUP} ({members})")
    return left


def _named_for_us(machine: Machine) -> list[Path]:
    """In the folders where an install writes, and in the order that it does."""
    kubelet_dirs, k3s_dirs = [OWN_KUBELET_DIR, _STOCK_KUBELET_DIR], [Path(f"{DEFAULT_FILE}.d")]
    drop_in_dirs = [d for d in machine.children(ADMIN_UNITS) if d.suffix in (".d", ".wants")]
    services = [
        d.stem for d in drop_in_dirs if d.match("*.service.d") and machine.exists(d / DROP_IN)
    ]
    for unit in services or [""]:
        with suppress(K3sprioError):  # k3s may be gone, or its config broken
            kubelet = find_kubelet(machine, unit, _WITH_MANAGED_DIR)
            kubelet_dirs += filter(None, (kubelet.managed_dir, kubelet.path_flag("config-dir")))
            k3s_dirs += [kubelet.k3s.drop_in_dir] if kubelet.k3s else []
    folders = (
        *(each for folder in kubelet_dirs for each in (folder, folder / COPIED_DIR)),
        *(*k3s_dirs, SWAP_SCRIPT.parent, Path("/etc/sysusers.d")),
        *(*_OWN_DROP_IN_DIRS, *_UNIT_DIRS, ADMIN_UNITS, *drop_in_dirs),
        *(LOGIND_DROP_IN.parent, TAKEOVER_FILE.parent),
    )
    paths = [path for path in (PROGRAM, ALLOW_PLAIN_SWAP) if _read(machine, path)]
    paths += [path for folder in folders for path in machine.children(folder)]
    return [path for path in dict.fromkeys(paths) if "k3sprio" in str(path) and path not in folders]


def _read(machine: Machine, path: Path) -> Entry | None:
    with suppress(InputError):  # not a file, so not ours
        return read_entry(machine, path)
    return None


def _is_ours(machine: Machine, path: Path, entry: Entry | None) -> bool:
    # The user's backups and edited copies have the marks too.
    if entry is None or path.parent == ADMIN_UNITS or path.suffix not in _SUFFIXES:
        return False
    if entry.link is None:
        return any(line.startswith(_MARKS) for line in entry.content.splitlines())
    target = machine.resolve(path.parent / entry.link)
    homes = [ENVIRONMENTS] if path == PROGRAM else _UNIT_DIRS
    return any(target.is_relative_to(machine.resolve(home)) for home in homes)


def _is_made_for_us(folder: Path) -> bool:
    """Not a kubelet's folder, without which it would not start."""
    is_for_drop_ins = folder.parent in (ADMIN_UNITS, ADMIN_UNITS.parent) and folder.suffix == ".d"
    return is_for_drop_ins or folder == ATTACHED_UNITS or "k3sprio" in str(folder)


def _environment(machine: Machine, unit: str) -> dict[str, str]:
    with suppress(K3sprioError):
        return Units(machine).environment(unit)
    return {}


def _swap_layout(machine: Machine) -> SwapLayout:
    variables = _environment(machine, SWAP_UNIT)

    def number(name: str) -> int:
        return int(text) if (text := variables.get(name, "")).isdecimal() else 0

    file = Path(variables.get("SWAP_FILE") or SwapChoice().folder / _SWAP_FILE)
    is_ours = file.match(_SWAP_FILE) and machine.exists(file)
    return SwapLayout(
        file=file if is_ours else None,
        file_mib=number("FILE_MIB"),
        encrypted=bool(number("ENCRYPT")),
        zram_mib=number("ZRAM_MIB"),
        zswap_percent=number("ZSWAP_PERCENT"),
    )


def _installation(machine: Machine, own: list[Path]) -> Installation:
    variables = _environment(machine, names.UNIT)
    units = (path.parent.stem for path in own if path.match(f"*.service.d/{DROP_IN}"))
    return Installation(
        k3sprio_version=__version__,
        unit=next(units, ""),
        k3s_version="",
        kubeconfig=Path(variables.get("KUBECONFIG", names.K3S_KUBECONFIG)),
        node_name=variables.get("K3SPRIO_NODE_NAME", ""),
        swap_behavior=NO_SWAP,
        swap_choice=SwapChoice(),
        swap=NO_LAYOUT,
    )


def _group_members(machine: Machine) -> str | None:
    """None if there is no such group."""
    line = re.search(rf"^{names.GROUP}:.*:(.*)$", machine.peek("/etc/group") or "", re.M)
    return line[1] if line else None
