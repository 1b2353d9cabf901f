"""What relies on a pod's requests, so that lowering them would refuse or break it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from k3sprio.kube.context import read_autoscaler, read_vertical_autoscaler
from k3sprio.model.ledger import BY_QUOTA, resources_of
from k3sprio.model.quantities import parse_quantity
from k3sprio.model.workloads import Json, Resource, Resources, Workload

Pin = tuple[Resource, str]  # a request that must stay, and why


@dataclass(frozen=True, slots=True)
class NamespaceConstraints:
    """The objects in a pod's namespace that may care about its requests."""

    quotas: Sequence[Json] = ()
    limit_ranges: Sequence[Json] = ()
    autoscalers: Sequence[Json] = ()
    vertical_autoscalers: Sequence[Json] = ()


def pins(spec: Json, workload: Workload, around: NamespaceConstraints) -> Iterator[Pin]:
    """Of several on one request, the last counts. A quota's comes first, since it can be lifted."""
    for quota in around.quotas:
        hard = quota["spec"].get("hard") or {}
        for resource in Resource:
            if (resource in hard or f"requests.{resource}" in hard) and in_scope(quota, spec):
                why = "counts it even while paused, and may refuse priority pods in its namespace"
                yield resource, f"{BY_QUOTA}{quota['metadata']['name'][:100]} {why}"
    for autoscaler in around.autoscalers:
        _, scaled, resources = read_autoscaler(autoscaler)
        for resource in sorted(resources) if scaled in workload.owners else ():
            yield resource, f"the autoscaler {autoscaler['metadata']['name']} scales by it"
    for autoscaler in around.vertical_autoscalers:
        _, scaled, resources = read_vertical_autoscaler(autoscaler)
        name = autoscaler["metadata"]["name"]
        for resource in sorted(resources) if scaled in workload.owners else ():
            yield resource, f"VerticalPodAutoscaler {name} would evict or resize it for less"
    for name, limit in limits_of(around, "Pod"):
        for resource in Resource:
            if any(resource in (limit.get(key) or {}) for key in ("min", "maxLimitRequestRatio")):
                yield resource, f"LimitRange {name} sets a minimum for the pod"
    referenced = set(_field_references(spec))
    for resource in Resource:
        if f"requests.{resource}" in referenced:
            yield resource, "the pod reads it through resourceFieldRef"


def least_request(
    resource: Resource, limits: Resources, around: NamespaceConstraints
) -> tuple[int, str]:
    """The least that LimitRanges allow a container with these limits, and which one says so."""
    floors = [(0, "")]
    for name, limit in limits_of(around, "Container"):
        why = f"LimitRange {name} sets a minimum"
        floors.append((resources_of(limit.get("min"))[resource], why))
        if ratio := parse_quantity((limit.get("maxLimitRequestRatio") or {}).get(resource) or 0):
            # One more, since the API server checks the ratio in floating point.
            floors.append((math.floor(limits[resource] / ratio) + 1, why))
    return max(floors, key=lambda floor: floor[0])


def limits_of(around: NamespaceConstraints, kind: str) -> Iterator[tuple[str, Json]]:
    for limit_range in around.limit_ranges:
        for limit in limit_range["spec"].get("limits") or ():
            if limit.get("type") == kind:
                yield limit_range["metadata"]["name"], limit


def in_scope(quota: Json, spec: Json, ruled_out: Iterable[str] = ()) -> bool:
    """A scope that we do not know is taken to include the pod."""
    selector = (quota["spec"].get("scopeSelector") or {}).get("matchExpressions") or ()
    scopes = {*(quota["spec"].get("scopes") or ()), *(each["scopeName"] for each in selector)}
    not_its_own = "NotTerminating" if spec.get("activeDeadlineSeconds") else "Terminating"
    if not scopes.isdisjoint((not_its_own, *ruled_out)):
        return False
    name = spec.get("priorityClassName")
    for each in selector:
        listed = name in (each.get("values") or ())
        outcomes = {"In": listed, "NotIn": not listed, "Exists": name, "DoesNotExist": not name}
        if each["scopeName"] == "PriorityClass" and not outcomes.get(each["operator"], True):
            return False
    return True


def _field_references(value: Any) -> Iterator[str]:
    """In env, downwardAPI volumes and projected volumes alike."""
    if isinstance(value, dict):
        if reference := value.get("resourceFieldRef"):
            yield reference["resource"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _field_references(item)
