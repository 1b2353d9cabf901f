"""The one CPU cap. Usually there is none, since batch work has the lowest CPU weight.

A weight ranks only siblings in the cgroup tree, so it does not protect Guaranteed pods, BestEffort
pods or host units. While such work waits for CPU, batch work is capped to what is not wanted:

    cap = the node - what all other work uses - what that work waits

The cap depends on no earlier one, so a stall counts once, and it lets go as fast as it takes.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from k3sprio.model.plans import Action, Explanation
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Kind, OnPriority, Resource, Role
from k3sprio.policy.context import Context, Pod, Verdicts, titles
from k3sprio.policy.heat import FLOOR_PERCENT, Heat
from k3sprio.policy.pool import amount_text
from k3sprio.policy.restraints import is_starting_up
from k3sprio.policy.turns import WITHOUT_TURNS

_OUTWEIGHS_MILLIS = 250  # a request that weighs ten times as much as one batch pod
_STIRRING_MILLIS = 10  # a starved pod still gets this much, and quieter normal pods are not watched
_LONGEST_STALL = 0.99
_SETTLING_S = 2
_TURNS_PERCENT = 25  # of the node's CPU, for all that run at turn-cpu
_AT_CAP_PERCENT = 80
_WORTH_A_WRITE_PERCENT = 5


class Cap(NamedTuple):
    capped: Mapping[Pod, Explanation]  # the pods that share it
    millis: int | None  # None while it holds nobody back
    exposed: Sequence[Pod]  # the work that weights do not protect
    needy: Collection[Pod]  # those of them that the cap makes room for
    contended_s: Mapping[str, float]
    since_s: float | None  # of this stretch with a cap, or since it was last taken for more work


def decide_cap(context: Context, heat: Heat) -> Cap:
    node, config, now_s = context.node, context.config, context.now_s
    batch = [pod for pod in context.admitted if pod.workload.working and not pod.exempt]
    running = sum(pod.state.action is not Action.PAUSE for pod in batch)
    # As of the last plan, so that a long rest of the loop does not end a contention.
    earliest_s = now_s - context.elapsed_s - config.priority.idle_delay_s
    recent_s = {uid: s for uid, s in context.last.cpu_contended_s.items() if s >= earliest_s}
    exposed = [pod for pod in context.pods if batch and _is_exposed(pod, running, recent_s)]

    def needs_cap(pod: Pod) -> bool:
        """The cap ends the waiting, so it stays for as long as the pod is busy."""
        is_busy = pod.usage.cpu_millis >= config.priority.busy_cpu_millis
        stalls = (pod.usage.cpu_stall_percent or 0) >= config.priority.stall_percent
        return stalls or (is_busy and pod.workload.uid in recent_s)

    needy = list(filter(needs_cap, exposed))
    contended_s = recent_s | {pod.workload.uid: now_s for pod in needy}
    is_new = any(recent_s.get(pod.workload.uid) != context.last.planned_s for pod in needy)
    began_s = context.last.cpu_capped_since_s
    since_s = now_s if is_new or began_s is None else began_s
    capped: dict[Pod, Explanation] = {}
    limits_millis = []
    if (over := _over_the_trigger(context, batch)) is not None:
        capped, percent = over, config.pool.cpu.usage.target_percent
        limits_millis.append(node.capacity.cpu_millis * percent // 100)
    if contenders := [pod for pod in exposed if pod.workload.uid in contended_s]:
        capped = dict.fromkeys(batch, _why(contenders))  # between bursts too, which make no history
    if needy:
        waits_millis = (_wait_millis(pod, now_s - since_s < _SETTLING_S) for pod in needy)
        limits_millis.append(node.capacity.cpu_millis - sum(waits_millis))
    if heat.why:
        capped = dict.fromkeys(batch, heat.why)
    others_millis = max(0, node.used.cpu_millis - sum(pod.usage.cpu_millis for pod in capped))
    if heat.why and batch:
        floor_millis = node.capacity.cpu_millis * FLOOR_PERCENT // 100
        limits_millis.append(max(heat.node_millis, others_millis + floor_millis))
    millis = max(0, min(limits_millis) - others_millis) if limits_millis else None
    return Cap(capped, millis, exposed, needy, contended_s, None if millis is None else since_s)


def share_cap(context: Context, cap: Cap, verdicts: Verdicts) -> Mapping[Pod, int]:
    """The `cpu.max` of each throttled pod that gets one."""
    batch = context.config.batch
    throttled = {
        p: why.reason for p, (action, why) in verdicts.items() if action is Action.THROTTLE
    }
    floors = {
        pod: batch.probe_cpu_floor_millis
        if pod.workload.kept_probes or is_starting_up(pod)
        else batch.cpu_floor_millis
        for pod in throttled
    }
    caps = {pod: floors[pod] for pod, reason in throttled.items() if reason in WITHOUT_TURNS}
    asked_to_pause = [
        pod
        for pod in throttled
        if context.claims and pod.settings.on_priority is OnPriority.PAUSE and pod not in caps
    ]
    for pod in asked_to_pause:
        share_millis = (
            context.node.capacity.cpu_millis * _TURNS_PERCENT // 100 // len(asked_to_pause)
        )
        caps[pod] = max(floors[pod], min(batch.turn_cpu_millis, share_millis))
    if cap.millis is not None:
        sharing = {pod: floors[pod] for pod in throttled if pod in cap.capped and pod not in caps}
        caps |= _fair_shares(sharing, cap.millis - sum(caps.values()))
    return {pod: _steadied(pod, millis, floors[pod]) for pod, millis in caps.items()}


def _is_exposed(pod: Pod, batch_pods: int, contenders: Collection[str]) -> bool:
    workload, role = pod.workload, pod.settings.role
    is_stirring = pod.usage.cpu_millis >= _STIRRING_MILLIS or workload.uid in contenders
    if role is Role.BATCH or (role is Role.NORMAL and not is_stirring):
        return False
    outweighs = workload.requests.cpu_millis >= _OUTWEIGHS_MILLIS * max(1, batch_pods)
    is_sibling = workload.kind is Kind.POD and workload.qos_class == "Burstable"
    return workload.working and not (is_sibling and outweighs)


def _wait_millis(pod: Pod, is_settling: bool) -> int:
    """Pressure is a share of the time on the CPUs that the pod wants, which are one at least.

    Threads that batch work has crowded onto one CPU wait only for each other, so that counts too
    until they have spread out. Any longer, it would starve batch work beside pinned threads.
    """
    usage, limit_millis = pod.usage, pod.workload.limits.cpu_millis
    percent = (is_settling and usage.cpu_wait_percent) or usage.cpu_stall_percent or 0
    stall = min(percent / 100, _LONGEST_STALL)
    millis = round(stall * max(1000, usage.cpu_millis / (1 - stall)))
    return min(millis, max(0, limit_millis - usage.cpu_millis)) if limit_millis else millis


def _why(contenders: Sequence[Pod]) -> Explanation:
    if priority := [pod for pod in contenders if pod.settings.role is Role.PRIORITY]:
        return Explanation(Reason.PRIORITY_STALLED, titles(priority))
    return Explanation(Reason.CPU_POOL, f"{titles(contenders)} had to wait for CPU")


def _over_the_trigger(context: Context, batch: Sequence[Pod]) -> dict[Pod, Explanation] | None:
    """The pods that `pool.cpu.usage` caps. It lets go once none of them reaches its cap."""
    trigger, node = context.config.pool.cpu.usage, context.node
    if not trigger.enabled:
        return None
    threshold = trigger.priority_threshold
    pods = [pod for pod in batch if threshold is None or pod.workload.priority <= threshold]
    is_over = node.used.cpu_millis * 100 >= node.capacity.cpu_millis * trigger.upper_percent
    caps = ((pod.usage.cpu_millis, pod.state.cpu_cap_millis) for pod in pods)
    if not (is_over or any(cap and used * 100 >= cap * _AT_CAP_PERCENT for used, cap in caps)):
        return None
    whole = amount_text(Resource.CPU, node.capacity.cpu_millis)
    detail = f"it is held to {trigger.target_percent}% of {whole}"
    return dict.fromkeys(pods, Explanation(Reason.CPU_USAGE, detail))


def _fair_shares(floors: Mapping[Pod, int], total_millis: int) -> dict[Pod, int]:
    """Max-min fairness. Each asks for half as much again as it uses, so that it can grow."""
    shares, left_millis = dict(floors), max(0, total_millis - sum(floors.values()))
    asks = {pod: max(0, pod.usage.cpu_millis * 3 // 2 - floors[pod]) for pod in floors}
    for served, pod in enumerate(sorted(asks, key=asks.__getitem__)):
        given_millis = min(asks[pod], left_millis // (len(asks) - served))
        shares[pod] += given_millis
        left_millis -= given_millis
    return {pod: millis + left_millis // len(shares) for pod, millis in shares.items()}


def _steadied(pod: Pod, millis: int, floor_millis: int) -> int:
    before = pod.state.cpu_cap_millis or 0
    is_near = abs(millis - before) * 100 < before * _WORTH_A_WRITE_PERCENT
    return before if is_near and before >= floor_millis else millis
