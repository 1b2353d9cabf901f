"""A pod's JSON, read into a `Workload`."""

import re
from collections.abc import Iterator
from typing import Any

from k3sprio.cluster.stamps import parse_time
from k3sprio.model import names
from k3sprio.model.ledger import WHOLE_POD, Block, Ledger, blocks, pod_total, resources_of
from k3sprio.model.workloads import (
    NOTHING,
    Container,
    Ending,
    Json,
    Owner,
    Phase,
    Probe,
    Resources,
    Workload,
)

_LONGEST_ANNOTATION = 200
_BEING_CREATED = ("ContainerCreating", "PodInitializing")
_CRON_SUFFIX = re.compile(r"-\d{8,}$")  # the scheduled time, in minutes since 1970


def parse_pod(pod: Json) -> Workload:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status") or {}
    labels, annotations = texts(metadata.get("labels")), texts(metadata.get("annotations"))
    name = str(metadata.get("name") or metadata.get("generateName") or "")
    namespace = str(metadata.get("namespace") or "default")
    uid = str(metadata.get("uid") or f"{namespace}/{name}")
    ledger = Ledger.parse(annotations.get(names.LEDGER_ANNOTATION))
    all_blocks = blocks(spec)
    states = {
        state["name"]: state
        for group in ("initContainerStatuses", "containerStatuses")
        for state in status.get(group) or ()
    }
    # A resize frees nothing until the kubelet has applied it.
    requests = {
        block.name: block.requests.at_least(_applied(states.get(block.name, {})))
        for block in all_blocks
    }
    overhead = resources_of(spec.get("overhead"))
    gates = {gate["name"] for gate in spec.get("schedulingGates") or ()}
    mirror_of = annotations.get("kubernetes.io/config.mirror")
    return Workload(
        uid=uid,
        name=name,
        namespace=namespace,
        created_at=parse_time(metadata.get("creationTimestamp")),
        labels=labels,
        annotations={
            key.removeprefix(names.PREFIX): value[:_LONGEST_ANNOTATION]
            for key, value in annotations.items()
            if key.startswith(names.PREFIX) and key != names.LEDGER_ANNOTATION
        },
        priority_class=str(spec.get("priorityClassName") or ""),
        priority=int(spec.get("priority") or 0),
        owners=tuple(_owners(metadata, labels)),
        static=mirror_of is not None,
        phase=_phase(status, states),
        node_name=str(spec.get("nodeName") or ""),
        gated=names.GATE in gates,
        gated_by_others=bool(gates - {names.GATE}),
        deleting=bool(metadata.get("deletionTimestamp")),
        ending=_ending(status, states),
        qos_class=status.get("qosClass") or _qos_class(all_blocks),
        cgroup_id=mirror_of if mirror_of and mirror_of.isalnum() else uid,
        containers=tuple(_containers(all_blocks, states)),
        requests=pod_total(spec, requests) + overhead,
        ledger=pod_total(spec, ledger.covering(requests)) + overhead,
        limits=_limits(spec, all_blocks),
        kept=ledger.kept,
        exclusive=frozenset(_exclusive(spec, all_blocks)),
        deadline_s=int(spec.get("activeDeadlineSeconds") or 0) or None,
        endless=spec.get("restartPolicy", "Always") == "Always",
    )


