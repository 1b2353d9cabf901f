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
from k3sprio.policy.backoff import is_returning
from k3sprio.policy.values import Case, Scene

_STALL_PERCENT = 5
_SWAPPING_BYTES_PER_S = MIB
_FASTEST_SAMPLING_S = 1.0
_NO_RESULTS = ProbeResults()


class ProbeCounts(NamedTuple):
    runs: dict[ProbeKey, ProbeRun]
    failing: dict[Case, tuple[FailingProbe, ...]]
    just_failed: set[Case]  # a liveness probe that the kubelet counts against the pod


def count_failures(scene: Scene, runs: Mapping[ProbeKey, ProbeRun]) -> ProbeCounts:
    paused_servers = {
        case.workload.namespace
        for case in scene.admitted
        if case.track.action is Action.PAUSE and case.workload.behind_service
    }
    counts = ProbeCounts({}, {}, set())
    for case in filter(_is_watched, scene.cases):
        held_up = _is_held_up(case, scene, paused_servers)
        for container in case.workload.containers:
            for kind, probe in container.probes.items():
                key = case.workload.uid, container.name, kind
                run = _for_container(runs.get(key), container, scene.now_s)
                run = replace(run, held_up_s=scene.now_s) if held_up else run
                failures_before = run.failures
                for sample in scene.snapshot.box.probe_samples:
                    run = _after(run, sample, key, probe)
                counts.runs[key] = run
                if run.failures:
                    failing = FailingProbe(container, kind, run.failures)
                    counts.failing[case] = (*counts.failing.get(case, ()), failing)
                if (
                    run.failures > failures_before
                    and kind is ProbeType.LIVENESS
                    and not probe.raised
                ):
                    counts.just_failed.add(case)
    return counts


def sample_every_s(decisions: Mapping[Case, Decision]) -> float | None:
    """Twice a period, so that results come one at a time. Faster for the one that would kill."""
    intervals_s = []
    for case in filter(_is_watched, decisions):
        if any(each.failures_left == 1 for each in decisions[case].failing_probes):
            intervals_s.append(_FASTEST_SAMPLING_S)
        intervals_s += [
            max(_FASTEST_SAMPLING_S, probe.period_s / 2)
            for container in case.workload.containers
            for kind, probe in container.probes.items()
            if container.running
            and container.started is (kind is ProbeType.LIVENESS)
            and not (probe.raised and decisions[case].action is Action.PAUSE)
        ]
    return min(intervals_s, default=None)


def _is_watched(case: Case) -> bool:
    """A pod that stops being batch work keeps its raised thresholds, so we go on watching it."""
    is_ours = case.treatment.role is Role.BATCH or case.workload.raised_probes
    return bool(is_ours) and case.workload.phase is not Phase.FINISHED and not case.treatment.system


def _is_held_up(case: Case, scene: Scene, paused_servers: Collection[str]) -> bool:
    """Whether anything that a node without k3sprio would not do may have made it slow just now."""
    usage, node, action = case.usage, scene.node, case.track.action
    throttled = action is Action.THROTTLE
    # Lowered requests leave it the least CPU weight, restrained or not.
    short_of_cpu = throttled or usage.cpu_millis < case.workload.ledger.cpu_millis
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
        or is_returning(case, scene.now_s)
        or node.swap.in_bytes_per_s + node.swap.out_bytes_per_s >= _SWAPPING_BYTES_PER_S
        or case.workload.namespace in paused_servers  # its probe may ask one of them
    )


def _for_container(run: ProbeRun | None, container: Container, now_s: float) -> ProbeRun:
    """The counters are known to start from nothing only in a pod that was seen before it ran."""
    if run is None:
        return ProbeRun(container.id, None if container.id else _NO_RESULTS, now_s)
    if not run.container_id:
        return replace(run, container_id=container.id, sampled_s=now_s)
    return run if run.container_id == container.id else ProbeRun(container.id, None, now_s)


def _after(run: ProbeRun, sample: ProbeSample, key: ProbeKey, probe: Probe) -> ProbeRun:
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
