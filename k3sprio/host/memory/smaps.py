"""A process's memory mappings, from /proc/PID/smaps."""

from collections.abc import Iterator
from typing import NamedTuple

from k3sprio.model.quantities import KIB, MIB

_SPARSEST_SHARE = 64  # some mappings are terabytes of next to nothing


class MemoryMapping(NamedTuple):
    addresses: range
    is_private_anon: bool
    clean_bytes: int  # in RAM, and unchanged since they were read or written
    dirty_bytes: int
    swap_bytes: int

    def is_worth_paging_out(self, size_bytes: int) -> bool:
        """For the sake of that much of it."""
        least_bytes = max(MIB, len(self.addresses) // _SPARSEST_SHARE)
        return self.is_private_anon and size_bytes >= least_bytes


def read_smaps(path: str) -> Iterator[MemoryMapping]:
    """The file can be huge, so it is streamed."""
    heading, clean_bytes, dirty_bytes = [b""], 0, 0
    with open(path, "rb") as lines:  # noqa: PTH123
        for line in lines:
            if not line[:1].isupper():
                heading = line.split(None, 5)
            elif line.startswith(b"Private_Clean:"):
                clean_bytes = _size_bytes(line)
            elif line.startswith(b"Private_Dirty:"):
                dirty_bytes = _size_bytes(line)
            elif line.startswith(b"Swap:"):
                span, permissions, _offset, _device, inode = heading[:5]
                addresses = range(*(int(address, 16) for address in span.split(b"-")))
                is_anon = permissions.endswith(b"p") and inode == b"0"
                yield MemoryMapping(addresses, is_anon, clean_bytes, dirty_bytes, _size_bytes(line))


def in_steps(addresses: range, step_bytes: int) -> Iterator[tuple[int, int]]:
    """The address and size of each."""
    return ((start, min(step_bytes, addresses.stop - start)) for start in addresses[::step_bytes])


def _size_bytes(line: bytes) -> int:
    return int(line.split()[1]) * KIB
