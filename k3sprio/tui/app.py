"""The dashboard: five views of one service and its history."""

import asyncio
import os
import signal
from typing import ClassVar

from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.widgets import ContentSwitcher, Footer, Input, Tab, Tabs

from k3sprio.model.errors import K3sprioError
from k3sprio.model.status import Status
from k3sprio.tui import headline, themes
from k3sprio.tui.actions import ask_to_release
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.dialogs import HELP, Details
from k3sprio.tui.hangup import exit_on_hangup
from k3sprio.tui.health import Health
from k3sprio.tui.history import HistoryView
from k3sprio.tui.now import Now
from k3sprio.tui.report import ReportView
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Tone
from k3sprio.tui.timeline import Lanes
from k3sprio.tui.view import View

POLL_S = 1.0
MAX_FILTER_LENGTH = 200
_TOP_CELLS = 59  # of the name and the tabs


class Dashboard(App[None]):
    TITLE = "k3sprio"
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "#workloads"
    BINDINGS: ClassVar[list[BindingType]] = [
        # Over a slow link, keys come in bursts. Those that move the focus act before the next is
        # read, or the q of /queue would quit.
        *(Binding(str(n + 1), f"view({n})", show=False, priority=True) for n in range(5)),
        Binding("slash", "filter", "Filter", priority=True),
        Binding("R", "release", "Release"),
        Binding("escape", "clear_filter", show=False),
        Binding("t", "switch_theme", show=False),
        Binding("question_mark", "help", "Help"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]

    def __init__(self, source: Source, *, theme: str | None = None, span_s: int = 900) -> None:
        # With ansi_color, NO_COLOR leaves the terminal's own colours instead of painting greys.
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)
        self.HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (70, "-wide")]
        self.VERTICAL_BREAKPOINTS = [(0, "-tiny"), (20, "-short"), (32, "-tall")]
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        self.theme = theme or themes.likely_theme(os.environ)
        self.animation_level = "none"  # every frame costs bytes over SSH
        self.source = source
        self.now, self.timeline = Now(source), Lanes(source, span_s)
        self.journal, self.health = HistoryView(source), Health(source)
        self.views: list[View] = [self.now, self.timeline, self.journal, self.health]
        self.views.append(ReportView(source))
        self.view: View = self.now
        self._tabs = Tabs(
            *(Tab(f"{n} {view.TITLE}", id=f"tab-{n}") for n, view in enumerate(self.views, 1))
        )
        self._tabs.can_focus = False
        self._switcher = ContentSwitcher(*self.views, initial=self.now.id)
        self._badge, self._headline = Canvas(id="badge"), Canvas(id="headline")
        self._risk = Canvas(id="risk")
        self._filter = Input(
            placeholder="Filter: Enter keeps it, Esc clears it",
            max_length=MAX_FILTER_LENGTH,
            select_on_focus=False,
            compact=True,
        )
        self._filter.cursor_blink = False

    def compose(self) -> ComposeResult:
        name = Canvas([(" k3sprio", Tone.BATCH)], id="name")
        yield Horizontal(name, self._tabs, self._badge, id="top")
        yield from (self._headline, self._risk, self._switcher, self._filter)
        yield Footer()

    def on_mount(self) -> None:
        if not self.is_headless:  # hand the terminal back in order
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.exit)
            exit_on_hangup()
        self._show_status(None, "")
        start(self, self._follow_service)
        self.set_interval(POLL_S, self._poll_view)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action in ("view", "filter"):
            return not self.screen.is_modal and self.focused is not self._filter
        return action != "release" or self.source.may_act

    def action_view(self, index: int) -> None:
        self.view = self.views[index]
        with self._tabs.prevent(Tabs.TabActivated):
            self._tabs.active = f"tab-{index + 1}"
        self._switcher.current = self.view.id
        self.view.redraw()
        self._poll_view()
        self._focus_view()

    def action_release(self) -> None:
        ask_to_release(self, self.source)

    def action_filter(self) -> None:
        self._filter.value = self.view.needle
        self._filter.display = True
        self.screen.set_focus(self._filter)

    def action_clear_filter(self) -> None:
        if self.view.needle:
            self.view.set_filter("")
        if self.focused is self._filter:
            self._focus_view()

    def action_switch_theme(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name

    def action_help(self) -> None:
        self.push_screen(Details("Keys", HELP))

    def on_tabs_tab_activated(self, event: Tabs.TabActivated) -> None:
        self.action_view(int(str(event.tab.id).removeprefix("tab-")) - 1)

    def on_input_changed(self, event: Input.Changed) -> None:
        if self._filter.display and event.value.strip() != self.view.needle:
            self.view.set_filter(event.value.strip())

    def on_input_submitted(self) -> None:
        self._focus_view()

    def on_input_blurred(self) -> None:
        self._filter.display = False

    def _focus_view(self) -> None:
        self._filter.display = False
        panels = [each for each in self.view.query(".panel") if each.can_focus]
        for panel in panels[:1]:  # none is left as the app closes
            panel.screen.set_focus(panel)

    def _poll_view(self) -> None:
        if not self.view.reading:
            self.view.poll()

    async def _follow_service(self) -> None:
        while True:
            try:
                self._show_status(await in_thread(self.source.service.status), "")
            except K3sprioError as error:
                self._show_status(None, str(error))
            await asyncio.sleep(POLL_S)

    def _show_status(self, status: Status | None, trouble: str) -> None:
        if not self.is_running:  # an answer may come while the screens are taken down
            return
        room = self.size.width - _TOP_CELLS
        self._badge.show(headline.badge(status, trouble, room, may_act=self.source.may_act))
        self._headline.show(*headline.headline(status, trouble))
        self._risk.show(*headline.risk(status))
        self.now.set_class(bool(trouble), "-down")
        for view in self.views:
            view.set_status(status)
        if status and self.app_focus and not self.screen.focused:  # its table was hidden
            self._focus_view()
