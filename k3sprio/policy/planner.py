"""One snapshot in, a decision on every workload out. Start with `plan`."""

from collections.abc import Collection, Mapping

from k3sprio.config.settings import Config
from k3sprio.model.plans import (
    NEVER_S,
    Action,
    BatchState,
    Decision,
    Explanation,
    Plan,
    Room,
    State,
)
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import NOTHING, Role
from k3sprio.policy import (
    copies,
    cpu,
    disks,
    fit,
    guards,
    liveness,
    memory,
    need,
    pool,
    queue,
    restraints,
    risks,
    turns,
    wear,
)
from k3sprio.policy.accounts import keep_accounts
from k3sprio.policy.blocking import decide_lent_requests
from k3sprio.policy.context import Context, Pod, since
from k3sprio.policy.deadlines import decide_deadlines
from k3sprio.policy.drain import mark_awaited
from k3sprio.policy.heat import decide_heat
from k3sprio.policy.oom import decide_oom_scores
from k3sprio.policy.pods import is_admitted, is_queued, read_pods
from k3sprio.policy.requeue import requeue_after_s
from k3sprio.policy.reservations import decide_reservations, due_to_leave
from k3sprio.policy.withheld import withheld_shares

_NO_MOVE = memory.Move()


def plan(snapshot: Snapshot, last: State, config: Config) -> Plan:
    """Each step is a pure function of the context, and of the earlier results that it is given."""
    now_s, node = snapshot.now_s, snapshot.observed.node
    swap = guards.watch_swap(node, last.swap, now_s, config)
    may_swap = guards.may_swap(node, swap, config.swap)
    may_write = guards.may_write(node, swap, config.swap)

    # What does priority work need, and what does that leave?
    pods = read_pods(snapshot, last, config)
    claims = [pod for pod in pods if pod.why.reason in need.CLAIMING]
    admitted, queued = list(filter(is_admitted, pods)), list(filter(is_queued, pods))
    drain = mark_awaited(pods, admitted, queued, snapshot)
    need.limit_loans(claims, pool.usable_swap_bytes(node.swap, config.swap))
    swappable_bytes = pool.movable_bytes(admitted, node, config) if may_swap else 0
    reserved = decide_reservations(snapshot, last, config, claims, swappable_bytes)
    reserved_bytes = sum(each.size_bytes for each in reserved.reservations.values())
    left = pool.size_pool(node, pods, reserved_bytes, config)
    context = Context(
        snapshot, last, config, left, pods, claims, admitted, queued, reserved.reservations
    )

    # Which batch work runs?
    forced, start = restraints.for_all(context), restraints.pause_for_start(context)
    due = turns.decide_turns(context, may_write=may_write)
    displaced = due_to_leave(context, fit.fit_memory(context, turns.first_for_memory(context, due)))
    guarded, evicted, swap = guards.decide_guards(context, swap)
    no_room = {**displaced, **{pod: guard.why for pod, guard in guarded.items()}}
    heat = decide_heat(context)
    cap = cpu.decide_cap(context, heat)
    on_spare_cpu = cap.capped if claims else {**fit.fit_cpu(context, displaced), **cap.capped}
    growth_limits = memory.limit_growth(context)
    verdicts = restraints.decide_verdicts(
        context,
        forced,
        start.why,
        no_room,
        on_spare_cpu,
        out_of_memory=memory.is_used_up(context, growth_limits),
    )
    verdicts = restraints.without_harm(
        context, turns.with_turns(context, verdicts, due, may_write=may_write)
    )
    closed = forced.why if forced and forced.action is Action.PAUSE else start.why
    admissions = queue.decide_admissions(context, displaced, closed)

    # With how much CPU, memory and disk?
    cpu_caps = cpu.share_cap(context, cap, verdicts)
    moves = memory.decide_moves(context, verdicts, no_room, may_swap=may_swap)
    moving = {*no_room, *(pod for pod, move in moves.items() if move.swap_in)}
    trims, swap = memory.decide_trims(context, swap, moving, may_swap=may_swap)
    copy_sizes, copy_budget = copies.decide_copies(context, swap, moving)
    disk_watches = disks.watch_disks(context)
    leaving = {pod for pod, move in moves.items() if move.swap_out_bytes}
    disk_caps = disks.decide_disk_caps(context, disk_watches, verdicts, leaving)
    oom_scores, lent_requests = decide_oom_scores(context), decide_lent_requests(context)

    # Which clocks stand still?
    probes = liveness.count_failures(context)
    withheld = withheld_shares(context)
    held = {pod for pod, each in verdicts.items() if each.action is Action.PAUSE}
    held |= {pod for pod, each in admissions.items() if each.action is Action.QUEUE}
    deadlines = decide_deadlines(context, withheld, held)

    # All of that, by workload.
    entering = {pod for pod, each in admissions.items() if each.action is Action.NONE}
    wants = risks.exclusive_wants(context)
    totals = risks.add_up(context, entering, wear.wear_warning(context, swap))
    decisions = {}
    for pod in pods:
        verdict, move = verdicts.get(pod) or admissions.get(pod), moves.get(pod, _NO_MOVE)
        is_charged = pod in verdicts or pod.why.reason in need.CLAIMING
        decisions[pod] = Decision(
            workload=pod.workload,
            settings=pod.settings,
            action=verdict.action if verdict else Action.NONE,
            why=verdict.why if verdict else pod.why,
            charge=pod.need,
            uncharged=pod.unused if is_charged else NOTHING,
            override=pod.override,
            idle=pod.idle,
            queue_position=admissions[pod].queue_position if pod in admissions else None,
            room=admissions[pod].room if pod in admissions else NOTHING,
            cpu_cap_millis=cpu_caps.get(pod),
            memory_cap_bytes=move.cap_bytes,
            growth_limit_bytes=growth_limits.get(pod),
            memory_low_bytes=memory.protected_bytes(pod, context),
            swap_out_bytes=move.swap_out_bytes or trims.get(pod, 0),
            swap_in=move.swap_in,
            zswap_cap_bytes=0 if copies.bypasses_zswap(pod, context) else move.zswap_cap_bytes,
            raised_swap_bytes=copies.raised_swap_limit_bytes(pod, context),
            copy_bytes=copy_sizes.get(pod, 0),
            disk_caps_bytes_per_s=disk_caps.get(pod, {}),
            evict=pod is evicted,
            oom_score_adj=oom_scores.get(pod),
            lent_requests=lent_requests.get(pod, frozenset()),
            warnings=tuple(risks.risks(pod, context, wants, totals, growth_limits.get(pod))),
            failing_probes=probes.failing.get(pod, ()),
        )

    state = State(
        planned_s=now_s,
        priority={p.workload.uid: p.activity for p in pods if p.settings.role is Role.PRIORITY},
        batch={
            pod.workload.uid: _remember(
                pod, decisions[pod], context, withheld[pod], displaced, guarded, due, entering
            )
            for pod in (*admitted, *queued)
        },
        boot_peaks_bytes=need.remember_peaks(claims, last.boot_peaks_bytes),
        earlier_peaks_bytes=last.earlier_peaks_bytes,
        accounts=keep_accounts(context, withheld),
        reservations=reserved.reservations,
        swap_credit_s=due.credit_s,
        memory_turn_until_s=due.memory_until_s,
        start_credit_s=start.credit_s,
        pausing_for_start=start.why is not None,
        cpu_contended_s=cap.contended_s,
        cpu_capped_since_s=cap.since_s,
        heat=heat.state,
        mains_s=restraints.mains_seen_s(context),
        swap=swap,
        disks=disk_watches,
        probe_runs=probes.runs,
        ran_s=deadlines.ran_s,
    )
    trimmed = (pod for pod in pods if config.swap.trim and pod.settings.swap_bytes)
    watched = {pod.workload.uid for pod in (*cap.exposed, *trimmed, *admitted)}
    by_uid = {pod.workload.uid: decision for pod, decision in decisions.items()}
    pushed_bytes = sum(move.swap_out_bytes for move in moves.values())
    return Plan(
        decisions={each.uid: by_uid[each.uid] for each in snapshot.observed.workloads},
        pool=left,
        state=state,
        requeue_after_s=requeue_after_s(context, verdicts, cap, reserved.next_in_s),
        watch_stalls=frozenset(watched | {uid for uid, _, _ in probes.runs}),
        cpu_alarms=frozenset(pod.workload.uid for pod in {*cap.exposed} - {*cap.needy}),
        sample_probes_s=liveness.sample_every_s(decisions),
        room=Room(
            free_bytes=max(0, node.available_bytes - left.margin.memory_bytes),
            swappable_bytes=swappable_bytes,
            copied_bytes=min(swappable_bytes, sum(pod.usage.copied_bytes for pod in admitted)),
            missing_bytes=reserved_bytes
            and max(reserved_bytes - node.available_bytes, pushed_bytes),
        ),
        ended_reservations=reserved.ended,
        copy_budget=copy_budget,
        write_budget_bytes=wear.write_budget_bytes(node, config.swap),
        extensions=deadlines.changes,
        drain=drain,
    )