def texts(mapping: Json | None) -> dict[str, str]:
    """Hand-written manifests hold bare numbers and booleans."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in (mapping or {}).items()
    }


def _applied(state: Json) -> Resources:
    in_force = resources_of((state.get("resources") or {}).get("requests"))
    return in_force.at_least(resources_of(state.get("allocatedResources")))


def _owners(metadata: Json, labels: dict[str, str]) -> Iterator[Owner]:
    """Controllers name what they make after themselves, which spares us watching them."""
    for reference in metadata.get("ownerReferences") or ():
        kind, name = str(reference["kind"]), str(reference["name"])
        yield Owner(kind, name)
        if kind == "ReplicaSet" and (template := labels.get("pod-template-hash")):
            yield Owner("Deployment", name.removesuffix(f"-{template}"))
        elif kind == "Job" and _CRON_SUFFIX.search(name):
            yield Owner("CronJob", _CRON_SUFFIX.sub("", name))


def condition(status: Json, kind: str) -> Json:
    return next((each for each in status.get("conditions") or () if each["type"] == kind), {})


def _part(state: Json, *keys: str) -> Any:
    """`state[keys[0]][keys[1]]`, or None."""
    return (state.get(keys[0]) or {}).get(keys[1])


def _phase(status: Json, states: dict[str, Json]) -> Phase:
    if status.get("phase") in ("Succeeded", "Failed"):
        return Phase.FINISHED
    if condition(status, "PodScheduled").get("reason") == "Unschedulable":
        return Phase.UNSCHEDULABLE
    began = any(state.get("containerID") for state in states.values())
    return Phase.RUNNING if began or status.get("phase") == "Running" else Phase.WAITING


def _ending(status: Json, states: dict[str, Json]) -> Ending | None:
    disruption = condition(status, "DisruptionTarget")
    if disruption.get("status") == "True":
        return Ending(disruption.get("reason") or "Disrupted", killed=True)
    if status.get("phase") != "Failed":
        return Ending("Succeeded") if status.get("phase") == "Succeeded" else None
    if status.get("reason"):  # the kubelet's doing: Evicted, DeadlineExceeded, OutOfmemory
        return Ending(status["reason"], killed=True)
    exits = {(_part(state, "state", "terminated") or {}).get("reason") for state in states.values()}
    return Ending("OOMKilled", killed=True) if "OOMKilled" in exits else Ending("Failed")


def _containers(all_blocks: list[Block], states: dict[str, Json]) -> Iterator[Container]:
    behind_init = False
    for block in all_blocks:
        if block.name == WHOLE_POD:
            continue
        state = states.get(block.name, {})
        running = _part(state, "state", "running") is not None
        waiting = _part(state, "state", "waiting") or {}
        yield Container(
            name=block.name,
            id=str(state.get("containerID") or "").rpartition("/")[2],
            running=running,
            started=running and (block.runs_first or state.get("started", True)),
            awaited=not behind_init and waiting.get("reason") in _BEING_CREATED,
            restarts=int(state.get("restartCount") or 0),
            last_exit=(_part(state, "lastState", "terminated") or {}).get("reason", ""),
            requests=block.requests,
            limits=block.limits,
            liveness=_liveness(block.holder),
            has_readiness_probe=bool(block.holder.get("readinessProbe")),
        )
        if block.runs_first and (_part(state, "state", "terminated") or {}).get("exitCode") != 0:
            behind_init = True


def _liveness(container: Json) -> Probe | None:
    if not (probe := container.get("livenessProbe")):
        return None
    handler = probe.get("httpGet") or probe.get("tcpSocket") or probe.get("grpc") or {}
    port = handler.get("port")
    if isinstance(port, str):
        named = {each.get("name"): each["containerPort"] for each in container.get("ports") or ()}
        port = int(port) if port.isdecimal() else named.get(port)
    return Probe(
        port=None if handler.get("host") else port,  # another host's answer is not ours to give
        period_s=int(probe.get("periodSeconds") or 10),
        timeout_s=int(probe.get("timeoutSeconds") or 1),
        failure_threshold=int(probe.get("failureThreshold") or 3),
    )


def _limits(spec: Json, all_blocks: list[Block]) -> Resources:
    limits = {block.name: block.limits for block in all_blocks}
    total, whole = pod_total(spec, limits), limits.pop(WHOLE_POD, NOTHING)
    cpu_bound = whole.cpu_millis or all(each.cpu_millis for each in limits.values())
    memory_bound = whole.memory_bytes or all(each.memory_bytes for each in limits.values())
    return Resources(
        total.cpu_millis if cpu_bound else 0, total.memory_bytes if memory_bound else 0
    )


def _qos_class(all_blocks: list[Block]) -> str:
    if all(block.requests == block.limits == NOTHING for block in all_blocks):
        return "BestEffort"
    guaranteed = all(
        block.requests == block.limits and block.limits.cpu_millis and block.limits.memory_bytes
        for block in all_blocks
    )
    return "Guaranteed" if guaranteed else "Burstable"


def _exclusive(spec: Json, all_blocks: list[Block]) -> Iterator[str]:
    for block in all_blocks:
        amounts = {**(block.written.get("limits") or {}), **(block.written.get("requests") or {})}
        yield from (name for name, count in amounts.items() if "/" in name and str(count) != "0")
        for port in block.holder.get("ports") or ():
            number = port["containerPort"] if spec.get("hostNetwork") else port.get("hostPort")
            if number:
                yield f"port {number}/{port.get('protocol', 'TCP')}"
    for claim in spec.get("resourceClaims") or ():
        yield f"claim {claim.get('resourceClaimName') or claim.get('resourceClaimTemplateName')}"
