"""Keeping up with a collection in the API: list, then watch from there, for ever."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable, Mapping
from operator import itemgetter
from typing import Generic, TypeVar

from k3sprio.kube.client import Api, ApiError
from k3sprio.model.workloads import Json
from k3sprio.runtime.worker import Worker

log = logging.getLogger(__name__)

# The server ends each watch on time, so silence beyond that is a dead connection.
WATCH_S, SILENCE_S = 50, 60
# Short: after a reboot, we must know the pods before the kubelet has started them.
RETRY_S = 1.0
_GONE, _REFUSED = 410, (403, 404, 405)
NO_ANSWER_YET = "The API server has not answered yet."

_Item = TypeVar("_Item")


class Watch:
    def __init__(
        self,
        api: Api,
        path: str | Callable[[], str],
        on_list: Callable[[Iterable[Json]], None],
        on_event: Callable[[str, Json], None],
        query: Mapping[str, str] | None = None,
        on_first_failure: Callable[[], None] = lambda: None,
    ) -> None:
        """A path that takes a request to find is a function."""
        self.trouble = NO_ANSWER_YET
        self.status = 0  # with which the API server last refused, or 0
        self.refused_retry_s = RETRY_S
        self._api, self._find_path, self._query = api, path, query or {}
        self._path, self._on_first_failure = "", on_first_failure
        self._on_list, self._on_event = on_list, on_event
        self._version = ""
        self._worker = Worker("watch", lambda _: self._run(), essential=True)

    @property
    def answered(self) -> bool:
        """Whether the trouble is the API server's answer, and not its silence."""
        return bool(self.status)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()

    def _run(self) -> None:
        while not self._worker.stopped:
            began_s = time.monotonic()
            try:
                if not self._version:
                    self._on_list(self._list())
                    if not self.answered:  # a list may be allowed where a watch is not
                        self.trouble = ""
                self._follow()
            except ApiError as error:
                # A restored or rebuilt datastore reuses versions, so never resume after a break.
                self._version = ""
                self.status, is_first = error.status, self.trouble == NO_ANSWER_YET
                self.trouble = "" if error.status == _GONE else str(error)
                if is_first:
                    self._on_first_failure()
            retry_s = self.refused_retry_s if self.status in _REFUSED else RETRY_S
            self._worker.sleep(began_s + retry_s - time.monotonic())

    def _list(self) -> Iterable[Json]:
        self._path = self._find_path() if callable(self._find_path) else self._find_path
        threading.current_thread().name = f"watch {self._path}"
        for page in self._api.pages(self._path, self._query):
            yield from page.get("items") or ()
            self._version = page["metadata"]["resourceVersion"]

    def _follow(self) -> None:
        query = {
            **self._query,
            "watch": "true",
            "resourceVersion": self._version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_S),
        }
        events = self._api.stream(self._path, query, SILENCE_S)
        self.trouble, self.status = "", 0
        for event in events:
            kind, item = event.get("type", "ERROR"), event.get("object", event)
            if kind == "ERROR":  # or a bare Status
                raise ApiError(item.get("code", 0), f"watch {self._path}: {item.get('message')}")
            self._version = item["metadata"]["resourceVersion"]
            if self._worker.stopped:
                return
            if kind != "BOOKMARK":
                self._on_event(kind, item)


class Informer(Generic[_Item]):
    """A collection, reduced to what `reduce` keeps of each object. None keeps nothing."""

    def __init__(
        self,
        api: Api,
        path: str | Callable[[], str],
        reduce: Callable[[Json], _Item | None],
        changed: Callable[[], None],
        query: Mapping[str, str] | None = None,
        on_deleted: Callable[[_Item], None] = lambda _: None,
        key: Callable[[Json], Hashable] = itemgetter("uid"),
    ) -> None:
        """`key` is given an object's metadata."""
        self.watch = Watch(api, path, self._replace, self._update, query, changed)
        self._key = key
        self.listed = False
        self._reduce, self._changed, self._on_deleted = reduce, changed, on_deleted
        self._items: dict[Hashable, _Item] = {}
        self._lock = threading.Lock()

    def items(self) -> list[_Item]:
        with self._lock:
            return list(self._items.values())

    def get(self, key: Hashable) -> _Item | None:
        return self._items.get(key)

    def _read(self, item: Json) -> _Item | None:
        try:
            return self._reduce(item)
        except Exception:  # one odd object must not cost us the rest
            log.exception(
                "Ignoring the object %s, which cannot be parsed", item["metadata"].get("name")
            )
            return None

    def _replace(self, items: Iterable[Json]) -> None:
        pairs = ((self._key(item["metadata"]), self._read(item)) for item in items)
        fresh = {key: reduced for key, reduced in pairs if reduced is not None}
        with self._lock:
            self._items, self.listed = fresh, True
        self._changed()

    def _update(self, kind: str, item: Json) -> None:
        key, reduced = self._key(item["metadata"]), self._read(item)
        with self._lock:
            before = self._items.get(key)
            if reduced is not None and kind != "DELETED":
                self._items[key] = reduced
            else:
                self._items.pop(key, None)
                if reduced is not None:
                    self._on_deleted(reduced)
            changed = self._items.get(key) != before
        if changed:
            self._changed()
