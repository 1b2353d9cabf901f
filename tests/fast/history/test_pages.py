"""Filters, search and paging, and that their cost does not grow with the history."""

import random
from itertools import islice

import pytest

from k3sprio.history import database, entries, reader
from k3sprio.history.records import Filter
from tests.fast.history.journals import (
    START_AT,
    STORY,
    TRAIN,
    busy_weeks,
    entry,
    subject,
    written,
)


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    return written(tmp_path_factory.mktemp("story") / "history.db", STORY)


@pytest.mark.parametrize(
    ("wanted", "actions"),
    [
        (Filter(pod="index"), "queue admit killed"),
        (Filter(pod="ml/index"), "queue admit killed"),
        (Filter(pod="uid-ml-index"), "queue admit killed"),
        (Filter(pod="in?e*"), "queue admit killed"),
        (Filter(pod="ops/index"), ""),
        (Filter(pod="ml/index", namespace="ops"), ""),
        (Filter(pod="%"), ""),
        (Filter(pod="' OR 1 --"), ""),
        (Filter(namespace="ops"), "priority-start priority-running priority-end"),
        (Filter(pod="train", actions=("pause", "resume", "queue")), "pause resume"),
        (Filter(since_at=START_AT + 202, until_at=START_AT + 300), "resume admit finish"),
        (Filter(search="oomk"), "killed"),
        (Filter(search="WORK  ml/tra"), "pause"),
        (Filter(search='"work" NOT (*'), ""),
        (Filter(search="index", actions=("admit",)), "admit"),
    ],
)
def test_filters(story, wanted, actions):
    assert [row["action"] for row in story.rows(wanted)] == actions.split()


def test_the_scan_and_the_index_agree(tmp_path, monkeypatch):
    dice = random.Random(2)
    pieces = ["train", "Trainer", "7", "77x", "Café", "cafe", "ÄRGER", "är", "日本", *"  -_/."]

    def text(most):
        return "".join(dice.choices(pieces, k=dice.randint(1, most)))

    history = written(tmp_path / "h.db", [entry(n, "warn", message=text(12)) for n in range(200)])
    searches = [Filter(search=text(3)) for _ in range(100)]
    scanned = [history.newest(wanted, 10) for wanted in searches]
    assert sum(len(rows) == 10 for rows in scanned) > 30
    monkeypatch.setattr(entries, "SCANNED_PAGES", 0)
    assert [history.newest(wanted, 10) for wanted in searches] == scanned


def test_no_search_is_an_error(story):
    dice = random.Random(1)
    pieces = [*"\"'*():^-+_{}\\\0é日²\u0301 ", "NEAR", "AND", "a", "train", "\udcff"]
    for _ in range(200):
        text = "".join(dice.choices(pieces, k=dice.randrange(8)))
        assert len(story.newest(Filter(search=text))) <= len(STORY)
        assert len(story.newest(Filter(pod=text or "x", namespace=text))) <= len(STORY)


@pytest.mark.parametrize(
    "wanted", [Filter(), Filter(search="train"), Filter(since_at=START_AT, until_at=START_AT + 9)]
)
def test_pages_skip_and_repeat_nothing_where_times_are_equal(tmp_path, monkeypatch, wanted):
    monkeypatch.setattr(reader, "PAGE_ROWS", 4)
    history = written(tmp_path / "h.db", [entry(n // 5, "warn", TRAIN) for n in range(23)])
    seen = []
    while page := history.newest(wanted, 3, before=seen[-1] if seen else None):
        seen += page
    assert [row["id"] for row in seen] == list(range(23, 0, -1))
    assert list(history.rows(wanted)) == seen[::-1]


def test_following_outlasts_a_clock_set_back_and_a_new_file(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "PAGE_ROWS", 2)
    path = tmp_path / "h.db"
    history = written(path, STORY)
    events = [
        lambda: written(path, [entry(-n, "warn", TRAIN, message=str(n)) for n in (1, 2, 3)]),
        lambda: written(path, [entry(0, "warn", subject("other"))]),
        lambda: database.set_aside(path),
        lambda: written(path, [entry(0, "warn", TRAIN, message="anew")]),
    ]
    rows = history.follow(Filter(pod="train"), 1, lambda: events.pop(0)())
    assert [row["message"] for row in islice(rows, 5)] == ["It happened", "1", "2", "3", "anew"]


def test_a_missing_file_is_an_empty_history_and_is_not_created(tmp_path):
    history = reader.History(tmp_path / "h.db")
    assert (history.newest(), [*history.episodes()], history.last_id()) == ([], [], 0)
    assert history.timeline(0, 10, 2).priority == [False, False]
    assert list(tmp_path.iterdir()) == []


@pytest.fixture(scope="module")
def small_and_large(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sizes")
    return [written(directory / f"{rows}.db", busy_weeks(rows)) for rows in (700, 7000)]


def oldest_page(history):
    row = {"at": START_AT - 2500, "id": 0}
    return history.newest(Filter(until_at=START_AT), before=row)


@pytest.mark.parametrize(
    "question",
    [
        lambda history: history.newest(),
        lambda history: history.newest(Filter(pod="ml/train")),
        lambda history: history.newest(Filter(pod="nobody", namespace="ml")),
        lambda history: history.newest(Filter(actions=("pause", "resume"))),
        lambda history: history.newest(Filter(search="pause train")),
        lambda history: list(history.episodes(last=50)),
        lambda history: history.timeline(START_AT - 600, START_AT, 100),
        lambda history: history.timeline(START_AT - 14 * 86400, START_AT, 100),
        oldest_page,
    ],
)
def test_ten_times_the_rows_take_about_as_many_steps(small_and_large, monkeypatch, question):
    steps, open_for_reading = [], database.open_for_reading

    def counting(path):
        db = open_for_reading(path)
        db.conn.set_progress_handler(lambda: steps.append(path), 10)
        return db

    monkeypatch.setattr(database, "open_for_reading", counting)
    for history in small_and_large:
        question(history)
    small, large = (steps.count(history.path) for history in small_and_large)
    assert 0 < large <= 1.5 * small
