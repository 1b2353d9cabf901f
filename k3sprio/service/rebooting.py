"""A reboot that waits for work. The service carries it out, so that it outlives an SSH session."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio.config.settings import Config
from k3sprio.control.server import LONGEST_HOLD_S
from k3sprio.files.atomic import write_atomically
from k3sprio.host.cgroup.tree import read_file
from k3sprio.host.updates import Updates
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError, quoted
from k3sprio.model.events import Event, Verb
from k3sprio.model.plans import Plan
from k3sprio.model.quantities import human_duration
from k3sprio.model.snapshots import CronJob
from k3sprio.model.workloads import Json
from k3sprio.policy.reboot import at_stake, is_time, wait_for_work
from k3sprio.runtime import checkpoint
from k3sprio.runtime.worker import Worker
from k3sprio.service.draining import Draining

AUTOMATIC = "reboot.when-required"  # the actor
_LOOK_EVERY_S, _RETRY_S = 60, 10
# After an automatic reboot, which may not have cured the need for one, and after a cancelled one.
# It is under a day, so that the next day's hour for reboots is not missed.
_REST_S = 23 * 3600
_CONTENTS = "the reboot's request and its rest"
_CANCEL = "To cancel it: sudo k3sprio drain --cancel"


@dataclass(frozen=True, slots=True)
class Request:
    actor: str
    until_s: float | None  # on the monotonic clock: from then on, work does not hold it up
    at_once: bool = False  # nor does anything else
    has_drain: bool = False
    made_drain: bool = False  # there was none before

    @property
    def is_overdue(self) -> bool:
        return self.until_s is not None and time.monotonic() >= self.until_s


@dataclass(frozen=True, slots=True)
class _Saved:
    request: Request | None = None
    rest_until_s: float = 0.0


def _parse(stored: Json) -> _Saved:
    return _Saved(stored["request"] and Request(**stored["request"]), float(stored["rest_until_s"]))


class Rebooter:
    def __init__(
        self,
        draining: Draining,
        config: Callable[[], Config],
        record: Callable[[Sequence[Event]], None],
        root: Path,
        run: Callable[..., str],
    ) -> None:
        self._draining, self._config, self._record, self._run = draining, config, record, run
        self._updates = Updates(root, run)
        self._file, self._marker = names.RUN_DIR / "reboot.json", names.STATE_DIR / "last-reboot"
        self._saved = _Saved()
        self._work: tuple[Plan, Sequence[CronJob]] | None = None
        self._idle_at: float | None = None
        self._waits_for, self._is_rebooting = "", False
        self._lock = threading.Lock()  # of `_saved`, and never held while waiting
        self._worker = Worker("reboot", self._work_on)

    def start(self) -> None:
        self.restore()
        self._worker.start()

    def restore(self) -> None:
        self._saved = checkpoint.load(self._file, _parse, _CONTENTS) or _Saved()
        if read_file(str(self._marker)) not in (None, self._draining.boot_id):
            self._save(_Saved(self._saved.request, time.monotonic() + _REST_S))
            with suppress(OSError):
                self._marker.unlink()

    def follow(self, plan: Plan, cronjobs: Sequence[CronJob]) -> None:
        self._work = plan, cronjobs
        if self._saved.request:
            self._worker.wake()

    def wake(self) -> None:
        self._worker.wake()

    def ask(self, arguments: Json, actor: str) -> str:
        """For any thread, as are `cancel`, `section` and `notice`."""
        timeout_s, at_once = arguments.get("timeout_s"), arguments.get("now") is True
        is_duration = isinstance(timeout_s, int | float) and 0 <= timeout_s <= LONGEST_HOLD_S
        if not (timeout_s is None or is_duration):
            raise K3sprioError(f"{quoted(timeout_s)} is not a number of seconds")
        answer = "The node will reboot once batch work and priority Jobs have finished"
        if timeout_s is not None:
            answer += f", or in {human_duration(timeout_s)} even if they have not"
        answer = f"The node reboots now{self._loss()}." if at_once else f"{answer}. {_CANCEL}"
        until_s = None if timeout_s is None else time.monotonic() + timeout_s
        with self._lock:
            self._waits_for, self._is_rebooting = "", False
            self._save(replace(self._saved, request=Request(actor, until_s, at_once)))
        self._tell(answer, actor)
        self._worker.wake()
        return answer

    def cancel(self, actor: str) -> str:
        """The reboot first, since that needs no API server."""
        if not self._drop(self._saved.request, actor, "The reboot is cancelled", rests=True):
            return self._draining.cancel(actor)
        try:
            return f"The reboot is cancelled. {self._draining.cancel(actor)}"
        except K3sprioError as error:
            raise K3sprioError(f"The reboot is cancelled, but not the drain. {error}") from None

    def section(self) -> Json:
        if not (request := self._saved.request):
            return {}
        left_s = None if request.until_s is None else max(0, request.until_s - time.monotonic())
        return {
            "actor": request.actor,
            "waits_for": self._waits_for,
            "timeout_in_s": left_s,
            "rebooting": self._is_rebooting,
        }

    def notice(self) -> str:
        if not ((request := self._saved.request) and self._waits_for):
            return ""
        return f"A reboot for {request.actor} waits for {self._waits_for}. {_CANCEL}"

    def _work_on(self, worker: Worker) -> None:
        wait_s = 0.0
        while worker.wait(wait_s):
            self.step()
            wait_s = _RETRY_S if self._saved.request else _LOOK_EVERY_S

    def step(self) -> None:
        if self._is_rebooting or not (request := self._saved.request or self._ask_if_required()):
            return
        if request.actor == AUTOMATIC and (why := self._why_give_up(request)):
            with suppress(K3sprioError):  # the request stays for as long as its drain does
                if request.made_drain:
                    self._draining.cancel(AUTOMATIC)
                self._drop(request, AUTOMATIC, why)
        elif request.has_drain and self._draining.has_ended():
            self._drop(request, "the end of the drain", "The reboot is cancelled", rests=True)
        elif request := self._with_drain(request):
            self._waits_for = self._obstacle(request) or self._reboot(request)

    def _is_required(self) -> bool:
        config = self._config().reboot
        is_set = "when_required" in config.model_fields_set
        is_on = config.when_required if is_set else self._updates.are_taken_over()
        return is_on and self._updates.need_reboot()

    def _is_the_hour(self) -> bool:
        return is_time(self._updates.automatic_reboot().schedule, time.time())

    def _is_barred_by_users(self) -> bool:
        return not self._updates.automatic_reboot().with_users and bool(self._run("users"))

    def _why_give_up(self, request: Request) -> str:
        """A login that nobody ends must not keep the queue closed."""
        if not self._is_required():
            return "The reboot is no longer required"
        if request.is_overdue and self._is_barred_by_users():
            return "The reboot is put off until users have logged out"
        return ""

    def _ask_if_required(self) -> Request | None:
        if time.monotonic() < self._saved.rest_until_s or not self._is_required():
            return None
        if not self._is_the_hour() or self._is_barred_by_users():
            return None
        max_wait_s = self._config().reboot.max_wait_s
        request = Request(AUTOMATIC, time.monotonic() + max_wait_s)
        if not self._swap(None, request):
            return None
        span = human_duration(max_wait_s)
        self._tell(f"An update requires a reboot, which waits up to {span} for work.", AUTOMATIC)
        return request

    def _with_drain(self, request: Request) -> Request | None:
        """With the API server away, the timeout still counts. None if the request has gone."""
        if request.has_drain or request.at_once:
            return request
        try:
            is_new = self._draining.ensure(request.actor)
        except K3sprioError:
            return request
        drained = replace(request, has_drain=True, made_drain=is_new)
        if self._swap(request, drained):
            return drained
        if is_new and not self._saved.request:
            self._draining.cancel(request.actor)
        return None

    def _obstacle(self, request: Request) -> str:
        if request.at_once:
            return ""
        what = "the drain to begin"
        if self._work:
            what, self._idle_at = wait_for_work(
                *self._work, self._config(), time.time(), self._idle_at
            )
        if what and not request.is_overdue:
            return what
        if self._updates.are_being_installed():
            return "the package manager to finish"
        if request.actor == AUTOMATIC and not self._is_the_hour():
            return "the hour of apt's Automatic-Reboot-Time"
        if request.actor == AUTOMATIC and self._is_barred_by_users():
            return "users to log out, as apt's Automatic-Reboot-WithUsers asks"
        return ""

    def _reboot(self, request: Request) -> str:
        """What keeps it from happening, if anything."""
        if self._saved.request is not request:
            return ""
        try:
            if request.actor == AUTOMATIC:
                write_atomically(self._marker, self._draining.boot_id.encode())
            self._run("systemctl", "reboot")
        except (K3sprioError, OSError) as error:
            return f"another try, since {str(error).rstrip('.')}"
        self._is_rebooting = True
        self._tell(f"The node is rebooting{self._loss()}.", request.actor)
        return ""

    def _loss(self) -> str:
        lost = [pod.title for pod in at_stake(self._work[0])] if self._work else []
        return f", which loses the work of {names.some_of(lost)}" if lost else ""

    def _drop(self, asked: Request | None, actor: str, message: str, rests: bool = False) -> bool:
        """False if there is none, or if another command has taken its place."""
        with self._lock:
            now = self._saved.request
            if not (asked and now and (now.actor, now.until_s) == (asked.actor, asked.until_s)):
                return False
            self._save(_Saved(None, time.monotonic() + _REST_S if rests else 0))
            self._waits_for, self._is_rebooting, self._idle_at = "", False, None
        self._tell(f"{message}.", actor)
        return True

    def _swap(self, old: Request | None, new: Request) -> bool:
        """False if a command has come in between."""
        with self._lock:
            if is_unchanged := self._saved.request is old:
                self._save(replace(self._saved, request=new))
            return is_unchanged

    def _save(self, saved: _Saved) -> None:
        self._saved = saved
        checkpoint.save(self._file, saved, _CONTENTS)

    def _tell(self, message: str, actor: str) -> None:
        self._record([Event(time.time(), Verb.COMMAND, "reboot", message, actor=actor)])
