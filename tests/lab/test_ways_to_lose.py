"""What the scheduler, the kubelet, the controllers and the kernel can do to batch work.

Each is prevented, or warned of beforehand. docs/limits.md has the list.
"""

import json

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import probe, resources, worker
from tests.lab.scenarios import (
    REACTION_S,
    ending,
    filling,
    is_free,
    stay_alive,
    wait_event,
    wait_free,
    warning,
)

LOCKS = """
import mmap, sys, time
MAP_LOCKED = 0x2000
held = mmap.mmap(-1, int(sys.argv[1]) << 20, mmap.MAP_PRIVATE | mmap.MAP_ANON | MAP_LOCKED)
print("locked", flush=True)
time.sleep(1e6)
"""
LONGER_THAN_A_FILL_S = 45


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    lab.service.start()


@pytest.fixture
def swap(lab, ns):
    """Turns swap on. It goes only when the pods have, or they would have to fit in RAM."""
    yield lab.swap_on
    ns.empty()
    lab.swap_off()


def survive_a_shortage(lab, batch, urgent):
    """Priority work wants more than RAM and swap have left. It waits, and nothing dies."""
    identities, oom_kills = {pod: pod.identity() for pod in batch}, lab.oom_kills()
    urgent.wait_running()
    wait_for(lambda: warning(lab, urgent, "growth-slowed"), 120, "memory to run out")
    stay_alive(identities | {urgent: urgent.identity()}, LONGER_THAN_A_FILL_S)
    conditions = {each["type"]: each["status"] for each in lab.node()["status"]["conditions"]}
    assert (conditions["Ready"], lab.oom_kills()) == ("True", oom_kills)


def test_locked_memory_is_warned_of_and_slows_priority_work_in_place_of_a_kill(lab, ns, swap):
    swap()
    container = worker(
        command=["python3", "-S", "-c", LOCKS, "1100"],
        requests=resources("500m", "1150Mi"),
        securityContext={"capabilities": {"add": ["IPC_LOCK"]}},
        volumeMounts=[{"name": "usr", "mountPath": "/usr", "readOnly": True}],
    )
    volumes = [{"name": "usr", "hostPath": {"path": "/usr"}}]
    batch = ns.start(pods.batch("locks", container, volumes=volumes))
    wait_for(lambda: "locked" in batch.logs(), 120, "the lock")
    assert "is locked" in warning(lab, batch, "unswappable")

    urgent = ns.submit(filling(1100))
    survive_a_shortage(lab, [batch], urgent)
    assert not batch.is_frozen()
    batch.delete()
    urgent.wait_loaded().finish()


def test_pods_that_together_outgrow_swap_are_warned_and_survive(lab, ns, swap):
    swap(file_mib=600)
    container = worker(mib=400, requests=resources("100m", "100Mi"))
    batch = [ns.submit(pods.batch(f"batch-{number}", container)) for number in range(3)]
    for pod in batch:
        pod.wait_loaded()

    def all_are_warned():
        return all("could need 1.2Gi of swap" in warning(lab, pod, "no-swap") for pod in batch)

    wait_for(all_are_warned, REACTION_S, "the service to have measured all three")

    urgent = ns.submit(filling(1300))
    survive_a_shortage(lab, batch, urgent)
    urgent.delete()
    for pod in batch:
        pod.finish()


def test_swapoff_is_reported_at_once_and_kills_nothing(lab, ns, swap):
    swap()
    container = worker(mib=900, threads=1, requests=resources("500m", "900Mi"))
    batch = ns.start(pods.batch("batch", container | {"livenessProbe": probe("http")}))
    identity = batch.wait_loaded().identity()
    urgent = ns.submit(filling(1300)).wait_loaded(180)
    assert batch.swap_mib() > 500

    with lab.spawn("swapoff -a") as swapoff:
        assert "swapoff is running" in warning(lab, batch, "no-swap")
        assert swapoff.wait(300) != 0  # it cannot fit, and the kernel kills swapoff first
    stay_alive({batch: identity, urgent: urgent.identity()}, 15)
    urgent.finish()
    batch.finish()
    assert batch.identity() == identity


def test_a_swappiness_of_zero_stops_nothing_or_is_warned_of(lab, ns, swap):
    swap()
    before = lab.run("sysctl -n vm.swappiness; sysctl -qw vm.swappiness=0")
    try:
        batch = ns.start(pods.batch("batch", worker(mib=900, requests=resources("1", "900Mi"))))
        if lab.attempt("echo 0 swappiness=1 >/sys/fs/cgroup/memory.reclaim").returncode:
            assert "vm.swappiness is 0" in warning(lab, batch, "no-swap")
            assert "900Mi" in warning(lab, batch, "requests-kept")
            return
        batch.wait_loaded()
        # It asks for room and takes none, so only k3sprio's own reclaim can move anything.
        ns.start(pods.priority("urgent", worker(mib=500, requests=resources("1", "1500Mi"))))
        wait_for(lambda: batch.swap_mib() > 50, REACTION_S, "memory to go to swap")
    finally:
        lab.run(f"sysctl -qw vm.swappiness={before}")


