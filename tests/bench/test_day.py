"""Two days in the life of a small site: one of short batch Jobs, and one of long ones.

Each arm has a window of whole minutes in each round, since a CronJob knows nothing shorter. The
first half minute is for changing arms. The camera stays, and the queue of Jobs begins afresh.
"""

import json
import math
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import pytest

from k3sprio.kube.timestamps import parse_time
from tests.bench import small_site as site
from tests.bench.chart import draw
from tests.bench.pairing import IDLE, NEVER, OURS, STOCK, Figure, alternate, report
from tests.lab.harness import api, pods, wait_for
from tests.lab.harness.live import Pod
from tests.lab.harness.settings import REPO

# k3sprio lies between the arms that it is held against most.
ARMS = STOCK, NEVER, OURS, IDLE
DAY_MINUTES = int(os.environ.get("K3SPRIO_BENCH_MINUTES", "12"))
WINDOW_MINUTES = int(os.environ.get("K3SPRIO_BENCH_WINDOW_MINUTES", "3"))
ROUNDS = max(1, round(DAY_MINUTES / (WINDOW_MINUTES * len(ARMS))))
# A window ends just before the full minute, at which the CronJob may be due again.
SWITCH_S, EARLY_S = 30, 2
MEASURED_S = 60 * WINDOW_MINUTES - SWITCH_S - EARLY_S
QUEUE_DEPTH, POLL_S = 6, 2
ESTIMATED_S = 60 * int(os.environ.get("K3SPRIO_BENCH_ESTIMATE_MINUTES", "30"))
SYSTEM_SLICE = "/sys/fs/cgroup/system.slice"


class Queue:
    """Keeps a few batch Jobs unfinished, and notes which of their pods are lost."""

    def __init__(self, ns, tasks):
        self.ns, self.upcoming = ns, cycle(tasks)
        self.tasks_by_job, self.pods_by_name, self.lost = {}, {}, set()

    def tend(self):
        listed = api.get(f"{self.ns.path}/pods?labelSelector={pods.ROLE}=batch")["items"]
        earlier = self.pods_by_name
        self.pods_by_name = {pod["metadata"]["name"]: pod for pod in listed}
        for name in (earlier.keys() | self.pods_by_name.keys()) - self.lost:
            if cause := cause_of_loss(self.pods_by_name.get(name)):
                print(f"  {name} was lost: {cause}", flush=True)
                self.lost.add(name)
        # A Job that fails for good gives up its place too.
        unfinished = sum(not has_ended(job) for job in jobs(self.ns, "batch"))
        for _ in range(QUEUE_DEPTH - unfinished):
            task = next(self.upcoming)
            name = f"batch-{len(self.tasks_by_job)}-{task.program.name}"
            self.ns.create(task.job(name))
            self.tasks_by_job[name] = task

    def points(self, until_epoch_s):
        """Unfinished Jobs count as far as they got, and lost pods as nothing."""
        by_job = {}
        for name, pod in self.pods_by_name.items():
            if name not in self.lost and pod["status"]["phase"] != "Pending":
                job, log = pod["metadata"]["labels"]["job-name"], Pod(self.ns, name).timed_logs()
                by_job[job] = self.tasks_by_job[job].points(log, until_epoch_s)
        print("  Points by Job:", {job: round(points) for job, points in by_job.items()})
        return sum(by_job.values())


