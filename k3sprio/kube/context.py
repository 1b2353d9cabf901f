"""What other objects say about a pod: its namespace, its owners and its Services."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from k3sprio.kube import templates
from k3sprio.kube.metadata import MetadataKey, read_metadata
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Json, Metadata, Workload

# The owners whose labels and annotations count for their pods, with their groups and plurals.
OWNERS = {
    "Job": ("/apis/batch/v1", "jobs"),
    "CronJob": ("/apis/batch/v1", "cronjobs"),
    "Deployment": ("/apis/apps/v1", "deployments"),
    "StatefulSet": ("/apis/apps/v1", "statefulsets"),
}

NamespaceRole = tuple[str, str]
Selector = tuple[str, Mapping[str, str]]  # in a namespace
Deadline = tuple[tuple[str, str], int]  # of a namespace and name, in seconds
ReplacingCronJob = tuple[str, str]  # the namespace and name of one with concurrencyPolicy: Replace


def read_namespace(namespace: Json) -> NamespaceRole | None:
    role = (namespace["metadata"].get("labels") or {}).get(names.ROLE_LABEL)
    return None if role is None else (namespace["metadata"]["name"], str(role))


def read_service(service: Json) -> Selector | None:
    selector = service["spec"].get("selector")
    return (service["metadata"].get("namespace", "default"), selector) if selector else None


def read_job(job: Json) -> Deadline | None:
    metadata, deadline_s = job["metadata"], job["spec"].get("activeDeadlineSeconds")
    key = metadata.get("namespace", "default"), metadata.get("name", "")
    return (key, int(deadline_s)) if deadline_s else None


def read_cronjob(cronjob: Json) -> ReplacingCronJob | None:
    metadata = cronjob["metadata"]
    key = str(metadata.get("namespace") or "default"), str(metadata.get("name", ""))
    return key if cronjob["spec"].get("concurrencyPolicy") == "Replace" else None


def read_schedule(cronjob: Json) -> CronJob:
    spec, cronjob = cronjob["spec"], {**cronjob, "kind": "CronJob"}  # a list's items have none
    pod = parse_pod(templates.template_pod(cronjob))
    # Its runs have no Job yet, so what that Job will say comes from the template.
    of_job = read_metadata("Job", spec["jobTemplate"])
    pod = replace(pod, inherited=(of_job[1],) if of_job else ())
    overlaps = spec.get("concurrencyPolicy", "Allow") == "Allow"
    is_running = bool(cronjob.get("status", {}).get("active"))
    return CronJob(
        pod=pod,
        memory_bytes=pod.requests.memory_bytes * templates.width(cronjob),
        schedule=spec["schedule"],
        time_zone=spec.get("timeZone") or "",
        will_run=not spec.get("suspend") and (overlaps or not is_running),
    )


def job_of(workload: Workload) -> str | None:
    return next((owner.name for owner in workload.owners if owner.kind == "Job"), None)


class Context:
    def __init__(
        self,
        roles: Iterable[NamespaceRole | None],
        selectors: Iterable[Selector | None],
        deadlines: Iterable[Deadline | None],
        replacing: Iterable[ReplacingCronJob | None] = (),
        metadata: Iterable[tuple[MetadataKey, Metadata] | None] = (),
    ) -> None:
        self._metadata = dict(filter(None, metadata))
        self._replacing = set(replacing)
        self._roles = dict(filter(None, roles))
        self._deadlines = dict(filter(None, deadlines))
        self._selectors: dict[str, list[Mapping[str, str]]] = {}
        for namespace, selector in filter(None, selectors):
            self._selectors.setdefault(namespace, []).append(selector)

    def complete(self, pod: Workload) -> Workload:
        role = self._roles.get(pod.namespace)
        selectors = self._selectors.get(pod.namespace, ())
        served = any(selector.items() <= pod.labels.items() for selector in selectors)
        deadline_s = self._deadlines.get((pod.namespace, job_of(pod) or ""))
        cronjob = pod.cronjob or ""
        replaced = (pod.namespace, cronjob) in self._replacing
        keys = [(owner.kind, pod.namespace, owner.name) for owner in pod.owners]
        keys.append((names.NAMESPACE, pod.namespace, pod.namespace))
        inherited = (
            *pod.inherited,
            *(self._metadata[key] for key in keys if key in self._metadata),
        )
        if role is None and not (served or deadline_s or replaced or inherited):
            return pod
        return replace(
            pod,
            namespace_role=role,
            behind_service=served,
            deadline_s=deadline_s or pod.deadline_s,
            job_deadline_s=deadline_s or pod.job_deadline_s,
            replaced_by_cronjob=cronjob if replaced else "",
            inherited=inherited,
        )


def is_here(pod: Workload, node_name: str, peers: int) -> bool:
    """With one node, an unbound pod is as good as here. With more, only our gate makes it ours."""
    return pod.node_name == node_name or (not pod.node_name and (not peers or pod.gated))
