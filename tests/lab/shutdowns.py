"""What the tests of reboots share."""

from k3sprio.setup.install.shutdown import SHUTDOWN_FILES, SHUTDOWN_UNIT
from tests.lab.harness import pods, wait_for
from tests.lab.harness.lab import BOOT_S
from tests.lab.harness.service import UNITS
from tests.lab.harness.settings import REPO
from tests.lab.scenarios import PAUSE, REACTION_S

PROOF = "/var/lib/lab-proof"  # it outlasts a reboot
SCOPES = "/run/systemd/system"
SAVER = f"""
import os, signal, sys, zlib
if os.path.exists("{PROOF}/state"):
    sys.exit(0)
memory = bytearray(range(256)) * (int(sys.argv[1]) * 4096)
def note(what):
    with open("{PROOF}/state", "a") as file:
        print(what, zlib.adler32(memory), len(open("/proc/swaps").readlines()) > 1, file=file)
signal.signal(signal.SIGTERM, lambda *_: (note("signal"), sys.exit(0)))
print("holding", zlib.adler32(memory), flush=True)
signal.pause()
"""


def prepare_for_shutdowns(lab):
    """What an install does, on a box that has had none."""
    lab.spoil()
    files = {str(path): "\n".join(lines) for path, lines in SHUTDOWN_FILES.items()}
    files[f"{UNITS}/{SHUTDOWN_UNIT}"] = (REPO / "systemd" / SHUTDOWN_UNIT).read_text()
    files["/etc/systemd/system/kubelet.service.d/lab.conf"] = "[Unit]\nAfter=k3sprio.service"
    for path, text in files.items():
        lab.put(path, text + "\n")
    lab.run("systemctl enable k3sprio && systemctl kill --signal=HUP systemd-logind")


def hurry_sandboxes(lab, *patient):
    """The lab's sandbox ignores SIGTERM, and would hold up a shutdown for 90 s."""
    lab.put(f"{SCOPES}/scope.d/lab.conf", "[Scope]\nTimeoutStopSec=2\n")
    for pod in patient:
        lab.put(f"{SCOPES}/{pod.cgroup_path().rpartition('/')[2]}.d/lab.conf", "[Scope]\n")
    lab.run("systemctl daemon-reload")


def boot_id(lab):
    return lab.run("cat /proc/sys/kernel/random/boot_id", timeout_s=20)


def wait_rebooted(lab, before):
    wait_for(lambda: boot_id(lab) != before, BOOT_S, "the box to reboot", poll_s=1)
    lab.wait_ready()


def last_shutdown(lab):
    """Its journal. It prints what each step took."""
    log = lab.run("journalctl -b -1 -o short-monotonic").partition("System is rebooting")[2]
    words = "k3sprio", "libcontainer container", "target swap", "kubelet.service", "reboot.target"
    print(*(line[:170] for line in log.splitlines() if any(w in line for w in words)), sep="\n")
    assert "reboot.target" in log
    for trouble in ("Out of memory", "ordering cycle", "Failed deactivating swap"):
        assert trouble not in log
    return log


def drain_of(lab):
    return lab.service.status()["drain"]


def pending_reboot(lab):
    return lab.service.status()["sections"]["reboot"]


def wait_held_by_drain(lab, pod):
    def is_held():
        return lab.service.explain(pod)["reason"] == "draining"

    wait_for(is_held, REACTION_S, f"the drain to hold {pod}", poll_s=0.5)
    assert pod.is_gated()


def with_proof(manifest):
    """It also gets the box's /usr, and so its Python."""
    spec, folders = manifest["spec"], {"proof": PROOF, "usr": "/usr"}
    spec["volumes"] = [
        {"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}
        for name, path in folders.items()
    ]
    spec["containers"][0]["volumeMounts"] = [
        {"name": n, "mountPath": p} for n, p in folders.items()
    ]
    return manifest


def saver(mib):
    """A Job that on SIGTERM reads all its memory, saves a checksum and exits with 0."""
    hook = {"preStop": {"exec": {"command": ["sh", "-c", f"echo hook $MARK >{PROOF}/state"]}}}
    container = pods.worker(
        command=["python3", "-c", SAVER, str(mib)],
        lifecycle=hook,
        env=[{"name": "MARK", "value": "inside"}],
    )
    template = pods.batch("saver", container, annotations=PAUSE, terminationGracePeriodSeconds=60)
    job = pods.job(with_proof(template), backoffLimit=6)
    job["spec"]["template"]["spec"]["restartPolicy"] = "OnFailure"
    return job


def wait_holding(pod):
    """Returns the checksum of its memory."""
    pod.wait_running()
    return wait_for(lambda: pod.logs().split()[1:], 120, f"{pod} to fill its memory", poll_s=1)[0]
