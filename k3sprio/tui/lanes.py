"""The timeline's lanes and its time axis."""

import math
import time
from dataclasses import dataclass
from itertools import groupby

from k3sprio.history.moments import local_time
from k3sprio.history.records import Lane, SpanState
from k3sprio.tui.spans import Line, Span, Tone

_MINUTE_S, _HOUR_S, _DAY_S = 60, 3600, 86400
SPANS_S = (60, 300, 900, _HOUR_S, 6 * _HOUR_S, _DAY_S, 7 * _DAY_S, 28 * _DAY_S)
_TICKS_S = (5, 15, 30, 60, 120, 300, 900, 1800, *(n * _HOUR_S for n in (1, 2, 6, 12, 24, 48, 168)))
_TICK_CELLS = 11
_TICK = "▏"

# The less a workload may run, the thinner its lane.
MARKS: dict[SpanState, Span] = {
    SpanState.PRIORITY: ("▇", Tone.PRIORITY),
    SpanState.RUNNING: ("▆", Tone.GOOD),
    SpanState.THROTTLED: ("▄", Tone.WARN),
    SpanState.PAUSED: ("▂", Tone.PAUSED),
    SpanState.QUEUED: ("·", Tone.QUIET),
}
LEGEND: Line = [
    piece
    for state, (mark, tone) in MARKS.items()
    for piece in ((mark * 2, tone), (f" {state}  ", Tone.QUIET))
]


@dataclass(frozen=True, slots=True)
class Period:
    since_at: float
    until_at: float
    columns: int

    @classmethod
    def ending(cls, end_at: float, span_s: float, columns: int) -> "Period":
        """Columns lie on a fixed grid, so that the past does not flicker as it scrolls by."""
        column_s = span_s / columns
        until_at = math.ceil(end_at / column_s) * column_s
        return cls(until_at - span_s, until_at, columns)


def lane_line(lane: Lane, axis: str) -> Line:
    """Where the lane is empty, the axis's ticks go on down as a grid."""
    cells = (
        MARKS[state] if state else (_TICK if above == _TICK else " ", Tone.FAINT)
        for state, above in zip(lane.cells, axis.ljust(len(lane.cells)), strict=True)
    )
    return [(mark * len(list(run)), tone) for (mark, tone), run in groupby(cells)]


def axis(period: Period) -> str:
    """Round local times, each with a tick in its own column."""
    column_s = (period.until_at - period.since_at) / period.columns
    step_s = next((s for s in _TICKS_S if s / column_s >= _TICK_CELLS), _TICKS_S[-1])
    form = "%T" if step_s < _MINUTE_S else "%H:%M"
    offset_s = time.localtime(period.until_at).tm_gmtoff
    first_at = math.ceil((period.since_at + offset_s) / step_s) * step_s - offset_s
    text = ""
    for at in range(first_at, int(period.until_at), step_s):
        column = int((at - period.since_at) / column_s)
        midnight = (at + offset_s) % _DAY_S == 0
        # Across a change of the clocks a day's tick is an hour out, so its name comes from noon.
        label = _TICK + (local_time(at + _DAY_S / 2, "%b %d") if midnight else local_time(at, form))
        if len(text) <= column <= period.columns - len(label):
            text = text.ljust(column) + label
    return text
