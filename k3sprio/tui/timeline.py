"""Timeline: a lane for each workload, under the priority episodes that held it back."""

import time
from collections.abc import Sequence
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from k3sprio.history.moments import local_time
from k3sprio.history.records import Lane, SpanState, Timeline
from k3sprio.model.quantities import duration_text
from k3sprio.tui import lanes
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.explanation import explain
from k3sprio.tui.lanes import SPANS_S, Period
from k3sprio.tui.source import Source
from k3sprio.tui.spans import ROLE_TONES, Line, Tone, matches, name_line
from k3sprio.tui.table import Column, Table
from k3sprio.tui.view import View

MAX_LANES = 150


class Lanes(View):
    TITLE = "Timeline"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", "zoom(-1)", "Zoom", key_display="+ -"),
        Binding("minus", "zoom(1)", show=False),
        Binding("left,h", "pan(-1)", "Move", key_display="← →", priority=True),
        Binding("right,l", "pan(1)", show=False, priority=True),
        Binding("n", "present", "Now"),
    ]

    def __init__(self, source: Source, span_s: int) -> None:
        super().__init__(source)
        self.span_s = span_s
        self.end_at: float | None = None  # None follows the present
        self.table: Table[Lane] = Table(self._columns, lambda lane: lane.uid, id="lanes")
        self._shown: tuple[Period, Timeline] | None = None

    def compose(self) -> ComposeResult:
        yield self.table
        yield Canvas(lanes.LEGEND, id="legend")

    def poll(self) -> None:
        if self.has_rested:
            self._read_period()

    def redraw(self) -> None:
        rows: list[Lane] = []
        note = ""
        if self._shown and not self.trouble:
            timeline = self._shown[1]
            rows = [lane for lane in timeline.lanes if matches(self.needle, lane.title, lane.role)]
            if rows:
                cells = [SpanState.PRIORITY if claimed else None for claimed in timeline.priority]
                rows.insert(0, Lane("", "Priority episodes", "", cells))
            note = f" · the {MAX_LANES} most recently active" if timeline.truncated else ""
        self.table.show(
            rows, when_empty=self.why_empty("No priority or batch work in this period.")
        )
        end = "now" if self.end_at is None else local_time(self.end_at, "%F %T")
        self.table.label(self.heading(f"Timeline · {duration_text(self.span_s)} up to {end}{note}"))

    def action_zoom(self, steps: int) -> None:
        index = SPANS_S.index(self.span_s) + steps
        self.span_s = SPANS_S[max(0, min(index, len(SPANS_S) - 1))]
        self._read_period()

    def action_pan(self, steps: int) -> None:
        now_at = time.time()
        end_at = (self.end_at or now_at) + steps * self.span_s / 4
        self.end_at = end_at if end_at < now_at - self.span_s / 8 else None
        self._read_period()

    def action_present(self) -> None:
        self.end_at = None
        self._read_period()

    def on_resize(self) -> None:
        self._read_period()

    def on_table_chosen(self) -> None:
        if (lane := self.table.selected) and lane.uid:
            explain(self.app, self.source, lane.uid, lane.title)

    def _read_period(self) -> None:
        width = self.size.width
        columns = width - min(40, max(18, width // 5)) - 5  # borders, gaps and the scrollbar
        if columns < 1:
            return
        period = Period.ending(self.end_at or time.time(), self.span_s, columns)

        def ask() -> Timeline:
            return self.source.history.timeline(
                period.since_at, period.until_at, columns, MAX_LANES
            )

        def keep(timeline: Timeline) -> None:
            self._shown = period, timeline
            self.redraw()

        self.read(ask, keep)

    def _columns(self, _: Sequence[Lane], width: int) -> list[Column[Lane]]:
        if not self._shown:
            return []
        period = self._shown[0]
        name_width = max(0, width - period.columns - 2)

        def name(lane: Lane) -> Line:
            namespace, _, name = lane.title.rpartition("/")
            return name_line(namespace, name, name_width, ROLE_TONES.get(lane.role, Tone.PLAIN))

        axis = lanes.axis(period)
        return [
            Column("WORKLOAD", name_width, name),
            Column(axis, period.columns, lambda lane: lanes.lane_line(lane, axis)),
        ]
