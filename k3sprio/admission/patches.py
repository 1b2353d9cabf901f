"""How far a batch pod's requests are lowered and its probes' thresholds raised, as patches."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from k3sprio.admission.pins import NamespaceConstraints, Pin, least_request, pins
from k3sprio.model import names
from k3sprio.model.ledger import (
    RAISED_THRESHOLD,
    TOKEN,
    WHOLE_POD,
    Block,
    Ledger,
    blocks,
    held_requests,
    pod_total,
    quantities_of,
)
from k3sprio.model.plans import Settings
from k3sprio.model.quantities import KIB, human_bytes
from k3sprio.model.workloads import (
    NOTHING,
    Json,
    ProbeType,
    Resource,
    Resources,
    Role,
    Workload,
)

_MOST_ANNOTATION_BYTES = 256 * KIB  # the API server refuses a pod with more
_RESIZES_EVERY_BLOCK_FROM = 36  # Kubernetes 1.36 added init containers and pod-level resources

Patch = list[Json]
_Thresholds = Mapping[str, Mapping[ProbeType, int]]  # by container


@dataclass(frozen=True, slots=True)
class Lowering:
    ledger: Ledger
    requests: Mapping[str, Resources]  # by block


def lower(
    pod: Json,
    workload: Workload,
    settings: Settings,
    around: NamespaceConstraints,
    usable_swap_bytes: int,
    also_pinned: Iterable[Pin] = (),
    *,
    may_raise_probes: bool = True,
) -> Lowering:
    """Requests only ever go down, so doing this twice is the same as doing it once."""
    spec, found = pod["spec"], ledger_of(pod)
    ledger = found.covering({block.name: block.requests for block in blocks(spec)})
    thresholds = _thresholds(spec, found, raising=may_raise_probes and not settings.keep_probes)
    total = pod_total(spec, ledger)
    pinned = dict([*pins(spec, workload, around), *also_pinned])
    if settings.keep_requests:
        pinned = dict.fromkeys(Resource, "keep-requests is set")
    backed_bytes = min(usable_swap_bytes, settings.swap_bytes or 0)
    needs = [(Resource.MEMORY, total.memory_bytes - backed_bytes, _unbacked(backed_bytes))]
    needs += _needs(spec, workload, settings, thresholds)
    least_of_pod = {each: max((n, why) for r, n, why in needs if r is each) for each in Resource}
    staying = Resources(*(min(least_of_pod[each][0], total[each]) for each in Resource))
    kept = {each: least_of_pod[each][1] for each in Resource if staying[each]}

    def lowered(block: Block, resource: Resource) -> int:
        now = block.requests[resource]
        if resource in pinned or not now:
            return now
        least, why = least_request(resource, block.limits, around)
        if least > TOKEN[resource]:
            kept.setdefault(resource, why)
        if resource is Resource.MEMORY or not (
            block.requests.memory_bytes or block.limits[resource]
        ):
            least = max(least, TOKEN[resource])
        share = _divide_up(ledger[block.name][resource] * staying[resource], total[resource])
        return min(now, max(least, _divide_up(share, TOKEN[resource]) * TOKEN[resource]))

    requests = {
        block.name: Resources(lowered(block, Resource.CPU), lowered(block, Resource.MEMORY))
        for block in blocks(spec)
    }
    if WHOLE_POD in requests:  # it may not be below its containers' total
        whole, containers = blocks(spec)[-1].requests, pod_total(spec, requests)
        requests[WHOLE_POD] = Resources(*(min(whole[each], containers[each]) for each in Resource))
    kept = {resource: why for resource, why in (kept | pinned).items() if total[resource]}
    return Lowering(Ledger(ledger, kept, thresholds), requests)


def _thresholds(spec: Json, found: Ledger, *, raising: bool) -> _Thresholds:
    """The first thresholds of the probes that are raised, or are about to be."""
    by_container = {
        block.name: {
            kind: first
            for kind, first in found.thresholds_of(block).items()
            if raising or first != block.failure_thresholds[kind]
        }
        for block in blocks(spec)
    }
    return {name: thresholds for name, thresholds in by_container.items() if thresholds}


def _needs(
    spec: Json, workload: Workload, settings: Settings, raised: _Thresholds
) -> Iterator[tuple[Resource, int, str]]:
    """The least that the pod as a whole must go on requesting, and why."""
    yield Resource.MEMORY, workload.tmpfs_bytes, "its emptyDir in memory cannot be swapped"
    # With no request it has the least CPU weight, at which a busy server misses its probes.
    kept_probe = any(
        ProbeType.LIVENESS in block.failure_thresholds.keys() - raised.get(block.name, {}).keys()
        for block in blocks(spec)
    )
    probe_millis = settings.probe_cpu_millis if kept_probe else 0
    yield Resource.CPU, probe_millis, "the kubelet still enforces its liveness probe"


def lower_in_place(
    pod: Json,
    workload: Workload,
    settings: Settings,
    around: NamespaceConstraints,
    usable_swap_bytes: int,
    *,
    limited_swap: bool = False,
    kubernetes_version: str = "",
) -> Lowering:
    """As `lower`, for a pod that already runs. Its probes cannot be changed."""
    spec, minor = pod["spec"], _minor(kubernetes_version)
    pinned = _resize_pins(spec, workload, minor, limited_swap=limited_swap)
    lowering = lower(
        pod, workload, settings, around, usable_swap_bytes, pinned, may_raise_probes=False
    )
    if minor >= _RESIZES_EVERY_BLOCK_FROM:
        return lowering
    requests = {**lowering.requests, **{b.name: b.requests for b in blocks(spec) if b.runs_first}}
    stuck = pod_total(spec, requests) - pod_total(spec, lowering.requests)
    kept = {
        each: "an init container cannot be resized; recreate it" for each in Resource if stuck[each]
    }
    return Lowering(replace(lowering.ledger, kept={**lowering.ledger.kept, **kept}), requests)


def _minor(version: str) -> int:
    return int(match[1]) if (match := re.match(r"v?1\.(\d+)", version)) else 0


def needs_adoption(workload: Workload, settings: Settings) -> bool:
    settled = workload.working and not workload.deleting and not workload.warming_up
    return settings.role is Role.BATCH and settled and holds_unexplained_requests(workload)


def holds_unexplained_requests(workload: Workload) -> bool:
    return any(resource not in workload.kept for resource in held_requests(workload))


def _resize_pins(
    spec: Json, workload: Workload, minor: int, *, limited_swap: bool
) -> Iterator[Pin]:
    """What keeps a running pod's requests from being lowered in place."""
    for resource in Resource:
        if workload.qos_class == "Guaranteed":
            yield resource, "a Guaranteed pod cannot be resized; recreate it"
        elif spec.get("resources") and minor < _RESIZES_EVERY_BLOCK_FROM:
            yield resource, "pod-level resources cannot be resized; recreate it"
    if spec.get("resources") and minor == _RESIZES_EVERY_BLOCK_FROM:
        yield (
            Resource.MEMORY,
            "Kubernetes 1.36 ignores a resize of pod-level memory; recreate it",
        )
    if limited_swap:
        yield Resource.MEMORY, "the kubelet's LimitedSwap forbids the resize; recreate it"
    for block in blocks(spec):
        for policy in block.holder.get("resizePolicy") or ():
            if policy["restartPolicy"] == "RestartContainer":
                yield Resource(policy["resourceName"]), "a resize would restart it"


