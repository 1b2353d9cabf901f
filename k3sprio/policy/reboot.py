"""What a reboot would lose, and the work that it waits for."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model.cron import next_run_at
from k3sprio.model.names import some_of
from k3sprio.model.plans import Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Kind, Phase, Role, Workload
from k3sprio.policy.reservations import is_priority

BOOT_S = 300  # from the start of a shutdown until pods run again, on a slow box
_CREATION_S = 15  # for the CronJob controller to make a run's pod
_WINDOW_S = 3600


class Wait(NamedTuple):
    what: str  # empty if the node may reboot now
    idle_at: float | None = None  # when first no Job ran, to be given to the next call


def at_stake(plan: Plan) -> list[Workload]:
    """The batch work that would begin again, the oldest first."""
    batch = (d.workload for d in plan.decisions.values() if d.settings.role is Role.BATCH)
    running = (pod for pod in batch if pod.kind is Kind.POD and pod.working and not pod.endless)
    return sorted(running, key=lambda pod: (pod.started_at, pod.title))


def wait_for_work(
    plan: Plan, cronjobs: Sequence[CronJob], config: Config, now_at: float, idle_at: float | None
) -> Wait:
    """A CronJob is waited for once, or one that is always due would put the reboot off for ever."""
    if not plan.drain:
        return Wait("the drain to begin")
    if awaited := [plan.decisions[uid].workload.title for uid in plan.drain.awaited]:
        return Wait(f"the batch work {some_of(awaited)}")
    if running := [d.workload.title for d in plan.decisions.values() if _is_priority_job(d)]:
        return Wait(f"the priority work {some_of(running)}", idle_at)
    idle_at = now_at if idle_at is None else min(idle_at, now_at)
    for cronjob in (each for each in cronjobs if is_priority(each, config)):
        due_at = next_run_at(cronjob.schedule, cronjob.time_zone, idle_at - _CREATION_S) or math.inf
        if due_at - BOOT_S <= now_at < due_at + _CREATION_S:
            return Wait(f"the next run of the priority CronJob {cronjob.pod.title}", idle_at)
    return Wait("", idle_at)


def _is_priority_job(decision: Decision) -> bool:
    pod = decision.workload
    is_stuck = decision.why.reason in (Reason.CANNOT_START, Reason.UNSCHEDULABLE)
    is_at_work = bool(pod.job) and pod.phase is not Phase.FINISHED and not is_stuck
    return is_at_work and decision.settings.role is Role.PRIORITY


def is_time(schedule: str, now_at: float) -> bool:
    """Whether this is the hour that begins at the time for reboots, if there is such a time."""
    return not schedule or (next_run_at(schedule, "", now_at - _WINDOW_S) or 0) <= now_at
