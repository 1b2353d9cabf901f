"""The dashboard with the demo's story told above it."""

from textual import events

from k3sprio.demo.results import Results
from k3sprio.demo.stage import Stage
from k3sprio.demo.story import STEPS, Story
from k3sprio.tui.app import Dashboard
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.canvas import Canvas
from k3sprio.tui.lanes import SPANS_S
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Line, Tone

FOLLOW_S = 0.25
LINGER_S = 8


class NarratedDashboard(Dashboard):
    """After the story it closes by itself, unless someone is using it."""

    def __init__(self, stage: Stage) -> None:
        super().__init__(Source(stage.listen(), stage.history, may_act=True), span_s=SPANS_S[0])
        self.results: Results | None = None
        self.error: Exception | None = None
        self.story = Story(stage)
        self._narration = Canvas(id="narration")
        self._in_use = False

    def on_mount(self) -> None:
        self.screen.mount(self._narration, after="#top")
        self._follow()
        self._following = self.set_interval(FOLLOW_S, self._follow)
        start(self, self._play)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.MouseDown):
            self._in_use = True
        await super().on_event(event)

    async def _play(self) -> None:
        try:
            self.results = await in_thread(self.story.play)
        except Exception as error:
            self.error = error
            self.exit()
            return
        self._following.stop()
        self._narration.border_title = "Demo · the end"
        self._narration.border_subtitle = "q shows the results"
        self._narration.show(_verdict(self.results))
        if not self._in_use:
            self.action_view(self.views.index(self.timeline))
        self.set_timer(LINGER_S, self._close_unless_in_use)

    def _close_unless_in_use(self) -> None:
        if not self._in_use:
            self.exit()

    def _follow(self) -> None:
        scene = self.story.scene
        self._narration.show([(scene.text, Tone.PLAIN)])
        self._narration.border_title = f"Demo · step {max(1, scene.step)} of {STEPS}"
        self._narration.border_subtitle = " · ".join(
            f"{name} {percent}%" for name, percent in self.story.progress.items()
        )


def _verdict(results: Results) -> Line:
    if results.failures:
        return [(f"The demo failed: {'; '.join(results.failures)}.", Tone.BAD)]
    return [(f"{results.gain} Every batch job was paused, then found the right answer.", Tone.GOOD)]
