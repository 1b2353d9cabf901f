"""Long answers come a page at a time, and stay well formed where the file is damaged."""

import json
import sqlite3
import sys
from contextlib import closing

import pytest

from k3sprio.cli.app import main
from k3sprio.history import periods, reader
from k3sprio.history.records import Filter
from tests.fast.history.journals import busy_weeks, written


@pytest.fixture
def history(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_ROWS", 10)
    monkeypatch.setattr(reader, "_PAGE_EPISODES", 10)
    monkeypatch.setenv("K3SPRIO_HISTORY", str(tmp_path / "h.db"))
    return written(tmp_path / "h.db", busy_weeks(700))


@pytest.mark.parametrize("last", [1, 10, 11, 20, 99, 100, 101, 10**9])
def test_the_last_so_many_are_the_end_of_all(history, last):
    wanted = Filter(actions=("finish",))
    assert list(history.rows(wanted, last)) == list(history.rows(wanted))[-last:]
    names = [episode["name"] for episode in history.episodes(last=last)]
    assert names == [f"urgent{number}" for number in range(-100, 0)][-last:]


def test_the_first_episode_comes_before_the_others_are_read(history, monkeypatch):
    read = []
    monkeypatch.setattr(periods, "held_back", lambda *arguments: read.append(arguments))
    next(history.episodes())
    assert len(read) == 10


def zero_a_page(path):
    content = bytearray(path.read_bytes())
    start = content.index(b"Priority work is starting: ops/urgent-40") // 4096 * 4096
    content[start : start + 4096] = bytes(4096)
    path.write_bytes(content)


def change(statement):
    def damage(path):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute(statement)

    return damage


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("entries", zero_a_page),
        ("entries", change("UPDATE entries SET causes = '[\"u' WHERE id = 400")),
        ("entries", change("UPDATE entries SET at = 1e300 WHERE id = 400")),
        ("entries", change("UPDATE entries SET message = x'ff00' WHERE id = 400")),
        ("entries", change("UPDATE entries SET message = CAST(x'ff' AS TEXT) WHERE id = 400")),
        ("entries", change("UPDATE entries SET cpu_s = 9e999 WHERE id = 400")),
        ("episodes", change("DELETE FROM workloads WHERE name = 'urgent-40'")),
    ],
)
def test_json_of_a_damaged_file_has_the_rows_before_it_and_the_error(
    history, monkeypatch, capsys, key, damage
):
    damage(history.path)
    flags = ["--episodes"] if key == "episodes" else []
    monkeypatch.setattr(sys, "argv", ["k3sprio", "history", "--json", *flags])
    with pytest.raises(SystemExit, match="1"):
        main()
    text, errors = capsys.readouterr()
    answer = json.loads(text)
    assert (len(answer[key]) >= 50, answer["ok"]) == (True, False)
    assert "h.db is damaged" in answer["error"]
    assert errors == f"k3sprio: {answer['error']}\n"
