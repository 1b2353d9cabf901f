"""The batch work that a reboot would lose, and that a drain therefore waits for."""

from collections.abc import Sequence
from dataclasses import replace

from k3sprio.model.plans import Drain
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import Kind, OnPriority, Phase, Role
from k3sprio.policy.context import Pod

_MOST_RESTARTS = 6  # a Job's default backoffLimit. A bare pod has none, and would retry for ever.


def mark_awaited(
    pods: Sequence[Pod], admitted: Sequence[Pod], queued: Sequence[Pod], snapshot: Snapshot
) -> Drain | None:
    """A drain waits for whole Jobs and gangs, so their queued pods are still admitted."""
    node = snapshot.observed.node
    if not node.drain:
        return None
    ignored = {pod: why for pod in admitted if (why := _why_endless(pod, snapshot.now_s))}
    running = [pod for pod in admitted if pod not in ignored]
    ended = [pod for pod in pods if _is_between_pods(pod)]
    begun = {_job_of(pod) for pod in (*running, *ended)} | {pod.gang for pod in running}
    needed = [
        pod
        for pod in queued
        if begun & {_job_of(pod), pod.gang}
        and pod.workload.ledger.fits_in(node.allocatable)
        and not (pod.paused_by_hand or pod.workload.gated_by_others or pod.workload.deleting)
    ]
    for pod in (*running, *needed):
        pod.awaited = True
        if pod.settings.on_priority is OnPriority.PAUSE:  # on turns alone it might take days
            pod.settings = replace(pod.settings, on_priority=OnPriority.AUTO)
    living = {_job_of(pod) for pod in pods if pod.workload.phase is not Phase.FINISHED}
    latest = {_job_of(pod): pod for pod in ended if _job_of(pod) not in living}
    return Drain(
        tuple(pod.workload.uid for pod in (*running, *needed, *latest.values())),
        {pod.workload.uid: why for pod, why in ignored.items()},
    )


def _why_endless(pod: Pod, now_s: float) -> str:
    workload = pod.workload
    if workload.kind is not Kind.POD:
        return "it is not a pod"
    if workload.endless and not workload.deleting:
        return "it is restarted whenever it ends"
    if workload.working:
        return ""
    if any(each.restarts > _MOST_RESTARTS for each in workload.containers):
        return "it keeps failing"
    is_stuck = now_s - pod.state.worked_s >= pod.settings.max_pause_s
    return "it is failing to start" if is_stuck else ""


def _is_between_pods(pod: Pod) -> bool:
    """It has ended, and its Job has yet to make the next."""
    has_run = pod.workload.phase is Phase.FINISHED and not pod.workload.deleting
    return has_run and pod.workload.job_is_active and pod.settings.role is Role.BATCH


def _job_of(pod: Pod) -> str:
    workload = pod.workload
    return f"Job {workload.namespace}/{workload.job}" if workload.job else workload.uid
