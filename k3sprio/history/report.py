"""The figures of a period. docs/history.md says how each is derived."""

import math
import statistics
import time
from collections import Counter
from typing import Any, TypedDict, cast

from sqlite_utils import Database

from k3sprio.history.periods import LENGTH, SECONDS, held_back
from k3sprio.history.records import HeldBack
from k3sprio.history.schema import state_of
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import KILL_REASONS

_IN_PERIOD = "at BETWEEN :since AND :until"
_TOUCHES_PERIOD = "(spans.ended_at IS NULL OR spans.ended_at >= :since)"
_LOST_WORK = (
    "(+action IN ('killed', 'evict', 'restart') OR +action = 'finish' AND reason != 'Succeeded')"
)
_KILL_REASONS = str(tuple(sorted(KILL_REASONS)))
_IS_GAP = "reason = 'service' AND uid IS NULL AND duration_s IS NULL"
_EARLIEST_AT = 1_600_000_000  # in 2020, before there was a k3sprio
_MISDATED = f"(at < {_EARLIEST_AT} OR at > :now + 60)"
_ITS_START = "FROM entries WHERE entries.uid = spans.uid AND +action = 'priority-running'"
_WAITS = ("cpu", "memory", "io")
_WAIT_OF_POD = """
    CASE WHEN EXISTS (SELECT 1 FROM spans AS its WHERE its.uid = spans.uid AND its.state = '{0}')
    THEN total(CASE state WHEN '{0}' THEN {1} END) END AS {0}_s
"""
# A power cut ends an episode at the last entry, though its waits were recorded for longer.
_LENGTHS = ", ".join(f"total((state = '{each}') * {LENGTH})" for each in ("priority", *_WAITS))
_BY_POD = f"""
    SELECT namespace, coalesce(nullif(owner, ''), name) AS name,
        max({_LENGTHS}) AS active_s,
        total(CASE state WHEN 'pending' THEN {SECONDS} END) AS pending_s,
        EXISTS (SELECT 1 {_ITS_START}) AS has_run,
        (SELECT max(duration_s) {_ITS_START} AND {_IN_PERIOD}) AS startup_s,
        {", ".join(_WAIT_OF_POD.format(each, SECONDS) for each in _WAITS)}
    FROM spans CROSS JOIN workloads USING (uid)
    WHERE +state IN {("priority", "pending", *_WAITS)} AND {_TOUCHES_PERIOD}
        AND spans.started_at <= :until
    GROUP BY +spans.uid
"""
_BY_OWNER = f"""
    SELECT namespace, name, count(*) AS pods, round(total(active_s), 3) AS active_s,
        round(max(CASE WHEN has_run THEN startup_s ELSE nullif(pending_s, 0) END), 3)
            AS startup_max_s,
        {", ".join(f"round(sum({each}_s), 3) AS {each}_wait_s" for each in _WAITS)}
    FROM ({_BY_POD}) GROUP BY namespace, name
    ORDER BY total(cpu_s) + total(memory_s) + total(io_s) + total(pending_s) DESC, name
"""


class OwnerFigures(TypedDict):
    """The priority pods of one owner together, or one that has none. None is not measured."""

    namespace: str
    name: str  # such as CronJob/backup
    pods: int
    active_s: float
    startup_max_s: float | None
    cpu_wait_s: float | None
    memory_wait_s: float | None
    io_wait_s: float | None


class PriorityFigures(TypedDict):
    episodes: int
    active_s: float
    starts: int  # those that were timed
    startup_median_s: float | None
    startup_p95_s: float | None
    startup_max_s: float | None
    unstarted: int  # pods that are still Pending, or that never ran
    unstarted_max_s: float | None
    pending_avoided: int
    owners: list[OwnerFigures]


class PreservedFigures(TypedDict):
    made_way: int  # the workloads that stock Kubernetes would have preempted
    workloads: int  # those of them whose work has survived; the rest is about these
    succeeded: int
    preemptions: int
    cpu_s: float


class GivenFigures(TypedDict):
    """The time that batch work has lost to priority work."""

    workloads: int
    paused_s: float
    throttled_s: float
    queued_s: float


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
    cpu_s: float | None  # that was lost


class Report(TypedDict):
    since_at: float
    until_at: float
    recorded_since_at: float | None  # the oldest entry that is still kept
    version_1_until_at: float | None  # up to then, neither waits nor avoided kills are recorded
    priority: PriorityFigures
    held_back: list[HeldBack]
    given: GivenFigures
    preserved: PreservedFigures
    swap: SwapFigures
    kills: list[Kill]  # of pods, and of containers that restarted
    kills_by_reason: dict[str, int]
    lost_cpu_s: float
    misdated_kills: list[Kill]  # stamped by a wrong clock, so they may be of any period
    other_restarts_by_reason: dict[str, int]  # those not known to follow a kill
    evictions: int  # by k3sprio
    gaps: int  # places where entries were lost


