"""Where the policy comes to rest, if every workload starts and uses what it asked for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from k3sprio.config.settings import Config
from k3sprio.model.plans import NEVER_S, Action, Plan, PriorityState, State
from k3sprio.model.snapshots import Node, Observation, Snapshot, Usage
from k3sprio.model.workloads import NOTHING, Phase, Resources, Workload
from k3sprio.policy.planner import plan

_MOST_ROUNDS = 20


def settle(
    node: Node, workloads: Sequence[Workload], stuck: Collection[str], config: Config, now_at: float
) -> tuple[Snapshot, Plan]:
    """The clock stands still: turns go round for ever, and this is the state between them."""
    workloads = [each if each.uid in stuck else _started(each, node) for each in workloads]
    # What cannot start has run out of time.
    state, outcome = State(priority={uid: PriorityState(0, NEVER_S) for uid in stuck}), None
    for _ in range(_MOST_ROUNDS):
        snapshot = Snapshot(0, now_at, _observe(node, workloads, state))
        result = plan(snapshot, state, config)
        before, outcome = (
            outcome,
            [(d.action, d.why.reason, d.workload) for d in result.decisions.values()],
        )
        if outcome == before:
            break
        state = result.state
        workloads = [
            _started(replace(each, gated=False), node)
            if each.gated and result.decisions[each.uid].action is not Action.QUEUE
            else each
            for each in workloads
        ]
    # Nothing was measured, and nothing has waited.
    return replace(snapshot, observed=replace(snapshot.observed, usage={})), result


def _started(workload: Workload, node: Node) -> Workload:
    if workload.phase in (Phase.FINISHED, Phase.UNSCHEDULABLE) or workload.gated_by_others:
        return workload
    if (
        not workload.node_name
        and not workload.gated
        and not workload.requests.fits_in(node.allocatable)
    ):
        return replace(workload, phase=Phase.UNSCHEDULABLE)
    if workload.gated:
        return workload
    containers = (
        replace(c, running=True, started=True, awaited=False) for c in workload.containers
    )
    return replace(workload, phase=Phase.RUNNING, node_name=node.name, containers=tuple(containers))


def _observe(node: Node, workloads: Sequence[Workload], state: State) -> Observation:
    """Memory that does not fit is taken to be in swap."""
    usage, used = {}, NOTHING
    for workload in workloads:
        if workload.working:
            last, asked = state.batch.get(workload.uid), workload.ledger
            is_paused = last and last.action is Action.PAUSE
            swap_bytes = asked.memory_bytes if is_paused and last and last.displaced else 0
            use = Resources(0 if is_paused else asked.cpu_millis, asked.memory_bytes - swap_bytes)
            usage[workload.uid] = Usage(use.cpu_millis, use.memory_bytes, swap_bytes)
            used += use
    return Observation(replace(node, used=used), tuple(workloads), usage)
