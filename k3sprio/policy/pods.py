"""A snapshot's workloads as the plan sees them: their roles, needs and ties to each other."""

import math
from collections.abc import Sequence

from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.ledger import with_credible_ledger
from k3sprio.model.plans import BatchState, Explanation, Pause, PriorityState, State
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import EVERYTHING, Override, Snapshot, Usage
from k3sprio.model.workloads import Owner, Phase, Resources, Role, Workload
from k3sprio.policy import need
from k3sprio.policy.blocking import find_blockers
from k3sprio.policy.context import Pod, titles
from k3sprio.policy.roles import settings_of

_UNUSED = Usage()
_LAST_SECONDS = 10  # of a deadline: the loop must see them, to thaw the pod before the kubelet acts
_NORMAL = Explanation(Reason.NORMAL)


def read_pods(snapshot: Snapshot, last: State, config: Config) -> list[Pod]:
    """Oldest first, so that no tie depends on the order in which the API lists them."""
    workloads = sorted(snapshot.observed.workloads, key=lambda each: (each.created_at, each.uid))
    unseen = BatchState(snapshot.now_s, snapshot.now_s), PriorityState(snapshot.now_s)
    pods = [_read_pod(workload, snapshot, last, config, *unseen) for workload in workloads]
    batch = [pod for pod in pods if is_queued(pod) or is_admitted(pod)]
    _mark_gangs(batch)
    _mark_superseded(batch)
    _mark_exempt(pods, list(filter(is_admitted, batch)), snapshot)
    return pods


def is_queued(pod: Pod) -> bool:
    return pod.settings.role is Role.BATCH and pod.workload.gated and not pod.state.admitted


def is_admitted(pod: Pod) -> bool:
    is_placed = pod.workload.phase in (Phase.WAITING, Phase.RUNNING)
    return pod.settings.role is Role.BATCH and is_placed and not is_queued(pod)


def deployment_of(pod: Pod) -> tuple[str, Owner] | None:
    owners = pod.workload.owners[1:2]
    is_replica = owners and owners[0].kind == "Deployment"
    return (pod.workload.namespace, owners[0]) if is_replica else None


def _read_pod(
    workload: Workload,
    snapshot: Snapshot,
    last: State,
    config: Config,
    unseen_batch: BatchState,
    unseen_priority: PriorityState,
) -> Pod:
    uid, settings = workload.uid, settings_of(workload, config)
    workload = with_credible_ledger(workload, settings.role, snapshot.observed.node.allocatable)
    usage, overrides = snapshot.observed.usage.get(uid, _UNUSED), snapshot.overrides
    override = overrides.get(uid) or (None if workload.gated else overrides.get(EVERYTHING))
    override = override or _paused_by_annotation(settings.pause, snapshot)
    states = last.batch.get(uid, unseen_batch), last.priority.get(uid, unseen_priority)
    pod = Pod(workload, settings, usage, override, _NORMAL, *states, gang=uid)
    if settings.role is Role.PRIORITY:
        need.follow_priority(pod, last.peaks_bytes, snapshot.now_s, config.priority)
    elif workload.phase is Phase.FINISHED:
        pod.why = Explanation(Reason.FINISHED)
    elif settings.role is Role.NORMAL:
        pod.why = Explanation(Reason.SYSTEM) if settings.system else _NORMAL
        if takes_requests(workload):
            pod.need = Resources(workload.ledger.cpu_millis, usage.memory_bytes)
    elif workload.phase is Phase.UNSCHEDULABLE:
        pod.why = Explanation(Reason.UNSCHEDULABLE)
    else:
        pod.why = Explanation(Reason.NOT_STARTED)
        pod.need = Resources(
            workload.ledger.cpu_millis, pod.size_bytes or workload.ledger.memory_bytes
        )
    return pod


def takes_requests(workload: Workload) -> bool:
    """Whether the scheduler has set its requests aside, or is about to."""
    return workload.phase in (Phase.WAITING, Phase.RUNNING) and not workload.gated_by_others


def _paused_by_annotation(pause: Pause | None, snapshot: Snapshot) -> Override | None:
    if not pause or (left_s := pause.until_at - snapshot.now_at) <= 0:
        return None
    actor = f"the annotation {names.PREFIX}pause on its {pause.holder}"
    return Override(True, actor, None if math.isinf(left_s) else snapshot.now_s + left_s)


def _mark_gangs(batch: Sequence[Pod]) -> None:
    """A pod that another pod owns joins its owner's gang. The owner is older, so it comes first."""
    by_name: dict[tuple[str, str], Pod] = {}
    for pod in batch:
        workload = pod.workload
        owners = (
            by_name.get((workload.namespace, o.name)) for o in workload.owners if o.kind == "Pod"
        )
        owner = next(filter(None, owners), None)
        pod.gang = owner.gang if owner else workload.gang or workload.uid
        by_name[workload.namespace, workload.name] = pod


def _mark_superseded(batch: Sequence[Pod]) -> None:
    replicas = [(key, pod) for pod in batch if (key := deployment_of(pod))]
    newest = {key: pod.workload.owners[0] for key, pod in replicas}
    for key, pod in replicas:
        pod.superseded = pod.workload.owners[0] != newest[key]


def _mark_exempt(pods: Sequence[Pod], admitted: Sequence[Pod], snapshot: Snapshot) -> None:
    blocking: dict[Pod, Explanation] = {}
    for waiter, name, holders in find_blockers(pods, admitted, snapshot.observed.node):
        waiter.blocked = Explanation(Reason.BLOCKED, f"it needs {name} held by {titles(holders)}")
        why = Explanation(Reason.BLOCKS_PRIORITY, f"{waiter.workload.title} needs {name}")
        blocking = dict.fromkeys(holders, why) | blocking
    for pod in admitted:
        if _is_being_stopped(pod.workload, snapshot):
            why = Explanation(Reason.TERMINATING)
        elif pod in blocking:
            why = blocking[pod]
        elif pod.override and not pod.override.pause:
            why = Explanation(Reason.RESUMED_BY_HAND, pod.override.actor)
        elif pod.workload.fixed_deadline_s and not (pod.settings.keep_deadline or pod.override):
            why = Explanation(Reason.FIXED_DEADLINE, "recreate it, so that k3sprio can raise that")
        else:
            continue
        pod.why, pod.exempt = why, True


def _is_being_stopped(pod: Workload, snapshot: Snapshot) -> bool:
    started_at, deadline_s = pod.deadline and pod.deadline.started_at, pod.fixed_deadline_s
    is_due = (
        started_at and deadline_s and snapshot.now_at >= started_at + deadline_s - _LAST_SECONDS
    )
    return bool(
        pod.deleting or pod.being_killed or is_due or snapshot.observed.node.is_shutting_down
    )
