import csv
import json
import signal
import subprocess
import sys

import pytest

from k3sprio.cli.options import complete_condition, complete_pod
from k3sprio.history.records import Row
from k3sprio.model.status import Status, WorkloadStatus
from tests.fast.history.journals import STORY, entry, subject, written

HOSTILE = "=[bold]x[/]\x1b[2J\nnext"
SPELLED_OUT = "=[bold]x[/]\\x1b[2J\\nnext"


def words(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def story(directory):
    return written(directory / "history.db", STORY)


def test_status_lists_what_matters_and_counts_the_rest(service, k3sprio):
    service.box.notices = ("The API server does not answer.",)
    service.settle()
    lines = words(k3sprio("status").out)
    assert lines[0] == service.engine.status()["summary"]
    assert "ml/train batch running 0.25 100Mi 7Mi - room The batch pool has room for it" in lines
    assert "Pressure unavailable" in lines
    assert "The API server does not answer." in lines
    assert "ml/web" not in str(lines)
    assert "ml/web" in k3sprio("status", "--all").out
    assert set(json.loads(k3sprio("status", "--json").out)) == set(Status.__annotations__)


def test_an_empty_box_shows_how_to_label_work(service, k3sprio):
    service.box.workloads.clear()
    service.settle()
    assert "k3sprio suggest" in k3sprio("status").out


def test_status_without_the_service_says_how_to_start_it(k3sprio):
    outcome = k3sprio("status", "--json")
    assert (outcome.code, json.loads(outcome.out)["ok"]) == (1, False)
    assert "systemctl start k3sprio" in outcome.err


def test_status_loads_no_heavy_library(service):
    command = [sys.executable, "-X", "importtime", "-m", "k3sprio", "status"]
    done = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60)
    loaded = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "ml/train" in done.stdout
    assert "typer" in loaded
    assert not loaded & {"textual", "kubernetes", "sqlite_utils", "rich"}


def test_a_pause_by_hand_is_explained_and_recorded_with_who_asked(service, k3sprio, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "pi")
    assert k3sprio("pause", "train", "-n", "ml", "--for", "90s").out == (
        "ml/train is paused for 1m30s.\n"
    )
    service.settle()
    text = k3sprio("explain", "train").out
    assert ("It waits for someone to" in text.splitlines()[1], "= pool" in text) == (True, False)
    text = k3sprio("explain", "train", "--verbose").out
    for part in (
        "paused-by-hand",
        "= pool",
        "this workload counts as",
        "max-pause",
        "SWAP LIMIT",
        "by pi as",
    ):
        assert part in text
    explained = json.loads(k3sprio("explain", "ml/train", "--json").out)
    assert set(explained) == {*WorkloadStatus.__annotations__, "gone", "pool", "history"}
    assert [row["action"] for row in explained["history"]] == ["start", "command", "pause"]

    assert json.loads(k3sprio("resume", "train", "--json").out)["ok"]
    assert service.engine.explain("train")["reason"] != "paused-by-hand"
    k3sprio("resume", "train", "--for", "5m")
    assert service.engine.explain("train")["reason"] == "resumed-by-hand"


def test_explain_tells_the_history_of_a_pod_that_is_gone(service, k3sprio):
    service.box.workloads.clear()
    service.settle()
    outcome = k3sprio("explain", "train")
    assert (outcome.code, "is gone" in outcome.out, "finish" in outcome.out) == (0, True, True)
    assert json.loads(k3sprio("explain", "train", "--json").out)["gone"] is True


def test_without_the_service_explain_does_not_call_a_pod_gone(story, k3sprio):
    outcome = k3sprio("explain", "train", "--json")
    assert (outcome.code, json.loads(outcome.out)["gone"]) == (1, None)
    assert "not running" in outcome.err


def test_explain_does_not_guess(service, k3sprio):
    assert "Did you mean 'train'?" in k3sprio("explain", "trian").err
    service.box.add("train", namespace="other")
    service.settle()
    outcome = k3sprio("explain", "train")
    assert (outcome.code, outcome.out, "other/train" in outcome.err) == (1, "", True)


