"""What other objects say about a pod: its chain of owners, namespace, claims and Services.

The service, the webhook and `plan` each find those objects in their own way, and all decide here.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from k3sprio.kube import templates
from k3sprio.kube.deadlines import in_force_s, is_active, job_deadline
from k3sprio.kube.kinds import CRONJOB, DEVICE_CLASS, JOB, NAMESPACE, RESOURCE_CLAIMS, reference
from k3sprio.kube.metadata import owners_in, said_by, texts
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.deadlines import Deadline
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import CLAIM, DRIVER_CLAIM, Json, Metadata, Owner, Resource, Workload

MOST_OWNERS = 16
# The time of a scheduled run, in minutes since 1970. A date such as 20270131 is far smaller.
_SCHEDULED = re.compile(r"-(2[6-9]|[3-9]\d)\d{6}$")
_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*["']([^"']+)["'][^|?]*""")

Selector = tuple[str, Mapping[str, str]]  # in a namespace
Autoscaler = tuple[str, Owner, frozenset[Resource]]  # in a namespace: what it scales, and by what


@dataclass(frozen=True, slots=True)
class Related:
    """What we keep of an object that a pod leads to."""

    metadata: Metadata | None = None
    owners: tuple[Owner, ...] = ()
    deadline: Deadline | None = None  # of a Job
    deadline_s: int | None = None  # with its extension
    is_active: bool = False  # a Job that has neither ended nor been suspended
    replaces_jobs: bool = False  # a CronJob with concurrencyPolicy: Replace
    device_classes: tuple[str, ...] = ()  # that a ResourceClaim, or a template of one, asks for
    driver: str = ""  # the only one that a DeviceClass selects


Find = Callable[[Owner, str], Related | None]  # in a namespace
_SILENT = Related()


def read_related(group_kind: tuple[str, str], item: Json) -> Related:
    kind = names.NAMESPACE if group_kind == NAMESPACE else group_kind[1]
    found = Related(said_by(kind, item), owners_in(item.get("metadata") or {}))
    spec = item.get("spec") or {}
    if group_kind == JOB:
        found = replace(
            found,
            deadline=job_deadline(item),
            deadline_s=in_force_s(item),
            is_active=is_active(item),
        )
    elif group_kind == CRONJOB:
        found = replace(found, replaces_jobs=spec.get("concurrencyPolicy") == "Replace")
    elif group_kind in RESOURCE_CLAIMS:
        found = replace(found, device_classes=tuple(_device_classes(spec.get("spec") or spec)))
    elif group_kind == DEVICE_CLASS:
        expressions = (each["cel"]["expression"] for each in spec.get("selectors") or ())
        drivers = filter(None, map(_DRIVER.fullmatch, expressions))
        found = replace(found, driver=next((each[1] for each in drivers), ""))
    return _SILENT if found == _SILENT else found  # most are, and can share one


def _device_classes(claim: Json) -> Iterator[str]:
    for request in (claim.get("devices") or {}).get("requests") or ():
        for choice in request.get("firstAvailable") or [request.get("exactly") or request]:
            yield str(choice.get("deviceClassName"))


def read_service(service: Json) -> Selector | None:
    selector = texts(service["spec"].get("selector"))
    return (str(service["metadata"].get("namespace") or "default"), selector) if selector else None


def read_autoscaler(autoscaler: Json) -> Autoscaler:
    """Only a target of utilization is a share of the requests."""
    spec, resources = autoscaler["spec"], set()
    for metric in spec.get("metrics") or ():
        source = metric.get("resource") or metric.get("containerResource") or {}
        if source.get("name") in list(Resource) and source["target"]["type"] == "Utilization":
            resources.add(Resource(source["name"]))
    target, namespace = spec["scaleTargetRef"], autoscaler["metadata"].get("namespace") or "default"
    by = frozenset(resources if spec.get("metrics") else [Resource.CPU])
    return namespace, Owner(target["kind"], target["name"]), by


def read_vertical_autoscaler(autoscaler: Json) -> Autoscaler:
    """By the requests that it corrects in pods that run."""
    spec, resources = autoscaler["spec"], list(Resource)
    policies = (spec.get("resourcePolicy") or {}).get("containerPolicies") or ()
    if (spec.get("updatePolicy") or {}).get("updateMode") in ("Off", False, "Initial"):
        resources = []
    elif any(each.get("containerName") == "*" for each in policies):
        active = [each for each in policies if each.get("mode") not in ("Off", False)]
        resources = [
            r for r in Resource if any(r in p.get("controlledResources", [r]) for p in active)
        ]
    target, metadata = spec.get("targetRef") or {}, autoscaler["metadata"]
    owner = Owner(target.get("kind", ""), target.get("name", ""))
    return metadata.get("namespace") or "default", owner, frozenset(resources)


