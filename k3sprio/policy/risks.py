"""Where a promise cannot be kept for a workload, said before it matters."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from k3sprio.model.ledger import held_requests
from k3sprio.model.plans import Why
from k3sprio.model.quantities import MIB, human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, PORT, Kind, Phase, Resource, Role, Workload
from k3sprio.policy import contention
from k3sprio.policy.pool import amount_text, overlap_bytes, wanted_by_priority_bytes
from k3sprio.policy.values import Case, Scene

_NOTABLE_BYTES = 32 * MIB
_NOTABLE_PERCENT = 5  # of the node's ephemeral storage or hugepages, for all batch pods together
_LOW_DISK_PERCENT = 8  # k3s evicts pods at 5


@dataclass(frozen=True, slots=True)
class Totals:
    """Some risks are in the sum: each pod fits, and all of them do not."""

    swap_need_bytes: int
    slots: contention.PodSlots | None
    taken: Mapping[str, int]
    taken_by_batch: Mapping[str, int]
    priority_bytes: int = 0  # that all priority work wants
    wear: Why | None = None


def add_up(scene: Scene, entering: Collection[Case] = (), wear: Why | None = None) -> Totals:
    inside = [*scene.admitted, *entering]
    swap_need_bytes = sum(case.swap_need_bytes for case in inside if case.treatment.swap_bytes)
    counted = (case for case in scene.cases if case.workload.counts or case.workload.exclusive)
    return Totals(
        overlap_bytes(swap_need_bytes, sum(case.staying_bytes for case in inside), scene.pool),
        contention.pod_slots(scene, entering),
        contention.taken(counted, entering),
        contention.taken((case for case in inside if case.workload.counts), entering),
        wanted_by_priority_bytes(scene.cases),
        wear,
    )


def exclusive_wants(scene: Scene) -> dict[str, str]:
    """Each device and host port that priority work asks for, with who asks."""
    return {
        name: case.workload.title
        for case in scene.cases
        if case.treatment.role is Role.PRIORITY and case.workload.phase is not Phase.FINISHED
        for name in case.workload.exclusive
    }


def risks(
    case: Case,
    scene: Scene,
    wants: Mapping[str, str],
    totals: Totals | None = None,
    growth_limit_bytes: int | None = None,
) -> Iterator[Why]:
    workload, treatment = case.workload, case.treatment
    if workload.phase is Phase.FINISHED:
        return
    if treatment.ignored:
        yield Why(Reason.BAD_SETTING, "; ".join(treatment.ignored))
    if growth_limit_bytes and case.usage.memory_bytes >= growth_limit_bytes:
        used, limit = map(human_bytes, (case.usage.memory_bytes, growth_limit_bytes))
        yield Why(Reason.GROWTH_SLOWED, f"it uses {used}, and RAM and swap have room for {limit}")
    if (uncounted := workload.uncounted) != NOTHING:
        amounts = (amount_text(each, uncounted[each]) for each in Resource if uncounted[each])
        detail = f"the scheduler does not count {' and '.join(amounts)} of them; recreate the pod"
        yield Why(Reason.REQUESTS_LOWERED, detail)
    if treatment.role is not Role.NORMAL:
        yield from _tiny_memory(workload)
    totals = totals or add_up(scene)
    most_bytes = scene.config.priority.max_memory_bytes
    if (
        treatment.role is Role.PRIORITY
        and most_bytes is not None
        and totals.priority_bytes > most_bytes
    ):
        wanted, most = map(human_bytes, (totals.priority_bytes, most_bytes))
        detail = f"{wanted} in all, against {most}; raise it, or swap may not hold batch work"
        yield Why(Reason.OVER_MAX_MEMORY, detail)
    if treatment.role is not Role.BATCH or workload.kind is Kind.PROCESS:
        return
    if totals.wear and (case.usage.swap_bytes or case.track.gaps.lengths_s):
        yield totals.wear
    yield from _from_the_scheduler(case, scene, wants, totals)
    yield from _from_the_kernel(case, scene, totals)
    yield from _from_controllers(case)
    yield from _from_the_kubelet(case, scene)


def _tiny_memory(workload: Workload) -> Iterator[Why]:
    """`512m` is half a byte, and `512` is 512 bytes."""
    for container in workload.containers:
        sizes = (container.requests.memory_bytes, container.limits.memory_bytes)
        if size_bytes := next((each for each in sizes if 0 < each < MIB), 0):
            detail = f"{container.name} asks for {size_bytes:,} bytes; end the size in Mi or Gi"
            yield Why(Reason.MEMORY_UNIT, detail)
            return


def _from_the_scheduler(
    case: Case, scene: Scene, wants: Mapping[str, str], totals: Totals
) -> Iterator[Why]:
    workload, slots = case.workload, totals.slots
    if kept := [*_kept(case, scene), *_kept_sizes(case, scene, totals)]:
        yield Why(Reason.REQUESTS_KEPT, "; ".join(kept))
    if name := min((n for n in workload.exclusive if _is_used_up(n, scene, totals)), default=None):
        also = f"{wants[name]} also wants {name}" if name in wants else None
        yield Why(Reason.SHARED_DEVICE, also or f"a priority pod may preempt it for {name}")
    elif name := contention.first_shared(
        workload, wants.keys() - scene.node.allocatable_counts.keys()
    ):
        yield Why(Reason.SHARED_DEVICE, f"{wants[name]} also wants {name}")
    if slots and slots.free * 2 <= slots.margin and workload.node_name:
        detail = f"{max(0, slots.free)} of {slots.total} are free; raise the kubelet's maxPods"
        yield Why(Reason.POD_SLOTS, detail)


def _kept(case: Case, scene: Scene) -> Iterator[str]:
    workload = case.workload
    for resource in held_requests(workload):
        if scene.node.peers:
            cause = "the cluster has several nodes"
        else:
            cause = workload.kept.get(resource, "it has not been resized yet")
        yield f"{amount_text(resource, workload.requests[resource])}, since {cause}"


def _kept_sizes(case: Case, scene: Scene, totals: Totals) -> Iterator[str]:
    """Ephemeral storage and hugepages."""
    for name, size_bytes in case.workload.counts.items():
        all_bytes = max(size_bytes, totals.taken_by_batch.get(name, 0))
        notable = all_bytes * 100 > scene.node.allocatable_counts.get(name, 0) * _NOTABLE_PERCENT
        if notable and name not in case.workload.exclusive:
            yield f"{human_bytes(size_bytes)} of {name}, which a pause does not free"


def _is_used_up(name: str, scene: Scene, totals: Totals) -> bool:
    allocatable = scene.node.allocatable_counts.get(name)
    return name.startswith(PORT) or bool(allocatable and totals.taken.get(name, 0) >= allocatable)


def _from_the_kernel(case: Case, scene: Scene, totals: Totals) -> Iterator[Why]:
    workload, usable_bytes = case.workload, scene.pool.usable_swap_bytes
    room_bytes = min(usable_bytes, case.treatment.swap_bytes or 0)
    if not case.treatment.swap_bytes:
        yield Why(Reason.NO_SWAP, "swap is turned off for it")
    elif not room_bytes:
        yield Why(Reason.NO_SWAP, scene.node.swap.unusable or "the node has no usable swap")
    elif (
        max(case.footprint_bytes, workload.given_up.memory_bytes)
        > room_bytes + scene.pool.assured_bytes
    ):
        yield Why(Reason.NO_SWAP, f"at most {human_bytes(room_bytes)} of it can be swapped out")
    elif totals.swap_need_bytes > usable_bytes and case.swap_need_bytes and not workload.gated:
        needed, usable = map(human_bytes, (totals.swap_need_bytes, usable_bytes))
        yield Why(Reason.NO_SWAP, f"batch work could need {needed} of swap, and {usable} is usable")

    staying_bytes = case.usage.unswappable_bytes
    if staying_bytes - workload.requests.memory_bytes >= _NOTABLE_BYTES:
        detail = f"{human_bytes(staying_bytes)} is locked, or in an emptyDir in memory"
        yield Why(Reason.UNSWAPPABLE, detail)
    elif workload.unsized_tmpfs:
        yield Why(Reason.UNSWAPPABLE, "give its emptyDir in memory a sizeLimit")


def _from_controllers(case: Case) -> Iterator[Why]:
    workload = case.workload
    if workload.deadline_s:
        detail = f"activeDeadlineSeconds is {human_duration(workload.deadline_s)}"
        yield Why(Reason.DEADLINE, detail)
    if name := workload.replaced_by_cronjob:
        yield Why(Reason.CRONJOB_REPLACE, f"give {name} concurrencyPolicy: Forbid")


def _from_the_kubelet(case: Case, scene: Scene) -> Iterator[Why]:
    workload, treatment = case.workload, case.treatment
    if any(probe.failure_threshold == 1 for probe in workload.kept_probes):
        yield Why(Reason.FRAGILE_PROBE, "raise its failureThreshold")
    may_be_swapped = treatment.swap_bytes and scene.node.swap.total_bytes
    if workload.kept_probes and may_be_swapped and case.footprint_bytes >= _NOTABLE_BYTES:
        without = " without keep-probes" if treatment.keep_probes else ""
        yield Why(
            Reason.PROBES_KEPT,
            f"recreate it{without}, so that k3sprio can raise their failureThreshold",
        )
    percent = scene.node.disk_available_percent
    if percent is not None and percent < _LOW_DISK_PERCENT and workload.node_name:
        yield Why(Reason.DISK_SPACE, f"{percent}% is available; free some disk space")
