-- A history as the release 5ca5777 left it in a power cut. Never edit this file.
PRAGMA journal_mode = WAL;
PRAGMA user_version = 1;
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
CREATE INDEX open_spans ON spans (uid) WHERE ended_at IS NULL;
CREATE INDEX open_holding_spans ON spans (id)
        WHERE ended_at IS NULL AND for_priority;
CREATE INDEX open_episodes ON episodes (uid) WHERE ended_at IS NULL;
INSERT INTO entries VALUES (1, 1772323200.0, 'service-start', 'service', 'It happened', NULL, NULL, NULL, NULL, NULL, '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (2, 1772323210.0, 'start', 'room', 'It happened', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (3, 1772323300.0, 'priority-start', 'starting', 'It happened', 'ops', 'urgent', 'uid-ops-urgent', 'pod', 'priority', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (4, 1772323300.0, 'pause', 'priority-starting', 'Priority work is starting', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '["uid-ops-urgent"]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (5, 1772323304.0, 'priority-running', 'active', 'It happened', 'ops', 'urgent', 'uid-ops-urgent', 'pod', 'priority', '[]', 'k3sprio', NULL, 4.0, NULL);
INSERT INTO entries VALUES (6, 1772323310.0, 'swap-out', 'make-room', 'It happened', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '["uid-ops-urgent"]', 'k3sprio', 536870912, NULL, NULL);
INSERT INTO entries VALUES (7, 1772323320.0, 'queue', 'no-room', 'It happened', 'ml', 'index', 'uid-ml-index', 'pod', 'batch', '["uid-ops-urgent"]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (8, 1772323330.0, 'throttle', 'priority-running', 'It happened', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '["uid-ops-urgent"]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (9, 1772323400.0, 'priority-end', 'finished', 'It happened', 'ops', 'urgent', 'uid-ops-urgent', 'pod', 'priority', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (10, 1772323402.0, 'resume', 'room', 'It happened', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '["uid-ops-urgent"]', 'k3sprio', NULL, 102.0, 90.0);
INSERT INTO entries VALUES (11, 1772323410.0, 'admit', 'room', 'It happened', 'ml', 'index', 'uid-ml-index', 'pod', 'batch', '[]', 'k3sprio', NULL, 90.0, NULL);
INSERT INTO entries VALUES (12, 1772323500.0, 'finish', 'Succeeded', 'It happened', 'ml', 'train', 'uid-ml-train', 'pod', 'batch', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (13, 1772323510.0, 'killed', 'OOMKilled', 'It happened', 'ml', 'index', 'uid-ml-index', 'pod', 'batch', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (14, 1772323800.0, 'swap-written', 'swap', 'It happened', NULL, NULL, NULL, NULL, NULL, '[]', 'k3sprio', 629145600, NULL, NULL);
INSERT INTO entries VALUES (15, 1772323900.0, 'service-stop', 'service', 'It happened', NULL, NULL, NULL, NULL, NULL, '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (16, 1772323910.0, 'service-start', 'service', 'It happened', NULL, NULL, NULL, NULL, NULL, '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (17, 1772323920.0, 'priority-start', 'active', 'It happened', 'ops', 'alarm', 'uid-ops-alarm', 'pod', 'priority', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (18, 1772323920.0, 'pause', 'priority-running', 'It happened', 'ml', 'late', 'uid-ml-late', 'pod', 'batch', '["uid-ops-alarm"]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO entries VALUES (19, 1772323950.0, 'restart', 'Hung', 'It happened', 'ml', 'late', 'uid-ml-late', 'pod', 'batch', '[]', 'k3sprio', NULL, NULL, NULL);
INSERT INTO workloads VALUES ('uid-ml-train', 'ml', 'train', 'pod', 'batch', 1772323210.0, 1772323500.0);
INSERT INTO workloads VALUES ('uid-ops-urgent', 'ops', 'urgent', 'pod', 'priority', 1772323300.0, 1772323400.0);
INSERT INTO workloads VALUES ('uid-ml-index', 'ml', 'index', 'pod', 'batch', 1772323320.0, 1772323510.0);
INSERT INTO workloads VALUES ('uid-ops-alarm', 'ops', 'alarm', 'pod', 'priority', 1772323920.0, NULL);
INSERT INTO workloads VALUES ('uid-ml-late', 'ml', 'late', 'pod', 'batch', 1772323920.0, NULL);
INSERT INTO spans VALUES (1, 'uid-ml-train', 'running', 'room', 0, 1772323210.0, 1772323300.0);
INSERT INTO spans VALUES (2, 'uid-ops-urgent', 'priority', 'starting', 0, 1772323300.0, 1772323400.0);
INSERT INTO spans VALUES (3, NULL, 'priority', '', 0, 1772323300.0, 1772323400.0);
INSERT INTO spans VALUES (4, 'uid-ml-train', 'paused', 'priority-starting', 1, 1772323300.0, 1772323330.0);
INSERT INTO spans VALUES (5, 'uid-ml-index', 'queued', 'no-room', 1, 1772323320.0, 1772323410.0);
INSERT INTO spans VALUES (6, 'uid-ml-train', 'throttled', 'priority-running', 1, 1772323330.0, 1772323402.0);
INSERT INTO spans VALUES (7, 'uid-ml-train', 'running', 'room', 0, 1772323402.0, 1772323500.0);
INSERT INTO spans VALUES (8, 'uid-ml-index', 'running', 'room', 0, 1772323410.0, 1772323510.0);
INSERT INTO spans VALUES (9, 'uid-ops-alarm', 'priority', 'active', 0, 1772323920.0, NULL);
INSERT INTO spans VALUES (10, NULL, 'priority', '', 0, 1772323920.0, NULL);
INSERT INTO spans VALUES (11, 'uid-ml-late', 'paused', 'priority-running', 1, 1772323920.0, NULL);
INSERT INTO episodes VALUES (1, 'uid-ops-urgent', 1772323300.0, 1772323400.0, 4.0, 'finished');
INSERT INTO episodes VALUES (2, 'uid-ops-alarm', 1772323920.0, NULL, NULL, NULL);
INSERT INTO holds VALUES (1, 4);
INSERT INTO holds VALUES (1, 5);
INSERT INTO holds VALUES (1, 6);
INSERT INTO holds VALUES (2, 11);
