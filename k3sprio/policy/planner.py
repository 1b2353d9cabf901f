"""One snapshot in, a decision on every workload out. Start with `plan`."""

import math
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.plans import Action, Decision, Pause, Plan, Starts, State, Track, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import EVERYTHING, Override, Snapshot, Usage
from k3sprio.model.workloads import Phase, Resources, Role, Workload
from k3sprio.policy import (
    backoff,
    copies,
    cpu,
    demand,
    disks,
    headroom,
    inversion,
    lending,
    liveness,
    memory,
    queue,
    reservations,
    risks,
    starts,
    wear,
)
from k3sprio.policy.guards import decide_guards, may_swap, may_write, watch_swap
from k3sprio.policy.holds import decide_holds
from k3sprio.policy.pool import charge_of, size_pool, smoothed, system_use
from k3sprio.policy.requeue import RACING_S, requeue_after_s
from k3sprio.policy.restraints import decide_verdicts, exempt, soften, standing_order
from k3sprio.policy.roles import judge_claim, treatment_of
from k3sprio.policy.turns import decide_turns
from k3sprio.policy.values import Case, Scene

_UNUSED, _NO_SWAP_OUT = Usage(), memory.SwapOut()


def plan(snapshot: Snapshot, state: State, config: Config) -> Plan:
    """Each step is a pure function of the facts, and of the earlier results that it is given."""
    now_s = snapshot.now_s
    scene, ended_reservations, recent_starts = _gather_facts(snapshot, state, config)
    elapsed_s = 0 if state.planned_s is None else now_s - state.planned_s

    # How is the node doing?
    probes = liveness.count_failures(scene, state.probe_runs)
    swap = watch_swap(scene, state.swap)
    can_swap = may_swap(scene.node, swap, config.swap)
    can_write = may_write(scene.node, swap, config.swap)
    budget = cpu.watch_stalls(scene, state.budget)
    for_all = standing_order(scene)
    pause_all = for_all.why if for_all and for_all.action is Action.PAUSE else None

    # Which batch work gives way?
    holds, resumed_s = decide_holds(scene, state.resumed_s, may_swap=can_swap, stay=bool(pause_all))
    guards, evicted, swap = decide_guards(scene, swap, holds)
    no_room = {case for case in scene.admitted if holds[case].memory_hold or guards[case].guard}
    stalled = now_s < budget.pause_until_s
    wanted = decide_verdicts(scene, for_all, holds, guards, stalled=stalled)
    verdicts, turns = decide_turns(scene, wanted, no_room, state.planned_s, may_write=can_write)
    verdicts, early_turns = inversion.decide_early_turns(
        scene, verdicts, elapsed_s, stalled=stalled, may_write=can_write
    )
    restraints = soften(scene, verdicts, probes.just_failed)

    # By how much?
    cpu_caps, budget = cpu.decide_caps(scene, budget, restraints, holds, guards)
    swap_outs = memory.decide_swap_outs(scene, restraints, holds, no_room, may_swap=can_swap)
    memory_caps = {
        **lending.cap_borrowers(scene, restraints, holds),
        **memory.cap_returning(scene, restraints),
    }
    swap_ins = memory.decide_swap_ins(scene, restraints, holds, guards)
    trims, swap = memory.decide_trims(scene, swap, restraints, swap_ins, may_swap=can_swap)
    growth_limits = headroom.limit_growth(scene)
    leaving = {case for case, each in swap_outs.items() if each.swap_out_bytes}
    copy_sizes, copy_budget = copies.decide_copies(scene, swap, no_room | swap_ins)
    disk_watches = disks.watch_disks(scene, state.disks)
    disk_caps = disks.decide_disk_caps(scene, disk_watches, restraints, leaving)

    # Which queued pods are admitted?
    starting_s = backoff.since(state.starting_since_s, now_s, lasting=bool(scene.starting))
    admissions = queue.decide_admissions(scene, holds, pause_all, starting_s)
    entering = {case for case, each in admissions.items() if each.action is Action.NONE}

    # What is reserved from the next plan on?
    pushed_bytes = sum(each.swap_out_bytes for each in swap_outs.values())
    room = reservations.measure_room(scene, pushed_bytes, may_swap=can_swap)
    peaks = demand.track_peaks(scene.claims, state.peaks_bytes)
    due = reservations.reserve_for_cronjobs(scene, room, peaks)

    # All of that, by workload.
    wants = risks.exclusive_wants(scene)
    totals = risks.add_up(scene, entering, wear.wear_warning(scene, swap))
    decisions, tracks = {}, {}
    for case in scene.cases:
        verdict = restraints.get(case) or admissions.get(case)
        swap_out = swap_outs.get(case, _NO_SWAP_OUT)
        decision = decisions[case] = Decision(
            workload=case.workload,
            treatment=case.treatment,
            action=verdict.action if verdict else Action.NONE,
            why=verdict.why if verdict else case.why,
            charge=case.charge,
            cpu_cap_millis=cpu_caps.get(case),
            memory_cap_bytes=swap_out.memory_cap_bytes or memory_caps.get(case),
            swap_out_bytes=swap_out.swap_out_bytes or trims.get(case, 0),
            swap_in=case in swap_ins,
            memory_low_bytes=memory.protected_bytes(case, scene),
            evict=case is evicted,
            queue_position=admissions[case].queue_position if case in admissions else None,
            warnings=tuple(risks.risks(case, scene, wants, totals, growth_limits.get(case))),
            failing_probes=probes.failing.get(case, ()),
            growth_limit_bytes=growth_limits.get(case),
            zswap_cap_bytes=0 if copies.bypasses_zswap(case, scene) else swap_out.zswap_cap_bytes,
            raised_swap_bytes=copies.raised_swap_limit_bytes(case, scene),
            copy_bytes=copy_sizes.get(case, 0),
            disk_caps_bytes_per_s=disk_caps.get(case, {}),
            uncharged=case.uncharged,
            override=case.hold,
        )
        remembered: dict[str, Any] = {}
        if case in restraints:
            remembered = holds[case]._asdict() | guards[case]._asdict() | turns[case]._asdict()
            remembered["eased_until_s"] = restraints[case].eased_until_s
            remembered["swap_in"] = backoff.watch_swap_in(case, now_s)
            remembered["early_turn"] = early_turns[case]
            remembered["paused_for_start"] = scene.pauses_for_start
        elif case in entering:
            remembered = {"admitted": decision.why, "entered_s": now_s, "worked_s": now_s}
        if case.treatment.role is not Role.NORMAL:
            tracks[case.workload.uid] = _next_track(case.track, remembered, decision, now_s)

    by_uid = {each.workload.uid: each for each in decisions.values()}
    return Plan(
        decisions={each.uid: by_uid[each.uid] for each in snapshot.box.workloads},
        pool=scene.pool,
        state=State(
            tracks=tracks,
            budget=budget,
            swap=swap,
            planned_s=now_s,
            resumed_s=resumed_s,
            starting_since_s=starting_s,
            system_cpu_millis=scene.pool.system.cpu_millis,
            probe_runs=probes.runs,
            reservations={**scene.reservations, **due},
            peaks_bytes=peaks,
            disks=disk_watches,
            starts=recent_starts,
        ),
        look_again_s=RACING_S if due else requeue_after_s(scene, decisions, restraints, holds),
        sample_probes_s=liveness.sample_every_s(decisions),
        room=room,
        ended_reservations=ended_reservations,
        copy_budget=copy_budget,
        write_budget_bytes=wear.write_budget_bytes(scene.node, config.swap),
    )


