"""Whatever happens to the file, recording returns at once and the trouble is told."""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from k3sprio.config.settings import HistoryConfig
from k3sprio.history import database, schema, writing
from k3sprio.history import recorder as recording
from k3sprio.history.reader import History
from k3sprio.history.records import Filter
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import Stall
from k3sprio.model.plans import Wait
from k3sprio.render.report import report_lines
from tests.fast.history.journals import (
    EVENTS,
    STALLS,
    START_AT,
    TRAIN,
    URGENT,
    busy_weeks,
    entry,
    long_queue,
    subject,
    written,
)

VERSION_1 = Path(__file__).with_name("version-1.sql")
SAMPLES = VERSION_1, VERSION_1.with_name("version-1-5ca5777.sql")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


@pytest.fixture
def start(path, monkeypatch):
    monkeypatch.setattr(recording, "RETRY_S", 0.01)
    monkeypatch.setattr(database, "BUSY_TIMEOUT_S", 0.05)
    started = []

    def start(**config):
        started.append(recording.HistoryRecorder(path, HistoryConfig(**config)))
        return started[-1]

    yield start
    for recorder in started:
        recorder.close()


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(script).fetchall()


def notice_of(recorder):
    for _ in range(1000):
        if recorder.flush(0.01) or recorder.notices():
            break
    (notice,) = recorder.notices()
    return notice


def test_what_is_recorded_is_written_by_the_time_it_closes(path, start):
    recorder = start()
    recorder.record(EVENTS)
    recorder.close()
    assert [row["action"] for row in History(path).rows()] == [each.verb for each in EVENTS]
    assert sql(path, "PRAGMA journal_mode") == [("wal",)]


def test_nothing_is_written_while_nothing_happens(path, start):
    recorder = start()
    recorder.record(EVENTS)
    assert recorder.flush()
    files = [path, path.with_name("history.db-wal")]
    before = [file.read_bytes() for file in files]
    recorder.record([])
    recorder.reload(HistoryConfig())  # a round of pruning, as each hour brings
    assert recorder.flush()
    assert [file.read_bytes() for file in files] == before


def test_a_shorter_retention_takes_effect_on_reload(path, start):
    recorder = start()
    old = [entry(each.at - EVENTS[0].at - 86400, each.verb, each.subject) for each in EVENTS]
    recorder.record([*old, entry(0, "start", subject("new"))])
    assert recorder.flush()
    assert len([*History(path).episodes()]) == 1
    recorder.reload(HistoryConfig(retention="2h"))
    assert recorder.flush()
    assert [row["name"] for row in History(path).rows()] == ["new"]
    tables = ("workloads", "spans", "episodes", "holds")
    assert [len(sql(path, f"SELECT * FROM {table}")) for table in tables] == [1, 1, 0, 0]
    assert History(path).newest(Filter(search="train")) == []


def test_surplus_rows_go_in_steps_with_all_that_follows_from_them(path, start, monkeypatch):
    monkeypatch.setattr(writing, "PRUNE_STEP_ROWS", 50)
    written(path, busy_weeks(2100))
    assert start(max_rows=1000).flush(30)
    assert sql(path, "SELECT min(id), max(id) FROM entries") == [(1101, 2100)]
    assert sql(path, "SELECT count(*) FROM episodes")[0][0] in (143, 144)
    assert sql(path, "PRAGMA foreign_key_check") == []
    sql(path, "INSERT INTO entries_fts (entries_fts, rank) VALUES ('integrity-check', 1)")


def test_a_burst_is_written_whole(path, start, monkeypatch):
    monkeypatch.setattr(recording, "MAX_WAITING_ENTRIES", 5)
    recorder = start()
    recorder.record(list(long_queue(10)))
    assert recorder.flush()
    assert History(path).last_id() == 42
    assert len(next(History(path).episodes())["held_back"]) == 10


