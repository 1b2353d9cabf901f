"""What the service would make of a dump: each pod after the webhook or adoption, then settled."""

from collections.abc import Iterator
from dataclasses import replace

from k3sprio.admission import patches, resizes
from k3sprio.config.settings import Config
from k3sprio.kube.context import is_here
from k3sprio.kube.membership import Membership, find_node, membership
from k3sprio.kube.metadata import texts
from k3sprio.model.errors import K3sprioError, quoted
from k3sprio.model.ledger import with_credible_ledger
from k3sprio.model.names import some_of
from k3sprio.model.plans import Action, Plan
from k3sprio.model.snapshots import Node, Snapshot, Swap
from k3sprio.model.workloads import NOTHING, Json, Phase, Role
from k3sprio.policy.pool import usable_swap_bytes
from k3sprio.policy.roles import matches, settings_of
from k3sprio.simulate.creation import Quotas, limit_range_refusal
from k3sprio.simulate.dumps import Dump, DumpedNode, DumpedPod
from k3sprio.simulate.placement import crowded_out, place
from k3sprio.simulate.settling import settle


def forecast(
    dump: Dump, config: Config, now_at: float, *, swap_bytes: int | None, node_name: str | None
) -> tuple[Snapshot, Plan]:
    cluster = membership([each.facts for each in dump.nodes.values()], node_name)
    dumped = _the_node(dump, node_name, cluster)
    facts = dumped.facts
    swap = Swap(disk_bytes=dumped.swap_bytes if swap_bytes is None else swap_bytes)
    node = Node(
        facts.name,
        facts.capacity,
        facts.allocatable,
        NOTHING,
        swap,
        peers=cluster.peers,
        allocatable_counts=facts.allocatable_counts,
    )
    notices: list[str] = []
    created = list(_created(dump, node, config, notices))
    pods = [p for p in created if is_here(p.workload, node.name, node.peers) or _is_new(p)]
    adopted = [_as_adopted(pod, dump, node, config) for pod in pods]
    workloads, pending = place(dumped, adopted, crowded_out(dumped, pods))
    notices += [*pending, *_idle_rules(dump, config)]
    workloads = [
        with_credible_ledger(each, settings_of(each, config).role, node.allocatable)
        for each in workloads
    ]
    if cluster.notice:
        notices.append(cluster.notice)
    if elsewhere := len(created) - len(pods):
        notices.append(f"Pods that are not on {node.name} are left out: {elsewhere}.")
    if swap_bytes is None and not swap.disk_bytes:
        notices.append(f"{node.name} reports no swap. If it has some, or will, give --swap SIZE.")

    stuck = {pod.workload.uid for pod in pods if pod.stuck}
    snapshot, plan = settle(node, workloads, stuck, config, now_at)
    queued_now = (plan.decisions[pod.workload.uid] for pod in pods if pod.was_queued)
    if admitted := [each.workload.title for each in queued_now if each.action is not Action.QUEUE]:
        notices.append(
            f"The files show {some_of(admitted)} in the queue. The service goes by what pods "
            "really use, which files do not show. For its reason, run k3sprio explain on the node."
        )
    return replace(
        snapshot, observed=replace(snapshot.observed, notices=(*notices, *dump.notices))
    ), plan


def _is_new(pod: DumpedPod) -> bool:
    return not pod.found.deployed and not pod.workload.node_name


def _the_node(dump: Dump, given: str | None, cluster: Membership) -> DumpedNode:
    if not dump.nodes:
        raise K3sprioError(
            "No Node is in the files, so the node's size is unknown. "
            "Add the output of kubectl get nodes,pods -A -o yaml."
        )
    current = [name for name in dump.nodes if name not in cluster.left_behind]
    name = find_node(current, given) or current[0]
    if name not in dump.nodes:
        raise K3sprioError(
            f"There is no node {quoted(name)}. Set --node-name to one of {', '.join(dump.nodes)}."
        )
    allocatable = dump.nodes[name].facts.allocatable
    if not (allocatable.cpu_millis and allocatable.memory_bytes):
        raise K3sprioError(
            f"Node {quoted(name)} has no status.allocatable. Save it with kubectl again."
        )
    return dump.nodes[name]


