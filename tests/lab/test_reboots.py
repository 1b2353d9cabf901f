"""Drains, and real reboots. In order, on one box."""

import shlex
import subprocess

import pytest
import yaml

from k3sprio.model.workloads import NODE_SHUTDOWN
from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.settings import IMAGE, NODE_NAME, REPO
from tests.lab.harness.terminal import Terminal
from tests.lab.scenarios import PAUSE, REACTION_S, filling, in_order, wait_paused
from tests.lab.shutdowns import (
    PROOF,
    boot_id,
    drain_of,
    hurry_sandboxes,
    last_shutdown,
    pending_reboot,
    prepare_for_shutdowns,
    saver,
    wait_held_by_drain,
    wait_holding,
    wait_rebooted,
    with_proof,
)

EXAMPLES = REPO / "docs/examples/reboots"
DRAINED = "k3sprio.io/Drained"
PRESS_POWER_KEY = """python3 -c '
import glob, struct
for name in glob.glob("/sys/class/input/event*/device/name"):
    if "Power Button" in open(name).read():
        events = (1, 116, 1), (0, 0, 0), (1, 116, 0), (0, 0, 0)
        with open("/dev/input/" + name.split("/")[4], "wb", 0) as key:
            key.write(b"".join(struct.pack("llHHi", 0, 0, *each) for each in events))
'"""


@pytest.fixture(scope="module", autouse=True)
def service(lab):
    prepare_for_shutdowns(lab)
    lab.swap_on(file_mib=2048)
    lab.service.start()


def job(name):
    return pods.job(pods.batch(name))


def at_a_terminal(command):
    return f"script -qec {shlex.quote(command)} /dev/null"


def conditions(lab):
    return {each["type"]: each["status"] for each in lab.node()["status"]["conditions"]}


def as_kured():
    """It asks the sentinel again and again, as kured does, and ends where kured would go ahead."""
    patch = yaml.safe_load((EXAMPLES / "kured.yaml").read_text())
    (variable,) = patch["spec"]["template"]["spec"]["containers"][0]["env"]
    command = ["nsenter", "-m/proc/1/ns/mnt", "--", *shlex.split(variable["value"])]
    script = f"until {shlex.join(command)}; do echo not yet; sleep 5; done"
    container = pods.worker(command=["sh", "-c", script], securityContext={"privileged": True})
    return pods.pod("kured", container, hostPID=True, restartPolicy="Never")


def as_upgrade_controller():
    """The pod that the controller makes of the Plan, with `true` for the rest of the upgrade."""
    prepare = yaml.safe_load((EXAMPLES / "upgrade-plan.yaml").read_text())["spec"]["prepare"]
    prepare |= {"name": "prepare", "image": IMAGE}
    prepare["volumeMounts"] = [{"name": "host-root", "mountPath": "/host"}]
    return pods.pod(
        "upgrade",
        pods.worker(command=["true"]),
        initContainers=[prepare],
        volumes=[{"name": "host-root", "hostPath": {"path": "/"}}],
        restartPolicy="Never",
        **dict.fromkeys(("hostPID", "hostIPC", "hostNetwork"), True),
    )


def test_a_drain_holds_the_queue_and_the_examples_wait_for_it(lab, ns):
    first = ns.submit(job("first")).wait_loaded()
    lab.run("touch /run/reboot-required")
    kured, upgrade = ns.submit(as_kured()), ns.submit(as_upgrade_controller())
    wait_for(lambda: "not yet" in kured.wait_running().logs(), 120, "kured to ask", poll_s=2)
    assert first.key in kured.logs()
    second = ns.submit(job("second"))
    wait_held_by_drain(lab, second)
    wait_for(lambda: first.key in upgrade.logs("prepare"), 60, "prepare to wait", poll_s=2)

    lab.run("systemctl restart k3sprio")
    wait_held_by_drain(lab, second)
    assert (conditions(lab)[DRAINED], kured.phase(), upgrade.phase()) == (
        "False",
        "Running",
        "Pending",
    )
    first.finish()
    lab.kubectl("wait", "node", NODE_NAME, f"--for=condition={DRAINED}", "--timeout=45s")
    for pod in (kured, upgrade):
        wait_for(lambda pod=pod: pod.phase() in ("Succeeded", "Failed"), 90, f"{pod} to go ahead")
    print(kured.logs(), upgrade.logs("prepare"))
    assert (kured.phase(), upgrade.phase()) == ("Succeeded", "Succeeded")
    assert second.is_gated()

    lab.run("rm /run/reboot-required; systemctl start --all 'run-*.service'")  # prepare's timer
    second.wait_running()
    wait_for(lambda: DRAINED not in conditions(lab), REACTION_S, "the condition to go")
    lab.kubectl("annotate", "node", NODE_NAME, "k3sprio.io/drain=true")
    wait_for(lambda: conditions(lab).get(DRAINED) == "False", REACTION_S, "another drain")
    lab.kubectl("annotate", "node", NODE_NAME, "k3sprio.io/drain-")
    wait_for(lambda: DRAINED not in conditions(lab), REACTION_S, "its end")


