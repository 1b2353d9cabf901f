"""Adds up the workloads' waits for the history, so that a steady node is seldom written to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from k3sprio.model.events import Stall, Subject
from k3sprio.model.plans import Plan, Wait
from k3sprio.model.snapshots import Snapshot, Usage

_SOONEST_S, _LATEST_S = 5, 600
_LONG_WAIT_S, _LONG_WAIT_EVERY_S = 6, 60
_LEAST_S = 1  # a shorter wait is carried on, until its workload ends


@dataclass(slots=True)
class _Sum:
    subject: Subject
    first_s: float
    last_s: float
    waited_s: float = 0.0


class Stalls:
    """They are handed on at growing intervals after anything else has happened."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, Wait, str], _Sum] = {}  # by UID, wait and cause
        self._measured: set[tuple[str, Wait]] = set()
        self._displacers: dict[str, Sequence[str]] = {}
        self._planned_s: float | None = None
        self._taken_s = self._news_s = 0.0

    def follow(
        self, snapshot: Snapshot, plan: Plan, causes: Mapping[str, Sequence[str]], *, has_news: bool
    ) -> list[Stall]:
        now_s, accounts = snapshot.now_s, plan.state.accounts
        elapsed_s = 0 if self._planned_s is None else now_s - self._planned_s
        self._displacers = {
            uid: causes.get(uid, ()) if state.displaced else self._displacers.get(uid, ())
            for uid, state in plan.state.batch.items()
            if state.displaced or now_s < state.returning_until_s
        }
        for uid, waits_s in accounts.new_waits_s.items():
            for wait, waited_s in waits_s.items():
                if not (waited_s or (wait is not Wait.PENDING and self._is_first(uid, wait))):
                    continue
                key = (
                    uid,
                    wait,
                    _busiest(self._displacers.get(uid) or causes.get(uid, ()), snapshot),
                )
                if key not in self._sums:
                    decision = plan.decisions[uid]
                    subject = Subject.of(decision.workload, decision.settings.role)
                    self._sums[key] = _Sum(subject, now_s - max(waited_s, elapsed_s), now_s)
                self._sums[key].last_s = now_s
                self._sums[key].waited_s += waited_s
        self._planned_s = now_s
        has_news = has_news or any(self._is_first(uid, wait) for uid, wait, _ in self._sums)
        self._news_s = now_s if has_news else self._news_s

        is_long = any(each.waited_s >= _LONG_WAIT_S for each in self._sums.values())
        every_s = min(self._taken_s - self._news_s, _LONG_WAIT_EVERY_S if is_long else _LATEST_S)
        is_due = has_news or now_s - self._taken_s >= max(_SOONEST_S, every_s)
        self._taken_s = now_s if is_due else self._taken_s
        due = [
            (uid, wait, cause)
            for (uid, wait, cause), each in self._sums.items()
            if uid not in accounts.by_uid
            or (is_due and (each.waited_s >= _LEAST_S or self._is_first(uid, wait)))
        ]
        stalls = list(self.take(snapshot, due))
        self._measured = {each for each in self._measured if each[0] in accounts.by_uid}
        return stalls

    def take(
        self, snapshot: Snapshot, keys: Sequence[tuple[str, Wait, str]] | None = None
    ) -> Iterator[Stall]:
        for uid, wait, cause in list(self._sums) if keys is None else keys:
            each = self._sums.pop((uid, wait, cause))
            self._measured.add((uid, wait))
            at = snapshot.now_at - (snapshot.now_s - each.last_s)
            yield Stall(at, each.last_s - each.first_s, each.subject, wait, each.waited_s, cause)

    def _is_first(self, uid: str, wait: Wait) -> bool:
        """Even a wait of nothing is told once, or it could not be told from one not measured."""
        return wait is not Wait.THROTTLED and (uid, wait) not in self._measured


def _busiest(uids: Sequence[str], snapshot: Snapshot) -> str:
    usage = snapshot.observed.usage
    return max(uids, key=lambda uid: usage.get(uid, Usage()).cpu_millis, default="")
