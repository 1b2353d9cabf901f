"""Watches on the objects that pods lead to. An unusual kind is watched while a pod needs it."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

from k3sprio.kube import kinds
from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.context import Related, read_related
from k3sprio.kube.informer import NO_ANSWER_YET, Informer
from k3sprio.kube.kinds import GroupKind
from k3sprio.model.deadlines import Deadline
from k3sprio.model.workloads import Json, Owner

MOST_KINDS = 64  # each takes a thread and a connection, and any pod can name one
_UNNEEDED_S = 600
_RETRY_S = 30  # a kind that the API does not serve is unlikely to be there a second later


class RelatedWatches:
    """For any thread."""

    def __init__(self, api: Api, changed: Callable[[], None]) -> None:
        self._api, self._changed = api, changed
        self._metadata_api = Api(api.kubeconfig, metadata_only=True)
        self._lock = threading.Lock()
        self.usual = [self._informer(kinds.reference(each)) for each in kinds.USUAL]
        self._informers = dict(zip(kinds.USUAL, self.usual, strict=True))
        self._needed_s = dict.fromkeys(kinds.USUAL, math.inf)
        # A pod outlives a deleted owner for a while, and keeps its role until its own end.
        self._found: dict[tuple[Owner, str], Related] = {}
        self._found_before: dict[tuple[Owner, str], Related] = {}

    def find(self, unanswered: list[Owner], owner: Owner, namespace: str) -> Related | None:
        """Adds the owner to `unanswered` if its watch has only just begun."""
        with self._lock:
            if not (informer := self._watching(owner)):
                return None
            if not informer.listed and informer.watch.trouble == NO_ANSWER_YET:
                unanswered.append(owner)
            found = informer.get((namespace, owner.name)) or informer.get(("", owner.name))
            key = owner, namespace
            if found := found or self._found.get(key) or self._found_before.get(key):
                self._found[key] = found
            return found

    def jobs(self) -> tuple[Deadline, ...]:
        return tuple(each.deadline for each in self._informers[kinds.JOB].items() if each.deadline)

    def sweep(self) -> None:
        """Forget what no pod has led to since the last sweep."""
        with self._lock:
            self._found_before, self._found = self._found, {}
            oldest_s = time.monotonic() - _UNNEEDED_S
            for kind in [kind for kind, at_s in self._needed_s.items() if at_s < oldest_s]:
                del self._needed_s[kind]
                self._informers.pop(kind).watch.stop()

    @property
    def trouble(self) -> str:
        with self._lock:
            watches = {kind: each.watch for (_, kind), each in self._informers.items()}
            is_full = len(self._informers) >= MOST_KINDS
        if is_full:
            return f"Pods have {MOST_KINDS} kinds of owner, and roles on any other kind are missed."
        failing = ((k, w) for k, w in watches.items() if w.status not in (0, 404) and w.trouble)
        return next((f"Roles set on a {kind} are missed: {w.trouble}" for kind, w in failing), "")

    def _watching(self, owner: Owner) -> Informer[Related] | None:
        kind = owner.group_kind
        if kind not in self._informers:
            if len(self._informers) >= MOST_KINDS:
                return None
            self._informers[kind] = informer = self._informer(owner)
            informer.watch.refused_retry_s = _RETRY_S
            informer.watch.start()
        self._needed_s[kind] = max(time.monotonic(), self._needed_s.get(kind, 0))
        return self._informers[kind]

    def _informer(self, owner: Owner) -> Informer[Related]:
        def path() -> str:
            if collection := kinds.collection_of(owner, self._api.get):
                return collection.path()
            raise ApiError(404, f"The API serves no kind {owner.kind}")

        kind: GroupKind = owner.group_kind
        api = self._api if kind in kinds.WITH_SPEC else self._metadata_api
        return Informer(api, path, partial(read_related, kind), self._changed, key=_name_of)


def _name_of(metadata: Json) -> tuple[str, str]:
    return metadata.get("namespace", ""), metadata["name"]
