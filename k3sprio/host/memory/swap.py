"""The node's swap devices, and whether pods can be moved to them."""

from functools import cache

from k3sprio.host.cgroup.tree import ROOT, Cgroup
from k3sprio.host.cgroup.writer import reclaim
from k3sprio.host.features import cgroup_without_writeback, zswap_is_on
from k3sprio.host.procfs import Procfs
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import Swap


def read_swap(proc: str = "/proc") -> Swap:
    """Sizes and use. The rates are the meter's to add."""
    procfs = Procfs(proc)
    areas = procfs.swap_areas() or []
    listed_bytes = sum(area.size_bytes or 0 for area in areas)
    zram_bytes = sum(area.size_bytes or 0 for area in areas if area.is_zram)
    slots_bytes = sum(area.used_bytes for area in areas)
    cached_bytes = slots_bytes and min(slots_bytes, procfs.memory_bytes("SwapCached") or 0)
    unusable = _why_unusable(procfs, listed_bytes) if listed_bytes else ""
    sizes = listed_bytes - zram_bytes, zram_bytes, slots_bytes - cached_bytes
    return Swap(*sizes, unusable=unusable, cached_bytes=cached_bytes)


def _why_unusable(procfs: Procfs, listed_bytes: int) -> str:
    # A device is listed until swapoff has emptied it, but its free part leaves the total at once.
    total_bytes = procfs.memory_bytes("SwapTotal")
    if total_bytes is not None and total_bytes < listed_bytes - MIB:
        return "swapoff is running; stop it, or run swapon afterwards"
    if procfs.read("sys/vm/swappiness") == "0" and not reclaim_takes_swappiness():
        return "vm.swappiness is 0, so this kernel will not swap pods out; set it to 1 or more"
    root = Cgroup(procfs.path).parent / "sys/fs/cgroup"
    if zswap_is_on(root) and (name := cgroup_without_writeback(root)):
        return f"memory.zswap.writeback is 0 in the cgroup {name}, which bars swap; set it to 1"
    return ""


@cache
def reclaim_takes_swappiness(root: Cgroup = ROOT) -> bool:
    """From Linux 6.11. Reclaiming nothing changes nothing."""
    return reclaim(root, 0, anon_first=True)
