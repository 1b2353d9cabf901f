"""A box with many pods: how soon twenty are frozen, and what the service costs at rest with 110."""

import re
import shlex
import subprocess
import sys
import time

import pytest

from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.harness import pods, wait_for
from tests.lab.harness.settings import GUEST_VENV

pytestmark = pytest.mark.variant(memory_mib=4096)

BATCH_PODS, ALL_PODS = 20, 110
REST_S, SETTLE_S = 60, 20
AWAIT_FROZEN = """
import select, sys
files, poll = [open(f"{path}/cgroup.events") for path in sys.argv[1:]], select.poll()
for file in files:
    poll.register(file, select.POLLPRI)
print(flush=True)
while sum(file.seek(0) or "frozen 1" in file.read() for file in files) < len(files):
    poll.poll()
print(flush=True)
"""
# Python and small files of the kernel's, as in the service.
YARDSTICK = """
import time
began_s = time.process_time()
for _ in range(3000):
    with open("/proc/meminfo") as file:
        sizes = {line.split()[0]: int(line.split()[1]) for line in file}
print(time.process_time() - began_s)
"""


def start_all(ns, manifests):
    """A few at a time, or the emulated kubelet runs into its own timeouts."""
    started = []
    for first in range(0, len(manifests), 10):
        started += [pod.wait_running(300) for pod in [*map(ns.submit, manifests[first:][:10])]]
    return started


@pytest.fixture(scope="module")
def crowd(lab):
    lab.spoil()  # a boot is quicker than deleting them all
    lab.swap_on()
    lab.service.start({"pool": {"cpu": {"floor": "1m"}}})
    return start_all(lab.namespace(), [pods.batch(f"batch-{n}") for n in range(BATCH_PODS)])


def test_twenty_batch_pods_are_frozen_in_a_twentieth_of_a_pod_start(lab, ns, crowd):
    """Timed from outside the box, so it includes the watch's delivery and an ssh hop."""
    times = Samples(f"A pod's start, and {BATCH_PODS} batch pods frozen", "s")
    paths = " ".join(pod.cgroup_path() for pod in crowd)
    for _ in range(3 * ROUNDS):
        times["idle pod start"].append(timed_start(ns, pods.pod("plain"))[1])
        ns.empty()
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
    assert times.ratio("all frozen") <= 0.05


@pytest.fixture(scope="module")
def at_rest(lab, crowd):
    start_all(lab.namespace(), [pods.pod(f"normal-{n}") for n in range(ALL_PODS - BATCH_PODS)])
    pid = lab.service.pid()
    time.sleep(SETTLE_S)

    def counters():
        user, system = lab.run(f"cat /proc/{pid}/stat").split()[13:15]
        writes = re.findall(
            r'^apiserver_request_total\{.*resource="(\w+)",scope.*'
            r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$',
            lab.kubectl("get", "--raw", "/metrics"),
            re.MULTILINE,
        )
        assert writes
        return {
            "s": time.monotonic(),
            "cpu_s": (int(user) + int(system)) / 100,
            "disk_bytes": int(lab.run(f"grep ^write_bytes /proc/{pid}/io").split()[1]),
            "api_writes": sum(int(n) for kind, n in writes if kind not in ("leases", "nodes")),
        }

    before = counters()
    time.sleep(REST_S)
    used = {name: count - before[name] for name, count in counters().items()}
    emulated_s = float(lab.run(f"{GUEST_VENV}/bin/python -c {shlex.quote(YARDSTICK)}"))
    slowdown = emulated_s / float(subprocess.check_output([sys.executable, "-c", YARDSTICK]))
    used |= {"percent": 100 * used["cpu_s"] / used["s"], "slowdown": slowdown}
    used["resident_mib"] = int(lab.run(f"grep VmRSS /proc/{pid}/status").split()[1]) / 1024
    assert len(lab.service.status()["pods"]) == ALL_PODS
    print(f"\nAt rest with {ALL_PODS} pods:", {name: round(n, 2) for name, n in used.items()})
    return used


def test_at_rest_it_stays_within_64_mib(at_rest):
    assert at_rest["resident_mib"] <= 64


def test_at_rest_it_would_use_half_a_percent_of_a_real_core(at_rest):
    assert at_rest["percent"] / at_rest["slowdown"] <= 0.5


def test_at_rest_it_writes_nothing_but_heartbeats(at_rest):
    assert (at_rest["disk_bytes"], at_rest["api_writes"]) == (0, 0)
