"""Time for which k3sprio holds work back counts against no deadline, and an overrun still ends."""

import time
from datetime import datetime, timedelta, timezone

import pytest

from tests.lab.harness import api, holds, pods, wait_for
from tests.lab.harness.pods import probe, resources, worker
from tests.lab.scenarios import (
    PAUSE,
    REACTION_S,
    ending,
    telling_its_end,
    told_end,
    wait_event,
    wait_paused,
)

DEADLINE_S = 50
FIELDS = "_ " * 13
FOUR_CPU_SECONDS = (
    f"while read -r {FIELDS} user system _ </proc/self/stat && [ $((user + system)) -lt 400 ];"
    "do :; done"
)
BY_HAND = {"k3sprio.io/pause": "true"}


def job_path(ns, name):
    return f"/apis/batch/v1/namespaces/{ns.name}/jobs/{name}"


def pause(path, value):
    api.patch(path, {"metadata": {"annotations": {"k3sprio.io/pause": value}}})


def has_ended(pod):
    return pod.phase() in ("Succeeded", "Failed")


@pytest.mark.parametrize("with_k3sprio", [False, True], ids=["stock", "k3sprio"])
def test_work_that_meets_its_deadline_on_stock_meets_it_paused_and_starved(lab, ns, with_k3sprio):
    if with_k3sprio:
        lab.service.start()
    busy = ns.start(pods.priority("busy", worker(requests=resources("1", "64Mi"))))
    container = worker(command=["sh", "-c", FOUR_CPU_SECONDS], requests=resources("150m", "16Mi"))
    once = {"activeDeadlineSeconds": DEADLINE_S, "restartPolicy": "Never"}
    wait_for(lambda: busy.ask("/threads/4"), REACTION_S, "priority work to be busy")
    batch = []
    for name, annotations in ("paused", PAUSE), ("starved", {}):
        batch.append(ns.submit(pods.batch(name, container, annotations=annotations, **once)))
        template = pods.batch(f"job-{name}", container, annotations=annotations)
        batch.append(ns.submit(pods.job(template, activeDeadlineSeconds=DEADLINE_S)))

    if with_k3sprio:
        holds(
            lambda: "Failed" not in [pod.phase() for pod in batch], DEADLINE_S + 15, "none fails", 2
        )
        assert not any(map(has_ended, batch)), "nothing was held back for long enough"
        busy.delete()
    wait_for(lambda: all(map(has_ended, batch)), 90, "all to end", poll_s=1)
    assert [pod.phase() for pod in batch] == ["Succeeded"] * 4

    def is_as_written():
        job = api.get(job_path(ns, "job-paused"))
        assert "Failed" not in [each["type"] for each in job["status"].get("conditions", ())]
        return job["spec"]["activeDeadlineSeconds"] == DEADLINE_S and not job["metadata"].get(
            "annotations"
        )

    wait_for(is_as_written, REACTION_S, "the finished Job to have its own deadline back")


@pytest.fixture(scope="module")
def replaced(lab):
    """A CronJob whose first run is queued past the second's time. It goes on beside other tests."""
    ns = lab.namespace()
    lab.service.start()
    second_run = (datetime.now(timezone.utc) + timedelta(seconds=125)).replace(second=0)
    until = {"k3sprio.io/pause": (second_run + timedelta(seconds=5)).isoformat()}
    template = {"spec": pods.job(pods.batch("nightly", annotations=until))["spec"]}
    spec = {"schedule": "* * * * *", "concurrencyPolicy": "Replace", "jobTemplate": template}
    metadata = {"name": "nightly"}
    ns.create({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": metadata, "spec": spec})
    yield ns, second_run.timestamp()
    ns.delete()


@pytest.mark.usefixtures("replaced")
def test_an_overrun_is_ended_and_git_does_not_undo_an_extension(lab, ns):
    job = pods.job(pods.batch("job"), activeDeadlineSeconds=25)
    bare = telling_its_end("bare", activeDeadlineSeconds=25)

    def apply():
        for manifest in job, bare:
            lab.apply(manifest, "-n", ns.name, "--server-side", "--field-manager=git")

    apply()
    batch = wait_for(lambda: len(ns.pods()) == 2 and ns.pods(), REACTION_S, "two pods")
    for pod in batch:
        pause(pod.wait_running().path, "true")
        wait_paused(pod)
    time.sleep(25)
    apply()
    holds(lambda: all(pod.is_frozen() for pod in batch), 5, "both are still there")
    assert "of its deadline of 25s" in " ".join(lab.service.explain(batch[1])["notes"])

    for pod in batch:
        pause(pod.path, None)
    holds(lambda: not any(map(has_ended, batch)), 5, "both have time left")
    wait_for(lambda: batch[0].phase() == "Failed" and not batch[1].get(), 60, "both to be ended")
    assert [ending(lab, pod) for pod in batch] == [[("killed", "DeadlineExceeded")]] * 2
    assert told_end(lab, "bare") == ["hook", "signal"]


@pytest.mark.usefixtures("replaced")
def test_a_kept_deadline_ends_a_paused_pod_with_its_hook_and_signal(lab, ns):
    annotations = {"k3sprio.io/keep-deadline": "true"}
    pod = ns.start(telling_its_end("kept", annotations=annotations, activeDeadlineSeconds=28))
    pause(pod.path, "true")
    wait_paused(pod)
    assert "28s" in wait_event(pod, "[deadline]")
    wait_for(lambda: pod.phase() == "Failed", 60, "the deadline")
    assert told_end(lab, "kept") == ["hook", "signal"]


def test_replace_waits_until_a_run_has_had_its_period(lab, replaced):
    ns, second_run_at = replaced
    first = wait_for(ns.pods, 70, "the first run")[0]
    created = datetime.fromisoformat(first.get()["metadata"]["creationTimestamp"][:-1] + "+00:00")
    assert created.timestamp() < second_run_at
    first.wait_running(130).wait_gone(120)
    assert time.time() > second_run_at + 55
    wait_for(ns.pods, REACTION_S, "the next run")
    assert ending(lab, first)[0][0] == "killed"


def test_with_the_service_down_the_fallback_restarts_what_hangs_and_ends_what_overruns(lab, ns):
    lab.service.start()
    hung = ns.start(pods.batch("hung", worker(livenessProbe=probe("http"))))
    late = ns.start(pods.batch("late", activeDeadlineSeconds=40))
    lab.service.stop()
    lab.run(f"kill -STOP {hung.pid()}; systemctl start --no-block k3sprio-lift-gates.service")
    wait_for(hung.restarts, 120, "a restart")
    wait_for(lambda: late.phase() == "Failed", 60, "the deadline")
    assert late.get()["status"]["reason"] == "DeadlineExceeded"
