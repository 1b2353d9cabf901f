"""Writes events to the history on a thread of its own, so that no disk can hold the loop."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from sqlite_utils import Database

from k3sprio.config.settings import HistoryConfig
from k3sprio.history import database, retention, schema, writing
from k3sprio.history.clock import Clock
from k3sprio.history.entries import last_id
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import Event, Stall, Verb
from k3sprio.model.reasons import Reason
from k3sprio.runtime.worker import Worker, stop_all

MAX_WAITING_ENTRIES = 2000  # about 1 MiB, while the file cannot be written
MAX_BURST_ENTRIES = 20_000  # while it can
RETRY_S = 5.0
PRUNE_EVERY_S = 3600.0

log = logging.getLogger(__name__)


class HistoryRecorder:
    """While the file cannot be written, the newest entries wait in memory."""

    def __init__(self, path: Path, config: HistoryConfig) -> None:
        self.saved = _read_saved(path)
        self._path = path
        self._config = config
        self._db: Database | None = None
        self._inode = 0
        self._run_start_id = 0
        self._trouble = ""
        self._set_aside = ""
        self._changed = threading.Condition()  # guards all that follows
        self._waiting: deque[Event | Stall] = deque()
        self._unsaved = ""
        self._clock = Clock()
        self._lost = 0
        self._prune_due_s = 0.0
        self._busy = True
        self._worker = Worker("history", self._run, essential=True)
        self._worker.start()

    def record(self, entries: Sequence[Event | Stall]) -> None:
        if not entries:
            return
        with self._changed:
            self._waiting.extend(self._clock.with_jump(entries))
            self._drop_surplus(MAX_WAITING_ENTRIES if self._trouble else MAX_BURST_ENTRIES)
            self._busy = True
        self._worker.wake()

    def save(self, text: str) -> None:
        """It is `saved` at the next start, even after a power cut."""
        with self._changed:
            self._unsaved, self._busy = text, True
        self._worker.wake()

    def reload(self, config: HistoryConfig) -> None:
        with self._changed:
            self._config, self._prune_due_s, self._busy = config, 0.0, True
        self._worker.wake()

    def notices(self) -> list[str]:
        """Standing trouble, for the status."""
        return [notice for notice in (self._trouble, self._set_aside) if notice]

    def flush(self, timeout_s: float = 5.0) -> bool:
        """Wait until all that was recorded can be read, and tell whether it can."""
        with self._changed:
            return self._changed.wait_for(lambda: not self._busy, timeout_s)

    def close(self, timeout_s: float = 5.0) -> None:
        """Write what is waiting, but do not wait for ever on a disk that hangs."""
        stop_all([self._worker], timeout_s)

    def _drop_surplus(self, most: int) -> None:
        while len(self._waiting) > most:
            self._waiting.popleft()
            self._lost += 1

    def _run(self, worker: Worker) -> None:
        while not worker.stopped:
            if not self._attempt():
                worker.sleep(RETRY_S)
                continue
            with self._changed:
                is_due = self._prune_due_s <= time.monotonic()
                self._busy = bool(self._waiting or self._unsaved or is_due)
                self._changed.notify_all()
            while not (self._busy or worker.stopped) and self._prune_due_s > time.monotonic():
                worker.wait(self._prune_due_s - time.monotonic())
        self._attempt()  # for what was recorded just before the stop
        if self._db and not database.is_disk_full(self._path):
            database.close_writer(self._db, self._path)

    def _attempt(self) -> bool:
        if database.is_disk_full(self._path):  # even closing would write, so the file stays open
            self._report(f"{self._path}: the disk is full")
            return False
        try:
            try:
                self._work()
            except sqlite3.Error as error:
                if not database.is_damage(error):
                    raise
                self._disconnect()
                aside = database.set_aside(self._path)
                self._set_aside = (
                    f"The history was damaged ({error}), so a new one was begun. "
                    f"The old file is {aside}"
                )
                log.error("%s", self._set_aside)
                self._work()
        except Exception as error:  # whatever it is, the thread must live to try again
            self._disconnect()
            place = "" if str(self._path) in str(error) else f"{self._path}: "
            self._report(f"{place}{error}")
            return False
        if self._trouble:
            log.info("History is being recorded again")
        self._trouble = ""
        return True

    def _report(self, cause: str) -> None:
        trouble = f"History is not being recorded: {cause}"
        if not self._trouble:
            log.error("%s", trouble)
        self._trouble = trouble

    def _work(self) -> None:
        db = self._connection()
        with self._changed:
            self._waiting.extend(self._clock.with_jump([]))
            now_at = self._clock.now_at
        self._write(db)
        with self._changed:
            if self._prune_due_s > time.monotonic():
                return
            config, self._prune_due_s = self._config, time.monotonic() + PRUNE_EVERY_S
        expired = retention.expired(db, config.retention_s, now_at, self._run_start_id)
        if writing.remove(db, expired, config.max_rows):
            self._prune_due_s = 0.0

    def _write(self, db: Database) -> None:
        with self._changed:
            entries, lost, text = list(self._waiting), self._lost, self._unsaved
            self._waiting.clear()
            self._lost, self._unsaved = 0, ""
        if not (entries or text):
            return
        message = f"{lost} entries before this one could not be written, and are lost"
        at = entries[0].at if entries else time.time()
        gap = [Event(at, Verb.WARN, Reason.SERVICE, message)] if lost else []
        try:
            db.execute(f"PRAGMA synchronous = {'FULL' if text else 'NORMAL'}")
            writing.append(db, [*gap, *entries], after_gap=bool(lost), saved=text)
        except (sqlite3.IntegrityError, OverflowError):
            log.exception("Dropped %d entries, as one holds a number out of range", len(entries))
            with self._changed:
                self._lost += lost + len(entries)
                self._unsaved = self._unsaved or text
        except sqlite3.Error:
            with self._changed:
                self._waiting.extendleft(reversed(entries))
                self._lost += lost
                self._unsaved = self._unsaved or text
                self._drop_surplus(MAX_WAITING_ENTRIES)
            raise

    def _connection(self) -> Database:
        # If an operator moved or replaced the file, its WAL must not be taken for the next one's.
        if self._db and (not self._path.exists() or self._path.stat().st_ino != self._inode):
            db, self._db = self._db, None
            database.close_writer(db, self._path)
        if self._db is None:
            self._db = database.open_for_writing(self._path)
            self._inode = self._path.stat().st_ino
            self._run_start_id = last_id(self._db) + 1
        return self._db

    def _disconnect(self) -> None:
        db, self._db = self._db, None
        if db:
            db.close()


def _read_saved(path: Path) -> str:
    """Whatever is wrong with the file, the writer finds it too, and tells of it."""
    try:
        with closing(database.open_for_reading(path)) as db:
            return str(schema.state_of(db, writing.SAVED) or "")
    except (sqlite3.Error, OSError, K3sprioError):
        return ""
