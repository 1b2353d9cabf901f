"""The real service in a process of its own, on a fake API server, cgroup tree and /proc."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest

from k3sprio.control.client import Client
from k3sprio.control.protocol import ServiceDownError
from k3sprio.history.reader import History
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.kube.nodes import parse_node
from k3sprio.kube.pods import parse_pod
from k3sprio.model.workloads import Shown
from tests.fast.cluster.manifests import namespace, node, pod, running, thing
from tests.fast.cluster.server import FakeApi, wait_for
from tests.fast.host import trees

CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"
MAIN = """
import signal, sys
from pathlib import Path
from k3sprio.model import names

here = Path(sys.argv[1])
names.RUN_DIR = names.STATE_DIR = here  # before anything derives a path from them
names.CHECKPOINT_FILE = here / names.CHECKPOINT_FILE.name

from k3sprio.config.loading import load_config
from k3sprio.host.cgroup.release import INTENT_FILE
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.kube.client import Api
from k3sprio.runtime.worker import Worker
from k3sprio.service.main import Service

assert INTENT_FILE.parent == here
signal.signal(signal.SIGUSR1, lambda *_: Worker("part", lambda _: 1 / 0, essential=True).start())
file, dry_run = here / "config.yaml", sys.argv[2] == "True"
fakes = {"root": Cgroup(f"{here}/cgroup"), "proc": f"{here}/proc"}
Service(Api(here / "kubeconfig"), "box", load_config(file), file, dry_run, **fakes).run()
"""


def free_ports():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        return a.getsockname()[1], b.getsockname()[1]


class FakeNode:
    def __init__(self, here, systemd):
        self.here, self.systemd, self.process = here, systemd, None
        self.client, self.api = Client(here / "control.sock"), FakeApi(here)
        self.api.put("/api/v1/nodes", node())
        self.api.put("/api/v1/namespaces", namespace("default"))
        train = running(pod("train", "batch", "100m", "64Mi"))
        self.api.put("/api/v1/namespaces/default/pods", train)
        trees.fill(here / "proc", trees.PROC)
        (here / "cgroup").mkdir()
        self.cgroups = trees.place(parse_pod(train), Cgroup(f"{here}/cgroup"), "cgroupfs")
        self.configure()

    def configure(self):
        self.metrics_port, webhook_port = free_ports()
        ports = {"metrics": {"port": self.metrics_port}, "webhook": {"port": webhook_port}}
        (self.here / "config.yaml").write_text(json.dumps(ports | {"health": {"enabled": False}}))

    def start(self, dry_run=False):
        environment = os.environ | {
            "K3SPRIO_SOCKET": str(self.client.path),
            "K3SPRIO_HISTORY": f"{self.here}/history.db",
            "NOTIFY_SOCKET": self.systemd.getsockname(),
            "PATH": str(self.here),  # so it finds no systemctl
        }
        command = [sys.executable, "-c", MAIN, self.here, str(dry_run)]
        self.process = subprocess.Popen(command, env=environment)
        self.wait_until_told(b"READY=1")
        wait_for(lambda: self.status().get("pods"))

    def wait_until_told(self, message):
        wait_for(lambda: self.systemd.recv(100) == message)

    def status(self):
        with suppress(ServiceDownError):
            return self.client.status()
        return {}

    def frozen(self):
        return any(each.read("cgroup.freeze") == "1" for each in self.cgroups)

    def healthz(self):
        with suppress(ConnectionRefusedError):
            connection = HTTPConnection("127.0.0.1", self.metrics_port, timeout=30)
            connection.request("GET", "/healthz")
            with connection.getresponse() as response:
                return response.status
        return None


@pytest.fixture
def fake():
    with (
        tempfile.TemporaryDirectory() as name,  # short enough for a socket's path
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{name}/notify")
        systemd.settimeout(60)
        fake = FakeNode(Path(name), systemd)
        yield fake
        if fake.process:
            fake.process.kill()
            fake.process.wait()
        fake.api.stop()


def drain(systemd):
    """The kernel queues only a few datagrams, and the service drops those that do not fit."""
    systemd.setblocking(False)
    with suppress(BlockingIOError):
        while systemd.recv(100):
            pass
    systemd.settimeout(60)


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGTERM, 0), (signal.SIGUSR1, 1)])
def test_it_reconciles_answers_and_releases_all_at_a_stop_or_a_failure(fake, ending, code):
    fake.start()
    sections = fake.status()["sections"]
    assert (sections["service"]["pid"], "health" in sections) == (fake.process.pid, True)
    assert fake.healthz() == 200
    wait_for(lambda: any("mutatingwebhook" in path for path in list(fake.api.objects)))

    fake.client.pause("train")
    assert fake.frozen()
    assert [each["frozen"] for each in fake.client.explain("train")["containers"]] == [True]

    drain(fake.systemd)
    fake.process.send_signal(ending)
    fake.wait_until_told(b"STOPPING=1")
    assert not fake.frozen()  # before any of the steps that can wait for the network or a disk
    assert fake.process.wait(60) == code
    assert not fake.client.path.exists()
    # An adoption is recorded when the API server answers, which can be after the loop has ended.
    rows = History(fake.here / "history.db").rows()
    actions = [row["action"] for row in rows if row["action"] != "adopt"]
    assert (actions[0], "pause" in actions, actions[-1]) == ("service-start", True, "service-stop")
    events = [each.body for each in fake.api.writes() if each.path.endswith("/events")]
    assert "Paused" in [each["reason"] for each in events]


def test_a_reload_takes_a_good_config_and_a_restart_keeps_a_pause(fake):
    fake.start()
    fake.client.pause("train")
    (fake.here / "config.yaml").write_text("no-such-key: 1")
    fake.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "no-such-key" in str(fake.status()["notices"]))
    assert fake.healthz() == 200

    fake.configure()
    fake.process.send_signal(signal.SIGHUP)
    wait_for(lambda: fake.healthz() == 200 and "no-such-key" not in str(fake.status()["notices"]))

    fake.process.terminate()
    assert (fake.process.wait(60), fake.frozen()) == (0, False)
    drain(fake.systemd)
    fake.start()
    wait_for(fake.frozen)


def test_a_dry_run_changes_nothing(fake):
    fake.start(dry_run=True)
    fake.client.pause("train")
    assert (fake.status()["pods"][0]["state"], fake.frozen()) == ("paused", False)
    fake.process.terminate()
    assert (fake.process.wait(60), fake.api.writes()) == (0, [])
    assert not {"history.db", "memo.json"} & {each.name for each in fake.here.iterdir()}


def test_kubectl_sees_the_state_for_as_long_as_the_service_runs(fake):
    def shown():
        train = parse_pod(fake.api.objects["/api/v1/namespaces/default/pods/train"])
        condition = parse_node(fake.api.objects["/api/v1/nodes/box"]).conditions.get(
            "k3sprio.io/Unavailable"
        )
        return train.shown, condition and condition.status

    fake.start()
    paused = thing("Namespace", "default", annotations={"k3sprio.io/pause": "true"})
    fake.api.put("/api/v1/namespaces", paused)
    why = "It was paused by hand: the annotation k3sprio.io/pause on its namespace."
    wait_for(lambda: shown() == (Shown("paused", "paused-by-hand", why), "False"))
    assert fake.frozen()

    drain(fake.systemd)
    fake.process.terminate()
    assert (fake.process.wait(60), shown()) == (0, (Shown(), "True"))


def test_the_config_map_is_followed_and_its_last_good_version_outlasts_a_restart(fake):
    def write(text):
        fake.api.put(
            CONFIG_MAPS, thing("ConfigMap", "k3sprio", "kube-system", data={"config.yaml": text})
        )

    def max_pause():
        return fake.status()["pods"][0]["settings"]["max-pause"]

    def events():
        posted = (each.body for each in fake.api.writes() if "kube-system/events" in each.path)
        return [f"{each['reason']} {each['message']}" for each in posted]

    fake.start()
    write("batch: {max-pause: 1h}")
    wait_for(lambda: max_pause() == "1h")

    write("batch:\n  max-puase: 2h\n")
    wait_for(lambda: len(events()) == 2)
    assert events()[0].startswith("Applied")
    assert events()[1].startswith("InvalidConfig ConfigMap kube-system/k3sprio:2: batch.max-puase")
    assert "Did you mean 'max-pause'?" in events()[1]

    fake.process.terminate()
    fake.process.wait(60)
    drain(fake.systemd)
    fake.start()
    wait_for(lambda: "max-puase" in str(fake.status()["notices"]))
    assert max_pause() == "1h"

    fake.api.delete(f"{CONFIG_MAPS}/k3sprio")
    wait_for(lambda: max_pause() == "10m" and "max-puase" not in str(fake.status()["notices"]))
    assert not (fake.here / "configmap.yaml").exists()


def test_the_status_says_why_pods_get_no_swap(fake):
    (fake.here / "etc/k3sprio/allow-plain-swap").unlink()
    fake.start()
    wait_for(lambda: "/swap is not encrypted" in str(fake.status()["notices"]))
