"""Memory that is made free for priority work before its pod exists."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from k3sprio.config.settings import Config
from k3sprio.model import names
from k3sprio.model.cron import next_run_at
from k3sprio.model.plans import BY_HAND, Explanation, Reservation, Reservations, State
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import CronJob, Snapshot
from k3sprio.model.workloads import Role
from k3sprio.policy.context import Context, Pod, gangs, swap_bytes_per_s, titles
from k3sprio.policy.memory import shortfall_bytes
from k3sprio.policy.need import forecast_bytes, owner_key
from k3sprio.policy.pool import margin_bytes, movable_bytes
from k3sprio.policy.roles import settings_of

_TAKEOVER_PERCENT = 50  # of its size, so that a small pod that comes by does not end it
# Short, since batch work stands still meanwhile, and the pod's own start adds seconds.
_LEAST_LEAD_S, _LEAD_PER_MOVE = 2, 1.25
_GRACE_S = 30  # for the CronJob controller to create the pod


class Reserved(NamedTuple):
    reservations: Reservations
    ended: Mapping[str, Explanation]
    next_in_s: float  # until the next one is to be made


def decide_reservations(
    snapshot: Snapshot, last: State, config: Config, claims: Sequence[Pod], swappable_bytes: int
) -> Reserved:
    """`swappable_bytes` is what swapping batch work out could free."""
    now_s, node = snapshot.now_s, snapshot.observed.node
    ended = {
        key: why
        for key, each in last.reservations.items()
        if (why := _end(key, each, claims, now_s))
    }
    reservations = {key: each for key, each in last.reservations.items() if key not in ended}

    unfilled_bytes = sum(pod.need.memory_bytes - pod.usage.memory_bytes for pod in claims)
    free_bytes = node.available_bytes - margin_bytes(node, config) - unfilled_bytes
    free_bytes -= sum(each.size_bytes for each in reservations.values())
    next_in_s = math.inf
    # With no batch work there is nobody to make way, and nothing to put in the history.
    for cronjob in snapshot.observed.cronjobs if last.batch else ():
        key = cronjob.pod.title
        size_bytes = min(_size_bytes(cronjob, last.peaks_bytes), free_bytes + swappable_bytes)
        if key in reservations or size_bytes <= 0 or not is_priority(cronjob, config):
            continue
        move_s = max(0, size_bytes - free_bytes) / swap_bytes_per_s(node)
        due_in_s, lead_s = _next_run(
            cronjob, snapshot.now_at, _LEAST_LEAD_S + _LEAD_PER_MOVE * move_s
        )
        # The control plane's clock may be ahead of the node's, so the run can be here already.
        created_at = (pod.workload.created_at for pod in claims if _key_of(pod) == key)
        if due_in_s > lead_s:
            next_in_s = min(next_in_s, due_in_s - lead_s)
        elif max(created_at, default=0) < round(snapshot.now_at + due_in_s):
            beside = tuple(pod.workload.uid for pod in claims)
            until_s = now_s + due_in_s + _GRACE_S
            reservations[key] = Reservation(f"CronJob {key}", size_bytes, until_s, beside)
            free_bytes -= size_bytes
    return Reserved(reservations, ended, next_in_s)


def due_to_leave(
    context: Context, displaced: Mapping[Pod, Explanation]
) -> Mapping[Pod, Explanation]:
    """Swap takes one pod at a time, so those that a CronJob displaces run until it gets to them.

    The largest goes first, which keeps the most pods running for longest.
    """
    if not context.reservations or BY_HAND in context.reservations:
        return displaced
    due_s = min(each.until_s for each in context.reservations.values()) - _GRACE_S
    spare_s = (due_s - context.now_s - _LEAST_LEAD_S) / _LEAD_PER_MOVE
    in_time_bytes = min(spare_s * swap_bytes_per_s(context.node), context.pool.reserved_bytes)
    leaving = {pod: why for pod, why in displaced.items() if pod.state.displaced}

    def turn_of(gang: Sequence[Pod]) -> tuple[int, int]:
        return gang[0].workload.priority, -sum(pod.size_bytes for pod in gang)

    short_bytes = shortfall_bytes(context)
    for gang in sorted(gangs(displaced).values(), key=turn_of):
        moving_bytes = movable_bytes([*leaving], context.node, context.config)
        if max(0, short_bytes - moving_bytes) < in_time_bytes:
            break
        leaving |= {pod: displaced[pod] for pod in gang}
    return leaving


def is_priority(cronjob: CronJob, config: Config) -> bool:
    return cronjob.will_run and settings_of(cronjob.pod, config).role is Role.PRIORITY


def _end(
    key: str, reservation: Reservation, claims: Sequence[Pod], now_s: float
) -> Explanation | None:
    takers = [p for p in claims if _key_of(p) == key and p.workload.uid not in reservation.beside]
    taken_bytes = sum(pod.need.at_least(pod.workload.ledger).memory_bytes for pod in takers)
    if taken_bytes * 100 >= reservation.size_bytes * _TAKEOVER_PERCENT:
        return Explanation(Reason.TAKEN_OVER, titles(takers))
    return Explanation(Reason.EXPIRED) if now_s >= reservation.until_s else None


def _size_bytes(cronjob: CronJob, peaks: Mapping[str, int]) -> int:
    peak_bytes = peaks.get(owner_key(cronjob.pod)) or cronjob.memory_bytes
    return forecast_bytes(peak_bytes, cronjob.memory_bytes)


def _next_run(cronjob: CronJob, now_at: float, lead_s: float) -> tuple[float, float]:
    """How soon it is due, and the lead that it gets. Batch work keeps half of each period."""
    schedule = cronjob.schedule, cronjob.time_zone
    if (next_at := next_run_at(*schedule, now_at)) is None:
        return math.inf, 0
    earlier_at = next_at - 2 * lead_s
    while (run_at := next_run_at(*schedule, earlier_at) or next_at) < next_at:
        earlier_at = run_at
    return next_at - now_at, (next_at - earlier_at) / 2


def _key_of(pod: Pod) -> str:
    """Of the reservation that it could take over."""
    workload = pod.workload
    return names.title_of(workload.namespace, workload.cronjob) if workload.cronjob else BY_HAND
