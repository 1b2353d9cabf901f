"""What the loop keeps through a reboot. It is stored in the history's file, and seldom changes."""

import json
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.plans import NEVER_S, Run
from k3sprio.model.quantities import human_duration
from k3sprio.model.snapshots import Snapshot
from k3sprio.model.workloads import NODE_SHUTDOWN, POWER_CUT, Ending, Json, Kind, Role

log = logging.getLogger(__name__)

_SOONEST_S, _LATEST_S = 15, 600
_REBOOT_S = 600  # from the service's stop to the next boot


class Running(NamedTuple):
    """A batch workload that a reboot would end."""

    kind: Kind
    namespace: str
    name: str
    container_ids: tuple[str, ...]
    cpu_s: float | None  # None if it is not expected to end


@dataclass(frozen=True, slots=True)
class Saved:
    boot_id: str = ""
    stopped_at: float | None = None  # None unless the service was stopped in order
    running: Mapping[str, Running] = field(default_factory=dict)  # by UID
    runs: Mapping[str, tuple[Run, ...]] = field(default_factory=dict)
    peaks_bytes: Mapping[str, int] = field(default_factory=dict)
    promoted: tuple[str, ...] = ()

    def text(self) -> str:
        stored = {name: getattr(self, name) for name in self.__slots__}
        return json.dumps(stored, separators=(",", ":"))

    @classmethod
    def parse(cls, text: str) -> "Saved":
        try:
            return cls._of(json.loads(text)) if text else cls()
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            log.warning("What the history holds of earlier runs is unreadable: %r", error)
            return cls()

    @classmethod
    def _of(cls, stored: Json) -> "Saved":
        running = {
            uid: Running(Kind(kind), str(space), str(name), tuple(map(str, ids)), s and _seconds(s))
            for uid, (kind, space, name, ids, s) in stored["running"].items()
        }
        runs = {
            key: tuple(Run(_seconds(cpu_s), max(0.1, _seconds(ran_s))) for cpu_s, ran_s in its)
            for key, its in stored["runs"].items()
        }
        return cls(
            str(stored["boot_id"]),
            stored["stopped_at"] and _seconds(stored["stopped_at"]),
            running,
            runs,
            {key: int(size_bytes) for key, size_bytes in stored["peaks_bytes"].items()},
            tuple(map(str, stored["promoted"])),
        )


def _seconds(value: float) -> float:
    if not 0 <= value < math.inf:
        raise ValueError(f"{value} is not a time")
    return value


class Pacer:
    """A pod that starts or ends is saved at once. Figures that creep wait longer and longer."""

    def __init__(self) -> None:
        self._saved: Saved | None = None
        self._saved_s = self._changed_s = NEVER_S

    def is_due(self, now: Saved, now_s: float) -> bool:
        if not self._saved or _without_figures(now) != _without_figures(self._saved):
            self._changed_s = now_s
        elif now == self._saved or now_s - self._saved_s < min(
            max(_SOONEST_S, self._saved_s - self._changed_s), _LATEST_S
        ):
            return False
        self._saved, self._saved_s = now, now_s
        return True


def _without_figures(saved: Saved) -> Saved:
    running = {uid: each._replace(cpu_s=None) for uid, each in saved.running.items()}
    return replace(saved, running=running, peaks_bytes={})


def loss_of(uid: str, before: Saved, snapshot: Snapshot) -> Event | None:
    """What the reboot since `before` did to a workload that was running then."""
    was, stopped_at = before.running[uid], before.stopped_at
    now = next((each for each in snapshot.observed.workloads if each.uid == uid), None)
    booted_at = snapshot.now_at - snapshot.now_s
    was_unwatched = stopped_at is not None and booted_at - stopped_at > _REBOOT_S
    if now.ending == Ending("Succeeded") if now and now.kind is Kind.POD else was_unwatched:
        return None  # it has, or may have, ended by itself
    reason, what = NODE_SHUTDOWN, "was shut down or rebooted"
    if stopped_at is None:
        reason, what = POWER_CUT, "lost power, crashed or was reset"
    message = f"It was killed: the node {what}"
    if was.cpu_s:
        message += f", after at least {human_duration(was.cpu_s)} of CPU time"
    subject = Subject(uid, was.kind, was.namespace, was.name, Role.BATCH)
    return Event(snapshot.now_at, Verb.KILLED, reason, message, subject, cpu_s=was.cpu_s)
