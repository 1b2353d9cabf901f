"""Directories that look like a k3s node, and a pretended systemd and cluster to go with them."""

import json
from dataclasses import dataclass, field
from pathlib import Path

from k3sprio.control.protocol import ServiceDownError
from k3sprio.kube.client import ApiError
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB
from k3sprio.setup.machine import Machine

TOKEN = "K10deadbeef::server:s3cr3t-12345"
CONFIG = "/etc/rancher/k3s/config.yaml"
UNIT = "/etc/systemd/system/k3s.service"
KUBELET_DIR = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d"
OURS = f"{KUBELET_DIR}/90-k3sprio.conf"
SWAP_FILE = "/var/lib/k3sprio-swap/swapfile"
MAPPING, SPARE = "/dev/mapper/k3sprio-swap", "/dev/mapper/k3sprio-spare"
KUBELET_HEAD = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
SWAPS_HEAD = "Filename\tType\tSize\tUsed\tPriority\n"


def unit_text(*arguments, verb="server", name="k3s"):
    lines = "".join(f"\t'{argument}' \\\n" for argument in arguments)
    return (
        "[Service]\nType=notify\nEnvironmentFile=-/etc/default/%N\n"
        f"EnvironmentFile=-/etc/systemd/system/{name}.service.env\n"
        f"ExecStartPre=-/sbin/modprobe overlay\nExecStart=/usr/local/bin/k3s \\\n    {verb} \\\n"
        f"{lines}\n"
    )


IMAGE = {UNIT: unit_text("--token", TOKEN), CONFIG: f"token: {TOKEN}\n"}
NODE = {
    "metadata": {"name": "edge", "uid": "edge", "resourceVersion": "1"},
    "status": {
        "conditions": [{"type": "Ready", "status": "True"}],
        **{key: {"cpu": "2", "memory": "4Gi"} for key in ("capacity", "allocatable")},
    },
}
RUNNING = IMAGE | {
    "/run/systemd/system/.keep": "",
    "/proc/cmdline": "quiet",
    "/proc/meminfo": "MemTotal: 4194304 kB\nMemAvailable: 2097152 kB\n",
    "/proc/swaps": SWAPS_HEAD,
    "/proc/pressure/memory": "some avg10=0.00",
    "/proc/self/mountinfo": "25 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n",
    "/sys/module/zswap/parameters/enabled": "N",
    "/sys/class/block/k3sprio-swap/dm/uuid": "CRYPT-PLAIN-k3sprio-swap",
    "/sys/class/block/k3sprio-swap/slaves/sda1": "",
    "/sys/class/block/k3sprio-spare/dm/uuid": "CRYPT-PLAIN-k3sprio-spare",
    "/sys/fs/cgroup/cgroup.controllers": "cpuset cpu io memory pids",
    **{
        f"/sys/fs/cgroup/system.slice/{name}": "max"
        for name in ("cpu.weight", "memory.current", "cpu.max", "memory.reclaim", "memory.swap.max")
    },
}


def lay_out(root, files):
    """Text makes a file, a Path makes a link, and None makes nothing."""
    for name, content in files.items():
        if content is None:
            continue
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            path.symlink_to(content)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def contents(root):
    """Everything under the root but for what the kernel keeps."""
    return {
        name: (path.lstat().st_mode, _content(path))
        for path in root.rglob("*")
        if not (name := f"/{path.relative_to(root)}").startswith(("/run/", "/proc/", "/sys/"))
    }


def _content(path):
    return path.readlink() if path.is_symlink() else path.is_dir() or path.read_bytes()


def pod(name, gated=False, memory="1Mi", ledger=None, phase="Running", **spec):
    container = {"name": "main", "resources": {"requests": {"memory": memory}}}
    gates = {"schedulingGates": [{"name": names.GATE}]} if gated else {}
    metadata = {"name": name, "namespace": "work", "uid": name, "resourceVersion": "1"}
    return {
        "metadata": metadata | {"annotations": {names.LEDGER_ANNOTATION: ledger} if ledger else {}},
        "spec": {"containers": [container], **gates, **spec},
        "status": {"phase": "Pending" if gated else phase},
    }


class PowerCut(BaseException):
    """Nothing gets to clean up after it."""