def _created(dump: Dump, node: Node, config: Config, notices: list[str]) -> Iterator[DumpedPod]:
    """New pods go through the webhook, in the order of the files, and some are then refused."""
    quotas = Quotas()
    for pod in dump.pods:
        if pod.found.deployed:
            quotas.charge(pod.found, pod.workload, dump.surroundings[pod.workload.namespace])
    for pod in dump.pods:
        if pod.found.deployed:
            yield pod
            continue
        around, title = dump.surroundings[pod.workload.namespace], pod.workload.title
        if label := _missing_label(pod, dump.nodes[node.name]):
            notices.append(f"{title} is left out, since {node.name} lacks the label {label}.")
            continue
        pod = _as_admitted(pod, dump, node, config)
        refusal = limit_range_refusal(pod.found, around)
        if refusal := refusal or quotas.refusal(pod.found, pod.workload, around):
            notices.append(f"The API server would refuse to create {title}: {refusal}.")
        else:
            quotas.charge(pod.found, pod.workload, around)
            yield pod


def _missing_label(pod: DumpedPod, node: DumpedNode) -> str:
    """A Node with no labels at all was written by hand, and is taken to suit every pod."""

    def read(item: Json) -> str:
        if not (labels := texts(dict(node.facts.labels))):
            return ""
        missing = texts(item["spec"].get("nodeSelector")).items() - labels.items()
        return "=".join(min(missing, default=()))

    return pod.found.read(read)


def _as_admitted(pod: DumpedPod, dump: Dump, node: Node, config: Config) -> DumpedPod:
    workload, settings = pod.workload, settings_of(pod.workload, config)
    if settings.role is not Role.BATCH or node.peers:
        return pod
    around = dump.surroundings[workload.namespace]
    swap_bytes = usable_swap_bytes(node.swap, config.swap)

    def admit(item: Json) -> Json:
        lowering = patches.lower(item, workload, settings, around, swap_bytes)
        return patches.applied(item, patches.creation_patch(item, workload, lowering))

    return dump.changed(pod, admit)


def _as_adopted(pod: DumpedPod, dump: Dump, node: Node, config: Config) -> DumpedPod:
    workload, settings = pod.workload, settings_of(pod.workload, config)
    if node.peers or pod.stuck or workload.phase not in (Phase.WAITING, Phase.RUNNING):
        return pod
    running = (replace(c, running=True, started=True, awaited=False) for c in workload.containers)
    swap_bytes = usable_swap_bytes(node.swap, config.swap)
    if not resizes.due_resizes(
        replace(workload, containers=tuple(running)), settings, swap_bytes
    ).lower:
        return pod
    around, version = dump.surroundings[workload.namespace], dump.nodes[node.name].kubelet_version

    def adopt(item: Json) -> Json:
        lowering = resizes.resized(
            item, workload, settings, around, swap_bytes, resizes.Kubelet(version)
        )
        patch = [
            *patches.ledger_patch(item, lowering.ledger),
            *patches.resize_patch(item, lowering.requests),
        ]
        return {**patches.applied(item, patch), "status": _resized(item.get("status") or {})}

    return dump.changed(pod, adopt)


def _resized(status: Json) -> Json:
    """Once the kubelet has applied a resize, the status adds nothing to the spec."""
    return {
        key: list(map(_resized, value or ())) if key.endswith("ontainerStatuses") else value
        for key, value in status.items()
        if key not in ("resources", "allocatedResources")
    }


def _idle_rules(dump: Dump, config: Config) -> Iterator[str]:
    for number, rule in enumerate(config.rules, 1):
        if rule.match.unit or any(matches(rule.match, pod.workload) for pod in dump.pods):
            continue
        hint = " An owner counts only if the files have each one between it and the pod."
        name = quoted(rule.name) if rule.name else number
        yield f"Rule {name} matches no pod in the files.{hint if rule.match.owner else ''}"
