"""The work tree's k3sprio, running on the box under its real unit."""

import hashlib
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from k3sprio.control.client import Client
from k3sprio.model.errors import K3sprioError

from . import api, guest, image
from .machine import CONTROL_SOCKET, METRICS_PORT
from .settings import GUEST_PACKAGES, GUEST_VENV, NODE_NAME, REPO, RUN
from .waiting import wait_for

FIRST_RELEASE, SECOND_RELEASE = "c985076", "5ca5777"
CONFIG = "/etc/k3sprio/config.yaml"
CGROUP = "/sys/fs/cgroup/system.slice/k3sprio.service"
UNITS = "/usr/local/lib/systemd/system"
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
LAUNCHER = f"""#!{GUEST_VENV}/bin/python
import sys

from k3sprio.cli.app import main

sys.exit(main())
"""
DROP_IN = f"""[Service]
Environment=KUBECONFIG=/etc/kubeconfig K3SPRIO_NODE_NAME={NODE_NAME}
"""


def sync():
    """Copy the package and the unit to the box, if they differ from what is there."""
    with tempfile.TemporaryDirectory() as temporary:
        root = Path(temporary)
        packages = root / GUEST_PACKAGES.lstrip("/")
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(REPO / "k3sprio", packages / "k3sprio", ignore=ignore)
        shutil.copytree(REPO / "systemd", packages / "k3sprio/systemd")
        for path, text in _other_files().items():
            file = root / path.lstrip("/")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
        (root / "usr/local/bin/k3sprio").chmod(0o755)
        files = sorted(path for path in root.rglob("*") if path.is_file())
        digest = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
        synced = RUN / "synced"
        if synced.exists() and synced.read_text() == digest:
            return
        image.byte_compile(RUN / "debian", packages)
        guest.run(f"rm -rf {GUEST_PACKAGES}/k3sprio")
        guest.put_tree(root, "/")
    guest.run("sync && systemctl daemon-reload")  # or a power cut would leave the files empty
    synced.write_text(digest)


def export(commit, folder):
    """The source of a commit."""
    archive = ["git", "-C", REPO, "archive", "--prefix=source/", commit]
    packed = subprocess.run(archive, check=True, capture_output=True).stdout
    subprocess.run(["tar", "-x"], input=packed, cwd=folder, check=True)
    return folder / "source"


def _other_files():
    return {
        f"{UNITS}/k3sprio.service": (REPO / "systemd/k3sprio.service").read_text(),
        f"{UNITS}/k3sprio.service.d/lab.conf": DROP_IN,
        "/usr/local/bin/k3sprio": LAUNCHER,
    }


def configure(config):
    """Write the config file from a dict or from text. None removes it."""
    if config is None:
        guest.run(f"rm -f {CONFIG}")
    else:
        guest.put(CONFIG, config if isinstance(config, str) else json.dumps(config, indent=2))


def set_environment(**variables):
    """For the service's next start, and until its traces are removed."""
    lines = "".join(f"Environment={name}={value}\n" for name, value in variables.items())
    guest.put("/run/systemd/system/k3sprio.service.d/test.conf", f"[Service]\n{lines}")
    guest.run("systemctl daemon-reload")


def start(config=None, webhook=True):
    """Start or restart the service, and wait until the API server calls its webhook."""
    configure(config)
    guest.run("systemctl reset-failed; systemctl restart k3sprio")
    if webhook:
        wait_for_webhook()


def wait_for_webhook():
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": "100m"}}}
    pod = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "trial", "labels": {"k3sprio.io/role": "batch"}},
        "spec": {"containers": [container]},
    }

    def gates():
        return api.create(pod, "default", "?dryRun=All")["spec"].get("schedulingGates")

    wait_for(gates, 90, "the webhook to gate a batch pod")


def stop():
    guest.run("systemctl stop k3sprio")


def signal(name):
    guest.run(f"systemctl kill --kill-whom=main --signal={name} k3sprio")


def pid():
    """The main process, or 0."""
    return int(guest.run("systemctl show --value --property=MainPID k3sprio"))


def _of_each(members, file):
    """A file in /proc for each of the unit's "procs" or "threads". Some may end meanwhile."""
    listed = f"$(find {CGROUP} -name cgroup.{members} -exec cat {{}} +)"
    return guest.run(f"cd /proc; cat $(for n in {listed}; do echo $n/task/$n/{file}; done) || :")


def resident_mib(peak=False):
    """Of all the unit's processes."""
    field = "VmHWM" if peak else "VmRSS"
    sizes_kib = re.findall(rf"{field}:\s+(\d+)", _of_each("procs", "status"))
    assert sizes_kib, "the service does not run"
    return sum(map(int, sizes_kib)) / 1024


def cpu_s():
    """Since it started, with its children, since those that copy ahead leave the unit's cgroup."""
    stat = guest.run(f"cat /proc/$(head -n1 {CGROUP}/cgroup.procs)/stat")
    return sum(map(int, stat.rpartition(") ")[2].split()[11:15])) / 100


def cpu_s_by_thread():
    """Each living thread goes by its name and its ID."""
    rows = re.findall(r"(\d+) \((.*)\) (.*)", _of_each("threads", "stat"))
    return {f"{name} ({n})": sum(map(int, rest.split()[11:13])) / 100 for n, name, rest in rows}


def journal():
    """What the service has logged since the lab was last cleaned."""
    return guest.run(f"journalctl --no-pager -o short-precise -u k3sprio {since_clean()}")


def since_clean():
    """The journalctl option that leaves out earlier tests."""
    cursor = RUN / "cursor"
    return f"--after-cursor='{cursor.read_text()}'" if cursor.exists() else ""


def cli(arguments):
    """Run `k3sprio ARGUMENTS` on the box. Emulated Python takes seconds to start."""
    return guest.attempt(f"KUBECONFIG=/etc/kubeconfig k3sprio {arguments}")


def report(arguments):
    """What `k3sprio ARGUMENTS --json` prints on the box, parsed."""
    done = cli(f"{arguments} --json")
    assert done.returncode == 0, done
    return json.loads(done.stdout)


def status():
    """As `status --json`, but asked from the host, which is much quicker."""
    return _ask("status")


def explain(pod):
    return _ask("explain", target=pod.key)


def _ask(request, **arguments):
    try:
        return Client(CONTROL_SOCKET, timeout_s=60).call(request, **arguments)
    except K3sprioError as error:
        raise ConnectionError(error) from error


def history():
    """Every entry, oldest first."""
    return report("history")["entries"]


def fetch(path):
    """GET /metrics or /healthz."""
    return api.fetch("127.0.0.1", METRICS_PORT, path)


def withdraw():
    """Stop the service, and leave neither its timers nor its webhook. It keeps what it knew."""
    guest.run(
        "systemctl kill --signal=CONT k3sprio; systemctl stop k3sprio; systemctl stop 'k3sprio-*'"
        " || :"
    )
    api.delete(WEBHOOKS)


def remove_traces():
    """Stop the service and forget all that it knew."""
    withdraw()
    guest.run(
        "rm -rf /etc/k3sprio /var/lib/k3sprio /run/k3sprio /run/systemd/system/k3sprio.service.d"
    )