def test_sqlite_takes_as_many_steps_for_a_pod_in_a_long_queue_as_in_a_short_one(tmp_path):
    def steps(pods):
        counted = []
        with closing(database.open_for_writing(tmp_path / f"{pods}.db")) as db:
            db.conn.set_progress_handler(lambda: counted.append(1), 100)
            writing.append(db, long_queue(pods))
        return len(counted)

    assert steps(300) < 11 * steps(30)


def ruin_header(path):
    path.write_bytes(b"not a database\n" * 500)


def ruin_pages(path):
    content = path.read_bytes()
    path.write_bytes(content[:4096] + b"\xff" * (len(content) - 4096))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:9000])


def drop_table(path):
    sql(path, "DROP TABLE spans")


@pytest.mark.parametrize("ruin", [ruin_header, ruin_pages, cut_short, drop_table])
def test_a_damaged_file_is_set_aside_whole_and_no_entry_is_lost(path, start, ruin):
    written(path, EVENTS)
    ruin(path)
    ruined = path.read_bytes()
    with pytest.raises(K3sprioError, match=r"history\.db is damaged .* Move it away"):
        list(History(path).episodes())
    recorder = start()
    recorder.record(EVENTS[:2])
    assert recorder.flush()
    (aside,) = path.parent.glob("history.db.corrupt-*Z")
    assert aside.read_bytes() == ruined
    assert str(aside) in notice_of(recorder)
    assert len(History(path).newest()) == 2


def test_setting_aside_twice_overwrites_nothing(path):
    asides = []
    for content in "ab":
        path.write_text(content)
        asides.append(database.set_aside(path))
    assert [aside.read_text() for aside in asides] == ["a", "b"]


def test_a_file_from_a_newer_release_is_left_untouched(path, start):
    written(path, EVENTS)
    sql(path, f"PRAGMA user_version = {len(schema.MIGRATIONS) + 1}")
    before = path.read_bytes()
    recorder = start(retention="1h")
    recorder.record(EVENTS)
    assert "newer k3sprio" in notice_of(recorder)
    recorder.close()
    assert path.read_bytes() == before
    with pytest.raises(K3sprioError, match="Upgrade k3sprio"):
        History(path).newest()


def test_a_file_that_an_operator_removes_is_begun_again(path, start):
    recorder = start()
    recorder.record(EVENTS)
    assert recorder.flush()
    path.unlink()
    recorder.record(EVENTS[:1])
    assert recorder.flush()
    assert (len(History(path).newest()), recorder.notices()) == (1, [])


def test_an_operator_may_swap_the_file_for_a_backup(path, start, tmp_path):
    backup = written(tmp_path / "backup.db", EVENTS[:3]).path
    recorder = start()
    recorder.record(EVENTS)
    assert recorder.flush()
    moved = path.rename(tmp_path / "moved.db")
    backup.rename(path)
    recorder.record(EVENTS[:1])
    assert recorder.flush()
    assert [len(History(each).newest()) for each in (path, moved)] == [4, len(EVENTS)]


def test_behind_a_lock_the_newest_entries_wait_and_the_loss_is_told(path, start, monkeypatch):
    monkeypatch.setattr(recording, "MAX_WAITING_ENTRIES", 5)
    recorder = start()
    recorder.record(EVENTS[:4])
    assert recorder.flush()
    with closing(sqlite3.connect(path)) as rival:
        rival.execute("BEGIN IMMEDIATE")
        recorder.record([entry(200 + n, "warn", TRAIN, message=str(n)) for n in range(8)])
        assert "locked" in notice_of(recorder)
    assert recorder.flush()
    messages = [row["message"] for row in History(path).rows()][4:]
    assert messages == ["3 entries before this one could not be written, and are lost", *"34567"]
    assert next(History(path).episodes())["end_reason"] == "interrupted"
    assert recorder.notices() == []


