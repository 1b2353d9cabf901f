"""The history as plain text."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from k3sprio.history.moments import local_time
from k3sprio.history.records import Episode, HeldBack, Row
from k3sprio.history.report import GivenFigures
from k3sprio.model.events import SELF
from k3sprio.model.names import title_of
from k3sprio.model.printing import printable
from k3sprio.model.reasons import Reason
from k3sprio.render.figures import duration
from k3sprio.render.tables import section, table

RECENT_EVENTS = 15  # in the explanation of one workload
EPISODE_HEADINGS = ("BEGAN", "PRIORITY", "STARTUP", "LASTED", "HELD BACK")
_LEAST_SHOWN_S = 0.05
_seconds = partial(duration, tenths=True)


def entry_lines(rows: Iterable[Row], sample: Iterable[Row]) -> Iterator[str]:
    """The columns fit the sample, and widen when a row needs it."""
    width = max((len(_title(row)) for row in sample), default=0)
    for row in rows:
        width = max(width, len(_title(row)))
        yield f"{local_time(row['at'])}  {row['action']:16}  {_title(row):{width}}  {_story(row)}"


def recent_lines(rows: Sequence[Row]) -> list[str]:
    """A section with one workload's events."""
    cells = [(local_time(row["at"]), row["action"], _story(row)) for row in rows]
    return section("History", table(cells))


def recalled_lines(last: Row, rows: Sequence[Row], *, gone: bool) -> list[str]:
    """A workload of which only the history can tell."""
    fate = "is gone" if gone else "is known only from the history"
    about = printable(f"{last['role']} {last['kind']} {last['uid']}")
    return [f"{_title(last)} ({about}) {fate}.", *recent_lines(rows)]


def episode_rows(episodes: Iterable[Episode]) -> Iterator[tuple[str, ...]]:
    for episode in episodes:
        lasted = duration(episode["duration_s"]) + ("+" if episode["ended_at"] is None else "")
        held = [
            f"{title_of(each['namespace'], each['name'])}: {lost_time_text(each)}"
            for each in episode["held_back"]
        ] or ["nothing"]
        title = title_of(episode["namespace"], episode["name"])
        began = local_time(episode["started_at"])
        yield began, title, _seconds(episode["startup_s"]), lasted, held[0]
        yield from (("", "", "", "", more) for more in held[1:])


def _title(row: Row) -> str:
    return printable(title_of(row["namespace"], row["name"])) or "-"


def _story(row: Row) -> str:
    told = row["message"].endswith(row["reason"]) or row["reason"] == Reason.SERVICE
    notes = [] if told else [row["reason"]]
    notes += [] if row["actor"] == SELF else [f"by {row['actor']}"]
    return printable(f"{row['message']} ({', '.join(notes)})" if notes else row["message"])


def lost_time_text(held: HeldBack | GivenFigures) -> str:
    waits_s = held["paused_s"], held["throttled_s"], held["queued_s"]
    states = zip(("paused", "throttled", "queued"), waits_s, strict=True)
    return ", ".join(f"{state} {_seconds(s)}" for state, s in states if s >= _LEAST_SHOWN_S)
