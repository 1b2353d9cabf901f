"""docs/history.md says what is so."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from k3sprio.model.events import Verb
from tests.fast.history.journals import STORY, written

MANUAL = (Path(__file__).parents[3] / "docs/history.md").read_text()


@pytest.fixture
def connection(tmp_path):
    with closing(sqlite3.connect(written(tmp_path / "h.db", STORY).path)) as connection:
        yield connection


def test_every_action_is_explained():
    assert [verb for verb in Verb if f"`{verb}`" not in MANUAL] == []


@pytest.mark.parametrize("table", ["entries", "workloads", "spans", "episodes", "holds"])
def test_every_column_is_listed(connection, table):
    (line,) = re.findall(rf"^\| `{table}` \|.*", MANUAL, re.MULTILINE)
    columns = [row[1] for row in connection.execute(f"PRAGMA table_info({table})")]
    assert columns
    assert [column for column in columns if f"`{column}`" not in line] == []


def test_the_example_query_runs(connection):
    (query,) = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    assert connection.execute(query).fetchall() == [("ml", "train", 0.5)]