def test_a_drain_lets_a_paused_job_end_is_shown_and_gives_way_if_k3sprio_fails(lab, ns, tmp_path):
    terminal = Terminal(lab, tmp_path, "drain")
    urgent = ns.submit(pods.priority("urgent"))
    template = pods.batch("pair", annotations=PAUSE)
    first = ns.submit(pods.job(template, completions=2)).wait_running()
    wait_paused(first)
    told = lab.service.cli("drain --timeout 0")
    assert (told.returncode, first.key in told.stdout) == (1, True)
    late = ns.submit(job("late"))
    wait_held_by_drain(lab, late)
    print(told.stdout, terminal.sees("Draining.", "draining"))
    terminal.press("q")
    assert "k3sprio_drain_awaited_pods 1.0" in lab.service.fetch("/metrics")

    first.finish()

    def next_pod():
        return [pod for pod in ns.pods() if pod.key not in (urgent.key, first.key, late.key)]

    (second,) = wait_for(next_pod, REACTION_S, "the Job's second pod")
    assert (second.wait_running() and late.is_gated(), conditions(lab)[DRAINED]) == (True, "False")
    second.finish()
    lab.kubectl("wait", "node", NODE_NAME, f"--for=condition={DRAINED}", "--timeout=45s")

    lab.service.stop()
    try:
        lab.service.cli("release --gates")  # as the timer does
        late.wait_running(REACTION_S)
        assert DRAINED not in conditions(lab)
    finally:
        lab.kubectl("annotate", "node", NODE_NAME, "k3sprio.io/drain-")
        lab.service.start()


@pytest.fixture(scope="module")
def swapped_out(lab):
    ns = lab.namespace()
    pod, bare = ns.submit(saver(700)), ns.submit(pods.batch("bare"))
    checksum = wait_holding(pod)
    urgent = ns.submit(filling(1100)).wait_loaded(240)
    wait_paused(pod)
    assert pod.swap_mib() > 100
    yield pod, checksum, bare, urgent
    ns.delete()


def test_a_person_is_told_but_neither_root_nor_the_power_key_is_stopped(lab, swapped_out):
    def answer_to(command):
        cursor = lab.run("journalctl -n0 --show-cursor").rpartition("cursor: ")[2]
        lab.attempt(command)

        def answer():
            said = lab.run(f"journalctl -u systemd-logind -o cat --after-cursor='{cursor}'")
            return "refusing" in said.lower() and said

        return wait_for(answer, 20, "logind's answer", poll_s=1)

    lab.run("shutdown -h +60 && shutdown -c")  # as upsmon does, but later
    lab.run("systemctl mask --runtime poweroff.target")  # so that all that is let through fails
    as_user = "setpriv --reuid=65534 --regid=65534 --clear-groups systemctl poweroff"
    told = lab.attempt(at_a_terminal(as_user)).stdout
    assert "would lose the work of" in told
    assert swapped_out[0].key in told
    assert "sudo k3sprio reboot" in told
    assert "masked" in answer_to(at_a_terminal("systemctl poweroff"))
    assert "masked" in answer_to(PRESS_POWER_KEY)

    folder, reload = "/etc/systemd/logind.conf.d", "systemctl kill --signal=HUP systemd-logind"
    lab.run(f"mv {folder} {folder}.off && {reload}")
    try:
        assert "inhibited" in answer_to(PRESS_POWER_KEY), "the drop-in is not needed"
    finally:
        lab.run(f"mv {folder}.off {folder} && {reload}")


