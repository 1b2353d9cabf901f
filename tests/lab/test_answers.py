"""What k3sprio tells an operator, held against what the node really did."""

import json
import re
import shlex
import time
from types import SimpleNamespace

import pytest

from k3sprio.kube.timestamps import parse_time
from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import REACTION_S, large_batch, large_priority
from tests.lab.test_dashboard import TMUX, Terminal

WORK_S = 20


def job(name, cpu, role="batch", steps=0):
    container = worker(threads=1, steps=steps, requests=resources(cpu, "32Mi"))
    return pods.job(pods.pod(name, container, role=role))


def show(lab, command):
    done = lab.service.cli(command)
    assert done.returncode == 0, done
    lab.say(f"\n$ k3sprio {command}\n{done.stdout}")
    return done.stdout


def site(lab, *, labelled):
    """An idle server, two Jobs, and then an urgent pod beside which only one of them fits."""
    ns, (batch, priority) = lab.namespace(), ("batch", "priority") if labelled else (None, None)
    server = worker(requests=resources("50m", "16Mi"))
    web = ns.submit(pods.deployment(pods.pod("web", server, role=priority)))
    old = ns.start(job("old", "500m", batch))
    young = ns.start(job("young", "500m", batch))
    web.wait_running()
    before_s = young.cpu_seconds()
    # The same work in both arms, however fast the emulator is.
    wait_for(lambda: young.cpu_seconds() > before_s + WORK_S / 2, 120, "some work", poll_s=1)
    calm = lab.service.explain(old) if labelled else None
    container = worker(threads=2, requests=resources("1", "32Mi"))
    cpu_s = young.cpu_seconds()
    urgent = ns.start(
        pods.pod("urgent", container, role=priority, priorityClassName=pods.URGENT_CLASS)
    )
    return SimpleNamespace(ns=ns, old=old, young=young, urgent=urgent, cpu_s=cpu_s, calm=calm)


@pytest.fixture(scope="module")
def stock(lab):
    stock = site(lab, labelled=False)
    events = lab.api.get(f"{stock.ns.path}/events?fieldSelector=reason=Preempted")["items"]
    stock.preempted = [event["involvedObject"]["name"] for event in events]
    return stock


@pytest.fixture(scope="module")
def ours(lab, stock):
    stock.ns.delete()
    lab.swap_on()
    written_mib = lab.swapped_mib()[1]
    lab.service.start()
    return SimpleNamespace(**vars(site(lab, labelled=True)), written_mib=written_mib)


@pytest.fixture(scope="module")
def emptied(ours):
    """The service runs, and the site's pods are out of the way."""
    ours.ns.delete()


@pytest.fixture(scope="module")
def replaced(lab, emptied):
    """Each run lasts until the next replaces it, and then exits with 0."""
    ns, template = lab.namespace(), job("hasty", None)["spec"]
    template["template"]["spec"]["containers"] = [worker()]
    template["template"]["metadata"]["annotations"] = {"k3sprio.io/keep-deadline": "true"}
    spec = {"schedule": "* * * * *", "concurrencyPolicy": "Replace"}
    spec["jobTemplate"] = {"spec": template}
    metadata = {"name": "hasty"}
    ns.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec})
    return ns


def test_suggest_reads_the_live_cluster_and_its_commands_work(lab, stock):
    ns = stock.ns
    ports = {"selector": {"app": "web"}, "ports": [{"port": pods.PORT}]}
    ns.create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": ports})
    nightly = job("nightly", "500m", role=None)
    schedule = {"schedule": "0 3 1 6 *", "jobTemplate": {"spec": nightly["spec"]}}
    ns.create(nightly | {"kind": "CronJob", "spec": schedule})

    text = show(lab, "suggest")
    for command in re.findall(r"^ *kubectl (label .*)", text, re.MULTILINE):
        lab.kubectl(*shlex.split(command))

    listed = lab.get("deployments,cronjobs,jobs,pods", "-n", ns.name, "-l", pods.ROLE)["items"]
    roles = {item["metadata"]["name"]: item["metadata"]["labels"][pods.ROLE] for item in listed}
    assert roles.pop("young", "batch") == "batch"  # its Job has failed, or is about to
    assert roles == {"web": "priority", "urgent": "priority", "nightly": "batch", "old": "batch"}
    assert "preempted" in text


def test_a_job_beside_an_idle_server_is_not_held_back(ours):
    assert (ours.calm["state"], ours.calm["held_back_s"] < 2) == ("throttled", True)


def test_the_waits_of_priority_work_are_the_kernels(lab, ours):
    time.sleep(WORK_S)
    lab.service._ask("refresh")
    told = lab.service.explain(ours.urgent)
    total_us = re.search(r"full .*total=(\d+)", ours.urgent.cgroup("../cpu.pressure"))[1]
    lab.say(f"\nFIGURE CPU wait: {told['waits']} told, {int(total_us) / 1e6} s by the kernel")
    assert told["waits"]["cpu_s"] == pytest.approx(int(total_us) / 1e6, rel=0.3, abs=1.5)
    assert told["waits"]["cpu_s"] > 0
    metrics = lab.service.fetch("/metrics")
    assert re.search(r'k3sprio_priority_wait_seconds_total\{resource="cpu"\} [0-9]', metrics)


