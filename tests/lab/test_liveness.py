"""A restrained pod's liveness clock stops, and a pod that really hangs is still stopped."""

import pytest

from tests.lab.harness import guest, pods, wait_for
from tests.lab.harness.pods import probe, resources, worker
from tests.lab.scenarios import (
    FOUR_PROBES_S,
    PAUSE,
    REACTION_S,
    THROTTLE,
    stay_alive,
    wait_event,
    wait_paused,
    wait_throttled,
)

KEEP_PROBES = {"k3sprio.io/keep-probes": "true"}
# Not the kubelet's log: its garbage collection can take a container's as soon as it is replaced.
LOGS = "/var/tmp/servers"
# A server that logs all that is done to it. After /hang it fails its probes.
SERVER = """
import os, signal, socket, sys
os.dup2(os.open(os.environ["LOG"], os.O_WRONLY | os.O_CREAT | os.O_APPEND), 1)
print("start", flush=True)
def on_signal(*_):
    print("signal", flush=True)
    if sys.argv[1] == "exits":
        os._exit(0)
signal.signal(signal.SIGTERM, on_signal)
server, hung = socket.create_server(("", 8080)), False
while True:
    with server.accept()[0] as link:
        path = link.recv(4096).split()[1].decode()
        failed = path == "/never" or (hung and path == "/")
        hung |= path == "/hang"
        if failed or path == "/hook":
            print("failure" if failed else "hook", flush=True)
        link.sendall(b"HTTP/1.0 %d X\\r\\n\\r\\n{}" % (500 if failed else 200))
"""
HTTP_HOOK = {"httpGet": {"path": "/hook", "port": pods.PORT}}
EXEC_HOOK = {"exec": {"command": ["sh", "-c", "echo hook >>$LOG"]}}
AS_THE_KUBELET_DOES = ["failure"] * 3 + ["hook", "signal"]


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.swap_on()
    lab.service.start()


