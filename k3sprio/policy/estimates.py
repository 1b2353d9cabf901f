"""When pods will start and end, if each takes what its earlier runs took.

The node is played forward from one end to the next. Priority work gets the CPU that it wants, and
so do the coming runs of its CronJobs. Batch pods share the rest equally, and each end admits the
queued pods that then fit.
"""

import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from k3sprio.model.cron import next_run_at
from k3sprio.model.plans import Account, Action, Decision, Plan, Run
from k3sprio.model.quantities import human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import CronJob, Snapshot
from k3sprio.model.workloads import NOTHING, Phase, Resources, Role
from k3sprio.policy.accounts import may_end, runs_key
from k3sprio.policy.causes import Cause

_MOST_QUEUED = 50
_FORESEEN_RUNS = 20  # of each CronJob; those after them count as a steady load
_COMPUTING_CPUS = 0.25  # for a run that used less, time says more of its progress than CPU does
_OVERRUN = 1.2  # of the longest earlier run, up to which a pod is taken to be nearly done
_LEAST_CPUS = 0.02  # about what the lowest weight gets beside busy work


class Estimate(NamedTuple):
    starts_in_s: float | None = None  # or resumes
    ends_in_s: float | None = None
    basis: str = ""  # what the end goes by, or why it is not known


class _Change(NamedTuple):
    """In the CPU that priority work takes."""

    in_s: float
    cpus: float


_NO_CHANGE = _Change(math.inf, 0)


@dataclass(eq=False, slots=True)
class _Work:
    decision: Decision
    cpus: float  # that it uses when nothing hinders it
    left_s: float  # at that speed; infinity if that is not known
    basis: str
    due_s: float  # when it runs even if nothing ends
    after: Sequence[Decision] = ()  # or once all of these have ended
    has_room: bool = True  # or else it takes its requests from the queue's room when it runs
    starts_in_s: float | None = None
    ends_in_s: float | None = None


def rough_text(seconds: float) -> str:
    """With no more digits than an estimate deserves."""
    step_s = 5 if seconds < 100 else 60 if seconds < 5400 else 600
    return human_duration(max(1, round(seconds / step_s)) * step_s)


def estimate(
    snapshot: Snapshot, plan: Plan, causes: Mapping[str, Cause], timers_s: Mapping[str, float]
) -> dict[str, Estimate]:
    """By UID. `timers_s` says how soon a pod that waits runs for good, whatever else happens."""
    works = [
        _work(each, snapshot, plan, causes.get(uid, Cause()), timers_s.get(uid, math.inf))
        for uid, each in plan.decisions.items()
        if each.settings.role is not Role.NORMAL and each.workload.phase is not Phase.FINISHED
    ]
    near = [each for each in works if (each.decision.queue_position or 0) <= _MOST_QUEUED]
    near.sort(key=lambda each: each.decision.queue_position or 0)
    observed, accounts = snapshot.observed, plan.state.accounts
    loads = [
        _coming_load(each, accounts.runs[each.pod.title], snapshot.now_at)
        for each in observed.cronjobs
        if each.pod.title in accounts.recurring
    ]
    spare_cpus = (observed.node.capacity.cpu_millis - accounts.steady_millis) / 1000
    _play(near, spare_cpus, heapq.merge(*loads))
    return {each.decision.workload.uid: _result(each) for each in works}


def _result(work: _Work) -> Estimate:
    basis, is_held = work.basis, work.decision.action in (Action.QUEUE, Action.PAUSE)
    if work.starts_in_s is None and work.left_s < math.inf:
        basis = "it is not known when its wait ends"
    return Estimate(work.starts_in_s if is_held else None, work.ends_in_s, basis)


def _work(decision: Decision, snapshot: Snapshot, plan: Plan, cause: Cause, due_s: float) -> _Work:
    workload, accounts = decision.workload, plan.state.accounts
    is_held = decision.action in (Action.QUEUE, Action.PAUSE)
    is_held &= decision.why.reason is not Reason.PRIORITY_STARTING  # which takes only seconds
    if not (is_held or workload.phase is Phase.UNSCHEDULABLE or workload.gated_by_others):
        due_s = 0
    usage = snapshot.observed.usage.get(workload.uid)
    cpus = usage.cpu_millis / 1000 if usage else workload.ledger.cpu_millis / 1000
    if usage and decision.settings.role is Role.BATCH:  # it may want more than it gets
        cpus /= max(0.1, 1 - (usage.cpu_stall_percent or 0) / 100)
    work = _Work(decision, cpus, math.inf, "it is not expected to end", due_s)
    if decision.action is Action.PAUSE:
        work.after = cause.blamed or cause.blockers[:1]
    state = plan.state.batch.get(workload.uid)
    work.has_room = not (decision.queue_position or (state and state.displaced))
    if not may_end(workload):
        work.cpus *= decision.settings.role is Role.BATCH  # or it is part of the steady load
    elif runs := accounts.runs.get(key := runs_key(workload)):
        counted = f"{len(runs)} earlier run{'s' * (len(runs) > 1)} of {key}"
        if lefts_s := _lefts_s(runs, accounts.by_uid.get(workload.uid, Account())):
            work.cpus = _median([run.cpu_s / run.ran_s for run in runs])
            work.left_s, work.basis = _median(lefts_s), counted
        else:
            work.basis = f"it has outlasted {counted}"
    else:
        work.basis = f"k3sprio has not yet seen a whole run of {key} succeed"
    return work


