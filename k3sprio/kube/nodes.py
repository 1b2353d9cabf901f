"""A Node's JSON, read into a `NodeView`, with the annotations that k3sprio keeps on it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields

from k3sprio.kube.timestamps import LATEST_AT, parse_time
from k3sprio.model import names
from k3sprio.model.ledger import counts_of, resources_of
from k3sprio.model.workloads import NOTHING, Json, Resources, Word

CONDITIONS_ANNOTATION = names.PREFIX + "conditions"  # the types that we write, between commas
CORDON_ANNOTATION = names.PREFIX + "cordon"
LAST_DRAIN_ANNOTATION = names.PREFIX + "last-drain"
FOREIGN = "node"  # the source of a condition that something else wrote
_VERSION = 1


@dataclass(frozen=True, slots=True)
class Condition:
    type: str
    status: str
    reason: str
    message: str
    source: str
    since_at: float  # Unix time at which it got this status
    seen_at: float = 0.0  # of the latest log line that set it; its lifetime counts from here


class Drain(Word):
    NONE = "none"
    SCHEDULED = "scheduled"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Cordon:
    """A remedy in force. It is stored on the node, in the same write as the cordon itself."""

    conditions: tuple[str, ...]  # the types that called for it
    ours: bool  # false if the node was cordoned already
    overridden: bool = False  # someone has uncordoned the node since
    drain: Drain = Drain.NONE
    drain_at: float = 0.0  # Unix time at which the drain is to start, or did

    def as_annotation(self) -> str:
        return json.dumps({"version": _VERSION, **asdict(self)})


@dataclass(frozen=True, slots=True)
class NodeView:
    name: str
    version: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    unschedulable: bool = False
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    our_types: frozenset[str] = frozenset()
    cordon: Cordon | None = None
    cordon_unreadable: bool = False  # edited, or written by a later version
    last_drain_at: float = 0.0
    capacity: Resources = NOTHING
    allocatable: Resources = NOTHING
    allocatable_counts: Mapping[str, int] = field(default_factory=dict)  # all but CPU and memory
    machine_ids: frozenset[str] = frozenset()  # its machineID and systemUUID
    drain: str | None = None  # the annotation that asks for one, as it is written
    drain_boot_id: str = ""  # of the boot in which the service took that up
    drain_began_at: float = 0.0

    @property
    def path(self) -> str:
        return f"/api/v1/nodes/{self.name}"

    @property
    def is_evicting(self) -> bool:
        found = (self.conditions.get(f"{each}Pressure") for each in ("Memory", "Disk", "PID"))
        return any(each and each.status == "True" for each in found)

    @property
    def is_shutting_down(self) -> bool:
        return "Ready" in self.conditions and "shutting down" in self.conditions["Ready"].message

    @property
    def unreachable(self) -> bool:
        """Whether its kubelet has stopped reporting."""
        return "Ready" in self.conditions and self.conditions["Ready"].status == "Unknown"


def parse_node(node: Json) -> NodeView:
    metadata, status = node["metadata"], node.get("status") or {}
    annotations, info = metadata.get("annotations") or {}, status.get("nodeInfo") or {}
    cordon = _parse_cordon(annotations.get(CORDON_ANNOTATION, ""))
    created_at = parse_time(metadata.get("creationTimestamp"))
    capacity = status.get("capacity") or status.get("allocatable")
    allocatable = status.get("allocatable") or capacity
    drain_boot_id, drain_began_at = _parse_drain_began(
        annotations.get(names.DRAIN_BEGAN_ANNOTATION)
    )
    return NodeView(
        name=metadata["name"],
        version=metadata.get("resourceVersion", ""),
        labels=metadata.get("labels") or {},
        unschedulable=bool((node.get("spec") or {}).get("unschedulable")),
        conditions={c["type"]: _condition(c, created_at) for c in status.get("conditions") or ()},
        our_types=frozenset(filter(None, annotations.get(CONDITIONS_ANNOTATION, "").split(","))),
        cordon=cordon,
        cordon_unreadable=cordon is None and CORDON_ANNOTATION in annotations,
        last_drain_at=parse_time(annotations.get(LAST_DRAIN_ANNOTATION)),
        capacity=resources_of(capacity),
        allocatable=resources_of(allocatable),
        allocatable_counts=counts_of(allocatable),
        machine_ids=frozenset(str(info[k]) for k in ("machineID", "systemUUID") if info.get(k)),
        drain=annotations.get(names.DRAIN_ANNOTATION),
        drain_boot_id=drain_boot_id,
        drain_began_at=drain_began_at,
    )


def _condition(item: Json, created_at: float) -> Condition:
    status, reason, message = (item.get(key, "") for key in ("status", "reason", "message"))
    since_at = parse_time(item.get("lastTransitionTime")) or created_at
    return Condition(item["type"], status, reason, message, FOREIGN, since_at)


def _parse_drain_began(text: str | None) -> tuple[str, float]:
    try:
        stored = json.loads(text or "")
        return str(stored["bootID"]), min(max(0, int(stored["at"])), LATEST_AT)
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return "", 0


def _parse_cordon(text: str) -> Cordon | None:
    try:
        stored = json.loads(text)
        conditions, ours, overridden, drain, at = (stored[item.name] for item in fields(Cordon))
        if stored["version"] != _VERSION or not 0 <= at < LATEST_AT:
            return None
        return Cordon(
            tuple(map(str, conditions)), ours is True, overridden is True, Drain(drain), at
        )
    except (ValueError, KeyError, TypeError, RecursionError):
        return None
