"""Where the policy comes to rest, if every workload starts and uses what it asked for."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from k3sprio.model.config import Config
from k3sprio.model.plans import NOT_YET_S, Action, Plan, State
from k3sprio.model.snapshots import Node, Observation, Snapshot, Usage
from k3sprio.model.workloads import NOTHING, Phase, Resources, Workload
from k3sprio.policy.planner import plan

_MOST_ROUNDS = 20
_ROUND_S = 3600  # longer than any wait that we want to be over


def settle(
    node: Node, workloads: Sequence[Workload], stuck: Collection[str], config: Config, now_at: float
) -> tuple[Snapshot, Plan]:
    """Turns are left out: they go round for ever, and this is the state between them."""
    workloads = [each if each.uid in stuck else _started(each, node) for each in workloads]
    state, outcome = State(), None
    for round_number in range(_MOST_ROUNDS):
        now_s = round_number * (_ROUND_S + config.priority.start_timeout_s)
        snapshot = Snapshot(now_s, now_at, _observe(node, workloads, state))
        result = plan(snapshot, _without_waiting(state, now_s), config)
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
    return replace(snapshot, box=replace(snapshot.box, usage={})), result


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
    """Memory that is held back is taken to be in swap, and batch work to be within its CPU cap."""
    usage, used = {}, NOTHING
    for workload in workloads:
        if workload.working:
            track, use = state.tracks.get(workload.uid), workload.ledger
            if track and track.action is Action.PAUSE:
                use = Resources(0, 0 if track.memory_hold else use.memory_bytes)
            usage[workload.uid] = Usage(use.cpu_millis, use.memory_bytes)
            used += use
    return Observation(replace(node, used=used), tuple(workloads), usage)


def _without_waiting(state: State, now_s: float) -> State:
    """Stop the clocks that lead to turns, and to admission after a long wait."""
    tracks = {
        uid: replace(track, paused_s=NOT_YET_S, hold_changed_s=now_s, held_s=None)
        for uid, track in state.tracks.items()
    }
    return replace(state, tracks=tracks)