def _lefts_s(runs: Sequence[Run], so_far: Account) -> list[float]:
    """What would be left if it were like each of the runs that it has not outlasted."""
    done = [
        so_far.cpu_s / run.cpu_s
        if run.cpu_s >= _COMPUTING_CPUS * run.ran_s
        else so_far.ran_s / run.ran_s
        for run in runs
    ]
    lefts_s = [run.ran_s * (1 - share) for run, share in zip(runs, done, strict=True) if share < 1]
    return lefts_s or [0.0] * (min(done) <= _OVERRUN)


def _median(values: Sequence[float]) -> float:
    """The module `statistics` would cost the service memory."""
    ordered, middle = sorted(values), len(values) // 2
    return (ordered[middle] + ordered[~middle]) / 2


def _coming_load(cronjob: CronJob, runs: Sequence[Run], now_at: float) -> Iterator[_Change]:
    ran_s = _median([run.ran_s for run in runs])
    cpus = _median([run.cpu_s / run.ran_s for run in runs])
    first_at = at = next_run_at(cronjob.schedule, cronjob.time_zone, now_at)
    for _ in range(_FORESEEN_RUNS):
        if at is None:
            return
        next_at = next_run_at(cronjob.schedule, cronjob.time_zone, at)
        yield _Change(at - now_at, cpus)
        yield _Change(min(at + ran_s, next_at or math.inf) - now_at, -cpus)
        at = next_at
    if at and first_at:
        yield _Change(at - now_at, cpus * min(1, ran_s * _FORESEEN_RUNS / (at - first_at)))


def _play(works: Sequence[_Work], spare_cpus: float, changes: Iterator[_Change]) -> None:
    queue = [each for each in works if each.decision.queue_position]
    room = queue[-1].decision.room if queue else NOTHING
    # These wait for swap or for a pod slot, so each end lets only one in.
    fitting = {each for each in queue if each.decision.workload.ledger.fits_in(room)}
    waiting, running, ended = list(works), list[_Work](), set[str]()
    now_s, vacancies, change = 0.0, 0, next(changes, _NO_CHANGE)
    while True:
        for each in list(waiting):
            asked, in_line = each.decision.workload.ledger, each.decision.queue_position
            fits = in_line and ended and asked.fits_in(room.at_least(NOTHING))
            is_free = each.after and all(other.workload.uid in ended for other in each.after)
            if now_s >= each.due_s or is_free or (fits and (vacancies or each not in fitting)):
                waiting.remove(each)
                running.append(each)
                each.starts_in_s = now_s
                vacancies -= each in fitting and vacancies > 0
                if not each.has_room:
                    room += Resources(-asked.cpu_millis, -asked.memory_bytes)
        speeds = dict(_speeds(running, spare_cpus))
        steps_s = [each.left_s / speed for each, speed in speeds.items()]
        step_s = min([*steps_s, *(each.due_s - now_s for each in waiting)], default=math.inf)
        if math.isinf(step_s):
            return
        if change.in_s - now_s <= step_s:
            step_s, spare_cpus = max(0, change.in_s - now_s), spare_cpus - change.cpus
            change = next(changes, _NO_CHANGE)
        now_s += step_s
        for (each, speed), own_s in zip(speeds.items(), steps_s, strict=True):
            each.left_s = max(0, each.left_s - step_s * speed)
            if own_s <= step_s:
                running.remove(each)
                each.ends_in_s = now_s
                ended.add(each.decision.workload.uid)
                room, vacancies = room + each.decision.workload.ledger, vacancies + 1


def _speeds(running: Sequence[_Work], spare_cpus: float) -> Iterator[tuple[_Work, float]]:
    """From 0 to 1. Batch pods have equal weights, so they share by max-min fairness."""
    batch = [each for each in running if each.decision.settings.role is Role.BATCH]
    for each in running:
        if each.decision.settings.role is not Role.BATCH:
            spare_cpus -= each.cpus
            yield each, 1
    for served, each in enumerate(sorted(batch, key=lambda each: each.cpus)):
        share = max(_LEAST_CPUS, spare_cpus) / (len(batch) - served)
        spare_cpus -= min(share, each.cpus)
        yield each, 1 if share >= each.cpus else share / each.cpus
