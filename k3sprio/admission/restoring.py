"""Leaving every pod as it would be without k3sprio, for an uninstall."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from k3sprio.admission import lookups, patches, resizes
from k3sprio.admission.adoption import patch_pod
from k3sprio.admission.extensions import write_extension
from k3sprio.kube import deadlines
from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.pods import parse_pod, pod_path
from k3sprio.model.ledger import blocks, ledger_of, pod_total
from k3sprio.model.workloads import Json, Phase, Resources, Workload
from k3sprio.policy.deadlines import running_time_s

_RECREATING = ("ReplicaSet", "StatefulSet", "DaemonSet", "ReplicationController")


@dataclass(slots=True)
class Restoration:
    resized: list[tuple[Workload, patches.Patch]] = field(default_factory=list)
    recreated: list[Workload] = field(default_factory=list)
    stuck: list[tuple[Workload, str]] = field(default_factory=list)  # with what stays wrong


def plan_restoration(api: Api, pods: Iterable[Json]) -> Restoration:
    """Each resize is tried as a dry run, since a quota or the cluster's version may refuse it."""
    plan, kubelet = Restoration(), None
    for item in pods:
        pod = parse_pod(item)
        if not pod.has_ledger or pod.deleting or pod.phase is Phase.FINISHED:
            continue
        kubelet = kubelet if kubelet and not pod.node_name else lookups.kubelet_of(api, pod)
        requests = resizes.as_written(item, pod, kubelet)
        patch = patches.resize_patch(item, requests)
        if patch and not _would_resize(api, pod, patch):
            patch, requests = [], {block.name: block.requests for block in blocks(item["spec"])}
        first = pod_total(item["spec"], ledger_of(item).covering(requests))
        missing = first - pod_total(item["spec"], requests)
        wrong = "" if missing.fits_in(Resources(cpu_millis=1)) else "its requests cannot be raised"
        wrong = "its probes would never restart it" if pod.raised_probes else wrong
        # A millicore is all that a server lacks to be Guaranteed, which only a new pod can be.
        if pod.owners and pod.owners[0].kind in _RECREATING and (wrong or missing.cpu_millis):
            plan.recreated.append(pod)
            continue
        plan.resized += [(pod, patch)] if patch else []
        plan.stuck += [(pod, wrong)] if wrong else []
    return plan


def restore(api: Api, ran_s: Mapping[str, float]) -> Iterator[str]:
    """Says what it does. The service has stopped, and no gate has been lifted yet."""
    plan = plan_restoration(api, api.items("/api/v1/pods"))
    for pod in plan.recreated:
        yield f"delete {pod.title}, for its {pod.owners[0].kind} to make it anew"
        with suppress(ApiError):
            api.request("DELETE", pod_path(pod), {"preconditions": {"uid": pod.uid}})
    for pod, patch in plan.resized:
        yield f"give {pod.title} its requests back"
        with suppress(ApiError):  # it has ended
            patch_pod(api, pod, patch, "/resize")
    of_pods = (parse_pod(item).deadline for item in api.items("/api/v1/pods"))
    of_jobs = map(deadlines.job_deadline, api.items(deadlines.JOBS))
    for deadline in [each for each in (*of_pods, *of_jobs) if each and each.extension]:
        now_at = time.time()
        lost_s = (
            now_at - (deadline.started_at or now_at) - running_time_s(deadline, ran_s, 0, now_at)
        )
        yield f"give {deadline.kind} {deadline.namespace}/{deadline.name} its deadline back"
        write_extension(api, deadline, None, max(0, round(lost_s)))


def _would_resize(api: Api, pod: Workload, patch: patches.Patch) -> bool:
    try:
        patch_pod(api, pod, patch, "/resize?dryRun=All")
    except ApiError as error:
        if error.retryable:
            raise
        return False
    return True
