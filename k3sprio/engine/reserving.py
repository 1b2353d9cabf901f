"""Reservations as an operator makes them, and as the history tells of them."""

from collections.abc import Iterator

from k3sprio.engine.commands import Command
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import Event, Verb
from k3sprio.model.plans import BY_HAND, Explanation, Plan, Reservation, Reservations
from k3sprio.model.quantities import human_bytes, human_duration
from k3sprio.model.reasons import Reason

RESERVE_S = 300  # time for an image to be pulled, and little lost if no pod comes


def reserve(
    command: Command, reservations: Reservations, plan: Plan, now_s: float
) -> tuple[Reservations, str]:
    """The reservations after the command, and its answer. It replaces the last one made by hand."""
    others = {key: each for key, each in reservations.items() if key != BY_HAND}
    if command.verb == "cancel-reservation":
        if BY_HAND not in reservations:
            return others, "No memory was reserved by hand."
        return others, "The reservation is cancelled."

    room, others_bytes = plan.room, sum(each.size_bytes for each in others.values())
    size = human_bytes(command.size_bytes)
    if command.size_bytes + others_bytes > room.free_bytes + room.swappable_bytes:
        taken = f", but {human_bytes(others_bytes)} is reserved for CronJobs" if others else ""
        raise K3sprioError(
            f"Cannot reserve {size}. {human_bytes(room.free_bytes)} of RAM is free, and swap can "
            f"take {human_bytes(room.swappable_bytes)} more from batch work{taken}. Reserve less. "
            "If batch work holds more than that, it lacks swap: see sudo k3sprio doctor"
        )
    for_s = command.for_s or RESERVE_S
    beside = tuple(uid for uid, each in plan.decisions.items() if each.claims)
    made = Reservation(command.actor, command.size_bytes, now_s + for_s, beside)
    return {**others, BY_HAND: made}, f"{size} of memory is reserved for {human_duration(for_s)}."


def news(before: Reservations, plan: Plan, now_at: float) -> Iterator[Event]:
    after = plan.state.reservations
    for key, each in before.items():
        if after.get(key) != each:
            why = plan.ended_reservations.get(key) or Explanation(Reason.CANCELLED)
            yield _entry(Verb.RESERVATION_END, why, each, now_at)
    for key, each in after.items():
        if before.get(key) != each:
            reason = Reason.RESERVED_BY_HAND if key == BY_HAND else Reason.CRONJOB_DUE
            yield _entry(Verb.RESERVE, Explanation(reason), each, now_at)


def _entry(verb: Verb, why: Explanation, reservation: Reservation, at: float) -> Event:
    message = f"{why} ({human_bytes(reservation.size_bytes)} for {reservation.holder})"
    return Event(at, verb, why.reason.value, message, size_bytes=reservation.size_bytes)
