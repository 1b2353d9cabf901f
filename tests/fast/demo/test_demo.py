import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from itertools import groupby

import psutil
import pytest

from k3sprio.config.settings import Config
from k3sprio.demo import story, worker
from k3sprio.demo.backend import ProcessBackend
from k3sprio.demo.jobs import Job
from k3sprio.demo.results import BatchResult, Loan, Results, Speed
from k3sprio.model.plans import Action, State
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import Kind, Phase, Workload
from k3sprio.policy.planner import plan

# The real command, but quick to reach the pause, and slow to leave it.
LONG_PAUSE = """
from k3sprio.cli.app import main
from k3sprio.demo import story
story.MEASURE_S, story.BATCH_CPU_S, story.STARTUP_S = 0.2, 100, 50
main()
"""


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def state_of(process):
    try:
        return process.status()
    except psutil.NoSuchProcess:
        return psutil.STATUS_ZOMBIE


def test_the_whole_story(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "k3sprio", "demo", "--json"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    report = json.loads(done.stdout)
    for job in report["batch"]:
        assert job["answer"] == story.count_primes(range(job["start"], job["stop"])) > 0
        assert job["paused_s"] >= 1
        assert 0 < job["paused_at_percent"] < 100

    def story_of(name):
        actions = (row["action"] for row in report["history"] if row["name"] == name)
        return [action for action, _ in groupby(actions)]

    assert story_of("primes-a") == ["start", "pause", "resume", "finish"]
    eased = story_of("primes-c")  # on a busy machine, the urgent job stalls and it is paused again
    assert eased[:3] + eased[-2:] == ["start", "pause", "throttle", "resume", "finish"]
    actions = [row["action"] for row in report["history"]]
    assert not {"pause", "throttle"} & set(actions[: actions.index("priority-start")])
    idle, awake = report["loan"]["idle"], report["loan"]["awake"]
    assert idle["numbers_per_s"] == 0 < awake["numbers_per_s"]
    lent = idle["batch_cpu_percent"] > 2 * awake["batch_cpu_percent"]
    assert lent or report["priority"]["noisy"]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("send", "number"),
    [(os.kill, signal.SIGKILL), (os.killpg, signal.SIGKILL), (os.killpg, signal.SIGINT)],
    ids=["kill -9", "kill -9 to its group", "ctrl-c"],
)
def test_nothing_is_left_when_it_is_killed_while_workers_are_stopped(tmp_path, send, number):
    with subprocess.Popen(
        [sys.executable, "-c", LONG_PAUSE, "demo"],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as demo:
        try:
            assert any(line.startswith("4/8") for line in demo.stdout)
            children = psutil.Process(demo.pid).children()
            wait_for(lambda: list(map(state_of, children)).count(psutil.STATUS_STOPPED) == 3)
            assert list(tmp_path.iterdir())
            send(demo.pid, number)
            assert "Traceback" not in demo.communicate(timeout=60)[1]
        finally:
            demo.kill()
    wait_for(lambda: set(map(state_of, children)) == {psutil.STATUS_ZOMBIE})
    assert not list(tmp_path.iterdir())


def test_the_box_pauses_throttles_and_releases_a_real_process(tmp_path):
    box, config = ProcessBackend(), Config()
    workload = Workload("job", "job", kind=Kind.PROCESS)

    def enforce(action, cpu_cap_millis=None):
        wanted = plan(Snapshot(0, 0, box.observe(config)), State(), config)
        decision = replace(wanted.decisions["job"], action=action, cpu_cap_millis=cpu_cap_millis)
        box.enforce(replace(wanted, decisions={"job": decision}), config)

    with closing(Job("job", range(10**9), min(os.sched_getaffinity(0)), tmp_path)) as job:
        box.place(workload, job)
        enforce(Action.PAUSE)
        wait_for(lambda: job.stopped)

        began_s, cpu_s = time.monotonic(), job.cpu_s
        enforce(Action.THROTTLE, 200)
        wait_for(lambda: job.cpu_s > cpu_s + 0.2)
        assert time.monotonic() - began_s > 0.5  # twice what it needs when free
        wait_for(lambda: job.stopped)

        box.release()
        assert not job.stopped
        os.kill(job.pid, signal.SIGKILL)
        assert job.answer() is None
        (seen,) = box.observe(config).workloads
        assert (seen.phase, seen.ending.killed) == (Phase.FINISHED, True)


def test_both_ways_of_counting_primes_match_the_published_count():
    numbers = range(100_000)
    assert sum(map(worker.is_prime, numbers)) == story.count_primes(numbers) == 9592
    assert not worker.is_prime(25_326_001)  # it fools the bases 2, 3 and 5


GOOD_JOB = BatchResult("job", 0, 100, answer=25, expected=25, paused_s=3, paused_at_percent=40)
GOOD = Results(Speed(1000, 100, 0), Speed(250, 25, 75), Speed(970, 97, 2), [GOOD_JOB], [], 25)
GOOD = replace(GOOD, loan=Loan(Speed(0, 0, 91), Speed(970, 97, 2)))


def test_the_text_gives_the_speeds_and_the_limits():
    text = GOOD.as_text()
    assert all(words in text for words in ("25%", "97%", "found 25: right", "Swap", "scheduler"))
    assert "91% while the urgent job waited" in text
    assert "rough" not in text
    assert max(map(len, text.splitlines())) <= 80
    assert "rough" in replace(GOOD, alone=Speed(500, 50, 0)).as_text()
    assert "rough" in replace(GOOD, alone=Speed(700, 100, 0)).as_text()


def test_on_a_busy_machine_the_gain_is_told_in_shares():
    assert "25% of its full speed without k3sprio, and 97%" in GOOD.gain
    busy = replace(GOOD, alone=Speed(500, 50, 0))
    assert "25% of the demo's CPU time without k3sprio, and 98%" in busy.gain


@pytest.mark.parametrize(
    ("change", "failure"),
    [
        ({"batch": [replace(GOOD_JOB, answer=24)]}, "right answer"),
        ({"batch": [replace(GOOD_JOB, answer=None)]}, "right answer"),
        ({"batch": [replace(GOOD_JOB, paused_s=0)]}, "never paused"),
        ({"with_k3sprio": Speed(260, 26, 74)}, "gained little"),
    ],
)
def test_a_broken_promise_fails_the_demo(change, failure):
    results = replace(GOOD, **change)
    assert not results.as_json()["ok"]
    assert failure in results.as_text().splitlines()[-1]
