"""A snapshot as the scene that the planner's steps work on: roles, charges and the pool."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial

from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.ledger import with_credible_ledger
from k3sprio.model.plans import Pause, Starts, State, Track, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import EVERYTHING, Override, Snapshot, Usage
from k3sprio.model.workloads import Phase, Role, Workload
from k3sprio.policy import (
    demand,
    headroom,
    lending,
    queue,
    reservations,
    starts,
)
from k3sprio.policy.pool import charge_of, size_pool, smoothed, system_use
from k3sprio.policy.restraints import exempt
from k3sprio.policy.roles import judge_claim, treatment_of
from k3sprio.policy.values import Case, Scene

_UNUSED = Usage()


def gather_facts(
    snapshot: Snapshot, state: State, config: Config
) -> tuple[Scene, Mapping[str, Why], Starts]:
    """Roles, the pool and who is exempt; the reservations that have ended; the recent starts.

    Nothing writes to a case after this.
    """
    # Oldest first, so that no tie depends on the order in which the API lists pods.
    workloads = sorted(snapshot.box.workloads, key=lambda each: (each.created_at, each.uid))
    cases = [_case_of(workload, snapshot, state, config) for workload in workloads]
    starting = [case for case in cases if case.is_starting]
    claims = starting + [case for case in cases if case.why.reason is Reason.ACTIVE]
    admitted, queued = [], []
    for case in cases:
        workload, is_batch = case.workload, case.treatment.role is Role.BATCH
        if workload.gated and is_batch and not case.track.admitted:
            queued.append(case)
        elif is_batch and case.why.reason is Reason.NOT_STARTED:
            admitted.append(case)
    system = system_use(snapshot.box.node, cases)
    if state.planned_s is not None:
        system = smoothed(system, state.system_cpu_millis, snapshot.now_s - state.planned_s)
    reserved, ended = reservations.settle(state.reservations, claims, snapshot.now_s)
    reserved_bytes = sum(each.size_bytes for each in reserved.values())
    node, claimed = snapshot.box.node, bool(claims or reserved)
    pool = partial(
        size_pool, node, system, cases, config, claimed=claimed, reserved_bytes=reserved_bytes
    )
    recent = starts.watch_starts(
        state.starts,
        state.starting_since_s,
        snapshot.now_s,
        config.priority.start_timeout_s,
        starting=bool(starting),
    )
    scene = Scene(snapshot, config, pool(), cases, claims, starting, admitted, queued)
    scene = replace(scene, reservations=reserved, frequent_starts=starts.are_frequent(recent))
    if starting:
        scene = replace(scene, slows_starts=starts.batch_slows_a_start(scene))
    if _charge_by_use(scene):
        scene = replace(scene, pool=pool(), charges_by_use=True)
    exempt(scene)
    scene = replace(scene, replacements=queue.pair_replacements(scene))
    return replace(scene, out_of_memory=headroom.is_used_up(scene)), ended, recent


def _charge_by_use(scene: Scene) -> bool:
    """Beside priority work that is there to stay, requests alone would pause batch for good."""
    loans = lending.decide_loans(scene)
    in_a_stream = scene.frequent_starts and any(case.treatment.lend for case in scene.claims)
    if not (loans or in_a_stream):
        return False
    for case, unused in {**loans, **lending.unused_by_batch(scene)}.items():
        case.charge, case.uncharged, case.lends = case.charge - unused, unused, case in loans
    return True


def _case_of(workload: Workload, snapshot: Snapshot, state: State, config: Config) -> Case:
    uid, treatment = workload.uid, treatment_of(workload, config)
    workload = with_credible_ledger(workload, treatment.role, snapshot.box.node.allocatable)
    track = state.tracks.get(uid) or Track(snapshot.now_s, snapshot.now_s)
    hold = snapshot.holds.get(uid) or (None if workload.gated else snapshot.holds.get(EVERYTHING))
    hold = hold or _paused_by_annotation(treatment.pause, snapshot)
    case = Case(workload, treatment, snapshot.box.usage.get(uid, _UNUSED), track, hold)
    if treatment.role is Role.PRIORITY:
        case.track = copy(track)  # for its timers
        case.why = Why(judge_claim(case, snapshot, config.priority))
        demand.expect(case, state.peaks_bytes, snapshot.now_s)
        case.track.activity = lending.watch_activity(case, config.priority, snapshot.now_s)
    elif workload.phase is Phase.FINISHED:
        case.why = Why(Reason.FINISHED)
    elif treatment.system:
        case.why = Why(Reason.SYSTEM)
    elif treatment.role is Role.BATCH:
        unschedulable = workload.phase is Phase.UNSCHEDULABLE
        case.why = Why(Reason.UNSCHEDULABLE if unschedulable else Reason.NOT_STARTED)
    case.charge = charge_of(case, config)
    return case


def _paused_by_annotation(pause: Pause | None, snapshot: Snapshot) -> Override | None:
    if not pause or (left_s := pause.until_at - snapshot.now_at) <= 0:
        return None
    actor = f"the annotation {names.PREFIX}pause on its {pause.holder}"
    return Override(True, actor, None if math.isinf(left_s) else snapshot.now_s + left_s)
