"""System calls that Python lacks, or that its portable builds do."""

import ctypes
import errno
import logging
import mmap
import os
import resource
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# The same numbers on every architecture.
_PIDFD_OPEN, _PROCESS_MADVISE, _PR_SET_PDEATHSIG = 434, 440, 1
# By the interpreter's architecture, since a 64-bit kernel may run a 32-bit Python.
_BPF = {"x86_64": 321, "aarch64": 280, "arm": 386}
_libc = ctypes.CDLL(None, use_errno=True)
log = logging.getLogger(__name__)

_MCL_CURRENT, _MCL_ONFAULT, _MADV_PAGEOUT = 1, 4, 21  # the same on x86-64 and arm64


def open_process(pid: int) -> int:
    """A pidfd, which unlike the number never comes to mean another process."""
    return _call(_PIDFD_OPEN, pid, 0)


@contextmanager
def process(pid: int) -> Iterator[int]:
    pidfd = open_process(pid)
    try:
        yield pidfd
    finally:
        os.close(pidfd)


def die_with_parent() -> None:
    _libc.prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))


def will_need(pidfd: int, address: int, size_bytes: int) -> None:
    """Have the kernel read this part of a process's memory from swap."""
    _advise(pidfd, address, size_bytes, mmap.MADV_WILLNEED)


def page_out(pidfd: int, address: int, size_bytes: int) -> None:
    """Have the kernel start writing the dirty pages of this part to swap, and drop the clean."""
    _advise(pidfd, address, size_bytes, _MADV_PAGEOUT)


def _advise(pidfd: int, address: int, size_bytes: int, advice: int) -> None:
    span = (ctypes.c_size_t * 2)(address, size_bytes)
    _call(_PROCESS_MADVISE, pidfd, ctypes.addressof(span), 1, advice, 0)


def bpf(command: int, attributes: bytes) -> int:
    architecture = os.uname().machine
    if sys.maxsize < 2**32:
        architecture = "arm" if architecture.startswith(("arm", "aarch")) else ""
    if architecture not in _BPF:
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))
    buffer = ctypes.create_string_buffer(attributes, len(attributes))
    return _call(_BPF[architecture], command, ctypes.addressof(buffer), len(attributes))


def _call(number: int, *arguments: int) -> int:
    """Raises OSError."""
    result: int = _libc.syscall(*map(ctypes.c_long, (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def return_free_heap() -> None:
    """Starting up leaves some behind, and locked pages could not be given back later."""
    if hasattr(_libc, "malloc_trim"):  # musl has none
        _libc.malloc_trim(0)


def lock_in_memory() -> None:
    """When memory is short, reading our code back would wait behind swap.

    It locks only pages that are touched, of what is mapped now. The unit lifts the limit for it.
    """
    if resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] != resource.RLIM_INFINITY:
        return
    if _libc.mlockall(_MCL_CURRENT | _MCL_ONFAULT):
        why = os.strerror(ctypes.get_errno())
        log.warning("Cannot lock the service in RAM (%s), so it may be slow under pressure.", why)
