"""A plan, as the status that people and programs read."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from k3sprio import __version__
from k3sprio.config.settings import allowance_text
from k3sprio.model.names import some_of
from k3sprio.model.plans import Account, Action, Decision, Plan, Wait, Waits
from k3sprio.model.quantities import duration_text, human_bytes, human_duration
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.status import (
    Amounts,
    ContainerStatus,
    DrainStatus,
    NodeStatus,
    PoolStatus,
    RoomStatus,
    Status,
    WaitsStatus,
    WorkloadStatus,
)
from k3sprio.model.workloads import NOTHING, Container, Phase, Resources, Role
from k3sprio.policy.outlook import Outlook, outlooks
from k3sprio.policy.wear import written_today_bytes

STATES = {Action.QUEUE: "queued", Action.THROTTLE: "throttled", Action.PAUSE: "paused"}
_NO_OUTLOOK, _NO_ACCOUNT = Outlook(), Account()


def describe(snapshot: Snapshot, plan: Plan) -> Status:
    notices, ahead = list(snapshot.observed.notices), outlooks(snapshot, plan)
    if peers := snapshot.observed.node.peers:
        notices.append(
            f"The cluster has {peers + 1} nodes, so no pod is queued or has its requests lowered, "
            "and only this node's pods are restrained."
        )
    return {
        "version": __version__,
        "at": snapshot.now_at,
        "summary": _opening(snapshot, plan) + _summary(plan),
        "notices": notices,
        "node": _node(snapshot, plan),
        "pool": _pool(plan),
        "room": _room(snapshot, plan),
        "reservations": [
            {
                "holder": each.holder,
                "cronjob": key,
                "size_bytes": each.size_bytes,
                "expires_in_s": each.until_s - snapshot.now_s,
            }
            for key, each in plan.state.reservations.items()
        ],
        "drain": _drain(snapshot, plan, ahead),
        "priority_waits": _waits(plan.state.accounts.worst_waits_s),
        "pods": [_workload(each, snapshot, plan, ahead) for each in plan.decisions.values()],
        "sections": {},
    }


def describe_workload(decision: Decision, snapshot: Snapshot, plan: Plan) -> WorkloadStatus:
    return _workload(decision, snapshot, plan, outlooks(snapshot, plan))


def _workload(
    decision: Decision, snapshot: Snapshot, plan: Plan, by_uid: Mapping[str, Outlook]
) -> WorkloadStatus:
    workload = decision.workload
    usage, batch = snapshot.observed.usage.get(workload.uid), plan.state.batch.get(workload.uid)
    ahead = by_uid.get(workload.uid, _NO_OUTLOOK)
    account = plan.state.accounts.by_uid.get(workload.uid, _NO_ACCOUNT)
    return {
        "uid": workload.uid,
        "kind": workload.kind.value,
        "namespace": workload.namespace,
        "name": workload.name,
        "role": decision.settings.role.value,
        "role_source": decision.settings.source,
        "action": decision.action.value,
        "state": _state(decision),
        "reason": decision.why.reason.value,
        "message": str(decision.why),
        "claims": decision.claims,
        "held_back_s": batch.held_back_s if batch and batch.held_s is not None else None,
        "queue_position": decision.queue_position,
        "waits_for": ahead.waits_for,
        "next_run_s": ahead.next_run_s,
        "blockers": list(ahead.blockers),
        "starts_in_s": ahead.estimate.starts_in_s,
        "ends_in_s": ahead.estimate.ends_in_s,
        "estimate_basis": ahead.estimate.basis,
        "pending_s": account.waits_s.get(Wait.PENDING),
        "is_pending": account.is_pending,
        "waits": _waits(account.waits_s) if account.measured_s else None,
        "waits_measured_s": account.measured_s,
        "priority": workload.priority,
        "requests": _amounts(workload.requests),
        "ledger": _amounts(workload.ledger),
        "charge": _amounts(decision.charge),
        "uncharged": _amounts(decision.uncharged),
        "cpu_millis": usage.cpu_millis if usage else None,
        "memory_bytes": usage.memory_bytes if usage else None,
        "swap_bytes": usage.swap_bytes if usage else None,
        "copied_bytes": usage.copied_bytes if usage else None,
        "cpu_cap_millis": decision.cpu_cap_millis,
        "memory_cap_bytes": decision.memory_cap_bytes,
        "settings": _settings(decision),
        "warnings": [
            {"reason": why.reason.value, "message": str(why)} for why in decision.warnings
        ],
        "notes": [
            *_notes(decision),
            *_deadline_notes(decision, snapshot, plan),
            *_lending_notes(decision, plan),
            *_drain_notes(workload.uid, plan),
        ],
        "containers": [_container(container, decision) for container in workload.containers],
    }


def _amounts(resources: Resources) -> Amounts:
    return {"cpu_millis": resources.cpu_millis, "memory_bytes": resources.memory_bytes}


def _waits(waits_s: Waits) -> WaitsStatus:
    cpu_s, memory_s, io_s = map(waits_s.get, (Wait.CPU, Wait.MEMORY, Wait.IO))
    return {"cpu_s": cpu_s, "memory_s": memory_s, "io_s": io_s}


def _state(decision: Decision) -> str:
    workload = decision.workload
    if workload.phase is Phase.FINISHED:
        return "finished"
    if workload.deleting:
        return "terminating"
    return STATES.get(decision.action) or ("running" if workload.working else "waiting")


def _drain(snapshot: Snapshot, plan: Plan, ahead: Mapping[str, Outlook]) -> DrainStatus | None:
    if not (plan.drain and (request := snapshot.observed.node.drain)):
        return None
    usage, decisions = snapshot.observed.usage, plan.decisions
    awaited = [(decisions[uid].workload, _state(decisions[uid])) for uid in plan.drain.awaited]
    ignored = [(decisions[uid].workload, why) for uid, why in plan.drain.ignored.items()]
    return {
        "drained": not awaited,
        "began_at": request.began_at,
        "until_at": None if math.isinf(request.until_at) else request.until_at,
        "waits_for": [
            {
                "uid": pod.uid,
                "namespace": pod.namespace,
                "name": pod.name,
                "state": state,
                "ran_s": max(0, snapshot.now_at - pod.started_at) if pod.started_at else 0,
                "cpu_s": usage[pod.uid].cpu_used_s if pod.uid in usage else 0,
                "ends_in_s": ahead.get(pod.uid, _NO_OUTLOOK).estimate.ends_in_s,
            }
            for pod, state in awaited
        ],
        "ignores": [{"namespace": p.namespace, "name": p.name, "why": why} for p, why in ignored],
    }


def _opening(snapshot: Snapshot, plan: Plan) -> str:
    power = snapshot.observed.node.power
    states = (
        "On battery. " * bool(power and power.battery),
        "Too hot. " * (plan.state.heat.share is not None),
        ("Draining. " if plan.drain.awaited else "Drained. ") if plan.drain else "",
    )
    return "".join(states)


def _summary(plan: Plan) -> str:
    claims = [each.workload.title for each in plan.decisions.values() if each.claims]
    if not claims:
        opening = "No priority work"
    elif len(claims) == 1:
        opening = f"{claims[0]} has priority"
    else:
        opening = f"{claims[0]} and {len(claims) - 1} more have priority"
    if plan.pool.reserved_bytes:
        opening += f"; {human_bytes(plan.pool.reserved_bytes)} reserved"
    batch = [each for each in plan.decisions.values() if each.settings.role is Role.BATCH]
    counts = Counter(map(_state, batch))
    states = ("paused", "throttled", "running", "waiting", "queued")
    parts = [f"{counts[state]} {state}" for state in states if counts[state]]
    summary = f"{opening}; batch: {', '.join(parts)}" if parts else f"{opening}; no batch work"
    at_risk = sum(bool(each.warnings) for each in batch)
    return f"{summary}; {at_risk} at risk." if at_risk else f"{summary}."


def _node(snapshot: Snapshot, plan: Plan) -> NodeStatus:
    node = snapshot.observed.node
    swap, pressure = node.swap, node.pressure
    return {
        "name": node.name,
        "capacity": _amounts(node.capacity),
        "used": _amounts(node.used),
        "swap": {
            "disk_bytes": swap.disk_bytes,
            "zram_bytes": swap.zram_bytes,
            "used_bytes": swap.used_bytes,
            "usable_bytes": plan.pool.usable_swap_bytes,
            "in_bytes_per_s": swap.in_bytes_per_s,
            "out_bytes_per_s": swap.out_bytes_per_s,
            "written_bytes": swap.written_bytes,
            "written_today_bytes": written_today_bytes(node, plan.state.swap),
            "daily_write_budget_bytes": plan.write_budget_bytes,
        },
        "pressure": {
            "cpu_percent": pressure.cpu_percent,
            "memory_percent": pressure.memory_percent,
            "memory_full_percent": pressure.memory_full_percent,
            "io_percent": pressure.io_percent,
        }
        if pressure
        else None,
        "cpu_celsius": node.temperature.celsius if node.temperature else None,
        "on_battery": bool(node.power.battery) if node.power else None,
    }


def _pool(plan: Plan) -> PoolStatus:
    pool = plan.pool
    admitted = [
        each
        for each in plan.decisions.values()
        if each.settings.role is Role.BATCH and each.action is not Action.QUEUE
    ]
    charges = (each.charge for each in admitted if each.action is not Action.PAUSE)
    return {
        "allocatable": _amounts(pool.allocatable),
        "margin": _amounts(pool.margin),
        "system": _amounts(pool.system),
        "others": _amounts(pool.others),
        "overcommit": _amounts(pool.overcommit),
        "size": _amounts(pool.size),
        "charged": _amounts(sum(charges, NOTHING)),
        "reserved": _amounts(Resources(0, pool.reserved_bytes)),
        "lent": _amounts(pool.lent),
        "admitted": _amounts(sum((each.charge + each.uncharged for each in admitted), NOTHING)),
    }


def _room(snapshot: Snapshot, plan: Plan) -> RoomStatus:
    room, speed_bytes_per_s = plan.room, snapshot.observed.node.swap.reclaim_bytes_per_s
    uncopied_bytes = room.swappable_bytes - room.copied_bytes
    return {
        "free_bytes": room.free_bytes,
        "copied_bytes": room.copied_bytes,
        "swappable_bytes": uncopied_bytes,
        "swap_out_s": uncopied_bytes / speed_bytes_per_s if speed_bytes_per_s else None,
        "missing_bytes": room.missing_bytes,
    }


def _settings(decision: Decision) -> dict[str, str]:
    settings, shown = decision.settings, {}
    if settings.role is Role.PRIORITY:
        return {"active-when": settings.active_when.value, "lend": str(settings.lend).lower()}
    if settings.role is Role.BATCH:
        shown["on-priority"] = settings.on_priority.value
        shown["max-pause"] = duration_text(settings.max_pause_s)
        shown["keep-requests"] = str(settings.keep_requests).lower()
        shown["keep-probes"] = str(settings.keep_probes).lower()
        shown["keep-deadline"] = str(settings.keep_deadline).lower()
    if settings.swap_bytes is not None:
        shown["swap"] = allowance_text(settings.swap_bytes)
    return shown


def _notes(decision: Decision) -> Iterator[str]:
    workload = decision.workload
    if decision.settings.role is not Role.BATCH:
        return
    if workload.behind_service or any(each.has_readiness_probe for each in workload.containers):
        yield "NotReady is expected while it is paused, and passes when it resumes."
    if caps := decision.disk_caps_bytes_per_s:
        speed = human_bytes(min(caps.values()))
        yield f"It gets {speed} a second of a disk that priority work is using."
    if lent := " and ".join(sorted(decision.lent_requests)):
        yield f"Its request for {lent} is lowered while a more important pod needs the room."
    if workload.raised_probes:
        yield "Probe failures do not count towards a restart while k3sprio slows or pauses it."
    for each in decision.failing_probes:
        yield (
            f"Container {each.container.name} has failed its {each.type.label} probe "
            f"{each.failures} times in a row, and is stopped after {each.failures_left} more."
        )
    if workload.kept_probes:
        yield "The kubelet enforces its liveness probe, so it is throttled where others are paused."
    if decision.action is Action.PAUSE and workload.containers:
        yield "kubectl exec fails while it is paused; exec probes are skipped and restart nothing."


def _deadline_notes(decision: Decision, snapshot: Snapshot, plan: Plan) -> Iterator[str]:
    pod = decision.workload
    jobs = (j for j in snapshot.observed.jobs if (j.namespace, j.name) == (pod.namespace, pod.job))
    for deadline in filter(None, (pod.deadline, *jobs)):
        if deadline.own_s and (ran_s := plan.state.ran_s.get(deadline.uid)) is not None:
            whose = "Its Job" if deadline.kind == "Job" else "It"
            yield (
                f"{whose} has used {human_duration(ran_s)} of its deadline of "
                f"{human_duration(deadline.own_s)}."
            )


def _drain_notes(uid: str, plan: Plan) -> Iterator[str]:
    if plan.drain and uid in plan.drain.awaited:
        yield "The node is being drained, and the drain waits for it."
    elif plan.drain and uid in plan.drain.ignored:
        yield f"The drain does not wait for it, since {plan.drain.ignored[uid]}."


def _lending_notes(decision: Decision, plan: Plan) -> Iterator[str]:
    unused_bytes = decision.uncharged.memory_bytes
    if not decision.claims:
        return
    if unused_bytes:
        yield f"It lends {human_bytes(unused_bytes)} of its request to batch work until it grows."
    paused = [d.workload.title for d in plan.decisions.values() if d.action is Action.PAUSE]
    if paused and decision.idle:
        yield (
            f"It is idle, and may be waiting for paused batch work: {some_of(paused)}. "
            "To let that run, use k3sprio resume with --for."
        )


def _container(container: Container, decision: Decision) -> ContainerStatus:
    return {
        "name": container.name,
        "id": container.id,
        "restarts": container.restarts,
        "frozen": None,
        "swap_bytes": None,
        "swap_allowance_bytes": None,
        "swap_note": _swap_note(container, decision),
    }


def _swap_note(container: Container, decision: Decision) -> str:
    settings = decision.settings
    if settings.role is Role.PRIORITY:
        return "priority work is never swapped"
    if decision.raised_swap_bytes:
        return "set by k3sprio, with room to keep a copy of its memory"
    if settings.swap_bytes is not None:
        return "set by k3sprio" if settings.swap_bytes else "swap is turned off for it"
    if settings.system:
        return "left to the kubelet"
    if decision.workload.qos_class != "Burstable":
        limited = f"none to a {decision.workload.qos_class} pod"
    elif container.requests.memory_bytes in (0, container.limits.memory_bytes):
        limited = "none where the memory request is missing or equals the limit"
    else:
        limited = "the same share of swap as the request is of RAM"
    return (
        f"left to the kubelet: its default, NoSwap, gives none, and LimitedSwap gives {limited}; "
        "the annotation k3sprio.io/swap allows more"
    )