def compile_report(db: Database, since_at: float, until_at: float) -> Report:
    period = {"since": since_at, "until": until_at, "a": since_at, "b": until_at}
    (first_at,) = db.execute(
        f"SELECT coalesce((SELECT min(at) FROM entries WHERE at >= {_EARLIEST_AT}), "
        "(SELECT min(at) FROM entries))"
    ).fetchone()
    covered_days = (until_at - max(since_at, first_at or until_at)) / 86400
    written_bytes = _sum(db, "size_bytes", "swap-written", period)
    kills = _kills(db, _IN_PERIOD, period)
    restarts = db.execute(
        f"SELECT reason, count(*) FROM entries WHERE {_IN_PERIOD} AND action = 'restart' "
        f"AND reason NOT IN {_KILL_REASONS} GROUP BY reason ORDER BY 2 DESC, 1",
        period,
    ).fetchall()
    misdated = _kills(db, f"{_MISDATED} AND NOT {_IN_PERIOD}", period | {"now": time.time()})
    given = held_back(db, f"for_priority AND {_TOUCHES_PERIOD}", period, since_at, until_at)
    return {
        "since_at": since_at,
        "until_at": until_at,
        "recorded_since_at": first_at,
        "version_1_until_at": state_of(db, "version-1-until"),
        "priority": _priority(db, period),
        "held_back": held_back(db, _TOUCHES_PERIOD, period, since_at, until_at),
        "given": {
            "workloads": len(given),
            "paused_s": round(sum(each["paused_s"] for each in given), 3),
            "throttled_s": round(sum(each["throttled_s"] for each in given), 3),
            "queued_s": round(sum(each["queued_s"] for each in given), 3),
        },
        "preserved": _preserved(db, period),
        "swap": {
            "written_bytes": written_bytes,
            "written_bytes_per_day": (
                round(written_bytes / covered_days) if round(covered_days, 3) >= 1 else None
            ),
            "pushed_bytes": _sum(db, "size_bytes", "swap-out", period),
        },
        "kills": kills,
        "kills_by_reason": dict(Counter(kill["reason"] for kill in kills).most_common()),
        "lost_cpu_s": round(sum(kill["cpu_s"] or 0 for kill in kills), 3),
        "misdated_kills": misdated,
        "other_restarts_by_reason": dict(restarts),
        "evictions": _sum(db, "1", "evict", period),
        "gaps": _sum(db, _IS_GAP, "warn", period),
    }


def _kills(db: Database, when: str, values: dict[str, Any]) -> list[Kill]:
    """A container that is killed and restarted loses its work, although its pod lives on."""
    rows = db.query(
        "SELECT at, uid, namespace, name, action, reason, cpu_s FROM entries "
        f"WHERE action IN ('killed', 'restart') AND {when} "
        f"AND (action = 'killed' OR reason IN {_KILL_REASONS}) ORDER BY at",
        values,
    )
    return cast(list[Kill], list(rows))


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
    unstarted, unstarted_max_s = db.execute(
        f"SELECT count(*), round(max(pending_s), 3) FROM ({_BY_POD}) "
        "WHERE pending_s AND NOT has_run",
        period,
    ).fetchone()
    return {
        "episodes": episodes,
        "active_s": round(active_s, 3),
        "starts": len(times_s),
        "startup_median_s": statistics.median(times_s) if times_s else None,
        "startup_p95_s": times_s[math.ceil(len(times_s) * 0.95) - 1] if times_s else None,
        "startup_max_s": max(times_s, default=None),
        "unstarted": unstarted,
        "unstarted_max_s": unstarted_max_s,
        "pending_avoided": _sum(db, f"reason = '{Reason.STOCK_PENDING}'", "avoided", period),
        "owners": cast(list[OwnerFigures], list(db.query(_BY_OWNER, period))),
    }


def _preserved(db: Database, period: dict[str, Any]) -> PreservedFigures:
    """Each entry has all the CPU time so far, and a pod that starts again has only the new part."""
    its_entries = "FROM entries WHERE entries.uid = spared.uid"
    row = db.query(
        f"""
        WITH spared AS (
            SELECT uid, count(*) AS times, min(at) AS first_at, max(cpu_s) AS cpu_s FROM entries
            WHERE action = 'avoided' AND reason = '{Reason.STOCK_PREEMPTS}' AND {_IN_PERIOD}
            GROUP BY +uid
        ), fates AS (
            SELECT times,
                NOT EXISTS (SELECT 1 {its_entries} AND at >= first_at AND {_LOST_WORK}) AS kept,
                EXISTS (SELECT 1 {its_entries} AND +action = 'finish') AS finished,
                max(0, spared.cpu_s - (SELECT coalesce(max(cpu_s), 0) {its_entries}
                    AND at < first_at AND +action = 'avoided')) AS cpu_s
            FROM spared
        )
        SELECT count(*) AS made_way, coalesce(sum(kept), 0) AS workloads,
            coalesce(sum(kept AND finished), 0) AS succeeded,
            coalesce(sum(kept * times), 0) AS preemptions, round(total(kept * cpu_s), 3) AS cpu_s
        FROM fates
        """,
        period,
    )
    return cast(PreservedFigures, next(row))
