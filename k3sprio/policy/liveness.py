"""Counting probe failures in the kubelet's place, with the clock stopped while we hold a pod up.

What decides is whether the pod was in fact kept waiting, not what was decided about it. So a pod
that hangs under a cap that it never reaches, or during a turn, is found all the same.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from k3sprio.model.plans import Action, Decision, FailingProbe, ProbeRun
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import ProbeKey, ProbeResults, ProbeSample
from k3sprio.model.workloads import Container, Phase, Probe, ProbeType, Role
from k3sprio.policy.context import Context, Pod

_STALL_PERCENT = 5
_SWAPPING_BYTES_PER_S = MIB
_FASTEST_SAMPLING_S = 1.0
_NO_RESULTS = ProbeResults()


class ProbeCounts(NamedTuple):
    runs: dict[ProbeKey, ProbeRun]
    failing: dict[Pod, tuple[FailingProbe, ...]]


def count_failures(context: Context) -> ProbeCounts:
    paused_servers = {
        pod.workload.namespace
        for pod in context.admitted
        if pod.state.action is Action.PAUSE and pod.workload.behind_service
    }
    counts = ProbeCounts({}, {})
    for pod in filter(_is_watched, context.pods):
        held_up = _is_held_up(pod, context, paused_servers)
        for container in pod.workload.containers:
            for kind, probe in container.probes.items():
                key = pod.workload.uid, container.name, kind
                run = for_container(context.last.probe_runs.get(key), container, context.now_s)
                run = replace(run, held_up_s=context.now_s) if held_up else run
                for sample in context.snapshot.observed.probe_samples:
                    run = after_sample(run, sample, key, probe)
                counts.runs[key] = run
                if run.failures:
                    failing = FailingProbe(container, kind, run.failures)
                    counts.failing[pod] = (*counts.failing.get(pod, ()), failing)
    return counts


def sample_every_s(decisions: Mapping[Pod, Decision]) -> float | None:
    """Twice a period, so that results come one at a time. Faster for the one that would kill."""
    intervals_s = []
    for pod in filter(_is_watched, decisions):
        if any(each.failures_left == 1 for each in decisions[pod].failing_probes):
            intervals_s.append(_FASTEST_SAMPLING_S)
        intervals_s += [
            max(_FASTEST_SAMPLING_S, probe.period_s / 2)
            for container in pod.workload.containers
            for kind, probe in container.probes.items()
            if container.running
            and container.started is (kind is ProbeType.LIVENESS)
            and not (probe.raised and decisions[pod].action is Action.PAUSE)
        ]
    return min(intervals_s, default=None)


def _is_watched(pod: Pod) -> bool:
    """A pod that stops being batch work keeps its raised thresholds, so we go on watching it."""
    is_ours = pod.settings.role is Role.BATCH or pod.workload.raised_probes
    return bool(is_ours) and pod.workload.phase is not Phase.FINISHED and not pod.settings.system


def _is_held_up(pod: Pod, context: Context, paused_servers: Collection[str]) -> bool:
    """Whether anything that a node without k3sprio would not do may have made it slow just now."""
    usage, node, action = pod.usage, context.node, pod.state.action
    throttled = action is Action.THROTTLE
    # Lowered requests leave it the least CPU weight, restrained or not.
    short_of_cpu = throttled or usage.cpu_millis < pod.workload.ledger.cpu_millis
    waits_for_cpu = (usage.cpu_stall_percent or 0) >= _STALL_PERCENT
    waits_for_memory = (
        usage.major_faults_per_s or (usage.memory_stall_percent or 0) >= _STALL_PERCENT
    )
    waits_for_disk = node.pressure.io_percent >= _STALL_PERCENT if node.pressure else usage.disks
    return bool(
        action is Action.PAUSE
        or (throttled and (usage.cpu_throttled or waits_for_disk))
        or (short_of_cpu and waits_for_cpu)
        or ((throttled or usage.swap_bytes) and waits_for_memory)
        or context.now_s < pod.state.returning_until_s
        or node.swap.in_bytes_per_s + node.swap.out_bytes_per_s >= _SWAPPING_BYTES_PER_S
        or pod.workload.namespace in paused_servers  # its probe may ask one of them
    )


def for_container(run: ProbeRun | None, container: Container, now_s: float) -> ProbeRun:
    """The counters are known to start from nothing only in a pod that was seen before it ran."""
    if run is None:
        return ProbeRun(container.id, None if container.id else _NO_RESULTS, now_s)
    if not run.container_id:
        return replace(run, container_id=container.id, sampled_s=now_s)
    return run if run.container_id == container.id else ProbeRun(container.id, None, now_s)


def after_sample(run: ProbeRun, sample: ProbeSample, key: ProbeKey, probe: Probe) -> ProbeRun:
    if sample.asked_s < run.sampled_s:
        return run
    before, now = run.results, sample.results.get(key, _NO_RESULTS)
    if before is None or now.successes != before.successes or now.failures < before.failures:
        failures = 0  # it has passed, or the kubelet has restarted
    elif probe.raised and run.held_up_s >= run.sampled_s - probe.timeout_s:
        failures = run.failures
    else:
        failures = run.failures + now.failures - before.failures
    return replace(run, results=now, sampled_s=sample.asked_s, failures=failures)
