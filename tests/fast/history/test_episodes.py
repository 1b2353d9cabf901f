"""Spans and episodes follow from the journal."""

import pytest

from k3sprio.history.records import Filter
from k3sprio.render.report import report_lines
from tests.fast.history.journals import (
    ALARM,
    START_AT,
    STORY,
    TRAIN,
    URGENT,
    entry,
    written,
)

MARKS = {None: ".", "running": "r", "throttled": "t", "paused": "P", "queued": "q", "priority": "!"}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "history.db"


def waits(held_back):
    return {h["name"]: (h["paused_s"], h["throttled_s"], h["queued_s"]) for h in held_back}


def picture(history, from_s, to_s, columns, **options):
    timeline = history.timeline(START_AT + from_s, START_AT + to_s, columns, **options)
    lanes = {lane.title: "".join(MARKS[cell] for cell in lane.cells) for lane in timeline.lanes}
    return {"": "".join(".!"[cell] for cell in timeline.priority), **lanes}


def test_an_episode_tells_who_was_held_back_and_for_how_long(path):
    (episode,) = written(path, STORY).episodes()
    assert (episode["name"], episode["duration_s"], episode["startup_s"]) == ("urgent", 100, 4)
    assert episode["end_reason"] == "finished"
    assert waits(episode["held_back"]) == {"train": (30, 35, 0), "index": (0, 0, 80)}


def test_a_pause_does_not_count_against_priority_work_that_only_joins_later(path):
    joins = [entry(110, "priority-start", ALARM), entry(125, "priority-end", ALARM)]
    urgent, alarm = written(path, STORY[:4] + joins).episodes()
    assert alarm["held_back"] == []
    assert urgent["ended_at"] is None


def test_a_pause_for_another_cause_is_no_part_of_an_episode(path):
    by_hand = entry(50, "pause", TRAIN, "paused-by-hand")
    (episode,) = written(path, [by_hand, entry(100, "priority-start", URGENT)]).episodes()
    assert episode["held_back"] == []


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        (Filter(pod="urgent"), 1),
        (Filter(pod="ml/train"), 1),
        (Filter(pod=TRAIN.uid), 1),
        (Filter(pod="tr*"), 1),
        (Filter(pod="ops/train"), 0),
        (Filter(namespace="ml"), 1),
        (Filter(since_at=START_AT + 150, until_at=START_AT + 160), 1),
        (Filter(since_at=START_AT + 201), 0),
        (Filter(until_at=START_AT + 99), 0),
    ],
)
def test_episodes_are_found_by_either_party_and_by_overlap(path, wanted, found):
    assert len([*written(path, STORY).episodes(wanted)]) == found


def test_a_crash_ends_everything_at_the_last_entry(path):
    written(path, STORY[:6])
    history = written(path, [entry(3000, "service-start")])
    (episode,) = history.episodes()
    assert (episode["ended_at"], episode["end_reason"]) == (START_AT + 110, "interrupted")
    assert picture(history, 100, 140, 4) == {"": "!...", "ops/urgent": "!...", "ml/train": "P..."}


def test_a_stop_ends_everything_at_the_stop(path):
    (episode,) = written(path, [*STORY[:4], entry(150, "service-stop")]).episodes()
    assert (episode["duration_s"], episode["end_reason"]) == (50, "service-stop")


def test_a_clock_set_back_gives_no_negative_time(path):
    (episode,) = written(path, [*STORY[:4], entry(20, "priority-end", URGENT)]).episodes()
    assert episode["duration_s"] == 0


def test_a_workload_that_starts_under_a_restraint_stays_restrained(path):
    history = written(path, [entry(0, "pause", TRAIN), entry(10, "start", TRAIN)])
    assert picture(history, 0, 30, 3)["ml/train"] == "PPP"


def test_the_timeline_shows_each_state(path):
    assert picture(written(path, STORY), 80, 320, 24) == {
        "": "..!!!!!!!!!!............",
        "ops/urgent": "..!!!!!!!!!!............",
        "ml/index": "....qqqqqqqqqrrrrrrrrrr.",
        "ml/train": "rrPPPtttttttrrrrrrrrrr..",
    }


def test_a_short_pause_shows_in_a_wide_column(path):
    assert picture(written(path, STORY), 0, 3000, 3)["ml/train"] == "P.."


def test_what_goes_on_is_not_drawn_into_the_future(path):
    assert picture(written(path, STORY[:2]), 0, 30_000, 3)["ml/train"] == "r.."


def test_the_timeline_says_when_lanes_are_left_out(path):
    history = written(path, STORY)
    assert not history.timeline(START_AT, START_AT + 400, 5, max_lanes=3).truncated
    assert history.timeline(START_AT, START_AT + 400, 5, max_lanes=2).truncated


