"""Handles on namespaces and pods that exist in the lab."""

import json
import re
import secrets

from . import api, guest, pods, programs
from .waiting import wait_for

START_S = 120
CONTROLLERS = {
    "batch/v1": ("cronjobs", "jobs"),
    "apps/v1": ("deployments", "replicasets", "daemonsets", "statefulsets"),
}


class Namespace:
    def __init__(self, name):
        self.name = name
        self.path = f"/api/v1/namespaces/{name}"

    @classmethod
    def fresh(cls, labels=None):
        name = f"test-{secrets.token_hex(3)}"
        metadata = {"name": name, "labels": labels or {}}
        api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        return cls(name).with_account()

    def with_account(self):
        """Pods are refused until the account exists, so do not wait for its controller."""
        account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
        api.ensure(account, self.name)
        return self

    def create(self, manifest):
        """Create any object, and return it as the API server stored it."""
        return api.create(manifest, self.name)

    def dry_run(self, manifest):
        """What `create` would store."""
        return api.create(manifest, self.name, "?dryRun=All")

    def submit(self, manifest):
        """Create a pod, or a Job or Deployment of one pod, and return that pod."""
        name = self.create(manifest)["metadata"]["name"]
        if manifest["kind"] == "Pod":
            return Pod(self, name)

        def offspring():
            return [pod for pod in self.pods() if pod.name.startswith(f"{name}-")]

        return wait_for(offspring, 60, f"a pod of {name}")[0]

    def start(self, manifest):
        """Submit a pod and wait until it runs."""
        return self.submit(manifest).wait_running()

    def pods(self):
        items = api.get(f"{self.path}/pods")["items"]
        return [Pod(self, item["metadata"]["name"]) for item in items]

    def end_pods(self):
        """Delete the pods, and whatever would make more."""
        for version, plurals in CONTROLLERS.items():
            for plural in plurals:
                path = f"/apis/{version}/namespaces/{self.name}/{plural}"
                api.delete(f"{path}?propagationPolicy=Background")
        api.delete(f"{self.path}/pods?gracePeriodSeconds=1")

    def empty(self):
        """End the pods and wait until the kubelet has done so."""

        def is_empty():
            self.end_pods()
            return not self.pods()

        wait_for(is_empty, START_S, f"the pods of {self.name} to go", poll_s=0.5)

    def delete(self):
        self.empty()
        api.delete(self.path)


