"""The reconcile loop: observe, plan, enforce, record. Every other thread only wakes it."""

import threading
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from concurrent.futures import TimeoutError as FutureTimeout
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from k3sprio import __version__
from k3sprio.config.settings import Config
from k3sprio.engine import reserving
from k3sprio.engine.commands import Command, find_workload, obey, promote
from k3sprio.engine.describe import describe, describe_workload
from k3sprio.engine.saved import Pacer, Saved
from k3sprio.engine.stalls import Stalls
from k3sprio.engine.transitions import Transitions
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import Event, Stall, Subject, Verb
from k3sprio.model.plans import (
    NEVER_S,
    Accounts,
    Decision,
    Plan,
    Reservation,
    Reservations,
    State,
    SwapWatch,
)
from k3sprio.model.reasons import Reason
from k3sprio.model.snapshots import EVERYTHING, Observation, Override, Snapshot
from k3sprio.model.status import Status, WorkloadStatus
from k3sprio.model.workloads import Json, Kind
from k3sprio.policy.need import MOST_OWNERS
from k3sprio.policy.planner import plan
from k3sprio.runtime import checkpoint
from k3sprio.runtime.precedence import give_way

_CONTENTS = "reservations and pauses by hand"
_COMMAND_TIMEOUT_S = 10
# In a burst, each pod wakes the loop while the next ones wait for the webhook or the watch. So it
# gives way to them, for this many times as long as its last reconcile took.
_GIVE_WAY_FACTOR, _LONGEST_GIVE_WAY_S = 4, 3.0
# A few wake-ups in a row are answered at once. More are coalesced, to keep to this share of a CPU.
_CPU_SHARE, _BURST, _LONGEST_COALESCING_S = 0.1, 3, 1.0

_Submission = tuple[Command, "Future[str]"]


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """What the loop keeps across a restart of the service, though not across a reboot."""

    holds: Mapping[str, Override] = field(default_factory=dict)
    day_started_s: float = NEVER_S
    written_before_bytes: int = 0
    reservations: Reservations = field(default_factory=dict)
    peaks_bytes: Mapping[str, int] = field(default_factory=dict)
    ran_s: Mapping[str, float] = field(default_factory=dict)
    mains_s: float = NEVER_S


def read_checkpoint(path: Path) -> Checkpoint:
    return checkpoint.load(path, _parse, _CONTENTS) or Checkpoint()


def write_checkpoint(path: Path, state: Checkpoint) -> None:
    checkpoint.save(path, state, _CONTENTS)


def _parse(stored: Json) -> Checkpoint:
    holds = {uid: Override(**hold) for uid, hold in stored["holds"].items()}
    reservations = {
        key: Reservation(**each | {"beside": tuple(each["beside"])})
        for key, each in stored.get("reservations", {}).items()
    }
    swap = float(stored["day_started_s"]), int(stored["written_before_bytes"])
    peaks = {key: int(size_bytes) for key, size_bytes in stored.get("peaks_bytes", {}).items()}
    ran_s = {uid: float(seconds) for uid, seconds in stored.get("ran_s", {}).items()}
    return Checkpoint(
        holds, *swap, reservations, peaks, ran_s, float(stored.get("mains_s", NEVER_S))
    )


class Backend(Protocol):
    """A real node, or the demo's. All three run on the loop's thread, so none may wait long."""

    def observe(self, config: Config) -> Observation: ...

    def enforce(self, plan: Plan, config: Config) -> None:
        """Make the node match the plan. Called after every observation, changed or not."""

    def release(self) -> None:
        """Undo every restraint. Called when the loop ends, however it ends."""


class Recorder(Protocol):
    def record(self, entries: Sequence[Event]) -> None:
        """Called from any thread. Returns at once, and never raises."""


@runtime_checkable
class Store(Protocol):
    """A recorder that also keeps what must outlast a reboot. No call waits, or raises."""

    saved: str  # by the service when it last ran

    def record(self, entries: Sequence[Event | Stall]) -> None: ...

    def save(self, text: str) -> None: ...


