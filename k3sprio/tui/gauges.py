"""The bars and sparklines of the Now screen."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Literal

from k3sprio.model.quantities import MIB, rate_text
from k3sprio.model.status import NodeStatus, PoolStatus, Status
from k3sprio.render.figures import cores, cpu_and_memory, size
from k3sprio.tui.spans import Line, Span, Tone, fit

Use = Literal["cpu_millis", "memory_bytes", "swap_bytes"]

_PARTS = {"priority": Tone.PRIORITY, "batch": Tone.BATCH, "other": Tone.QUIET, "free": Tone.FAINT}
SOLID, TEXTURED = "▆▆▆▁", "█▒░·"  # a mark for each part, with colour and without
_LEVELS = "▁▂▃▄▅▆▇█"
_LABEL_WIDTH = 5
_FIGURES_WIDTH = 14
_FULL_LEGEND_WIDTH = 88


def bar(parts: Sequence[int], total: int, width: int, marks: str) -> Line:
    """Edges are rounded, not lengths, so the parts never add up to more than the bar."""
    edges = [min(width, round(width * edge / max(1, total))) for edge in accumulate(parts)]
    lengths = [end - start for start, end in pairwise([0, *edges, width])]
    return [(mark * n, tone) for mark, n, tone in zip(marks, lengths, _PARTS.values(), strict=True)]


def use_lines(status: Status, marks: str, width: int) -> list[Line]:
    node = status["node"]
    swap, used, capacity = node["swap"], node["used"], node["capacity"]
    bar_width = max(0, width - _LABEL_WIDTH - _FIGURES_WIDTH)

    def gauge(label: str, use: Use, amount: int, total: int, show: Callable[[int], str]) -> Line:
        name = (label.ljust(_LABEL_WIDTH), Tone.PLAIN)
        if not total:
            return [name, ("none", Tone.QUIET)]
        figures = [(show(amount), Tone.PLAIN), (f"/{show(total)}", Tone.QUIET)]
        return [
            name,
            *bar(_by_role(status, use, amount), total, bar_width, marks),
            *fit(figures, _FIGURES_WIDTH, right=True),
        ]

    swap_bytes = swap["disk_bytes"] + swap["zram_bytes"]
    return [
        gauge("CPU", "cpu_millis", used["cpu_millis"], capacity["cpu_millis"], cores),
        gauge("RAM", "memory_bytes", used["memory_bytes"], capacity["memory_bytes"], size),
        gauge("Swap", "swap_bytes", swap["used_bytes"], swap_bytes, size),
        _legend(status, marks, width),
        _pool_line(status["pool"]),
    ]


def _by_role(status: Status, use: Use, total: int) -> tuple[int, int, int]:
    priority, batch = (
        sum(pod[use] or 0 for pod in status["pods"] if pod["role"] == role)
        for role in ("priority", "batch")
    )
    return priority, batch, max(0, total - priority - batch)


def _legend(status: Status, marks: str, width: int) -> Line:
    """Where there is room, with what each role uses."""
    used = status["node"]["used"]
    cpus = _by_role(status, "cpu_millis", used["cpu_millis"])
    memories = _by_role(status, "memory_bytes", used["memory_bytes"])
    line: list[Span] = [(" " * _LABEL_WIDTH, Tone.PLAIN)]
    for mark, (name, tone), cpu, memory in zip(marks, _PARTS.items(), cpus, memories, strict=False):
        figures = f"{cores(cpu)} CPU, {size(memory)}".ljust(19)
        line += [(mark, tone), (f" {name} ", Tone.QUIET)]
        line.append((figures if width >= _FULL_LEGEND_WIDTH else " ", Tone.PLAIN))
    return line


def _pool_line(pool: PoolStatus) -> Line:
    (cpu, memory), (pool_cpu, pool_memory) = map(cpu_and_memory, (pool["charged"], pool["size"]))
    return [
        ("Batch/pool ", Tone.QUIET),
        (f"{cpu}/{pool_cpu} CPU, {memory}/{pool_memory}", Tone.PLAIN),
    ]


def network_text(status: Status) -> str:
    """Nothing, unless something yields the link."""
    network = status["sections"].get("network", {})
    rates = {"↑": network.get("uplink_bits_per_s"), "↓": network.get("downlink_bits_per_s")}
    parts = [f"{arrow}{rate_text(rate)}" for arrow, rate in rates.items() if rate]
    parts += [f"{network['yielding']} yielding"] if network.get("yielding") else []
    return f"Network {' '.join(parts)}" if parts else ""


@dataclass(frozen=True, slots=True)
class Trend:
    label: str
    read: Callable[[NodeStatus], float | None]
    show: Callable[[float], str]
    least_peak: float  # so that noise on a calm node does not look like a storm
    tone: Tone


def _pressure(label: str, key: Literal["cpu_percent", "memory_percent", "io_percent"]) -> Trend:
    def read(node: NodeStatus) -> float | None:
        return node["pressure"][key] if node["pressure"] else None

    return Trend(label, read, "{:.0f}%".format, 50, Tone.WARN)


def _traffic(label: str, key: Literal["in_bytes_per_s", "out_bytes_per_s"]) -> Trend:
    return Trend(
        label, lambda node: node["swap"][key], lambda n: f"{size(n)}/s", 8 * MIB, Tone.BATCH
    )


PRESSURES = (
    _pressure("CPU", "cpu_percent"),
    _pressure("RAM", "memory_percent"),
    _pressure("I/O", "io_percent"),
)
TRAFFIC = (_traffic("Swap in", "in_bytes_per_s"), _traffic("Swap out", "out_bytes_per_s"))


def sparkline(values: Sequence[float], least_peak: float) -> str:
    peak = max(least_peak, *values)
    return "".join(_LEVELS[math.ceil(value / peak * (len(_LEVELS) - 1) - 0.1)] for value in values)


def trend_lines(samples: Sequence[NodeStatus], width: int) -> list[Line]:
    """One cell a sample, the newest on the right."""
    room = max(1, width - 17)
    lines: list[Line] = []
    for trend in (*PRESSURES, *TRAFFIC):
        label = (trend.label.ljust(9), Tone.PLAIN)
        latest = trend.read(samples[-1])
        if latest is None:
            lines.append([label, ("unavailable", Tone.QUIET)])
            continue
        values = [trend.read(node) or 0 for node in samples[-room:]]
        curve = sparkline(values, trend.least_peak)
        tone = trend.tone if curve.strip(_LEVELS[0]) else Tone.FAINT
        before = (_LEVELS[0] * (room - len(values)), Tone.FAINT)
        lines.append([label, before, (curve, tone), (trend.show(latest).rjust(8), Tone.PLAIN)])
    return lines
