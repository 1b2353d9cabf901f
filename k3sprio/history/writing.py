"""Journal entries into rows, the spans and episodes that follow from them, and retention."""

import json
from collections.abc import Iterable

from sqlite_utils import Database

from k3sprio.history.records import SpanState
from k3sprio.history.schema import storable
from k3sprio.model.journal import Entry, Subject, Verb

PRUNE_STEP_ROWS = 2000  # keeps each transaction, and so the WAL, small
INTERRUPTED = "interrupted"

_STATE_AFTER = {
    Verb.PRIORITY_START: SpanState.PRIORITY,
    Verb.QUEUE: SpanState.QUEUED,
    Verb.ADMIT: SpanState.RUNNING,
    Verb.START: SpanState.RUNNING,
    Verb.THROTTLE: SpanState.THROTTLED,
    Verb.PAUSE: SpanState.PAUSED,
    Verb.RESUME: SpanState.RUNNING,
}
_ENDINGS = (Verb.PRIORITY_END, Verb.FINISH, Verb.KILLED)
# The clock may have been set back, but nothing ends before it starts.
_END = "UPDATE {} SET ended_at = max(started_at, :at) WHERE ended_at IS NULL"


def append(db: Database, entries: Iterable[Entry], *, after_gap: bool = False) -> None:
    """All or none. After a gap in the journal, nothing is known to be going on still."""
    with db.atomic():
        if after_gap:
            _end_all_at_last_entry(db)
        for entry in entries:
            if entry.verb is Verb.SERVICE_START:
                _end_all_at_last_entry(db)
            elif entry.verb is Verb.SERVICE_STOP:
                _end_all(db, entry.at, entry.verb)
            elif entry.subject:
                _follow(db, entry, entry.subject)
            _insert(db, entry)


def prune(db: Database, before_at: float, max_rows: int) -> bool:
    """Remove some of what is too old or too much, and tell whether more may be left."""
    limits = {"at": before_at, "rows": max_rows, "step": PRUNE_STEP_ROWS}
    surplus = "id <= (SELECT max(id) FROM entries) - :rows"
    with db.atomic():
        (last_surplus_at,) = db.execute(
            f"SELECT max(at) FROM (SELECT at FROM entries WHERE {surplus} LIMIT :step)", limits
        ).fetchone()
        limits["ended"] = max(before_at, last_surplus_at or before_at)
        unused = (
            "role IN ('priority', 'batch', 'normal') AND ended_at < :ended "
            "AND NOT EXISTS (SELECT 1 FROM spans WHERE spans.uid = workloads.uid) "
            "AND NOT EXISTS (SELECT 1 FROM episodes WHERE episodes.uid = workloads.uid)"
        )
        removed = [
            db.execute(
                f"DELETE FROM {table} WHERE rowid IN "
                f"(SELECT rowid FROM {table} WHERE {condition} LIMIT :step)",
                limits,
            ).rowcount
            for table, condition in (
                ("entries", surplus),
                ("entries", "at < :at"),
                ("spans", "ended_at < :ended"),
                ("episodes", "ended_at < :ended"),
                ("workloads", unused),
            )
        ]
    return PRUNE_STEP_ROWS in removed


def _identity(subject: Subject) -> list[str]:
    fields = (subject.uid, subject.namespace, subject.name, subject.kind, subject.role)
    return [storable(field) for field in fields]


def _insert(db: Database, entry: Entry) -> None:
    db.execute(
        "INSERT INTO entries (at, action, reason, message, actor, uid, namespace, name, kind, role,"
        f" causes, size_bytes, duration_s, cpu_s) VALUES ({', '.join('?' * 14)})",
        [
            entry.at,
            *map(storable, (entry.verb, entry.reason, entry.message, entry.actor)),
            *(_identity(entry.subject) if entry.subject else [None] * 5),
            json.dumps(entry.causes),
            entry.size_bytes,
            entry.duration_s,
            entry.cpu_s,
        ],
    )


def _end_all_at_last_entry(db: Database) -> None:
    """A crash leaves no entry, so the last one is the last moment that we can vouch for."""
    last = db.execute("SELECT at FROM entries ORDER BY id DESC LIMIT 1").fetchone()
    _end_all(db, last[0] if last else 0, INTERRUPTED)


def _end_all(db: Database, at: float, reason: str) -> None:
    db.execute("UPDATE episodes SET end_reason = ? WHERE ended_at IS NULL", [str(reason)])
    for table in ("episodes", "spans", "workloads"):
        db.execute(_END.format(table), {"at": at})


def _follow(db: Database, entry: Entry, subject: Subject) -> None:
    state = _STATE_AFTER.get(entry.verb)
    values = {
        "uid": storable(subject.uid),
        "at": entry.at,
        "state": state and state.value,
        "reason": storable(entry.reason),
        "for_priority": bool(entry.causes) and state is not SpanState.RUNNING,
        "startup_s": entry.duration_s,
    }
    # The + keeps SQLite on the index of the few open rows, off that of a workload's many.
    its_open = "WHERE ended_at IS NULL AND +uid = :uid"
    if entry.verb is Verb.PRIORITY_RUNNING:
        db.execute(f"UPDATE episodes SET startup_s = :startup_s {its_open}", values)
    if state is None and entry.verb not in _ENDINGS:
        return
    restrained = f"SELECT 1 FROM spans {its_open} AND state IN ('throttled', 'paused')"
    if entry.verb is Verb.START and db.execute(restrained, values).fetchone():
        return  # it was restrained before its first process ran, and still is

    db.execute(f"UPDATE episodes SET end_reason = :reason {its_open}", values)
    db.execute(_END.format("episodes") + " AND +uid = :uid", values)
    db.execute(_END.format("spans") + " AND +uid = :uid", values)
    if state is None:
        db.execute(_END.format("workloads") + " AND uid = :uid", values)
    else:
        db.execute(
            "INSERT INTO workloads (uid, namespace, name, kind, role, started_at) "
            "VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET role = excluded.role, "
            "started_at = min(started_at, excluded.started_at), ended_at = NULL",
            [*_identity(subject), entry.at],
        )
        db.execute(
            "INSERT INTO spans (uid, state, reason, for_priority, started_at) "
            "VALUES (:uid, :state, :reason, :for_priority, :at)",
            values,
        )
    if state is SpanState.PRIORITY:
        db.execute("INSERT INTO episodes (uid, started_at) VALUES (:uid, :at)", values)
    _follow_node(db, entry.at)
    if state is SpanState.PRIORITY or values["for_priority"]:
        # What is held back for one priority workload makes way for any that joins it.
        db.execute(
            "INSERT OR IGNORE INTO holds SELECT episodes.id, spans.id FROM episodes, spans "
            "WHERE episodes.ended_at IS NULL AND spans.ended_at IS NULL AND for_priority"
        )


def _follow_node(db: Database, at: float) -> None:
    """The node's own span, which has no UID, is open while any episode is."""
    if not db.execute("SELECT 1 FROM episodes WHERE ended_at IS NULL").fetchone():
        db.execute(_END.format("spans") + " AND +uid IS NULL", {"at": at})
    elif not db.execute("SELECT 1 FROM spans WHERE ended_at IS NULL AND +uid IS NULL").fetchone():
        db.execute(
            "INSERT INTO spans (state, reason, for_priority, started_at) VALUES (?, '', 0, ?)",
            [SpanState.PRIORITY.value, at],
        )
