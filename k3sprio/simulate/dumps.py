"""Saved `kubectl get` output and manifests, read into what `plan` works on."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.config import config_map
from k3sprio.config.loading import parse_config_map
from k3sprio.config.settings import Config
from k3sprio.files.documents import Document
from k3sprio.kube import context, templates
from k3sprio.kube.metadata import MetadataKey, read_metadata, texts
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.pods import condition, parse_pod
from k3sprio.model import names
from k3sprio.model.errors import InputError, did_you_mean, quoted
from k3sprio.model.ledger import container_blocks, resources_of
from k3sprio.model.quantities import parse_quantity
from k3sprio.model.workloads import Json, Metadata, Phase, Workload
from k3sprio.simulate import omissions
from k3sprio.simulate.objects import Found, find_objects

MOST_PODS = 5000
_AROUND = ("ResourceQuota", "LimitRange", "HorizontalPodAutoscaler")
_KINDS = ("Node", "Pod", "Namespace", "Service", "PriorityClass", *_AROUND, *templates.CONTROLLERS)
_CANNOT_START = ("ErrImage", "ImagePull", "InvalidImageName", "CrashLoop", "CreateContainer")

_Read = TypeVar("_Read")


@dataclass(frozen=True, slots=True)
class DumpedNode:
    facts: NodeView
    swap_bytes: int  # where the kubelet says
    devices: Mapping[str, int]
    kubelet_version: str = ""


@dataclass(frozen=True, slots=True)
class DumpedPod:
    found: Found
    workload: Workload
    devices: Mapping[str, int]
    preempts: bool
    stuck: bool  # on an image, a missing Secret or a crash loop
    refusal: str  # the scheduler's, if it is unschedulable


@dataclass(frozen=True, slots=True)
class Dump:
    nodes: Mapping[str, DumpedNode]
    pods: Sequence[DumpedPod]
    surroundings: Mapping[str, NamespaceConstraints]  # by namespace
    notices: Sequence[str]
    config_map: Config | None = None


@dataclass(frozen=True, slots=True)
class _Class:
    value: int = 0
    preempts: bool = True


_KNOWN_CLASSES = {
    names.PRIORITY_CLASS: _Class(names.PRIORITY_CLASS_VALUE, preempts=False),
    names.BATCH_CLASS: _Class(0, preempts=False),
    "system-cluster-critical": _Class(2_000_000_000),
    "system-node-critical": _Class(2_000_001_000),
}


def read_dump(documents: Iterable[Document]) -> Dump:
    notices: list[str] = []
    objects = _without_repeats(find_objects(documents), notices)
    ours = next((found for found in objects if _is_our_config_map(found)), None)
    by_kind: dict[str, list[Found]] = defaultdict(list)
    for found in objects:
        if found is not ours:
            by_kind[found.kind].append(found)
    if unread := sorted(by_kind.keys() - set(_KINDS)):
        _check_spelling(by_kind[kind][0] for kind in unread)
        notices.append(f"These kinds are not read: {', '.join(unread)[:200]}.")
        notices += filter(None, (omissions.unread_workload(f) for k in unread for f in by_kind[k]))

    def read_all(kind: str, reader: Callable[[Json], _Read]) -> list[_Read]:
        return [found.read(reader) for found in by_kind[kind]]

    around = context.Context(
        read_all("Namespace", _read_namespace),
        read_all("Service", _read_service),
        [_read_job(found) for found in by_kind["Job"]],
        read_all("CronJob", context.read_cronjob),
        [each for found in objects for each in found.read(_read_metadata)],
    )
    classes = {
        **dict(filter(None, read_all("Pod", _class_in_use))),
        **_KNOWN_CLASSES,
        **dict(read_all("PriorityClass", _read_class)),
    }
    pods = [
        _dumped(found, around.complete(pod), classes)
        for found, pod in _numbered(_pods(objects, notices))
    ]
    near: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for found in objects:
        near[found.namespace, found.kind].append(found.item)
    surroundings = {
        namespace: NamespaceConstraints(*(near[namespace, kind] for kind in _AROUND))
        for namespace in {pod.workload.namespace for pod in pods}
    }
    if pods and not by_kind["Namespace"]:
        notices.append("The files have no Namespace, so roles set by namespace labels are missed.")
    notices += _missing_owners(pods, objects)
    nodes = {node.facts.name: node for node in read_all("Node", _read_node)}
    return Dump(nodes, pods, surroundings, notices, _read_config_map(ours) if ours else None)


def _missing_owners(pods: Sequence[DumpedPod], objects: Sequence[Found]) -> list[str]:
    kinds = {
        owner.kind
        for pod in (each.workload for each in pods if each.found.deployed)
        if names.ROLE_LABEL not in pod.labels and pod.namespace != names.SYSTEM_NAMESPACE
        for owner in pod.owners
    }
    missing = sorted((kinds & context.OWNERS.keys()) - {found.kind for found in objects})
    text = f"The files have no {' or '.join(missing)}, so roles set on pods' owners are missed."
    return [text] if missing else []


def _is_our_config_map(found: Found) -> bool:
    in_place = found.item["metadata"].get("namespace") in (None, names.SYSTEM_NAMESPACE)
    is_exact = found.name == names.CONFIG_MAP and in_place
    return config_map.is_ours(found.item) and (is_exact or not found.deployed)


def _read_config_map(found: Found) -> Config:
    text = config_map.settings_text(found.item, found.document, found.place)
    return parse_config_map(text, found.document.file)


def _read_metadata(item: Json) -> list[tuple[MetadataKey, Metadata] | None]:
    """The pods of a CronJob's manifest have a Job of the same name."""
    kind = item["kind"]
    if kind == "Namespace":
        return [read_metadata(names.NAMESPACE, item)]
    found = [read_metadata(kind, item)] if kind in context.OWNERS else []
    if kind == "CronJob" and "jobTemplate" in item["spec"]:
        own = {key: item["metadata"].get(key) for key in ("name", "generateName", "namespace")}
        metadata = (item["spec"]["jobTemplate"].get("metadata") or {}) | own
        found.append(read_metadata("Job", {"metadata": metadata}))
    return found


