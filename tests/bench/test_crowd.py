"""A box with many pods: how soon twenty are frozen, and what the service costs at rest with 110."""

import re
import shlex
import subprocess
import sys
import time

import pytest

from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.settings import GUEST_VENV, NODE_NAME
from tests.lab.scenarios import PAUSE

BATCH_PODS, ALL_PODS = 20, 110
REST_S, SETTLE_S = 60, 15
AWAIT_FROZEN = """
import select, sys
files = [open(f"{path}/cgroup.events", "rb", 0) for path in sys.argv[1:]]
print(flush=True)
for file in files:
    while file.seek(0) or b"frozen 1" not in file.read():
        select.select([], [], [file])
print(flush=True)
"""
NODE_LEASE = f"/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NODE_NAME}"
# Python and small files of the kernel's, as in the service.
YARDSTICK = """
import time
began_s = time.process_time()
for _ in range(3000):
    with open("/proc/meminfo") as file:
        sizes = {line.split()[0]: int(line.split()[1]) for line in file}
print(time.process_time() - began_s)
"""


@pytest.fixture(scope="module")
def idle_starts_s(lab):
    lab.spoil()  # a boot is quicker than deleting all the pods
    ns, starts_s = lab.namespace(), []
    for _ in range(1 + ROUNDS):
        starts_s.append(timed_start(ns, pods.pod("plain"))[1])
        ns.empty()
    return starts_s[1:]  # The emulator translates code on its first run.


@pytest.fixture(scope="module")
def crowd(lab, idle_starts_s):
    """They are idle, so they would slow no start, and must ask to be paused."""
    lab.swap_on()
    lab.service.start()
    ns = lab.namespace()
    submitted = [ns.submit(pods.batch(f"batch-{n}", annotations=PAUSE)) for n in range(BATCH_PODS)]
    return [pod.wait_running(300) for pod in submitted]


def pretend_to_run(lab, count):
    """Pods in the API, with real cgroups and no process: 110 are beyond an emulated kubelet."""
    lab.run("systemctl stop kubelet")
    ns, folders = lab.namespace(), []
    for number in range(count):
        pod = ns.submit(pods.pod(f"normal-{number}", nodeName=NODE_NAME))
        uid = pod.get()["metadata"]["uid"].replace("-", "_")
        container = {"name": "main", "containerID": f"containerd://{uid}", "state": {"running": {}}}
        status = {"phase": "Running", "containerStatuses": [container]}
        lab.api.patch(f"{pod.path}/status", {"status": status})
        folders.append(f"kubepods-besteffort-pod{uid}.slice/{uid}")
    best_effort = "/sys/fs/cgroup/kubepods.slice/kubepods-besteffort.slice"
    lab.run(f"cd {best_effort} && mkdir -p {' '.join(folders)}")


def rest(lab, duration_s):
    """The stopped kubelet's lease is kept up, or the controllers would write to every pod."""

    def renew():
        now = time.strftime("%FT%T.000000Z", time.gmtime())
        return lab.api.patch(NODE_LEASE, {"spec": {"renewTime": now}})

    holds(renew, duration_s, "the lease is renewed", poll_s=5)


def test_how_soon_twenty_batch_pods_are_frozen(lab, ns, idle_starts_s, crowd):
    """Timed from outside the box, so it includes the watch's delivery and an ssh hop."""
    times = Samples(f"A pod's start, and {BATCH_PODS} batch pods frozen", "s")
    times["idle pod start"] = idle_starts_s
    paths = " ".join(pod.cgroup_path() for pod in crowd)
    for _ in range(2 * ROUNDS):
        command = f"python3 -c {shlex.quote(AWAIT_FROZEN)} {paths}"
        with lab.spawn(command, stdout=subprocess.PIPE) as watcher:
            assert watcher.stdout.readline()
            ns.create(pods.priority("urgent"))
            began_s = time.monotonic()
            assert watcher.stdout.readline()
            times["all frozen"].append(time.monotonic() - began_s)
        ns.pods()[0].wait_running()
        ns.empty()
        wait_for(lambda: not crowd[-1].is_frozen(), 60, "the thaw")
    times.show()
    times.judge("all frozen", target=0.05, regression=0.5)


@pytest.fixture(scope="module")
def at_rest(lab, crowd):
    pretend_to_run(lab, ALL_PODS - BATCH_PODS)
    pid = lab.service.pid()

    def all_run():
        """Making those pods took the system's CPU, and so shrank the pool for a while."""
        rest(lab, 1)
        return all(pod["action"] == "none" for pod in lab.service.status()["pods"])

    wait_for(all_run, 180, "every pod to run freely")
    rest(lab, 2 * SETTLE_S)  # for the last state labels

    def counters():
        writes = re.findall(
            r'^apiserver_request_total\{.*resource="(\w+)",scope.*'
            r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$',
            lab.kubectl("get", "--raw", "/metrics"),
            re.MULTILINE,
        )
        assert writes
        return {
            "s": time.monotonic(),
            "cpu_s": lab.service.cpu_s(),
            "disk_bytes": int(lab.run(f"grep ^write_bytes /proc/{pid}/io").split()[1]),
            "api_writes": sum(int(n) for kind, n in writes if kind not in ("leases", "nodes")),
        }

    before = counters()
    rest(lab, REST_S)
    used = {name: count - before[name] for name, count in counters().items()}
    emulated_s = float(lab.run(f"{GUEST_VENV}/bin/python -c {shlex.quote(YARDSTICK)}"))
    slowdown = emulated_s / float(subprocess.check_output([sys.executable, "-c", YARDSTICK]))
    used |= {"percent": 100 * used["cpu_s"] / used["s"], "slowdown": slowdown}
    used["resident_mib"] = lab.service.resident_mib()
    measured = [pod for pod in lab.service.status()["pods"] if pod["memory_bytes"] is not None]
    assert len(measured) == ALL_PODS
    print(f"\nAt rest with {ALL_PODS} pods:", {name: round(n, 2) for name, n in used.items()})
    return used


def test_at_rest_it_stays_within_64_mib(at_rest):
    assert at_rest["resident_mib"] <= 64


def test_at_rest_it_would_use_little_of_a_real_core(at_rest):
    cpu = Samples("The service's CPU at rest, scaled to a real core", "%")
    cpu["one core"], cpu["k3sprio"] = [100], [at_rest["percent"] / at_rest["slowdown"]]
    cpu.judge("k3sprio", target=0.005, regression=0.025)


def test_at_rest_it_writes_nothing_but_heartbeats(at_rest):
    assert (at_rest["disk_bytes"], at_rest["api_writes"]) == (0, 0)
