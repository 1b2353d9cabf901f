"""Whatever happens to the service or around it, restraints are right or they are gone."""

from types import SimpleNamespace

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import worker
from tests.lab.scenarios import (
    MOST_OF_THE_NODE,
    PAUSE,
    REACTION_S,
    capped_batch,
    is_free,
    wait_capped,
    wait_event,
    wait_free,
    wait_paused,
)

DROP_IN = "/run/systemd/system/k3sprio.service.d/test.conf"


@pytest.fixture(scope="module")
def cast(lab):
    lab.swap_on()
    lab.service.start()
    ns = lab.namespace()
    paused = ns.submit(pods.batch("paused", annotations=PAUSE))
    throttled = ns.submit(capped_batch("throttled"))
    identities = {pod: pod.wait_running().identity() for pod in (paused, throttled)}
    urgent = ns.start(pods.priority("urgent"))
    return SimpleNamespace(paused=paused, throttled=throttled, urgent=urgent, ids=identities)


@pytest.fixture
def held(lab, cast):
    """One pod paused and one throttled by a running service. Neither may be killed."""
    lab.start_api_server()
    lab.run("systemctl start k3sprio")
    lab.service.wait_for_webhook()
    wait_held(cast)
    yield cast
    lab.start_api_server()
    assert {pod: pod.identity() for pod in cast.ids} == cast.ids


def wait_held(cast):
    wait_paused(cast.paused)
    wait_capped(cast.throttled)


def test_every_restraint_shows_as_an_event(held):
    wait_event(held.paused, "pause")
    wait_event(held.throttled, "throttle")


@pytest.mark.core
def test_a_paused_pod_that_is_deleted_runs_its_sigterm_handler(lab, ns, held):
    manifest = pods.batch("doomed", annotations=PAUSE, terminationGracePeriodSeconds=60)
    pod = ns.start(pods.leaving_proof(manifest, ns.name))
    wait_paused(pod)

    pod.delete()

    pod.wait_gone(timeout_s=REACTION_S)
    assert ns.name in lab.run(f"ls {pods.PROOF_FOLDER}")


def test_a_kill_by_someone_else_is_recorded_as_such(lab, ns, held):
    pod = ns.start(pods.batch("evicted", annotations=PAUSE))
    wait_paused(pod)

    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    lab.api.request("POST", f"{pod.path}/eviction", eviction)

    pod.wait_gone()
    ends = [row for row in lab.service.history() if row["action"] in ("killed", "finish", "evict")]
    ours = [(row["action"], row["reason"]) for row in ends if row["name"] == pod.name]
    assert ours == [("killed", "EvictionByEvictionAPI")]


def test_restraints_and_swap_outlast_a_daemon_reload(lab, held):
    lab.run("systemctl daemon-reload")

    assert held.paused.is_frozen()
    wait_for(held.throttled.cpu_cap, 5, "the throttle to return")
    for pod in (held.paused, held.throttled):
        assert pod.cgroup("memory.swap.max") != "0"


def test_a_second_instance_is_refused_and_disturbs_nothing(lab, held):
    pid = lab.service.pid()

    second = lab.service.cli("run")

    assert second.returncode == 1, second
    assert "already" in second.stderr
    assert "Traceback" not in second.stderr
    assert held.paused.is_frozen()
    assert lab.service.pid() == pid
    assert lab.service.explain(held.paused)["state"] == "paused"


@pytest.mark.parametrize("signal", [pytest.param("KILL", marks=pytest.mark.core), "STOP"])
def test_nothing_stays_restrained_when_the_service_dies_or_hangs(lab, held, signal):
    pid = lab.service.pid()

    lab.service.signal(signal)

    wait_free(held.paused)
    wait_free(held.throttled)
    wait_for(lambda: lab.service.pid() not in (0, pid), REACTION_S, "systemd to restart it")
    lab.service.wait_for_webhook()
    wait_held(held)


def test_restraints_keep_working_while_the_api_server_is_down(lab, ns, held):
    pid, freezer = lab.service.pid(), f"{held.paused.leaf_cgroup_path()}/cgroup.freeze"
    lab.stop_api_server()

    holds(lambda: lab.run(f"cat {freezer}") == "1", 5, "the pause lasts")
    lab.run(f"echo 0 >{freezer}")
    wait_for(lambda: lab.run(f"cat {freezer}") == "1", REACTION_S, "the pause to be put back")
    assert lab.service.status()["sections"]["service"]["api_connected"] is False

    lab.start_api_server()
    lab.service.wait_for_webhook()
    wait_paused(ns.start(pods.batch("newcomer", annotations=PAUSE)))
    wait_for(lambda: "being watched again" in lab.service.journal(), REACTION_S, "the all-clear")
    assert lab.service.pid() == pid


def test_release_needs_neither_the_service_nor_the_api_server(lab, held):
    freezer = f"{held.paused.leaf_cgroup_path()}/cgroup.freeze"
    lab.put(DROP_IN, "[Service]\nExecStopPost=\nRestart=no\n")
    lab.run("systemctl daemon-reload")
    wait_held(held)
    lab.service.signal("KILL")
    lab.run(f"rm {DROP_IN}; while systemctl -q is-active k3sprio; do :; done")
    lab.stop_api_server()
    assert lab.run(f"cat {freezer}") == "1"

    done = lab.service.cli("release")

    lab.run("systemctl daemon-reload")
    lab.start_api_server()
    assert done.returncode == 0, done
    assert is_free(held.paused)
    assert is_free(held.throttled)


def test_a_stop_lifts_restraints_and_keeps_swap_and_the_queue(lab, ns, held):
    large = [pods.batch(name, worker(requests=MOST_OF_THE_NODE)) for name in ("one", "two")]
    first, second = ns.start(large[0]), ns.submit(large[1])
    wait_event(second, "queue")

    lab.service.stop()
    lab.run("systemctl daemon-reload")

    assert is_free(held.paused)
    assert is_free(held.throttled)
    assert held.paused.cgroup("memory.swap.max") != "0"
    assert second.is_gated()

    lab.service.cli("release --gates")
    assert second.is_gated(), "there is no room for it yet"
    first.finish()
    done = lab.service.cli("release --gates")
    assert done.returncode == 0, done
    second.wait_running()


def test_batch_resumes_when_priority_ends_while_the_api_server_is_down(lab, held):
    freezer = f"{held.paused.leaf_cgroup_path()}/cgroup.freeze"
    address = held.urgent.get()["status"]["podIP"]
    lab.stop_api_server()

    lab.api.fetch(address, pods.PORT, "/finish")

    wait_for(lambda: lab.run(f"cat {freezer}") == "0", REACTION_S, "the thaw")


def test_a_pod_found_frozen_with_no_trace_is_thawed(lab, cast):
    """It comes last: there is no priority work any more."""
    cast.urgent.delete()
    wait_free(cast.paused)

    lab.run(f"echo 1 >{cast.paused.cgroup_path()}/cgroup.freeze")

    wait_for(lambda: cast.paused.cgroup("cgroup.freeze") == "0", REACTION_S, "the thaw")
    assert "found-frozen" in [row["reason"] for row in lab.service.history()]
