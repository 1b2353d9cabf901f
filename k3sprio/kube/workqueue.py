"""API writes, done in the background and tried again while the API server is away."""

import logging
import re
import threading
import time
from collections.abc import Callable, Hashable

from k3sprio.kube.client import ApiError
from k3sprio.runtime.precedence import give_way
from k3sprio.runtime.worker import Worker

log = logging.getLogger(__name__)

_MAX_WAITING = 1000
_RETRY_S = 1.0
_MOOT = (404, 409)  # the pod is gone, or somebody else did it
_QUIET_MINUTES = 10
_OBJECT_NAME = re.compile(r'"[^"]*"|(?<=/pods/)[^/:]+')  # in the server's message, or in the path

_Write = Callable[[], object]


class WorkQueue:
    def __init__(self, name: str, give_way_s: float = 0) -> None:
        """Each write waits for up to `give_way_s` while more urgent work goes on."""
        self._give_way_s = give_way_s
        self._waiting: dict[Hashable, tuple[_Write, bool]] = {}
        self._warned_s: dict[str, float] = {}  # by the error's text, less the object's name
        self._lock = threading.Lock()
        self._idle = threading.Event()
        self._idle.set()
        self._worker = Worker(name, self._run, essential=True)
        self._worker.start()

    def add(self, key: Hashable, errand: _Write, *, retry: bool = True) -> None:
        """Replaces a waiting write with the same key. When too many wait, the oldest is lost."""
        with self._lock:
            self._waiting[key] = errand, retry
            if len(self._waiting) > _MAX_WAITING:
                del self._waiting[next(iter(self._waiting))]
            self._idle.clear()
        self._worker.wake()

    def finish(self, timeout_s: float) -> None:
        self._idle.wait(timeout_s)

    def _run(self, worker: Worker) -> None:
        while worker.wait():
            while item := self._take():
                self._attempt(*item)

    def _take(self) -> tuple[Hashable, _Write, bool] | None:
        with self._lock:
            if not self._waiting:
                self._idle.set()
                return None
            key = next(iter(self._waiting))
            return key, *self._waiting.pop(key)

    def _attempt(self, key: Hashable, write: _Write, retry: bool) -> None:
        try:
            give_way(self._give_way_s)
            write()
        except ApiError as error:
            if error.retryable and retry:
                with self._lock:
                    self._waiting.setdefault(key, (write, retry))
                self._worker.sleep(_RETRY_S)
            elif error.status not in _MOOT:
                self._warn(error)
        except Exception:  # one odd pod must not stop the writes for the others
            log.exception("A write to the API server failed, and is not tried again")

    def _warn(self, error: ApiError) -> None:
        now_s, kind = time.monotonic(), _OBJECT_NAME.sub("", str(error))
        self._warned_s = {
            k: s for k, s in self._warned_s.items() if now_s - s < _QUIET_MINUTES * 60
        }
        if kind not in self._warned_s:
            self._warned_s[kind] = now_s
            log.warning(
                "%s (failures like it are not logged for %d minutes)", error, _QUIET_MINUTES
            )