def test_an_empty_dir_in_memory_keeps_its_request_and_counts_as_staying(lab, ns, swap):
    swap()
    container = worker(
        command=["sh", "-c", "dd if=/dev/zero of=/data/file bs=1M count=200; sleep inf"],
        requests=resources("100m", "400Mi"),
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )

    def with_volume(name, **more):
        volumes = [{"name": "data", "emptyDir": {"medium": "Memory", **more}}]
        return ns.start(pods.batch(name, container, volumes=volumes))

    sized, unsized = with_volume("sized", sizeLimit="300Mi"), with_volume("unsized")
    assert sized.get()["spec"]["containers"][0]["resources"]["requests"]["memory"] == "300Mi"
    assert "emptyDir" in warning(lab, sized, "requests-kept")
    if "noswap" in lab.run("grep empty-dir/data /proc/mounts"):
        wait_for(lambda: "200Mi" in warning(lab, unsized, "unswappable"), REACTION_S, "the size")
    else:
        assert "sizeLimit" in warning(lab, unsized, "unswappable")


def test_files_in_memory_stay_whole_while_the_rest_of_their_pod_is_swapped_out(lab, ns, swap):
    swap()
    script = "dd if=/dev/zero of=/data/file bs=1M count=300 && echo end >>/data/file"
    script += ' && work -m700 -t1 && [ "$(tail -c4 /data/file)" = end ]'
    container = worker(
        command=["sh", "-c", script],
        requests=resources("500m", "1050Mi"),
        volumeMounts=[{"name": "data", "mountPath": "/data"}],
    )
    volumes = [{"name": "data", "emptyDir": {"medium": "Memory", "sizeLimit": "320Mi"}}]
    batch = ns.submit(pods.batch("batch", container, volumes=volumes)).wait_loaded()
    identity, oom_kills = batch.identity(), lab.oom_kills()

    urgent = ns.submit(filling(1050)).wait_loaded()

    assert batch.swap_mib() > 300
    urgent.finish()
    wait_for(lambda: batch.ask("/finish", timeout_s=30), 120, "it to answer")
    assert ending(lab, batch)[0][0] == "finish"
    assert (batch.phase(), batch.identity(), lab.oom_kills()) == ("Succeeded", identity, oom_kills)


def test_the_queue_leaves_pod_slots_for_priority_work(lab, ns):
    lab.run("echo 'maxPods: 4' >>/etc/kubelet.yaml && systemctl restart kubelet")
    try:
        wait_for(lambda: lab.node()["status"]["allocatable"]["pods"] == "4", 120, "four slots")
        ns.start(pods.priority("earlier")).finish()
        ns.empty()
        ns.create(pods.job(pods.batch("wide"), parallelism=6))
        wait_for(lambda: [p.phase() for p in ns.pods()].count("Running") == 3, 120, "three to run")
        identities = {pod: pod.identity() for pod in ns.pods() if not pod.is_gated()}
        assert len(identities) == 3
        ns.start(pods.priority("urgent"))
        stay_alive(identities, 5)
        assert not any(pod.get()["metadata"].get("deletionTimestamp") for pod in identities)
    finally:
        ns.empty()
        lab.run("sed -i /^maxPods/d /etc/kubelet.yaml && systemctl restart kubelet")
        wait_for(lambda: lab.node()["status"]["allocatable"]["pods"] != "4", 120, "all slots")


def test_ephemeral_storage_is_warned_of_and_a_preemption_is_recorded(lab, ns):
    size_bytes = int(lab.node()["status"]["allocatable"]["ephemeral-storage"]) * 2 // 3
    container = worker(requests={"ephemeral-storage": str(size_bytes)})
    batch = ns.start(pods.batch("scratch", container))
    assert "ephemeral-storage" in wait_event(batch, "[requests-kept]")
    ns.start(pods.priority("urgent", container))
    batch.wait_gone()
    assert ending(lab, batch) == [("killed", "PreemptionByScheduler")]


def test_an_oom_kill_is_recorded_although_the_job_then_deletes_its_pod(lab, ns):
    limits = resources(memory="32Mi")
    job = pods.job(pods.batch("greedy", worker(mib=200, limits=limits)))
    job["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    pod = ns.submit(job)
    pod.wait_gone()
    entries = [each for each in lab.service.history() if each["name"] == pod.name]
    assert "OOMKilled" in [e["reason"] for e in entries if e["action"] in ("restart", "killed")]
    assert "OOMKilled" in lab.service.cli("report").stdout


def test_a_forged_ledger_on_a_normal_pod_holds_nothing_back(ns):
    batch = ns.start(pods.batch("batch", worker(requests=resources("100m", "64Mi"))))
    other = ns.start(pods.batch("other", worker(requests=resources("100m", "64Mi"))))
    forged = json.dumps({"version": 1, "requests": {"main": resources("64", "1Ti")}})
    small = worker(requests=resources(memory="16Mi"))
    ns.start(pods.pod("forger", small, annotations={"k3sprio.io/ledger": forged}))
    wait_free(batch)
    holds(lambda: is_free(batch) and is_free(other), 10, "batch work runs freely")


def test_only_its_own_is_touched_and_oom_scores_are_put_back(lab, ns):
    normal, urgent = ns.start(pods.pod("normal")), ns.start(pods.priority("urgent"))
    score = f"cat /proc/{urgent.pid()}/oom_score_adj"
    wait_for(lambda: lab.run(score) != "1000", REACTION_S, "the priority pod's score")
    for pod in (normal, urgent):
        lab.run(f"echo 1 >{pod.cgroup_path()}/cgroup.freeze")
    holds(lambda: normal.is_frozen() and urgent.is_frozen(), 35, "the freezes stay", poll_s=3)
    lab.service.signal("KILL")
    lab.service.stop()
    assert lab.run(score) == "1000"
    lab.service.start()
