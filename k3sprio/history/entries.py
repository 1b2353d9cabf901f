"""Pages of entries. A page is found by index from the row before it, never by offset."""

import json
import re
from typing import Any, cast

from sqlite_utils import Database

from k3sprio.history.moments import iso_time
from k3sprio.history.records import Filter, Row
from k3sprio.history.schema import storable

MOST_SEARCH_WORDS = 16
_COLUMNS = ", ".join("at AS time" if key == "time" else key for key in Row.__annotations__)


def page(db: Database, wanted: Filter, limit: int, past: Row | None, *, newest: bool) -> list[Row]:
    """Up to `limit` rows that lie beyond `past`, going back in time if `newest`."""
    beyond, direction = ("<", "DESC") if newest else (">", "ASC")
    conditions, values = _conditions(db, wanted)
    if "words" in values:  # the search index knows only the order of recording
        order = f"entries_fts.rowid {direction}"
        keyset = f"entries_fts.rowid {beyond} :id"
    else:
        order = f"at {direction}, id {direction}"
        keyset = f"at {beyond}= :at AND (at {beyond} :at OR +id {beyond} :id)"
    if past:
        # Given two bounds on one side, SQLite may start from the farther.
        redundant = "at <= :until" if newest else "at >= :since"
        conditions = [f"+{c}" if c == redundant else c for c in conditions] + [keyset]
        values |= {"at": past["at"], "id": past["id"]}
    return _select(db, conditions, values, order, limit)


def recorded_after(db: Database, wanted: Filter, after_id: int, limit: int) -> list[Row]:
    """In the order of recording, which a clock that is set back does not upset."""
    conditions, values = _conditions(db, wanted)
    key = "entries_fts.rowid" if "words" in values else "id"
    conditions = [f"+{condition.removeprefix('+')}" for condition in conditions]
    return _select(db, [*conditions, f"{key} > :id"], values | {"id": after_id}, key, limit)


def pod_conditions(db: Database, wanted: Filter) -> tuple[list[str], dict[str, Any]]:
    """The most selective first."""
    conditions = []
    namespace, _, name = wanted.pod.rpartition("/")
    values = {"uid": wanted.pod, "name": name, "prefix": namespace, "namespace": wanted.namespace}
    values = {key: storable(text) for key, text in values.items()}
    if db.execute("SELECT 1 FROM entries WHERE uid = :uid", values).fetchone():
        conditions.append("uid = :uid")
    elif wanted.pod:
        wild = "*" in name or "?" in name
        conditions.append("+name GLOB :name" if wild else "name = :name")
        conditions += ["namespace = :prefix"] if namespace else []
    conditions += ["namespace = :namespace"] if wanted.namespace else []
    return conditions, values


def _conditions(db: Database, wanted: Filter) -> tuple[list[str], dict[str, Any]]:
    conditions, values = pod_conditions(db, wanted)
    if wanted.actions:
        actions = {f"action{index}": str(action) for index, action in enumerate(wanted.actions)}
        conditions.append(f"action IN ({', '.join(':' + key for key in actions)})")
        values |= actions
    # A + keeps SQLite off a column's index. It has no statistics, so we choose for it.
    conditions[1:] = ["+" + condition for condition in conditions[1:]]
    conditions += ["at >= :since"] if wanted.since_at is not None else []
    conditions += ["at <= :until"] if wanted.until_at is not None else []
    values |= {"since": wanted.since_at, "until": wanted.until_at}
    if words := re.findall(r"[^\W_]+", wanted.search)[:MOST_SEARCH_WORDS]:
        values["words"] = " AND ".join(f'"{word}"*' for word in words)
    return conditions, values


def _select(
    db: Database, conditions: list[str], values: dict[str, Any], order: str, limit: int
) -> list[Row]:
    source, where = "entries", " AND ".join(conditions) or "1"
    if "words" in values:
        # The subquery hides the index's columns, which have the same names as the table's.
        source = (
            "(SELECT rowid FROM entries_fts WHERE entries_fts MATCH :words) AS entries_fts "
            "CROSS JOIN entries ON id = entries_fts.rowid"
        )
    rows = db.query(
        f"SELECT {_COLUMNS} FROM {source} WHERE {where} ORDER BY {order} LIMIT :limit",
        values | {"limit": limit},
    )
    return [
        cast(Row, row | {"time": iso_time(row["at"]), "causes": json.loads(row["causes"])})
        for row in rows
    ]