FULL_DISK = """
import json, resource, sys
from pathlib import Path
from k3sprio.history import recorder as recording
from k3sprio.config.settings import HistoryConfig
from tests.fast.history.journals import EVENTS

recording.RETRY_S = 0.01
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[2]), resource.RLIM_INFINITY))
recorder = recording.HistoryRecorder(Path(sys.argv[1]), HistoryConfig())
recorder.record(EVENTS)
while not (recorder.flush(0.01) or recorder.notices()):
    pass
full = recorder.notices()
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
print(json.dumps([full, recorder.flush(), recorder.notices()]))
recorder.close()
"""


@pytest.mark.parametrize("room_bytes", [0, 40_000])
def test_a_full_disk_is_a_notice_and_loses_nothing_once_there_is_room(path, room_bytes):
    command = [sys.executable, "-c", FULL_DISK, path, str(room_bytes)]
    (notice,), flushed, later = json.loads(subprocess.check_output(command, timeout=60))
    assert notice.startswith("History is not being recorded")
    assert (flushed, later) == (True, [])
    assert len(History(path).newest()) == len(EVENTS)
    assert not list(path.parent.glob("*corrupt*"))


def test_on_a_nearly_full_disk_no_file_is_touched_and_all_can_be_read(path, start, monkeypatch):
    written(path, EVENTS[:3])
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    with monkeypatch.context() as full:
        full.setattr(database, "LEAST_FREE_BYTES", 1 << 62)
        recorder = start()
        recorder.record(EVENTS[3:])
        assert notice_of(recorder).endswith("the disk is full")
        assert len(History(path).newest()) == 3
        assert {file: file.read_bytes() for file in path.parent.iterdir()} == before
    assert recorder.flush()
    assert len(History(path).newest()) == len(EVENTS)


def left_by_a_kill(path, damage):
    """A copy of the history, with a WAL that was never closed."""
    copy = path.with_name("copy.db")
    with closing(sqlite3.connect(path)) as writer:
        writer.execute("CREATE TABLE extra (x)")
        for suffix, change in {"": bytes, "-shm": bytes, "-wal": damage}.items():
            Path(f"{copy}{suffix}").write_bytes(change(Path(f"{path}{suffix}").read_bytes()))
    return copy


@pytest.mark.parametrize("wal_bytes", [0, 31, 32, 33, 5000, None])
def test_a_full_disk_may_cut_the_wal_short_anywhere(path, monkeypatch, wal_bytes):
    written(path, EVENTS)
    copy = left_by_a_kill(path, lambda wal: wal[:wal_bytes])
    monkeypatch.setattr(database, "LEAST_FREE_BYTES", 1 << 62)
    assert len(History(copy).newest()) == len(EVENTS)


def test_a_damaged_wal_on_a_full_disk_is_read_once_there_is_room(path, monkeypatch):
    written(path, EVENTS)
    copy = left_by_a_kill(path, lambda wal: b"x" * 32 + wal[32:])
    with monkeypatch.context() as full:
        full.setattr(database, "LEAST_FREE_BYTES", 1 << 62)
        with pytest.raises(K3sprioError, match=r"while its disk is full .* Free some space"):
            History(copy).newest()
    assert len(History(copy).newest()) == len(EVENTS)


def test_odd_entries_do_not_stop_the_writer(path, start):
    recorder = start()
    for odd in (
        entry(0, "warn", size_bytes=1 << 70),
        entry(float("nan"), "warn"),
        entry(0, "start", subject("a\udcff"), message="\udcff\0'; DROP TABLE entries" * 1000),
    ):
        recorder.record([odd])
        assert recorder.flush()
    gap, row = History(path).rows()
    assert gap["message"].startswith("2 entries")
    assert (row["name"], row["message"][:9]) == ("a\\udcff", "\\udcff\0';")


