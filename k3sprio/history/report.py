"""The figures of a period. docs/history.md says how each is derived."""

import math
import statistics
from typing import Any, TypedDict, cast

from sqlite_utils import Database

from k3sprio.history.periods import held_back
from k3sprio.history.records import HeldBack

_IN_PERIOD = "at BETWEEN :since AND :until"
_TOUCHES_PERIOD = "(spans.ended_at IS NULL OR spans.ended_at >= :since)"
_LOST_WORK = "action IN ('killed', 'evict', 'restart')"


class PriorityFigures(TypedDict):
    episodes: int
    active_s: float
    starts: int  # those that were timed
    startup_median_s: float | None
    startup_p95_s: float | None
    startup_max_s: float | None


class PreservedFigures(TypedDict):
    made_way: int
    workloads: int
    succeeded: int
    cpu_s: float


class SwapFigures(TypedDict):
    written_bytes: int
    written_bytes_per_day: int | None  # None for less than a day
    pushed_bytes: int


class Kill(TypedDict):
    at: float
    uid: str
    namespace: str
    name: str
    action: str
    reason: str


class Report(TypedDict):
    since_at: float
    until_at: float
    recorded_since_at: float | None  # the oldest entry that is still kept
    priority: PriorityFigures
    held_back: list[HeldBack]
    preserved: PreservedFigures
    swap: SwapFigures
    kills: list[Kill]  # by others
    evictions: int  # by k3sprio


def compile_report(db: Database, since_at: float, until_at: float) -> Report:
    period = {"since": since_at, "until": until_at}
    (first_at,) = db.execute("SELECT min(at) FROM entries").fetchone()
    covered_days = (until_at - max(since_at, first_at or until_at)) / 86400
    written_bytes = _sum(db, "size_bytes", "swap-written", period)
    # A container that is OOM-killed and restarted loses its work, although its pod lives on.
    kills = db.query(
        f"SELECT at, uid, namespace, name, action, reason FROM entries WHERE {_IN_PERIOD} AND "
        "action IN ('killed', 'restart') AND (action = 'killed' OR reason = 'OOMKilled') "
        "ORDER BY at",
        period,
    )
    return {
        "since_at": since_at,
        "until_at": until_at,
        "recorded_since_at": first_at,
        "priority": _priority(db, period),
        "held_back": held_back(db, _TOUCHES_PERIOD, period, since_at, until_at),
        "preserved": _preserved(db, period),
        "swap": {
            "written_bytes": written_bytes,
            "written_bytes_per_day": (
                round(written_bytes / covered_days) if round(covered_days, 3) >= 1 else None
            ),
            "pushed_bytes": _sum(db, "size_bytes", "swap-out", period),
        },
        "kills": cast(list[Kill], list(kills)),
        "evictions": _sum(db, "1", "evict", period),
    }


def _sum(db: Database, column: str, action: str, period: dict[str, Any]) -> int:
    query = f"SELECT total({column}) FROM entries WHERE action = '{action}' AND {_IN_PERIOD}"
    return int(db.execute(query, period).fetchone()[0])


def _priority(db: Database, period: dict[str, Any]) -> PriorityFigures:
    touching = "coalesce(ended_at, :until) >= :since AND started_at <= :until"
    (episodes,) = db.execute(f"SELECT count(*) FROM episodes WHERE {touching}", period).fetchone()
    (active_s,) = db.execute(
        "SELECT total(min(coalesce(ended_at, :until), :until) - max(started_at, :since)) "
        f"FROM spans WHERE uid IS NULL AND {touching}",
        period,
    ).fetchone()
    timed = db.execute(
        "SELECT round(duration_s, 3) FROM entries WHERE action = 'priority-running' "
        f"AND {_IN_PERIOD} AND duration_s IS NOT NULL ORDER BY duration_s",
        period,
    )
    times_s = [seconds for (seconds,) in timed]
    return {
        "episodes": episodes,
        "active_s": round(active_s, 3),
        "starts": len(times_s),
        "startup_median_s": statistics.median(times_s) if times_s else None,
        "startup_p95_s": times_s[math.ceil(len(times_s) * 0.95) - 1] if times_s else None,
        "startup_max_s": max(times_s, default=None),
    }


def _preserved(db: Database, period: dict[str, Any]) -> PreservedFigures:
    its_entries = "FROM entries WHERE entries.uid = made_way.uid AND at >= made_way.first_at"
    row = db.query(
        f"""
        WITH made_way AS (
            SELECT uid, min(started_at) AS first_at FROM spans
            WHERE for_priority AND state IN ('throttled', 'paused')
                AND {_TOUCHES_PERIOD} AND started_at <= :until
            GROUP BY +uid
        ), fates AS (
            SELECT NOT EXISTS (SELECT 1 {its_entries} AND +{_LOST_WORK}) AS kept,
                EXISTS (SELECT 1 {its_entries} AND +action = 'finish' AND reason = 'Succeeded')
                    AS succeeded,
                (SELECT max(cpu_s) {its_entries} AND at <= :until) AS cpu_s
            FROM made_way
        )
        SELECT count(*) AS made_way, coalesce(sum(kept), 0) AS workloads,
            coalesce(sum(kept AND succeeded), 0) AS succeeded,
            round(total(kept * cpu_s), 3) AS cpu_s
        FROM fates
        """,
        period,
    )
    return cast(PreservedFigures, next(row))
