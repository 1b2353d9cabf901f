"""What the service costs on a node with 110 pods: at rest, and after it has moved memory."""

import re
import shlex
import subprocess
import sys
import time

from tests.bench.pairing import report
from tests.lab.harness import holds, pods
from tests.lab.harness.settings import GUEST_VENV, NODE_NAME
from tests.lab.scenarios import OVER_HALF_OF_RAM_MIB

BATCH_PODS, ALL_PODS = 20, 110
SETTLE_S, REST_S, RESTS = 40, 10, 3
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


def start_batch(lab):
    """Returns the pod that fills memory when told. Until then there is nothing to copy ahead."""
    ns = lab.namespace()
    script = f"until [ -e /fill ]; do sleep 1; done; exec work -m{OVER_HALF_OF_RAM_MIB}"
    large = ns.submit(pods.batch("large", pods.worker(command=["sh", "-c", script])))
    for pod in [ns.submit(pods.batch(f"batch-{n}")) for n in range(BATCH_PODS - 1)]:
        pod.wait_running(300)
    return large.wait_running()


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


def writes(lab):
    """The service's bytes to disk, and everyone's writes to the API but for heartbeats."""
    counts = re.findall(
        r'^apiserver_request_total\{.*resource="(\w+)",scope.*'
        r'verb="(?:POST|PUT|PATCH|APPLY|DELETE)".* (\d+)$',
        lab.kubectl("get", "--raw", "/metrics"),
        re.MULTILINE,
    )
    assert counts
    disk_bytes = int(lab.run(f"grep ^write_bytes /proc/{lab.service.pid()}/io").split()[1])
    return disk_bytes, sum(int(n) for kind, n in counts if kind not in ("leases", "nodes"))


def percent_at_rest(lab):
    cpu_s, began_s = lab.service.cpu_s(), time.monotonic()
    rest(lab, REST_S)
    return 100 * (lab.service.cpu_s() - cpu_s) / (time.monotonic() - began_s)


def slowdown(lab):
    emulated_s = float(lab.run(f"{GUEST_VENV}/bin/python -c {shlex.quote(YARDSTICK)}"))
    return emulated_s / float(subprocess.check_output([sys.executable, "-c", YARDSTICK]))


def test_a_crowded_node(lab):
    lab.spoil()  # a boot is quicker than deleting all the pods
    lab.swap_on()
    lab.service.start()
    large = start_batch(lab)
    pretend_to_run(lab, ALL_PODS - BATCH_PODS)
    rest(lab, SETTLE_S)
    title = f"The service with {ALL_PODS} pods"
    print()

    before = writes(lab)
    percents = [percent_at_rest(lab) for _ in range(RESTS)]
    disk_bytes, api_writes = (now - then for now, then in zip(writes(lab), before, strict=True))
    report(f"{title}, memory at rest", [lab.service.resident_mib()], "MiB", at_most=64)
    report(f"{title}, writes to disk at rest", [disk_bytes], "bytes", at_most=0)
    report(f"{title}, writes to the API at rest", [api_writes], "writes", at_most=0)
    report(f"{title}, CPU at rest", percents, "% of an emulated CPU")
    times = slowdown(lab)
    scaled = [percent / times for percent in percents]
    report(f"{title}, CPU at rest", scaled, "% of a real core", at_most=0.5)

    lab.run(f"touch /proc/{large.pid()}/root/fill")
    large.wait_loaded()
    rest(lab, 1)
    lab.service.report("reserve 1200Mi")
    assert large.swap_mib() > OVER_HALF_OF_RAM_MIB / 2
    report(f"{title}, memory after swapping", [lab.service.resident_mib()], "MiB", at_most=64)
    report(f"{title}, memory at its peak", [lab.service.resident_mib(peak=True)], "MiB", at_most=64)
    measured = [pod for pod in lab.service.status()["pods"] if pod["memory_bytes"] is not None]
    assert len(measured) == ALL_PODS
