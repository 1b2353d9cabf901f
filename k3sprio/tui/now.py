"""Now: what has priority, what is held back, and why."""

from collections import deque
from functools import partial
from operator import itemgetter
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from k3sprio.history.records import Row
from k3sprio.model.status import NodeStatus, Status, WorkloadStatus
from k3sprio.render.status import room_text, workload_title
from k3sprio.tui import gauges, workloads
from k3sprio.tui.actions import ask_to_pause, ask_to_promote, ask_to_resume
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.entries import entry_columns
from k3sprio.tui.explanation import explain
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Line, Tone, span
from k3sprio.tui.table import Table
from k3sprio.tui.view import View

TREND_SAMPLES = 200
_LEAST_RECENT_EVENTS = 15  # for the first read, before the table has a size

FIRST_STEPS: list[Line] = [
    [("No pod has a role yet, so nothing is held back.", Tone.PLAIN)],
    [("To see what to label, and the commands that do it, run:", Tone.PLAIN)],
    [("  sudo k3sprio suggest", Tone.BATCH)],
]


class Now(View):
    TITLE = "Now"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "sort", "Sort"),
        Binding("S", "reverse", show=False),
        Binding("f", "promote", "Front"),
        Binding("p", "pause", "Pause"),
        Binding("r", "resume", "Resume"),
    ]

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.order = workloads.Order()
        self._samples: deque[NodeStatus] = deque(maxlen=TREND_SAMPLES)
        self._use = Canvas(id="use", classes="panel")
        self._trends = Canvas(id="trends", classes="panel")
        self._first_steps = Canvas(id="first-steps", classes="panel")
        table = partial(Table[WorkloadStatus], key_of=itemgetter("uid"), note_of=workloads.note)
        self.workloads = table(
            lambda pods, width: workloads.workload_columns(pods, self.order, width), id="workloads"
        )
        self.queue = table(workloads.queue_columns, id="queue")
        self.recent: Table[Row] = Table(
            entry_columns, lambda row: row["id"], id="recent", selectable=False
        )

    def compose(self) -> ComposeResult:
        self._use.border_title = "Use"
        self._trends.border_title = "Pressure and swap traffic"
        self.recent.label("Recent")
        yield Horizontal(self._use, self._trends, id="gauges")
        yield from (self._first_steps, self.workloads, self.queue, self.recent)

    @property
    def selected(self) -> WorkloadStatus | None:
        return (self.queue if self.queue.has_focus else self.workloads).selected

    def set_status(self, status: Status | None) -> None:
        if status:
            self._samples.append(status["node"])
        super().set_status(status)

    def poll(self) -> None:
        if self.recent.display:
            rows = max(_LEAST_RECENT_EVENTS, self.recent.page_rows)
            self.read(partial(self.source.history.newest, limit=rows), self._show_recent)

    def redraw(self) -> None:
        status = self.status
        pods = status["pods"] if status else []
        if status:
            marks = gauges.TEXTURED if self.app.no_color else gauges.SOLID
            self._use.draw(partial(gauges.use_lines, status, marks))
            if (subtitle := f"Room {room_text(status['room'])}") != self._use.border_subtitle:
                self._use.border_subtitle = subtitle  # setting it repaints the panel
            if (network := gauges.network_text(status)) != (self._trends.border_subtitle or ""):
                self._trends.border_subtitle = network
            self._trends.draw(partial(gauges.trend_lines, list(self._samples)))
        unlabelled = status and all(pod["role"] == "normal" for pod in pods)
        self._first_steps.show(*FIRST_STEPS if unlabelled else ())

        shown = [pod for pod in pods if workloads.wanted(pod, self.needle)]
        queued = [pod for pod in shown if pod["action"] == "queue"]
        self.queue.show(sorted(queued, key=lambda pod: pod["queue_position"] or len(pods) + 1))
        if not queued and self.queue.has_focus:
            self.workloads.focus()
        self.queue.display = bool(queued)
        nothing = "No workloads." if status else "Unknown until the service answers."
        self.workloads.show(
            self.order.sorted(pod for pod in shown if pod["action"] != "queue"),
            when_empty=[[span("Nothing matches the filter." if pods else nothing, Tone.QUIET)]],
        )
        if self.trouble:
            self.recent.show([], when_empty=self.why_empty(""))
        for table, title in ((self.workloads, "Workloads"), (self.queue, "Queue")):
            table.label(self.heading(f"{title} · {len(table.rows)}"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == ("sort" if self.queue.has_focus else "promote"):
            return False
        return self.source.may_act or action not in ("pause", "resume", "promote")

    def action_sort(self) -> None:
        self._sort(self.order.next())

    def action_reverse(self) -> None:
        self._sort(workloads.Order(self.order.by, not self.order.reverse))

    def action_pause(self) -> None:
        if pod := self.selected:
            ask_to_pause(self.app, self.source, pod)

    def action_resume(self) -> None:
        if pod := self.selected:
            ask_to_resume(self.app, self.source, pod)

    def action_promote(self) -> None:
        if pod := self.selected:
            ask_to_promote(self.app, self.source, pod)

    def on_table_chosen(self) -> None:
        if pod := self.selected:
            explain(self.app, self.source, pod["uid"], workload_title(pod))

    def on_table_header_clicked(self, click: Table.HeaderClicked) -> None:
        by = click.title.strip(" ▴▾").lower()
        if self.workloads.has_focus and by in workloads.SORT_KEYS:
            self._sort(workloads.Order(by, by == self.order.by and not self.order.reverse))

    def _sort(self, order: workloads.Order) -> None:
        self.order = order
        self.redraw()

    def _show_recent(self, rows: list[Row]) -> None:
        if not rows or rows != self.recent.rows:
            self.recent.show(rows, when_empty=[[("Nothing is recorded yet.", Tone.QUIET)]])
