"""What autoscalers and the API server's admission would make of a manifest."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from k3sprio.admission.pins import NamespaceConstraints, in_scope, limits_of
from k3sprio.model import names
from k3sprio.model.errors import quoted
from k3sprio.model.ledger import container_blocks, counts_of, resources_of
from k3sprio.model.workloads import PODS, Json, Phase, Resource, Workload
from k3sprio.policy.pool import amount_text
from k3sprio.simulate.objects import Found

HPA, KEDA = "HorizontalPodAutoscaler", "ScaledObject.keda.sh"
RUNTIME_CLASS = "RuntimeClass.node.k8s.io"
_ByKind = Mapping[str, Sequence[Found]]


class _Class(NamedTuple):
    value: int
    preemption_policy: str | None = None
    is_default: bool = False


_KNOWN_CLASSES = {
    names.PRIORITY_CLASS: _Class(names.PRIORITY_CLASS_VALUE, "Never"),
    names.BATCH_CLASS: _Class(0, "Never"),
    "system-cluster-critical": _Class(2_000_000_000),
    "system-node-critical": _Class(2_000_001_000),
}


class Autoscalers:
    def __init__(self, by_kind: _ByKind) -> None:
        self._ranges = {
            (found.namespace, *found.read(_target)): (found, *found.read(_replica_range))
            for kind in (KEDA, HPA)
            for found in by_kind[kind]
        }

    def scaled(self, owner: Found, notices: list[str]) -> Found:
        if not (scaling := self._ranges.get((owner.namespace, owner.kind, owner.name))):
            return owner
        scaler, least, most = scaling
        written = owner.read(lambda item: _integer(item["spec"].get("replicas"), 1))
        if written == 0 and scaler.kind == HPA:  # that turns it off
            return owner
        replicas = min(max(written, least), most)
        notices.append(
            f"{owner} is planned with replicas: {replicas}. {scaler} keeps it between {least} and "
            f"{most}. To plan another number, set replicas."
        )
        spec = owner.item["spec"] | {"replicas": replicas}
        return replace(owner, item=owner.item | {"spec": spec})


def _target(scaler: Json) -> tuple[str, str]:
    target = scaler["spec"]["scaleTargetRef"]
    return str(target.get("kind") or "Deployment"), str(target["name"])


def _replica_range(scaler: Json) -> tuple[int, int]:
    spec = scaler["spec"]
    if scaler["kind"] == KEDA:
        return _integer(spec.get("minReplicaCount"), 0), _integer(spec.get("maxReplicaCount"), 100)
    least = _integer(spec.get("minReplicas"), 1)
    return least, _integer(spec.get("maxReplicas"), least)


def _integer(value: int | str | None, default: int) -> int:
    return default if value is None else int(value)


class Defaults:
    """What the API server fills in before any webhook sees a pod."""

    def __init__(self, by_kind: _ByKind) -> None:
        self._classes = {
            **dict(filter(None, (found.read(_class_in_use) for found in by_kind["Pod"]))),
            **_KNOWN_CLASSES,
            **{found.name: found.read(_read_class) for found in by_kind["PriorityClass"]},
        }
        defaults = ((c.value, name) for name, c in self._classes.items() if c.is_default)
        self._default_class = min(defaults, default=(0, ""))[1]
        self._overheads = {found.name: found.read(_overhead) for found in by_kind[RUNTIME_CLASS]}
        self._unknown_classes: set[str] = set()

    def filled_in(self, pod: Found, around: NamespaceConstraints) -> Json:
        def fill_in(item: Json) -> Json:
            spec = {**item["spec"]}
            if not pod.deployed:
                spec["priorityClassName"] = spec.get("priorityClassName") or self._default_class
                runtime = str(spec.get("runtimeClassName"))
                spec["overhead"] = spec.get("overhead") or self._overheads.get(runtime)
                for group in ("initContainers", "containers"):
                    if spec.get(group):
                        spec[group] = [_with_default_sizes(each, around) for each in spec[group]]
            if spec.get("priority") is None and (name := str(spec.get("priorityClassName") or "")):
                if name not in self._classes:
                    self._unknown_classes.add(name)
                value, policy, _ = self._classes.get(name, _Class(0))
                spec |= {
                    "priority": value,
                    "preemptionPolicy": policy or spec.get("preemptionPolicy"),
                }
            return item | {"spec": spec}

        return pod.read(fill_in)

    def notices(self) -> Iterator[str]:
        for name in sorted(self._unknown_classes):
            yield (
                f"PriorityClass {quoted(name)} is not in the files, so its value is taken as 0. "
                "If it is not in the cluster either, the API server refuses the pods that name it."
            )


def _read_class(item: Json) -> _Class:
    is_default = item.get("globalDefault") is True
    return _Class(int(item.get("value") or 0), item.get("preemptionPolicy"), is_default)


def _class_in_use(pod: Json) -> tuple[str, _Class] | None:
    """A deployed pod shows its class's value, for files that hold no PriorityClass."""
    spec = pod["spec"]
    if not spec.get("priorityClassName") or spec.get("priority") is None:
        return None
    return str(spec["priorityClassName"]), _Class(
        int(spec["priority"]), spec.get("preemptionPolicy")
    )


