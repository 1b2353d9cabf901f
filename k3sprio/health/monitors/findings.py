"""What the monitors have found. They write here from their threads, and all else reads."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import TypeAdapter

from k3sprio.config.health import FALSE, TRUE
from k3sprio.health.config.definitions import Monitor
from k3sprio.health.monitors.conditions import MAX_MESSAGE_LENGTH, Conditions, Finding
from k3sprio.health.ports import Announce
from k3sprio.health.status import ProblemStatus
from k3sprio.kube.events import NodeEvent
from k3sprio.kube.nodes import Condition
from k3sprio.model.errors import K3sprioError, did_you_mean, quoted
from k3sprio.model.events import SELF, Verb
from k3sprio.runtime import checkpoint
from k3sprio.runtime.rate_limit import RateLimit

BURST = 10  # reports of one reason in a row; after that, one every so often
_REFILL_S = 300
_CLOCK_JUMP_S = 5
_CONTENTS = "node conditions"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    booted_at: float = 0.0  # by the clock that the other times were read from
    conditions: tuple[Condition, ...] = ()
    positions: Mapping[str, float] = field(default_factory=dict)  # of each log's latest match
    announced: tuple[str, ...] = ()  # the remedies that were due


def read_checkpoint(path: Path) -> Checkpoint:
    return checkpoint.load(path, TypeAdapter(Checkpoint).validate_python, _CONTENTS) or Checkpoint()


def write_checkpoint(path: Path, state: Checkpoint) -> None:
    checkpoint.save(path, state, _CONTENTS)


@dataclass(frozen=True, slots=True)
class FindingsSnapshot:
    conditions: Mapping[str, Condition]
    unchecked: frozenset[str]
    expiries_at: Mapping[str, float]
    problems: Sequence[ProblemStatus]
    counts: Mapping[str, int]  # by reason


class Findings:
    def __init__(self, saved: Checkpoint, announce: Announce, changed: Callable[[], None]) -> None:
        self._announce = announce
        self._changed = changed
        self._lock = threading.RLock()
        self._conditions = Conditions(saved.conditions)
        self._positions = dict(saved.positions)
        self._booted_at = saved.booted_at or _booted_at()
        self._problems: dict[tuple[str, str], ProblemStatus] = {}
        self._counts: Counter[str] = Counter()
        self._limit = RateLimit(BURST, _REFILL_S)  # keeps a flood out of the history and the API
        self._suppressed: Counter[str] = Counter()

    def declare(self, monitors: Sequence[Monitor], expire: Mapping[str, float | None]) -> None:
        with self._lock:
            self._follow_clock()
            for dropped in self._conditions.declare(monitors, expire, time.time()):
                self._announce(_cleared(dropped, "was removed, since no monitor declares it now"))

    def take(self, finding: Finding, position: float | None = None) -> None:
        """`position` is that of the log line behind it."""
        with self._lock:
            self._follow_clock()
            if position is not None:
                self._positions[finding.monitor.key] = position
            if finding.rule.condition:
                self._take_permanent(finding, finding.rule.condition)
            elif finding.status != FALSE:
                self._take_temporary(finding)
        if position is not None:
            self._changed()

    def position_in(self, monitor: Monitor) -> float:
        return self._positions.get(monitor.key, -1)

    def expire(self) -> None:
        with self._lock:
            self._follow_clock()
            for old in self._conditions.expire(time.time()):
                self._announce(_cleared(old, "has expired: no new log line has set it"))

    def clear(self, name: str, actor: str) -> list[str]:
        """One condition, or all for no name. Returns those that were set."""
        with self._lock:
            known = self._conditions.by_type
            from_logs = list(filter(self._conditions.comes_from_log, known))
            if name in known and name not in from_logs:
                raise K3sprioError(
                    f"{name} cannot be cleared by hand: a script or sensor keeps checking it, "
                    "so it clears by itself once the problem is gone."
                )
            if name and name not in known:
                hint = did_you_mean(name, from_logs) or "`k3sprio health status` lists them."
                raise K3sprioError(f"No monitor has a condition {quoted(name)}. {hint}")
            cleared = [n for n in from_logs if name in ("", n) and known[n].status != FALSE]
            for each in cleared:
                old = self._conditions.clear(each, time.time())
                self._announce(_cleared(old, f"was cleared by {actor}", actor))
        self._changed()
        return cleared

    def snapshot(self) -> FindingsSnapshot:
        with self._lock:
            known = self._conditions.by_type
            return FindingsSnapshot(
                dict(known),
                frozenset(self._conditions.unchecked),
                {name: at for name in known if (at := self._conditions.expires_at(name))},
                sorted(self._problems.values(), key=lambda problem: -problem["at"]),
                dict(self._counts),
            )

    def checkpoint(self, announced: Sequence[str]) -> Checkpoint:
        with self._lock:
            known, unchecked = self._conditions.by_type, self._conditions.unchecked
            checked = tuple(known[name] for name in known if name not in unchecked)
            return Checkpoint(self._booted_at, checked, dict(self._positions), tuple(announced))

    def _follow_clock(self) -> None:
        """A machine with no clock battery starts in the past, and leaps once it has a network."""
        if abs(jump_s := _booted_at() - self._booted_at) > _CLOCK_JUMP_S:
            self._conditions.shift(jump_s)
            self._booted_at += jump_s

    def _take_temporary(self, finding: Finding) -> None:
        source, reason = finding.monitor.source, finding.rule.reason
        message = finding.message[:MAX_MESSAGE_LENGTH]
        earlier = self._problems.get((source, reason))
        self._problems[source, reason] = ProblemStatus(
            at=finding.at,
            source=source,
            reason=reason,
            message=message,
            count=earlier["count"] + 1 if earlier else 1,
        )
        if finding.monitor.counted:
            self._counts[reason] += 1
        self._report(Verb.PROBLEM, reason, message, source, warning=True)

    def _take_permanent(self, finding: Finding, name: str) -> None:
        old, first = self._conditions.by_type.get(name), name in self._conditions.unchecked
        new = self._conditions.take(finding, time.time())
        if new or first:
            self._changed()
        if not new:
            return
        message = f"{name} is now {new.status}" + (f": {new.message}" if new.message else "")
        if new.status == FALSE:
            reason = old.reason if old else new.reason
            self._report(Verb.PROBLEM_CLEARED, reason, message, new.source, warning=False)
        else:
            if finding.monitor.counted and new.status == TRUE:
                self._counts[new.reason] += 1
            self._report(Verb.PROBLEM, finding.rule.reason, message, new.source, new.status == TRUE)

    def _report(self, verb: Verb, reason: str, message: str, source: str, warning: bool) -> None:
        key, now_s = f"{verb} {reason}", time.monotonic()
        if now_s < self._limit.allowed_from_s(key):
            self._suppressed[key] += 1
            return
        self._limit.spend(key, now_s)
        if suppressed := self._suppressed.pop(key, 0):
            message += f" ({suppressed} earlier reports like it were left out)"
        self._announce(NodeEvent(verb, reason, message, source, warning))


def _booted_at() -> float:
    return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)


def _cleared(old: Condition, how: str, actor: str = SELF) -> NodeEvent:
    return NodeEvent(
        Verb.PROBLEM_CLEARED, old.reason, f"{old.type} {how}", old.source, False, actor
    )