def server(name, policy="Always", on_signal="exits", hook=HTTP_HOOK, startup=None, **more):
    container = worker(
        command=["python3", "-S", "-c", SERVER, on_signal],
        requests=resources("10m", "16Mi"),
        startupProbe=startup or probe("http", period_s=2) | {"failureThreshold": 60},
        livenessProbe=probe("http", period_s=6) | {"timeoutSeconds": 3},
        lifecycle={"preStop": hook},
        env=[
            {"name": "UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}},
            {"name": "LOG", "value": f"{LOGS}/$(UID)"},
        ],
        volumeMounts=[
            {"name": "usr", "mountPath": "/usr", "readOnly": True},
            {"name": "logs", "mountPath": LOGS},
        ],
    )
    volumes = [
        {"name": "usr", "hostPath": {"path": "/usr"}},
        {"name": "logs", "hostPath": {"path": LOGS, "type": "DirectoryOrCreate"}},
    ]
    spec = {"restartPolicy": policy, "terminationGracePeriodSeconds": 8, "volumes": volumes}
    return pods.batch(name, container, **spec, **more)


def first_run(pod):
    """What the server logged until it was stopped, less the probes of its last moments."""
    wait_for(lambda: pod.restarts() or pod.phase() == "Failed", 120, f"{pod} to be stopped")
    lines = guest.run(f"cat {LOGS}/{pod.get()['metadata']['uid']}").split("start")[1].split()
    hook = lines.index("hook")
    return lines[:hook] + [line for line in lines[hook:] if line != "failure"]


def kills(lab, pod):
    entries = (each for each in lab.service.history() if each["name"] == pod.name)
    return [(e["action"], e["reason"]) for e in entries if e["action"] in ("restart", "killed")]


@pytest.mark.core
def test_a_pod_that_hangs_is_stopped_as_the_kubelet_would_stop_it(lab, ns):
    ours = ns.submit(server("ours"))
    kubelets = ns.submit(server("kubelets", annotations=KEEP_PROBES))
    for pod in (ours, kubelets):
        pod.wait_ready()
    for pod in (ours, kubelets):
        pod.ask("/hang")
    assert first_run(ours) == first_run(kubelets) == AS_THE_KUBELET_DOES
    assert "liveness probe 3 times" in wait_event(ours, "[hung]")
    wait_for(lambda: kills(lab, ours) == [("restart", "Hung")], REACTION_S, "the record")
    assert kills(lab, kubelets) == [("restart", "LivenessProbeFailed")]


def test_one_that_ignores_the_signal_gets_its_grace_period_and_counts_once_deleted(lab, ns):
    pod = ns.submit(server("deaf", "Never", on_signal="stays", hook=EXEC_HOOK)).wait_ready()
    pod.ask("/hang")
    assert first_run(pod) == AS_THE_KUBELET_DOES
    assert pod.containers()["main"]["state"]["terminated"]["exitCode"] == 137
    pod.delete()
    pod.wait_gone()
    assert kills(lab, pod) == [("killed", "Hung")]
    assert "Hung" in lab.service.cli("report").stdout


def test_one_that_restarts_on_failure_is_never_taken_for_finished(ns):
    pod = ns.submit(server("polite", "OnFailure")).wait_ready()
    pod.ask("/hang")
    assert first_run(pod) == ["failure"] * 3 + ["hook"]
    assert pod.wait_ready().phase() == "Running"


def test_one_that_never_starts_is_stopped_by_its_startup_threshold(ns):
    never = {"httpGet": {"path": "/never", "port": pods.PORT}, "initialDelaySeconds": 12}
    pod = ns.submit(server("stuck", startup=never | {"periodSeconds": 6, "timeoutSeconds": 3}))
    assert first_run(pod.wait_running()) == AS_THE_KUBELET_DOES


def test_a_paused_pod_stays_frozen_and_a_throttled_one_that_hangs_is_found(ns):
    container = worker(threads=1, livenessProbe=probe("http") | {"failureThreshold": 1})
    container["livenessProbe"]["initialDelaySeconds"] = 5
    paused = ns.start(pods.batch("paused", container, annotations=PAUSE)).wait_loaded()
    throttled = ns.submit(server("throttled", annotations=THROTTLE)).wait_ready()
    identity = paused.identity()
    urgent = ns.start(pods.priority("urgent"))
    wait_paused(paused)
    wait_throttled(throttled)
    cpu_s = paused.cpu_seconds()

    throttled.ask("/hang", timeout_s=30)
    assert first_run(throttled)[-2:] == ["hook", "signal"]
    assert paused.cpu_seconds() - cpu_s < 0.05
    assert int(paused.cgroup("../cpu.weight")) == 1
    assert any("probe failed" in event["message"] for event in paused.events())

    urgent.finish()
    stay_alive({paused: identity}, FOUR_PROBES_S)
    paused.finish()


def test_a_pod_that_keeps_its_probe_is_throttled_and_never_frozen(ns):
    container = worker(threads=1, livenessProbe=probe("http"), requests=resources("1"))
    pod = ns.submit(pods.batch("kept", container, annotations=PAUSE | KEEP_PROBES)).wait_loaded()
    assert pod.get()["spec"]["containers"][0]["resources"]["requests"]["cpu"] == "250m"
    identity = pod.identity()
    ns.start(pods.priority("urgent"))

    wait_for(lambda: pod.cpu_cap() == 0.25, REACTION_S, "its floor")
    stay_alive({pod: identity}, FOUR_PROBES_S)
    assert not pod.is_frozen()


def test_a_manifest_with_probes_applies_again(lab, ns):
    manifest = pods.batch("again", worker(livenessProbe=probe("http") | {"failureThreshold": 4}))
    lab.apply(manifest, "-n", ns.name)
    (pod,) = ns.pods()
    stored = pod.wait_running().get()
    assert stored["spec"]["containers"][0]["livenessProbe"]["failureThreshold"] > 10**6
    assert '"livenessProbe":4' in stored["metadata"]["annotations"]["k3sprio.io/ledger"]
    for flags in ((), ("--server-side", "--force-conflicts")):
        lab.apply(manifest, "-n", ns.name, *flags)
        assert pod.get()["spec"] == stored["spec"]
