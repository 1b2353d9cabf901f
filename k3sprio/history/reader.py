"""Questions to the history. They need no service, and no right to write."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TypeVar

from sqlite_utils import Database

from k3sprio.history import database, entries, periods, schema
from k3sprio.history.records import Episode, Filter, Row, Timeline
from k3sprio.model.errors import K3sprioError
from k3sprio.model.names import GROUP

_Answer = TypeVar("_Answer")
EVERYTHING = Filter()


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
        return self.ask(lambda db: entries.page(db, wanted, limit, before, newest=True))

    def oldest(self, wanted: Filter, limit: int, after: Row | None = None) -> list[Row]:
        return self.ask(lambda db: entries.page(db, wanted, limit, after, newest=False))

    def last_id(self) -> int:
        """Changes whenever something is recorded."""
        query = "SELECT coalesce(max(id), 0) FROM entries"
        return self.ask(lambda db: int(db.execute(query).fetchone()[0]))

    def recorded_after(self, wanted: Filter, after_id: int, limit: int) -> list[Row]:
        return self.ask(lambda db: entries.recorded_after(db, wanted, after_id, limit))

    def episodes(self, wanted: Filter = EVERYTHING, limit: int = 50) -> list[Episode]:
        """Newest first. A pod matches as the priority workload, or as one that was held back."""
        return self.ask(lambda db: periods.episodes(db, wanted, limit, time.time()))

    def timeline(
        self, since_at: float, until_at: float, columns: int, max_lanes: int = 30
    ) -> Timeline:
        return self.ask(
            lambda db: periods.timeline(db, since_at, until_at, columns, max_lanes, time.time())
        )

    def ask(self, question: Callable[[Database], _Answer]) -> _Answer:
        try:
            with closing(self._open()) as db:
                db.execute("BEGIN")  # all statements see one moment
                return question(db)
        except (sqlite3.Error, OSError) as error:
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
        if database.is_damage(error):
            return f"{self.path} is damaged ({error}). Move it away; the service begins a new one"
        return f"Cannot read {self.path}: {error}"
