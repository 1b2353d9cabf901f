import threading
from functools import partial

import psutil

from k3sprio.demo import story
from k3sprio.demo.stage import open_stage
from k3sprio.tui import narrated
from tests.fast.tui.rig import PATIENCE_S, dashboard


async def test_the_story_is_told_above_the_dashboard_which_then_closes(monkeypatch):
    quick = {"MEASURE_S": 0.5, "STARTUP_S": 0.1, "BATCH_CPU_S": 0.3, "SETTLE_S": 0.1}
    for name, value in quick.items():
        monkeypatch.setattr(story, name, value)
    monkeypatch.setattr(narrated, "LINGER_S", 0.1)
    seen = threading.Event()

    def wait_to_be_seen(scene):
        if scene.step == 4:
            seen.wait(PATIENCE_S)

    monkeypatch.setattr(narrated, "Story", partial(story.Story, narrate=wait_to_be_seen))
    with open_stage() as stage:
        app = narrated.NarratedDashboard(stage)
        async with dashboard(app) as operator:
            await operator.sees("Demo · step 4 of 8", "urgent has priority", "primes-a")
            seen.set()
            await operator.until(lambda: app.return_code is not None)
    assert [job.correct for job in app.results.batch] == [True] * 3


async def test_quitting_early_ends_the_story_and_its_processes(monkeypatch):
    monkeypatch.setattr(story, "MEASURE_S", 10 * PATIENCE_S)
    before = set(psutil.Process().children())
    with open_stage() as stage:
        app = narrated.NarratedDashboard(stage)
        async with dashboard(app) as operator:
            await operator.sees("urgent-alone")
            await operator.press("q")
        app.story.interrupt()
    assert app.results is None
    assert set(psutil.Process().children()) <= before