def may_be_gated(spec: Json, workload: Workload) -> bool:
    """A gate is refused beside a node name, and a Job's deadline would run on behind one."""
    not_its_own = workload.deadline_s not in (None, spec.get("activeDeadlineSeconds"))
    return not (workload.node_name or workload.job_deadline_s or not_its_own)


def creation_patch(pod: Json, workload: Workload, lowering: Lowering) -> Patch:
    spec = pod["spec"]
    if not _has_room_for(lowering.ledger, pod):
        return []
    patch = [*ledger_patch(pod, lowering.ledger), *_requests_patch(blocks(spec), lowering.requests)]
    patch += _probes_patch(blocks(spec), lowering.ledger.failure_thresholds)
    if may_be_gated(spec, workload) and not workload.gated:
        gates = [*(spec.get("schedulingGates") or ()), {"name": names.GATE}]
        patch.append({"op": "add", "path": "/spec/schedulingGates", "value": gates})
    return patch


def applied(pod: Json, patch: Patch) -> Json:
    """As the API server would store it. Every operation of ours is an `add` to a mapping."""

    def with_value(holder: Any, steps: list[str], value: Any) -> Any:
        key: Any = int(steps[0]) if isinstance(holder, list) else steps[0].replace("~1", "/")
        changed = holder.copy()
        changed[key] = with_value(holder[key], steps[1:], value) if steps[1:] else value
        return changed

    for operation in patch:
        pod = with_value(pod, operation["path"].split("/")[1:], operation["value"])
    return pod


