"""How soon to reconcile again: before the fastest growth can use up the RAM that is left."""

from k3sprio.model.plans import Action
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.policy.context import Context, Verdicts
from k3sprio.policy.cpu import Cap
from k3sprio.policy.memory import stuck_bytes
from k3sprio.policy.need import IDLE_S

AT_REST_S = 5.0  # well inside the watchdog's patience
_SOONEST_S = 0.5  # rates over less are noise
_BEFORE_START_S = 0.2
_LOOKS_PER_BURST = 4
_SUDDEN_BYTES_PER_S = 100 * MIB  # faster growth out of nowhere rings the pressure alarm


def requeue_after_s(
    context: Context, verdicts: Verdicts, cap: Cap, reservation_in_s: float
) -> float:
    """If nothing happens first: the watch and the alarms also wake the loop."""
    if not context.admitted:
        return AT_REST_S
    # A pod's cgroup must have its limit before the pod has filled RAM, which can take a second.
    if any(not pod.usage.memory_bytes for pod in context.starting) and stuck_bytes(context):
        return _BEFORE_START_S
    growth_bytes_per_s = sum(max(0, pod.usage.growth_bytes_per_s) for pod in context.pods)
    waits_s = [
        context.node.available_bytes / max(growth_bytes_per_s, _SUDDEN_BYTES_PER_S),
        reservation_in_s,
    ]
    if cap.since_s is not None:  # so that a cap outlasts a burst by only a part of its length
        waits_s.append(min(IDLE_S, (context.now_s - cap.since_s) / _LOOKS_PER_BURST))
    # The kernel tells of neither a pod that falls idle nor one that wakes, unless it stalls.
    is_paused = any(verdict.action is Action.PAUSE for verdict in verdicts.values())
    may_wake = any(pod.why.reason is Reason.IDLE for pod in context.pods)
    if is_paused or may_wake or context.reservations or (cap.exposed and not context.node.pressure):
        waits_s.append(IDLE_S)
    return max(_SOONEST_S, min(AT_REST_S, *waits_s))
