"""Deadlines count only the time for which work has run, as far as k3sprio let it."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from k3sprio.model.cron import next_run_at
from k3sprio.model.deadlines import Deadline, Extension
from k3sprio.model.plans import Action
from k3sprio.model.reasons import Reason
from k3sprio.policy.context import Context, Pod

# Half of it is always in hand, which sees a Job through a reboot or a failure of the service.
_LEAD_S = 1200
_NOTABLE_S = 2  # work that has lost less is left as its author wrote it
_LATE_S = 10  # a CronJob's run that starts later than this was held up by the one before


class Deadlines(NamedTuple):
    ran_s: Mapping[str, float]  # by the UID of the pod or Job
    changes: Mapping[Deadline, Extension | None]


def decide_deadlines(
    context: Context, withheld: Mapping[Pod, float], held: Collection[Pod]
) -> Deadlines:
    """`withheld` is a share of the time since the last plan. `held` is queued or paused now."""
    observed, now_at = context.snapshot.observed, context.snapshot.now_at
    if not (observed.workloads or observed.jobs):  # just after a start, nothing is listed yet
        return Deadlines(context.last.ran_s, {})
    ran_s, changes = {}, {}
    for deadline, pods in _clocks(context):
        wanted = None
        if deadline.started_at is not None:
            step_s = context.elapsed_s * (1 - _withheld_share(pods, withheld))
            so_far_s = running_time_s(deadline, context.last.ran_s, step_s, now_at)
            # However long the others wait, a Job is over once one pod has used up its time.
            alone_s = (context.now_s - p.state.entered_s - p.state.withheld_s for p in pods)
            so_far_s = max(so_far_s, max(alone_s, default=0) - context.elapsed_s)
            is_kept = any(pod.settings.keep_deadline for pod in pods)
            ran_s[deadline.uid] = now_at - deadline.started_at if is_kept else so_far_s
            is_held = not is_kept and any(pod in held for pod in pods)
            period_s = None if is_kept else _period_s(deadline, context)
            wanted = _extension(deadline, ran_s[deadline.uid], now_at, period_s, is_held=is_held)
        if wanted != deadline.extension:
            changes[deadline] = wanted
    return Deadlines(ran_s, changes)


def running_time_s(
    deadline: Deadline, before_s: Mapping[str, float], step_s: float, now_at: float
) -> float:
    """After a reboot only the extension is known, and all of it is taken to have been needed."""
    if deadline.uid in before_s:
        return before_s[deadline.uid] + step_s
    granted_s = deadline.extension.seconds if deadline.extension else 0
    return max(0, now_at - (deadline.started_at or now_at) - granted_s)


def _clocks(context: Context) -> list[tuple[Deadline, Sequence[Pod]]]:
    """The deadlines that k3sprio can stop, each with the pods that it would end."""
    by_job: dict[tuple[str, str], list[Pod]] = {}
    for pod in (*context.admitted, *context.queued):
        if pod.workload.job and not pod.workload.deleting:
            by_job.setdefault((pod.workload.namespace, pod.workload.job), []).append(pod)
    jobs = (
        (job, by_job.get((job.namespace, job.name), [])) for job in context.snapshot.observed.jobs
    )
    pods = ((pod.workload.deadline, [pod]) for pod in context.pods)
    return [
        *((job, its) for job, its in jobs if its or job.extension),
        *((own, its) for own, its in pods if own and own.extension and own.started_at),
    ]


def _withheld_share(pods: Sequence[Pod], withheld: Mapping[Pod, float]) -> float:
    """Pods that wait for the room of their own Job's pods would be Pending without k3sprio too."""
    inside = [pod for pod in pods if pod.state.reason is not Reason.NO_ROOM]
    has_running = any(pod.state.action is not Action.QUEUE for pod in inside)
    return max((withheld.get(pod, 0) for pod in (inside if has_running else pods)), default=0)


def _period_s(deadline: Deadline, context: Context) -> float | None:
    """For how long a Job may run before its CronJob replaces it."""
    for cronjob in context.snapshot.observed.cronjobs if deadline.cronjob else ():
        is_its = (cronjob.pod.namespace, cronjob.pod.name) == (deadline.namespace, deadline.cronjob)
        if is_its and cronjob.replaces_jobs and deadline.scheduled_at:
            next_at = next_run_at(cronjob.schedule, cronjob.time_zone, deadline.scheduled_at)
            return next_at and next_at - deadline.scheduled_at
    return None


def _extension(
    deadline: Deadline, ran_s: float, now_at: float, period_s: float | None, *, is_held: bool
) -> Extension | None:
    started_at, before = deadline.started_at or now_at, deadline.extension
    lost_s = now_at - started_at - ran_s
    is_late = period_s is not None and started_at - deadline.scheduled_at >= _LATE_S
    is_behind = before or is_held or is_late or lost_s >= _NOTABLE_S
    bars_replace = period_s is not None and ran_s < period_s
    has_time = ran_s < deadline.own_s if deadline.own_s else bars_replace
    if not (is_behind and has_time):
        return None
    seconds = before.seconds if before else 0
    needs_lead = deadline.kind == "Job" or lost_s >= _NOTABLE_S  # a pod's is out of reach anyway
    if needs_lead and seconds < lost_s + _LEAD_S / 2:
        seconds = math.ceil(lost_s) + _LEAD_S
    return Extension(seconds, bars_replace)
