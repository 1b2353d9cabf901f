"""Numbers as every command and the dashboard show them. None is a figure that is not known."""

from k3sprio.model.quantities import UNLIMITED_BYTES, human_bytes, human_cores, human_duration
from k3sprio.model.status import Amounts

UNKNOWN = "-"


def cores(cpu_millis: float | None) -> str:
    return UNKNOWN if cpu_millis is None else human_cores(cpu_millis)


def size(size_bytes: float | None) -> str:
    if size_bytes is None:
        return UNKNOWN
    return "unlimited" if size_bytes >= UNLIMITED_BYTES else human_bytes(size_bytes)


def cpu_and_memory(amounts: Amounts) -> tuple[str, str]:
    return cores(amounts["cpu_millis"]), size(amounts["memory_bytes"])


def duration(seconds: float | None, *, tenths: bool = False) -> str:
    if seconds is None:
        return UNKNOWN
    return f"{seconds:.1f}s" if tenths and seconds < 60 else human_duration(seconds)


def share(seconds: float | None, of_s: float) -> str:
    """A time, and what part of another it is."""
    if not seconds or seconds < 0.05 or not of_s:
        return UNKNOWN if seconds is None else "0s"
    return f"{duration(seconds, tenths=True)} ({min(1, seconds / of_s):.1%})"


def counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number} {noun}s"
