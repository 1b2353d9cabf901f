"""Whether each admitted batch pod runs, is throttled or is paused. Read `_wanted` top to bottom."""

from collections.abc import Mapping
from typing import NamedTuple

from k3sprio.model.plans import Action, Explanation
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Container, OnPriority
from k3sprio.policy.context import Context, Pod, Verdict, Verdicts, titles

_START_SHARE = 0.1  # of the time, at most, is batch work paused for starts
_MOST_START_CREDIT_S, _LEAST_START_CREDIT_S = 30, 5  # a shorter pause would not see a start through
_START_MILLIS, _START_PERCENT = 2000, 90  # what the kubelet and the runtime can use for a start
_DISK_WAIT_PERCENT = 5
_LONGEST_OUTAGE_S = 86400  # a node that has had no mains for longer lives on its battery


class StartPause(NamedTuple):
    why: Explanation | None
    credit_s: float


def pause_for_start(context: Context) -> StartPause:
    """The kubelet and containerd are host units, which a pod's low CPU weight does not help."""
    last = context.last
    credit_s = min(last.start_credit_s, _MOST_START_CREDIT_S)
    credit_s += (_START_SHARE - last.pausing_for_start) * context.elapsed_s
    starts = [pod for pod in context.starting if not pod.idle]  # an idle one may wait for batch
    if last.pausing_for_start:
        pauses = credit_s > 0
    else:
        pauses = credit_s >= _LEAST_START_CREDIT_S and bool(starts) and _slows_a_start(context)
    why = Explanation(Reason.PRIORITY_STARTING, titles(starts)) if starts and pauses else None
    return StartPause(why, min(credit_s, _MOST_START_CREDIT_S))


def _slows_a_start(context: Context) -> bool:
    node = context.node
    start_millis = min(_START_MILLIS, node.capacity.cpu_millis * _START_PERCENT // 100)
    batch_millis = sum(pod.usage.cpu_millis for pod in context.admitted)
    pods_millis = sum(pod.usage.cpu_millis for pod in context.pods if not pod.is_starting)
    short_of_cpu = batch_millis > 0 and node.capacity.cpu_millis - pods_millis < start_millis
    busy_disk = node.pressure.io_percent >= _DISK_WAIT_PERCENT if node.pressure else node.disks
    working = [pod for pod in context.admitted if pod.workload.working]
    unmeasured = any(not pod.footprint_bytes for pod in working)
    return bool(working and (short_of_cpu or busy_disk or unmeasured))


def mains_seen_s(context: Context) -> float:
    """To the minute, so that the checkpoint is not written at each plan."""
    power = context.node.power
    return context.now_s // 60 * 60 if power and not power.battery else context.last.mains_s


def for_all(context: Context) -> Verdict | None:
    """What the node's health, its battery or a time window asks of all batch work."""
    snapshot = context.snapshot
    if snapshot.node_problem:
        return Verdict(Action.PAUSE, Explanation(Reason.NODE_PROBLEM, snapshot.node_problem))
    power, outage_s = context.node.power, context.now_s - context.last.mains_s
    pauses = context.config.batch.on_battery == "pause" and outage_s < _LONGEST_OUTAGE_S
    if power and power.battery and pauses:
        return Verdict(Action.PAUSE, Explanation(Reason.ON_BATTERY, power.battery))
    now_open = [window for window in context.config.windows if window.is_open(snapshot.now_at)]
    if window := min(now_open, key=lambda each: each.action != "pause", default=None):
        return Verdict(Action(window.action), Explanation(Reason.TIME_WINDOW, window.name))
    return None


def decide_verdicts(
    context: Context,
    forced: Verdict | None,
    start: Explanation | None,
    no_room: Mapping[Pod, Explanation],
    on_spare_cpu: Mapping[Pod, Explanation],
    *,
    out_of_memory: bool,
) -> Verdicts:
    beside = (
        Explanation(Reason.PRIORITY_RUNNING, titles(context.claims)) if context.claims else None
    )

    def _wanted(pod: Pod) -> tuple[Action, Explanation]:
        mode = pod.settings.on_priority
        if pod.exempt:
            return Action.NONE, pod.why
        if pod.workload.has_exited:
            return Action.NONE, Explanation(Reason.EXITED)
        if not pod.workload.working:
            return Action.NONE, pod.state.admitted or pod.why
        if pod.override:
            return Action.PAUSE, Explanation(Reason.PAUSED_BY_HAND, pod.override.actor)
        if forced and forced.action is Action.PAUSE:
            return forced
        if why := no_room.get(pod):
            is_guarded = why.reason in (Reason.THRASHING, Reason.SWAP_FULL)
            # What is in RAM to stay makes room only by finishing.
            stays = out_of_memory and mode is OnPriority.AUTO and not pod.usage.swap_bytes
            runs = (stays or mode is OnPriority.THROTTLE) and not is_guarded
            return Action.THROTTLE if runs else Action.PAUSE, why
        if beside and mode is OnPriority.PAUSE:
            return Action.PAUSE, start or beside
        if start and mode is OnPriority.AUTO and not pod.workload.behind_service:
            return Action.PAUSE, start
        if forced:
            return forced
        if why := start or on_spare_cpu.get(pod) or beside:
            return Action.THROTTLE, why
        fits = pod.size_bytes <= context.pool.size.memory_bytes
        return Action.NONE, Explanation(Reason.ROOM if fits else Reason.ALONE)

    return {pod: Verdict(*_wanted(pod)) for pod in context.admitted}


def without_harm(context: Context, verdicts: Verdicts) -> Verdicts:
    """A pod that a freeze would get restarted, or would cost its preStop hook, is throttled."""
    softened, may_evict = dict(verdicts), context.disk_is_low or context.node.is_evicting
    for pod, (action, why) in verdicts.items():
        if action is Action.PAUSE and is_starting_up(pod):
            softened[pod] = Verdict(Action.THROTTLE, Explanation(Reason.WARMING_UP))
        elif action is Action.PAUSE and pod.workload.kept_probes:
            softened[pod] = Verdict(Action.THROTTLE, why)
        elif action is Action.PAUSE and may_evict and pod.workload.has_exec_hook:
            softened[pod] = Verdict(Action.THROTTLE, Explanation(Reason.MAY_BE_EVICTED))
    return softened


def is_starting_up(pod: Pod) -> bool:
    return any(map(_must_run_to_start, pod.workload.containers))


def _must_run_to_start(container: Container) -> bool:
    """The runtime gives up on a creation that takes too long, and the kubelet on a startup."""
    clock_runs = not (container.startup and container.startup.raised)
    return container.awaited or (container.running and not container.started and clock_runs)
