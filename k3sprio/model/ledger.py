"""The requests, probe thresholds and deadline that a batch pod or Job was written with."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from k3sprio.model import names
from k3sprio.model.deadlines import RAISED_DEADLINE_S, Extension
from k3sprio.model.quantities import MIB, bytes_quantity, cpu_quantity, parse_quantity
from k3sprio.model.workloads import NOTHING, Json, ProbeType, Resource, Resources, Role, Workload

RAISED_THRESHOLD = 1_000_000_000  # at a probe a second, thirty years of failures
# A request of zero would make some pods BestEffort, which quotas and resizes both object to.
TOKEN = Resources(cpu_millis=1, memory_bytes=MIB)
WHOLE_POD = "."  # stands for `spec.resources`; no container can have this name
BY_QUOTA = "ResourceQuota "  # how the reason begins for a request that only a quota keeps
_LONGEST_TEXT = 32_768
_MOST = 1 << 50  # beyond any box, and small enough that sums fit the kernel's and SQLite's 64 bits


@dataclass(frozen=True, slots=True)
class Ledger:
    requests: Mapping[str, Resources] = field(default_factory=dict)  # by container
    kept: Mapping[Resource, str] = field(default_factory=dict)  # why a request had to stay
    # By container, for the probes whose own were raised.
    failure_thresholds: Mapping[str, Mapping[ProbeType, int]] = field(default_factory=dict)
    deadline_s: int | None = None  # activeDeadlineSeconds, where that is raised or extended
    extension: Extension = field(default_factory=Extension)

    @property
    def extended_s(self) -> int | None:
        return self.deadline_s and self.deadline_s + self.extension.seconds

    def text(self) -> str:
        """In the oldest version that can hold it."""
        requests = {name: quantities_of(amounts) for name, amounts in self.requests.items()}
        data: Json = {"version": 1, "requests": requests, "kept": dict(self.kept)}
        if self.failure_thresholds:
            data |= {"version": 2, "failureThresholds": self.failure_thresholds}
        timing = {
            "activeDeadlineSeconds": self.deadline_s,
            "extensionSeconds": self.extension.seconds,
            "barsReplace": self.extension.bars_replace,
        }
        if given := {key: value for key, value in timing.items() if value}:
            data |= {"version": 3, **given}
        return json.dumps(data, separators=(",", ":"), sort_keys=True)

    @classmethod
    def parse(cls, text: str | None) -> "Ledger":
        """Anyone who can edit the pod can write this, so nonsense reads as an empty ledger."""
        if not text or len(text) > _LONGEST_TEXT:
            return cls()
        try:
            data = json.loads(text)
            return cls(
                {name: resources_of(amounts) for name, amounts in data["requests"].items()},
                {Resource(name): str(why)[:200] for name, why in data.get("kept", {}).items()},
                {
                    name: {ProbeType(kind): _threshold(each) for kind, each in thresholds.items()}
                    for name, thresholds in data.get("failureThresholds", {}).items()
                },
                _seconds(data.get("activeDeadlineSeconds")) or None,
                Extension(_seconds(data.get("extensionSeconds")), data.get("barsReplace") is True),
            )
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            return cls()

    def covering(self, requests: Mapping[str, Resources]) -> dict[str, Resources]:
        """The larger of each request and its entry: a copied pod keeps the original's ledger."""
        return {
            name: now.at_least(self.requests.get(name, NOTHING)) for name, now in requests.items()
        }

    def thresholds_of(self, block: "Block") -> dict[ProbeType, int]:
        """As its author wrote them. An entry counts only for a probe that is in fact raised."""
        entries = self.failure_thresholds.get(block.name, {})
        return {
            kind: entries.get(kind, now) if now == RAISED_THRESHOLD else now
            for kind, now in block.failure_thresholds.items()
        }


def ledger_of(item: Json) -> Ledger:
    annotations = (item.get("metadata") or {}).get("annotations") or {}
    return Ledger.parse(annotations.get(names.LEDGER_ANNOTATION))


def with_credible_ledger(workload: Workload, role: Role, allocatable: Resources) -> Workload:
    """Whoever writes a pod writes its ledger. A gated pod that claims too much only stays out."""
    if role is not Role.BATCH:
        ledger, uncounted = workload.requests, workload.uncounted + workload.given_up
    else:
        ledger = workload.ledger if workload.gated else workload.ledger.at_most(allocatable)
        uncounted = NOTHING
    if ledger == workload.ledger:
        return workload
    return replace(workload, ledger=ledger, uncounted=uncounted)