def read_schedule(cronjob: Json) -> CronJob:
    spec, cronjob = cronjob["spec"], {**cronjob, "kind": "CronJob"}  # a list's items have none
    pod = parse_pod(templates.template_pod(cronjob))
    of_job = said_by("Job", templates.next_job(cronjob))  # which no watch can show yet
    overlaps = spec.get("concurrencyPolicy", "Allow") == "Allow"
    is_running = bool(cronjob.get("status", {}).get("active"))
    return CronJob(
        pod=replace(pod, inherited=(of_job,) if of_job else ()),
        memory_bytes=pod.requests.memory_bytes * templates.width(cronjob),
        schedule=spec["schedule"],
        time_zone=spec.get("timeZone") or "",
        will_run=not spec.get("suspend") and (overlaps or not is_running),
        replaces_jobs=spec.get("concurrencyPolicy") == "Replace",
    )


class Resolver:
    def __init__(
        self,
        find: Find,
        selectors: Iterable[Selector | None] = (),
        autoscalers: Iterable[Autoscaler] = (),
    ) -> None:
        self._find, self._autoscalers = find, list(autoscalers)
        self._selectors: dict[str, list[Mapping[str, str]]] = {}
        for namespace, selector in filter(None, selectors):
            self._selectors.setdefault(namespace, []).append(selector)

    def complete(self, pod: Workload) -> Workload:
        if pod.static or pod.namespace == names.SYSTEM_NAMESPACE:
            return pod  # nothing can give it a role, so its owners are not worth a watch
        chain = self.owners_of(pod)
        known = {owner: each for owner, each in chain.items() if each}
        namespace = self._find(reference(NAMESPACE, pod.namespace), "") or _SILENT
        controller = known.get(pod.owners[0], _SILENT) if pod.owners else _SILENT
        selectors = self._selectors.get(pod.namespace, ())
        said = filter(None, (each.metadata for each in (*known.values(), namespace)))
        return replace(
            pod,
            owners=tuple(chain),
            inherited=(*pod.inherited, *said),
            namespace_role=namespace.metadata.role if namespace.metadata else None,
            behind_service=any(selector.items() <= pod.labels.items() for selector in selectors),
            scaled_by=frozenset(
                resource
                for namespace, target, resources in self._autoscalers
                if namespace == pod.namespace and target in chain
                for resource in resources
            ),
            job_deadline_s=controller.deadline_s,
            job_is_active=controller.is_active,
            replaced_by_cronjob=next((o.name for o, r in known.items() if r.replaces_jobs), ""),
            exclusive=self._with_drivers(pod) if pod.claims else pod.exclusive,
        )

    def owners_of(self, pod: Workload) -> dict[Owner, Related | None]:
        """The nearest first. None stands for one that is not found."""
        chain: dict[Owner, Related | None] = {}
        waiting = list(pod.owners)
        while waiting and len(chain) < MOST_OWNERS:
            if (owner := waiting.pop(0)) in chain:
                continue
            # A Deployment copies annotations to its ReplicaSet and never takes them off again.
            if owner.kind == "ReplicaSet" and any(each.kind == "Deployment" for each in waiting):
                chain[owner] = _SILENT
            else:
                chain[owner] = found = self._find(owner, pod.namespace)
                waiting += found.owners if found else _implied(owner)
        return chain

    def _with_drivers(self, pod: Workload) -> frozenset[str]:
        """A claim's name says nothing of its device, so its driver's takes its place."""
        exclusive = set(pod.exclusive)
        for claim in pod.claims:
            wanted = (self._find(claim, pod.namespace) or _SILENT).device_classes
            classes = [self._find(reference(DEVICE_CLASS, name), "") or _SILENT for name in wanted]
            if classes and all(each.driver for each in classes):
                exclusive.discard(CLAIM + claim.name)
                exclusive.update(DRIVER_CLAIM + each.driver for each in classes)
        return frozenset(exclusive)


def _implied(owner: Owner) -> list[Owner]:
    """Until a Job is seen, only its name can tell of its CronJob."""
    name, scheduled = _SCHEDULED.subn("", owner.name)
    return [reference(CRONJOB, name)] if scheduled and owner.group_kind == JOB else []


def is_here(pod: Workload, node_name: str, peers: int) -> bool:
    """With one node, an unbound pod is as good as here. With more, only our gate makes it ours."""
    return pod.node_name == node_name or (not pod.node_name and (not peers or pod.gated))