def test_the_report_claims_what_stock_kubernetes_really_lost(lab, stock, ours):
    late = ours.ns.submit(
        pods.priority("late", worker(requests=resources("1")), priority_class="k3sprio-priority")
    )
    report = lab.service.report("report")
    ours.urgent.finish()
    status = late.wait_running().get()
    started_at = parse_time(
        status["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
    )
    took_s = started_at - parse_time(status["metadata"]["creationTimestamp"])
    for pod in (ours.old, ours.young):
        pod.finish()
    show(lab, "report")
    show(lab, "history --episodes")
    after, rows = lab.service.report("report"), lab.service.history()

    spared = [row["name"] for row in rows if row["reason"] == "stock-preempts"]
    assert (stock.preempted, spared) == ([stock.young.name], [ours.young.name])
    saved = after["preserved"]
    lab.say(
        f"FIGURE saved: {saved}; it had {ours.cpu_s:.1f} s, and stock lost {stock.cpu_s:.1f} s"
        f"\nFIGURE start: {after['priority']['startup_max_s']} s told, {took_s} s by the API"
    )
    assert (saved["preemptions"], saved["succeeded"], after["kills"]) == (1, 1, [])
    assert saved["cpu_s"] == pytest.approx(ours.cpu_s, abs=3)
    assert saved["cpu_s"] == pytest.approx(stock.cpu_s, rel=0.4)
    assert report["priority"]["unstarted"] == 1
    assert after["priority"]["startup_max_s"] == pytest.approx(took_s, abs=5)
    assert after["given"]["throttled_s"] > WORK_S / 2


@pytest.mark.usefixtures("replaced")
def test_a_queued_job_says_whom_it_waits_for_and_can_be_promoted(lab, ns, tmp_path):
    ns.start(pods.priority("always-on", worker(requests=resources("50m", "16Mi"))))
    first = ns.start(job("task-1", "1200m"))
    second, third = (ns.submit(job(f"task-{number}", "1200m")) for number in (2, 3))
    wait_for(lambda: lab.service.explain(third)["queue_position"] == 2, REACTION_S, "the queue")

    def described():
        return lab.kubectl("describe", "job", "task-3", "-n", ns.name).partition("\nEvents:")[2]

    wait_for(lambda: first.name in described(), REACTION_S, "the event on the Job")
    show(lab, f"promote {ns.name}/task-3")
    holds(third.is_gated, 2, "it still waits for room")
    assert lab.service.explain(third)["queue_position"] == 1
    first.finish()
    third.wait_running()
    assert second.is_gated()

    lab.service._ask("pause", target=third.key)
    wait_for(lambda: "Paused" in described(), REACTION_S, "the pause on the Job")
    lab.service._ask("resume", target=third.key)
    lab.say(described())
    assert f"held by {third.key}" in show(lab, f"explain {ns.name}/task-2")

    (episode,) = lab.service.report("history --episodes --pod always-on")["episodes"]
    assert not [each for each in episode["held_back"] if each["queued_s"] or each["paused_s"] > 8]

    top = Terminal(lab, tmp_path, "answers")
    try:
        lab.say(top.sees("always-on", "task-2", "STARTS"))
        top.press("5")
        lab.say(top.sees("1 kill by preemption"))
    finally:
        lab.attempt(f"{TMUX} kill-server")


@pytest.mark.usefixtures("emptied")
def test_the_report_has_what_the_kernel_wrote_to_swap(lab, ns, ours):
    batch = ns.start(large_batch()).wait_loaded()
    ns.start(large_priority()).wait_loaded()
    assert batch.swap_mib() > 300

    def swap():
        figures = lab.service.report("report")["swap"]
        return figures["pushed_bytes"] and figures

    told = wait_for(swap, REACTION_S, "the push to be recorded")
    written_mib = lab.swapped_mib()[1] - ours.written_mib
    lab.say(f"\nFIGURE swap: {told} told, and {written_mib:.0f} MiB written by the kernel")
    show(lab, "report")
    assert told["written_bytes"] / 2**20 == pytest.approx(written_mib, rel=0.25)


def test_every_run_that_replace_deleted_is_a_kill(lab, replaced):
    def ends():
        rows = lab.service.report(f"history --namespace {replaced.name}")["entries"]
        found = [row["reason"] for row in rows if row["action"] in ("killed", "finish")]
        return len(found) >= 3 and found

    try:
        assert set(wait_for(ends, 180, "three runs to end", poll_s=10)) == {"ReplacedByCronJob"}
    finally:
        replaced.delete()


@pytest.mark.usefixtures("emptied")
@pytest.mark.parametrize(
    ("ending", "reason"), [("power_cut", "PowerCut"), ("reboot", "NodeShutdown")]
)
def test_lost_work_is_in_the_history_once_and_earlier_runs_are_kept(lab, ns, ending, reason):
    ns.submit(job("nightly-1", "100m", steps=2000)).wait_done()
    once = ns.start(job("once", "100m"))
    again = ns.start(pods.batch("again", worker(threads=1)))
    time.sleep(WORK_S)
    cpu_s = once.cpu_seconds()

    getattr(lab, ending)(wait_for_node=False)
    lab.service.start(webhook=False)
    lab.wait_ready()
    wait_for(lambda: once.phase() == "Failed", 120, "the kubelet to notice")
    wait_for(lambda: again.restarts() and again.is_ready(), 120, "the restart")
    lab.service.wait_for_webhook()
    later = ns.submit(job("nightly-2", "100m"))
    basis = wait_for(lambda: lab.service.explain(later)["estimate_basis"], REACTION_S, "a basis")

    rows = lab.service.report(f"history --namespace {ns.name}")["entries"]
    rows = [row for row in rows if row["name"] in (once.name, again.name)]
    ends = [row for row in rows if row["action"] in ("killed", "finish", "restart")]
    lab.say(json.dumps([(row["name"], row["message"]) for row in ends]))
    assert sorted((row["name"], row["reason"]) for row in ends) == [
        (again.name, reason),
        (once.name, reason),
    ]
    assert cpu_s / 4 < next(row["cpu_s"] for row in ends if row["name"] == once.name) <= cpu_s + 1
    assert f"1 earlier run of {ns.name}/nightly-*" in basis
