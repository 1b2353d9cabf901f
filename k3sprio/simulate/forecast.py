"""What the service would make of a dump: each pod after the webhook or adoption, then settled."""

from dataclasses import replace
from functools import partial

from k3sprio.admission import patches
from k3sprio.config.settings import Config
from k3sprio.kube.context import is_here
from k3sprio.kube.membership import Membership, find_node, membership
from k3sprio.model.errors import K3sprioError, quoted
from k3sprio.model.ledger import pod_total, resources_of, with_credible_ledger
from k3sprio.model.plans import Plan
from k3sprio.model.snapshots import Node, Snapshot, Swap
from k3sprio.model.workloads import NOTHING, Json, Phase, Role, Workload
from k3sprio.policy.pool import usable_swap_bytes
from k3sprio.policy.roles import treatment_of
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
    pods = [p for p in dump.pods if is_here(p.workload, node.name, node.peers) or _is_new(p)]
    admitted = [replace(pod, workload=_as_admitted(pod, dump, node, config)) for pod in pods]
    workloads, notices = place(dumped, admitted, crowded_out(dumped, pods))
    workloads = [
        with_credible_ledger(each, treatment_of(each, config).role, node.allocatable)
        for each in workloads
    ]
    if cluster.notice:
        notices.append(cluster.notice)
    if elsewhere := len(dump.pods) - len(pods):
        notices.append(f"Pods that are not on {node.name} are left out: {elsewhere}.")
    if swap_bytes is None and not swap.disk_bytes:
        notices.append(f"{node.name} reports no swap. If it has some, or will, give --swap SIZE.")

    stuck = {pod.workload.uid for pod in pods if pod.stuck}
    snapshot, plan = settle(node, workloads, stuck, config, now_at)
    return replace(snapshot, box=replace(snapshot.box, notices=(*notices, *dump.notices))), plan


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


def _as_admitted(pod: DumpedPod, dump: Dump, node: Node, config: Config) -> Workload:
    workload, deployed = pod.workload, pod.found.deployed
    treatment = treatment_of(workload, config)
    if treatment.role is not Role.BATCH or node.peers or workload.phase is Phase.FINISHED:
        return workload
    if deployed and not patches.holds_unexplained_requests(workload):
        return workload
    if workload.phase is Phase.UNSCHEDULABLE:  # only a pod that runs can be adopted
        return workload
    lower = partial(patches.lower, may_raise_probes=not deployed)
    if deployed and not workload.gated:
        version = dump.nodes[node.name].kubelet_version
        lower = partial(patches.lower_in_place, kubernetes_version=version)
    around = dump.surroundings[workload.namespace]
    swap_bytes = usable_swap_bytes(node.swap, config.swap)

    def admit(item: Json) -> Workload:
        spec, lowering = item["spec"], lower(item, workload, treatment, around, swap_bytes)
        return replace(
            patches.with_raised_probes(workload, lowering.ledger),
            requests=pod_total(spec, lowering.requests) + resources_of(spec.get("overhead")),
            kept=lowering.ledger.kept,
            gated=workload.gated or (not deployed and patches.may_be_gated(spec, workload)),
        )

    return pod.found.read(admit)
