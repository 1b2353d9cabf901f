"""Opening, closing and setting aside the history file."""

import grp
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from sqlite_utils import Database

from k3sprio.history import schema
from k3sprio.model.errors import K3sprioError
from k3sprio.model.names import GROUP, HISTORY_FILE

BUSY_TIMEOUT_S = 2
LEAST_FREE_BYTES = 1 << 20
_WAL_HEADER_BYTES = 32


class NewerFormatError(K3sprioError):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} was written by a newer k3sprio, and is left as it is. "
            "Upgrade k3sprio, or move the file away"
        )


def history_path() -> Path:
    return Path(os.environ.get("K3SPRIO_HISTORY") or HISTORY_FILE)


def is_damage(error: Exception) -> bool:
    """Whether the file itself is at fault, as against a full disk or a lock, which pass."""
    # Python 3.10 has no error codes, but raises the base class only for CORRUPT and NOTADB.
    signs = ("no such table", "no such column", "has no column", "already exists", "malformed")
    return type(error) is sqlite3.DatabaseError or (
        isinstance(error, sqlite3.OperationalError) and any(sign in str(error) for sign in signs)
    )


def is_disk_full(path: Path) -> bool:
    """SQLite maps the WAL's index, and a page that the disk cannot back is a SIGBUS, not an error.

    It guards against that only where blocks are 4 KiB and are written in place, so not on btrfs.
    """
    try:
        return shutil.disk_usage(path.parent).free < LEAST_FREE_BYTES
    except OSError:
        return False


def open_for_reading(path: Path) -> Database:
    try:
        db = _connect(path, _option_for_reading(path))
    except sqlite3.OperationalError:
        # Only who may write to the directory can create the files of a WAL. Without a WAL there
        # is no writer, and the main file is complete.
        if _wal_files(path)[0].exists():
            raise
        db = _connect(path, "immutable=1")
    if schema.is_newer(db):
        db.close()
        raise NewerFormatError(path)
    schema.view_as_latest(db)
    return db


def open_for_writing(path: Path) -> Database:
    if path.exists():
        open_for_reading(path).close()  # even closing a writer would change a newer file
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
    _share_with_group(path)
    db = _connect(path, "mode=rw")
    try:
        db.enable_wal()
        db.execute("PRAGMA synchronous = NORMAL")  # a power cut costs entries, never the file
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("PRAGMA cache_size = -256")  # KiB; the service's memory is tight
        db.execute("PRAGMA journal_size_limit = 4194304")
        schema.migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def close_writer(db: Database, path: Path) -> None:
    """Leave the WAL's files behind, empty: without them the group's own tools cannot read."""
    with closing(db), suppress(sqlite3.Error):
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        # The last connection removes them, unless it is read-only.
        with closing(_connect(path, "mode=ro")):
            db.close()


def set_aside(path: Path) -> Path:
    """Rename a damaged file, with its WAL, to a name that nothing has yet."""
    stem = f"{path.name}.corrupt-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    aside = path.with_name(stem)
    while aside.exists():
        aside = aside.with_name(aside.name + "+")
    for old, new in zip([*_wal_files(path), path], [*_wal_files(aside), aside], strict=True):
        with suppress(FileNotFoundError):
            old.rename(new)
    return aside


def _wal_files(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("-wal", "-shm")]


def _option_for_reading(path: Path) -> str:
    if not is_disk_full(path):
        return "mode=ro"
    # Even a reader writes to the WAL's index, unless it is told not to.
    return "mode=ro&readonly_shm=1" if _wal_has_frames(path) else "immutable=1"


def _wal_has_frames(path: Path) -> bool:
    """With `readonly_shm`, SQLite retries a WAL that has only its header for 10 s, and fails."""
    try:
        return _wal_files(path)[0].stat().st_size > _WAL_HEADER_BYTES
    except FileNotFoundError:
        return False


def _connect(path: Path, option: str) -> Database:
    uri = f"{path.absolute().as_uri()}?{option}"
    connection = sqlite3.connect(uri, timeout=BUSY_TIMEOUT_S, uri=True)
    try:
        connection.execute("PRAGMA user_version")  # SQLite opens the file at the first statement
    except BaseException:
        connection.close()
        raise
    return Database(connection, execute_plugins=False)


def _share_with_group(path: Path) -> None:
    # SQLite gives the WAL's files that it creates later the owner and mode of the main file.
    for file in (path, *_wal_files(path)):
        with suppress(FileNotFoundError, PermissionError, KeyError):
            file.chmod(0o640)
            os.chown(file, -1, grp.getgrnam(GROUP).gr_gid)
