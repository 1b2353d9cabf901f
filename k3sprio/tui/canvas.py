"""A widget for a few lines of toned text."""

from collections.abc import Callable, Sequence

from textual.content import Content
from textual.widget import Widget

from k3sprio.tui.spans import Line

Drawing = Callable[[int], Sequence[Line]]  # from the width in cells


def content_of(lines: Sequence[Line]) -> Content:
    return Content("\n").join(
        Content.assemble(*((text, f"${tone}") for text, tone in line)) for line in lines
    )


class Canvas(Widget):
    """Repaints only when its lines change, and hides itself when it has none."""

    def __init__(self, *lines: Line, id: str | None = None, classes: str = "") -> None:
        super().__init__(id=id, classes=classes)
        self.lines: Sequence[Line] = lines
        self._drawing: Drawing | None = None

    def show(self, *lines: Line) -> None:
        self.display = bool(lines)
        if lines != self.lines:
            self.lines = lines
            self.refresh(layout=self.styles.auto_dimensions)

    def draw(self, drawing: Drawing) -> None:
        """Show lines that depend on the width, now and after every resize."""
        self._drawing = drawing
        self.show(*drawing(self.size.width))

    def on_resize(self) -> None:
        if self._drawing:
            self.draw(self._drawing)

    def render(self) -> Content:
        return content_of(self.lines)