class Engine:
    """`run` owns the state. The other methods are for any thread, and for signal handlers."""

    def __init__(
        self,
        backend: Backend,
        config: Config,
        recorders: Sequence[Recorder] = (),
        *,
        checkpoint_file: Path | None = None,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        self.config = config
        self._backend, self._recorders = backend, recorders
        self._checkpoint_file, self._heartbeat = checkpoint_file, heartbeat
        self._checkpoint = saved = (
            read_checkpoint(checkpoint_file) if checkpoint_file else Checkpoint()
        )
        self._store = next((each for each in recorders if isinstance(each, Store)), None)
        before = Saved.parse(self._store.saved if self._store else "")
        self._overrides, self._promoted = dict(saved.holds), before.promoted
        self._state = State(
            swap=SwapWatch(
                day_started_s=saved.day_started_s, written_before_bytes=saved.written_before_bytes
            ),
            reservations=saved.reservations,
            boot_peaks_bytes=dict(saved.peaks_bytes),
            earlier_peaks_bytes=dict(before.peaks_bytes),
            accounts=Accounts(runs=before.runs),
            ran_s=saved.ran_s,
            mains_s=saved.mains_s,
        )
        self._inbox: deque[_Submission] = deque()
        # Released to wake the loop. An Event is not safe in a signal handler, and before Python
        # 3.13 a SimpleQueue can miss its timeout and wait for ever.
        self._wakeup = threading.Lock()
        self._wakeup.acquire()
        self._transitions, self._stalls, self._pacer = Transitions(before), Stalls(), Pacer()
        self._sections: dict[str, Callable[[], dict[str, Any]]] = {}
        self._node_problem = ""
        self._latest: tuple[Snapshot, Plan] | None = None
        self._reconciled_s = time.monotonic()
        self._stopping = False

    def run(self) -> None:
        self._announce(Verb.SERVICE_START, f"k3sprio {__version__} started")
        try:
            submitted: list[_Submission] = []
            paid_off_s = NEVER_S
            while not self._stopping:
                began_s, used_s = time.monotonic(), time.thread_time()
                requeue_s = self._carry_out_and_reconcile(submitted)
                took_s, cost_s = (
                    time.monotonic() - began_s,
                    (time.thread_time() - used_s) / _CPU_SHARE,
                )
                allowed_s = began_s + (_BURST - 1) * cost_s
                paid_off_s = min(
                    max(paid_off_s, began_s) + cost_s, allowed_s + _LONGEST_COALESCING_S
                )
                submitted = self._wait(requeue_s, at_least_s=paid_off_s - allowed_s - took_s)
                give_way(min(_GIVE_WAY_FACTOR * took_s, _LONGEST_GIVE_WAY_S))
        finally:
            self._backend.release()
            if self._latest:
                snapshot = self._latest[0]
                self.record(list(self._transitions.swap_written(snapshot, at_once=True)))
                self._keep(snapshot, list(self._stalls.take(snapshot)), stopped_at=time.time())
            self._announce(Verb.SERVICE_STOP, "k3sprio stopped, and lifted every pause and CPU cap")

    def _carry_out_and_reconcile(self, submitted: Sequence[_Submission]) -> float:
        awaited = [each for each in submitted if each[1].set_running_or_notify_cancel()]
        answers = [(future, self._carry_out(command)) for command, future in awaited]
        requeue_s = self._reconcile()
        for future, answer in answers:  # only now is the command in force
            if isinstance(answer, str):
                future.set_result(answer)
            else:
                future.set_exception(answer)
        return requeue_s

    def _reconcile(self) -> float:
        self._heartbeat()
        config = self.config
        observation = self._backend.observe(config)
        now_s = time.monotonic()
        self._overrides = {
            uid: override
            for uid, override in self._overrides.items()
            if override.until_s is None or now_s < override.until_s
        }
        snapshot = Snapshot(
            now_s, time.time(), observation, self._overrides, self._node_problem, self._promoted
        )
        wanted = plan(snapshot, self._state, config)
        self._heartbeat()
        self._backend.enforce(wanted, config)

        self._drop_overrides_of_deleted_pods(wanted)
        self._state, self._latest, self._reconciled_s = wanted.state, (snapshot, wanted), now_s
        self.record(news := self._transitions.news(snapshot, wanted))
        causes = self._transitions.causes()
        self._keep(snapshot, self._stalls.follow(snapshot, wanted, causes, has_news=bool(news)))
        self._save_checkpoint()
        self._heartbeat()
        return wanted.requeue_after_s

    def _wait(self, timeout_s: float, at_least_s: float) -> list[_Submission]:
        """However many wake-ups have piled up, one reconcile answers them all."""
        began_s = time.monotonic()
        while self._wakeup.acquire(timeout=max(0, began_s + timeout_s - time.monotonic())):
            if self._inbox or self._stopping or time.monotonic() >= began_s + at_least_s:
                break
            timeout_s = min(timeout_s, at_least_s)
        return [self._inbox.popleft() for _ in range(len(self._inbox))]

    def _carry_out(self, command: Command) -> str | K3sprioError:
        if command.verb == "refresh":
            return "Done."
        try:
            answer, decision = self._obey(command, self._require_latest()[1], time.monotonic())
        except K3sprioError as error:
            return error
        subject = Subject.of(decision.workload, decision.settings.role) if decision else None
        self.record(
            [Event(time.time(), Verb.COMMAND, command.verb, answer, subject, actor=command.actor)]
        )
        return answer

    def _obey(self, command: Command, latest: Plan, now_s: float) -> tuple[str, Decision | None]:
        if command.verb in ("reserve", "cancel-reservation"):
            reserved, answer = reserving.reserve(command, self._state.reservations, latest, now_s)
            self._state = replace(self._state, reservations=reserved)
            return answer, None
        decision: Decision | None
        if command.verb == "promote":
            self._promoted, answer, decision = promote(command, self._promoted, latest)
            return answer, decision
        self._overrides, answer, decision = obey(command, self._overrides, latest, now_s)
        return answer, decision

    def _drop_overrides_of_deleted_pods(self, wanted: Plan) -> None:
        # Just after a restart the pods are not listed yet, so absence alone proves nothing.
        before = self._latest[1].decisions if self._latest else {}
        self._overrides = {
            uid: override
            for uid, override in self._overrides.items()
            if uid == EVERYTHING or uid in wanted.decisions or uid not in before
        }
        if self._promoted and any(
            each.workload.kind is Kind.POD for each in wanted.decisions.values()
        ):
            gated = {uid for uid, each in wanted.decisions.items() if each.workload.gated}
            self._promoted = tuple(uid for uid in self._promoted if uid in gated)

    def _keep(
        self, snapshot: Snapshot, stalls: Sequence[Stall], stopped_at: float | None = None
    ) -> None:
        if not self._store:
            return
        self._store.record(stalls)
        peaks = {**self._state.earlier_peaks_bytes, **self._state.boot_peaks_bytes}
        now = Saved(
            snapshot.observed.node.boot_id,
            stopped_at,
            self._transitions.running(),
            self._state.accounts.runs,
            dict([*peaks.items()][-MOST_OWNERS:]),
            self._promoted,
        )
        if not self._transitions.unaccounted and self._pacer.is_due(now, snapshot.now_s):
            self._store.save(now.text())

    def _save_checkpoint(self) -> None:
        state = self._state
        swap = state.swap.day_started_s, state.swap.written_before_bytes
        saved = Checkpoint(
            self._overrides,
            *swap,
            state.reservations,
            state.boot_peaks_bytes,
            state.ran_s,
            state.mains_s,
        )
        if self._checkpoint_file and saved != self._checkpoint:
            self._checkpoint = saved
            write_checkpoint(self._checkpoint_file, saved)

    def _announce(self, verb: Verb, message: str) -> None:
        self.record([Event(time.time(), verb, Reason.SERVICE.value, message)])

    def _require_latest(self) -> tuple[Snapshot, Plan]:
        if not self._latest:
            raise K3sprioError("The service is still starting. Try again in a moment.")
        return self._latest

    def nudge(self) -> None:
        with suppress(RuntimeError):  # it is released already
            self._wakeup.release()

    def stop(self) -> None:
        self._stopping = True
        self.nudge()

    def reload(self, config: Config) -> None:
        self.config = config
        self._announce(Verb.RELOAD, "The config was reloaded")
        self.nudge()

    def set_node_problem(self, condition: str) -> None:
        """Batch work is paused until this is set to nothing."""
        self._node_problem = condition
        self.nudge()

    def submit(self, command: Command) -> str:
        """Returns once the command is in force."""
        future: Future[str] = Future()
        self._inbox.append((command, future))
        self.nudge()
        try:
            return future.result(_COMMAND_TIMEOUT_S)
        except FutureTimeout:
            if not future.cancel():  # the loop has begun to carry it out
                return future.result()
            raise K3sprioError(
                "The service is not responding, so nothing was done. Check journalctl -u k3sprio."
            ) from None

    def record(self, entries: Sequence[Event]) -> None:
        for recorder in self._recorders if entries else ():
            recorder.record(entries)

    def add_section(self, name: str, read: Callable[[], dict[str, Any]]) -> None:
        self._sections[name] = read

    def status(self) -> Status | None:
        if not (latest := self._latest):
            return None
        status = describe(*latest)
        status["sections"] = {name: read() for name, read in self._sections.items()}
        return status

    def decision_on(self, target: str) -> Decision:
        return find_workload(self._require_latest()[1], target)

    def explain(self, target: str) -> WorkloadStatus:
        snapshot, latest = self._require_latest()
        return describe_workload(find_workload(latest, target), snapshot, latest)

    @property
    def released(self) -> bool:
        """Whether `release` is in force."""
        return EVERYTHING in self._overrides

    def seconds_since_tick(self) -> float:
        return time.monotonic() - self._reconciled_s