def _overhead(runtime_class: Json) -> Json:
    return dict((runtime_class.get("overhead") or {}).get("podFixed") or {})


def _with_default_sizes(container: Json, around: NamespaceConstraints) -> Json:
    """A LimitRange's `max` is its default limit, and that its default request, unless it says."""
    for _, limit in limits_of(around, "Container"):
        written = container.get("resources") or {}
        own_limits = written.get("limits") or {}
        limits = {**(limit.get("max") or {}), **(limit.get("default") or {})}
        requests = {**(limit.get("min") or {}), **limits, **(limit.get("defaultRequest") or {})}
        requests = {**requests, **own_limits, **(written.get("requests") or {})}
        sizes = {"limits": {**limits, **own_limits}, "requests": requests}
        container = {**container, "resources": {**written, **sizes}}
    return container


def limit_range_refusal(pod: Found, around: NamespaceConstraints) -> str:
    def refusals(item: Json) -> Iterator[str]:
        for name, limit in limits_of(around, "Container"):
            least, most = resources_of(limit.get("min")), resources_of(limit.get("max"))
            for block in container_blocks(item["spec"]):
                for each in Resource:
                    text, asked, cap = (
                        partial(amount_text, each),
                        block.requests[each],
                        block.limits[each],
                    )
                    said = f"under LimitRange {name}, {block.name}"
                    if asked < least[each]:
                        yield f"{said} must request {text(least[each])} or more"
                    if max(asked, cap) > most[each] > 0:
                        yield f"{said} may have at most {text(most[each])}"
                    if asked > cap > 0:
                        yield f"{said} requests {text(asked)} and gets a limit of {text(cap)}"

    return pod.read(lambda item: next(refusals(item), ""))


class Quotas:
    """A pod holds its share until it ends, whether it runs, waits or is paused."""

    def __init__(self) -> None:
        self._used: dict[int, Counter[str]] = defaultdict(Counter)  # by the ID of the quota
        self._holders: dict[int, list[str]] = defaultdict(list)

    def charge(self, found: Found, pod: Workload, around: NamespaceConstraints) -> None:
        for quota in () if pod.phase is Phase.FINISHED else _covering(found, pod, around):
            self._used[id(quota)].update(_usage(pod))
            self._holders[id(quota)].append(pod.title)

    def refusal(self, found: Found, pod: Workload, around: NamespaceConstraints) -> str:
        quotas = _covering(found, pod, around)
        refusals = (why for quota in quotas for why in self._refusals(quota, found.item, pod))
        return found.read(lambda _: next(refusals, ""))

    def _refusals(self, quota: Json, item: Json, pod: Workload) -> Iterator[str]:
        usage, name = _usage(pod), f"ResourceQuota {quota['metadata']['name']}"
        for key, allowed in (quota["spec"].get("hard") or {}).items():
            resource = key.rpartition(".")[2]
            if key in usage and resource in list(Resource):
                most = resources_of({resource: allowed})[Resource(resource)]
                for block in container_blocks(item["spec"]):
                    given = block.written.get("limits") if "limits." in key else block.amounts
                    if resource not in (given or {}) and not item["spec"].get("resources"):
                        yield f"{name} needs {block.name} to set {key}"
            else:
                most = counts_of({"count": allowed})["count"]
            if usage.get(key) and self._used[id(quota)][key] + usage[key] > most:
                holders = names.some_of(self._holders[id(quota)])
                held = f", and too much of that is held by {holders}, paused or not"
                yield f"{name} allows {key}: {allowed}{held if usage[key] <= most else ''}"


def _covering(found: Found, pod: Workload, around: NamespaceConstraints) -> list[Json]:
    other_class = "NotBestEffort" if pod.qos_class == "BestEffort" else "BestEffort"
    ruled_out = {other_class, "CrossNamespacePodAffinity", "VolumeAttributesClass"}
    return found.read(
        lambda item: [q for q in around.quotas if in_scope(q, item["spec"], ruled_out)]
    )


def _usage(pod: Workload) -> dict[str, int]:
    """By each key that a quota may have for it."""
    requests = {**{each.value: pod.requests[each] for each in Resource}, **pod.counts}
    return {
        **dict.fromkeys((PODS, "count/pods"), 1),
        **requests,
        **{f"requests.{name}": amount for name, amount in requests.items()},
        **{f"limits.{each}": pod.limits[each] for each in Resource},
    }
