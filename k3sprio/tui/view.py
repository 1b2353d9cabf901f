"""What the dashboard's four screens have in common."""

from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.containers import Vertical

from k3sprio.model.errors import K3sprioError
from k3sprio.model.status import Status
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Line, Tone, span

_Answer = TypeVar("_Answer")


class View(Vertical):
    TITLE: ClassVar[str]

    def __init__(self, source: Source) -> None:
        super().__init__(id=self.TITLE.lower())
        self.source = source
        self.status: Status | None = None  # None while the service does not answer
        self.needle = ""
        self.trouble = ""  # why the last read failed
        self._reads = 0

    def redraw(self) -> None:
        """Show what is known, without I/O."""
        raise NotImplementedError

    def poll(self) -> None:
        """Read whatever is due. Called about once a second while the view is in front."""

    def set_status(self, status: Status | None) -> None:
        self.status = status
        if self.display:
            self.redraw()

    def set_filter(self, needle: str) -> None:
        self.needle = needle
        self.redraw()

    @property
    def reading(self) -> bool:
        return self._reads > 0

    def read(self, question: Callable[[], _Answer], keep: Callable[[_Answer], None]) -> None:
        """Ask on another thread. A newer question discards the answer to an older one."""

        async def ask() -> None:
            self._reads += 1
            before = self.trouble
            try:
                answer = await in_thread(question)
            except K3sprioError as error:
                self.trouble = str(error)
            else:
                self.trouble = ""
                keep(answer)
            finally:
                self._reads -= 1
            if self.trouble != before:
                self.redraw()

        start(self, ask, exclusive=True)

    def heading(self, title: str) -> str:
        return f"{title} · /{self.needle}" if self.needle else title

    def why_empty(self, otherwise: str) -> list[Line]:
        if self.trouble:
            return [[span(sentence, Tone.BAD)] for sentence in self.trouble.split(". ")]
        text = "Nothing matches the filter. Esc clears it." if self.needle else otherwise
        return [[(text, Tone.QUIET)]]
