"""A role for each owner that has none, with the evidence for it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from k3sprio.config.settings import Config
from k3sprio.kube import context
from k3sprio.model import names
from k3sprio.model.cron import next_run_at
from k3sprio.model.ledger import resources_of
from k3sprio.model.quantities import cpu_quantity, human_bytes, human_duration, parse_duration_s
from k3sprio.model.suggestions import Suggestion, Suggestions
from k3sprio.model.workloads import NOTHING, PORT, Json, Owner, Phase, Resources, Role, Workload
from k3sprio.policy.context import total
from k3sprio.policy.roles import any_glob, settings_of
from k3sprio.simulate.dumps import Dump, DumpedPod
from k3sprio.simulate.objects import Found

_SHORTEST_PERIOD_S = 600  # a batch pod may wait this long before it gets a turn
_RUNS_TO_AN_END = re.compile(r".*Job|Workflow|TaskRun|SparkApplication")
_OF_K3S = ("helmcharts.helm.cattle.io/", "upgrade.cattle.io/", "svccontroller.k3s.cattle.io/")
_HOOKS = ("helm.sh/hook", "argocd.argoproj.io/hook")
_NOT_FOR_USERS = re.compile(r"metrics|webhook|health|prometheus")
_PREEMPTOR = re.compile(r"Preempted by pod (\S+)")


@dataclass(frozen=True)
class _Service:
    name: str
    selector: Mapping[str, str]
    exposure: str  # how it is reached from outside the cluster, if it is
    is_for_users: bool


@dataclass(frozen=True)
class _Candidate:
    owner: Owner
    pod: Workload  # the newest of those that are most like a server
    spec: Json  # of that pod
    manifest: Json  # of the owner, if it is there
    services: Sequence[_Service]
    used: Resources | None
    times_preempted: int
    times_preempting: int
    has_own_labels: bool  # no other pod has them all


def suggest_roles(
    dump: Dump, config: Config, used: Mapping[str, Resources], now_at: float
) -> Suggestions:
    """`used` is by namespace/name, and adds to the PodMetrics in the dump."""
    candidates = list(_candidates(dump, {**dict(_pod_metrics(dump)), **used}))
    unlabelled = [c for c in candidates if settings_of(c.pod, config).source == "default"]
    least = max([0, *(f.read(_default_value) for f in _of_kind(dump, "PriorityClass"))])
    # A class says that a Job is urgent only if no other work outranks it, or it outranks a Job.
    jobs = [each.pod.priority for each in unlabelled if not each.pod.endless]
    top = max((each.pod.priority for each in unlabelled), default=0)
    answer = Suggestions(suggestions=[], left_out=[])
    for each in candidates:
        settings, value = settings_of(each.pod, config), each.pod.priority
        if settings.source != "default" or _is_of_k3s(each.pod):
            why = f"its role comes from {settings.source}"
            why = "it is a system workload" if settings.system or _is_of_k3s(each.pod) else why
            answer["left_out"].append(_suggestion(each, settings.role, why, changes=False))
            continue
        is_high = value > least and (each.pod.endless or value == top or value > min(jobs))
        role, why = _role(each, now_at, is_high=is_high)
        if role is Role.PRIORITY and not any_glob(config.priority.namespaces, each.pod.namespace):
            role, why = Role.NORMAL, f"{why}, but priority.namespaces leaves its namespace out"
        answer["suggestions"].append(_suggestion(each, role, why, changes=role is not Role.NORMAL))
    answer["suggestions"].sort(key=lambda each: list(Role).index(Role(each["role"])))
    return answer


def _role(each: _Candidate, now_at: float, *, is_high: bool) -> tuple[Role, str]:
    pod, is_low = each.pod, each.pod.priority < 0 or each.times_preempted > 0
    if is_high:
        return Role.PRIORITY, "its PriorityClass puts it ahead of other work"
    if pod.top_owner and pod.top_owner.kind == "DaemonSet":
        return Role.NORMAL, "a DaemonSet usually serves the node, and a pause would stop that"
    if each.services or any(name.startswith(PORT) for name in pod.exclusive):
        return _role_of_server(each, is_low=is_low)
    if _listens(each.spec) and not pod.gang:
        return Role.NORMAL, "it has a port or a readiness probe, so something may be calling it"
    if each.spec.get("hostPID") or any(map(_is_privileged, each.spec["containers"])):
        return Role.NORMAL, "it works on the host itself, where a pause could hold a lock"
    if pod.endless:
        if is_low:
            return Role.BATCH, "nothing calls it, and it already gives way to other work"
        return Role.NORMAL, "it never ends and nothing calls it; make it batch if it can wait"
    if pod.owners and not _RUNS_TO_AN_END.fullmatch(pod.owners[0].kind):
        return Role.NORMAL, f"it is not known what a pause would do to its {pod.owners[0].kind}"
    if any(key in (each.manifest.get("metadata", {}).get("annotations") or ()) for key in _HOOKS):
        return Role.NORMAL, "it is a hook, and a rollout waits for it"
    if (period_s := _period_s(each.manifest, now_at)) and period_s < _SHORTEST_PERIOD_S:
        return Role.NORMAL, f"it runs every {human_duration(period_s)}, and could miss runs"
    return Role.BATCH, "it runs to an end, and nothing calls it"


def _role_of_server(each: _Candidate, *, is_low: bool) -> tuple[Role, str]:
    """Never batch, since a pause would cut off its clients."""
    if is_low or not each.pod.endless:
        return Role.NORMAL, "it has clients, which a pause would cut off"
    if not each.services or any(service.exposure for service in each.services):
        return Role.PRIORITY, "it answers clients outside the cluster"
    if not any(service.is_for_users for service in each.services):
        return Role.NORMAL, "its Service is only for metrics, health checks or a webhook"
    if each.pod.ledger == NOTHING:
        return Role.NORMAL, "it is a server; if its latency matters, give it requests and priority"
    return Role.PRIORITY, "it is a server, and its clients wait whenever it does"


def _suggestion(each: _Candidate, role: Role, why: str, *, changes: bool) -> Suggestion:
    owner, namespace = each.owner, each.pod.namespace
    group = owner.group_kind[0]
    kind = owner.kind.lower() + (f".{group}" if group not in ("", "apps", "batch") else "")
    words = ["kubectl", "label", "-n", namespace, f"{kind}/{owner.name}"]
    words.append(f"{names.ROLE_LABEL}={role}")
    metadata = each.manifest.get("metadata", {})
    labels = metadata.get("labels") or ()
    words += ["--overwrite"] * (names.ROLE_LABEL in labels)  # its value is mistyped
    is_prefix = "generateName" in metadata and not metadata.get("name")  # it has no name yet
    match: Json = {"owner": str(owner) + "*" * is_prefix}
    match = match if each.pod.owners else {"labels": dict(each.pod.labels)}
    rule = {"match": {"namespace": namespace, **match}, "role": role.value}
    return {
        "kind": owner.kind,
        "namespace": namespace,
        "name": owner.name,
        "role": role.value,
        "why": why,
        "evidence": list(_evidence(each)),
        "command": shlex.join(words) if changes and not is_prefix else None,
        "rule": rule if changes and (each.pod.owners or each.has_own_labels) else None,
    }


def _evidence(each: _Candidate) -> Iterator[str]:
    pod = each.pod
    if schedule := (each.manifest.get("spec") or {}).get("schedule"):
        yield f"schedule {schedule}"
    if pod.priority_class:
        yield f"PriorityClass {pod.priority_class} ({pod.priority})"
    for service in each.services:
        yield f"Service {service.name}" + (f" ({service.exposure})" if service.exposure else "")
    if pod.exclusive:
        yield f"holds {', '.join(sorted(pod.exclusive))}"
    requests = f"requests {_amounts(pod.ledger)}" if pod.ledger != NOTHING else "no requests"
    yield requests + (f", uses {_amounts(each.used)}" if each.used else "")
    for count, what in ((each.times_preempted, "was"), (each.times_preempting, "has")):
        if count:
            others = " another pod" * (what == "has")
            yield f"{what} preempted{others} {'once' if count == 1 else f'{count} times'}"


def _amounts(amounts: Resources) -> str:
    return f"{cpu_quantity(amounts.cpu_millis)} CPU and {human_bytes(amounts.memory_bytes)}"


def _candidates(dump: Dump, used: Mapping[str, Resources]) -> Iterator[_Candidate]:
    groups: dict[tuple[str, str, str], list[DumpedPod]] = {}
    for each in sorted(dump.pods, key=lambda each: each.workload.created_at):
        owner = _owner(each.workload)
        groups.setdefault((each.workload.namespace, owner.name, owner.kind), []).append(each)
    manifests = {(f.namespace, f.name, f.group_kind[1]): f for f in dump.objects}
    victims, preemptors = _preemptions(dump, groups)
    services = list(_services(dump))
    for key, pods in sorted(groups.items()):
        alive = [each for each in pods if each.workload.phase is not Phase.FINISHED]
        newest = max(reversed(alive or pods), key=_likeness_to_a_server)
        pod, manifest = newest.workload, manifests.get(key)
        alike = (p for p in dump.pods if pod.labels.items() <= p.workload.labels.items())
        if not alive and key[2] in ("Job", "Pod") and key not in victims:
            continue  # it will not run again
        uses = [used[each.workload.title] for each in alive if each.workload.title in used]
        yield _Candidate(
            _owner(pod),
            pod,
            newest.found.item["spec"],
            manifest.item if manifest else {},
            [s for n, s in services if n == key[0] and s.selector.items() <= pod.labels.items()],
            max(uses, key=lambda use: use.memory_bytes, default=None),
            victims[key],
            sum(preemptors[each.workload.uid] for each in pods),
            bool(pod.labels and not pod.owners and sum(1 for _ in alike) == 1),
        )


def _likeness_to_a_server(pod: DumpedPod) -> tuple[bool, bool, bool]:
    """A label on an owner reaches all of its pods."""
    spec, workload = pod.found.item["spec"], pod.workload
    return workload.behind_service, _listens(spec), workload.endless


def _listens(spec: Json) -> bool:
    return any(each.get("ports") or each.get("readinessProbe") for each in spec["containers"])


def _owner(pod: Workload) -> Owner:
    return pod.top_owner if pod.top_owner and not pod.static else Owner("Pod", pod.name)


def _preemptions(
    dump: Dump, keys: Iterable[tuple[str, str, str]]
) -> tuple[Counter[tuple[str, str, str]], Counter[str]]:
    """By the victim's owner, and by the preemptor's UID. A victim is gone, but for its name."""
    victims, preemptors = Counter[tuple[str, str, str]](), Counter[str]()
    for found in _of_kind(dump, "Event"):
        if found.item.get("reason") == "Preempted":
            name = found.read(lambda event: f"{event['involvedObject']['name']}-")
            owners = (k for k in keys if k[0] == found.namespace and name.startswith(f"{k[1]}-"))
            victims.update(sorted(owners, key=lambda key: len(key[1]))[-1:])
            preemptors.update(_PREEMPTOR.findall(str(found.item.get("message"))))
    return victims, preemptors


def _services(dump: Dump) -> Iterator[tuple[str, _Service]]:
    routed = {
        (found.namespace or "default", name)
        for found in dump.objects
        if found.group_kind[1] in ("Ingress", "IngressRoute", "HTTPRoute")
        for name in _backends(found.item.get("spec"))
    }

    def read(item: Json) -> tuple[str, _Service] | None:
        if not (selection := context.read_service(item)):
            return None
        spec, name = item["spec"], str(item["metadata"].get("name"))
        exposure = str(spec["type"]) if spec.get("type") in ("LoadBalancer", "NodePort") else ""
        exposure = exposure or "behind an ingress" * ((selection[0], name) in routed)
        ports = [f"{name} {port.get('name')}" for port in spec.get("ports") or [{}]]
        is_for_users = not all(map(_NOT_FOR_USERS.search, ports))
        return selection[0], _Service(name, selection[1], exposure, is_for_users)

    yield from filter(None, (found.read(read) for found in _of_kind(dump, "Service")))


def _backends(value: object, key: str = "") -> Iterator[str]:
    """The Services that a route names, in any of the three common kinds of route."""
    if isinstance(value, list):
        for each in value:
            yield from _backends(each, key)
    elif isinstance(value, dict):
        if key in ("service", "services", "backendRefs"):
            yield str(value.get("name"))
        for inner_key, each in value.items():
            yield from _backends(each, inner_key)


def _pod_metrics(dump: Dump) -> Iterator[tuple[str, Resources]]:
    for found in _of_kind(dump, "PodMetrics.metrics.k8s.io"):
        used = found.read(lambda pod: total(resources_of(c["usage"]) for c in pod["containers"]))
        yield names.title_of(found.namespace, found.name), used


def _of_kind(dump: Dump, kind: str) -> list[Found]:
    return [found for found in dump.objects if found.kind == kind]


def _default_value(priority_class: Json) -> int:
    return int(priority_class.get("value") or 0) if priority_class.get("globalDefault") else 0


def _is_of_k3s(pod: Workload) -> bool:
    """Its Helm and upgrade Jobs run in any namespace."""
    return any(key.startswith(_OF_K3S) for key in pod.labels)


def _is_privileged(container: Json) -> bool:
    security = container.get("securityContext")
    return isinstance(security, dict) and security.get("privileged") is True


def _period_s(manifest: Json, now_at: float) -> float | None:
    """The time between a CronJob's next two runs."""
    spec = manifest.get("spec") or {}
    schedule, zone = str(spec.get("schedule") or ""), str(spec.get("timeZone") or "")
    if schedule.startswith("@every "):
        with suppress(ValueError):
            return parse_duration_s(schedule.removeprefix("@every "))
    first_at = next_run_at(schedule, zone, now_at)
    second_at = first_at and next_run_at(schedule, zone, first_at)
    return second_at - first_at if first_at and second_at else None
