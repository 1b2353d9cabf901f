"""The main job again, with the box filled by every kind of batch pod at once.

The tests follow one episode from start to end, so their order matters.
"""

from types import SimpleNamespace

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.live import Namespace
from tests.lab.harness.pods import probe, resources, worker
from tests.lab.scenarios import (
    FOUR_PROBES_S,
    KEEP_PROBES,
    PAUSE,
    REACTION_S,
    is_free,
    large_priority,
    our_events,
    stay_alive,
    wait_capped,
    wait_paused,
)

SHARE = resources("100m", "170Mi")
SMALL = resources("10m", "16Mi")


def batch(name, *others, annotations=PAUSE, spec=None, **container):
    main = worker(mib=150, requests=SHARE, **container)
    return pods.batch(name, main, *others, annotations=annotations, **(spec or {}))


SETUP = worker("setup", threads=1, steps=1, port=8081)
SIDECAR = worker("sidecar", port=8082, requests=SMALL, restartPolicy="Always")
# A kept probe also fails from the program's end until the runtime reports it, and under OnFailure
# the kubelet would then run it again. A kill still shows, since it leaves no checksum.
RUN_ONCE = {"restartPolicy": "Never"}
ADOPTED = batch("adopted", spec=RUN_ONCE, livenessProbe=probe("http", period_s=10))
KEEPING = "adopted", "exec", "tcp"
KINDS = {
    "job": pods.job(batch("job", livenessProbe=probe("http")), activeDeadlineSeconds=36000),
    "guaranteed": batch("guaranteed", limits=SHARE),
    "sidecars": batch("sidecars", spec={"initContainers": [SETUP, SIDECAR]}),
    # These are throttled and never frozen, as the adopted one is.
    **{
        kind: batch(kind, annotations=PAUSE | KEEP_PROBES, spec=RUN_ONCE, livenessProbe=probe(kind))
        for kind in KEEPING[1:]
    },
}
each_kind = pytest.mark.parametrize("kind", ["adopted", *KINDS])


@pytest.fixture(scope="module")
def during(lab):
    lab.swap_on()
    ns, oom_kills = lab.namespace(), lab.oom_kills()
    adopted = ns.submit(ADOPTED)
    bystanders = {
        "a Job of priority 0": ns.submit(pods.job(pods.pod("helm", worker(requests=SMALL)))),
        "kube-system": Namespace("kube-system").submit(pods.batch("dns", worker(requests=SMALL))),
    }
    identities = {adopted: adopted.wait_loaded().identity()}
    lab.service.start()
    batches = {kind: ns.submit(manifest) for kind, manifest in KINDS.items()}
    for pod in [*batches.values(), *bystanders.values()]:
        identities[pod] = pod.wait_loaded(timeout_s=180).identity()
    batches["adopted"] = adopted
    # Spinning any sooner would only slow the others' starts.
    for pod in batches.values():
        pod.ask("/threads/1", timeout_s=30)
    urgent = ns.submit(large_priority()).wait_loaded()
    return SimpleNamespace(
        batches=batches,
        bystanders=bystanders,
        urgent=urgent,
        identities=identities,
        oom_kills=oom_kills,
    )


@pytest.fixture(scope="module")
def after(during):
    during.urgent.finish()
    for pod in during.batches.values():
        wait_for(lambda pod=pod: pod.ask("/finish", timeout_s=30), 90, f"{pod} to resume")
    return during


@each_kind
def test_it_gives_way_and_may_swap(during, kind):
    (wait_capped if kind in KEEPING else wait_paused)(during.batches[kind])
    assert during.batches[kind].cgroup("memory.swap.max") != "0"


def test_a_sidecar_is_paused_with_its_pod(during):
    wait_paused(during.batches["sidecars"], "sidecar")


def test_batch_went_to_swap_and_priority_did_not(during):
    assert sum(pod.swap_mib() for pod in during.batches.values()) > 400
    assert during.urgent.cgroup("../memory.swap.current") == "0"


def test_no_probe_gets_a_paused_pod_restarted(during):
    stay_alive(during.identities, FOUR_PROBES_S)


def test_a_guaranteed_pod_keeps_its_limits(during):
    pod = during.batches["guaranteed"]
    assert pod.get()["spec"]["containers"][0]["resources"]["limits"] == SHARE
    assert int(pod.cgroup("memory.max")) == 170 * 2**20


def test_a_jobs_deadline_is_extended(lab, during):
    job = lab.get("-n", during.batches["job"].namespace, "job/job")
    assert job["spec"]["activeDeadlineSeconds"] > 36000


@pytest.mark.parametrize("who", ["a Job of priority 0", "kube-system"])
def test_others_are_left_alone(during, who):
    pod = during.bystanders[who]
    assert is_free(pod)
    assert pod.cgroup("memory.swap.max") == "0"
    assert pod.get()["spec"]["containers"][0]["resources"]["requests"] == SMALL
    assert our_events(pod) == []


@each_kind
def test_it_resumes_and_finishes_with_the_right_checksum(after, kind):
    pod = after.batches[kind]
    pod.wait_done()
    assert pod.identity() == after.identities[pod]
    assert pod.restarts() == 0


def test_the_job_completes_at_its_first_attempt(lab, after):
    def job():
        return lab.get("job", "job", "-n", after.urgent.namespace)

    wait_for(lambda: job()["status"].get("succeeded"), REACTION_S, "the Job to complete")
    assert not job()["status"].get("failed")
    assert job()["metadata"]["generation"] == 1, "its spec was edited, perhaps to suspend it"


def test_nothing_was_killed_for_memory(lab, after):
    assert lab.oom_kills() == after.oom_kills


def test_history_records_the_adoption_once(lab, after):
    assert [row["name"] for row in lab.service.history() if row["action"] == "adopt"] == ["adopted"]
