"""Faults to inflict on a box in mid-episode. Each lasts while its `with` block does."""

from contextlib import contextmanager

from k3sprio.setup.install.payload import SWAP_SCRIPT, SWAP_UNIT
from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.settings import NODE_NAME
from tests.lab.scenarios import (
    PAUSE,
    REACTION_S,
    submit_wide_job,
    sweeping_batch,
    wait_wide_job_queued,
)
from tests.lab.shutdowns import (
    boot_id,
    drain_of,
    hurry_sandboxes,
    wait_held_by_drain,
    wait_rebooted,
)

STATE = "/var/lib/k3sprio"
# Longer than a watch may be silent, and than a node may be before it counts as unreachable.
LONG_OUTAGE_S = 65
READER_MIB = 250
DECK = []


def fault(copies):
    """Slow faults have fewer copies in the deck."""

    def register(function):
        DECK.extend([contextmanager(function)] * copies)
        return function

    return register


def _end_service(stage, signal):
    service = stage.lab.service
    pid = service.pid()
    service.signal(signal)
    stage.assert_pods_can_be_created()
    wait_for(lambda: service.pid() not in (0, pid), 2 * REACTION_S, "systemd to restart it")
    stage.service_pid = service.pid()


@fault(12)
def service_killed(stage):
    _end_service(stage, "KILL")
    yield


@fault(4)
def service_hangs(stage):
    _end_service(stage, "STOP")
    yield


@fault(4)
def service_upgraded(stage):
    """Its files are replaced under it, and then it is restarted."""
    stage.box.with_package()
    stage.lab.run("sync && systemctl restart k3sprio")
    stage.service_pid = stage.lab.service.pid()
    yield


@fault(10)
def kubelet_restarts(stage):
    stage.lab.run("systemctl restart k3s")
    yield


@fault(8)
def containerd_restarts(stage):
    stage.lab.run("systemctl restart containerd")
    yield


def _let_the_kubelet_catch_up(stage):
    """Its own watch backs off with each outage, and it starts or stops nothing until it is back."""
    stage.ns.submit(pods.pod(stage.new_name("plain"))).wait_running(2 * LONG_OUTAGE_S).delete()


@fault(6)
def api_server_restarts(stage):
    stage.lab.restart_api_server()
    _let_the_kubelet_catch_up(stage)
    yield


@fault(1)
def api_server_is_away_for_long(stage):
    lab = stage.lab
    lab.stop_api_server()
    holds(lambda: lab.service.status(), LONG_OUTAGE_S, "the service answers", poll_s=5)
    lab.start_api_server()
    lab.wait_ready()
    _let_the_kubelet_catch_up(stage)
    yield


@fault(20)
def daemon_reload(stage):
    stage.lab.run("systemctl daemon-reload")
    yield


@contextmanager
def _doomed_pod(stage):
    """A batch pod for a fault to kill, paused. It names its node, or it would be queued."""
    if not stage.urgent:
        stage.move_on()
    pod = stage.ns.start(
        pods.batch(stage.new_name("doomed"), annotations=PAUSE, nodeName=NODE_NAME)
    )
    wait_for(pod.is_frozen, REACTION_S, f"{pod} to be paused")
    path = pod.cgroup_path()
    yield pod
    stage.lab.api.delete(f"{pod.path}?gracePeriodSeconds=0")
    wait_for(lambda: stage.lab.attempt(f"test -d {path}").returncode, REACTION_S, "it to go")


@fault(4)
def container_killed(stage):
    with _doomed_pod(stage) as pod:
        stage.lab.run(f"echo 1 >{pod.cgroup_path()}/cgroup.kill")
        wait_for(pod.restarts, REACTION_S, "its replacement")
        wait_for(pod.is_frozen, REACTION_S, "the replacement to be paused")
    yield


@fault(6)
def pod_force_deleted(stage):
    with _doomed_pod(stage):
        pass
    yield


@fault(14)
def disk_full(stage):
    assert "No space" in stage.lab.attempt(f"cat /dev/zero >{STATE}/filler").stderr
    stage.move_on()  # so that there is history to write
    yield
    stage.lab.run(f"rm {STATE}/filler && sync -f {STATE}")  # or a power cut would bring it back


@fault(14)
def history_corrupt(stage):
    overwrite = "dd if=/dev/urandom of=$file bs=64k count=1 conv=notrunc"
    stage.lab.run(f"rm -f {STATE}/*corrupt*; for file in {STATE}/history.db*; do {overwrite}; done")
    stage.move_on()
    yield


def _swap(stage, verb, *variables):
    """Run the installed swap script as its unit does."""
    layout = f"$(systemctl show --value --property=Environment {SWAP_UNIT})"
    stage.lab.run(f"env {layout} {' '.join(variables)} sh {SWAP_SCRIPT} {verb}")


def _restore_swap(stage):
    """Without swap pods get their requests back, and can be preempted until these are lowered."""

    def memory_requests(pod):
        spec = pod.get()["spec"]
        containers = *spec.get("initContainers", ()), *spec["containers"]
        both = *containers, *pod.containers().values()
        return {each["resources"]["requests"]["memory"] for each in both}

    _swap(stage, "start")
    for pod in (stage.jvm, stage.postgres):
        wait_for(lambda pod=pod: memory_requests(pod) == {"1Mi"}, REACTION_S, "lowered requests")


