"""How much of its time k3sprio has really taken from a batch pod, whatever was decided about it."""

from collections.abc import Iterable, Mapping

from k3sprio.model.plans import Action
from k3sprio.model.workloads import Role
from k3sprio.policy.context import Context, Pod

_FAULT_S = 0.01  # without PSI, what a page from swap is taken to cost


def withheld_shares(context: Context) -> Mapping[Pod, float]:
    """Of the time since the last plan, from 0 to 1."""
    others = [pod for pod in context.pods if pod.settings.role is not Role.BATCH]
    # On stock Kubernetes too, the system takes its CPU, and a pod what it requests.
    extra_millis = _unrequested_millis(others)
    used_millis = sum(pod.usage.cpu_millis for pod in others) + _unrequested_millis(
        context.admitted
    )
    idle_millis = (context.node.capacity - context.node.used).cpu_millis
    return {
        pod: _share(pod, used_millis, extra_millis, idle_millis)
        for pod in (*context.admitted, *context.queued)
    }


def _unrequested_millis(pods: Iterable[Pod]) -> int:
    return sum(max(0, pod.usage.cpu_millis - pod.workload.ledger.cpu_millis) for pod in pods)


def _share(pod: Pod, others_millis: int, extra_millis: int, idle_millis: int) -> float:
    usage, state, workload = pod.usage, pod.state, pod.workload
    if state.action in (Action.QUEUE, Action.PAUSE):
        return 1
    # Its threads also wait for each other, for other batch work and for its own limit.
    free_millis = usage.cpu_millis + (idle_millis if state.cpu_cap_millis else 0)
    requested_millis = min(workload.ledger.cpu_millis, free_millis + others_millis)
    due_millis = max(requested_millis, free_millis + extra_millis, 1)
    due_millis = min(due_millis, workload.limits.cpu_millis or due_millis)
    share = min((usage.cpu_wait_percent or 0) / 100, max(0, 1 - usage.cpu_millis / due_millis))
    if usage.swap_bytes and usage.memory_stall_percent is None:
        share += usage.major_faults_per_s * _FAULT_S
    elif usage.swap_bytes or state.displaced:
        share += (usage.memory_stall_percent or 0) / 100
    if state.has_disk_cap:
        share += (usage.io_stall_percent or 0) / 100
    return min(1, share)
