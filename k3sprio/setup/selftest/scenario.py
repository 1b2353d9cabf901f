"""Two promises tried on this node with two throwaway pods, and the settings behind the others."""

import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from k3sprio.admission.registration import WEBHOOKS
from k3sprio.host.cgroup.tree import Cgroup, cgroup_of, container_cgroups
from k3sprio.host.memory.reclaimer import Reclaimer
from k3sprio.host.memory.swap import pods_limit_bytes
from k3sprio.kube.client import MERGE_PATCH, Api, ApiError
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, human_bytes, parse_cpu_millis
from k3sprio.model.workloads import Json, Role, Workload
from k3sprio.setup import cluster
from k3sprio.setup.doctor import host_checks
from k3sprio.setup.doctor.findings import Level
from k3sprio.setup.install.record import load_record
from k3sprio.setup.install.steps import Say, handling
from k3sprio.setup.k3s.restart import wait_until
from k3sprio.setup.machine import Machine
from k3sprio.setup.selftest.pods import (
    FATAL_PAUSE_S,
    NAMESPACE,
    ON_PRIORITY,
    SHARED_DIR,
    Sizes,
    choose_image,
    choose_sizes,
    namespace_manifest,
    pod_manifest,
)
from k3sprio.setup.swap import storage

PROMISES = (
    "Batch work is not killed, and finishes",
    "Priority work starts at once, and is never swapped",
    "k3sprio failing hurts nobody",
    "The node can be put back",
)
TRIED = PROMISES[:2]  # the others would take killing the service, or uninstalling it
_NAMESPACE_PATH = f"/api/v1/namespaces/{NAMESPACE}"
_WAIT_S = 120
_REACTION_S = 30
_NOBODY = 65534


@dataclass(frozen=True, slots=True)
class Evidence:
    promise: int  # from 1
    kept: bool | None  # None where this node cannot show it
    message: str


@dataclass(frozen=True, slots=True)
class Promise:
    name: str
    kept: bool | None
    evidence: list[Evidence]


def judge(evidence: list[Evidence]) -> list[Promise]:
    promises = []
    for number, name in enumerate(PROMISES, 1):
        own = [each for each in evidence if each.promise == number]
        shown = [each.kept for each in own if each.kept is not None]
        promises.append(Promise(name, all(shown) if shown else None, own))
    return promises


def run_selftest(
    machine: Machine, api: Api, node_name: str, image: str, say: Say
) -> list[Evidence]:
    machine.service().status()  # raises unless it runs
    if cluster.members(api, node_name).peers:
        raise K3sprioError("The cluster has several nodes, and the selftest needs a single one.")
    node_path = f"/api/v1/nodes/{cluster.this_node(api, node_name)}"
    image = image or _await_image(machine, api, node_path, say)
    node = api.get(node_path)
    pods = (parse_pod(pod) for pod in cluster.unfinished_pods(api))
    requested = sum(p.requests.cpu_millis for p in pods if p.node_name and p.namespace != NAMESPACE)
    sizes = choose_sizes(
        parse_cpu_millis(node["status"]["allocatable"]["cpu"]) - requested,
        storage.memory_bytes(machine, "MemAvailable") or 0,
    )
    scenario = _Scenario(machine, api, sizes, image, say)
    with _throwaway_namespace(machine, api, say):
        evidence = list(scenario.run())
    return [*evidence, *_inspect_safety_nets(machine, api), *_inspect_record(machine)]


def _await_image(machine: Machine, api: Api, node_path: str, say: Say) -> str:
    """A node is Ready some time before it lists its images."""

    def obstacle() -> str:
        return "" if api.get(node_path)["status"].get("images") else "no images"

    if obstacle():
        say("wait for the node to list its images")
        wait_until(machine, obstacle, _WAIT_S)
    return choose_image(api.get(node_path))


