"""Saved `kubectl get` output and manifests, read into what `plan` works on."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from k3sprio.cluster import context
from k3sprio.cluster.context import NodeFacts
from k3sprio.cluster.pods import parse_pod
from k3sprio.files.documents import Document, Place
from k3sprio.model import names
from k3sprio.model.errors import Fault, InputError, quoted
from k3sprio.model.ledger import resources_of
from k3sprio.model.workloads import Json, Phase, Workload
from k3sprio.policy.pins import Surroundings

MOST_PODS = 5000
_TEMPLATED = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "CronJob")
_CLASS_VALUES = {
    names.PRIORITY_CLASS: names.PRIORITY_CLASS_VALUE,
    "system-cluster-critical": 2_000_000_000,
    "system-node-critical": 2_000_001_000,
}
_CANNOT_START = ("ErrImage", "ImagePull", "InvalidImageName", "CrashLoop", "CreateContainer")

_Read = TypeVar("_Read")


@dataclass(frozen=True, slots=True)
class Found:
    """One object, and where it was written."""

    item: Json
    document: Document
    place: Place

    @property
    def namespace(self) -> str:
        return str(self.item["metadata"].get("namespace") or "default")

    def read(self, reader: Callable[[Json], _Read]) -> _Read:
        try:
            return reader(self.item)
        except KeyError as error:
            problem = f"{error.args[0]!r} is missing"
        except ValueError as error:
            problem = str(error)
        except (TypeError, AttributeError, IndexError, OverflowError):
            problem = "a value has the wrong shape"
        what = f"{self.item['kind']} {quoted(self.item['metadata'].get('name', ''))}: {problem}"
        raise InputError(
            self.document.fault(self.place, what, "Check it with kubectl apply --dry-run.")
        )


@dataclass(frozen=True, slots=True)
class DumpedPod:
    found: Found
    workload: Workload
    deployed: bool
    stuck: bool  # on an image, a missing Secret or a crash loop


@dataclass(slots=True)
class Dump:
    nodes: list[NodeFacts] = field(default_factory=list)
    swap_bytes: dict[str, int] = field(default_factory=dict)  # by node, where the kubelet says
    pods: list[DumpedPod] = field(default_factory=list)
    surroundings: dict[str, Surroundings] = field(default_factory=dict)  # by namespace


def read_dump(documents: Sequence[Document]) -> Dump:
    latest: dict[object, Found] = {}
    for document in documents:
        for found in _objects(document, document.data, ()):
            metadata = found.item["metadata"]
            key = found.item["kind"], found.namespace, str(metadata.get("name") or id(found.item))
            if key not in latest or not latest[key].item.get("status"):  # what is deployed wins
                latest[key] = found
    by_kind: dict[str, list[Found]] = defaultdict(list)
    for found in latest.values():
        by_kind[found.item["kind"]].append(found)

    def read_all(kind: str, reader: Callable[[Json], _Read]) -> list[_Read]:
        return [found.read(reader) for found in by_kind[kind]]

    dump = Dump(read_all("Node", context.read_node), dict(read_all("Node", _node_swap)))
    around = context.Context(
        read_all("Namespace", context.read_namespace),
        read_all("Service", context.read_service),
        read_all("Job", context.read_job),
    )
    classes = _CLASS_VALUES | dict(read_all("PriorityClass", _class_value))
    pods = [(found, found.read(parse_pod)) for found in by_kind["Pod"]]
    owners = {(pod.namespace, owner.kind, owner.name) for _, pod in pods for owner in pod.owners}
    for (kind, namespace, name), found in (
        (k, f) for k, f in latest.items() if isinstance(k, tuple)
    ):
        if (
            kind in _TEMPLATED
            and not found.item.get("status")
            and (namespace, kind, name) not in owners
        ):
            made = (replace(found, item=pod) for pod in found.read(_template_pods))
            pods += [(each, each.read(parse_pod)) for each in made]
        if len(pods) > MOST_PODS:
            raise _too_many(found.document.file)

    for found, pod in pods:
        status = found.item.get("status") or {}
        if "priority" not in found.item["spec"]:
            pod = replace(pod, priority=classes.get(pod.priority_class, 0))
        stuck = found.read(_stuck) and pod.phase is not Phase.FINISHED
        dump.pods.append(DumpedPod(found, around.complete(pod), bool(status), stuck))
    for namespace in {pod.namespace for _, pod in pods}:
        kinds = ("ResourceQuota", "LimitRange", "HorizontalPodAutoscaler")
        near = ([f.item for f in by_kind[kind] if f.namespace == namespace] for kind in kinds)
        dump.surroundings[namespace] = Surroundings(*near)
    return dump


def _objects(document: Document, data: object, place: Place, kind: str = "") -> Iterator[Found]:
    if isinstance(data, list):
        for index, item in enumerate(data):
            yield from _objects(document, item, (*place, index), kind)
    elif isinstance(data, dict) and "items" in data:  # the API's own lists name the kind once
        kind = str(data.get("kind", "")).removesuffix("List")
        yield from _objects(document, data["items"] or [], (*place, "items"), kind)
    elif (
        isinstance(data, dict) and isinstance(data.get("metadata"), dict) and data.get("kind", kind)
    ):
        yield Found({**data, "kind": str(data.get("kind", kind))}, document, place)
    else:
        fix = "Give plan the output of kubectl get nodes,pods -A -o yaml, or a manifest."
        raise InputError(document.fault(place, "this is not a Kubernetes object", fix))


def _too_many(file: str) -> InputError:
    return InputError(Fault(file, f"makes more than the limit of {MOST_PODS} pods", "Plan fewer."))


def _node_swap(node: Json) -> tuple[str, int]:
    swap = ((node.get("status") or {}).get("nodeInfo") or {}).get("swap") or {}
    return node["metadata"]["name"], resources_of({"memory": swap.get("capacity")}).memory_bytes


def _class_value(priority_class: Json) -> tuple[str, int]:
    return priority_class["metadata"]["name"], int(priority_class.get("value") or 0)


def _stuck(pod: Json) -> bool:
    status = pod.get("status") or {}
    states = (
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    )
    waits = (((each.get("state") or {}).get("waiting") or {}).get("reason", "") for each in states)
    return any(reason.startswith(_CANNOT_START) for reason in waits)


def _template_pods(owner: Json) -> list[Json]:
    """The pods that a controller would make of it."""
    kind, metadata = owner["kind"], owner["metadata"]
    spec = owner["spec"]["jobTemplate"]["spec"] if kind == "CronJob" else owner["spec"]
    name = metadata.get("name") or metadata["generateName"]
    count = int(spec.get("replicas", spec.get("parallelism", 1)))
    count = 0 if spec.get("suspend") else min(count, int(spec.get("completions") or count))
    direct = {"CronJob": "Job", "Deployment": "ReplicaSet"}.get(kind)
    references = [{"kind": each, "name": name} for each in (direct, kind) if each]
    template = spec["template"]
    shared = {"namespace": metadata.get("namespace"), "ownerReferences": references}
    return [
        {
            "kind": "Pod",
            "metadata": {
                **(template.get("metadata") or {}),
                **shared,
                "name": name if count == 1 else f"{name}-{number}",
            },
            "spec": template["spec"],
        }
        for number in range(min(count, MOST_PODS + 1))
    ]
