"""Which batch work fits in the pool: walk it in order, and take each gang that has room."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from k3sprio.config.settings import Trigger
from k3sprio.model.plans import Explanation
from k3sprio.model.quantities import human_bytes
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Resource
from k3sprio.policy.context import Context, Pod, gangs, titles
from k3sprio.policy.pool import amount_text, pool_text


class _Limit(NamedTuple):
    """A trigger, as the most that batch work may take."""

    reason: Reason
    trigger: Trigger
    capacity: int
    taken: int = 0  # by other work

    def at(self, percent: int) -> int:
        return self.capacity * percent // 100 - self.taken

    def applies_to(self, gang: Sequence[Pod]) -> bool:
        threshold = self.trigger.priority_threshold
        return self.trigger.enabled and not any(
            pod.exempt or (threshold is not None and pod.workload.priority > threshold)
            for pod in gang
        )


def in_order(pods: Iterable[Pod], first: Collection[Pod] = ()) -> list[Pod]:
    """The most deserving first. They come oldest first, which settles ties."""
    return sorted(
        pods,
        key=lambda pod: (
            not pod.exempt,
            not pod.awaited,
            pod not in first,
            pod.paused_by_hand or pod.superseded,
            -pod.workload.priority,
            pod.state.displaced is not None,  # what is in RAM costs no swapping
            not pod.workload.behind_service,
            not (pod.workload.deadline or pod.workload.job_deadline_s),
        ),
    )


def fit_memory(context: Context, on_turn: Collection[Pod]) -> Mapping[Pod, Explanation]:
    """The pods whose memory does not fit. Those `on_turn` go ahead of the others."""
    config, node, pool = context.config, context.node, context.pool
    resident_bytes = sum(pod.usage.memory_bytes for pod in context.admitted)
    others_bytes = node.used.memory_bytes - resident_bytes + pool.reserved_bytes
    limits = (
        _Limit(Reason.MEMORY_POOL, config.pool.memory.requests, pool.size.memory_bytes),
        _Limit(
            Reason.MEMORY_USAGE, config.pool.memory.usage, node.capacity.memory_bytes, others_bytes
        ),
    )
    staying = {pod: _staying_bytes(pod, context) for pod in context.admitted}
    staying_bytes = sum(staying.values())
    # Going first gains a pod nothing where the memory in its way cannot leave.
    on_turn = {
        pod
        for pod in on_turn
        if staying[pod] == staying_bytes
        or staying_bytes - staying[pod] + pod.size_bytes <= pool.size.memory_bytes
    }

    def must_wait(pod: Pod) -> bool:
        rested = context.now_s - pod.state.displaced_s >= config.batch.min_hold_s
        return bool(pod.state.displaced) and (pod.paused_by_hand or not rested)

    out = dict(
        _walk(
            in_order(context.admitted, on_turn),
            limits,
            weigh=lambda pod: pod.size_bytes - staying[pod],
            load=staying_bytes,
            was_out=lambda pod: pod.state.displaced is not None,
            must_wait=must_wait,
            one_always_fits=not context.memory_is_claimed,
        )
    )
    ahead = [pod for pod in context.admitted if pod in on_turn and pod not in out]
    running_bytes = sum(pod.size_bytes for pod in context.admitted if pod not in out)
    return {pod: _explain(pod, limit, running_bytes, ahead, context) for pod, limit in out.items()}


def fit_cpu(context: Context, displaced: Collection[Pod]) -> Mapping[Pod, Explanation]:
    """The pods whose CPU requests do not fit. They lose whatever CPU weight they have kept."""
    trigger, size_millis = context.config.pool.cpu.requests, context.pool.size.cpu_millis
    running = [pod for pod in context.admitted if pod not in displaced]
    out = _walk(
        in_order(running),
        [_Limit(Reason.CPU_POOL, trigger, size_millis)],
        weigh=lambda pod: pod.need.cpu_millis,
        was_out=lambda pod: pod.state.reason is Reason.CPU_POOL,
    )
    requested = amount_text(Resource.CPU, sum(pod.need.cpu_millis for pod in running))
    detail = f"batch work requests {requested}, and {pool_text(Resource.CPU, size_millis, trigger)}"
    return {pod: Explanation(Reason.CPU_POOL, detail) for pod, _ in out if pod.need.cpu_millis}


def _walk(
    pods: Sequence[Pod],
    limits: Sequence[_Limit],
    *,
    weigh: Callable[[Pod], int],
    was_out: Callable[[Pod], bool],
    load: int = 0,
    must_wait: Callable[[Pod], bool] = lambda _: False,
    one_always_fits: bool = True,
) -> Iterator[tuple[Pod, _Limit | None]]:
    """Those that are left out, each with the limit that it would pass.

    Nobody is put out until the load passes an upper percent. From then on, and for those that are
    out already, the lower percent counts.
    """
    inside_load = load + sum(weigh(pod) for pod in pods if not was_out(pod))
    tripped = [inside_load > limit.at(limit.trigger.upper_percent) for limit in limits]

    def passes(limit: _Limit, is_tripped: bool, gang: Sequence[Pod], wanted: int) -> bool:
        is_strict = is_tripped or all(map(was_out, gang))
        percent = limit.trigger.target_percent if is_strict else limit.trigger.upper_percent
        return limit.applies_to(gang) and wanted > limit.at(percent)

    def is_spared(gang: Sequence[Pod]) -> bool:
        return any(limit.trigger.enabled and not limit.applies_to(gang) for limit in limits)

    for gang in sorted(gangs(pods).values(), key=lambda each: not is_spared(each)):
        wanted = load + sum(map(weigh, gang))
        passed = (
            lim for lim, t in zip(limits, tripped, strict=True) if passes(lim, t, gang, wanted)
        )
        limit = None if one_always_fits else next(passed, None)
        if limit or (all(map(must_wait, gang)) and not is_spared(gang)):
            yield from ((pod, limit) for pod in gang)
        else:
            # One that takes nothing yet must not keep a large one from running alone.
            one_always_fits &= wanted == load and not any(pod.size_bytes for pod in gang)
            load = wanted


def _staying_bytes(pod: Pod, context: Context) -> int:
    """What a pause would not free."""
    if pod.workload.kept_probes:
        return pod.size_bytes
    swap_bytes = min(pod.settings.swap_bytes or 0, context.pool.usable_swap_bytes)
    return min(pod.size_bytes, max(pod.usage.unswappable_bytes, pod.size_bytes - swap_bytes))


def _explain(
    pod: Pod, limit: _Limit | None, running_bytes: int, ahead: Sequence[Pod], context: Context
) -> Explanation:
    last = pod.state.displaced
    if ahead and not last:
        return Explanation(Reason.TURN_OVER, titles(ahead))
    if last and (not limit or last.reason is Reason.TURN_OVER):
        return last
    assert limit  # only a pod that was out has to wait
    needs = f"it needs {human_bytes(pod.size_bytes)} of memory"
    if running_bytes:
        needs += f" on top of running batch work's {human_bytes(running_bytes)}"
    if limit.reason is Reason.MEMORY_POOL:
        room = pool_text(Resource.MEMORY, limit.capacity, limit.trigger)
    else:
        percent = limit.trigger.target_percent
        room = (
            f"{human_bytes(max(0, limit.at(percent)))} is left below {percent}% of the node's RAM"
        )
    if reserved_bytes := context.pool.reserved_bytes:
        room += f", with {human_bytes(reserved_bytes)} reserved for priority work"
    return Explanation(limit.reason, f"{needs}, but {room}")