def held_requests(workload: Workload) -> list[Resource]:
    """Those of which it holds more than a token."""
    count = len(workload.containers)
    return [each for each in Resource if workload.requests[each] > TOKEN[each] * count]


def lowered_requests(workload: Workload) -> list[Resource]:
    """A millicore does not count, since that only keeps a pod from being Guaranteed."""
    return [each for each in Resource if workload.given_up[each] > 1]


def lendable_requests(workload: Workload) -> list[Resource]:
    """Those that nothing would miss for a while."""
    return [each for each, why in workload.kept.items() if why.startswith(BY_QUOTA)]


def unlent_requests(workload: Workload) -> set[Resource]:
    return set(lendable_requests(workload)).difference(lowered_requests(workload))


def _seconds(value: Any) -> int:
    return min(max(0, int(value or 0)), RAISED_DEADLINE_S)


def _threshold(value: Any) -> int:
    return min(max(1, int(value)), RAISED_THRESHOLD)


def resources_of(quantities: Mapping[str, Any] | None) -> Resources:
    if not quantities:
        return NOTHING
    return _resources(str(quantities.get("cpu") or 0), str(quantities.get("memory") or 0))


@lru_cache(maxsize=256)  # exact arithmetic is slow, and a node's pods repeat a few amounts
def _resources(cpu: str, memory: str) -> Resources:
    cpu_millis, memory_bytes = parse_quantity(cpu) * 1000, parse_quantity(memory)
    return Resources(min(math.ceil(cpu_millis), _MOST), min(math.ceil(memory_bytes), _MOST))


def counts_of(quantities: Mapping[str, Any] | None) -> dict[str, int]:
    """All but CPU and memory, in bytes or in pieces."""
    return {
        name: min(math.ceil(parse_quantity(quantity)), _MOST)
        for name, quantity in (quantities or {}).items()
        if name not in list(Resource)
    }


def quantities_of(amounts: Resources) -> dict[str, str]:
    return {"cpu": cpu_quantity(amounts.cpu_millis), "memory": bytes_quantity(amounts.memory_bytes)}


@dataclass(frozen=True, slots=True)
class Block:
    """One `resources:` block of a pod spec."""

    name: str
    pointer: str  # JSON pointer to what holds it
    holder: Json

    @property
    def written(self) -> Json:
        return self.holder.get("resources") or {}

    @property
    def requests(self) -> Resources:
        """A missing request is the limit. For the pod, only if no container asks for any."""
        fallback = self.written.get("limits") or {}
        if self.name == WHOLE_POD:
            asked = {name for block in container_blocks(self.holder) for name in block.amounts}
            fallback = {name: limit for name, limit in fallback.items() if name not in asked}
        return resources_of({**fallback, **(self.written.get("requests") or {})})

    @property
    def amounts(self) -> Json:
        """Every request of a container, as the API server fills them in."""
        return {**(self.written.get("limits") or {}), **(self.written.get("requests") or {})}

    @property
    def limits(self) -> Resources:
        return resources_of(self.written.get("limits"))

    @property
    def failure_thresholds(self) -> dict[ProbeType, int]:
        """As the kubelet has them."""
        probes = {kind: probe for kind in ProbeType if (probe := self.holder.get(kind))}
        return {kind: int(probe.get("failureThreshold") or 3) for kind, probe in probes.items()}

    @property
    def runs_first(self) -> bool:
        """A plain init container, as against a sidecar."""
        return "/initContainers/" in self.pointer and self.holder.get("restartPolicy") != "Always"


def container_blocks(spec: Json) -> Iterator[Block]:
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group) or ()):
            yield Block(str(container["name"]), f"/spec/{group}/{index}", container)


def blocks(spec: Json) -> list[Block]:
    whole = [Block(WHOLE_POD, "/spec", spec)] if spec.get("resources") else []
    return [*container_blocks(spec), *whole]


def pod_total(spec: Json, by_block: Mapping[str, Resources]) -> Resources:
    """What the scheduler makes of these amounts, short of the runtime's overhead."""
    together = peak = NOTHING
    for block in container_blocks(spec):
        if block.runs_first:
            peak = peak.at_least(together + by_block[block.name])
        else:
            together += by_block[block.name]
    return together.at_least(peak).at_least(by_block.get(WHOLE_POD, NOTHING))