@contextmanager
def _throwaway_namespace(machine: Machine, api: Api, say: Say) -> Iterator[None]:
    def obstacle() -> str:
        listed = api.items("/api/v1/namespaces", {"fieldSelector": f"metadata.name={NAMESPACE}"})
        return f"The namespace {NAMESPACE} is still there." if list(listed) else ""

    def clear() -> str:
        cluster.delete(api, _NAMESPACE_PATH)
        left = wait_until(machine, obstacle, _WAIT_S)
        shutil.rmtree(machine.locate(SHARED_DIR), ignore_errors=True)
        return left

    if left := clear():  # of a run that was killed
        raise K3sprioError(f"{left} See: kubectl describe namespace {NAMESPACE}")
    try:
        with handling(signal.default_int_handler, signal.SIGTERM, signal.SIGHUP):
            machine.locate(SHARED_DIR).mkdir(0o700)
            os.chown(machine.locate(SHARED_DIR), _NOBODY, _NOBODY)
            api.request("POST", "/api/v1/namespaces", namespace_manifest())
            yield
    finally:
        with handling(signal.SIG_IGN, signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            say("remove both pods")
            if left := clear():
                say(left)


class _Scenario:
    def __init__(self, machine: Machine, api: Api, sizes: Sizes, image: str, say: Say) -> None:
        self._machine, self._api, self._say = machine, api, say
        self._sizes, self._image = sizes, image

    def run(self) -> Iterator[Evidence]:
        sizes = self._sizes
        self._say(f"start a batch pod: {sizes.batch_cpu_millis}m CPU, {sizes.memory_mib}Mi in use")
        batch_s, problem = self._start(Role.BATCH)
        if problem:
            raise K3sprioError(f"The batch pod did not start, so nothing was tested: {problem}")
        batch = self._pod(Role.BATCH)
        group = _cgroup(batch)
        lowered = batch.given_up.cpu_millis > 0
        yield Evidence(1, lowered, f"Its CPU request was {'' if lowered else 'not '}lowered.")

        self._say(f"start a priority pod: {sizes.priority_cpu_millis}m CPU, so both do not fit")
        priority_s, problem = self._start(Role.PRIORITY)
        if problem:
            yield Evidence(2, False, f"It did not start: {problem}")
        else:
            times = f"It started in {priority_s:.0f}s; the batch pod took {batch_s:.0f}s."
            yield Evidence(2, priority_s <= 2 * batch_s + 5, times)
            yield from self._while_priority_runs(group)
        self._say("end the priority pod, and let the batch pod finish")
        self._flag_file(Role.PRIORITY, "finish").touch()
        self._flag_file(Role.BATCH, "finish").touch()
        yield from self._after_priority(batch)

    def _while_priority_runs(self, group: Cgroup) -> Iterator[Evidence]:
        paused = self._wait(lambda: _is_frozen(group))
        outcome = "paused for it." if paused else f"not paused: {self._explanation(Role.PRIORITY)}"
        yield Evidence(2, paused, f"The batch pod was {outcome}")
        yield self._swap_out(group)
        own = _cgroup(self._pod(Role.PRIORITY))
        files = (own.read(f"memory.swap.{name}") for name in ("max", "current"))
        barred = set(files) == {"0"}
        message = "It may use no swap, and used none." if barred else "It can be swapped out."
        yield Evidence(2, barred, message)
        if paused:
            yield self._miss_probes(group)
            yield self._borrow(group)

    def _miss_probes(self, group: Cgroup) -> Evidence:
        self._say(f"keep the batch pod paused for {FATAL_PAUSE_S}s, so that it misses its probes")
        if not self._wait(lambda: not _is_frozen(group), FATAL_PAUSE_S):
            return Evidence(1, True, "It was not restarted for the liveness probes that it missed.")
        if group.pids():
            return Evidence(1, None, "Its pause ended early, so its liveness probe was not tried.")
        return Evidence(1, False, f"It was killed while paused: {_trouble(self._json(Role.BATCH))}")

    def _borrow(self, group: Cgroup) -> Evidence:
        self._say("let the batch pod use what the idle priority pod leaves")
        patch = {"metadata": {"annotations": {ON_PRIORITY: "auto"}}}
        self._api.request("PATCH", _pod_path(Role.BATCH), patch, content_type=MERGE_PATCH)
        if self._wait(lambda: bool(group.pids()) and not _is_frozen(group)):
            return Evidence(1, True, "It ran again beside the priority pod, which was idle.")
        return Evidence(1, None, f"It could not run meanwhile: {self._explanation(Role.BATCH)}")

    def _swap_out(self, group: Cgroup) -> Evidence:
        """Filling the node's RAM to force this would not be safe, so the test pushes instead."""
        if not storage.swap_areas(self._machine) or pods_limit_bytes(self._machine.cgroups) == 0:
            return Evidence(1, None, "Pods have no swap here, so swapping out was not tried.")
        self._say("swap the batch pod out")
        wanted_bytes = self._sizes.memory_mib * MIB

        def swapped_bytes() -> int:
            return group.read_int("memory.swap.current") or 0

        Reclaimer(has_memory_reclaim=group.has("memory.reclaim")).want({group: wanted_bytes})
        moved = self._wait(lambda: swapped_bytes() >= wanted_bytes // 2)
        size_bytes = swapped_bytes()
        return Evidence(1, moved, f"{human_bytes(size_bytes)} of its memory was swapped out.")

    def _after_priority(self, before: Workload) -> Iterator[Evidence]:
        intact, damaged = (self._flag_file(Role.BATCH, word) for word in ("intact", "damaged"))
        self._wait(lambda: intact.exists() or damaged.exists(), _WAIT_S)
        if intact.exists():
            yield Evidence(1, True, "It resumed afterwards, and finished with the right checksum.")
        else:
            why = "its memory had changed" if damaged.exists() else self._explanation(Role.BATCH)
            yield Evidence(1, False, f"It did not finish properly: {why}")
        same = False
        with suppress(ApiError):  # it was deleted
            after = self._pod(Role.BATCH)
            same = _identity(after) == _identity(before) and not after.deleting
        yield Evidence(1, same, f"It is {'' if same else 'not '}the same pod and container.")

    def _start(self, role: Role) -> tuple[float, str]:
        """How long it took until the pod had filled its memory, and what kept it from that."""
        manifest = pod_manifest(role, self._sizes, self._image)

        def create() -> str:  # refused until the new namespace has its service account
            self._api.request("POST", f"{_NAMESPACE_PATH}/pods", manifest)
            return ""

        if problem := wait_until(self._machine, create, _REACTION_S):
            return 0, problem
        began_s, ready = self._machine.now_s(), self._flag_file(role, "ready")
        self._wait(lambda: ready.exists() or bool(self._pod(role).ending), _WAIT_S)
        taken_s = self._machine.now_s() - began_s
        if ready.exists() and self._wait(lambda: self._pod(role).working):
            return taken_s, ""
        return taken_s, f"{_trouble(self._json(role))} {self._explanation(role)}".strip()

    def _wait(self, condition: Callable[[], bool], timeout_s: float = _REACTION_S) -> bool:
        return not wait_until(self._machine, lambda: "" if condition() else "no", timeout_s)

    def _flag_file(self, role: Role, word: str) -> Path:
        return self._machine.locate(SHARED_DIR) / f"{role}.{word}"

    def _json(self, role: Role) -> Json:
        return self._api.get(_pod_path(role))

    def _pod(self, role: Role) -> Workload:
        return parse_pod(self._json(role))

    def _explanation(self, role: Role) -> str:
        try:
            seen = self._machine.service().explain(f"{NAMESPACE}/{role}")
        except K3sprioError as error:
            return str(error)
        return " ".join(f"{each['message']}." for each in (seen, *seen["warnings"]))


def _cgroup(pod: Workload) -> Cgroup:
    if (top := cgroup_of(pod)) and (groups := container_cgroups(pod, top)):
        return groups[pod.containers[0].name]
    raise K3sprioError(f"{pod.title} has no cgroup on this node. Run the selftest on its node.")


def _pod_path(role: Role) -> str:
    return f"{_NAMESPACE_PATH}/pods/{role}"


def _is_frozen(group: Cgroup) -> bool:
    return "frozen 1" in (group.read("cgroup.events") or "")


def _identity(pod: Workload) -> object:
    return pod.uid, [(container.id, container.restarts) for container in pod.containers]


def _trouble(pod: Json) -> str:
    status = pod["status"]
    states = [s for each in status.get("containerStatuses", ()) for s in each["state"].values()]
    unmet = [each for each in status.get("conditions", ()) if each["status"] == "False"]
    told = (each.get("message") or each.get("reason") for each in (*states, *unmet))
    return next((f"{text.rstrip('.')}." for text in told if text), "")


def _inspect_safety_nets(machine: Machine, api: Api) -> Iterator[Evidence]:
    """Killing the service to try them would disturb real work."""
    hooks = api.get(f"{WEBHOOKS}/{names.WEBHOOK_CONFIGURATION}")["webhooks"]
    lenient = all(hook["failurePolicy"] == "Ignore" for hook in hooks)
    can = "can" if lenient else "cannot"
    yield Evidence(3, lenient, f"Pods {can} be created while the webhook is down.")
    unit = machine.systemctl.show(names.UNIT, "ExecStopPost", "WatchdogUSec")
    has_watchdog = unit.get("WatchdogUSec") not in ("0", "infinity")
    guarded = has_watchdog and " release" in unit.get("ExecStopPost", "")
    will = "resumes" if guarded else "does not resume"
    yield Evidence(3, guarded, f"systemd {will} paused pods if the service crashes or hangs.")


def _inspect_record(machine: Machine) -> Iterator[Evidence]:
    if not (record := load_record(machine)):
        yield Evidence(4, None, "`k3sprio install` did not set this node up, so it has no record.")
        return
    findings = host_checks.check_install(machine, record)
    trouble = " ".join(str(finding) for finding in findings if finding.level is Level.FAIL)
    count = len(record.originals)
    yield Evidence(4, not trouble, trouble or f"The install record can restore {count} files.")
