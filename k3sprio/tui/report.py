"""Report: what k3sprio avoided and cost, as `k3sprio report` prints it."""

import time
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content

from k3sprio.history.report import Report
from k3sprio.model.printing import printable
from k3sprio.model.quantities import duration_text
from k3sprio.model.status import Status
from k3sprio.render.report import report_lines
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.source import Source
from k3sprio.tui.spans import matches, wrapped
from k3sprio.tui.view import View

_DAY_S = 86400
_SPANS_S = (3600, _DAY_S, 7 * _DAY_S, 30 * _DAY_S, 90 * _DAY_S)


class ReportView(View):
    TITLE = "Report"
    LEAST_REST_S = 5
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("plus,equals_sign", "zoom(-1)", "Period", key_display="+ -"),
        Binding("minus", "zoom(1)", show=False),
    ]

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._span_s = 7 * _DAY_S
        self._lines: list[str] = []
        self._text = Canvas()
        self._panel = VerticalScroll(self._text, id="answers", classes="panel")

    def compose(self) -> ComposeResult:
        yield self._panel

    def poll(self) -> None:
        if self.has_rested:
            self._read_period()

    def set_status(self, status: Status | None) -> None:
        """It shows only the history."""

    def redraw(self) -> None:
        lines = [line for line in self._lines if matches(self.needle, line)]
        if self.trouble or not lines:
            self._text.draw(lambda _: self.why_empty("Reading the history…"))
        else:
            self._text.draw(partial(wrapped, lines))
        title = printable(self.heading(f"Report · the last {duration_text(self._span_s)}"))
        self._panel.border_title = Content(title)

    def action_zoom(self, steps: int) -> None:
        index = _SPANS_S.index(self._span_s) + steps
        self._span_s = _SPANS_S[max(0, min(index, len(_SPANS_S) - 1))]
        self._read_period()

    def _read_period(self) -> None:
        now_at = time.time()
        self.read(partial(self.source.history.report, now_at - self._span_s, now_at), self._keep)

    def _keep(self, report: Report) -> None:
        self._lines = report_lines(report)
        self.redraw()
