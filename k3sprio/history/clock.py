"""Notices when the clock is set, so that the history can say where its times do not add up."""

import time
from collections.abc import Sequence

from k3sprio.model.events import Event, Stall, Verb
from k3sprio.model.quantities import human_duration
from k3sprio.model.reasons import Reason

LEAST_JUMP_S = 60


class Clock:
    def __init__(self) -> None:
        self._offset_s = time.time() - time.monotonic()
        self.now_at = time.time()  # as of the last call; any jump up to then has its entry

    def with_jump(self, entries: Sequence[Event | Stall]) -> Sequence[Event | Stall]:
        """These, and an entry for a jump since the last call, after those stamped before it."""
        now_at = self.now_at = time.time()
        jump_s = now_at - time.monotonic() - self._offset_s
        self._offset_s += jump_s
        if abs(jump_s) < LEAST_JUMP_S:
            return entries
        way = "forward" if jump_s > 0 else "back"
        message = f"The clock jumped {way} by {human_duration(round(abs(jump_s)))}"
        jump = Event(now_at, Verb.WARN, Reason.SERVICE, message, duration_s=jump_s)
        return sorted(
            [jump, *entries],
            key=lambda each: abs(each.at - now_at) < abs(each.at - now_at + jump_s),
        )


def jump_s_of(event: Event) -> float | None:
    is_ours = event.verb is Verb.WARN and event.reason == Reason.SERVICE and not event.subject
    return event.duration_s if is_ours else None
