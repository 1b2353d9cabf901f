"""What opens above the dashboard: details, help and questions."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical, VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Button

from k3sprio.model.printing import printable
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.spans import Line, Tone, span

_KEYS = {
    "1 2 3 4 5": "Now, Timeline, History, Health, Report",
    "↑ ↓  j k": "Select a row; also PgUp, PgDn, Home, End",
    "Tab": "Go to the next table",
    "Enter": "Explain the selected row",
    "/": "Filter; Esc clears it",
    "s  S": "Sort by the next column; reverse the order",
    "p  r": "Pause or resume the selected workload",
    "f": "Move the selected pod to the front of the queue",
    "R": "Let all batch work run freely for a while",
    "+ -  ← →  n": "Timeline: zoom, move, back to now. Report: the period",
    "d": "Health: run the doctor again",
    "t": "Light or dark",
    "q": "Quit",
}
HELP: list[Line] = [
    *([(key.ljust(13), Tone.BATCH), (use, Tone.PLAIN)] for key, use in _KEYS.items()),
    [],
    [("Click a tab, a row or a heading; double-click to explain.", Tone.QUIET)],
    [("! ", Tone.BAD), ("marks a workload with a warning. Enter shows it.", Tone.QUIET)],
    [("HELD is the time that it has lost. STARTS and ENDS are estimates.", Tone.QUIET)],
    [("Batch/pool: what batch work needs, and what is left for it.", Tone.QUIET)],
    [("CPU is in cores. Pressure is the share of time that work waited.", Tone.QUIET)],
]


class Details(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter,q,question_mark", "dismiss")]

    def __init__(self, title: str, lines: Sequence[Line]) -> None:
        super().__init__()
        self.title = printable(title)
        self.body = Canvas(*lines)

    def compose(self) -> ComposeResult:
        with VerticalScroll(classes="dialog") as dialog:
            dialog.border_title = Content(self.title or "")
            dialog.border_subtitle = "Esc closes"
            yield self.body

    def on_click(self, event: events.Click) -> None:
        if event.widget is self:
            self.dismiss()


class Confirm(ModalScreen[bool]):
    AUTO_FOCUS = "#no"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("y", "dismiss(True)"),
        Binding("n,escape,q", "dismiss(False)"),
        Binding("left,right", "app.focus_next"),
    ]

    def __init__(self, question: str, consequence: str) -> None:
        super().__init__()
        self.body = Canvas([span(question)], [], [span(consequence, Tone.QUIET)])

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield self.body
            with Horizontal():
                yield Button("Yes (y)", id="yes", compact=True)
                yield Button("No (n)", id="no", compact=True)

    def on_button_pressed(self, press: Button.Pressed) -> None:
        self.dismiss(press.button.id == "yes")
