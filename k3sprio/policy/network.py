"""Which batch work yields the node's link."""

from dataclasses import dataclass

from k3sprio.config.network import NetworkConfig
from k3sprio.model.plans import Action, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Phase, Role, Workload

_RUNS_FREELY = (
    Reason.RESUMED_BY_HAND,
    Reason.TERMINATING,
    Reason.BLOCKS_PRIORITY,
    Reason.FIXED_DEADLINE,
)


@dataclass(frozen=True, slots=True)
class NetworkPlan:
    backing_off: tuple[Workload, ...] = ()  # their TCP slows down when a queue builds up
    bulk: tuple[Workload, ...] = ()  # for cake's bulk class
    uplink_bits_per_s: int | None = None
    downlink_bits_per_s: int | None = None
    may_back_off: bool = False  # by the config


def plan_network(plan: Plan, config: NetworkConfig, *, released: bool) -> NetworkPlan:
    if released:
        return NetworkPlan()
    decisions = plan.decisions.values()
    batch = tuple(
        each.workload
        for each in decisions
        if each.settings.role is Role.BATCH and each.workload.phase is not Phase.FINISHED
        if each.action is not Action.QUEUE and each.why.reason not in _RUNS_FREELY
    )
    # Whatever goes by delay loses speed on a link with jitter, so it is not on for nothing.
    # Work that uses no CPU may still have an alert to send.
    has_priority = any(each.claims or each.why.reason is Reason.IDLE for each in decisions)
    rates = config.uplink_bits_per_s, config.downlink_bits_per_s
    backing_off = batch if config.yield_ and has_priority else ()
    return NetworkPlan(backing_off, batch if any(rates) else (), *rates, config.yield_)