@dataclass
class World:
    """A systemd, a kubelet and an API server that do what the installer asks, and note it."""

    root: Path
    version: str = "v1.34.3+k3s1"
    is_root: bool = True
    free_bytes: int = 50 * GIB
    api_is_up: bool = True
    calls_webhook: bool = True
    rejects_our_config: bool = False
    read_only: tuple = ()  # folders
    failing: tuple = ()  # commands, by a word in them
    nodes: list = field(default_factory=lambda: [NODE])
    pods: list = field(default_factory=list)
    classes: list = field(default_factory=list)
    status: dict | None = None
    live_config: dict = field(default_factory=lambda: {"failSwapOn": False})
    active: set = field(default_factory=lambda: {"k3s.service"})
    sudo_path: str = "/usr/local/bin:/usr/bin"
    properties: str = ""  # what `systemctl show` has to say besides
    log: list = field(default_factory=list)  # whatever changed something
    now_s: float = 0.0
    runs: int = 1

    @property
    def machine(self):
        return _Machine(self.root, world=self)

    def path(self, name):
        return self.root / name.lstrip("/")

    @property
    def is_crashing(self):
        return self.rejects_our_config and self.path(OURS).exists() and self.runs > 1

    def run(self, words, environment):
        if words[1:] == ("--version",) and words[0].endswith("k3s"):
            return f"k3s version {self.version} (abcdef12)\ngo version go1.24.5"
        if any(word in words for word in self.failing):
            raise K3sprioError(f"`{' '.join(words)}` failed: as arranged")
        if words[:2] == ("systemctl", "show"):
            self.runs += self.is_crashing
            state = "active" if words[-1] in self.active else "inactive"
            return f"ActiveState={state}\nInvocationID={self.runs}\n{self.properties}"
        if words[0] == "getent" and not self.path("/run/group").exists():
            raise K3sprioError("no such group")
        if words[0] == "sudo":
            return self.sudo_path
        if words[0] not in ("getent", "modprobe") and not {"--help", "try"} & {*words}:
            self.log.append(f"swap {words[2]}" if words[0] == "sh" else " ".join(words))
            self._obey(words, environment)
        return ""

    def _obey(self, words, environment):
        swaps = self.path("/proc/swaps")
        match words:
            case ("groupadd", *_):
                self.path("/run/group").touch()
            case ("sh", _, "create"):
                area = MAPPING if environment["ENCRYPT"] == "1" else environment["SWAP_FILE"]
                if area not in swaps.read_text():
                    swaps.write_text(f"{swaps.read_text()}{area} file 4 0 0\n")
            case ("sh", _, "start-spare"):
                swaps.write_text(f"{swaps.read_text()}{SPARE} partition 4194304 0 4\n")
            case ("sh", _, "remove-spare"):
                swaps.write_text(swaps.read_text().replace(f"{SPARE} partition 4194304 0 4\n", ""))
            case ("sh", _, "off" | "remove"):
                lines = swaps.read_text().splitlines(keepends=True)
                swaps.write_text("".join(line for line in lines if "k3sprio-swap" not in line))
            case ("systemctl", "restart", "--no-block", _):
                self.runs += 1
                text = self.path(OURS).read_text() if self.path(OURS).exists() else ""
                self.live_config["memorySwap"] = {"swapBehavior": text.split()[-1]} if text else {}
            case ("systemctl", "restart", unit):
                self.active.add(unit)
            case ("systemctl", "stop", unit):
                self.active.discard(unit)

    def items(self, path, query=None):
        self._answer()
        listings = {"nodes": self.nodes, "priorityclasses": self.classes}
        return iter((listings | {"pods": self.pods}).get(path.rpartition("/")[2], []))

    def get(self, path, query=None, timeout_s=None):
        self._answer()
        if path == "/version":
            return {"gitVersion": self.version}
        if path.endswith("/configz"):
            return {"kubeletconfig": self.live_config}
        return NODE | {"spec": {"renewTime": "" if self.is_crashing else str(self.now_s // 10)}}

    def request(self, method, path, body=None, query=None, **_):
        self._answer()
        if query == {"dryRun": "All"}:
            gates = [{"name": names.GATE}] if self.calls_webhook else []
            return {**body, "spec": body["spec"] | {"schedulingGates": gates}}
        self.log.append(f"{method} {path.split('/', 4)[-1]}")
        return json.loads(json.dumps(body))

    def _answer(self):
        if not self.api_is_up:
            raise ApiError(0, "The API server does not answer: connection refused")


@dataclass
class _Service:
    world: World

    def status(self):
        if not self.world.status:
            raise ServiceDownError("The service is not running. Start it: systemctl start k3sprio")
        return self.world.status

    def explain(self, title):
        return next(each for each in self.status()["pods"] if title.endswith(f"/{each['name']}"))


@dataclass(frozen=True)
class _Machine(Machine):
    world: World = None

    @property
    def privileged(self):
        return self.world.is_root

    def disk_space(self, path):
        return 100 * GIB, self.world.free_bytes

    def is_read_only(self, path):
        return any(map(path.is_relative_to, self.world.read_only))

    def run(self, *command, environment=None, **_):
        return self.world.run(command, environment)

    def api(self, kubeconfig):
        return self.world

    def service(self):
        return _Service(self.world)

    def release_restraints(self):
        self.world.log.append("thaw")

    def kill(self, pids):
        self.world.log += [f"kill {pid}" for pid in pids]
        for events in self.root.rglob("cgroup.events"):
            if {*map(int, events.with_name("cgroup.procs").read_text().split())} & {*pids}:
                events.write_text("populated 0")

    def now_s(self):
        return self.world.now_s

    def sleep(self, duration_s):
        self.world.now_s += duration_s
