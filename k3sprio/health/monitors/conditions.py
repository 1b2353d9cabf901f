"""The conditions that the monitors keep, and what a match or a check does to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from k3sprio.config.health import FALSE, TRUE, UNKNOWN
from k3sprio.health.config.definitions import Healthy, LogMonitor, Monitor, Rule, ScriptMonitor
from k3sprio.kube.nodes import Condition

MAX_MESSAGE_LENGTH = 1000


@dataclass(frozen=True, slots=True)
class Finding:
    """What one rule has just found."""

    monitor: Monitor
    rule: Rule
    status: str
    message: str
    at: float


class Conditions:
    def __init__(self, remembered: Sequence[Condition] = ()) -> None:
        self.by_type = {condition.type: condition for condition in remembered}
        self.unchecked: set[str] = set()  # their scripts or sensors have yet to answer
        self._declared: dict[str, tuple[Monitor, Healthy]] = {}
        self._lifetimes_s: dict[str, float | None] = {}

    def declare(
        self, monitors: Sequence[Monitor], expire: Mapping[str, float | None], now_at: float
    ) -> list[Condition]:
        """Keep what is known of these monitors' conditions. Returns the problems that it drops."""
        before, self.by_type = self.by_type, {}
        self._declared = {h.type: (monitor, h) for monitor in monitors for h in monitor.conditions}
        self.unchecked &= self._declared.keys()
        self._lifetimes_s = {}
        for name, (monitor, _) in self._declared.items():
            if isinstance(monitor, LogMonitor):
                usual_s = expire.get("*", monitor.lifetimes_s.get(name))
                self._lifetimes_s[name] = expire.get(name, usual_s)
                self.unchecked.discard(name)
            elif name not in before:
                self.unchecked.add(name)
            if name in before:
                self.by_type[name] = before[name]
            elif not monitor.skip_initial_status:
                self.by_type[name] = self._healthy(name, now_at)
        return [c for c in before.values() if c.type not in self._declared and c.status != FALSE]

    def take(self, finding: Finding, now_at: float) -> Condition | None:
        """Returns the condition, if it has changed."""
        name, monitor = finding.rule.condition, finding.monitor
        if name is None or name not in self._declared:
            return None
        if (lifetime_s := self._lifetimes_s.get(name)) and finding.at + lifetime_s <= now_at:
            return None  # the lookback is longer than the lifetime
        self.unchecked.discard(name)
        old = self.by_type.setdefault(name, self._healthy(name, finding.at))
        new = self._healthy(name, old.since_at if finding.status == old.status else finding.at)
        message = finding.message[:MAX_MESSAGE_LENGTH]
        if finding.status == UNKNOWN:
            new = replace(new, status=UNKNOWN, message=message)
        elif finding.status == TRUE:
            reason, seen_at = finding.rule.reason, max(finding.at, old.seen_at)
            new = replace(new, status=TRUE, reason=reason, message=message, seen_at=seen_at)
        follows_message = isinstance(monitor, ScriptMonitor) and monitor.follows_message
        reworded = new.reason != old.reason or (follows_message and new.message != old.message)
        if new.status != old.status or (new.status == TRUE and reworded):
            self.by_type[name] = new
            return new
        if isinstance(monitor, LogMonitor):
            self.by_type[name] = replace(old, seen_at=new.seen_at)
        return None

    def clear(self, name: str, now_at: float) -> Condition:
        """Returns what it was."""
        old, self.by_type[name] = self.by_type[name], self._healthy(name, now_at)
        return old

    def expire(self, now_at: float) -> list[Condition]:
        due = [name for name in self.by_type if (at := self.expires_at(name)) and at <= now_at]
        return [self.clear(name, now_at) for name in due]

    def expires_at(self, name: str) -> float | None:
        condition, lifetime_s = self.by_type[name], self._lifetimes_s.get(name)
        return condition.seen_at + lifetime_s if lifetime_s and condition.status == TRUE else None

    def comes_from_log(self, name: str) -> bool:
        return name in self._lifetimes_s

    def shift(self, jump_s: float) -> None:
        """Follow a clock that was set, so that no duration or lifetime passes by it."""
        self.by_type = {
            name: replace(old, since_at=old.since_at + jump_s, seen_at=old.seen_at + jump_s)
            for name, old in self.by_type.items()
        }

    def _healthy(self, name: str, since_at: float) -> Condition:
        monitor, healthy = self._declared[name]
        reason, message = healthy.reason or f"No{name}", healthy.message[:MAX_MESSAGE_LENGTH]
        return Condition(name, FALSE, reason, message, monitor.source, since_at)
