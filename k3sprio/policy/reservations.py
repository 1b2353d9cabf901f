"""Memory that is made free for priority work before its pod exists."""

from collections.abc import Mapping, Sequence

from k3sprio.model import names
from k3sprio.model.cron import next_run_at
from k3sprio.model.plans import BY_HAND, Reservation, Reservations, Room, Why
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Role
from k3sprio.policy.backoff import SLOW_SWAP_BYTES_PER_S
from k3sprio.policy.demand import peak_bytes
from k3sprio.policy.headroom import movable_bytes
from k3sprio.policy.roles import treatment_of
from k3sprio.policy.values import Case, Scene, titles, total_charge

_TAKEOVER_PERCENT = 50  # of its size, so that a small pod that comes by does not end it
_LEAST_LEAD_S = 10  # the loop may rest for half of this
_LEAD_PER_MOVE = 2
_GRACE_S = 30  # for the CronJob controller to create the pod


def settle(
    reservations: Reservations, claims: Sequence[Case], now_s: float
) -> tuple[Reservations, Mapping[str, Why]]:
    """Those that go on, and why each of the others has ended."""
    ended = {}
    for key, each in reservations.items():
        takers = [c for c in claims if _key_of(c) == key and c.workload.uid not in each.beside]
        if total_charge(takers).memory_bytes * 100 >= each.size_bytes * _TAKEOVER_PERCENT:
            ended[key] = Why(Reason.TAKEN_OVER, titles(takers))
        elif now_s >= each.until_s:
            ended[key] = Why(Reason.EXPIRED)
    return {key: each for key, each in reservations.items() if key not in ended}, ended


def measure_room(scene: Scene, swap_out_bytes: int, *, may_swap: bool) -> Room:
    """`swap_out_bytes` is what this plan pushes to swap."""
    available_bytes, reserved_bytes = scene.node.available_bytes, scene.pool.reserved_bytes
    swappable_bytes = movable_bytes(scene) if may_swap else 0
    return Room(
        free_bytes=max(0, available_bytes - scene.pool.margin.memory_bytes),
        swappable_bytes=swappable_bytes,
        copied_bytes=min(swappable_bytes, sum(case.usage.copied_bytes for case in scene.admitted)),
        missing_bytes=reserved_bytes and max(reserved_bytes - available_bytes, swap_out_bytes),
    )


def reserve_for_cronjobs(scene: Scene, room: Room, peaks: Mapping[str, int]) -> Reservations:
    """New ones, for each run that is near and would have to wait for swap."""
    speed_bytes_per_s = scene.node.swap.reclaim_bytes_per_s or SLOW_SWAP_BYTES_PER_S
    free_bytes, due = room.free_bytes - scene.pool.reserved_bytes, {}
    for cronjob in scene.snapshot.box.cronjobs:
        key = cronjob.pod.title
        wanted_bytes = peak_bytes(cronjob.pod, peaks) or cronjob.memory_bytes
        size_bytes = min(wanted_bytes, free_bytes + room.swappable_bytes)
        if size_bytes <= max(0, free_bytes) or key in scene.reservations:
            continue
        lead_s = _LEAST_LEAD_S + _LEAD_PER_MOVE * (size_bytes - free_bytes) / speed_bytes_per_s
        if (wait_s := _wait_s(cronjob, scene, lead_s)) is not None:
            beside = tuple(case.workload.uid for case in scene.claims)
            until_s = scene.now_s + wait_s + _GRACE_S
            due[key] = Reservation(f"CronJob {key}", size_bytes, until_s, beside)
    return due


def _wait_s(cronjob: CronJob, scene: Scene, lead_s: float) -> float | None:
    """Until its next run, if that is priority work and near. Batch keeps half of each period."""
    if not cronjob.will_run or treatment_of(cronjob.pod, scene.config).role is not Role.PRIORITY:
        return None
    now_at = scene.snapshot.now_at
    next_at = next_run_at(cronjob.schedule, cronjob.time_zone, now_at)
    if next_at is None or (wait_s := next_at - now_at) > lead_s:
        return None
    is_second_half = next_run_at(cronjob.schedule, cronjob.time_zone, now_at - wait_s) == next_at
    return wait_s if is_second_half else None


def _key_of(case: Case) -> str:
    """Of the reservation that it could take over."""
    pod = case.workload
    return names.title_of(pod.namespace, pod.cronjob) if pod.cronjob else BY_HAND
