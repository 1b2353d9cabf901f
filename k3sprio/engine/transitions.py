"""What changed from one plan to the next, as journal entries. A steady box gives none."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from k3sprio.engine import reserving
from k3sprio.engine.kills import Kills, ending_of
from k3sprio.engine.saved import Running, Saved, loss_of
from k3sprio.model.events import Event, Subject, Verb
from k3sprio.model.plans import (
    Account,
    Action,
    Decision,
    Explanation,
    FailingProbe,
    Plan,
    Reservations,
    Wait,
)
from k3sprio.model.quantities import MIB, human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import Snapshot, Usage
from k3sprio.model.workloads import Kind, Phase, Role, Workload
from k3sprio.policy.causes import Cause, find_causes
from k3sprio.policy.estimates import rough_text
from k3sprio.policy.outlook import Outlook, outlooks, waits_for
from k3sprio.policy.pods import takes_requests
from k3sprio.policy.preemption import stock_victims

_VERBS = {Action.QUEUE: Verb.QUEUE, Action.THROTTLE: Verb.THROTTLE, Action.PAUSE: Verb.PAUSE}
_NAMED_ALREADY = (Reason.PRIORITY_STARTING, Reason.PRIORITY_RUNNING)
_NO_CAUSE, _NO_USAGE, _NO_ACCOUNT = Cause(), Usage(), Account()
_ESTIMATED_PLACES = 3  # in the queue; the wait of those behind would soon be out of date
_SWAP_NEWS_BYTES = 16 * MIB
_SWAP_WRITTEN_EVERY_S = 600
_MUCH_WRITTEN_BYTES, _MUCH_WRITTEN_EVERY_S = 64 * MIB, 60
_WARNING_PATIENCE_S = 10  # a pod that is being adopted holds its requests for a moment


@dataclass(slots=True)
class _Told:
    """What the journal already knows of a workload."""

    decision: Decision
    action: Action = Action.NONE
    reason: Reason | None = None
    causes: tuple[str, ...] = ()
    held_s: float = 0.0
    held_back_s: float = 0.0
    account: Account = _NO_ACCOUNT
    container_ids: tuple[str, ...] = ()  # of those that ran when any last did
    gated: bool = False
    claims: bool = False
    created_s: float | None = None  # of priority work that was seen before it ran
    started: bool = False
    ended: bool = False
    restarts: Mapping[str, int] = field(default_factory=dict)  # by container
    kills: Kills = field(default_factory=Kills)
    swap_bytes: int = 0
    pushed: Explanation | None = None
    warnings: dict[Reason, float | None] = field(default_factory=dict)  # first seen; None if told


class Transitions:
    def __init__(self, before: Saved | None = None) -> None:
        """`before` is what the service saved when it last ran."""
        self._before = before or Saved()
        self.unaccounted = set(self._before.running)  # until the pods are listed
        self._lost_ids: set[str] = set()  # of the containers that a reboot has ended
        self._told: dict[str, _Told] = {}
        self._placed: set[str] | None = None
        self._verdicts: object = None
        self._causes: Mapping[str, Cause] = {}
        self._written: tuple[float, int] | None = None  # when, and the node's count then
        self._reserved: Reservations = {}

    def news(self, snapshot: Snapshot, plan: Plan) -> list[Event]:
        openings = list(self._lost_by_reboot(snapshot))
        followed = {
            uid: decision for uid, decision in plan.decisions.items() if self._follows(decision)
        }
        verdicts = [(uid, each.action, each.why.reason) for uid, each in followed.items()]
        if verdicts != self._verdicts:  # figures waver, and the blame must not follow them
            self._verdicts, self._causes = verdicts, find_causes(snapshot, plan)
        entries = list(self._avoided(snapshot, plan))
        for uid, decision in followed.items():
            told = self._told[uid] = self._told.get(uid) or _first_sight(decision)
            told.decision = decision
            story = _Story(told, snapshot, plan, self._causes.get(uid, _NO_CAUSE))
            openings += story.claim(decision.claims)
            entries += story.progress()
        for uid in [uid for uid in self._told if uid not in plan.decisions]:
            story = _Story(self._told.pop(uid), snapshot, plan, _NO_CAUSE)
            openings += story.claim(False)
            entries += story.ending()
        openings += reserving.news(self._reserved, plan, snapshot.now_at)
        self._reserved = plan.state.reservations
        has_swapped = any(each.verb is Verb.SWAP_OUT for each in entries)
        return [*openings, *entries, *self.swap_written(snapshot, at_once=has_swapped)]

    def causes(self) -> dict[str, tuple[str, ...]]:
        """For each batch workload that is held back, the priority work that is to blame."""
        return {uid: told.causes for uid, told in self._told.items() if told.causes}

    def running(self) -> dict[str, Running]:
        return {
            uid: Running(pod.kind, pod.namespace, pod.name, told.container_ids, _at_stake_s(told))
            for uid, told in self._told.items()
            if told.started and not told.ended and told.decision.settings.role is Role.BATCH
            for pod in [told.decision.workload]
        }

    def swap_written(self, snapshot: Snapshot, *, at_once: bool) -> Iterator[Event]:
        written_bytes = snapshot.observed.node.swap.written_bytes
        since_s, before_bytes = self._written = self._written or (snapshot.now_s, written_bytes)
        new_bytes = written_bytes - before_bytes
        every_s = (
            _SWAP_WRITTEN_EVERY_S if new_bytes < _MUCH_WRITTEN_BYTES else _MUCH_WRITTEN_EVERY_S
        )
        if new_bytes >= MIB and (at_once or snapshot.now_s - since_s >= every_s):
            self._written = snapshot.now_s, written_bytes
            message = f"The node wrote {human_bytes(new_bytes)} to swap"
            yield Event(snapshot.now_at, Verb.SWAP_WRITTEN, "swap", message, size_bytes=new_bytes)

    def _follows(self, decision: Decision) -> bool:
        workload = decision.workload
        if workload.uid in self._told:
            return True
        if self._lost_ids and any(each.id in self._lost_ids for each in workload.containers):
            return False  # all that the kubelet has yet to say of it is told already
        is_normal = decision.settings.role is Role.NORMAL
        return not is_normal or bool(decision.warnings or decision.failing_probes)

    def _lost_by_reboot(self, snapshot: Snapshot) -> Iterator[Event]:
        for uid in sorted(self.unaccounted):
            was = self._before.running[uid]
            if was.kind is Kind.POD and not _lists_pods(snapshot):
                continue
            self.unaccounted.remove(uid)
            has_rebooted = self._before.boot_id != snapshot.observed.node.boot_id
            if has_rebooted and (loss := loss_of(uid, self._before, snapshot)):
                self._lost_ids.update(was.container_ids)
                yield loss

    def _avoided(self, snapshot: Snapshot, plan: Plan) -> Iterator[Event]:
        """What stock Kubernetes would have done for each pod that has just been scheduled."""
        if self._placed is None and not _lists_pods(snapshot):
            return
        pods = {
            uid: each
            for uid, each in plan.decisions.items()
            if each.workload.node_name and takes_requests(each.workload)
        }
        before, self._placed = self._placed, set(pods)
        if before is None or before >= self._placed or snapshot.observed.node.peers:
            return
        new = {u for u in self._placed - before if pods[u].settings.role is not Role.BATCH}
        there = [d for uid, d in pods.items() if uid not in new and not d.workload.ending]
        for each in sorted(map(pods.__getitem__, new), key=lambda d: d.workload.created_at):
            pod, victims = each.workload, stock_victims(each, there, plan.pool.allocatable)
            there.append(each)
            if victims is None and each.settings.role is Role.PRIORITY:
                why, subject = Reason.STOCK_PENDING, Subject.of(pod, Role.PRIORITY)
                yield Event(snapshot.now_at, Verb.AVOIDED, why.value, why.meaning, subject)
            for victim in victims or ():
                told = self._told.get(victim.workload.uid)
                if told and told.started and victim.settings.role is Role.BATCH:
                    story = _Story(told, snapshot, plan, _NO_CAUSE)
                    yield story.spared(pod)


def _lists_pods(snapshot: Snapshot) -> bool:
    """They come all together, some time after the start."""
    return any(each.kind is Kind.POD for each in snapshot.observed.workloads)


def _at_stake_s(told: _Told) -> float | None:
    """The CPU time that a kill would lose. Work that never ends has no progress to lose."""
    return None if told.decision.workload.endless else round(told.account.cpu_s, 1)


def _first_sight(decision: Decision) -> _Told:
    workload = decision.workload
    ended = workload.phase is Phase.FINISHED
    return _Told(decision, gated=workload.gated, ended=ended, restarts=_restarts_of(workload))


def _restarts_of(workload: Workload) -> dict[str, int]:
    return {container.name: container.restarts for container in workload.containers}


class _Story:
    """One workload's news."""

    def __init__(self, told: _Told, snapshot: Snapshot, plan: Plan, cause: Cause) -> None:
        self._told, self._decision, self._workload = told, told.decision, told.decision.workload
        self._snapshot, self._now_s, self._plan, self._cause = snapshot, snapshot.now_s, plan, cause
        self._usage = snapshot.observed.usage.get(self._workload.uid, _NO_USAGE)
        self._account = plan.state.accounts.by_uid.get(self._workload.uid, told.account)
        self._state = plan.state.batch.get(self._workload.uid)

    def _entry(self, verb: Verb, reason: str, message: str, **figures: Any) -> Event:
        subject = Subject.of(self._workload, self._decision.settings.role)
        return Event(self._snapshot.now_at, verb, reason, message, subject, **figures)

    def _because(self, verb: Verb, why: Explanation, **figures: Any) -> Event:
        return self._entry(verb, why.reason.value, str(why), **figures)

    def spared(self, preemptor: Workload) -> Event:
        self._told.account = self._account
        why, cpu_s = Reason.STOCK_PREEMPTS, _at_stake_s(self._told)
        message = f"{why.meaning} for {preemptor.title}"
        message += f", after {human_duration(cpu_s)} of CPU time" if cpu_s else ""
        return self._entry(Verb.AVOIDED, why.value, message, causes=(preemptor.uid,), cpu_s=cpu_s)

    def claim(self, claims: bool) -> Iterator[Event]:
        told, why = self._told, self._decision.why
        if claims and not told.claims:
            yield self._because(Verb.PRIORITY_START, why)
        if told.created_s is None and Wait.PENDING in self._account.waits_s:
            told.created_s = self._now_s - self._account.waits_s[Wait.PENDING]
        # It can come and go between two plans.
        has_run = told.created_s is not None and why.reason in (Reason.EXITED, Reason.FINISHED)
        has_run = has_run and any(each.exit_code is not None for each in self._workload.containers)
        if not told.started and (has_run or (claims and why.reason is not Reason.STARTING)):
            told.started = True
            took_s = None if told.created_s is None else self._now_s - told.created_s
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
        yield from self._hangs(
            self._told.kills.notice(self._decision, self._usage, self._snapshot.now_at)
        )
        if self._decision.settings.role is not Role.BATCH and self._told.action is Action.NONE:
            return
        if self._workload.phase is Phase.FINISHED:
            yield from self.ending()
            return
        yield from self._restarts()
        self._told.account = self._account
        ids = tuple(each.id for each in self._workload.containers if each.running)
        self._told.container_ids = ids or self._told.container_ids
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
            message = f"It was killed: {ending.outcome}"
            yield self._entry(Verb.KILLED, ending.outcome, message, cpu_s=_at_stake_s(told))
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
        causes = tuple(each.workload.uid for each in self._cause.blamed)
        is_same = (action, why.reason) == (told.action, told.reason)
        causes = causes or (told.causes if is_same and action is Action.PAUSE else ())
        is_same &= action is Action.THROTTLE or causes == told.causes
        told.held_back_s = self._state.held_back_s if self._state else told.held_back_s
        cpu_s = self._usage.cpu_used_s
        if action is Action.NONE and told.action in (Action.THROTTLE, Action.PAUSE):
            message = f"{why}. It was held back for {human_duration(told.held_back_s)}"
            figures = {"causes": told.causes, "duration_s": told.held_back_s, "cpu_s": cpu_s}
            yield self._entry(Verb.RESUME, why.reason.value, message, **figures)
        # A queued pod that is deleted ends at once, and a wide Job has hundreds of them.
        elif action is not Action.NONE and not is_same and why.reason is not Reason.TERMINATING:
            told.gated |= action is Action.QUEUE
            message, has_names = str(why), why.reason in _NAMED_ALREADY
            if self._cause.blockers and action is not Action.THROTTLE and not has_names:
                message += f". It waits for {waits_for(self._decision, self._cause)}"
                message += self._estimate()
            yield self._entry(_VERBS[action], why.reason.value, message, causes=causes, cpu_s=cpu_s)
        if told.action is Action.NONE:
            told.held_s = self._now_s
        told.action, told.reason, told.causes = action, why.reason, causes

    def _estimate(self) -> str:
        position = self._decision.queue_position
        if not (position and position <= _ESTIMATED_PLACES and self._plan.state.accounts.runs):
            return ""
        ahead = outlooks(self._snapshot, self._plan).get(self._workload.uid, Outlook())
        starts_in_s = ahead.estimate.starts_in_s
        return (
            "" if starts_in_s is None else f", and should start in about {rough_text(starts_in_s)}"
        )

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
            yield self._because(Verb.SWAP_OUT, why, causes=told.causes, size_bytes=moved_bytes)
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
                message = f"Container {container.name} restarted: {how}"
                yield self._entry(Verb.RESTART, how, message, cpu_s=_at_stake_s(told))
                told.account = _NO_ACCOUNT  # the pod's work is lost only once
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