def restore_version_1(path, sample=VERSION_1):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sample.read_text())


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_migration_changes_no_answer(path, sample):
    def answers(history):
        period = 1772323200, 1772324000
        episodes = [each for each in history.episodes() if each["ended_at"]]
        found = history.newest(Filter(search="train"))
        return (
            [*history.rows()],
            found,
            episodes,
            history.report(*period),
            history.timeline(*period, 9),
        )

    restore_version_1(path, sample)
    before = answers(History(path))
    assert len(before[0]) == sample.read_text().count("INSERT INTO entries VALUES")
    assert all(before)
    assert answers(written(path, [])) == before
    assert sql(path, "PRAGMA user_version") == [(2,)]


def test_what_an_earlier_release_left_open_is_ended_at_the_next_start(path):
    restore_version_1(path, SAMPLES[1])
    *_, cut_short = written(path, [entry(0, "service-start", reason="service")]).episodes()
    assert (cut_short["end_reason"], cut_short["held_back"][0]["paused_s"]) == ("interrupted", 30)


def test_format_version_1_is_read_and_written_on(path, start):
    restore_version_1(path)
    history = History(path)
    assert len(history.newest(Filter(search="train"))) == 6
    assert [h["name"] for h in next(history.episodes())["held_back"]] == ["train", "index"]
    recorder = start(retention="5000w")
    recorder.record([entry(time.time() - EVENTS[0].at, "reload")])
    assert recorder.flush()
    assert (history.last_id(), recorder.notices()) == (16, [])


@pytest.mark.parametrize("migrated", [False, True])
def test_format_version_1_gives_a_whole_report_and_timeline(path, migrated):
    restore_version_1(path)
    history = written(path, []) if migrated else History(path)
    report = history.report(1772323200, 1772324000)
    assert (report["held_back"][0]["throttled_s"], len(report["kills"])) == (72, 1)
    assert report["priority"]["owners"][0]["cpu_wait_s"] is None
    assert "recorded no avoided kills" in " ".join(report_lines(report))
    assert history.timeline(1772323200, 1772323500, 3).priority == [False, True, False]


def test_what_is_saved_is_there_at_the_next_start(path, start):
    recorder = start()
    assert recorder.saved == ""
    recorder.save("first")
    recorder.save("second")
    recorder.close()
    assert start().saved == "second"


def test_pruning_keeps_the_stalls_that_came_after_the_last_entry(path, start):
    recorder = start()
    recorder.record([*EVENTS[:3], *STALLS])
    recorder.reload(HistoryConfig())
    assert recorder.flush()
    assert History(path).report(START_AT, START_AT + 999)["given"]["throttled_s"] == 35


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_migrated_file_has_the_schema_of_a_new_one(path, tmp_path, sample):
    restore_version_1(path, sample)
    query = "SELECT name, sql FROM sqlite_master ORDER BY name"
    assert sql(written(path, []).path, query) == sql(written(tmp_path / "new.db", []).path, query)


def test_a_power_cut_does_not_make_the_waits_before_it_look_long(path):
    waits = Stall(START_AT + 1200, 1200, URGENT, Wait.CPU, 12, "")
    entries = [entry(0, "priority-start", URGENT), waits, entry(2000, "service-start")]
    (owner,) = written(path, entries).report(START_AT, START_AT + 3000)["priority"]["owners"]
    assert (owner["cpu_wait_s"], owner["active_s"]) == (12, 1200)


def test_a_migration_is_all_or_nothing(path, monkeypatch):
    restore_version_1(path)
    released, step = schema.MIGRATIONS, "ALTER TABLE entries ADD COLUMN extra;"
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, step + " SELECT nonsense();"])
    with pytest.raises(sqlite3.OperationalError):
        written(path, [])
    monkeypatch.setattr(schema, "MIGRATIONS", [*released, step])
    written(path, [])
    assert sql(path, "SELECT count(*), max(extra) FROM entries") == [(15, None)]
    assert sql(path, "PRAGMA user_version") == [(len(released) + 1,)]
