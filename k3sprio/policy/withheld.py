"""How much of its time k3sprio has really taken from a batch pod, whatever was decided about it."""

from collections.abc import Mapping

from k3sprio.model.plans import Action
from k3sprio.policy.context import Context, Pod

_FAULT_S = 0.01  # without PSI, what a page from swap is taken to cost


def withheld_shares(context: Context) -> Mapping[Pod, float]:
    """Of the time since the last plan, from 0 to 1."""
    left_millis = context.node.capacity.cpu_millis
    left_millis -= sum(pod.usage.cpu_millis for pod in context.admitted)
    return {pod: _share(pod, left_millis) for pod in (*context.admitted, *context.queued)}


def _share(pod: Pod, left_millis: int) -> float:
    usage, state, workload = pod.usage, pod.state, pod.workload
    if state.action in (Action.QUEUE, Action.PAUSE):
        return 1
    # Its threads also wait for each other, for other batch work and for its own limit.
    due_millis = max(workload.ledger.cpu_millis, usage.cpu_millis + left_millis, 1)
    due_millis = min(due_millis, workload.limits.cpu_millis or due_millis)
    share = min((usage.cpu_wait_percent or 0) / 100, max(0, 1 - usage.cpu_millis / due_millis))
    if usage.swap_bytes and usage.memory_stall_percent is None:
        share += usage.major_faults_per_s * _FAULT_S
    elif usage.swap_bytes or state.displaced:
        share += (usage.memory_stall_percent or 0) / 100
    if state.has_disk_cap:
        share += (usage.io_stall_percent or 0) / 100
    return min(1, share)
