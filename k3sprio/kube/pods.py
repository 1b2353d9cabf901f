"""A pod's JSON, read into a `Workload`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from k3sprio.kube.deadlines import pod_deadline
from k3sprio.kube.hooks import read_pre_stop_hooks
from k3sprio.kube.kinds import CLAIM_TEMPLATE, DEPLOYMENT, RESOURCE_CLAIM, reference
from k3sprio.kube.metadata import mistaken_keys, owners_in, settings_in, texts
from k3sprio.kube.timestamps import parse_time
from k3sprio.model import names
from k3sprio.model.ledger import (
    RAISED_THRESHOLD,
    WHOLE_POD,
    Block,
    Ledger,
    blocks,
    counts_of,
    pod_total,
    resources_of,
)
from k3sprio.model.workloads import (
    CLAIM,
    NOTHING,
    OOM_KILLED,
    PORT,
    Container,
    Ending,
    Json,
    Owner,
    Phase,
    Probe,
    ProbeType,
    Resource,
    Resources,
    Shown,
    Workload,
)

_LONGEST_REFUSAL = 1000
_BEING_CREATED = ("ContainerCreating", "PodInitializing")
_LEAST_WEIGHT_MILLIS = 2  # what the lowest cpu.weight reads as, when the kubelet reads it back
_GPU_RUNTIMES = ("nvidia", "amd")  # as k3s and the vendors' operators name their RuntimeClasses
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"  # on the pods of an Indexed Job
# The labels and annotations that name a gang, the widest first.
_GANG_KEYS = (
    "jobset.sigs.k8s.io/jobset-name",
    "training.kubeflow.org/job-name",
    "leaderworkerset.sigs.k8s.io/group-key",
    "kueue.x-k8s.io/pod-group-name",
    "scheduling.x-k8s.io/pod-group",  # the coscheduling plugin
    "pod-group.scheduling.sigs.k8s.io",
    "scheduling.k8s.io/group-name",  # Volcano
    "scheduling.volcano.sh/group-name",
)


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
    tmpfs_limits = list(_tmpfs_limits(spec))
    mirror_of = annotations.get("kubernetes.io/config.mirror")
    # A rule that matched this label would go round in circles.
    state_label = labels.pop(names.STATE_LABEL, "")
    owners = tuple(_owners(metadata, labels))
    return Workload(
        uid=uid,
        name=name,
        namespace=namespace,
        created_at=parse_time(metadata.get("creationTimestamp")),
        started_at=parse_time(status.get("startTime")),
        labels=labels,
        annotations=settings_in(annotations),
        priority_class=str(spec.get("priorityClassName") or ""),
        priority=int(spec.get("priority") or 0),
        preempts=spec.get("preemptionPolicy") != "Never",
        owners=owners,
        gang=_gang(namespace, {**annotations, **labels}, spec, owners),
        static=mirror_of is not None,
        phase=_phase(status, states),
        node_name=str(spec.get("nodeName") or ""),
        gated=names.GATE in gates,
        gated_by_others=bool(gates - {names.GATE}),
        deleting=bool(metadata.get("deletionTimestamp")),
        ending=_ending(status, states),
        qos_class=status.get("qosClass") or _qos_class(all_blocks),
        cgroup_id=mirror_of if mirror_of and mirror_of.isalnum() else uid,
        containers=tuple(_containers(all_blocks, states, ledger)),
        requests=(pod_total(spec, requests) + overhead).at_least(_applied_to_pod(spec, status)),
        ledger=pod_total(spec, _first_requests(all_blocks, ledger, requests)) + overhead,
        limits=_limits(spec, all_blocks),
        kept=ledger.kept,
        exclusive=frozenset(_exclusive(spec, all_blocks)),
        claims=tuple(_claims(spec)),
        deadline=pod_deadline(pod, ledger),
        has_exec_hook=any(
            "exec" in (_part(b.holder, "lifecycle", "preStop") or ()) for b in all_blocks
        ),
        pre_stop_hooks=tuple(read_pre_stop_hooks(spec, status, all_blocks)),
        endless=any(restart_policy(spec, each) == "Always" for each in spec["containers"]),
        addresses=tuple(str(each["ip"]) for each in status.get("podIPs") or ()),
        host_network=bool(spec.get("hostNetwork")),
        has_ledger=names.LEDGER_ANNOTATION in annotations,
        counts=_counts(all_blocks),
        refusal=str(condition(status, "PodScheduled").get("message") or "")[:_LONGEST_REFUSAL],
        injected_device=_has_injected_device(spec, annotations, all_blocks),
        tmpfs_bytes=sum(tmpfs_limits),
        unsized_tmpfs=0 in tmpfs_limits,
        mistaken_keys=mistaken_keys(labels, annotations),
        shown=_shown(state_label, spec, status),
    )


def pod_path(pod: Workload) -> str:
    return f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}"


def restart_policy(spec: Json, container: Json) -> str:
    return str(container.get("restartPolicy") or spec.get("restartPolicy") or "Always")


def _shown(state_label: str, spec: Json, status: Json) -> Shown:
    restrained = condition(status, names.RESTRAINED_CONDITION)
    needs = (
        "ContainersReady",
        *(gate["conditionType"] for gate in spec.get("readinessGates") or ()),
    )
    return Shown(
        state_label,
        restrained.get("reason", ""),
        restrained.get("message", ""),
        unready=condition(status, "Ready").get("reason") == names.PAUSED_REASON,
        would_be_ready=all(condition(status, each).get("status") == "True" for each in needs),
    )


def _applied(state: Json) -> Resources:
    in_force = resources_of((state.get("resources") or {}).get("requests"))
    return in_force.at_least(_allocated(state))


def _allocated(state: Json) -> Resources:
    return resources_of(state.get("allocatedResources"))


def _applied_to_pod(spec: Json, status: Json) -> Resources:
    """From Kubernetes 1.37 the scheduler counts this too, with the pod's cpu.weight as its CPU.

    After a resize, 1.36 still shows the old memory, and counts it only beside pod-level requests.
    """
    applied = _applied(status)
    counted = applied if _part(spec, "resources", "requests") else _allocated(status)
    has_weight = applied.cpu_millis > _LEAST_WEIGHT_MILLIS
    return Resources(applied.cpu_millis if has_weight else 0, counted.memory_bytes)


def _first_requests(
    all_blocks: list[Block], ledger: Ledger, requests: dict[str, Resources]
) -> dict[str, Resources]:
    """An entry counts if the block could have been written with it, and then lowered."""
    first = ledger.covering(requests)
    for block in all_blocks:
        entry, limits = first[block.name], block.limits
        if any(entry[each] > limits[each] > 0 for each in Resource):
            first[block.name] = requests[block.name]
    return first


def _owners(metadata: Json, labels: dict[str, str]) -> Iterator[Owner]:
    """A Deployment names its ReplicaSets after itself, which spares us watching them."""
    suffix = f"-{labels.get('pod-template-hash')}"
    for owner in owners_in(metadata):
        yield owner
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            yield reference(DEPLOYMENT, owner.name.removesuffix(suffix))


def _gang(namespace: str, marks: dict[str, str], spec: Json, owners: tuple[Owner, ...]) -> str:
    groups = [(key, marks.get(key)) for key in _GANG_KEYS]
    groups.append(("PodGroup", _part(spec, "schedulingGroup", "podGroupName")))
    if owners and COMPLETION_INDEX in marks and spec.get("subdomain"):  # they look each other up
        groups.append((owners[0].kind, owners[0].name))
    return next((f"{namespace}/{key}={name}"[:400] for key, name in groups if name), "")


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
    return Ending(OOM_KILLED, killed=True) if OOM_KILLED in exits else Ending("Failed")


def _containers(
    all_blocks: list[Block], states: dict[str, Json], ledger: Ledger
) -> Iterator[Container]:
    behind_init = False
    for block in all_blocks:
        if block.name == WHOLE_POD:
            continue
        state = states.get(block.name, {})
        running = _part(state, "state", "running") is not None
        waiting = _part(state, "state", "waiting") or {}
        ended = _part(state, "state", "terminated") or {}
        ended_before = _part(state, "lastState", "terminated") or {}
        if waiting and ended_before.get("containerID") == state.get("containerID"):
            ended = ended_before  # in CrashLoopBackOff
        probes = {
            kind: _probe(block.holder, kind, threshold)
            for kind, threshold in ledger.thresholds_of(block).items()
        }
        yield Container(
            name=block.name,
            id=str(state.get("containerID") or "").rpartition("/")[2],
            running=running,
            started=running and (block.runs_first or state.get("started", True)),
            awaited=not behind_init and waiting.get("reason") in _BEING_CREATED,
            restarts=int(state.get("restartCount") or 0),
            last_exit=ended_before.get("reason", ""),
            requests=block.requests,
            limits=block.limits,
            liveness=probes.get(ProbeType.LIVENESS),
            has_readiness_probe=bool(block.holder.get("readinessProbe")),
            startup=probes.get(ProbeType.STARTUP),
            exit_reason=ended.get("reason", ""),
            exit_code=(ended or ended_before).get("exitCode"),
        )
        if block.runs_first and (_part(state, "state", "terminated") or {}).get("exitCode") != 0:
            behind_init = True


def _probe(container: Json, kind: ProbeType, failure_threshold: int) -> Probe:
    probe = container[kind]
    return Probe(
        period_s=int(probe.get("periodSeconds") or 10),
        timeout_s=int(probe.get("timeoutSeconds") or 1),
        failure_threshold=failure_threshold,
        raised=probe.get("failureThreshold") == RAISED_THRESHOLD,
    )


def port_number(container: Json, port: int | str | None) -> int | None:
    if not isinstance(port, str):
        return port
    named = {each.get("name"): each["containerPort"] for each in container.get("ports") or ()}
    return int(port) if port.isdecimal() else named.get(port)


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
        yield from (
            name for name, count in block.amounts.items() if "/" in name and str(count) != "0"
        )
        for port in block.holder.get("ports") or ():
            number = port["containerPort"] if spec.get("hostNetwork") else port.get("hostPort")
            if number:
                yield f"{PORT}{number}/{port.get('protocol', 'TCP')}"
    yield from (CLAIM + claim.name for claim in _claims(spec))


def _claims(spec: Json) -> Iterator[Owner]:
    for claim in spec.get("resourceClaims") or ():
        if name := claim.get("resourceClaimName"):
            yield reference(RESOURCE_CLAIM, str(name))
        else:
            yield reference(CLAIM_TEMPLATE, str(claim.get("resourceClaimTemplateName")))


def _counts(all_blocks: list[Block]) -> dict[str, int]:
    """Added up as `pod_total` does CPU and memory."""
    together: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for block in all_blocks:
        counts = Counter(counts_of(block.amounts))
        if block.name == WHOLE_POD:
            peak |= counts
        elif block.runs_first:
            peak |= together + counts
        else:
            together += counts
    return dict(together | peak)


def _has_injected_device(spec: Json, annotations: dict[str, str], all_blocks: list[Block]) -> bool:
    """By its RuntimeClass, by CDI, or by the variable that NVIDIA's default runtime goes by."""
    variables = (each for block in all_blocks for each in block.holder.get("env") or ())
    return (
        str(spec.get("runtimeClassName")).startswith(_GPU_RUNTIMES)
        or any(key.startswith("cdi.k8s.io/") for key in annotations)
        or any(
            each.get("name") == "NVIDIA_VISIBLE_DEVICES"
            and each.get("value") not in ("", "void", "none")
            for each in variables
        )
    )


def _tmpfs_limits(spec: Json) -> Iterator[int]:
    """Zero where there is none."""
    for volume in spec.get("volumes") or ():
        if (empty_dir := volume.get("emptyDir") or {}).get("medium") == "Memory":
            yield resources_of({"memory": empty_dir.get("sizeLimit")}).memory_bytes