@fault(14)
def swap_switched_off(stage):
    stage.lab.run("swapoff -a")
    yield
    _restore_swap(stage)


@fault(8)
def swap_full(stage):
    lab, hog = stage.lab, "/sys/fs/cgroup/system.slice/lab-hog.service"
    _swap(stage, "off")
    _swap(stage, "start-spare", "FILE_MIB=16")
    lab.run("systemd-run --collect --unit=lab-hog /opt/lab/work -m32 -p8081")

    def is_full():
        used_kib = lab.run(f"echo 32M >{hog}/memory.reclaim; tail -1 /proc/swaps").split()[3]
        return int(used_kib) > 0.96 * 16 * 1024

    wait_for(is_full, REACTION_S, "swap to fill up")
    yield
    lab.run("systemctl stop lab-hog")
    _restore_swap(stage)
    _swap(stage, "remove-spare")


@fault(16)
def clock_jumps(stage):
    """Forwards and then back, since the lab's own certificates are not backdated."""
    jump_s = stage.random.randint(600, 200 * 86400)
    stage.lab.run(f"date -s '+{jump_s} seconds'")
    stage.assert_promises()
    stage.lab.run(f"date -s '-{jump_s} seconds'")
    yield


@fault(14)
def second_node_joins(stage):
    """It never reports, so without an ID of its own it would pass for this node's former name."""
    lab, status = stage.lab, {"nodeInfo": {"machineID": "another-machine"}}
    node = {"metadata": {"name": "other"}, "spec": {"unschedulable": True}, "status": status}
    lab.api.create({"apiVersion": "v1", "kind": "Node"} | node)

    def is_noticed():
        return any("2 nodes" in notice for notice in lab.service.status()["notices"])

    wait_for(is_noticed, REACTION_S, "it to be noticed")
    stage.alone = False
    yield
    lab.api.delete("/api/v1/nodes/other")
    wait_for(lambda: not is_noticed(), REACTION_S, "it to be missed")
    stage.alone = True


@fault(4)
def service_killed_under_a_reservation(stage):
    service = stage.lab.service
    service.report("reserve 100Mi")
    _end_service(stage, "KILL")
    wait_for(lambda: service.status()["reservations"], REACTION_S, "it to be remembered")
    service.report("reserve --cancel")
    yield


@fault(14)
def config_map_faulty(stage):
    lab, data = stage.lab, {"config.yaml": "batch: [\nhealth: {"}
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "k3sprio"}}
    lab.api.create(manifest | {"data": data}, "kube-system")
    wait_for(lambda: "old settings" in str(lab.service.status()["notices"]), REACTION_S, "a notice")
    yield
    lab.api.delete("/api/v1/namespaces/kube-system/configmaps/k3sprio")


@fault(3)
def loan_taken_back(stage):
    if not stage.urgent:
        stage.move_on()
    urgent = stage.urgent.wait_loaded()
    before = urgent.ask("/burst/480")["bursts"]
    wait_for(lambda: urgent.ask(timeout_s=60)["bursts"] > before, 120, "its whole request")
    yield


@fault(1)
def service_killed_while_it_copies(stage):
    if stage.urgent:
        stage.move_on()
    manifest = sweeping_batch("reading", READER_MIB, stage.new_name("reader"), nodeName=NODE_NAME)
    reader = stage.ns.submit(manifest).wait_loaded()
    identity = reader.identity()

    def copied_mib():
        return int(reader.cgroup("memory.stat").partition("swapcached ")[2].split()[0]) / 2**20

    # With no CPU to spare, copying gets 2% of the node, and the JVM may be ahead of the reader.
    wait_for(lambda: copied_mib() >= 16, 900, "the copy to begin", poll_s=0.5)
    assert copied_mib() < 0.9 * READER_MIB, "the copy has ended already"
    _end_service(stage, "KILL")
    yield
    reader.finish()
    assert reader.identity() == identity
    reader.delete()


@fault(1)
def burst_of_pods(stage):
    ns = stage.lab.namespace()
    submit_wide_job(ns)
    wait_wide_job_queued(ns)
    yield
    ns.delete()


@fault(4)
def service_killed_during_a_drain(stage):
    service = stage.lab.service
    assert service.cli("drain --timeout 0").returncode == 1
    held = stage.ns.submit(pods.batch(stage.new_name("held")))
    wait_held_by_drain(stage.lab, held)
    _end_service(stage, "KILL")
    wait_held_by_drain(stage.lab, held)
    awaited = {each["name"] for each in drain_of(stage.lab)["waits_for"]}
    assert awaited == {pod.name for pod in stage.batch}
    held.delete()
    service.report("drain --cancel")
    wait_for(lambda: not drain_of(stage.lab), REACTION_S, "the drain to end")
    yield  # only now, since a drain lets paused pods run


@fault(1)
def reboot(stage):
    hurry_sandboxes(stage.lab)
    before = boot_id(stage.lab)
    stage.lab.service.cli("reboot --now")
    wait_rebooted(stage.lab, before)
    stage.after_boot()
    yield


@fault(1)
def power_cut(stage):
    stage.lab.power_cut()
    stage.after_boot()
    yield
