"""The requests that a pod which already exists should have, as far as a resize can give them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from k3sprio.admission.patches import (
    Lowering,
    applied,
    burstable,
    is_kept_for_swap,
    lower,
    resize_patch,
)
from k3sprio.admission.pins import NamespaceConstraints, Pin
from k3sprio.model.ledger import (
    blocks,
    held_requests,
    ledger_of,
    lendable_requests,
    lowered_requests,
    pod_total,
)
from k3sprio.model.plans import Settings
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Json, Phase, Resource, Resources, Role, Workload

_NOTABLE_BYTES = 32 * MIB
_RESIZES_EVERY_BLOCK_FROM = 36  # Kubernetes 1.36 added init containers and pod-level resources


class Kubelet(NamedTuple):
    version: str = ""  # if unknown, only what every version can resize is resized
    has_limited_swap: bool = False

    @property
    def minor(self) -> int:
        return int(match[1]) if (match := re.match(r"v?1\.(\d+)", self.version)) else 0


class Due(NamedTuple):
    lower: frozenset[Resource] = frozenset()
    give_back: frozenset[Resource] = frozenset()


def due_resizes(
    pod: Workload, settings: Settings, usable_swap_bytes: int, lent: Collection[Resource] = ()
) -> Due:
    if pod.deleting or pod.phase is Phase.FINISHED:
        return Due()
    if settings.role is not Role.BATCH:
        return Due(give_back=frozenset(each for each in Resource if pod.uncounted[each] > 1))
    lowered, is_settled = set(lowered_requests(pod)), pod.working and not pod.warming_up
    lower_now = set(held_requests(pod)) - pod.kept.keys() if is_settled else set()
    relied_on = {*pod.scaled_by, *lendable_requests(pod)}.difference(lent)
    # Swap can come and go after a pod was made.
    backed_bytes = min(usable_swap_bytes, settings.swap_bytes or 0, pod.ledger.memory_bytes)
    unbacked_bytes = pod.given_up.memory_bytes - backed_bytes
    if unbacked_bytes > _NOTABLE_BYTES and not pod.gated:
        relied_on.add(Resource.MEMORY)
    elif unbacked_bytes < -_NOTABLE_BYTES and is_kept_for_swap(pod) and is_settled:
        lower_now.add(Resource.MEMORY)
    return Due(frozenset(lower_now | (set(lent) - lowered)), frozenset(relied_on & lowered))


def resized(
    pod: Json,
    workload: Workload,
    settings: Settings,
    around: NamespaceConstraints,
    usable_swap_bytes: int,
    kubelet: Kubelet,
    lent: Collection[Resource] = (),
) -> Lowering:
    """What the webhook would give it now, but for the requests that are lent."""
    spec, fixed = pod["spec"], dict(_resize_pins(pod["spec"], workload, kubelet))
    now = {block.name: block.requests for block in blocks(spec)}
    written, pinned = applied(pod, resize_patch(pod, ledger_of(pod).covering(now))), dict(fixed)
    if workload.fixed_deadline_s and not settings.keep_deadline:
        pinned.setdefault(Resource.CPU, "its deadline cannot be raised; recreate it")

    def lowered(beside: NamespaceConstraints) -> Lowering:
        given = written, workload, settings, beside, usable_swap_bytes
        return lower(*given, pinned.items(), is_new=False)

    usual = lowered(around)
    least = lowered(replace(around, quotas=())) if lent else usual
    sources = dict.fromkeys(lent, least.requests) | dict.fromkeys(fixed, now)
    wanted = {
        name: Resources(*(sources.get(each, usual.requests)[name][each] for each in Resource))
        for name in now
    }
    requests = _within_reach(spec, workload, wanted, around, kubelet)
    first, total = pod_total(spec, usual.ledger.requests), pod_total(spec, requests)
    kept = dict(usual.ledger.kept)
    for each in Resource:
        if (total - pod_total(spec, wanted))[each]:
            kept[each] = "an init container cannot be resized; recreate it"
        elif each in lent and total[each] == first[each] and each in least.ledger.kept:
            kept[each] = least.ledger.kept[each]
    return Lowering(replace(usual.ledger, kept=kept), requests)


def as_written(pod: Json, workload: Workload, kubelet: Kubelet) -> dict[str, Resources]:
    """The nearest that a resize can come to the requests of its author."""
    spec, fixed = pod["spec"], dict(_resize_pins(pod["spec"], workload, kubelet))
    now = {block.name: block.requests for block in blocks(spec)}
    first = ledger_of(pod).covering(now)
    wanted = {
        name: Resources(*((now if each in fixed else first)[name][each] for each in Resource))
        for name in now
    }
    return _within_reach(spec, workload, wanted, NamespaceConstraints(), kubelet)


def _within_reach(
    spec: Json,
    workload: Workload,
    wanted: Mapping[str, Resources],
    around: NamespaceConstraints,
    kubelet: Kubelet,
) -> dict[str, Resources]:
    requests = dict(wanted)
    if kubelet.minor < _RESIZES_EVERY_BLOCK_FROM:
        requests |= {block.name: block.requests for block in blocks(spec) if block.runs_first}
    return requests if workload.qos_class == "Guaranteed" else burstable(spec, requests, around)


def _resize_pins(spec: Json, workload: Workload, kubelet: Kubelet) -> Iterator[Pin]:
    """What keeps a pod's requests from being changed in place."""
    for resource in Resource:
        if workload.qos_class == "Guaranteed":
            yield resource, "a Guaranteed pod cannot be resized; recreate it"
        elif spec.get("resources") and kubelet.minor < _RESIZES_EVERY_BLOCK_FROM:
            yield resource, "pod-level resources cannot be resized; recreate it"
    if spec.get("resources") and kubelet.minor == _RESIZES_EVERY_BLOCK_FROM:
        yield Resource.MEMORY, "Kubernetes 1.36 ignores a resize of pod-level memory; recreate it"
    if kubelet.has_limited_swap:
        yield Resource.MEMORY, "the kubelet's LimitedSwap forbids the resize; recreate it"
    for block in blocks(spec):
        for policy in block.holder.get("resizePolicy") or ():
            if policy["restartPolicy"] == "RestartContainer":
                yield Resource(policy["resourceName"]), "a resize would restart it"
