"""Who is in the way of a batch pod that is held back, and whether priority work is to blame.

It is to blame only if the pod would run without it. Of several priority workloads, the latest to
come is blamed first, since there was room beside the others.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from k3sprio.model.plans import Action, Decision, Plan
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import Resource, Role
from k3sprio.policy.accounts import may_end
from k3sprio.policy.pods import takes_requests
from k3sprio.policy.queue import fitting_unaided
from k3sprio.policy.turns import WITHOUT_TURNS

_NOTABLE_PERCENT = 5  # of what a pod needs; whoever holds less is not worth a mention


class Cause(NamedTuple):
    blockers: Sequence[Decision] = ()  # those whose end would help
    blamed: Sequence[Decision] = ()  # priority work
    resource: Resource | None = None  # that the blockers hold


def find_causes(snapshot: Snapshot, plan: Plan) -> dict[str, Cause]:
    """By UID. A pod that waits for no workload is left out."""
    decisions = sorted(plan.decisions.values(), key=lambda each: -each.workload.created_at)
    claims = [each for each in decisions if each.claims]
    by_reason = {
        Reason.PRIORITY_STARTING: [each for each in claims if each.why.reason is Reason.STARTING],
        Reason.PRIORITY_STALLED: [
            each for each in claims if each.workload.uid in plan.state.cpu_contended_s
        ],
        **dict.fromkeys((Reason.PRIORITY_RUNNING, Reason.TURN), claims),
    }
    causes = {
        each.workload.uid: Cause(found, found)
        for each in decisions
        if (found := by_reason.get(each.why.reason))
    }
    causes.update(_displaced(decisions, claims, snapshot, plan))
    causes.update(_queued(decisions, plan))
    return causes


def _displaced(
    decisions: Sequence[Decision], claims: Sequence[Decision], snapshot: Snapshot, plan: Plan
) -> Iterator[tuple[str, Cause]]:
    states = plan.state.batch
    admitted = [d for d in decisions if d.workload.uid in states and d.action is not Action.QUEUE]
    running = [each for each in admitted if not states[each.workload.uid].displaced]
    running.sort(key=_memory_bytes, reverse=True)
    load_bytes = sum(map(_memory_bytes, running))
    for each in reversed(admitted):
        state, size_bytes = states[each.workload.uid], _memory_bytes(each)
        if not state.displaced or each.why.reason in WITHOUT_TURNS:
            continue
        short_bytes = load_bytes + size_bytes - plan.pool.size.memory_bytes
        is_new = state.displaced_s == snapshot.now_s and not plan.pool.reserved_bytes
        blamed: Sequence[Decision] = ()
        if is_new or short_bytes > plan.pool.reserved_bytes:  # or else it only serves its min-hold
            short_bytes -= plan.pool.reserved_bytes
            blamed = _latest(
                _notable(claims, _memory_bytes, size_bytes), _memory_bytes, short_bytes
            )
            blamed = blamed or (() if load_bytes else claims)  # without them it would run alone
        blockers = blamed or (running if short_bytes > 0 else ())
        load_bytes += size_bytes if blamed else 0
        yield each.workload.uid, Cause(blockers, blamed, Resource.MEMORY)


def _queued(decisions: Sequence[Decision], plan: Plan) -> Iterator[tuple[str, Cause]]:
    waiting = [d for d in decisions if d.why.reason in (Reason.NO_ROOM, Reason.NO_SWAP_ROOM)]
    if not waiting:
        return
    inside = [d for d in decisions if d.action is not Action.QUEUE and takes_requests(d.workload)]
    priority = [each for each in inside if each.settings.role is Role.PRIORITY]
    batch = [each for each in reversed(inside) if each.settings.role is Role.BATCH]
    others = [each.workload for each in decisions if each.settings.role is not Role.PRIORITY]
    would_run = {pod.uid for pod in fitting_unaided(others, plan.pool.allocatable)}

    @cache  # the pods of a wide Job are all alike
    def cause(resource: Resource, asked: int, short: int, *, is_blamed: bool) -> Cause:
        def held(each: Decision) -> int:
            return each.workload.ledger[resource]

        holders = sorted(_notable(inside, held, asked), key=held, reverse=True)
        ending = [each for each in holders if may_end(each.workload)]
        blamed = _latest(_notable(priority, held, short), held, short) if is_blamed else ()
        return Cause(ending if sum(map(held, ending)) >= short else holders, blamed, resource)

    for each in waiting:
        uid, asked, room = each.workload.uid, each.workload.ledger, each.room
        lacking = [r for r in (Resource.MEMORY, Resource.CPU) if asked[r] > max(0, room[r])]
        if lacking and each.why.reason is Reason.NO_ROOM:
            amount = asked[lacking[0]]
            short = amount - room[lacking[0]]
            yield uid, cause(lacking[0], amount, short, is_blamed=uid in would_run)
        else:  # swap or a pod slot
            yield uid, Cause(batch)


def _memory_bytes(decision: Decision) -> int:
    return decision.charge.memory_bytes


def _notable(
    holders: Sequence[Decision], held: Callable[[Decision], int], wanted: int
) -> Sequence[Decision]:
    notable = [each for each in holders if held(each) * 100 > wanted * _NOTABLE_PERCENT]
    return notable or [each for each in holders if held(each)]


def _latest(
    holders: Sequence[Decision], held: Callable[[Decision], int], short: int
) -> Sequence[Decision]:
    """As many of the first as hold what is short, or none if all of them together do not."""
    for count, each in enumerate(holders, 1):
        if (short := short - held(each)) <= 0:
            return holders[:count]
    return ()
