"""What the service would make of a dump: each pod after the webhook or adoption, then settled."""

from dataclasses import replace

from k3sprio.cluster.context import NodeFacts, find_node, is_here
from k3sprio.cluster.dumps import Dump, DumpedPod
from k3sprio.model.config import Config
from k3sprio.model.errors import K3sprioError
from k3sprio.model.ledger import pod_total, resources_of
from k3sprio.model.plans import Plan
from k3sprio.model.snapshots import Node, Snapshot, Swap
from k3sprio.model.workloads import NOTHING, Json, Phase, Role, Workload
from k3sprio.policy import admission
from k3sprio.policy.pool import usable_swap_bytes
from k3sprio.policy.roles import treatment_of
from k3sprio.policy.settling import settle


def forecast(
    dump: Dump, config: Config, now_at: float, *, swap_bytes: int | None, node_name: str | None
) -> tuple[Snapshot, Plan]:
    facts = _the_node(dump, node_name)
    swap = Swap(disk_bytes=dump.swap_bytes[facts.name] if swap_bytes is None else swap_bytes)
    node = Node(
        facts.name, facts.capacity, facts.allocatable, NOTHING, swap, peers=len(dump.nodes) - 1
    )
    pods = [p for p in dump.pods if is_here(p.workload, node.name, node.peers) or _is_new(p)]
    workloads = [_as_admitted(pod, dump, node, config) for pod in pods]
    return settle(node, workloads, {pod.workload.uid for pod in pods if pod.stuck}, config, now_at)


def _is_new(pod: DumpedPod) -> bool:
    return not pod.deployed and not pod.workload.node_name


def _the_node(dump: Dump, given: str | None) -> NodeFacts:
    nodes = {node.name: node for node in dump.nodes}
    if not nodes:
        raise K3sprioError(
            "No Node is in the files, so the size of the box is unknown. "
            "Add the output of kubectl get nodes,pods -A -o yaml."
        )
    name = find_node(list(nodes), given) or next(iter(nodes))
    if name not in nodes:
        raise K3sprioError(
            f"There is no node {name!r}. Set --node-name to one of {', '.join(nodes)}."
        )
    if not (nodes[name].allocatable.cpu_millis and nodes[name].allocatable.memory_bytes):
        raise K3sprioError(f"Node {name!r} has no status.allocatable. Save it with kubectl again.")
    return nodes[name]


def _as_admitted(pod: DumpedPod, dump: Dump, node: Node, config: Config) -> Workload:
    workload = pod.workload
    treatment = treatment_of(workload, config)
    if treatment.role is not Role.BATCH or node.peers or workload.phase is Phase.FINISHED:
        return workload
    if pod.deployed and not admission.holds_unexplained_requests(workload):
        return workload
    lower = admission.lower_in_place if pod.deployed and not workload.gated else admission.lower
    around, swap_bytes = (
        dump.surroundings[workload.namespace],
        usable_swap_bytes(node.swap, config.swap),
    )

    def admit(item: Json) -> Workload:
        spec, lowering = item["spec"], lower(item, workload, treatment, around, swap_bytes)
        return replace(
            workload,
            requests=pod_total(spec, lowering.requests) + resources_of(spec.get("overhead")),
            kept=lowering.ledger.kept,
            gated=workload.gated or (not pod.deployed and admission.may_be_gated(spec, workload)),
        )

    return pod.found.read(admit)
