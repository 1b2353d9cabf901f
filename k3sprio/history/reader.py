"""Questions to the history. They need no service, and no right to write."""

import json
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TypeVar

from sqlite_utils import Database

from k3sprio.history import database, entries, periods, schema
from k3sprio.history.records import Episode, Filter, Row, Timeline
from k3sprio.history.report import Report, compile_report
from k3sprio.model.errors import K3sprioError
from k3sprio.model.names import GROUP

_Answer = TypeVar("_Answer")
EVERYTHING = Filter()
PAGE_ROWS = 1000
_PAGE_EPISODES = 100
# SQLite keeps no checksums, so damage inside a row shows only as a value of the wrong kind.
_GARBLED = (ValueError, TypeError, OverflowError, StopIteration)


class History:
    """Each call opens the file anew, so any thread may call, and a replaced file is no matter.

    A file that does not exist yet is an empty history. Trouble raises `K3sprioError`.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or database.history_path()

    def newest(
        self, wanted: Filter = EVERYTHING, limit: int = 50, before: Row | None = None
    ) -> list[Row]:
        """Newest first. For the next page, pass this page's last row as `before`."""
        return self._ask(lambda db: entries.page(db, wanted, limit, before, newest=True))

    def rows(self, wanted: Filter = EVERYTHING, last: int = 0) -> Iterator[Row]:
        """All, or the last so many, oldest first. A slow consumer holds no lock meanwhile."""
        if 0 < last <= PAGE_ROWS:
            yield from reversed(self.newest(wanted, last))
            return
        rows = self._row_before_last(wanted, last) if last else []
        while rows := self._page_after(wanted, rows[-1] if rows else None):
            yield from rows

    def follow(self, wanted: Filter, last: int, wait: Callable[[], None]) -> Iterator[Row]:
        """As `rows`, and then each new row, for ever. It calls `wait` when there is none."""
        seen_id = self.last_id()
        yield from (row for row in self.rows(wanted, last) if row["id"] <= seen_id)
        while True:
            last_id = self.last_id()
            if last_id < seen_id:  # a new file was begun
                seen_id = 0
            if last_id == seen_id:
                wait()
                continue
            rows = self._recorded_after(wanted, seen_id)
            yield from rows
            newest_id = rows[-1]["id"] if rows else 0
            seen_id = newest_id if len(rows) == PAGE_ROWS else max(newest_id, last_id)

    def last_id(self) -> int:
        """Changes whenever something is recorded."""
        return self._ask(entries.last_id)

    def episodes(self, wanted: Filter = EVERYTHING, last: int = 0) -> Iterator[Episode]:
        """As `rows`. A pod matches as the priority workload, or as one that was held back."""
        ids = self._ask(lambda db: periods.episode_ids(db, wanted, last))
        for start in range(0, len(ids), _PAGE_EPISODES):
            page = ids[start : start + _PAGE_EPISODES]
            yield from self._ask(partial(periods.episodes, ids=page, now_at=time.time()))

    def timeline(
        self, since_at: float, until_at: float, columns: int, max_lanes: int = 30
    ) -> Timeline:
        return self._ask(
            lambda db: periods.timeline(db, since_at, until_at, columns, max_lanes, time.time())
        )

    def report(self, since_at: float, until_at: float) -> Report:
        return self._ask(lambda db: compile_report(db, since_at, min(until_at, time.time())))

    def _row_before_last(self, wanted: Filter, count: int) -> list[Row]:
        """The row that precedes the last so many, if there is one."""
        rows: list[Row] = []
        for left in range(count + 1, 0, -PAGE_ROWS):
            rows = self.newest(wanted, min(left, PAGE_ROWS), rows[-1] if rows else None)
            if len(rows) < min(left, PAGE_ROWS):
                return []
        return rows[-1:]

    def _page_after(self, wanted: Filter, row: Row | None) -> list[Row]:
        return self._ask(lambda db: entries.page(db, wanted, PAGE_ROWS, row, newest=False))

    def _recorded_after(self, wanted: Filter, after_id: int) -> list[Row]:
        return self._ask(lambda db: entries.recorded(db, wanted, PAGE_ROWS, after_id, newest=False))

    def _ask(self, question: Callable[[Database], _Answer]) -> _Answer:
        try:
            with closing(self._open()) as db:
                db.execute("BEGIN")  # all statements see one moment
                db.conn.text_factory = bytes.decode  # raises ValueError for garbled text
                if isinstance(answer := question(db), list):
                    json.dumps(answer, allow_nan=False)  # raises for a blob or an infinity
                return answer
        except (sqlite3.Error, OSError, *_GARBLED) as error:
            raise K3sprioError(self._advice(error)) from error

    def _open(self) -> Database:
        try:
            self.path.stat()
        except FileNotFoundError:
            pass
        else:
            db = database.open_for_reading(self.path)
            if schema.version_of(db):
                return db
            db.close()
        empty = Database(memory=True, execute_plugins=False)
        schema.migrate(empty)
        return empty

    def _advice(self, error: Exception) -> str:
        if not os.access(self.path, os.R_OK):
            return f"You may not read {self.path}. Use sudo, or join the group {GROUP}"
        if database.is_damage(error) or isinstance(error, _GARBLED):
            return f"{self.path} is damaged ({error}). Move it away; the service begins a new one"
        if database.is_disk_full(self.path):  # SQLite cannot recover a WAL without writing
            return f"Cannot read {self.path} while its disk is full ({error}). Free some space"
        return f"Cannot read {self.path}: {error}"
