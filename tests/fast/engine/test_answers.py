"""From the plan to the report: who is blamed, what was really lost, and what was avoided."""

import math
from dataclasses import replace

import pytest

from k3sprio.engine.stalls import Stalls
from k3sprio.engine.transitions import Transitions
from k3sprio.model.plans import Run
from k3sprio.model.snapshots import Override, Swap
from k3sprio.model.workloads import Ending, Owner, Phase
from k3sprio.policy.accounts import runs_key
from k3sprio.policy.outlook import outlooks
from k3sprio.render.report import report_lines
from tests.fast.builders import (
    MONDAY_NOON_AT,
    QUEUED,
    UNSCHEDULABLE,
    WAITING,
    amounts,
    batch,
    in_phase,
    node,
    pod,
    priority,
    using,
)
from tests.fast.history.journals import written
from tests.fast.policy.rig import Rig
from tests.fast.policy.worlds import HOUR_S, beside_a_camera, busy_days

NGINX = priority("nginx", cpu="100m", memory="64Mi", endless=True)
CALM = {"cpu_stall_percent": 0, "memory_stall_percent": 0, "io_stall_percent": 0}
HERE = {"node_name": "box"}


class Site(Rig):
    """Records as the engine does."""

    def __init__(self, path, *workloads, usage=None, **more):
        self.path, self.entries = path / "history.db", []
        self._transitions, self._stalls = Transitions(), Stalls()
        usage = {"nginx": using("1m", "10Mi", **CALM), **(usage or {})}
        super().__init__(NGINX, *workloads, usage=usage, **more)

    def _look(self):
        self.usage = {uid: use for uid, use in self.usage.items() if uid in self.workloads}
        super()._look()
        news = self._transitions.news(self.snapshot, self.plan)
        causes = self._transitions.causes()
        stalls = self._stalls.follow(self.snapshot, self.plan, causes, has_news=bool(news))
        self.entries += [*news, *stalls]
        return self

    def run(self, seconds):
        for _ in range(seconds // 5):
            self.wait(5)
        return self

    def end(self, uid, outcome="Succeeded", killed=False):
        ended = in_phase(self.workloads[uid], Phase.FINISHED)
        return self.add(replace(ended, ending=Ending(outcome, killed)))

    def history(self):
        entries, self.entries = self.entries, []
        return written(self.path, entries)

    def report(self):
        return self.history().report(MONDAY_NOON_AT, MONDAY_NOON_AT + self.now_s)

    def text(self):
        return " ".join(" ".join(report_lines(self.report())).split())

    def blame(self):
        """Within the time that has passed."""
        names = {}
        for episode in self.history().episodes():
            for held in episode["held_back"]:
                states = [s for s in ("paused", "throttled", "queued") if held[f"{s}_s"]]
                names.setdefault(episode["name"], []).append(f"{held['name']} {' '.join(states)}")
        return names


@pytest.mark.parametrize("request_cpu", [0, 1, 2])
def test_a_job_that_shares_the_cpu_only_with_the_system_gives_nothing_up(tmp_path, request_cpu):
    usage = {"xz": using("1700m", "1Gi", cpu_wait_percent=40, cpu_used_s=900)}
    site = Site(
        tmp_path, batch("xz", cpu=request_cpu), usage=usage, on=node(2, used=amounts("290m"))
    )
    site.run(600)
    assert site.plan.state.batch["xz"].held_back_s < 1
    text = site.text()
    assert "No kill: stock Kubernetes would have preempted no" in text
    assert "Gave no time to priority work" in text
    assert site.blame() == {}
    timeline = site.history().timeline(MONDAY_NOON_AT, MONDAY_NOON_AT + 600, 4)
    assert (timeline.priority, timeline.lanes[1].cells) == ([False] * 4, ["running"] * 4)


def test_a_slowdown_counts_by_its_share_and_against_the_busy_pod(tmp_path):
    site = Site(tmp_path, batch("xz", cpu=1), on=node(2)).run(100)
    site.usage |= {"xz": using("250m", cpu_wait_percent=90), "urgent": using("1749m")}
    site.add(priority("urgent", cpu=1)).run(100)
    del site.usage["xz"]
    site.remove("urgent").run(100)
    assert site.report()["given"]["throttled_s"] == pytest.approx(75, abs=1)
    assert site.blame() == {"urgent": ["xz throttled"]}
    timeline = site.history().timeline(MONDAY_NOON_AT, MONDAY_NOON_AT + 300, 3)
    assert timeline.priority == [False, True, False]


def test_a_service_that_is_always_on_is_not_blamed_for_the_queue_or_a_hand(tmp_path):
    jobs = batch("first", memory="5Gi"), batch("second", memory="5Gi", **QUEUED), batch("third")
    site = Site(tmp_path, *jobs, overrides={"third": Override(True, "root")}).run(60)
    (queued,) = (each for each in site.entries if getattr(each, "verb", "") == "queue")
    assert queued.message.endswith("It waits for memory that is held by default/first")
    assert (site.blame(), site.report()["given"]["workloads"]) == ({}, 0)
    assert len(site.report()["held_back"]) == 2


def test_the_latest_priority_pod_is_blamed_for_those_that_would_run_without_it(tmp_path):
    camera = priority("camera", memory="2Gi", created_at=1)
    site = Site(tmp_path, camera, batch("job", memory="3Gi")).run(10)
    site.add(priority("urgent", memory="4Gi", created_at=2))
    site.add(*(batch(name, memory="4Gi", **QUEUED) for name in "ab")).run(10)
    assert site.blame() == {"urgent": ["a queued", "job paused"]}


def test_a_pause_for_a_reservation_is_blamed_on_the_pod_that_takes_it(tmp_path):
    site = Site(tmp_path, priority("camera", memory="1Gi"), batch("job", memory="4Gi"))
    site.reserve("4Gi").run(10).add(priority("urgent", memory="4Gi", created_at=2)).run(10)
    assert site.blame() == {"urgent": ["job paused"]}


def two_jobs(tmp_path):
    jobs = batch("old", cpu=1, started_at=1), batch("young", cpu=2, started_at=2)
    return Site(tmp_path, *jobs, usage={"young": using(1, cpu_used_s=300)})


@pytest.mark.parametrize(
    ("new", "preemptions", "pending"),
    [
        (priority("urgent", cpu=2, priority=1000), 1, 0),
        (priority("urgent", cpu="3500m", priority=1000), 2, 0),
        (pod("unlabelled", cpu=2, priority=1000), 1, 0),
        (priority("urgent", cpu="900m", priority=1000), 0, 0),
        (priority("urgent", cpu=2), 0, 1),
        (priority("urgent", cpu=2, priority=1000, preempts=False), 0, 1),
        (priority("urgent", cpu=5, priority=1000, **UNSCHEDULABLE), 0, 0),
    ],
)
def test_work_is_saved_only_where_stock_would_have_preempted_it(
    tmp_path, new, preemptions, pending
):
    report = two_jobs(tmp_path).add(new).run(10).report()
    assert report["preserved"]["preemptions"] == preemptions
    assert report["preserved"]["cpu_s"] == 300 * bool(preemptions)
    assert report["priority"]["pending_avoided"] == pending


def test_work_is_saved_once_and_only_while_it_survives(tmp_path):
    site = two_jobs(tmp_path).add(priority("urgent", cpu=2, priority=1000)).run(10)
    site.add(priority("also", cpu="100m", priority=1000)).remove("urgent").run(10)
    site.usage["young"] = using(1, cpu_used_s=400)
    site.wait(5).add(priority("again", cpu=2, priority=1000))
    assert "2 kills by preemption, which would have cost 6m40s of CPU time" in site.text()
    later = site.history().report(MONDAY_NOON_AT + 15, MONDAY_NOON_AT + 100)
    assert later["preserved"]["cpu_s"] == 100

    text = site.end("young", "OOMKilled", killed=True).text()
    assert "Avoided Not counted: 1 pod that escaped preemption" in text
    assert "1 kill (1 OOMKilled), at a cost of at least 6m40s of CPU time" in text


def test_a_start_counts_from_the_pods_creation(tmp_path):
    site = Site(tmp_path, priority("urgent", created_at=MONDAY_NOON_AT - 30, **UNSCHEDULABLE))
    assert "1 pod did not start, after waiting for up to 1m" in site.run(100).text()
    site.add(priority("urgent", **WAITING)).wait(9).start("urgent")
    figures = site.report()["priority"]
    assert (figures["startup_max_s"], figures["unstarted"]) == (139, 0)


def test_the_waits_of_priority_work_are_added_up_by_owner(tmp_path):
    site, owners = Site(tmp_path), (Owner("Job", "alarm-1"), Owner("CronJob", "alarm"))
    for name in ("alarm-1", "alarm-2"):
        site.usage[name] = using(1, **CALM | {"cpu_stall_percent": 10, "io_stall_percent": None})
        site.add(priority(name, owners=owners)).run(100).remove(name)
    alarm, nginx = site.report()["priority"]["owners"]
    assert (alarm["name"], alarm["pods"], alarm["active_s"]) == ("CronJob/alarm", 2, 200)
    assert (alarm["cpu_wait_s"], alarm["memory_wait_s"], alarm["io_wait_s"]) == (20, 0, None)
    assert nginx["cpu_wait_s"] == 0
    assert "Waited most for CPU: default/alarm, 20.0s (10.0%)" in site.text()
    assert "None waited as much as a second for memory or the disk" in site.text()


@pytest.mark.parametrize(("percent", "most"), [(0, 0), (0.5, 6), (50, 62)])
def test_an_hour_of_steady_waiting_takes_few_writes(tmp_path, percent, most):
    site = Site(tmp_path, usage={"nginx": using(1, **CALM | {"cpu_stall_percent": percent})})
    site.run(1200).entries.clear()
    assert most // 2 <= len(site.run(3600).entries) <= most


def test_what_is_swapped_out_shows_as_written_at_once(tmp_path):
    site = Site(tmp_path, batch("job", memory="6Gi")).add(priority("urgent", memory="6Gi"))
    site.usage |= {"job": using(0, "6Gi"), "urgent": using(1, "1500Mi")}
    site.wait(5).usage["job"] = using(0, "1Gi", swap="5Gi")
    site.node = node(swap=Swap(16 << 30, written_bytes=5 << 30))
    assert "The node wrote 5.0Gi to swap k3sprio swapped out 5.0Gi" in site.wait(5).text()


def test_a_pod_that_comes_and_goes_between_two_plans_has_started(tmp_path):
    site = Site(tmp_path, priority("ping", **WAITING))
    done = in_phase(site.workloads["ping"], Phase.FINISHED)
    site.workloads["ping"] = replace(done, containers=(replace(done.containers[0], exit_code=0),))
    figures = site.wait(3).report()["priority"]
    assert (figures["startup_max_s"], figures["unstarted"]) == (3, 0)


@pytest.mark.parametrize("world", [busy_days(0, 1), busy_days(1, 1), beside_a_camera(1)])
def test_in_a_simulated_day_nothing_adds_up_to_more_than_the_time_that_passed(tmp_path, world):
    transitions, stalls, entries = Transitions(), Stalls(), []
    for seen, _, wanted in world.simulator().run(3 * HOUR_S):
        news = transitions.news(seen, wanted)
        entries += [*news, *stalls.follow(seen, wanted, transitions.causes(), has_news=bool(news))]
        keys = (runs_key(each) for each in seen.observed.workloads)
        accounts = replace(wanted.state.accounts, runs=dict.fromkeys(keys, (Run(600, 400),)))
        knowing = replace(wanted, state=replace(wanted.state, accounts=accounts))
        for each in outlooks(seen, knowing).values():
            starts_in_s, ends_in_s, _ = each.estimate
            assert ends_in_s is None or 0 <= (starts_in_s or 0) <= ends_in_s < math.inf
    report = written(tmp_path / "h.db", entries).report(MONDAY_NOON_AT, seen.now_at)
    lost_s = [
        each["paused_s"] + each["throttled_s"] + each["queued_s"] for each in report["held_back"]
    ]
    given_s = sum(report["given"][f"{state}_s"] for state in ("paused", "throttled", "queued"))
    assert 0 < given_s <= sum(lost_s) + 0.1
    assert max(lost_s) <= seen.now_s + 0.1
    for each in report["priority"]["owners"]:
        assert (each["cpu_wait_s"] or 0) <= each["active_s"] + 1