def test_a_plain_reboot_lets_a_swapped_out_program_save_its_state(lab, swapped_out):
    pod, checksum, bare, urgent = swapped_out
    hurry_sandboxes(lab, pod)
    wait_paused(pod)
    assert pod.swap_mib() > 100
    before, uid = boot_id(lab), pod.identity()[0]

    lab.attempt(at_a_terminal("systemctl reboot"))
    wait_rebooted(lab, before)
    urgent.delete()

    last_shutdown(lab)
    assert lab.run(f"cat {PROOF}/state").splitlines() == ["hook inside", f"signal {checksum} True"]
    # Its exit with 0 did not pass for the end of its work, and no pod was failed for good.
    wait_for(lambda: pod.phase() == "Succeeded", 120, "it to go on from its state", poll_s=1)
    assert (pod.identity()[0], pod.restarts()) == (uid, 1)
    wait_for(lambda: bare.restarts() == 1 and bare.is_ready(), 120, "the bare pod to return")
    bare.delete()
    kills = lab.service.report("report")["kills"]
    assert [each["reason"] for each in kills if each["name"] == bare.name] == [NODE_SHUTDOWN]


def test_reboot_waits_for_a_job_outlives_its_session_and_the_queue_carries_on(lab, ns):
    """With the kubelet's graceful node shutdown, which a user may have turned on."""
    lab.run("echo 'shutdownGracePeriod: 20s' >>/etc/kubelet.yaml && systemctl restart kubelet")
    lab.service.wait_for_webhook()
    script = f"trap 'echo signal >>{PROOF}/server; exit 1' TERM; sleep inf & wait"
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"echo hook >>{PROOF}/server"]}}}
    container = pods.worker(command=["sh", "-c", script], lifecycle=hook)
    endless = {"restartPolicy": "Always", "terminationGracePeriodSeconds": 20}
    server = ns.submit(with_proof(pods.batch("server", container, **endless)))
    urgent = pods.job(pods.priority("urgent"))
    first, urgent = ns.submit(job("first")).wait_loaded(), ns.submit(urgent).wait_loaded()
    server.wait_running()
    lab.kubectl("annotate", "-n", ns.name, "pod", server.name, "k3sprio.io/pause=true")
    hurry_sandboxes(lab)
    wait_for(lambda: "kubelet" in lab.run("systemd-inhibit --list"), 60, "the kubelet's lock")
    before = boot_id(lab)

    command = "echo $$; exec timeout 90 k3sprio reboot"
    with lab.spawn(command, stdout=subprocess.PIPE, text=True) as session:
        pid = session.stdout.readline().strip()
        assert any(f"The reboot waits for the batch work {first.key}" in x for x in session.stdout)
        lab.run(f"kill -HUP {pid}")
    second = ns.submit(job("second"))
    wait_held_by_drain(lab, second)
    assert [each["name"] for each in drain_of(lab)["ignores"]] == ["server"]
    first.finish()
    wait_for(lambda: urgent.key in pending_reboot(lab)["waits_for"], REACTION_S, "the next wait")
    holds(lambda: not pending_reboot(lab)["rebooting"], 3, "it waits for the priority Job")
    wait_paused(server)
    urgent.ask("/finish")
    wait_rebooted(lab, before)

    second.wait_loaded().finish()
    assert (first.phase(), urgent.phase()) == ("Succeeded", "Succeeded")
    assert (drain_of(lab), pending_reboot(lab), DRAINED in conditions(lab)) == (None, {}, False)
    assert lab.run(f"cat {PROOF}/server").split() == ["hook", "signal"]
    assert server.phase() == "Failed", "graceful node shutdown no longer fails a bare pod"
    reasons = [entry["reason"] for entry in lab.service.history()]
    assert in_order(["reboot", "draining", "drained", "reboot", "rebooted"], reasons)