def test_the_report_sums_up_the_story(path):
    report = written(path, STORY).report(START_AT, START_AT + 1000)
    assert report["priority"] == {
        "episodes": 1,
        "active_s": 100,
        "starts": 1,
        "startup_median_s": 4,
        "startup_p95_s": 4,
        "startup_max_s": 4,
        "unstarted": 0,
        "unstarted_max_s": None,
        "pending_avoided": 0,
        "owners": [
            {"namespace": "ops", "name": "urgent", "pods": 1, "active_s": 100, "startup_max_s": 4}
            | {"cpu_wait_s": 2, "memory_wait_s": 0, "io_wait_s": None}
        ],
    }
    assert waits(report["held_back"]) == {"train": (30, 35, 0), "index": (0, 0, 90)}
    assert report["given"] == {"workloads": 2, "paused_s": 30, "throttled_s": 35, "queued_s": 90}
    assert report["swap"] == {
        "written_bytes": 600 << 20,
        "written_bytes_per_day": None,
        "pushed_bytes": 512 << 20,
    }
    assert [(kill["name"], kill["reason"]) for kill in report["kills"]] == [("index", "OOMKilled")]


def test_the_report_counts_only_its_period_and_overlaps_once(path):
    alarm = [entry(150, "priority-start", ALARM), entry(190, "priority-end", ALARM)]
    history = written(path, sorted(STORY + alarm, key=lambda each: each.at))
    report = history.report(START_AT + 125, START_AT + 175)
    assert (report["priority"]["episodes"], report["priority"]["active_s"]) == (2, 50)
    assert waits(report["held_back"]) == {"train": (5, 22.5, 0), "index": (0, 0, 50)}
    assert (report["priority"]["startup_median_s"], report["kills"]) == (None, [])


@pytest.mark.parametrize(
    ("verb", "reason", "kept"),
    [
        ("finish", "Succeeded", 1),
        ("finish", "Failed", 0),
        ("killed", "PowerCut", 0),
        ("restart", "OOMKilled", 0),
        ("evict", "out-of-memory", 0),
    ],
)
def test_work_that_was_lost_even_after_the_period_is_not_called_preserved(path, verb, reason, kept):
    spared = entry(100, "avoided", TRAIN, "stock-preempts", cpu_s=90.0)
    history = written(path, [spared, entry(2000, verb, TRAIN, reason)])
    assert history.report(START_AT, START_AT + 1000)["preserved"] == {
        "made_way": 1,
        **dict.fromkeys(("workloads", "succeeded", "preemptions"), kept),
        "cpu_s": 90 * kept,
    }


def test_swap_per_day_is_over_the_days_that_are_recorded(path):
    history = written(path, [entry(-2 * 86400, "swap-written", size_bytes=1000)])
    assert history.report(START_AT - 7 * 86400, START_AT)["swap"]["written_bytes_per_day"] == 500


def killed_section(path, *entries):
    report = written(path, [entry(0, "start", TRAIN), *entries]).report(START_AT, START_AT + 1000)
    lines = [" ".join(line.split()) for line in report_lines(report)]
    lost = next(number for number, line in enumerate(lines) if line.startswith("Lost "))
    return report, [lines[lost].removeprefix("Lost "), *lines[lost + 1 :]]


def test_the_report_counts_every_kill_by_its_cause(path):
    restarts = ["LivenessProbeFailed"] * 2 + ["StartupProbeFailed", "Hung", "OOMKilled", "Error"]
    report, lines = killed_section(
        path,
        *(entry(10 + n, "restart", TRAIN, reason) for n, reason in enumerate(restarts)),
        entry(30, "killed", TRAIN, "OOMKilled"),
        entry(40, "killed", URGENT, "PreemptionByScheduler"),
    )
    assert report["kills_by_reason"] == {
        "LivenessProbeFailed": 2,
        "OOMKilled": 2,
        "StartupProbeFailed": 1,
        "Hung": 1,
        "PreemptionByScheduler": 1,
    }
    assert (len(report["kills"]), report["other_restarts_by_reason"]) == (7, {"Error": 1})
    assert lines[0].startswith("7 kills (2 LivenessProbeFailed, 2 OOMKilled, 1 ")
    assert lines[-1].endswith("ml/train LivenessProbeFailed, restarted")


@pytest.mark.parametrize(
    ("happened", "said"),
    [
        (entry(9, "finish", TRAIN, "Failed"), "No batch work was killed"),
        (entry(9, "restart", TRAIN, "Error"), "Not known to be kills: 1 restart (1 Error)"),
        (entry(9, "evict", TRAIN), "1 eviction by k3sprio"),
        (entry(9, "warn", reason="service"), "Entries were lost"),
        (entry(9 - START_AT, "killed", TRAIN), "1 kill stamped by a wrong clock"),
        (entry(3e7, "killed", TRAIN), "1 kill stamped by a wrong clock"),
    ],
)
def test_the_report_says_none_only_when_it_knows(path, happened, said):
    assert killed_section(path, happened)[1][0].startswith(said)