def _gather_facts(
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
    given_up = workload.given_up
    workload = _with_credible_ledger(workload, treatment.role, snapshot.box.node.allocatable)
    track = state.tracks.get(uid) or Track(snapshot.now_s, snapshot.now_s)
    hold = snapshot.holds.get(uid) or (None if workload.gated else snapshot.holds.get(EVERYTHING))
    hold = hold or _paused_by_annotation(treatment.pause, snapshot)
    case = Case(workload, treatment, snapshot.box.usage.get(uid, _UNUSED), track, hold)
    case.given_up = given_up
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


def _with_credible_ledger(workload: Workload, role: Role, allocatable: Resources) -> Workload:
    """Whoever writes a pod writes its ledger. A gated pod that claims too much only stays out."""
    if role is not Role.BATCH:
        ledger = workload.requests
    else:
        ledger = workload.ledger if workload.gated else workload.ledger.at_most(allocatable)
    return workload if ledger == workload.ledger else replace(workload, ledger=ledger)


def _next_track(last: Track, remembered: dict[str, Any], decision: Decision, now_s: float) -> Track:
    track = replace(last, **remembered)
    track.action, track.cpu_cap_millis = decision.action, decision.cpu_cap_millis
    track.held_s = backoff.since(last.held_s, now_s, lasting=decision.action is not Action.NONE)
    if decision.workload.working:
        track.admitted, track.worked_s = None, now_s
    return track
