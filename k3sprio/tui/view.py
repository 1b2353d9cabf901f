"""What the dashboard's screens have in common."""

import time
from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.containers import Vertical

from k3sprio.model.errors import K3sprioError
from k3sprio.model.status import Status
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Line, Tone, span

_Answer = TypeVar("_Answer")
_REST_PER_CPU_S = 100


class View(Vertical):
    TITLE: ClassVar[str]
    LEAST_REST_S: ClassVar[float] = 0

    def __init__(self, source: Source) -> None:
        super().__init__(id=self.TITLE.lower())
        self.source = source
        self.status: Status | None = None  # None while the service does not answer
        self.needle = ""
        self.trouble = ""  # why the last read failed
        self._reads = 0
        self._rested_s = 0.0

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

    @property
    def has_rested(self) -> bool:
        """A view whose reads are dear waits for this, to take little of a small node's CPU."""
        return time.monotonic() >= self._rested_s

    def read(self, question: Callable[[], _Answer], keep: Callable[[_Answer], None]) -> None:
        """Ask on another thread. A newer question discards the answer to an older one."""

        def timed() -> _Answer:
            started_s = time.thread_time()
            answer = question()
            rest_s = (time.thread_time() - started_s) * _REST_PER_CPU_S
            self._rested_s = time.monotonic() + max(rest_s, self.LEAST_REST_S)
            return answer

        async def ask() -> None:
            self._reads += 1
            before = self.trouble
            try:
                answer = await in_thread(timed)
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
