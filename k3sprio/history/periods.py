"""Episodes and timelines. The work follows the size of the answer, not that of the history."""

import math
from array import array
from collections.abc import Sequence
from typing import Any, cast

from sqlite_utils import Database

from k3sprio.history.entries import pod_conditions
from k3sprio.history.records import Episode, Filter, HeldBack, Lane, SpanState, Timeline
from k3sprio.model.names import title_of
from k3sprio.model.workloads import Role

_STATES_OF: dict[Role, list[SpanState]] = {
    Role.PRIORITY: [SpanState.PRIORITY],
    Role.BATCH: [state for state in SpanState if state is not SpanState.PRIORITY],
}
# Spans of one workload never overlap, so only the last that starts before a column ends can
# reach into it: one lookup in the index, however many spans the column covers.
_LAST_SPAN = """
    (SELECT {value} FROM spans
     WHERE uid IS :uid AND state = '{state}' AND started_at < :since + (n + 1) * :width
     ORDER BY started_at DESC LIMIT 1)
"""
_NOTABLE_END = "coalesce(ended_at, :now) * (share >= 0.1)"
_BLAMED = "!"
# The part of a span that counts, between the times :a and :b.
LENGTH = "max(0, min(coalesce(spans.ended_at, :b), :b) - max(spans.started_at, :a))"
SECONDS = f"share * {LENGTH}"


def episode_ids(db: Database, wanted: Filter, last: int) -> Sequence[int]:
    """Of all, or of so many that end last, oldest first. Each takes only 8 bytes."""
    conditions, values = pod_conditions(db, wanted)
    condition = "1"
    if matches := " AND ".join(conditions):
        condition = f"""
            (EXISTS (SELECT 1 FROM workloads WHERE uid = episodes.uid AND {matches})
             OR EXISTS (SELECT 1 FROM holds JOIN spans ON spans.id = span_id
                        JOIN workloads USING (uid) WHERE episode_id = episodes.id AND {matches}))
        """
    values |= {
        "since": -math.inf if wanted.since_at is None else wanted.since_at,
        "until": math.inf if wanted.until_at is None else wanted.until_at,
    }
    rows = db.execute(
        f"SELECT id FROM ({_overlapping('episodes', 'id, started_at', condition)}) "
        "ORDER BY started_at, id",
        values | {"limit": last or -1},
    )
    return array("q", (row[0] for row in rows))


def episodes(db: Database, ids: Sequence[int], now_at: float) -> list[Episode]:
    rows = (row for each in ids for row in db.query("SELECT * FROM episodes WHERE id = ?", [each]))
    return [_episode(db, row, now_at) for row in rows]


def held_back(
    db: Database, spans: str, values: dict[str, Any], since_at: float, until_at: float
) -> list[HeldBack]:
    """For each workload, how much of a period the spans that a condition selects cover."""
    totals = ", ".join(
        f"round(total(CASE state WHEN '{state}' THEN {SECONDS} END), 3) AS {state}_s"
        for state in (SpanState.PAUSED, SpanState.THROTTLED, SpanState.QUEUED)
    )
    rows = db.query(
        f"SELECT uid, namespace, name, {totals} FROM spans CROSS JOIN workloads USING (uid) "
        f"WHERE {spans} GROUP BY +uid HAVING max(paused_s, throttled_s, queued_s) >= 0.05 "
        "ORDER BY paused_s + throttled_s + queued_s DESC, name",
        values | {"a": since_at, "b": until_at},
    )
    return cast(list[HeldBack], list(rows))


def timeline(
    db: Database, since_at: float, until_at: float, columns: int, max_lanes: int, now_at: float
) -> Timeline:
    width_s = (until_at - since_at) / columns
    period = {"since": since_at, "until": until_at, "width": width_s, "now": now_at}
    period["limit"] = max_lanes + 1
    blamed: set[int] = set()  # the columns in which a lane is held back for priority work

    def cells(uid: str | None, role: Role, from_at: float, to_at: float) -> list[SpanState | None]:
        first = max(0, math.floor((from_at - since_at) / width_s))
        last = min(columns - 1, math.floor((to_at - since_at) / width_s))
        cases = "".join(map(_touches_column, _STATES_OF[role]))
        found = db.execute(
            "WITH RECURSIVE steps (n) AS (SELECT :first UNION ALL SELECT n + 1 FROM steps "
            f"WHERE n < :last) SELECT n, CASE {cases} END FROM steps",
            period | {"uid": uid, "first": first, "last": last},
        )
        marked = {column: state for column, state in found if state}
        blamed.update(column for column, state in marked.items() if state.endswith(_BLAMED))
        states = {column: SpanState(state.rstrip(_BLAMED)) for column, state in marked.items()}
        return [states.get(column) for column in range(columns)]

    active = {
        role: list(db.query(_overlapping("workloads", "*", f"role = '{role}'"), period))
        for role in _STATES_OF
    }
    # Where both do not fit, priority work has a third of the lanes.
    room = max(max_lanes // 3, max_lanes - len(active[Role.BATCH]))
    shown = [*active[Role.PRIORITY][:room], *active[Role.BATCH]][:max_lanes]
    lanes = [
        Lane(
            row["uid"],
            title_of(row["namespace"], row["name"]),
            row["role"],
            cells(row["uid"], Role(row["role"]), row["started_at"], row["ended_at"] or now_at),
        )
        for row in shown
    ]
    claimed = cells(None, Role.PRIORITY, since_at, until_at)
    priority = [cell is not None and column in blamed for column, cell in enumerate(claimed)]
    return Timeline(priority, lanes, truncated=len(shown) < sum(map(len, active.values())))


def _touches_column(state: SpanState) -> str:
    end = _LAST_SPAN.format(value=_NOTABLE_END, state=state)
    mark = _LAST_SPAN.format(value=f"substr('{_BLAMED}', 1, for_priority)", state=state)
    may_be_blamed = state not in (SpanState.PRIORITY, SpanState.RUNNING)
    return f" WHEN {end} > :since + n * :width THEN '{state}'" + f" || {mark}" * may_be_blamed


def _overlapping(table: str, columns: str, condition: str) -> str:
    """Selects :limit rows that touch the period :since to :until, the last to end first."""
    still_open, ended = (
        f"SELECT * FROM (SELECT {columns} FROM {table} WHERE {ending} AND started_at <= :until "
        f"AND {condition} ORDER BY ended_at DESC, started_at DESC LIMIT :limit)"
        for ending in ("ended_at IS NULL", "ended_at >= :since")
    )
    return f"{still_open} UNION ALL {ended} LIMIT :limit"


def _episode(db: Database, row: dict[str, Any], now_at: float) -> Episode:
    until_at = max(now_at, row["started_at"]) if row["ended_at"] is None else row["ended_at"]
    names = next(db.query("SELECT namespace, name FROM workloads WHERE uid = :uid", row))
    its_spans = "spans.id IN (SELECT span_id FROM holds WHERE episode_id = :id)"
    details = {
        "duration_s": round(until_at - row["started_at"], 3),
        "held_back": held_back(db, its_spans, row, row["started_at"], until_at),
    }
    return cast(Episode, names | row | details)
