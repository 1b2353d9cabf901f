"""Events into rows, the spans and episodes that follow from them, and retention."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict

from sqlite_utils import Database

from k3sprio.history.clock import jump_s_of
from k3sprio.history.records import SpanState
from k3sprio.history.retention import Expired
from k3sprio.history.schema import storable
from k3sprio.model.events import Event, Stall, Subject, Verb

PRUNE_STEP_ROWS = 2000  # keeps each transaction, and so the WAL, small
INTERRUPTED = "interrupted"
SAVED = "service"  # the name of its row in the table `state`

_ROW = f"({', '.join('?' * 14)})"
_ROWS_PER_INSERT = 64  # SQLite before 3.32 takes 999 values
_STATE_AFTER = {
    Verb.PRIORITY_START: SpanState.PRIORITY,
    Verb.QUEUE: SpanState.QUEUED,
    Verb.ADMIT: SpanState.RUNNING,
    Verb.START: SpanState.RUNNING,
    Verb.THROTTLE: SpanState.RUNNING,  # what it really loses comes as stalls
    Verb.PAUSE: SpanState.PAUSED,
    Verb.RESUME: SpanState.RUNNING,
}
_ENDINGS = (Verb.PRIORITY_END, Verb.FINISH, Verb.KILLED)
# The clock may have been set back, but nothing ends before it starts.
_END = "UPDATE {} SET ended_at = max(started_at, :at) WHERE ended_at IS NULL"
_NEW_WORKLOAD = (
    "INSERT INTO workloads (uid, namespace, name, kind, role, owner, started_at, ended_at) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (uid) DO UPDATE SET"
)
# Any other index has SQLite go through all open rows, or all of a workload's, for each entry.
_OPEN_SPANS = "spans INDEXED BY open_spans"
_OPEN_EPISODES = "episodes INDEXED BY open_episodes"


def append(
    db: Database, entries: Iterable[Event | Stall], *, after_gap: bool = False, saved: str = ""
) -> None:
    """All or none. After a gap in the events, nothing is known to be going on still."""
    with db.atomic():
        if after_gap:
            _end_all_at_last_entry(db)
        unwritten: list[Event] = []
        if saved:
            db.execute("REPLACE INTO state VALUES (?, ?)", [SAVED, saved])
        for event in entries:
            if isinstance(event, Stall):
                _add_stall(db, event)
                continue
            if event.verb is Verb.SERVICE_START or len(unwritten) == _ROWS_PER_INSERT:
                _insert(db, unwritten)
                unwritten = []
            if event.verb is Verb.SERVICE_START:
                _end_all_at_last_entry(db)
            elif event.verb is Verb.SERVICE_STOP:
                _end_all(db, event.at, event.verb)
            elif event.subject:
                _follow(db, event, event.subject)
            elif jump_s := jump_s_of(event):
                _shift_open_rows(db, jump_s)
            unwritten.append(event)
        _insert(db, unwritten)


def remove(db: Database, expired: Expired, max_rows: int) -> bool:
    """Remove some of what is too old or too much, and tell whether more may be left."""
    limits = {**asdict(expired), "rows": max_rows, "step": PRUNE_STEP_ROWS}
    # A row goes with the entry that ended it. A wrong clock leaves such rows at either end, and
    # a stall has no entry.
    ends = (
        "ended_at < coalesce((SELECT at FROM entries ORDER BY id LIMIT 1), :kept_from_at)",
        "ended_at > coalesce((SELECT max(at) FROM entries), 0) "
        "AND +ended_at NOT BETWEEN :kept_from_at AND :kept_until_at",
    )
    orphaned = [f"{end} AND NOT EXISTS (SELECT 1 FROM entries WHERE at = ended_at)" for end in ends]
    unused = (
        "role IN ('priority', 'batch', 'normal') "
        "AND NOT EXISTS (SELECT 1 FROM spans WHERE spans.uid = workloads.uid) "
        "AND NOT EXISTS (SELECT 1 FROM episodes WHERE episodes.uid = workloads.uid)"
    )
    with db.atomic():
        removed = [
            db.execute(
                f"DELETE FROM {table} WHERE rowid IN "
                f"(SELECT rowid FROM {table} WHERE {condition} LIMIT :step)",
                limits,
            ).rowcount
            for table, condition in (
                ("entries", "id <= (SELECT max(id) FROM entries) - :rows"),
                ("entries", "id < :below_id AND +at NOT BETWEEN :kept_from_at AND :kept_until_at"),
                *(("spans", each) for each in orphaned),
                *(("episodes", each) for each in orphaned),
                *(("workloads", f"{each} AND {unused}") for each in orphaned),
            )
        ]
    return PRUNE_STEP_ROWS in removed


def _identity(subject: Subject) -> list[str]:
    fields = (subject.uid, subject.namespace, subject.name, subject.kind, subject.role)
    return [storable(field) for field in fields]


def _insert(db: Database, entries: Sequence[Event]) -> None:
    """In one statement, since the search index writes a segment for each, and must merge them."""
    if entries:
        db.execute(
            "INSERT INTO entries (at, action, reason, message, actor, uid, namespace, name, kind, "
            "role, causes, size_bytes, duration_s, cpu_s) "
            f"VALUES {', '.join([_ROW] * len(entries))}",
            [value for event in entries for value in _values(event)],
        )


def _values(event: Event) -> list[object]:
    return [
        event.at,
        *map(storable, (event.verb, event.reason, event.message, event.actor)),
        *(_identity(event.subject) if event.subject else [None] * 5),
        json.dumps(event.causes),
        event.size_bytes,
        event.duration_s,
        event.cpu_s,
    ]


def _end_all_at_last_entry(db: Database) -> None:
    """A crash leaves no entry, so the last one is the last moment that we can vouch for."""
    last = db.execute("SELECT at FROM entries ORDER BY id DESC LIMIT 1").fetchone()
    _end_all(db, last[0] if last else 0, INTERRUPTED)


def _end_all(db: Database, at: float, reason: str) -> None:
    db.execute("UPDATE episodes SET end_reason = ? WHERE ended_at IS NULL", [str(reason)])
    for table in ("episodes", "spans", "workloads"):
        db.execute(_END.format(table), {"at": at})


def _shift_open_rows(db: Database, jump_s: float) -> None:
    """A pause that began in 1970 has not lasted for decades."""
    for table in ("episodes", "spans", "workloads"):
        db.execute(
            f"UPDATE {table} SET started_at = started_at + ? WHERE ended_at IS NULL", [jump_s]
        )


def _add_stall(db: Database, stall: Stall) -> None:
    length_s = max(stall.length_s, stall.waited_s)
    started_at, share = stall.at - length_s, stall.waited_s / length_s if length_s else 0
    db.execute(
        f"{_NEW_WORKLOAD} started_at = min(started_at, excluded.started_at), "
        "ended_at = max(ended_at, excluded.ended_at)",
        [*_identity(stall.subject), storable(stall.subject.owner), started_at, stall.at],
    )
    added = db.execute(
        "INSERT INTO spans (uid, state, reason, for_priority, started_at, ended_at, share) "
        "VALUES (?, ?, '', ?, ?, ?, ?)",
        [
            storable(stall.subject.uid),
            str(stall.wait),
            bool(stall.cause),
            started_at,
            stall.at,
            share,
        ],
    )
    db.execute(
        "INSERT INTO holds SELECT id, ? FROM episodes WHERE uid = ? ORDER BY id DESC LIMIT 1",
        [added.lastrowid, storable(stall.cause)],
    )


def _follow(db: Database, event: Event, subject: Subject) -> None:
    state = _STATE_AFTER.get(event.verb)
    values = {
        "uid": storable(subject.uid),
        "at": event.at,
        "state": state and state.value,
        "reason": storable(event.reason),
        "for_priority": bool(event.causes) and state is not SpanState.RUNNING,
        "startup_s": event.duration_s,
    }
    its_open = "WHERE ended_at IS NULL AND uid = :uid"
    if event.verb is Verb.PRIORITY_RUNNING:
        db.execute(f"UPDATE {_OPEN_EPISODES} SET startup_s = :startup_s {its_open}", values)
    if state is None and event.verb not in _ENDINGS:
        return
    (before,) = db.execute(f"SELECT max(state) FROM {_OPEN_SPANS} {its_open}", values).fetchone()
    was_paused_first = event.verb is Verb.START and before == SpanState.PAUSED
    if was_paused_first or state == before == SpanState.RUNNING:
        return

    db.execute(f"UPDATE {_OPEN_EPISODES} SET end_reason = :reason {its_open}", values)
    db.execute(_END.format(_OPEN_EPISODES) + " AND uid = :uid", values)
    db.execute(_END.format(_OPEN_SPANS) + " AND uid = :uid", values)
    if state is None:
        db.execute(_END.format("workloads") + " AND uid = :uid", values)
    else:
        db.execute(
            f"{_NEW_WORKLOAD} role = excluded.role, "
            "started_at = min(started_at, excluded.started_at), ended_at = NULL",
            [*_identity(subject), storable(subject.owner), event.at, None],
        )
        added = db.execute(
            "INSERT INTO spans (uid, state, reason, for_priority, started_at) "
            "VALUES (:uid, :state, :reason, :for_priority, :at)",
            values,
        )
        for cause in event.causes if values["for_priority"] else ():
            db.execute(
                f"INSERT INTO holds SELECT id, :span FROM {_OPEN_EPISODES} {its_open}",
                {"span": added.lastrowid, "uid": storable(cause)},
            )
    if state is SpanState.PRIORITY:
        db.execute("INSERT INTO episodes (uid, started_at) VALUES (:uid, :at)", values)
    _follow_node(db, event.at)


def _follow_node(db: Database, at: float) -> None:
    """The node's own span, which has no UID, is open while any episode is."""
    its_span = f"SELECT 1 FROM {_OPEN_SPANS} WHERE ended_at IS NULL AND uid IS NULL"
    if not db.execute("SELECT 1 FROM episodes WHERE ended_at IS NULL").fetchone():
        db.execute(_END.format(_OPEN_SPANS) + " AND uid IS NULL", {"at": at})
    elif not db.execute(its_span).fetchone():
        db.execute(
            "INSERT INTO spans (state, reason, for_priority, started_at) VALUES (?, '', 0, ?)",
            [SpanState.PRIORITY.value, at],
        )
