"""Events of the history, as table rows and in full."""

import time
from collections.abc import Sequence

from k3sprio.history.moments import local_time
from k3sprio.history.records import Row
from k3sprio.model.events import SELF, Verb
from k3sprio.model.names import title_of
from k3sprio.render.figures import UNKNOWN, duration, size
from k3sprio.tui.spans import Line, Tone, name_line, span
from k3sprio.tui.table import Column, width_left

_TONES: dict[str, Tone] = {
    **dict.fromkeys((Verb.PRIORITY_START, Verb.PRIORITY_RUNNING, Verb.PRIORITY_END), Tone.PRIORITY),
    **dict.fromkeys((Verb.RESERVE, Verb.RESERVATION_END), Tone.PRIORITY),
    **dict.fromkeys((Verb.ADMIT, Verb.START, Verb.RESUME, Verb.PROBLEM_CLEARED), Tone.GOOD),
    **dict.fromkeys((Verb.THROTTLE, Verb.WARN, Verb.REMEDY), Tone.WARN),
    **dict.fromkeys((Verb.PAUSE, Verb.SWAP_OUT), Tone.PAUSED),
    **dict.fromkeys((Verb.KILLED, Verb.EVICT, Verb.RESTART, Verb.PROBLEM), Tone.BAD),
}


def entry_columns(rows: Sequence[Row], width: int) -> list[Column[Row]]:
    def name(row: Row) -> Line:
        return name_line(row["namespace"] or "", row["name"] or "", name_width)

    def message(row: Row) -> Line:
        who = "" if row["actor"] == SELF else f"{row['actor']}: "
        return [span(who, Tone.BATCH), span(row["message"])]

    def action(row: Row) -> Line:
        return [span(row["action"], _TONES.get(row["action"], Tone.QUIET))]

    longest = max((len(title_of(row["namespace"], row["name"])) for row in rows), default=0)
    name_width = max(8, min(longest + 1, width // 4))
    today = local_time(time.time(), "%F")
    same_day = not rows or local_time(rows[-1]["at"], "%F") == today
    form = "%T" if same_day else "%m-%d %T"
    columns: list[Column[Row]] = [
        Column(
            "TIME", 8 if same_day else 14, lambda row: [(local_time(row["at"], form), Tone.QUIET)]
        ),
        Column("ACTION", 16, action),
        Column("WORKLOAD", name_width, name),
    ]
    if width >= 130:
        columns.append(Column("REASON", 18, lambda row: [span(row["reason"], Tone.QUIET)]))
    return [*columns, Column("MESSAGE", width_left(width, columns), message)]


def entry_lines(row: Row) -> list[Line]:
    facts = {
        "Time": local_time(row["at"], "%F %T %Z"),
        "Workload": title_of(row["namespace"], row["name"]),
        "Role": row["role"],
        "Reason": row["reason"],
        "By": row["actor"],
        "Size": size(row["size_bytes"]),
        "Duration": duration(row["duration_s"], tenths=True),
        "CPU time": duration(row["cpu_s"], tenths=True),
    }
    known = [(key.ljust(10), value) for key, value in facts.items() if value and value != UNKNOWN]
    return [[span(row["message"])], [], *([(key, Tone.QUIET), span(value)] for key, value in known)]
