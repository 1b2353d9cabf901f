"""How far a batch pod's requests are lowered, and its thresholds and deadline raised."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from k3sprio.admission.pins import NamespaceConstraints, Pin, least_request, pins
from k3sprio.kube import deadlines
from k3sprio.model import names
from k3sprio.model.deadlines import RAISED_DEADLINE_S
from k3sprio.model.ledger import (
    BY_QUOTA,
    RAISED_THRESHOLD,
    TOKEN,
    WHOLE_POD,
    Block,
    Ledger,
    blocks,
    ledger_of,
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
    Workload,
)

_MOST_ANNOTATION_BYTES = 256 * KIB  # the API server refuses a pod with more
_NO_SWAP, _LITTLE_SWAP = "it has no swap to go to", "swap can hold only"
LEDGER_POINTER = "/metadata/annotations/" + names.LEDGER_ANNOTATION.replace("/", "~1")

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
    is_new: bool = True,
) -> Lowering:
    """Requests only ever go down, so doing this twice is the same as doing it once."""
    spec, found = pod["spec"], ledger_of(pod)
    ledger = found.covering({block.name: block.requests for block in blocks(spec)})
    thresholds = _thresholds(spec, found, raising=is_new and not settings.keep_probes)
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
    first = Ledger(ledger, kept, thresholds)
    if (deadline_s := deadlines.in_force_s(pod)) == RAISED_DEADLINE_S:
        first = replace(first, deadline_s=found.deadline_s, extension=found.extension)
    elif is_new and not settings.keep_deadline:
        first = replace(first, deadline_s=deadline_s)
    if is_new and all(kept.get(each, "").startswith(BY_QUOTA) for each in Resource):
        requests = burstable(spec, requests, around)  # so that they can be lent
    return Lowering(first, requests)


def burstable(
    spec: Json, requests: Mapping[str, Resources], around: NamespaceConstraints
) -> dict[str, Resources]:
    """A millicore less, if they would make the pod Guaranteed. No resize may change its class."""
    main = next(block for block in blocks(spec) if not block.runs_first)
    less = requests[main.name] - Resources(cpu_millis=1)
    least_millis, _ = least_request(Resource.CPU, main.limits, around)
    is_guaranteed = all(requests[block.name] == block.limits for block in blocks(spec))
    is_allowed = less.cpu_millis >= max(1, least_millis) and WHOLE_POD not in requests
    return {**requests, main.name: less} if is_guaranteed and is_allowed else dict(requests)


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


def creation_patch(pod: Json, workload: Workload, lowering: Lowering) -> Patch:
    spec = pod["spec"]
    if not _has_room_for(lowering.ledger, pod):
        return []
    patch = [*ledger_patch(pod, lowering.ledger), *_requests_patch(blocks(spec), lowering.requests)]
    patch += _probes_patch(blocks(spec), lowering.ledger.failure_thresholds)
    if lowering.ledger.deadline_s and deadlines.in_force_s(pod) != RAISED_DEADLINE_S:
        patch.append(deadline_patch(RAISED_DEADLINE_S))
    if not (workload.node_name or workload.gated):  # a gate is refused beside a node name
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


def resize_patch(pod: Json, requests: Mapping[str, Resources]) -> Patch:
    return _requests_patch(blocks(pod["spec"]), requests)


def deadline_patch(deadline_s: int) -> Json:
    return {"op": "add", "path": f"/spec/{deadlines.FIELD}", "value": deadline_s}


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
    deadline_s, sent = deadlines.in_force_s(pod), ledger_of(pod)
    is_given_back = sent != Ledger() and not sent.deadline_s  # which k3sprio does in one write
    if ledger.deadline_s and deadline_s not in (None, RAISED_DEADLINE_S) and not is_given_back:
        ledger = replace(ledger, deadline_s=deadline_s)
        patch.append(deadline_patch(RAISED_DEADLINE_S))
    return [*ledger_patch(pod, ledger), *patch] if patch else []


def ledger_patch(pod: Json, ledger: Ledger) -> Patch:
    if ledger_of(pod) == ledger:
        return []
    if not pod["metadata"].get("annotations"):
        value = {names.LEDGER_ANNOTATION: ledger.text()}
        return [{"op": "add", "path": "/metadata/annotations", "value": value}]
    return [{"op": "add", "path": LEDGER_POINTER, "value": ledger.text()}]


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
    return f"{_LITTLE_SWAP} {human_bytes(backed_bytes)} of it" if backed_bytes else _NO_SWAP


def is_kept_for_swap(pod: Workload) -> bool:
    return pod.kept.get(Resource.MEMORY, "").startswith((_NO_SWAP, _LITTLE_SWAP))


def _divide_up(amount: int, by: int) -> int:
    return -(-amount // by)
