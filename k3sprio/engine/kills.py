"""Who ended a container or a pod. Kubernetes keeps little of that, and only for a moment."""

from k3sprio.model.cron import next_run_at
from k3sprio.model.plans import Decision, FailingProbe
from k3sprio.model.snapshots import Snapshot, Usage
from k3sprio.model.workloads import (
    HUNG,
    NODE_SHUTDOWN,
    OOM_KILLED,
    PROBE_KILLS,
    Container,
    Ending,
    Kind,
    Phase,
    Workload,
)

_SIGKILL_CODE, _SIGTERM_CODE = 137, 143
_FIRST_POD_DELAY_S = 5  # a Job's deadline runs from before its first pod is made
_CLOCK_SKEW_S = 2  # between the control plane and the node
_BY_SHUTDOWN = ("TerminationByKubelet", "Terminated", "Failed")


class Kills:
    """What has been seen of one workload's containers, until their restart or its end is told."""

    def __init__(self) -> None:
        self.cronjob, self.job_deadline_s = "", 0  # its Job is often gone before it is
        self.deleted_at: float | None = None
        self.was_cut_short = False  # by a deletion, after which it may well exit with 0
        self._causes: dict[str, str] = {}  # by container
        self._failing: dict[str, FailingProbe] = {}
        self._stopped_ids: set[str] = set()
        self._oom_kills: int | None = None
        self._oom_killed = False  # something in the pod was, and no container is known to be

    def notice(self, decision: Decision, usage: Usage, now_at: float) -> list[FailingProbe]:
        """Returns the probes over which we have just begun to stop a container."""
        workload = decision.workload
        self.cronjob = workload.replaced_by_cronjob or self.cronjob
        self.job_deadline_s = workload.job_deadline_s or self.job_deadline_s
        self.deleted_at = self.deleted_at or (now_at if workload.deleting else None)
        self.was_cut_short |= workload.deleting and workload.phase is not Phase.FINISHED
        self._oom_killed |= self._oom_kills is not None and usage.oom_kills > self._oom_kills
        self._oom_kills = max(usage.oom_kills, self._oom_kills or 0)

        failing = {each.container.name: each for each in decision.failing_probes}
        hung = [each for each in decision.failing_probes if each.hung]
        news = [each for each in hung if each.container.id not in self._stopped_ids]
        self._stopped_ids = {each.container.id for each in hung}
        self._causes |= {each.container.name: HUNG for each in news}
        for container in workload.containers:
            name = container.name
            probe = failing.get(name) or self._failing.get(name)
            if cause := self._cause_of(container, probe):
                self._causes.setdefault(name, cause)
        self._failing = failing
        return news

    def take(self, container: Container) -> str:
        """Why its last run ended, if it was killed."""
        cause = self._causes.pop(container.name, "")
        if not cause and self._oom_killed and container.exit_code == _SIGKILL_CODE:
            cause = OOM_KILLED  # the runtime can miss it, and say Error
        self._oom_killed = False
        return cause

    @staticmethod
    def _cause_of(container: Container, failing: FailingProbe | None) -> str:
        if container.exit_reason == OOM_KILLED:
            return OOM_KILLED
        if not failing or container.probes[failing.type].raised:
            return ""
        # The kubelet may act on the last failure before we have read of it.
        has_ended = container.exit_reason or container.id != failing.container.id
        signalled = has_ended and container.exit_code in (_SIGKILL_CODE, _SIGTERM_CODE)
        killed = not failing.failures_left or (failing.failures_left == 1 and signalled)
        return PROBE_KILLS[failing.type] if killed else ""


def ending_of(workload: Workload, kills: Kills, snapshot: Snapshot) -> Ending:
    ending = workload.ending or Ending("Deleted" if workload.kind is Kind.POD else "Succeeded")
    if snapshot.observed.node.is_shutting_down and ending.outcome in _BY_SHUTDOWN:
        return Ending(NODE_SHUTDOWN, killed=True)
    if ending.killed:
        return ending
    if cause := next(filter(None, map(kills.take, workload.containers)), ""):
        return Ending(cause, killed=True)
    if workload.kind is not Kind.POD or not (workload.deleting or workload.ending is None):
        return ending
    age_s = snapshot.now_at - workload.created_at
    if kills.job_deadline_s and age_s >= kills.job_deadline_s - _FIRST_POD_DELAY_S:
        return Ending("DeadlineExceeded", killed=True)
    if kills.cronjob and _was_replaced(workload, kills, snapshot):
        return Ending("ReplacedByCronJob", killed=True)
    return Ending("Deleted") if kills.was_cut_short or ending.outcome == "Failed" else ending


def _was_replaced(pod: Workload, kills: Kills, snapshot: Snapshot) -> bool:
    """The next run was due, or is here. Its pod may come only after this one has gone."""
    observed, its = snapshot.observed, (pod.namespace, kills.cronjob)
    deleted_at = (kills.deleted_at or snapshot.now_at) + _CLOCK_SKEW_S
    dues_at = (
        next_run_at(each.schedule, each.time_zone, pod.created_at)
        for each in observed.cronjobs
        if (each.pod.namespace, each.pod.name) == its and each.will_run
    )
    return any(at and at <= deleted_at for at in dues_at) or any(
        (each.namespace, each.replaced_by_cronjob) == its
        and each.created_at > pod.created_at
        and each.owners != pod.owners
        for each in observed.workloads
    )
