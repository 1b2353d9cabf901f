"""Where a promise cannot be kept for a workload, said before it matters."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from k3sprio.model.ledger import held_requests
from k3sprio.model.plans import NEVER_S, Explanation
from k3sprio.model.quantities import MIB, human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import NOTHING, PORT, Kind, Phase, Resource, Role, Workload
from k3sprio.policy import contention
from k3sprio.policy.context import Context, Pod
from k3sprio.policy.pool import amount_text, overlap_bytes, wanted_by_priority_bytes

_NOTABLE_BYTES = 32 * MIB
_NOTABLE_PERCENT = 5  # of the node's ephemeral storage or hugepages, for all batch pods together


@dataclass(frozen=True, slots=True)
class Totals:
    """Some risks are in the sum: each pod fits, and all of them do not."""

    swap_need_bytes: int
    slots: contention.PodSlots | None
    taken: Mapping[str, int]
    taken_by_batch: Mapping[str, int]
    priority_bytes: int = 0  # that all priority work wants
    wear: Explanation | None = None


def add_up(
    context: Context, entering: Collection[Pod] = (), wear: Explanation | None = None
) -> Totals:
    inside = [*context.admitted, *entering]
    swap_need_bytes = sum(pod.swap_need_bytes for pod in inside if pod.settings.swap_bytes)
    counted = (pod for pod in context.pods if pod.workload.counts or pod.workload.exclusive)
    return Totals(
        overlap_bytes(swap_need_bytes, sum(pod.kept_bytes for pod in inside), context.pool),
        contention.pod_slots(context, entering),
        contention.taken(counted, entering),
        contention.taken((pod for pod in inside if pod.workload.counts), entering),
        wanted_by_priority_bytes(context.pods),
        wear,
    )


def exclusive_wants(context: Context) -> dict[str, str]:
    """Each device and host port that priority work asks for, with who asks."""
    return {
        name: pod.workload.title
        for pod in context.pods
        if pod.settings.role is Role.PRIORITY and pod.workload.phase is not Phase.FINISHED
        for name in pod.workload.exclusive
    }


def risks(
    pod: Pod,
    context: Context,
    wants: Mapping[str, str],
    totals: Totals | None = None,
    growth_limit_bytes: int | None = None,
) -> Iterator[Explanation]:
    workload, settings = pod.workload, pod.settings
    if workload.phase is Phase.FINISHED:
        return
    if settings.ignored:
        yield Explanation(Reason.BAD_SETTING, "; ".join(settings.ignored))
    if pod.blocked:
        yield pod.blocked
    if growth_limit_bytes and pod.usage.memory_bytes >= growth_limit_bytes:
        used, limit = map(human_bytes, (pod.usage.memory_bytes, growth_limit_bytes))
        yield Explanation(
            Reason.GROWTH_SLOWED, f"it uses {used}, and RAM and swap have room for {limit}"
        )
    if (uncounted := workload.uncounted) != NOTHING:
        amounts = (amount_text(each, uncounted[each]) for each in Resource if uncounted[each])
        detail = f"the scheduler does not count {' and '.join(amounts)} of them; recreate the pod"
        yield Explanation(Reason.REQUESTS_LOWERED, detail)
    if settings.role is not Role.NORMAL:
        yield from _tiny_memory(workload)
    totals = totals or add_up(context)
    most_bytes = context.config.priority.max_memory_bytes
    if (
        settings.role is Role.PRIORITY
        and most_bytes is not None
        and totals.priority_bytes > most_bytes
    ):
        wanted, most = map(human_bytes, (totals.priority_bytes, most_bytes))
        detail = f"{wanted} in all, against {most}; raise it, or swap may not hold batch work"
        yield Explanation(Reason.OVER_MAX_MEMORY, detail)
    if settings.role is not Role.BATCH or workload.kind is Kind.PROCESS:
        return
    if totals.wear and (pod.usage.swap_bytes or pod.state.displaced_s > NEVER_S):
        yield totals.wear
    yield from _from_the_scheduler(pod, context, wants, totals)
    yield from _from_the_kernel(pod, context, totals)
    yield from _from_controllers(pod)
    yield from _from_the_kubelet(pod, context)


def _tiny_memory(workload: Workload) -> Iterator[Explanation]:
    """`512m` is half a byte, and `512` is 512 bytes."""
    for container in workload.containers:
        sizes = (container.requests.memory_bytes, container.limits.memory_bytes)
        if size_bytes := next((each for each in sizes if 0 < each < MIB), 0):
            detail = f"{container.name} asks for {size_bytes:,} bytes; end the size in Mi or Gi"
            yield Explanation(Reason.MEMORY_UNIT, detail)
            return


def _from_the_scheduler(
    pod: Pod, context: Context, wants: Mapping[str, str], totals: Totals
) -> Iterator[Explanation]:
    workload, slots = pod.workload, totals.slots
    if kept := [*_kept(pod, context), *_kept_sizes(pod, context, totals)]:
        yield Explanation(Reason.REQUESTS_KEPT, "; ".join(kept))
    if name := min(
        (n for n in workload.exclusive if _is_used_up(n, context, totals)), default=None
    ):
        also = f"{wants[name]} also wants {name}" if name in wants else None
        yield Explanation(Reason.SHARED_DEVICE, also or f"a priority pod may preempt it for {name}")
    elif name := contention.first_shared(
        workload, wants.keys() - context.node.allocatable_counts.keys()
    ):
        yield Explanation(Reason.SHARED_DEVICE, f"{wants[name]} also wants {name}")
    if slots and slots.free * 2 <= slots.margin and workload.node_name:
        detail = f"{max(0, slots.free)} of {slots.total} are free; raise the kubelet's maxPods"
        yield Explanation(Reason.POD_SLOTS, detail)


def _kept(pod: Pod, context: Context) -> Iterator[str]:
    workload = pod.workload
    for resource in held_requests(workload):
        if context.node.peers:
            cause = "the cluster has several nodes"
        else:
            cause = workload.kept.get(resource, "it has not been resized yet")
        yield f"{amount_text(resource, workload.requests[resource])}, since {cause}"


def _kept_sizes(pod: Pod, context: Context, totals: Totals) -> Iterator[str]:
    """Ephemeral storage and hugepages."""
    for name, size_bytes in pod.workload.counts.items():
        all_bytes = max(size_bytes, totals.taken_by_batch.get(name, 0))
        notable = all_bytes * 100 > context.node.allocatable_counts.get(name, 0) * _NOTABLE_PERCENT
        if notable and name not in pod.workload.exclusive:
            yield f"{human_bytes(size_bytes)} of {name}, which a pause does not free"


def _is_used_up(name: str, context: Context, totals: Totals) -> bool:
    allocatable = context.node.allocatable_counts.get(name)
    return name.startswith(PORT) or bool(allocatable and totals.taken.get(name, 0) >= allocatable)


def _from_the_kernel(pod: Pod, context: Context, totals: Totals) -> Iterator[Explanation]:
    workload, usable_bytes = pod.workload, context.pool.usable_swap_bytes
    room_bytes = min(usable_bytes, pod.settings.swap_bytes or 0)
    if not pod.settings.swap_bytes:
        yield Explanation(Reason.NO_SWAP, "swap is turned off for it")
    elif not room_bytes:
        yield Explanation(
            Reason.NO_SWAP, context.node.swap.unusable or "the node has no usable swap"
        )
    elif (
        max(pod.footprint_bytes, workload.given_up.memory_bytes)
        > room_bytes + context.pool.assured_bytes
    ):
        yield Explanation(
            Reason.NO_SWAP, f"at most {human_bytes(room_bytes)} of it can be swapped out"
        )
    elif totals.swap_need_bytes > usable_bytes and pod.swap_need_bytes and not workload.gated:
        needed, usable = map(human_bytes, (totals.swap_need_bytes, usable_bytes))
        yield Explanation(
            Reason.NO_SWAP, f"batch work could need {needed} of swap, and {usable} is usable"
        )

    staying_bytes = pod.usage.unswappable_bytes
    if staying_bytes - workload.requests.memory_bytes >= _NOTABLE_BYTES:
        detail = f"{human_bytes(staying_bytes)} is locked, or in an emptyDir in memory"
        yield Explanation(Reason.UNSWAPPABLE, detail)
    elif workload.unsized_tmpfs:
        yield Explanation(Reason.UNSWAPPABLE, "give its emptyDir in memory a sizeLimit")


def _from_controllers(pod: Pod) -> Iterator[Explanation]:
    workload = pod.workload
    if not pod.settings.keep_deadline:
        return
    if deadline_s := workload.job_deadline_s or (workload.deadline and workload.deadline.own_s):
        detail = f"keep-deadline is set, and activeDeadlineSeconds is {human_duration(deadline_s)}"
        yield Explanation(Reason.DEADLINE, detail)
    if name := workload.replaced_by_cronjob:
        yield Explanation(Reason.CRONJOB_REPLACE, f"keep-deadline is set, and {name} has Replace")


def _from_the_kubelet(pod: Pod, context: Context) -> Iterator[Explanation]:
    workload, settings = pod.workload, pod.settings
    if any(probe.failure_threshold == 1 for probe in workload.kept_probes):
        yield Explanation(Reason.FRAGILE_PROBE, "raise its failureThreshold")
    may_be_swapped = settings.swap_bytes and context.node.swap.total_bytes
    if workload.kept_probes and may_be_swapped and pod.footprint_bytes >= _NOTABLE_BYTES:
        without = " without keep-probes" if settings.keep_probes else ""
        yield Explanation(
            Reason.PROBES_KEPT,
            f"recreate it{without}, so that k3sprio can raise their failureThreshold",
        )
    if context.disk_is_low and workload.node_name:
        percent = context.node.disk_available_percent
        yield Explanation(Reason.DISK_SPACE, f"{percent}% is available; free some disk space")
