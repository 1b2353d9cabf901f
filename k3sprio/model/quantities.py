"""Sizes, CPU amounts, durations and rates, between text and exact numbers.

`kubernetes.utils.parse_quantity` is not used: importing it costs 20 MiB and half a second.
"""

import math
import re
from fractions import Fraction

from k3sprio.model.errors import quoted

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
UNLIMITED_BYTES = 1 << 62

_NUMBER = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
_QUANTITY = re.compile(rf"\+?({_NUMBER})(?:[eE]([+-]?\d{{1,2}})|\s*([a-zA-Z]{{0,3}}))", re.ASCII)
_SUFFIXES: dict[str, Fraction] = {
    **{unit: Fraction(1000) ** power for power, unit in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{unit + "i": Fraction(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
_DURATION_PART = re.compile(rf"({_NUMBER})\s*([a-zµ]+)\s*", re.ASCII)
_SECONDS = {
    name: seconds
    for seconds, names in {
        1e-9: "ns",
        1e-6: "us µs",
        1e-3: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}
_LONGEST_DURATION_S = 100 * 365 * 86400
_MOST_CORES = 4096
# A capital B would be bytes.
_RATE = re.compile(rf"({_NUMBER})\s*([kKmMgG])(?:(?i:bits?(?:/s)?)|bps|b/s)?", re.ASCII)
_BITS = {"G": 10**9, "M": 10**6, "k": 10**3}
_SLOWEST_BITS_PER_S, _FASTEST_BITS_PER_S = 64_000, 100 * 10**9


def parse_quantity(text: object) -> Fraction:
    """A Kubernetes quantity such as `1500m`, `2Gi` or `1e3`."""
    match = _QUANTITY.fullmatch(str(text).strip())
    if not match or (match[3] or "") not in _SUFFIXES:
        raise ValueError(f"{quoted(text)} is not a quantity. Write it like 500m, 2, 512Mi or 4Gi")
    number, exponent, suffix = match.groups()
    return Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _SUFFIXES[suffix])


def parse_cpu_millis(text: object) -> int:
    match = _QUANTITY.fullmatch(str(text).strip())
    if not match or (match[3] or "") not in ("", "m"):
        raise ValueError(f"{quoted(text)} is not a CPU amount. Write it like 250m or 1.5")
    if (cores := parse_quantity(text)) > _MOST_CORES:
        raise ValueError(
            f"{quoted(text)} is more CPUs than any node has. Write it like 250m or 1.5"
        )
    return math.ceil(cores * 1000)


def parse_bytes(text: object) -> int:
    """A size as a person types it: a quantity, or a spelling such as `4 GiB` or `4gb`."""
    match = _QUANTITY.fullmatch(str(text).strip())
    if match and match[2]:
        return min(math.ceil(parse_quantity(text)), UNLIMITED_BYTES)
    if match and match[3] != "m":  # to Kubernetes, 512m is half a byte
        unit = match[3].lower().removesuffix("b").capitalize()
        if scale := _SUFFIXES.get("k" if unit == "K" else unit):
            return min(math.ceil(Fraction(match[1]) * scale), UNLIMITED_BYTES)
    raise ValueError(f"{quoted(text)} is not a size. Write it like 512Mi or 4Gi")


def parse_duration_s(text: object) -> float:
    """A duration such as `90s`, `1h30m` or `2 days`. Only zero may lack a unit."""
    words = str(text).strip().lower()
    if words == "0":
        return 0.0
    parts = _DURATION_PART.findall(words) if len(words) <= 100 else []
    if not parts or _DURATION_PART.sub("", words) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"{quoted(text)} is not a duration. Write it like 30s, 10m or 1h30m")
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in parts)
    if seconds > _LONGEST_DURATION_S:
        raise ValueError(f"{quoted(text)} is too long. Write a duration under 100 years")
    return seconds


def parse_bits_per_s(text: object) -> int:
    """A link's rate such as `20Mbit`, `512 kbit/s` or, as in a bandwidth annotation, `20M`."""
    if not (match := _RATE.fullmatch(str(text).strip())):
        raise ValueError(f"{quoted(text)} is not a rate in bits. Write it like 512kbit or 20Mbit")
    rate = round(Fraction(match[1]) * _BITS[match[2].upper().replace("K", "k")] / 1000) * 1000
    if not _SLOWEST_BITS_PER_S <= rate <= _FASTEST_BITS_PER_S:
        raise ValueError(f"{quoted(text)} is out of range. Write a rate from 64kbit to 100Gbit")
    return rate


def rate_text(bits_per_s: int) -> str:
    unit = next((unit for unit, scale in _BITS.items() if bits_per_s >= scale), "k")
    return f"{bits_per_s / _BITS[unit]:.9g}{unit}bit"


def cpu_quantity(cpu_millis: int) -> str:
    return f"{cpu_millis}m" if cpu_millis % 1000 else str(cpu_millis // 1000)


def bytes_quantity(size_bytes: int) -> str:
    """The shortest exact quantity."""
    for unit, scale in (("Gi", GIB), ("Mi", MIB), ("Ki", KIB)):
        if size_bytes and size_bytes % scale == 0:
            return f"{size_bytes // scale}{unit}"
    return str(size_bytes)


def duration_text(seconds: float) -> str:
    """An exact duration that `parse_duration_s` reads back."""
    rest_ms, text = round(seconds * 1000), ""
    for unit in ("d", "h", "m", "s", "ms"):
        count, rest_ms = divmod(rest_ms, round(_SECONDS[unit] * 1000))
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def human_cores(cpu_millis: float) -> str:
    return f"{cpu_millis / 1000:.2f}"


def human_bytes(size_bytes: float) -> str:
    """A size rounded for reading."""
    if abs(size_bytes) >= GIB:
        return f"{size_bytes / GIB:.1f}Gi"
    if abs(size_bytes) >= MIB:
        return f"{size_bytes / MIB:.0f}Mi"
    return f"{size_bytes / KIB:.0f}Ki" if size_bytes else "0"


def human_duration(seconds: float) -> str:
    """A duration rounded for reading: two units at most."""
    step_s = 3600 if seconds >= 86400 else 60 if seconds >= 3600 else 1
    return duration_text(max(0, seconds) // step_s * step_s)
