"""Whom the kernel kills if RAM and swap both run out: a pod far over its request, else batch work.

A process scores its thousandths of RAM and swap, plus its oom_score_adj. The kubelet subtracts a
request in thousandths of RAM alone, so beside swap it would protect a pod far beyond its request.
"""

from collections.abc import Mapping

from k3sprio.model.workloads import Kind, Role
from k3sprio.policy.context import Context, Pod

_FIRST = 1000
_PRIORITY_LEAD = 10  # at their requests, priority work goes after batch work


def decide_oom_scores(context: Context) -> Mapping[Pod, int]:
    node, margin_bytes = context.node, context.pool.margin.memory_bytes
    total_bytes = node.capacity.memory_bytes + node.swap.total_bytes
    others = [pod for pod in context.pods if pod.settings.role is not Role.BATCH]
    is_overrun = any(
        pod.footprint_bytes > pod.workload.ledger.memory_bytes + margin_bytes
        for pod in others
        if pod.workload.kind is Kind.POD
    )

    def up_to_request(pod: Pod) -> int:
        return score_for_request(pod.workload.ledger.memory_bytes, total_bytes)

    scores = {pod: up_to_request(pod) if is_overrun else _FIRST for pod in context.admitted}
    for pod in others:
        # A Guaranteed pod cannot pass its request, and a unit goes after all pods as it is.
        may_leak = pod.workload.kind is Kind.POD and pod.workload.qos_class != "Guaranteed"
        if pod.settings.role is Role.PRIORITY and may_leak:
            scores[pod] = up_to_request(pod) - _PRIORITY_LEAD
    return scores


def score_for_request(request_bytes: int, total_bytes: int) -> int:
    return max(0, _FIRST - _FIRST * request_bytes // max(1, total_bytes))