def _check_spelling(objects: Iterable[Found]) -> None:
    for found in objects:
        if found.kind.strip(" .").lower() in map(str.lower, _KINDS):
            message, fix = f"{quoted(found.kind)} is not a kind", did_you_mean(found.kind, _KINDS)
            raise InputError(found.document.fault((*found.place, "kind"), message, fix))


def _without_repeats(objects: Iterable[Found], notices: list[str]) -> list[Found]:
    """The last of each. A manifest changes a namespace or a quota, but not work that runs."""
    latest: dict[object, Found] = {}
    for number, found in enumerate(objects):
        named = found.item["metadata"].get("name")
        key = (found.kind, found.namespace, found.name) if named else number
        before = latest.get(key, found)
        if before.deployed == found.deployed:
            latest[key] = found
            makes_pods = found.kind in ("Pod", *templates.CONTROLLERS)
            if makes_pods and not found.deployed and found.item != before.item:
                notices.append(f"{found} is in the files twice, and only the last is planned.")
        elif found.kind in ("Pod", "Node", *templates.CONTROLLERS):
            latest[key] = found if found.deployed else before
            notices.append(_already_deployed(found))
        else:
            latest[key] = before if found.deployed else found
    return list(latest.values())


def _already_deployed(found: Found) -> str:
    return f"{found} is deployed already, so its manifest is left out."


def _pods(objects: Sequence[Found], notices: list[str]) -> list[tuple[Found, Workload]]:
    """In the order of the files."""
    bare = {id(found): found.read(parse_pod) for found in objects if found.kind == "Pod"}
    at_work = {
        (pod.namespace, owner.kind, owner.name)
        for pod in bare.values()
        for owner in pod.owners
        if pod.phase is not Phase.FINISHED
    }
    jobs_seen = {(pod.namespace, "Job", context.job_of(pod)) for pod in bare.values()}
    pods: list[tuple[Found, Workload]] = []
    for found in objects:
        key = found.namespace, found.kind, found.name
        if found.kind == "Pod":
            _check_count(found, len(pods) + 1)
            pods.append((found, bare[id(found)]))
        elif found.kind not in templates.CONTROLLERS:
            continue
        elif found.deployed:
            is_shown = key in at_work or key in jobs_seen
            if not is_shown and (why := found.read(omissions.why_idle)):
                notices.append(f"{found} {why}")
        elif key in at_work:
            notices.append(_already_deployed(found))
        else:
            _check_count(found, len(pods) + found.read(templates.pod_count))
            made = list(_made_by(found))
            pods += made
            notices += _remarks(found, [pod for _, pod in made])
    return pods


