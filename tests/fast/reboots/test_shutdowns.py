"""The inhibitor, the thaw and the hooks. The bus is the test's own, and runc is a script."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from k3sprio.host import dbus
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.systemd import LOGIND_DROP_IN
from k3sprio.kube.pods import parse_pod
from k3sprio.model.snapshots import Power
from k3sprio.probes import shutdown
from k3sprio.service import shutdowns
from tests.fast.builders import batch, priority
from tests.fast.cluster import manifests
from tests.fast.cluster.server import wait_for
from tests.fast.host import trees
from tests.fast.policy.rig import Rig
from tests.fast.setup.nodes import lay_out

BUNDLE = "/run/k3s/containerd/io.containerd.runtime.v2.task/k8s.io/c1"


@pytest.mark.skipif(not shutil.which("dbus-daemon"), reason="needs dbus-daemon")
def test_a_real_bus_understands_the_client_and_an_addressed_signal_is_ignored():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as link:
        address, heard = f"unix:path={folder}/bus", []
        command = "dbus-daemon", "--session", f"--address={address}", "--print-address"
        with subprocess.Popen(command, stdout=subprocess.PIPE) as daemon:
            try:
                daemon.stdout.readline()
                bus = dbus.Bus(link, Path(folder, "bus"), heard.append)
                bus.call(dbus._BUS, "AddMatch", "type='signal',member='Ring'")
                with pytest.raises(dbus.CallError, match="InvalidArgs"):
                    bus.call(dbus._BUS, "GetId", "é", "one too many")
                for options, value in ((["--dest=:1.0"], "false"), ([], "true"), ([], "false")):
                    send = "dbus-send", f"--bus={address}", "--type=signal", *options
                    subprocess.run([*send, "/a", "a.b.Ring", f"boolean:{value}"], check=True)
                wait_for(lambda: bus.receive() or len(heard) == 2)
                assert heard == [True, False]
            finally:
                daemon.terminate()


class Logind:
    """Stands in for the bus. A lock is a pipe, as it is with the real one."""

    def __init__(self, modes):
        self.modes, self._locks, self.signalled = modes, [], None
        self._ends = socket.socketpair()

    def __call__(self, link, path, signalled):
        os.dup2(self._ends[0].fileno(), link.fileno())
        self.signalled = signalled
        return self

    def subscribe(self, peer, member):
        assert member == "PrepareForShutdown"

    def call(self, peer, member, what, who, why, mode):
        if mode not in self.modes:
            raise dbus.CallError("org.freedesktop.DBus.Error.InvalidArgs")
        ours, theirs = os.pipe2(os.O_NONBLOCK)
        self._locks.append((ours, mode, why))
        return [theirs]

    def held(self):
        def is_open(pipe):
            try:
                return bool(os.read(pipe, 1))
            except BlockingIOError:
                return True

        return [(mode, why) for pipe, mode, why in self._locks if is_open(pipe)]


@pytest.fixture
def watch(tmp_path, monkeypatch):
    started = []

    def start(modes=("block", "block-weak"), drop_in=""):
        lay_out(tmp_path, {"/run/dbus/system_bus_socket": "", str(LOGIND_DROP_IN): drop_in})
        monkeypatch.setattr(shutdowns, "Bus", logind := Logind(modes))
        started.append(shutdowns.Shutdowns(tmp_path, Cgroup(f"{tmp_path}/cgroup"), lambda: None))
        started[-1].start()
        wait_for(lambda: logind.signalled)
        return started[-1], logind

    yield start
    started[0].stop()


@pytest.mark.parametrize("modes", [("block", "block-weak"), ("block",)])
def test_the_lock_is_one_that_root_ignores_and_lasts_while_work_is_at_stake(watch, modes):
    service, logind = watch(modes)
    rig = Rig(batch("job"), batch("server", endless=True), priority("camera"))
    for ending in ((rig.plan, Power("BAT0")), (Rig(batch("server", endless=True)).plan, None)):
        service.follow(rig.plan, Power())
        ((mode, why),) = wait_for(logind.held)
        assert (mode, "the work of default/job since" in why) == (modes[-1], True)
        service.follow(*ending)
        wait_for(lambda: not logind.held())


def test_there_is_no_lock_where_it_would_stop_the_power_key(watch):
    service, logind = watch(drop_in=None)
    assert service._inhibit(logind, "why") == logind.held() == []


def test_the_signal_thaws_without_the_loop(watch, tmp_path):
    service, logind = watch()
    job = batch("job", annotations={"on-priority": "pause"})
    (tmp_path / "cgroup").mkdir()
    cgroups = trees.place(job, Cgroup(f"{tmp_path}/cgroup"), "systemd")
    cgroups[-1].write("cgroup.freeze", "1")
    service.follow(Rig(job, priority("camera")).wait(10).plan, None)
    logind.signalled(True)
    assert (service.has_begun, cgroups[-1].read("cgroup.freeze")) == (True, "0")


def with_hook(action, name="work", **spec):
    container = manifests.container(lifecycle={"preStop": action})
    made = manifests.running(manifests.pod(name, containers=[container], **spec))
    return parse_pod(made | {"status": made["status"] | {"podIP": "127.0.0.1"}})


@pytest.mark.parametrize(
    ("ending", "said"),
    [("", "has run"), ("exit 3", "exited with 3"), ("exec /bin/sleep 9", "over 1s")],
)
def test_a_command_goes_to_the_shims_runc_as_the_containers_own_process(tmp_path, ending, said):
    process = {"user": {"uid": 1000}, "args": ["train"], "terminal": True}
    runc = f'#!/bin/sh\ncd {tmp_path}; echo "$1 $2 $3 $6" >words; /bin/cp "$5" process; {ending}'
    files = {
        f"{BUNDLE}/config.json": json.dumps({"process": process}),
        f"{BUNDLE}/options.json": '{"systemd_cgroup": true}',
        f"{BUNDLE}/init.pid": "70",
        "/proc/70/stat": "70 (a) S 1 ) S 60 70",
        "/proc/60/environ": f"A=b\0PATH={tmp_path}/k3s\0",
        "/k3s/runc": runc,
    }
    (lay_out(tmp_path, files) / "k3s/runc").chmod(0o755)
    grace_s = 1 if "sleep" in ending else 30
    hooked = with_hook(
        {"exec": {"command": ["save", "a b"]}}, terminationGracePeriodSeconds=grace_s
    )
    shutdown.save_hooks([hooked])

    (sentence,) = shutdown.run_saved_hooks(tmp_path)

    assert said in sentence
    assert (tmp_path / "words").read_text() == "--root /run/containerd/runc/k8s.io exec c1\n"
    ran = json.loads((tmp_path / "process").read_text())
    assert ran == process | {"args": ["save", "a b"], "terminal": False}
    assert shutdown.run_saved_hooks(tmp_path) == []


def test_one_hook_that_fails_does_not_stop_another(tmp_path):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        web = with_hook({"httpGet": {"path": "/save", "port": server.server_port}}, "web")
        shutdown.save_hooks([with_hook({"exec": {"command": ["save"]}}, "docker"), web])
        assert shutdown.run_saved_hooks(tmp_path) == [
            "The preStop hook of default/docker failed: containerd has no such container.",
            "The preStop hook of default/web has run.",
        ]
    assert asked == ["/save"]