def resize_patch(pod: Json, lowering: Lowering) -> Patch:
    return _requests_patch(blocks(pod["spec"]), lowering.requests)


def update_patch(pod: Json, old_pod: Json) -> Patch:
    """Applying a bare pod's manifest again sends what it first had, which would be refused."""
    ledger = ledger_of(old_pod)
    before = {block.name: block.requests for block in blocks(old_pod["spec"])}
    resent = [
        block
        for block in blocks(pod["spec"])
        if block.name in before
        and all(
            block.requests[each] in (before[block.name][each], _entry(ledger, block)[each])
            for each in Resource
        )
    ]
    patch = _requests_patch(resent, before)
    raised = _thresholds(old_pod["spec"], ledger, raising=False)
    patch += _probes_patch(blocks(pod["spec"]), raised)
    return [*ledger_patch(pod, ledger), *patch] if patch else []


def ledger_of(pod: Json) -> Ledger:
    return Ledger.parse((pod["metadata"].get("annotations") or {}).get(names.LEDGER_ANNOTATION))


def ledger_patch(pod: Json, ledger: Ledger) -> Patch:
    if ledger_of(pod) == ledger:
        return []
    if not pod["metadata"].get("annotations"):
        value = {names.LEDGER_ANNOTATION: ledger.text()}
        return [{"op": "add", "path": "/metadata/annotations", "value": value}]
    path = "/metadata/annotations/" + names.LEDGER_ANNOTATION.replace("/", "~1")
    return [{"op": "add", "path": path, "value": ledger.text()}]


def _has_room_for(ledger: Ledger, pod: Json) -> bool:
    annotations = pod["metadata"].get("annotations") or {}
    annotations = {**annotations, names.LEDGER_ANNOTATION: ledger.text()}
    text = "".join(f"{key}{value}" for key, value in annotations.items())
    return len(text.encode(errors="replace")) <= _MOST_ANNOTATION_BYTES


def _entry(ledger: Ledger, block: Block) -> Resources:
    return ledger.requests.get(block.name, NOTHING)


def _requests_patch(changing: Iterable[Block], wanted: Mapping[str, Resources]) -> Patch:
    """Hugepages and extended resources stay as they are."""
    patch = []
    for block in changing:
        amounts, quantities = wanted[block.name], quantities_of(wanted[block.name])
        changes = {e.value: quantities[e] for e in Resource if amounts[e] != block.requests[e]}
        if changes:
            requests = {**(block.written.get("requests") or {}), **changes}
            resources = {**block.written, "requests": requests}
            patch.append({"op": "add", "path": f"{block.pointer}/resources", "value": resources})
    return patch


def _probes_patch(changing: Iterable[Block], first: _Thresholds) -> Patch:
    """Raises each threshold that is as its author first wrote it."""
    return [
        {"op": "add", "path": f"{block.pointer}/{kind}/failureThreshold", "value": RAISED_THRESHOLD}
        for block in changing
        for kind, now in block.failure_thresholds.items()
        if now == first.get(block.name, {}).get(kind) != RAISED_THRESHOLD
    ]


def _unbacked(backed_bytes: int) -> str:
    if not backed_bytes:
        return "it has no swap to go to"
    return f"swap can hold only {human_bytes(backed_bytes)} of it"


def _divide_up(amount: int, by: int) -> int:
    return -(-amount // by)
