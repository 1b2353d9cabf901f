"""A table whose selection follows its row, and which repaints only the lines that changed.

Textual's DataTable drops all its caches on any change, which is too dear for a table that
changes every second on a small node.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate, zip_longest
from typing import ClassVar, Generic, TypeVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from k3sprio.model.printing import printable
from k3sprio.tui.spans import Line, Span, Tone, fit, merged

Row = TypeVar("Row")
GAP = 1  # before each column; the first holds the selection's mark


@dataclass(frozen=True, slots=True)
class Column(Generic[Row]):
    title: str
    width: int
    cell: Callable[[Row], Line]
    right: bool = False


def width_left(width: int, columns: Sequence[Column[Row]]) -> int:
    """The width for one more column."""
    return max(0, width - sum(column.width + GAP for column in columns) - GAP)


@lru_cache(maxsize=128)
def _tinted(base: Style, colour: str) -> Style:
    return base + Style(color=colour)


class Table(ScrollView, Generic[Row], can_focus=True):
    COMPONENT_CLASSES: ClassVar[set[str]] = {"table--header", "table--selected"}
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up,k", "move(-1)", show=False),
        Binding("down,j", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("home,g", "jump(False)", show=False),
        Binding("end,G", "jump(True)", show=False),
        Binding("enter", "choose", "Explain", key_display="enter"),
    ]

    class Moved(Message):
        """The selection is on another row, or the view has scrolled."""

    class Chosen(Message):
        """Enter, or a double click, on the selected row."""

    @dataclass
    class HeaderClicked(Message):
        title: str

    def __init__(
        self,
        columns_for: Callable[[Sequence[Row], int], Sequence[Column[Row]]],
        key_of: Callable[[Row], Hashable],
        *,
        id: str,
        selectable: bool = True,
        note_of: Callable[[Row], str] | None = None,
    ) -> None:
        """The selected row's note shows in the bottom border, if the row has no room for it."""
        super().__init__(id=id, classes="panel")
        self.can_focus = selectable
        self.rows: Sequence[Row] = ()
        self._columns_for, self._key_of, self._note_of = columns_for, key_of, note_of
        self._columns: Sequence[Column[Row]] = ()
        self._when_empty: Sequence[Line] = ()
        self._index = 0
        self._moved = False
        self._title = self._note = ""
        self._painted: list[Line] = []
        self._base_style = Style()

    @property
    def selected(self) -> Row | None:
        return self.rows[self._index] if self.rows else None

    @property
    def page_rows(self) -> int:
        return max(1, self.size.height - 1)

    @property
    def rows_below(self) -> int:
        return len(self.rows) - self.scroll_offset.y - self.page_rows

    def show(
        self, rows: Sequence[Row], *, when_empty: Sequence[Line] = (), stay_on_top: bool = False
    ) -> None:
        before, index = self.selected, self._index
        # Until someone moves the selection, the top of the table matters more than it does.
        in_sight = self._moved and 0 <= index - self.scroll_offset.y < self.page_rows
        if before is not None and (index or not stay_on_top):
            key = self._key_of(before)
            index = next((i for i, row in enumerate(rows) if self._key_of(row) == key), index)
        self.rows, self._when_empty = rows, when_empty
        self.virtual_size = Size(0, 1 + (len(rows) or len(when_empty)))
        self._select(index, reveal=in_sight)

    def label(self, title: str) -> None:
        """Setting a border's label repaints the whole widget, so do it only on a change."""
        if title != self._title:
            self._title, self.border_title = title, Content(printable(title))

    def action_move(self, rows: int) -> None:
        self._moved = True
        self._select(self._index + rows, reveal=True)
        self.post_message(self.Moved())

    def action_page(self, pages: int) -> None:
        self.action_move(pages * self.page_rows)

    def action_jump(self, to_end: bool) -> None:
        self.action_move(len(self.rows) if to_end else -len(self.rows))

    def action_choose(self) -> None:
        if self.rows:
            self.post_message(self.Chosen())

    def on_click(self, event: events.Click) -> None:
        spot = event.get_content_offset(self)
        if spot is None or not self.can_focus:
            return
        if spot.y == 0:
            edges = accumulate(column.width + GAP for column in self._columns)
            for column in self._columns[sum(edge <= spot.x for edge in edges) :][:1]:
                self.post_message(self.HeaderClicked(column.title))
        elif (index := self.scroll_offset.y + spot.y - 1) < len(self.rows):
            self.action_move(index - self._index)
            if event.chain == 2:
                self.action_choose()

    def watch_has_focus(self, _has_focus: bool) -> None:
        super().watch_has_focus(_has_focus)
        self._repaint()

    def on_resize(self) -> None:
        self._select(self._index, reveal=self._moved)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._repaint()
        self.post_message(self.Moved())

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base_style = self.rich_style  # too dear to work out for each line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        base = self._base_style
        if y == 0:
            base += self.get_component_rich_style("table--header", partial=True)
        elif self._is_selected(y):
            base += self.get_component_rich_style("table--selected", partial=True)
        colours = self.app.current_theme.variables
        line = self._painted[y] if y < len(self._painted) else ()
        strip = Strip(Segment(text, _tinted(base, colours[tone])) for text, tone in merged(line))
        return strip.adjust_cell_length(self.size.width, base)

    def _select(self, index: int, *, reveal: bool) -> None:
        self._index = max(0, min(index, len(self.rows) - 1))
        top = self.scroll_offset.y
        wanted = min(max(top, self._index - self.page_rows + 1), self._index)
        if reveal and wanted != top:
            self.scroll_to(y=wanted, animate=False, immediate=True, force=True)
        self._repaint()

    def _is_selected(self, y: int) -> bool:
        return self.has_focus and bool(self.rows) and self.scroll_offset.y + y - 1 == self._index

    def _repaint(self) -> None:
        width = self.size.width - 1  # the scrollbar's place
        self._columns = self._columns_for(self.rows, width)
        before, self._painted = self._painted, [self._line(y) for y in range(self.size.height)]
        for y, (old, new) in enumerate(zip_longest(before, self._painted)):
            if old != new:
                self.refresh(Region(0, y, width + 1, 1))
        if (note := self._note_left_out()) != self._note:
            self._note, self.border_subtitle = note, Content(note)

    def _note_left_out(self) -> str:
        if not self._note_of or (row := self.selected) is None:
            return ""
        note = printable(self._note_of(row))
        return "" if note in "".join(text for text, _ in self._cells(row)) else note

    def _line(self, y: int) -> Line:
        index = self.scroll_offset.y + y - 1
        if not self.rows:
            hint = self._when_empty[y - 1] if 0 < y <= len(self._when_empty) else ()
            return [(" ", Tone.PLAIN), *hint]
        if y and index >= len(self.rows):
            return []
        line = self._cells(self.rows[index] if y else None)
        if y and self._is_selected(y):
            line[0] = ("▌", Tone.BATCH)
        return line

    def _cells(self, row: Row | None) -> list[Span]:
        """The headings, for None."""
        line: list[Span] = []
        for column in self._columns:
            cell = [(column.title, Tone.QUIET)] if row is None else column.cell(row)
            line += [(" " * GAP, Tone.PLAIN), *fit(cell, column.width, right=column.right)]
        return line