def _remember(
    pod: Pod,
    decision: Decision,
    context: Context,
    withheld_share: float,
    displaced: Mapping[Pod, Explanation],
    guarded: Mapping[Pod, guards.Guard],
    due: turns.Turns,
    entering: Collection[Pod],
) -> BatchState:
    last, guard, now_s = pod.state, guarded.get(pod), context.now_s
    if pod in entering:
        return BatchState(now_s, now_s, admitted=decision.why)
    withheld_s = withheld_share * context.elapsed_s
    has_room = not (pod in displaced or guard)
    returning_until_s, least_swap_bytes = memory.way_back(pod, now_s, has_room=has_room)
    return BatchState(
        entered_s=last.entered_s,
        worked_s=now_s if pod.workload.working else last.worked_s,
        action=decision.action,
        reason=decision.why.reason,
        held_s=since(last.held_s, now_s, lasting=decision.action is not Action.NONE),
        admitted=None if pod.workload.working else last.admitted,
        cpu_cap_millis=decision.cpu_cap_millis,
        displaced=displaced.get(pod),
        displaced_s=now_s if pod in displaced and not last.displaced else last.displaced_s,
        guard=guard.why if guard else None,
        guard_until_s=guard.until_s if guard else NEVER_S,
        owed_s=due.owed_s.get(pod, 0),
        turn_until_s=due.until_s.get(pod, NEVER_S),
        returning_until_s=returning_until_s,
        least_swap_bytes=least_swap_bytes,
        has_disk_cap=bool(decision.disk_caps_bytes_per_s),
        withheld_s=last.withheld_s + withheld_s,
        held_back_s=0 if last.held_s is None else last.held_back_s + withheld_s,
    )
