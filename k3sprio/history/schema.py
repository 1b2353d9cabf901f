"""The stored format. docs/history.md describes it for people who query it themselves."""

from typing import Any

from sqlite_utils import Database

LONGEST_TEXT = 2000
_LAST_OF_VERSION_1 = "SELECT 'version-1-until', at FROM entries ORDER BY id DESC LIMIT 1"

# Append only: step N takes a file from version N to N + 1, and a released step never changes.
MIGRATIONS = [
    """
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        at REAL NOT NULL,
        action TEXT NOT NULL,
        reason TEXT NOT NULL,
        message TEXT NOT NULL,
        namespace TEXT,
        name TEXT,
        uid TEXT,
        kind TEXT,
        role TEXT,
        causes TEXT NOT NULL,
        actor TEXT NOT NULL,
        size_bytes INTEGER,
        duration_s REAL,
        cpu_s REAL
    );
    CREATE INDEX entries_by_time ON entries (at);
    CREATE INDEX entries_by_uid ON entries (uid, at);
    CREATE INDEX entries_by_name ON entries (name, at);
    CREATE INDEX entries_by_namespace ON entries (namespace, at);
    CREATE INDEX entries_by_action ON entries (action, at);

    CREATE VIRTUAL TABLE entries_fts USING fts5 (
        action, reason, message, namespace, name, actor,
        content="entries", content_rowid="id", detail=none, columnsize=0,
        tokenize="unicode61 remove_diacritics 0"
    );
    CREATE TRIGGER entries_added AFTER INSERT ON entries BEGIN
        INSERT INTO entries_fts (rowid, action, reason, message, namespace, name, actor)
        VALUES (new.id, new.action, new.reason, new.message, new.namespace, new.name, new.actor);
    END;
    CREATE TRIGGER entries_removed AFTER DELETE ON entries BEGIN
        INSERT INTO entries_fts
            (entries_fts, rowid, action, reason, message, namespace, name, actor)
        VALUES ('delete', old.id, old.action, old.reason, old.message, old.namespace, old.name,
            old.actor);
    END;

    CREATE TABLE workloads (
        uid TEXT PRIMARY KEY,
        namespace TEXT NOT NULL,
        name TEXT NOT NULL,
        kind TEXT NOT NULL,
        role TEXT NOT NULL,
        started_at REAL NOT NULL,
        ended_at REAL
    );
    CREATE INDEX workloads_by_end ON workloads (role, ended_at, started_at);

    CREATE TABLE spans (
        id INTEGER PRIMARY KEY,
        uid TEXT REFERENCES workloads (uid),
        state TEXT NOT NULL,
        reason TEXT NOT NULL,
        for_priority INTEGER NOT NULL,
        started_at REAL NOT NULL,
        ended_at REAL
    );
    CREATE INDEX spans_by_state ON spans (uid, state, started_at, ended_at);
    CREATE INDEX spans_by_end ON spans (ended_at);

    CREATE TABLE episodes (
        id INTEGER PRIMARY KEY,
        uid TEXT NOT NULL REFERENCES workloads (uid),
        started_at REAL NOT NULL,
        ended_at REAL,
        startup_s REAL,
        end_reason TEXT
    );
    CREATE INDEX episodes_by_uid ON episodes (uid);
    CREATE INDEX episodes_by_end ON episodes (ended_at, started_at);

    CREATE TABLE holds (
        episode_id INTEGER NOT NULL REFERENCES episodes (id) ON DELETE CASCADE,
        span_id INTEGER NOT NULL REFERENCES spans (id) ON DELETE CASCADE,
        PRIMARY KEY (episode_id, span_id)
    ) WITHOUT ROWID;
    CREATE INDEX holds_by_span ON holds (span_id);
    """,
    f"""
    ALTER TABLE spans ADD COLUMN share REAL NOT NULL DEFAULT 1;
    ALTER TABLE workloads ADD COLUMN owner TEXT NOT NULL DEFAULT '';
    CREATE TABLE state (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
    INSERT INTO state {_LAST_OF_VERSION_1};
    DROP INDEX IF EXISTS open_holding_spans;
    """,
]
# A reader may not migrate, so it sees an older file through these.
_VERSION_1_AS_2 = f"""
    CREATE TEMP VIEW spans AS SELECT *, 1.0 AS share FROM main.spans;
    CREATE TEMP VIEW workloads AS SELECT *, '' AS owner FROM main.workloads;
    CREATE TEMP VIEW state (name, value) AS {_LAST_OF_VERSION_1};
"""

# These only make writing fast, and are no part of the format.
_OPEN_ROW_INDEXES = """
    CREATE INDEX IF NOT EXISTS open_spans ON spans (uid) WHERE ended_at IS NULL;
    CREATE INDEX IF NOT EXISTS open_episodes ON episodes (uid) WHERE ended_at IS NULL;
"""


def storable(text: str) -> str:
    """Kernel logs, process names and command lines need not be UTF-8."""
    return text[:LONGEST_TEXT].encode(errors="backslashreplace").decode()


def version_of(db: Database) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def is_newer(db: Database) -> bool:
    return version_of(db) > len(MIGRATIONS)


def state_of(db: Database, name: str) -> Any:
    row = db.execute("SELECT value FROM state WHERE name = ?", [name]).fetchone()
    return row[0] if row else None


def view_as_latest(db: Database) -> None:
    if version_of(db) == 1:
        db.conn.executescript(_VERSION_1_AS_2)


def migrate(db: Database) -> None:
    """Each step is one transaction, so a power cut leaves a whole version."""
    done = version_of(db)
    for version, step in enumerate(MIGRATIONS[done:], done + 1):
        db.conn.executescript(f"BEGIN; {step} PRAGMA user_version = {version}; COMMIT;")
    db.conn.executescript(_OPEN_ROW_INDEXES)
