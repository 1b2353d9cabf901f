"""A process's memory mappings, from /proc/PID/smaps."""

from collections.abc import Iterator
from typing import NamedTuple

from k3sprio.model.quantities import KIB


class MemoryMapping(NamedTuple):
    addresses: range
    is_private_anon: bool
    dirty_bytes: int  # of its private pages: those in RAM that have no up-to-date copy in swap
    swap_bytes: int


def read_smaps(path: str) -> Iterator[MemoryMapping]:
    """The file can be huge, so it is streamed."""
    heading, dirty_bytes = [b"0-0"], 0
    with open(path, "rb") as lines:  # noqa: PTH123
        for line in lines:
            if line.startswith(b"Private_Dirty:"):
                dirty_bytes = int(line.split()[1]) * KIB
            elif line.startswith(b"Swap:"):
                span, permissions, _offset, _device, inode = heading[:5]
                addresses = range(*(int(address, 16) for address in span.split(b"-")))
                is_private_anon = permissions.endswith(b"p") and inode == b"0"
                swap_bytes = int(line.split()[1]) * KIB
                yield MemoryMapping(addresses, is_private_anon, dirty_bytes, swap_bytes)
            elif not line[:1].isupper():
                heading = line.split(None, 5)
