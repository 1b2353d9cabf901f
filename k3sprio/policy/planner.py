"""One snapshot in, a decision on every workload out. Start with `plan`."""

from dataclasses import replace
from typing import Any

from k3sprio.config.settings import Config
from k3sprio.model.plans import Action, Decision, Plan, State, Track
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import Role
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
    wear,
)
from k3sprio.policy.facts import gather_facts
from k3sprio.policy.guards import decide_guards, may_swap, may_write, watch_swap
from k3sprio.policy.holds import decide_holds
from k3sprio.policy.requeue import RACING_S, requeue_after_s
from k3sprio.policy.restraints import decide_verdicts, soften, standing_order
from k3sprio.policy.turns import decide_turns

_NO_SWAP_OUT = memory.SwapOut()


def plan(snapshot: Snapshot, state: State, config: Config) -> Plan:
    """Each step is a pure function of the facts, and of the earlier results that it is given."""
    now_s = snapshot.now_s
    scene, ended_reservations, recent_starts = gather_facts(snapshot, state, config)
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


def _next_track(last: Track, remembered: dict[str, Any], decision: Decision, now_s: float) -> Track:
    track = replace(last, **remembered)
    track.action, track.cpu_cap_millis = decision.action, decision.cpu_cap_millis
    track.held_s = backoff.since(last.held_s, now_s, lasting=decision.action is not Action.NONE)
    if decision.workload.working:
        track.admitted, track.worked_s = None, now_s
    return track