class Pod:
    def __init__(self, namespace, name):
        self.name = name
        self.namespace = namespace.name
        self.key = f"{namespace.name}/{name}"
        self.path = f"{namespace.path}/pods/{name}"
        self._cgroups_by_id, self._leaves_by_cgroup = {}, {}

    def __repr__(self):
        return self.key

    def get(self):
        """The pod as the API server has it, or None once it is gone."""
        return api.get(self.path)

    def _existing(self):
        pod = self.get()
        assert pod, f"{self} is gone"
        return pod

    def phase(self):
        return self._existing()["status"]["phase"]

    def is_gated(self):
        return bool(self._existing()["spec"].get("schedulingGates"))

    def is_ready(self):
        conditions = self._existing()["status"].get("conditions", [])
        return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)

    def containers(self):
        """The status of each container, init containers included, by name."""
        status = self._existing()["status"]
        both = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return {container["name"]: container for container in both}

    def identity(self):
        """What stays the same for as long as nothing in the pod is killed."""
        runs = {n: (c.get("containerID"), c["restartCount"]) for n, c in self.containers().items()}
        return self._existing()["metadata"]["uid"], runs

    def restarts(self):
        return sum(container["restartCount"] for container in self.containers().values())

    def events(self):
        selector = f"fieldSelector=involvedObject.name={self.name}"
        return api.get(f"/api/v1/namespaces/{self.namespace}/events?{selector}")["items"]

    def logs(self, container="main"):
        return api.request("GET", f"{self.path}/log?container={container}")

    def timed_logs(self):
        """Each line begins with the time at which it was printed."""
        return api.request("GET", f"{self.path}/log?container=main&timestamps=true")

    def delete(self):
        api.delete(self.path)

    def wait_running(self, timeout_s=START_S):
        wait_for(lambda: self.phase() == "Running", timeout_s, f"{self} to run", poll_s=0.1)
        return self

    def wait_ready(self, timeout_s=START_S):
        wait_for(self.is_ready, timeout_s, f"{self} to be ready")
        return self

    def wait_gone(self, timeout_s=START_S):
        wait_for(lambda: self.get() is None, timeout_s, f"{self} to go")

    def cgroup_path(self, container="main"):
        """A container's cgroup on the box, under either driver."""
        identifier = self.containers()[container]["containerID"].partition("://")[2]
        if identifier not in self._cgroups_by_id:
            search = f"find /sys/fs/cgroup/kubepods* -type d -name '*{identifier}*'"
            if not (path := guest.attempt(search).stdout.strip()):
                raise FileNotFoundError(f"{container} of {self} has no cgroup")
            self._cgroups_by_id[identifier] = path
        return self._cgroups_by_id[identifier]

    def leaf_cgroup_path(self, container="main"):
        """Where its processes are, which under crun is a child of the container's cgroup."""
        path = self.cgroup_path(container)
        if path not in self._leaves_by_cgroup:
            self._leaves_by_cgroup[path] = guest.run(f"find {path} -type d").splitlines()[-1]
        return self._leaves_by_cgroup[path]

    def cgroup(self, file, container="main"):
        """A file of a container's cgroup. `../FILE` is the pod's."""
        return guest.run(f'echo "$(<{self.cgroup_path(container)}/{file})"')

    def is_frozen(self, container="main"):
        return "frozen 1" in guest.run(f"cat {self.leaf_cgroup_path(container)}/cgroup.events")

    def pid(self):
        return int(guest.run(f"head -n1 {self.leaf_cgroup_path()}/cgroup.procs"))

    def cpu_cap(self, container="main"):
        """The tighter of the container's and the pod's `cpu.max` in CPUs, or None."""
        path = self.cgroup_path(container)
        limits = map(str.split, guest.run(f"cat {path}/cpu.max {path}/../cpu.max").splitlines())
        caps = [int(quota) / int(period) for quota, period in limits if quota != "max"]
        return min(caps, default=None)

    def swap_mib(self, container="main"):
        return int(self.cgroup("memory.swap.current", container)) / 2**20

    def memory_mib(self, container="main"):
        return int(self.cgroup("memory.current", container)) / 2**20

    def cpu_seconds(self, container="main"):
        return int(self.cgroup("cpu.stat", container).split()[1]) / 1e6

    def ask(self, path="/", port=pods.PORT, timeout_s=5):
        """Call the worker over HTTP, and return its progress."""
        if not (address := self._existing()["status"].get("podIP")):
            raise ConnectionError(f"{self} has no address")
        return json.loads(api.fetch(address, port, path, timeout_s))

    def wait_loaded(self, timeout_s=START_S):
        """Wait until the worker has filled its memory."""
        self.wait_running(timeout_s)
        wait_for(lambda: self.ask()["load_us"] >= 0, timeout_s, f"{self} to load", poll_s=0.5)
        return self

    def finish(self, timeout_s=START_S):
        """Ask the worker to end, and check its result."""
        wait_for(lambda: self.ask("/finish", timeout_s=30), timeout_s, f"{self} to answer")
        self.wait_done(timeout_s)

    def wait_done(self, timeout_s=START_S):
        """Wait until the worker has ended, and check that its memory held what it should."""
        wait_for(lambda: self.phase() in ("Succeeded", "Failed"), timeout_s, f"{self} to end")
        assert self.phase() == "Succeeded", self.containers()
        steps, checksum = map(int, re.search(r"done (\d+) (\d+)", self.logs()).groups())
        mib = int(self._existing()["spec"]["containers"][0]["command"][1].removeprefix("-m"))
        assert checksum == pods.checksum(mib, steps), f"{self} computed a wrong checksum"


class ProgramJob:
    """One of the real programs, submitted as a batch Job or else as the given manifest."""

    def __init__(self, namespace, program, manifest=None):
        self.program = program
        self.pod = namespace.submit(manifest or pods.job(program.pod()))

    def _has_ended(self):
        return self.pod.phase() in ("Succeeded", "Failed")

    def wait_working(self, timeout_s=2 * START_S):
        """Wait until it has filled its memory and passed any startup probe."""

        def is_working():
            assert not self._has_ended(), (self.pod.containers(), self.pod.logs())
            return self.pod.is_ready() and "working" in self.pod.logs()

        wait_for(is_working, timeout_s, f"{self.pod} to be at work", poll_s=2)
        return self

    def swap_mib(self):
        """Of the whole pod. What is in zswap counts too."""
        return int(self.pod.cgroup("../memory.swap.current")) / 2**20

    def ask_to_finish(self):
        volumes = f"/var/lib/kubelet/pods/{self.pod.identity()[0]}/volumes"
        guest.run(f"touch {volumes}/kubernetes.io~empty-dir/tmp/finish")

    def wait_result(self, timeout_s=2 * START_S):
        wait_for(self._has_ended, timeout_s, f"{self.pod} to end", poll_s=1)
        assert self.pod.phase() == "Succeeded", (self.pod.containers(), self.pod.logs())
        return programs.result_in(self.pod.logs())