def test_users_text_stays_text(service, k3sprio):
    service.box.add(HOSTILE, namespace="")
    service.box.notices = (HOSTILE,)
    service.settle()
    for command in (["status"], ["explain", "uid-2"], ["history"], ["pause", "uid-2"]):
        text = k3sprio(*command).out
        assert SPELLED_OUT in text
        assert "\x1b" not in text


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", HOSTILE])
def test_csv_cells_are_never_formulas(directory, k3sprio, text):
    odd = subject(text)
    written(directory / "history.db", [entry(0, "priority-start", odd, text, text, cpu_s=-1.0)])
    safe = "'" + text.replace(HOSTILE, SPELLED_OUT)
    (row,) = csv.DictReader(k3sprio("history", "--csv").out.splitlines())
    assert (row["name"], row["message"], row["reason"], row["cpu_s"]) == (safe, safe, safe, "-1.0")
    (row,) = csv.DictReader(k3sprio("history", "--episodes", "--csv").out.splitlines())
    assert row["name"] == safe
    assert json.loads(k3sprio("history", "--json").out)["entries"][0]["name"] == text


def test_history_filters_and_exports(story, k3sprio):
    filters = ["--pod", "tr*", "-n", "ml", "-a", "Pause,resume", "-a", "queue", "--since", "2h"]
    rows = json.loads(k3sprio("history", *filters, "--json").out)["entries"]
    assert [row["action"] for row in rows] == ["pause", "resume"]
    assert list(rows[0]) == list(Row.__annotations__)
    assert json.loads(k3sprio("history", "--until", "2h", "--json").out) == {"entries": []}
    assert "No events match" in k3sprio("history", "--search", "zebra").err


def test_history_says_when_it_shows_only_the_last(story, k3sprio):
    outcome = k3sprio("history", "--limit", "2")
    assert [line.split()[2] for line in words(outcome.out)] == ["swap-written", "service-stop"]
    assert "older events" in outcome.err
    assert k3sprio("history").err == ""


def test_episodes_and_the_report_read_as_a_story(story, k3sprio):
    episodes = words(k3sprio("history", "--episodes").out)
    assert episodes[1].endswith("ops/urgent 4.0s 1m40s ml/index: queued 1m20s")
    assert episodes[2] == "ml/train: paused 30.0s, throttled 35.0s"
    rows = csv.DictReader(k3sprio("history", "--episodes", "--csv").out.splitlines())
    assert [(row["name"], row["batch_name"]) for row in rows] == [
        ("urgent", "index"),
        ("urgent", "train"),
    ]
    report = " ".join(words(k3sprio("report").out))
    for part in ("took 4.0s", "2 workloads gave way", "No kill:", "512Mi", "ml/index OOMKilled"):
        assert part in report


@pytest.mark.parametrize(
    ("command", "hint"),
    [
        ("history --action puase", "Did you mean 'pause'?"),
        ("history --since soon", "Write it like 2h"),
        ("history --since 1h --until 2h", "is after"),
        ("history --csv --json", "choose"),
        ("history --follow --until 1h", "no end"),
        ("history --episodes --follow", "takes none"),
        ("report --since 2999-01-01", "is after"),
        ("pause train --for 10", "Write it like 30s"),
        ("resume train --for 0", "above zero"),
    ],
)
def test_wrong_usage_exits_2_with_a_hint(k3sprio, command, hint):
    outcome = k3sprio(*command.split())
    assert (outcome.code, hint in outcome.err) == (2, True)


def test_follow_prints_each_entry_as_it_comes(service):
    command = [sys.executable, "-m", "k3sprio", "history", "--follow", "--json", "--pod", "train"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as follower:
        try:
            assert json.loads(follower.stdout.readline())["action"] == "start"
            service.client.pause("train")
            assert json.loads(follower.stdout.readline())["action"] == "command"
        finally:
            follower.send_signal(signal.SIGTERM)


def test_the_shell_completes_pods_and_conditions(service, k3sprio, monkeypatch):
    service.box.add("tr$(reboot)")
    service.settle()
    monkeypatch.setenv("_K3SPRIO_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", "k3sprio pause tr")
    monkeypatch.setenv("COMP_CWORD", "2")
    assert k3sprio().out.split() == ["train"]
    assert complete_pod("") == ["ml/train", "ml/web"]
    conditions = [{"type": "Hot", "status": "True"}, {"type": "Hung", "status": "False"}]
    service.engine.add_section("health", lambda: {"conditions": conditions})
    assert complete_condition("H") == ["Hot"]
    service.stop()
    assert complete_pod("") == []


def test_on_a_narrow_terminal_the_sentence_goes_below(service, k3sprio, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    k3sprio("pause", "train")
    lines = k3sprio("status").out.splitlines()
    row = next(n for n, line in enumerate(lines) if line.startswith("ml/train"))
    assert lines[row].endswith("paused-by-hand")
    assert lines[row + 1].startswith("  It was paused by hand")
