"""Saved `kubectl get` output and manifests, read into what `plan` works on."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.config import config_map
from k3sprio.config.loading import parse_config_map
from k3sprio.config.settings import Config
from k3sprio.files.documents import Document
from k3sprio.kube import context, kinds, templates
from k3sprio.kube.context import Related, Resolver
from k3sprio.kube.nodes import NodeView, parse_node
from k3sprio.kube.pods import parse_pod
from k3sprio.kube.upgraders import PLAN_KIND
from k3sprio.model import names
from k3sprio.model.errors import InputError, did_you_mean, quoted
from k3sprio.model.ledger import resources_of
from k3sprio.model.workloads import Json, Owner, Phase, Workload
from k3sprio.simulate import creation, omissions
from k3sprio.simulate.objects import Found, find_objects
from k3sprio.simulate.reboots import reboot_notices

MOST_PODS = 5000
# In the order of the fields of NamespaceConstraints.
_AROUND = ("ResourceQuota", "LimitRange", creation.HPA, "VerticalPodAutoscaler.autoscaling.k8s.io")
_MAKE_PODS = ("Pod", *templates.CONTROLLERS)
_DRA = tuple(f"{kind}.{group}" for group, kind in (*kinds.RESOURCE_CLAIMS, kinds.DEVICE_CLASS))
_CLUSTER_WIDE = ("Node", "Namespace", "PriorityClass", creation.RUNTIME_CLASS, _DRA[-1])
_KINDS = (*_CLUSTER_WIDE, *_MAKE_PODS, *_AROUND, *_DRA, "Service", creation.KEDA, PLAN_KIND)
_CANNOT_START = ("ErrImage", "ImagePull", "InvalidImageName", "CrashLoop", "CreateContainer")


@dataclass(frozen=True, slots=True)
class DumpedNode:
    facts: NodeView
    swap_bytes: int  # where the kubelet says
    kubelet_version: str


@dataclass(frozen=True, slots=True)
class DumpedPod:
    found: Found
    workload: Workload
    stuck: bool  # on an image, a missing Secret or a crash loop

    @property
    def was_queued(self) -> bool:
        return self.found.deployed and self.workload.gated


@dataclass(frozen=True, slots=True)
class Dump:
    nodes: Mapping[str, DumpedNode]
    pods: Sequence[DumpedPod]
    resolver: Resolver
    surroundings: Mapping[str, NamespaceConstraints]  # by namespace
    notices: Sequence[str]
    config_map: Config | None
    objects: Sequence[Found]

    def changed(self, pod: DumpedPod, change: Callable[[Json], Json]) -> DumpedPod:
        """The pod as the service would read it after that change."""
        found, before = replace(pod.found, item=pod.found.read(change)), pod.workload
        after = self.resolver.complete(found.read(parse_pod))
        workload = replace(after, uid=before.uid, created_at=before.created_at)
        return replace(pod, found=found, workload=workload)


class _Index:
    """The files, in the API's place."""

    def __init__(self, objects: Iterable[Found]) -> None:
        self.used: set[int] = set()  # the IDs of those that a pod has led to
        self._objects: dict[tuple[kinds.GroupKind, str, str], Found] = {}
        for found in objects:
            self._add(found)
            if found.kind == "CronJob" and not found.deployed:
                self._add(replace(found, item=found.read(templates.next_job)))

    def _add(self, found: Found) -> None:
        namespace = "" if found.kind == "Namespace" else found.namespace
        self._objects[found.group_kind, namespace, found.name] = found

    def find(self, owner: Owner, namespace: str) -> Related | None:
        for scope in (namespace, ""):
            if found := self._objects.get((owner.group_kind, scope, owner.name)):
                self.used.add(id(found))
                return found.read(partial(context.read_related, owner.group_kind))
        return None


