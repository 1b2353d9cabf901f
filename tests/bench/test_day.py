"""A day in the life of a small site, on stock Kubernetes in two set-ups and with k3sprio.

K3SPRIO_BENCH_MINUTES says how long each set-up runs. All that is measured is read from the API
server, or by the camera itself, so measuring costs the box nothing.
"""

import json
import os
import statistics
import time
from dataclasses import dataclass, field

import pytest

from k3sprio.kube.timestamps import parse_time
from tests.bench import small_site as site
from tests.bench.chart import draw
from tests.bench.measuring import Samples
from tests.lab.harness import pods, programs, wait_for
from tests.lab.harness.live import Pod
from tests.lab.harness.settings import REPO

MINUTES = int(os.environ.get("K3SPRIO_BENCH_MINUTES", "30"))
ALONE, PREEMPTING, WAITING, OURS = "no batch work", "stock", "stock, Never", "k3sprio"
SETUPS = ALONE, PREEMPTING, WAITING, OURS
ALONE_MINUTES = min(MINUTES, 10)
QUEUE_DEPTH, LEAD_IN_S, POLL_S = 6, 20, 2


@dataclass
class Day:
    finished: list = field(default_factory=list)  # each Job's program, and its seconds of running
    lost_s: list = field(default_factory=list)  # how long each killed pod had run
    frames_late_ms: list = field(default_factory=list)
    cron_late_s: list = field(default_factory=list)  # from when a run was due until its end
    swapped_mib: float = 0
    idle_cpus: float = 0


class Queue:
    """Keeps a few batch Jobs unfinished, and notes what becomes of their pods."""

    def __init__(self, lab, ns, day):
        self.lab, self.ns, self.day = lab, ns, day
        self.submitted, self.settled = 0, set()

    def tend(self):
        batch = self.lab.api.get(f"{self.ns.path}/pods?labelSelector={pods.ROLE}=batch")
        for pod in batch["items"]:
            if pod["metadata"]["uid"] not in self.settled:
                self._settle(pod)
        while self.submitted - len(self.day.finished) < QUEUE_DEPTH:
            self.ns.create(site.batch_job(self.submitted))
            self.submitted += 1

    def _settle(self, pod):
        status, name = pod["status"], pod["metadata"]["name"]
        ran_s = time.time() - parse_time(status["startTime"]) if "startTime" in status else 0
        if status["phase"] == "Succeeded":
            program = site.program_of(pod)
            assert programs.result_in(Pod(self.ns, name).logs()) == program.undisturbed_result()
            self.day.finished.append((program.name, ran_s))
        elif status["phase"] == "Failed" or "deletionTimestamp" in pod["metadata"]:
            self.day.lost_s.append(ran_s)
        else:
            return
        print(f"  {name}: {status['phase']} after {ran_s:.0f} s")
        self.settled.add(pod["metadata"]["uid"])


def counters(lab):
    return lab.swapped_mib()[1], lab.idle_cpu_s()


def cron_ends_s(lab, ns):
    jobs = lab.api.get(f"/apis/batch/v1/namespaces/{ns.name}/jobs")["items"]
    runs = (job for job in jobs if job["metadata"]["name"].startswith("urgent"))
    ends = (job["status"].get("completionTime") for job in runs)
    return [parse_time(end) if end else time.time() for end in ends]


def live(lab, setup):
    ns, day = lab.namespace(), Day()
    minutes = ALONE_MINUTES if setup == ALONE else MINUTES
    priority_class = pods.NEVER_CLASS if setup == WAITING else pods.URGENT_CLASS
    begin_s = int(time.time() + LEAD_IN_S) // 60 * 60 + 60  # a CronJob knows only whole minutes
    camera = ns.start(site.camera(begin_s, minutes, priority_class))
    cronjob, due_s = site.cronjob(begin_s, minutes, priority_class)
    ns.create(cronjob)
    time.sleep(begin_s - time.time())

    print(f"\n{setup}, for {minutes} minutes")
    queue, (swapped_mib, idle_s) = Queue(lab, ns, day), counters(lab)
    while time.time() < begin_s + 60 * minutes:
        if setup != ALONE:
            queue.tend()
        time.sleep(POLL_S)
    swapped_after_mib, idle_after_s = counters(lab)

    day.swapped_mib = swapped_after_mib - swapped_mib
    day.idle_cpus = (idle_after_s - idle_s) / (60 * minutes)
    day.cron_late_s = [end - due for end, due in zip(cron_ends_s(lab, ns), due_s, strict=True)]
    wait_for(lambda: camera.phase() == "Succeeded", 120, "the camera to end")
    day.frames_late_ms = json.loads(camera.logs())
    median_ms = statistics.median(day.frames_late_ms)
    print(f"  {day.idle_cpus:.2f} CPUs idle; the median frame took {median_ms:.0f} ms")
    print(f"  {len(day.finished)} Jobs finished, and {len(day.lost_s)} pods were lost")
    ns.delete()
    return day


def summarise(days):
    """A finished Job counts as the shortest time that its program took in any set-up."""
    runs = sorted((run for day in days.values() for run in day.finished), reverse=True)
    worth_s = dict(runs)
    print("\nSeconds that each Job counts as:", {k: round(v) for k, v in worth_s.items()})
    found = {
        "finished": Samples("Batch work finished", "minutes"),
        "lost": Samples("Batch work lost", "minutes"),
        "p99": Samples("The camera's frames, p99", "ms"),
        "cron": Samples("The CronJob, from due to done", "s"),
        "swapped": Samples("Written to swap", "MiB"),
    }
    for setup, day in days.items():
        found["p99"][setup].append(statistics.quantiles(day.frames_late_ms, n=100)[-1])
        found["cron"][setup] += day.cron_late_s
        if setup != ALONE:
            found["finished"][setup].append(sum(worth_s[name] for name, _ in day.finished) / 60)
            found["lost"][setup].append(sum(day.lost_s) / 60)
            found["swapped"][setup].append(day.swapped_mib)
    return found


@pytest.fixture(scope="module")
def days(lab):
    """The stock set-ups have the same swap, which their pods may not use."""
    lab.swap_on()
    lab.api.ensure(pods.priority_class(pods.NEVER_CLASS, preemptionPolicy="Never"))
    days = {}
    for setup in SETUPS:
        if setup == OURS:
            lab.service.start()
        days[setup] = live(lab, setup)
    return days


@pytest.fixture(scope="module")
def found(days):
    found = summarise(days)
    for samples in found.values():
        samples.show()
    draw(list(found.values()), REPO / "docs/day.svg")
    return found


def test_batch_work_finished(found):
    better = max((PREEMPTING, WAITING), key=found["finished"].median)
    found["finished"].judge(OURS, target=1.5, regression=0.5, baseline=better)


def test_the_cameras_p99(found):
    found["p99"].judge(OURS, target=1.1, regression=10)


def test_no_batch_work_is_lost(days):
    assert days[OURS].finished
    assert not days[OURS].lost_s
