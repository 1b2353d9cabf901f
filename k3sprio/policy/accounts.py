"""What each priority and batch workload has used and waited for, and what its earlier runs took."""

import re
from collections.abc import Mapping

from k3sprio.model.names import title_of
from k3sprio.model.plans import Account, Accounts, Action, Run, Wait, Waits
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Ending, Kind, Phase, Role, Workload
from k3sprio.policy.context import Context, Pod
from k3sprio.policy.need import MOST_OWNERS
from k3sprio.policy.reservations import is_priority

_MOST_RUNS = 5
_LOAD_SPAN_S = 300
_SEEN_AT_ONCE_S = 3  # a creationTimestamp has whole seconds, so our own clock is the better one
_NOT_RUNNING = (Reason.STARTING, Reason.UNSCHEDULABLE, Reason.CANNOT_START)
# A number, a hash, or the five characters that generateName adds.
_VARYING = re.compile(r"(?<=[-.])(\d+|[0-9a-f]{7,}|[b-df-hj-np-tv-xz24-9]{5})(?=[-.]|$)")


def runs_key(workload: Workload) -> str:
    """What its runs have in common. Jobs that are submitted by hand differ in a number."""
    name = workload.cronjob or _VARYING.sub("*", workload.job or workload.name)
    return title_of(workload.namespace, name)


def keep_accounts(context: Context, withheld: Mapping[Pod, float]) -> Accounts:
    last, runs = context.last.accounts, context.last.accounts.runs
    by_uid, new_waits_s = {}, {}
    steady_millis = context.node.used.cpu_millis
    for pod in context.pods:
        workload, role = pod.workload, pod.settings.role
        before = last.by_uid.get(workload.uid)
        if workload.phase is Phase.FINISHED:
            has_succeeded = workload.ending == Ending("Succeeded") and not workload.deleting
            if before and before.is_whole and has_succeeded:
                runs = _with_run(runs, runs_key(workload), before)
        elif role is not Role.NORMAL and not workload.gated:
            account = before or _opened(pod, context)
            elapsed_s, share = context.elapsed_s if before else 0, withheld.get(pod, 0)
            waits_s = _waits_s(pod, account, elapsed_s, share)
            by_uid[workload.uid] = _continued(account, pod, elapsed_s, share, waits_s)
            new_waits_s[workload.uid] = waits_s if before else by_uid[workload.uid].waits_s
            if role is Role.BATCH or may_end(workload):
                steady_millis -= pod.usage.cpu_millis

    span_s = min(_LOAD_SPAN_S, last.span_s + context.elapsed_s)
    weight = min(1, context.elapsed_s / span_s) if span_s else 1
    worst_s = dict(last.worst_waits_s)
    for wait in (Wait.CPU, Wait.MEMORY, Wait.IO):
        if measured := [each[wait] for each in new_waits_s.values() if wait in each]:
            worst_s[wait] = worst_s.get(wait, 0) + max(measured)
    steady = last.steady_millis + weight * (max(0, steady_millis) - last.steady_millis)
    known = (each for each in context.snapshot.observed.cronjobs if each.pod.title in runs)
    recurring = frozenset(each.pod.title for each in known if is_priority(each, context.config))
    return Accounts(by_uid, runs, new_waits_s, worst_s, steady, span_s, recurring)


def may_end(workload: Workload) -> bool:
    return workload.kind is not Kind.UNIT and not workload.endless


def _opened(pod: Pod, context: Context) -> Account:
    workload, now_at = pod.workload, context.snapshot.now_at
    if workload.phase is Phase.RUNNING and not pod.is_starting:
        ran_s = max(0, now_at - (workload.started_at or now_at))
        return Account(ran_s=ran_s, restarts=_restarts(workload), is_whole=False)
    if pod.settings.role is Role.BATCH:
        return Account()
    age_s = now_at - (workload.created_at or now_at)
    return Account(is_pending=True, waits_s={Wait.PENDING: age_s * (age_s > _SEEN_AT_ONCE_S)})


def _waits_s(pod: Pod, account: Account, elapsed_s: float, withheld_share: float) -> Waits:
    """Since the last plan. The history has a pause and the queue already."""
    usage = pod.usage
    if pod.settings.role is Role.BATCH:
        is_slowed = withheld_share and pod.state.action not in (Action.PAUSE, Action.QUEUE)
        return {Wait.THROTTLED: withheld_share * elapsed_s} if is_slowed else {}
    percents = {
        Wait.PENDING: 100 if account.is_pending else None,
        Wait.CPU: usage.cpu_stall_percent,
        Wait.MEMORY: usage.memory_stall_percent,
        Wait.IO: usage.io_stall_percent,
    }
    return {wait: min(100, p) / 100 * elapsed_s for wait, p in percents.items() if p is not None}


def _continued(
    account: Account, pod: Pod, elapsed_s: float, withheld_share: float, waits_s: Waits
) -> Account:
    workload, used_s = pod.workload, pod.usage.cpu_used_s or account.cpu_used_s
    if (restarts := _restarts(workload)) > account.restarts:  # its work begins again
        account = account._replace(cpu_s=0, ran_s=0, restarts=restarts, is_whole=False)
    hindered = max(withheld_share, (pod.usage.cpu_stall_percent or 0) / 100)
    is_placed = workload.phase is not Phase.UNSCHEDULABLE and not workload.gated_by_others
    return account._replace(
        cpu_used_s=used_s,
        cpu_s=account.cpu_s + max(0, used_s - account.cpu_used_s),
        ran_s=account.ran_s + elapsed_s * max(0, 1 - hindered) * is_placed,
        measured_s=account.measured_s + elapsed_s * (Wait.CPU in waits_s),
        is_pending=account.is_pending and pod.why.reason in _NOT_RUNNING,
        waits_s={**account.waits_s, **{w: account.waits_s.get(w, 0) + waits_s[w] for w in waits_s}},
    )


def _restarts(workload: Workload) -> int:
    return sum(container.restarts for container in workload.containers)


def _with_run(
    runs: Mapping[str, tuple[Run, ...]], key: str, account: Account
) -> Mapping[str, tuple[Run, ...]]:
    """The latest owners come last."""
    its = (*runs.get(key, ()), Run(round(account.cpu_s, 1), round(max(account.ran_s, 0.1), 1)))
    others = [item for item in runs.items() if item[0] != key]
    return dict([*others, (key, its[-_MOST_RUNS:])][-MOST_OWNERS:])