def read_dump(
    documents: Iterable[Document], namespace: str | None = None, *, idle_too: bool = False
) -> Dump:
    """`namespace` is for the manifests that name none.

    With `idle_too`, each controller that has no pod gets one, as its template would make it.
    """
    notices: list[str] = []
    objects = list(_applied(find_objects(documents), notices))
    ours = _our_config_map(objects)
    objects = _in_namespace([each for each in objects if each is not ours], namespace, notices)
    objects = _without_repeats(objects, notices)
    _check_spelling(found for found in objects if found.kind not in _KINDS)
    by_kind: dict[str, list[Found]] = defaultdict(list)
    near: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for found in objects:
        by_kind[found.kind].append(found)
        near[found.namespace, found.kind].append(found.item)
    surroundings = {
        found.namespace: NamespaceConstraints(*(near[found.namespace, kind] for kind in _AROUND))
        for found in objects
    }

    index, defaults = _Index(objects), creation.Defaults(by_kind)
    around = Resolver(index.find, [each.read(context.read_service) for each in by_kind["Service"]])
    pods = []
    made = _pods(objects, around, creation.Autoscalers(by_kind), notices)
    for found in [*made, *(_idle_pods(objects, made, around) if idle_too else ())]:
        filled = replace(found, item=defaults.filled_in(found, surroundings[found.namespace]))
        pods.append(_dumped(filled, around))
    notices += [*defaults.notices(), *reboot_notices(objects)]
    notices += _unread(f for f in objects if f.kind not in _KINDS and id(f) not in index.used)
    if pods and not by_kind["Namespace"]:
        notices.append("The files have no Namespace, so roles set by namespace labels are missed.")
    notices += _missing_owners(pods, around)
    nodes = {node.facts.name: node for node in (f.read(_read_node) for f in by_kind["Node"])}
    settings = _read_config_map(ours) if ours else None
    return Dump(nodes, list(_numbered(pods)), around, surroundings, notices, settings, objects)


def _applied(objects: Iterable[Found], notices: list[str]) -> Iterator[Found]:
    for found in objects:
        if found.deployed or not (why := found.read(omissions.why_not_applied)):
            yield found
        elif found.kind in _MAKE_PODS:
            notices.append(f"{found} {why}")


def _in_namespace(objects: Sequence[Found], given: str | None, notices: list[str]) -> list[Found]:
    def placed(found: Found) -> Found:
        is_cluster_wide = found.kind in _CLUSTER_WIDE or found.kind not in _KINDS
        if found.namespace or is_cluster_wide:
            return found
        metadata = found.item["metadata"] | {"namespace": given or "default"}
        return replace(found, item=found.item | {"metadata": metadata})

    unplaced = [str(f) for f in objects if f.kind in _MAKE_PODS and not f.namespace]
    if unplaced and not given:
        notices.append(
            f"No namespace is named for {names.some_of(unplaced)}, so plan takes default. "
            "To name another, give --namespace."
        )
    return list(map(placed, objects))


def _unread(objects: Iterable[Found]) -> Iterator[str]:
    if unread := list(objects):
        yield f"These kinds are not read: {', '.join(sorted({f.kind for f in unread}))[:200]}."
        yield from filter(None, map(omissions.unread_workload, unread))


def _missing_owners(pods: Sequence[DumpedPod], around: Resolver) -> list[str]:
    missing = {
        owner.kind[:60]
        for pod in (each.workload for each in pods if each.found.deployed)
        if names.ROLE_LABEL not in pod.labels and pod.namespace != names.SYSTEM_NAMESPACE
        for owner, found in around.owners_of(pod).items()
        if not found and not pod.static
    }
    owners = " or ".join(sorted(missing))[:200]
    text = f"The files lack the {owners} that owns some pods, so roles set there are missed."
    return [text] if missing else []


def _our_config_map(objects: Sequence[Found]) -> Found | None:
    """The last of the likeliest, and a manifest rather than what is deployed."""
    ranked = [(config_map.likeness(f.item), not f.deployed, n) for n, f in enumerate(objects)]
    likeness, _, number = max(ranked, default=(0, False, 0))
    return objects[number] if likeness else None


def _read_config_map(found: Found) -> Config:
    text = config_map.settings_text(found.item, found.document, found.place)
    return parse_config_map(text, found.document.file)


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
            if found.kind in _MAKE_PODS and not found.deployed and found.item != before.item:
                notices.append(f"{found} is in the files twice, and only the last is planned.")
        elif found.kind in ("Node", *_MAKE_PODS):
            latest[key] = found if found.deployed else before
            notices.append(_already_deployed(found))
        else:
            latest[key] = before if found.deployed else found
    return list(latest.values())


