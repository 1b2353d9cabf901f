"""The node's swap devices."""

from k3sprio.host.cgroups import read_file
from k3sprio.model.quantities import KIB
from k3sprio.model.snapshots import Swap


def read_swap(proc: str = "/proc") -> Swap:
    """Sizes and use. The rates are the meter's to add."""
    disk_bytes = zram_bytes = used_bytes = 0
    for line in (read_file(f"{proc}/swaps") or "").splitlines()[1:]:
        name, *_, size_kib, used_kib, _priority = line.split()
        used_bytes += int(used_kib) * KIB
        if name.removeprefix("/dev").startswith("/zram"):  # another mount namespace drops /dev
            zram_bytes += int(size_kib) * KIB
        else:
            disk_bytes += int(size_kib) * KIB
    return Swap(disk_bytes, zram_bytes, used_bytes)
