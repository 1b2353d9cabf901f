"""Asking the API about a pod's namespace. A cache could miss a quota made a moment ago."""

import time
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from k3sprio.admission.pins import NamespaceConstraints
from k3sprio.admission.resizes import Kubelet
from k3sprio.kube import context, kinds
from k3sprio.kube.client import Api, ApiError, Reader
from k3sprio.model.workloads import Json, Owner, Workload

_Value = TypeVar("_Value")

_SIBLINGS_S = 5


def complete(api: Reader, pod: Workload) -> Workload:
    """Its claims are left unread, since admission does not go by them."""
    found = context.Resolver(partial(_find, api)).complete(replace(pod, claims=()))
    return replace(found, claims=pod.claims)


def _find(api: Reader, owner: Owner, namespace: str) -> context.Related | None:
    if not (collection := kinds.collection_of(owner, api.get_optional)):
        return None
    get = api.get if owner.group_kind in kinds.USUAL else api.get_optional
    named = {"fieldSelector": f"metadata.name={owner.name}", "limit": "1"}
    items = get(collection.path(namespace), named).get("items")
    return context.read_related(owner.group_kind, items[0]) if items else None


def namespace_constraints(api: Reader, pod: Workload) -> NamespaceConstraints:
    namespace = f"namespaces/{pod.namespace}"
    scalable = any(owner.kind != "Job" for owner in pod.owners[:1])
    autoscalers = f"/apis/autoscaling/v2/{namespace}/horizontalpodautoscalers"
    vertical = f"/apis/autoscaling.k8s.io/v1/{namespace}/verticalpodautoscalers"
    return NamespaceConstraints(
        quotas=list(api.items(f"/api/v1/{namespace}/resourcequotas")),
        limit_ranges=list(api.items(f"/api/v1/{namespace}/limitranges")),
        autoscalers=list(api.items(autoscalers)) if scalable else [],
        vertical_autoscalers=api.get_optional(vertical).get("items") or [] if pod.owners else [],
    )


def kubelet_of(api: Api, pod: Workload) -> Kubelet:
    version, swap = "", Json()
    with suppress(ApiError):
        version = str(api.get("/version")["gitVersion"])
    with suppress(ApiError):
        config = api.get(f"/api/v1/nodes/{pod.node_name or '-'}/proxy/configz")["kubeletconfig"]
        swap = config.get("memorySwap") or {}
    return Kubelet(version, swap.get("swapBehavior") == "LimitedSwap")


class CoalescingReader(Reader):
    """One read for all who wait for it. For one thread at a time.

    A read is reused only if it began after the caller arrived, so it is as fresh as their own.
    Pods that one owner makes within a few seconds count as having arrived with the first of them.
    Should a stale read get such a pod refused, its owner makes another.
    """

    def __init__(self, api: Reader, patience_s: float) -> None:
        """No caller waits for longer than `patience_s`."""
        self._api, self._patience_s = api, patience_s
        self._arrived_s = 0.0
        self._owners: list[Json] = []
        self._reads: dict[Hashable, tuple[float, Any]] = {}  # when each began, and its result

    def serve(self, arrived_s: float, owners: list[Json]) -> None:
        """Begin the turn of a pod that arrived at this time on the monotonic clock."""
        if owners and owners == self._owners and arrived_s < self._arrived_s + _SIBLINGS_S:
            return
        self._arrived_s, self._owners = arrived_s, owners
        oldest_s = arrived_s - self._patience_s
        self._reads = {key: read for key, read in self._reads.items() if read[0] > oldest_s}

    def share(self, key: Hashable, read: Callable[[], _Value]) -> _Value:
        if key not in self._reads or self._reads[key][0] <= self._arrived_s:
            self._reads[key] = time.monotonic(), read()
        value: _Value = self._reads[key][1]
        return value

    def get(self, path: str, query: Mapping[str, str] | None = None, timeout_s: float = 15) -> Json:
        read = partial(self._api.get, path, query, min(timeout_s, self._patience_s))
        return self.share((path, *(query or {}).items()), read)

    def get_optional(self, path: str, query: Mapping[str, str] | None = None) -> Json:
        """That there is nothing is worth sharing too."""
        read = partial(self._api.get_optional, path, query)
        return self.share((path, *(query or {}).items()), read)