def _remarks(owner: Found, pods: Sequence[Workload]) -> Iterator[str]:
    if not pods:
        yield f"{owner} {owner.read(omissions.why_no_pods)}"
        return
    if owner.read(templates.awaits_kueue):
        yield f"{owner} is suspended until Kueue admits it, and is planned as admitted."
    label = names.ROLE_LABEL
    is_lost = owner.kind not in context.OWNERS and label not in pods[0].labels
    if is_lost and label in owner.read(templates.outer_labels):
        yield f"{owner} has the label {label}, but its pods do not. Put it on the pod template."


def _check_count(found: Found, count: int) -> None:
    if count > MOST_PODS:
        message = f"this makes more than the limit of {MOST_PODS:,} pods"
        raise InputError(found.document.fault(found.place, message, "Plan fewer."))


def _made_by(owner: Found) -> Iterator[tuple[Found, Workload]]:
    deadline_s = owner.read(templates.deadline_s)
    for item in owner.read(templates.template_pods):
        found = replace(owner, item=item)
        pod = found.read(parse_pod)
        yield (
            found,
            replace(pod, deadline_s=deadline_s or pod.deadline_s, job_deadline_s=deadline_s),
        )


def _numbered(pods: Sequence[tuple[Found, Workload]]) -> Iterator[tuple[Found, Workload]]:
    """Each gets a UID of its own, and new pods are younger than all that are deployed."""
    newest_at = max((pod.created_at for _, pod in pods), default=0)
    taken: set[str] = set()
    for number, (found, pod) in enumerate(pods, 1):
        uid = f"{pod.uid}#{number}" if pod.uid in taken else pod.uid
        taken.add(uid)
        yield found, replace(pod, uid=uid, created_at=pod.created_at or newest_at + number)


def _dumped(found: Found, pod: Workload, classes: Mapping[str, _Class]) -> DumpedPod:
    def read(item: Json) -> DumpedPod:
        spec, status = item["spec"], item.get("status") or {}
        of_class = classes.get(pod.priority_class, _Class())
        priority = of_class.value if spec.get("priority") is None else pod.priority
        return DumpedPod(
            found,
            replace(pod, priority=priority),
            devices=_devices(spec),
            preempts=of_class.preempts and _preempts(spec),
            stuck=_stuck(status) and pod.phase is not Phase.FINISHED,
            refusal=str(condition(status, "PodScheduled").get("message") or ""),
        )

    return found.read(read)


def _read_node(node: Json) -> DumpedNode:
    facts, status = parse_node(node), node.get("status") or {}
    info = status.get("nodeInfo") or {}
    swap = info.get("swap") or {}
    return DumpedNode(
        replace(facts, name=str(facts.name)),
        resources_of({"memory": swap.get("capacity")}).memory_bytes,
        _extended(status.get("allocatable") or {}),
        str(info.get("kubeletVersion") or ""),
    )


def _read_namespace(namespace: Json) -> context.NamespaceRole | None:
    found = context.read_namespace(namespace)
    return found and (str(found[0]), found[1])


def _read_service(service: Json) -> context.Selector | None:
    found = context.read_service(service)
    return found and (str(found[0] or "default"), texts(dict(found[1])))


def _read_job(job: Found) -> context.Deadline | None:
    deadline_s = job.read(templates.deadline_s)
    return ((job.namespace, job.name), deadline_s) if deadline_s else None


def _read_class(item: Json) -> tuple[str, _Class]:
    return str(item["metadata"]["name"]), _Class(int(item.get("value") or 0), _preempts(item))


def _class_in_use(pod: Json) -> tuple[str, _Class] | None:
    """A deployed pod shows its class's value, for files that hold no PriorityClass."""
    spec = pod["spec"]
    if not spec.get("priorityClassName") or spec.get("priority") is None:
        return None
    return str(spec["priorityClassName"]), _Class(int(spec["priority"]), _preempts(spec))


def _preempts(holder: Json) -> bool:
    return holder.get("preemptionPolicy") != "Never"


def _extended(quantities: Json) -> dict[str, int]:
    return {name: int(parse_quantity(count)) for name, count in quantities.items() if "/" in name}


def _devices(spec: Json) -> Counter[str]:
    """A device's request is its limit."""
    blocks = (block for block in container_blocks(spec) if not block.runs_first)
    return sum((Counter(_extended(b.written.get("limits") or {})) for b in blocks), Counter())


def _stuck(status: Json) -> bool:
    states = (
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    )
    waits = (((each.get("state") or {}).get("waiting") or {}).get("reason", "") for each in states)
    return any(reason.startswith(_CANNOT_START) for reason in waits)
