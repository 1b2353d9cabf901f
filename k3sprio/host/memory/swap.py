"""The node's swap devices, and how much of them pods can be moved to.

Pods are kept out of plain swap, which writes to a disk in clear. The kernel picks an area by its
priority and not by cgroup. So all pods together get a limit that the areas before it can hold.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path

from k3sprio.host.cgroup.tree import ROOT, Cgroup, kubepods, read_file
from k3sprio.host.cgroup.writer import reclaim
from k3sprio.host.disks import disks_under
from k3sprio.host.features import cgroup_without_writeback, zswap_is_on
from k3sprio.host.memory.pods_limit import own_limit_bytes
from k3sprio.host.procfs import Procfs, SwapArea
from k3sprio.model import names
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import Swap

ALLOW_PLAIN_SWAP = names.CONFIG_FILE.parent / "allow-plain-swap"  # the operator's choice
FAILURE_FILE = Path("/run/k3sprio-swap/failure")  # written by the boot script
# The rest is for what the host swaps out before the limit follows, or while the service is down.
_PODS_PERCENT = 75
_LIMIT_STEPS = 16  # so that systemd is not told of every page


def read_swap(proc: str = "/proc") -> Swap:
    """Sizes and use. The rates are the meter's to add."""
    procfs, top = Procfs(proc), Cgroup(proc).parent.path
    root = Cgroup(f"{top}{ROOT.path}")
    listed = procfs.swap_areas() or []
    barred = barred_areas(listed, top)
    ahead = _ahead_of(barred, listed, procfs)
    areas, percent = (ahead, _PODS_PERCENT) if barred and ahead else (listed, 100)
    zram_bytes = _size_bytes([area for area in areas if area.is_zram]) * percent // 100
    disk_bytes = _size_bytes([area for area in areas if not area.is_zram]) * percent // 100
    slots_bytes = sum(area.used_bytes for area in areas)
    cached_bytes = slots_bytes and min(slots_bytes, procfs.memory_bytes("SwapCached") or 0)

    if all(area.is_zram for area in ahead) and (failure := read_file(f"{top}{FAILURE_FILE}")):
        unusable = f"{failure}, so pods get no disk swap; see `journalctl -u k3sprio-swap`"
    elif barred and not ahead:
        unusable = _why_barred(barred, listed)
    else:
        unusable = _why_unusable(procfs, root, listed) if listed else ""
    if disk_bytes and (limit_bytes := own_limit_bytes(root)) is not None:
        disk_bytes = min(disk_bytes, limit_bytes)
    used_bytes = slots_bytes - cached_bytes
    return Swap(disk_bytes, zram_bytes, used_bytes, unusable=unusable, cached_bytes=cached_bytes)


def pods_limit_bytes(root: Cgroup = ROOT) -> int | None:
    """What keeps all pods together out of plain swap. None if nothing has to."""
    top = root.path.removesuffix(ROOT.path)
    procfs = Procfs(f"{top}/proc")
    listed = procfs.swap_areas() or []
    if not (barred := barred_areas(listed, top)):
        return None
    ahead = _ahead_of(barred, listed, procfs)
    pods_bytes = sum(each.read_int("memory.swap.current") or 0 for each in kubepods(root))
    host_bytes = max(0, sum(area.used_bytes for area in ahead) - pods_bytes)
    step_bytes = _size_bytes(ahead) * _PODS_PERCENT // 100 // _LIMIT_STEPS
    return step_bytes and step_bytes * max(0, _LIMIT_STEPS - round(host_bytes / step_bytes))


def barred_areas(areas: Sequence[SwapArea], top: str = "") -> list[SwapArea]:
    return [] if Path(f"{top}{ALLOW_PLAIN_SWAP}").exists() else plain_areas(areas, top)


def plain_areas(areas: Sequence[SwapArea], top: str = "") -> list[SwapArea]:
    """Those that may write to a disk in clear. The node's files are under `top`."""
    paths = _plain_paths(tuple(replace(area, used_bytes=0) for area in areas), top)
    return [area for area in areas if area.path in paths]


@lru_cache(maxsize=1)  # it reads every mount, and the answer changes only with the areas
def _plain_paths(areas: tuple[SwapArea, ...], top: str) -> set[Path]:
    def is_plain(path: Path) -> bool:
        name = path.name.removesuffix(" (deleted)")
        if str(path.parent) in ("/", "/dev") and Path(f"{top}/sys/class/block/{name}").exists():
            path = Path("/dev", name)  # another mount namespace may have had it without /dev
        elif not path.is_relative_to("/dev") and not Path(f"{top}{path}").exists():
            return True
        return not all(disk.is_encrypted for disk in disks_under(path, top))

    return {area.path for area in areas if is_plain(area.path)}


def _ahead_of(barred: list[SwapArea], areas: list[SwapArea], procfs: Procfs) -> list[SwapArea]:
    """The areas that fill before any barred one is touched."""
    if not barred:
        return areas
    ahead = [area for area in areas if all(area.priority > each.priority for each in barred)]
    leaving_bytes = _leaving_bytes(procfs, areas)  # only its size tells which area that is
    leaving = [area for area in areas if abs(_size_bytes([area]) - leaving_bytes) < MIB]
    if leaving_bytes and leaving and all(area in ahead for area in leaving):
        ahead.remove(leaving[-1])
    return ahead


def _size_bytes(areas: list[SwapArea]) -> int:
    return sum(area.size_bytes or 0 for area in areas)


def _leaving_bytes(procfs: Procfs, areas: list[SwapArea]) -> int:
    """An area is listed until swapoff has emptied it, but it leaves the total at once."""
    total_bytes = procfs.memory_bytes("SwapTotal")
    return 0 if total_bytes is None else max(0, _size_bytes(areas) - total_bytes)


def _why_barred(barred: list[SwapArea], areas: list[SwapArea]) -> str:
    path = max(barred, key=lambda area: area.priority).path
    fix = "`k3sprio install` adds encrypted swap, and with --no-encrypt-swap it allows this"
    if len(barred) < len(areas):
        fix = "the kernel would use it first, so turn it off or lower its priority"
    return f"the swap at {path} is not encrypted, so pods get no swap; {fix}"


def _why_unusable(procfs: Procfs, root: Cgroup, areas: list[SwapArea]) -> str:
    if _leaving_bytes(procfs, areas) > MIB:
        return "swapoff is running; stop it, or run swapon afterwards"
    if procfs.read("sys/vm/swappiness") == "0" and not reclaim_takes_swappiness():
        return "vm.swappiness is 0, so this kernel will not swap pods out; set it to 1 or more"
    if zswap_is_on(root) and (name := cgroup_without_writeback(root)):
        return f"memory.zswap.writeback is 0 in the cgroup {name}, which bars swap; set it to 1"
    if own_limit_bytes(root) == 0:
        return "memory.swap.max is 0 in the cgroup of all pods, kubepods; raise it"
    return ""


@cache
def reclaim_takes_swappiness(root: Cgroup = ROOT) -> bool:
    """From Linux 6.11. Reclaiming nothing changes nothing."""
    return reclaim(root, 0, anon_first=True)
