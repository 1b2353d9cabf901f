"""What changed from one plan to the next, as journal entries. A steady box gives none."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from k3sprio.engine import reserving
from k3sprio.engine.kills import Kills, ending_of
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.plans import Action, Decision, Explanation, FailingProbe, Plan, Reservations
from k3sprio.model.quantities import MIB, human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Snapshot, Usage
from k3sprio.model.workloads import Phase, Role, Workload

_VERBS = {Action.QUEUE: Verb.QUEUE, Action.THROTTLE: Verb.THROTTLE, Action.PAUSE: Verb.PAUSE}
_CROWDED_OUT = (Reason.MEMORY_POOL, Reason.MEMORY_USAGE, Reason.NO_ROOM)
_SWAP_NEWS_BYTES = 16 * MIB
_SWAP_WRITTEN_EVERY_S = 600
_WARNING_PATIENCE_S = 10  # a pod that is being adopted holds its requests for a moment


@dataclass(slots=True)
class _Told:
    """What the journal already knows of a workload."""

    decision: Decision
    action: Action = Action.NONE
    reason: Reason | None = None
    held_s: float = 0.0
    gated: bool = False
    claims: bool = False
    starting_s: float | None = None
    started: bool = False
    ended: bool = False
    restarts: Mapping[str, int] = field(default_factory=dict)  # by container
    kills: Kills = field(default_factory=Kills)
    swap_bytes: int = 0
    pushed: Explanation | None = None
    warnings: dict[Reason, float | None] = field(default_factory=dict)  # first seen; None if told


class Transitions:
    def __init__(self) -> None:
        self._told: dict[str, _Told] = {}
        self._written: tuple[float, int] | None = None  # when, and the node's count then
        self._reserved: Reservations = {}

    def news(self, snapshot: Snapshot, plan: Plan) -> list[Event]:
        # A workload that leaves a claim is still the cause of the resume that follows.
        claims = [each for each in plan.decisions.values() if each.claims]
        claims = claims or [told.decision for told in self._told.values() if told.claims]
        causes = {each.workload.uid: each.workload.title for each in claims}
        openings: list[Event] = []
        entries: list[Event] = []
        for uid, decision in plan.decisions.items():
            if (
                decision.settings.role is Role.NORMAL
                and uid not in self._told
                and not (decision.warnings or decision.failing_probes)
            ):
                continue
            told = self._told[uid] = self._told.get(uid) or _first_sight(decision)
            told.decision = decision
            story = _Story(told, snapshot, causes)
            openings += story.claim(decision.claims)
            entries += story.progress()
        for uid in [uid for uid in self._told if uid not in plan.decisions]:
            story = _Story(self._told.pop(uid), snapshot, causes)
            openings += story.claim(False)
            entries += story.ending()
        openings += reserving.news(self._reserved, plan, snapshot.now_at)
        self._reserved = plan.state.reservations
        return [*openings, *entries, *self.swap_written(snapshot)]

    def swap_written(
        self, snapshot: Snapshot, after_s: float = _SWAP_WRITTEN_EVERY_S
    ) -> Iterator[Event]:
        written_bytes = snapshot.observed.node.swap.written_bytes
        since_s, before_bytes = self._written = self._written or (snapshot.now_s, written_bytes)
        new_bytes = written_bytes - before_bytes
        if new_bytes >= MIB and snapshot.now_s - since_s >= after_s:
            self._written = snapshot.now_s, written_bytes
            message = f"The node wrote {human_bytes(new_bytes)} to swap"
            yield Event(snapshot.now_at, Verb.SWAP_WRITTEN, "swap", message, size_bytes=new_bytes)


def _first_sight(decision: Decision) -> _Told:
    workload = decision.workload
    ended = workload.phase is Phase.FINISHED
    return _Told(decision, gated=workload.gated, ended=ended, restarts=_restarts_of(workload))


def _restarts_of(workload: Workload) -> dict[str, int]:
    return {container.name: container.restarts for container in workload.containers}


class _Story:
    """One workload's news."""

    def __init__(self, told: _Told, snapshot: Snapshot, causes: Mapping[str, str]) -> None:
        self._told, self._decision, self._workload = told, told.decision, told.decision.workload
        self._snapshot, self._now_s = snapshot, snapshot.now_s
        self._cause_uids, self._cause_titles = tuple(causes), tuple(causes.values())
        self._usage = snapshot.observed.usage.get(self._workload.uid, Usage())
        subject = Subject.of(self._workload, self._decision.settings.role)
        self._entry = partial(Event, snapshot.now_at, subject=subject)

    def _because(self, verb: Verb, why: Explanation, **figures: Any) -> Event:
        return self._entry(verb, why.reason.value, str(why), **figures)

    def claim(self, claims: bool) -> Iterator[Event]:
        told, why = self._told, self._decision.why
        if claims and not told.claims:
            yield self._because(Verb.PRIORITY_START, why)
        if claims and why.reason is Reason.STARTING and not told.started:
            told.starting_s = self._now_s if told.starting_s is None else told.starting_s
        elif claims and not told.started:
            told.started = True
            took_s = None if told.starting_s is None else self._now_s - told.starting_s
            yield self._because(Verb.PRIORITY_RUNNING, why, duration_s=took_s)
        if told.claims and not claims:
            yield self._because(
                Verb.PRIORITY_END, Explanation(Reason.FINISHED) if self._decision.claims else why
            )
        told.claims = claims

    def progress(self) -> Iterator[Event]:
        if self._told.ended:
            return
        yield from self._warnings()
        yield from self._hangs(self._told.kills.notice(self._decision, self._usage))
        if self._decision.settings.role is not Role.BATCH and self._told.action is Action.NONE:
            return
        if self._workload.phase is Phase.FINISHED:
            yield from self.ending()
            return
        yield from self._restarts()
        yield from self._swapped()
        yield from self._action()
        if self._decision.evict:
            yield self._because(Verb.EVICT, Explanation(Reason.OUT_OF_MEMORY))

    def ending(self) -> Iterator[Event]:
        told, workload = self._told, self._workload
        if told.ended or self._decision.settings.role is not Role.BATCH:
            return
        told.ended = True
        ending = ending_of(workload, told.kills, self._snapshot)
        if ending.killed:
            yield self._entry(Verb.KILLED, ending.outcome, f"It was killed: {ending.outcome}")
        else:
            yield self._entry(Verb.FINISH, ending.outcome, f"It ended: {ending.outcome}")

    def _action(self) -> Iterator[Event]:
        told, action, why = self._told, self._decision.action, self._decision.why
        held_s = self._now_s - told.held_s
        if action is Action.NONE and told.gated:
            told.gated = False
            waited_s = held_s if told.action is Action.QUEUE else 0.0
            yield self._because(Verb.ADMIT, why, duration_s=waited_s)
        if self._workload.working and not told.started:
            told.started = True
            yield self._entry(Verb.START, Reason.ROOM.value, "It is running")
        # A queued pod that is deleted ends at once, and a wide Job has hundreds of them.
        is_news = why.reason is not Reason.TERMINATING
        is_news &= (action, why.reason) != (told.action, told.reason)
        change = partial(self._entry, causes=self._cause_uids, cpu_s=self._usage.cpu_used_s)
        if action is Action.NONE and told.action in (Action.THROTTLE, Action.PAUSE):
            message = f"{why}. It was held back for {human_duration(held_s)}"
            yield change(Verb.RESUME, why.reason.value, message, duration_s=held_s)
        elif action is not Action.NONE and is_news:
            told.gated |= action is Action.QUEUE
            message = str(why)
            if why.reason in _CROWDED_OUT and self._cause_titles:
                message += f" ({self._cause_titles[0]} has priority)"
            yield change(_VERBS[action], why.reason.value, message)
        if told.action is Action.NONE:
            told.held_s = self._now_s
        told.action, told.reason = action, why.reason

    def _swapped(self) -> Iterator[Event]:
        """One entry for each push, once it is over."""
        told, swap_bytes = self._told, self._usage.swap_bytes
        if self._decision.swap_out_bytes:
            told.pushed = Explanation(
                Reason.MAKE_ROOM if self._decision.restrained else Reason.COLD_MEMORY
            )
            return
        told.swap_bytes = min(told.swap_bytes, swap_bytes)
        if told.pushed and (moved_bytes := swap_bytes - told.swap_bytes) >= _SWAP_NEWS_BYTES:
            why = Explanation(told.pushed.reason, human_bytes(moved_bytes))
            yield self._because(Verb.SWAP_OUT, why, causes=self._cause_uids, size_bytes=moved_bytes)
            told.swap_bytes, told.pushed = swap_bytes, None

    def _hangs(self, hung: Iterable[FailingProbe]) -> Iterator[Event]:
        for each in hung:
            detail = f"{each.container.name} failed its {each.type.label} probe"
            why = Explanation(Reason.HUNG, f"{detail} {each.failures} times in a row")
            yield self._because(Verb.WARN, why)

    def _restarts(self) -> Iterator[Event]:
        told = self._told
        for container in self._workload.containers:
            if container.restarts > told.restarts.get(container.name, 0):
                how = told.kills.take(container) or container.last_exit or "Unknown"
                yield self._entry(Verb.RESTART, how, f"Container {container.name} restarted: {how}")
        told.restarts = _restarts_of(self._workload)

    def _warnings(self) -> Iterator[Event]:
        seen = self._told.warnings
        for why in self._decision.warnings:
            since_s = seen.setdefault(why.reason, self._now_s)
            may_pass = why.reason is Reason.REQUESTS_KEPT and not self._workload.kept
            patience_s = _WARNING_PATIENCE_S if may_pass else 0
            if since_s is not None and self._now_s - since_s >= patience_s:
                seen[why.reason] = None
                yield self._because(Verb.WARN, why)