def cause_of_loss(pod):
    if pod is None or "deletionTimestamp" in pod["metadata"]:
        return "it was deleted"
    status = pod["status"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    if status["phase"] == "Failed" or any(each["restartCount"] for each in containers):
        return status.get("reason") or [(each["state"], each["lastState"]) for each in containers]
    return None


def jobs(ns, prefix):
    items = api.get(f"/apis/batch/v1/namespaces/{ns.name}/jobs")["items"]
    return [job for job in items if job["metadata"]["name"].startswith(prefix)]


def has_ended(job):
    return any(c["type"] in ("Complete", "Failed") for c in job["status"].get("conditions", []))


def due_to_done_s(ns, due_epoch_s):
    """A run that is not done counts as if it ended now."""
    (job,) = jobs(ns, f"urgent-{due_epoch_s // 60}")
    assert not job["status"].get("failed"), job["status"]
    if done := job["status"].get("completionTime"):
        return parse_time(done) - due_epoch_s
    print("  A run of the urgent Job was not done, so its time is a lower bound.")
    return time.time() - due_epoch_s


class Day:
    def __init__(self, lab, camera, name, tasks, period_s):
        self.lab, self.camera, self.tasks, self.period_s = lab, camera, tasks, period_s
        self.name, self.ns, self.our_due_epochs_s = name, lab.namespace(), []
        self.work = Figure(f"{name}: batch work", "points")
        self.lost = Figure(f"{name}: batch pods lost", "pods")
        self.urgent = Figure(f"{name}: the urgent Job from due to done", "s")
        self.p99 = Figure(f"{name}: the camera's p99", "ms")
        self.frame_cpu = Figure(f"{name}: a frame's CPU time, which shows drift", "ms")
        self.swapped = Figure(f"{name}: written to swap", "MiB")
        self.idle = Figure(f"{name}: idle", "CPUs")
        self.system = Figure(f"{name}: system.slice, which holds the service", "CPUs")
        self.service = Figure(f"{name}: the service's CPU", "CPUs")

    def live(self):
        for arm in alternate(self.lab, ARMS, ROUNDS):
            self.ns.empty()
            self._window(arm)
            self.ns.end_pods()
        self.ns.delete()
        assert self.camera.restarts() == 0
        self._report()

    def _window(self, arm):
        begin_s = math.ceil((time.time() - SWITCH_S) / 60) * 60 + SWITCH_S
        end_s = begin_s + MEASURED_S
        due_epochs_s = sorted(range(end_s + EARLY_S - 60, begin_s, -self.period_s))
        # With the run after the window in its schedule, the CronJob shows its true period.
        schedule = [*due_epochs_s, due_epochs_s[-1] + self.period_s]
        address, queue = self.camera.get()["status"]["podIP"], Queue(self.ns, self.tasks)
        print(f"  It begins in {begin_s - time.time():.0f} s.", flush=True)
        with ThreadPoolExecutor() as pool:
            film = f"/{begin_s}/{MEASURED_S}"
            filming = pool.submit(api.fetch, address, pods.PORT, film, MEASURED_S + 180)
            time.sleep(max(0, begin_s - EARLY_S - time.time()))
            before = self._counters(arm)  # before the first frame, which it would delay
            time.sleep(max(0, begin_s - time.time()))
            self.ns.create(
                site.cronjob(schedule, pods.NEVER_CLASS if arm == NEVER else pods.URGENT_CLASS)
            )
            while (left_s := end_s - time.time()) > 0:
                if arm != IDLE:
                    queue.tend()
                time.sleep(min(left_s, POLL_S))
            cronjob = f"/apis/batch/v1/namespaces/{self.ns.name}/cronjobs/urgent"
            api.patch(cronjob, {"spec": {"suspend": True}})
            self.urgent.add(arm, *(due_to_done_s(self.ns, due_s) for due_s in due_epochs_s))
            used = {key: count - before.get(key, 0) for key, count in self._counters(arm).items()}
            frames = json.loads(filming.result())

        self.p99.add(arm, statistics.quantiles(frames["late_ms"], n=100)[-1])
        self.frame_cpu.add(arm, statistics.median(frames["cpu_ms"]))
        took_s = used.pop("clock_s")
        self.idle.add(arm, used.pop("idle_s") / took_s)
        self.system.add(arm, used.pop("system_s") / took_s)
        self.swapped.add(arm, used.pop("swapped_mib"))
        if arm != IDLE:
            self.work.add(arm, queue.points(end_s))
            self.lost.add(arm, len(queue.lost))
        if arm == OURS:
            self.our_due_epochs_s += due_epochs_s
            self.service.add(arm, (total_s := used.pop("service_s")) / took_s)
            used["threads that ended"] = max(0, total_s - sum(used.values()))
            for thread, cpu_s in sorted(used.items(), key=lambda item: -item[1]):
                if cpus := round(cpu_s / took_s, 3):
                    print(f"    {cpus:.3f} {thread}")

    def _counters(self, arm):
        lab = self.lab
        counters = {"clock_s": time.monotonic(), "idle_s": lab.idle_cpu_s()}
        counters["system_s"] = int(lab.run(f"cat {SYSTEM_SLICE}/cpu.stat").split()[1]) / 1e6
        if arm == OURS:
            counters |= {"service_s": lab.service.cpu_s(), **lab.service.cpu_s_by_thread()}
        return counters | {"swapped_mib": lab.swapped_mib()[1]}

    def _report(self):
        entries = self.lab.service.report("history --action reserve")["entries"]
        times_s = [parse_time(e["time"]) for e in entries if e["reason"] == "cronjob-due"]
        runs = self.our_due_epochs_s
        reserved = sum(any(0 <= due - at < self.period_s for at in times_s) for due in runs)
        title = f"{self.name}: CronJob runs that had a reservation"
        print()
        report(title, [reserved], f"of {len(runs)}", at_least=len(runs))
        self.p99.compare(IDLE, at_most=1.25)
        self.urgent.compare(IDLE, at_most=1.25)
        for arm in (STOCK, NEVER):
            self.p99.compare(IDLE, arm)
            self.urgent.compare(IDLE, arm)
            self.lost.report(arm)
        self.lost.report(at_most=0)
        self.swapped.report()
        self.frame_cpu.compare(NEVER)
        self.service.report(at_most=0.05)

    def conclude(self, chart):
        draw([self.work, self.lost, self.p99, self.urgent], REPO / "docs" / chart)
        assert all(self.work[OURS]), "No batch work was done."
        assert not any(self.lost[OURS]), "Batch work was lost."


@pytest.fixture(scope="module")
def camera(lab):
    """The stock arms have the same swap, which their pods may not use."""
    lab.swap_on()
    api.ensure(pods.priority_class(pods.NEVER_CLASS, preemptionPolicy="Never"))
    pod = lab.namespace().start(site.camera())
    wait_for(lambda: "ready" in pod.logs(), 120, "the camera", poll_s=1)
    return pod


def test_short_jobs(lab, camera):
    day = Day(lab, camera, "Short Jobs", site.SHORT_TASKS, period_s=60 * WINDOW_MINUTES)
    day.live()
    day.urgent.compare(NEVER)
    worse, better = sorted((STOCK, NEVER), key=day.work.median)
    day.work.compare(worse)
    day.work.compare(better, at_least=1.15)
    day.conclude("day.svg")


def test_long_jobs(lab, camera):
    """A window ends as a run falls due, when stock preemption has the most unfinished work."""
    period_s = 60 * max(1, WINDOW_MINUTES // 3)
    day = Day(lab, camera, "Long Jobs", site.long_tasks(2 * period_s), period_s)
    day.live()
    day.urgent.compare(NEVER, at_most=0.5)
    day.work.compare(NEVER)
    day.work.compare(STOCK, at_least=2)
    day.conclude("long-day.svg")


def test_estimates(lab, camera):
    """The day of short Jobs, with k3sprio alone. An error is a share of the time that was left."""
    ns, said, ended_at = lab.namespace(), [], {}
    queue, address = Queue(ns, site.SHORT_TASKS), camera.get()["status"]["podIP"]
    for _ in alternate(lab, [OURS], 1):
        begin_s = math.ceil(time.time()) + EARLY_S
        end_s, period_s = begin_s + ESTIMATED_S, 60 * WINDOW_MINUTES
        ns.create(site.cronjob(range(begin_s + 90, end_s + period_s, period_s), pods.URGENT_CLASS))
        with ThreadPoolExecutor() as pool:
            pool.submit(
                api.fetch, address, pods.PORT, f"/{begin_s}/{ESTIMATED_S}", ESTIMATED_S + 60
            )
            while time.time() < end_s:
                queue.tend()
                status = lab.service.status()
                for pod in (each for each in status["pods"] if each["role"] == "batch"):
                    if pod["state"] == "finished":
                        ended_at.setdefault(pod["name"], status["at"])
                    elif pod["ends_in_s"] is not None:
                        said.append((pod["name"], pod["state"], status["at"], pod["ends_in_s"]))
                time.sleep(POLL_S)
        print(lab.service.cli("status").stdout, lab.service.cli("report").stdout)
    ns.end_pods()

    for name, at in ended_at.items():
        its = [f"{s:.0f} of {at - then:.0f}" for who, _, then, s in said if who == name]
        print(f"  {name}, seconds said to be left: {', '.join(its[::10]) or 'none'}")
    errors = {"queued": {}, "admitted": {}}
    for name, state, at, ends_in_s in said:
        if left_s := ended_at.get(name, at) - at:
            its = errors["queued" if state == "queued" else "admitted"].setdefault(name, [])
            its.append(100 * abs(ends_in_s - left_s) / left_s)
    for stage, by_pod in errors.items():
        if first := [its[0] for its in by_pod.values()]:
            report(f"Error of a pod's first estimate while {stage}", first, "%", at_most=20)
    every = [error for by_pod in errors.values() for its in by_pod.values() for error in its]
    assert every, "No pod with an estimate ended. Raise K3SPRIO_BENCH_ESTIMATE_MINUTES."
    report("Error of every estimate", every, "%", at_most=20)
    assert not queue.lost, "Batch work was lost."
