"""One workload in full: what the service says of it, and what the history does."""

from functools import partial
from typing import Any

from textual.app import App

from k3sprio.history.records import Filter
from k3sprio.model.errors import K3sprioError
from k3sprio.render.history import RECENT_EVENTS, recent_lines
from k3sprio.render.status import explain_lines
from k3sprio.render.tables import section
from k3sprio.tui.background import in_thread, start
from k3sprio.tui.dialogs import Details
from k3sprio.tui.source import Source
from k3sprio.tui.spans import Tone, wrapped


def explain(app: App[Any], source: Source, uid: str, title: str) -> None:
    details = Details(title, [[("Asking the service…", Tone.QUIET)]])

    async def fill() -> None:
        lines = await in_thread(lambda: _present(source, uid) + _past(source, uid))
        details.body.draw(partial(wrapped, lines))

    app.push_screen(details)
    start(app, fill)


def _present(source: Source, uid: str) -> list[str]:
    try:
        status = source.service.status()
        if not any(pod["uid"] == uid for pod in status["pods"]):
            return ["It is no longer on this node."]
        return explain_lines(source.service.explain(uid), status["pool"], status["pods"])
    except K3sprioError as error:
        return [str(error)]


def _past(source: Source, uid: str) -> list[str]:
    try:
        rows = list(source.history.rows(Filter(pod=uid), RECENT_EVENTS))
    except K3sprioError as error:
        return section("History", [str(error)])
    return recent_lines(rows)