def _already_deployed(found: Found) -> str:
    return f"{found} is deployed already, so its manifest is left out."


def _pods(
    objects: Sequence[Found], around: Resolver, scalers: creation.Autoscalers, notices: list[str]
) -> list[Found]:
    """In the order of the files."""
    bare = [around.complete(found.read(parse_pod)) for found in objects if found.kind == "Pod"]
    at_work = {(p.namespace, o) for p in bare for o in p.owners if p.phase is not Phase.FINISHED}
    jobs_seen = {(p.namespace, o) for p in bare for o in p.owners if o.kind == "Job"}
    pods: list[Found] = []
    for found in (each for each in objects if each.kind in _MAKE_PODS):
        key = found.namespace, Owner(found.kind, found.name)
        if not found.deployed and (remark := found.read(omissions.hook_remark)):
            notices.append(f"{found} {remark}")
        if found.kind == "Pod":
            _check_count(found, len(pods) + 1)
            pods.append(found)
        elif found.deployed:
            is_shown = key in at_work or key in jobs_seen
            if not is_shown and (why := found.read(omissions.why_idle)):
                notices.append(f"{found} {why}")
        elif key in at_work:
            notices.append(_already_deployed(found))
        else:
            scaled = scalers.scaled(found, notices)
            _check_count(found, len(pods) + scaled.read(templates.pod_count))
            made = [replace(found, item=item) for item in scaled.read(templates.template_pods)]
            pods += made
            if not made:
                notices.append(f"{found} {found.read(omissions.why_no_pods)}")
            elif found.read(templates.awaits_kueue):
                until = "is suspended until Kueue admits it"
                notices.append(f"{found} {until}, and is planned as admitted.")
    return pods


def _idle_pods(objects: Iterable[Found], pods: Iterable[Found], around: Resolver) -> list[Found]:
    workloads = (around.complete(found.read(parse_pod)) for found in pods)
    at_work = {(pod.namespace, owner) for pod in workloads for owner in pod.owners}
    return [
        replace(found, item=found.read(templates.template_pod))
        for found in objects
        if found.kind in templates.CONTROLLERS
        and (found.namespace, Owner(found.kind, found.name)) not in at_work
        and not found.item["metadata"].get("ownerReferences")
        and not (found.kind == "Job" and found.deployed and found.read(omissions.has_ended))
    ]


def _check_count(found: Found, count: int) -> None:
    if count > MOST_PODS:
        message = f"this makes more than the limit of {MOST_PODS:,} pods"
        raise InputError(found.document.fault(found.place, message, "Plan fewer."))


def _numbered(pods: Sequence[DumpedPod]) -> Iterator[DumpedPod]:
    """Each gets a UID of its own, and new pods are younger than all that are deployed."""
    newest_at = max((each.workload.created_at for each in pods), default=0)
    taken: set[str] = set()
    for number, each in enumerate(pods, 1):
        pod = each.workload
        uid = f"{pod.uid}#{number}" if pod.uid in taken else pod.uid
        taken.add(uid)
        created_at = pod.created_at or newest_at + number
        yield replace(each, workload=replace(pod, uid=uid, created_at=created_at))


def _dumped(found: Found, around: Resolver) -> DumpedPod:
    pod = around.complete(found.read(parse_pod))
    stuck = found.read(lambda item: _stuck(item.get("status") or {}))
    return DumpedPod(found, pod, stuck and pod.phase is not Phase.FINISHED)


def _read_node(node: Json) -> DumpedNode:
    facts, info = parse_node(node), (node.get("status") or {}).get("nodeInfo") or {}
    return DumpedNode(
        replace(facts, name=str(facts.name)),
        resources_of({"memory": (info.get("swap") or {}).get("capacity")}).memory_bytes,
        str(info.get("kubeletVersion") or ""),
    )


def _stuck(status: Json) -> bool:
    states = (
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    )
    waits = (((each.get("state") or {}).get("waiting") or {}).get("reason", "") for each in states)
    return any(reason.startswith(_CANNOT_START) for reason in waits)
