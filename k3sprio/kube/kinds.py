"""The kinds of object that a pod can lead to, and where the API serves each."""

import re
from collections.abc import Callable
from typing import NamedTuple

from k3sprio.model.workloads import Json, Owner

GroupKind = tuple[str, str]

NAMESPACE = "", "Namespace"
JOB, CRONJOB = ("batch", "Job"), ("batch", "CronJob")
DEPLOYMENT, STATEFUL_SET = ("apps", "Deployment"), ("apps", "StatefulSet")
RESOURCE_CLAIM = "resource.k8s.io", "ResourceClaim"
CLAIM_TEMPLATE = "resource.k8s.io", "ResourceClaimTemplate"
DEVICE_CLASS = "resource.k8s.io", "DeviceClass"
RESOURCE_CLAIMS = (RESOURCE_CLAIM, CLAIM_TEMPLATE)
USUAL = (NAMESPACE, JOB, CRONJOB, DEPLOYMENT, STATEFUL_SET)  # the API is asked about any other
WITH_SPEC = (JOB, CRONJOB, *RESOURCE_CLAIMS, DEVICE_CLASS)  # of the rest, metadata is enough

_GROUPS = {kind: group for group, kind in USUAL} | {"ReplicaSet": "apps", "DaemonSet": "apps"}
# Whoever writes a pod writes its references, and this part of them goes into a URL.
_API_VERSION = re.compile(r"([a-z0-9][a-z0-9.-]{0,252}/)?[a-z][a-z0-9]{0,62}")


class Collection(NamedTuple):
    prefix: str
    plural: str
    namespaced: bool

    def path(self, namespace: str = "") -> str:
        inside = f"/namespaces/{namespace}" if namespace and self.namespaced else ""
        return f"{self.prefix}{inside}/{self.plural}"


def reference(group_kind: GroupKind, name: str = "") -> Owner:
    return Owner(group_kind[1], name, f"{group_kind[0]}/v1".removeprefix("/"))


def owner_of(kind: str, name: str, api_version: str | None = None) -> Owner:
    """A file that was written by hand may lack the version."""
    if api_version:
        return Owner(kind, name, str(api_version))
    return reference((_GROUPS.get(kind, ""), kind), name)


def collection_of(owner: Owner, get: Callable[[str], Json]) -> Collection | None:
    """None if the API serves no such kind."""
    if owner.group_kind in USUAL:
        prefix = _prefix(reference(owner.group_kind).api_version)
        return Collection(prefix, f"{owner.kind.lower()}s", owner.group_kind != NAMESPACE)
    if not _API_VERSION.fullmatch(owner.api_version):
        return None
    prefix = _prefix(owner.api_version)
    served = (
        Collection(prefix, each["name"], each["namespaced"])
        for each in get(prefix).get("resources") or ()
        if each["kind"] == owner.kind and "/" not in each["name"]  # a subresource has the kind too
    )
    return next(served, None)


def _prefix(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
