"""The kernel shares out the CPU, and the queue admits what the scheduler would place."""

import time

import pytest

from k3sprio import api
from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import REACTION_S, is_free, wait_capped, wait_free, wait_throttled

ONE_CPU = resources("1", "64Mi")


@pytest.fixture(scope="module")
def spinning(lab):
    lab.swap_on()
    lab.service.start()
    container = worker(threads=3, requests=resources("100m", "64Mi"))
    return lab.namespace().submit(pods.batch("spinning", container)).wait_loaded()


def cpus_of(*of):
    began_s, before_s = time.monotonic(), [pod.cpu_seconds() for pod in of]
    time.sleep(5)
    used_s = [pod.cpu_seconds() - s for pod, s in zip(of, before_s, strict=True)]
    return [each / (time.monotonic() - began_s) for each in used_s]


def test_a_job_that_soaks_up_the_cpu_keeps_no_small_job_out(ns, spinning):
    small = worker(threads=1, steps=200, requests=resources("100m", "16Mi"))
    ns.submit(pods.job(pods.batch("small", small))).wait_done()
    assert is_free(spinning)


def test_beside_a_burstable_pod_the_weight_is_enough(ns, spinning):
    urgent = ns.submit(pods.priority("urgent", worker(threads=2, requests=ONE_CPU))).wait_loaded()
    wait_throttled(spinning)
    holds(lambda: is_free(spinning), 5, "batch work has no cap")
    urgent_cpus, batch_cpus = cpus_of(urgent, spinning)
    assert urgent_cpus > 5 * batch_cpus


def test_a_normal_pod_with_no_requests_does_not_lose_to_batch_work(ns, spinning):
    normal = ns.submit(pods.pod("normal", worker(threads=2))).wait_loaded()
    wait_for(lambda: (spinning.cpu_cap() or 2) < 0.3, REACTION_S, "a tight cap")
    normal_cpus, batch_cpus = cpus_of(normal, spinning)
    assert normal_cpus > 3 * batch_cpus

    normal.ask("/threads/0")
    wait_free(spinning)
    normal.ask("/threads/2")
    wait_capped(spinning)


def test_the_pods_of_an_indexed_job_are_admitted_together(ns, spinning):
    """Stock would run one of them. Whether all wait or all follow it depends on their timing."""
    other = ns.start(pods.batch("other", worker(requests=resources("700m", "16Mi"))))
    template = pods.batch("mpi", worker(requests=resources("500m", "16Mi")), subdomain="mpi")
    ns.create(pods.job(template, completionMode="Indexed", completions=3, parallelism=3))

    def gates():
        return [pod.is_gated() for pod in ns.pods() if pod.name != other.name]

    time.sleep(5)
    holds(lambda: gates() in ([True] * 3, [False] * 3), 3, "all three share one fate")
    other.finish()
    wait_for(lambda: gates() == [False] * 3, REACTION_S, "all three to be admitted")


def test_plan_on_a_dump_of_the_node_queues_what_the_service_has_queued(lab, ns, spinning, tmp_path):
    container = worker(requests=resources("600m", "16Mi"))
    jobs = [ns.submit(pods.batch(f"job-{number}", container)) for number in range(4)]
    wait_for(lambda: [pod.is_gated() for pod in jobs] == [False] * 2 + [True] * 2, 60, "the queue")
    (dump := tmp_path / "cluster.yaml").write_text(
        lab.kubectl("get", "nodes,ns,pods", "-Ao", "yaml")
    )

    def queued(status):
        return {pod["name"] for pod in status["pods"] if pod["action"] == "queue"}

    assert (
        queued(api.plan(dump, swap_bytes=2**32))
        == queued(lab.service.status())
        == {"job-2", "job-3"}
    )
