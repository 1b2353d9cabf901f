"""Leaving every pod as it would be without k3sprio, for an uninstall."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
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
    # These cannot be put right.
    lowered: list[Workload] = field(default_factory=list)
    with_raised_probes: list[Workload] = field(default_factory=list)

    @property
    def described(self) -> list[str]:
        return [*map(_recreating, self.recreated), *(_resizing(pod) for pod, _ in self.resized)]


def plan_restoration(api: Api, pods: Iterable[Json]) -> Restoration:
    """Each resize is tried as a dry run, since a quota or the cluster's version may refuse it."""
    plan, kubelets = Restoration(), dict[str, resizes.Kubelet]()
    for item in pods:
        pod = parse_pod(item)
        if not pod.has_ledger or pod.deleting or pod.phase is Phase.FINISHED:
            continue
        if pod.node_name not in kubelets:
            kubelets[pod.node_name] = lookups.kubelet_of(api, pod)
        requests = resizes.as_written(item, pod, kubelets[pod.node_name])
        patch = patches.resize_patch(item, requests)
        if patch and not _would_resize(api, pod, patch):
            patch, requests = [], {block.name: block.requests for block in blocks(item["spec"])}
        first = pod_total(item["spec"], ledger_of(item).covering(requests))
        missing = first - pod_total(item["spec"], requests)
        is_lowered = not missing.fits_in(Resources(cpu_millis=1))
        # A millicore is all that a server lacks to be Guaranteed, which only a new pod can be.
        differs = is_lowered or missing.cpu_millis or pod.raised_probes
        if differs and pod.owners and pod.owners[0].kind in _RECREATING:
            plan.recreated.append(pod)
            continue
        plan.resized += [(pod, patch)] if patch else []
        plan.lowered += [pod] if is_lowered else []
        plan.with_raised_probes += [pod] if pod.raised_probes else []
    return plan


def restore(api: Api, ran_s: Mapping[str, float], say: Callable[[str], None]) -> Restoration:
    """For when the webhook is gone, and no gate has been lifted yet."""
    plan = plan_restoration(api, api.items("/api/v1/pods"))
    for pod in plan.recreated:
        say(_recreating(pod))
        with _unless_refused():
            api.request("DELETE", pod_path(pod), {"preconditions": {"uid": pod.uid}})
    for pod, patch in plan.resized:
        say(_resizing(pod))
        with _unless_refused():
            patch_pod(api, pod, patch, "/resize")
    of_pods = (parse_pod(item).deadline for item in api.items("/api/v1/pods"))
    of_jobs = map(deadlines.job_deadline, api.items(deadlines.JOBS))
    for deadline in [each for each in (*of_pods, *of_jobs) if each and each.extension]:
        now_at = time.time()
        lost_s = (
            now_at - (deadline.started_at or now_at) - running_time_s(deadline, ran_s, 0, now_at)
        )
        say(f"give the {deadline.kind} {deadline.namespace}/{deadline.name} its deadline back")
        with _unless_refused():
            write_extension(api, deadline, None, max(0, round(lost_s)))
    return plan


def _recreating(pod: Workload) -> str:
    return f"delete the pod {pod.title}, for its {pod.owners[0].kind} to make it anew"


def _resizing(pod: Workload) -> str:
    return f"give the pod {pod.title} its requests back"


@contextmanager
def _unless_refused() -> Iterator[None]:
    """A pod may end at any moment, and the others must still be put right."""
    try:
        yield
    except ApiError as error:
        if error.retryable:
            raise


def _would_resize(api: Api, pod: Workload, patch: patches.Patch) -> bool:
    with _unless_refused():
        patch_pod(api, pod, patch, "/resize?dryRun=All")
        return True
    return False
