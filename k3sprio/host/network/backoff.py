"""Slowing a cgroup's TCP down when a queue builds up, wherever on the path that is.

A small BPF program sees each packet that the cgroup sends. If the connection's round trip is well
over its shortest, the program lets the packet go and reports congestion, and TCP lowers its window
as it would after a loss. So it reaches connections that are open already, and changes none of their
settings. The kernel detaches it when this process ends, so there is nothing to put on record.
"""

import ctypes
import os
import struct
import time
from collections.abc import Iterable
from contextlib import ExitStack

from k3sprio.host import syscalls
from k3sprio.host.cgroup.tree import Cgroup

_QUEUE_US = 40_000  # any less, and more of a link's jitter passes for a queue
_LEAST_WINDOW = 2  # segments, since a single one waits for a delayed ACK

# The kernel forgets the shortest round trip after 300 s, so a queue that lasts would pass for the
# length of the path. It is therefore drained for 2 s, at first and then every 275 s.
_TICK_BITS, _DRAIN_TICKS, _PERIOD_TICKS = 28, 8, 1024

# From linux/bpf.h.
_PROG_LOAD, _LINK_CREATE, _CGROUP_SKB, _EGRESS = 5, 28, 8, 1
_KTIME_GET_NS, _TCP_SOCK, _SEND, _SEND_AND_REPORT_CONGESTION = 5, 96, 1, 3
_SOCKET_AT, _WINDOW_AT, _SRTT_AT, _MIN_RTT_AT, _DELIVERED_AT, _INTERVAL_AT = 168, 0, 4, 8, 36, 40
_LOAD_32, _LOAD_64, _SET, _COPY, _CALL, _EXIT = 0x61, 0x79, 0xB7, 0xBF, 0x85, 0x95
_ADD, _AND, _SHIFT_RIGHT, _TIMES_REGISTER = 0x07, 0x57, 0x77, 0x2F
_IF_EQUAL, _IF_BELOW, _IF_AT_MOST, _IF_AT_MOST_REGISTER = 0x15, 0xA5, 0xB5, 0xBD
_TO_END = None


def program(now_ns: int) -> bytes:
    first_drain_ends = (now_ns >> _TICK_BITS) + _DRAIN_TICKS
    # An operation, its target and source registers, an offset or a jump, and a constant.
    steps: list[tuple[int, int, int, int | None, int]] = [
        (_LOAD_64, 6, 1, _SOCKET_AT, 0),
        (_IF_EQUAL, 6, 0, _TO_END, 0),
        (_CALL, 0, 0, 0, _KTIME_GET_NS),
        (_COPY, 7, 0, 0, 0),
        (_COPY, 1, 6, 0, 0),
        (_CALL, 0, 0, 0, _TCP_SOCK),
        (_IF_EQUAL, 0, 0, _TO_END, 0),
        (_LOAD_32, 1, 0, _WINDOW_AT, 0),
        (_IF_AT_MOST, 1, 0, _TO_END, _LEAST_WINDOW),
        # r3 = the longest round trip to allow. During a drain, the shortest counts as zero.
        (_SET, 3, 0, 0, 0),
        (_SHIFT_RIGHT, 7, 0, 0, _TICK_BITS),
        (_IF_BELOW, 7, 0, 3, first_drain_ends),
        (_AND, 7, 0, 0, _PERIOD_TICKS - 1),
        (_IF_BELOW, 7, 0, 1, _DRAIN_TICKS),
        (_LOAD_32, 3, 0, _MIN_RTT_AT, 0),
        (_ADD, 3, 0, 0, _QUEUE_US),
        # The smoothed round trip, which is kept in eighths, must be over that.
        (_LOAD_32, 2, 0, _SRTT_AT, 0),
        (_SHIFT_RIGHT, 2, 0, 0, 3),
        (_IF_AT_MOST_REGISTER, 2, 3, _TO_END, 0),
        # It lags, so the present window must also take longer than that at the present rate.
        (_LOAD_32, 2, 0, _INTERVAL_AT, 0),
        (_TIMES_REGISTER, 1, 2, 0, 0),
        (_LOAD_32, 2, 0, _DELIVERED_AT, 0),
        (_TIMES_REGISTER, 3, 2, 0, 0),
        (_IF_AT_MOST_REGISTER, 1, 3, _TO_END, 0),
        (_SET, 0, 0, 0, _SEND_AND_REPORT_CONGESTION),
        (_EXIT, 0, 0, 0, 0),
    ]
    end = len(steps)
    steps += [(_SET, 0, 0, 0, _SEND), (_EXIT, 0, 0, 0, 0)]
    return b"".join(
        struct.pack("<BBhi", code, to | source << 4, end - at - 1 if jump is None else jump, value)
        for at, (code, to, source, jump, value) in enumerate(steps)
    )


class Backoff:
    def __init__(self) -> None:
        self.trouble = ""
        self._links: dict[int, int] = {}  # descriptors, by the cgroup's inode

    def want(self, cgroups: Iterable[Cgroup]) -> list[Cgroup]:
        """Returns those for which it is in force. Some may not exist."""
        wanted = {inode: cgroup for cgroup in cgroups if (inode := cgroup.inode())}
        for inode in self._links.keys() - wanted.keys():
            os.close(self._links.pop(inode))
        if new := wanted.keys() - self._links.keys():
            self.trouble = ""
        for inode in new:
            try:
                self._links[inode] = _attach(wanted[inode])
            except OSError as error:
                if wanted[inode].inode() == inode:  # or else it has just gone
                    self.trouble = (
                        "Batch work's TCP does not yield the uplink, since the kernel refused a "
                        f"BPF program: {error.strerror}. Use Linux 5.8 or newer, or set "
                        "network.yield to false."
                    )
        return [wanted[inode] for inode in self._links]


def load() -> int:
    code = program(time.monotonic_ns())
    buffers = ctypes.create_string_buffer(code), ctypes.create_string_buffer(b"MIT")
    fields = _CGROUP_SKB, len(code) // 8, *map(ctypes.addressof, buffers), b"k3sprio", _EGRESS
    return syscalls.bpf(_PROG_LOAD, struct.pack("IIQQ24x16s4xI", *fields))


def _attach(cgroup: Cgroup) -> int:
    with ExitStack() as opened:
        opened.callback(os.close, folder := os.open(cgroup.path, os.O_RDONLY | os.O_CLOEXEC))
        opened.callback(os.close, loaded := load())
        return syscalls.bpf(_LINK_CREATE, struct.pack("III4x", loaded, folder, _EGRESS))
