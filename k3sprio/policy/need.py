"""Whether a priority workload claims the node, and how much it will need.

There is one forecast: its recent peak, a margin, and more while it grows past that peak. A pod
that starts takes its peak from its owner's earlier pods, or else from its request.
"""

from collections import Counter
from collections.abc import Mapping, Sequence

from k3sprio.config.settings import PriorityConfig
from k3sprio.model import names
from k3sprio.model.plans import Explanation, PriorityState
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import ActiveWhen, Phase, Resources, Workload
from k3sprio.policy.context import Pod

CLAIMING = (Reason.STARTING, Reason.ACTIVE)
IDLE_S = 2  # well inside the 5 s for which SQLite's clients wait for a lock

_MARGIN_PERCENT = 10
_LEAD_S = 8  # of growth to have room for, since swapping out is slower than allocating
_NOISE_BYTES = 8 * MIB
_STILL_BYTES_PER_S = MIB
_PEAK_S = 600  # bursts that come this often move no memory
_NEAR_PEAK_PERCENT = 90
_LOADING_S = 10  # for how long after its start a request stands in for a peak
MOST_OWNERS = 256


def follow_priority(
    pod: Pod, peaks: Mapping[str, int], now_s: float, config: PriorityConfig
) -> None:
    """Fills in the reason, the activity and the need of a pod that has just been read."""
    workload, usage, activity = pod.workload, pod.usage, pod.activity
    if (
        usage.cpu_millis >= config.busy_cpu_millis
        or usage.growth_bytes_per_s >= _STILL_BYTES_PER_S
        or workload.phase is Phase.WAITING
        or any(container.awaited for container in workload.containers)
    ):
        activity = activity._replace(busy_s=now_s)
    if workload.phase is Phase.UNSCHEDULABLE or workload.gated_by_others or workload.gated:
        activity = activity._replace(starting_s=None)
    elif activity.starting_s is None:
        activity = activity._replace(starting_s=now_s)
    reason = _claim(pod, activity, now_s, config)
    if reason is Reason.STARTING:
        activity = _expecting(workload, activity, peaks, now_s)
    is_growing = usage.memory_bytes > activity.peak_bytes + _NOISE_BYTES

    pod.why, pod.activity = Explanation(reason), _with_peak(activity, usage.memory_bytes, now_s)
    is_still = now_s - max(activity.busy_s, activity.seen_s) >= IDLE_S
    pod.idle = is_still and workload.working and usage.memory_bytes > 0
    pod.need = Resources(min(usage.cpu_millis, workload.ledger.cpu_millis), usage.memory_bytes)
    if reason in CLAIMING:
        lead_bytes = max(0, usage.growth_bytes_per_s) * _LEAD_S if is_growing else 0
        forecast = forecast_bytes(pod.activity.peak_bytes, _stated_bytes(workload), lead_bytes)
        cpu_millis = workload.ledger.cpu_millis if pod.is_starting else pod.need.cpu_millis
        pod.need = Resources(cpu_millis, forecast)
        if not pod.settings.lend:
            pod.need = pod.need.at_least(workload.ledger)


def forecast_bytes(peak_bytes: int, stated_bytes: int, lead_bytes: int = 0) -> int:
    """A pod is believed to stay within its request until it has passed it."""
    size_bytes = peak_bytes * (100 + _MARGIN_PERCENT) // 100 + lead_bytes
    return min(size_bytes, stated_bytes) if peak_bytes <= stated_bytes else size_bytes


def limit_loans(claims: Sequence[Pod], usable_swap_bytes: int) -> None:
    """A loan that swap cannot hold could not be taken back."""
    for pod in claims:
        unbacked_bytes = max(0, pod.unused.memory_bytes - usable_swap_bytes)
        pod.need += Resources(0, unbacked_bytes)
        usable_swap_bytes -= pod.unused.memory_bytes


def owner_key(pod: Workload) -> str:
    """What its runs have in common. With a new request, the old runs say nothing."""
    lasting = [owner for owner in pod.owners if owner.kind in ("CronJob", "Deployment")]
    name = next((owner.name for owner in (*lasting, *pod.owners)), pod.name)
    return f"{names.title_of(pod.namespace, name)} {_stated_bytes(pod)}"


def remember_peaks(claims: Sequence[Pod], before: Mapping[str, int]) -> dict[str, int]:
    """The most memory that each owner's pods have used together. The latest owners come last."""
    used: Counter[str] = Counter()
    for pod in claims:
        if pod.why.reason is Reason.ACTIVE:
            workload, used_bytes = pod.workload, pod.usage.memory_bytes
            used[owner_key(workload)] += used_bytes
            if _stated_bytes(workload):
                key = _namespace_key(workload)
                used[key] = max(used[key], used_bytes)
    earlier = [(key, size) for key, size in before.items() if key not in used]
    latest = [(key, max(size, before.get(key, 0))) for key, size in used.items()]
    return dict([*earlier, *latest][-MOST_OWNERS:])


def _claim(pod: Pod, activity: PriorityState, now_s: float, config: PriorityConfig) -> Reason:
    workload = pod.workload
    if workload.phase is Phase.FINISHED or (workload.deleting and not workload.working):
        return Reason.FINISHED
    if activity.starting_s is None:
        return Reason.UNSCHEDULABLE
    # Only a first start counts, or a crash loop would keep batch work paused for ever.
    first_start = not any(container.restarts for container in workload.containers)
    in_time = now_s - activity.starting_s < config.start_timeout_s
    if first_start and in_time and (workload.phase is Phase.WAITING or workload.warming_up):
        return Reason.STARTING
    if not workload.working:
        return Reason.EXITED if workload.has_exited else Reason.CANNOT_START
    rests = now_s - activity.busy_s > config.idle_delay_s
    return Reason.IDLE if rests and pod.settings.active_when is ActiveWhen.BUSY else Reason.ACTIVE


def _expecting(
    pod: Workload, activity: PriorityState, peaks: Mapping[str, int], now_s: float
) -> PriorityState:
    stated_bytes = _stated_bytes(pod)
    if earlier_bytes := peaks.get(owner_key(pod)) or peaks.get(_namespace_key(pod)):
        expected_bytes, for_s = min(earlier_bytes, stated_bytes or earlier_bytes), _PEAK_S
    else:
        expected_bytes, for_s = stated_bytes, _LOADING_S
    peak_bytes = max(activity.peak_bytes, expected_bytes)
    return activity._replace(peak_bytes=peak_bytes, peak_until_s=now_s + for_s)


def _with_peak(activity: PriorityState, used_bytes: int, now_s: float) -> PriorityState:
    if now_s >= activity.peak_until_s:
        return activity._replace(peak_bytes=used_bytes, peak_until_s=now_s + _PEAK_S)
    if used_bytes * 100 < activity.peak_bytes * _NEAR_PEAK_PERCENT:
        return activity
    peak_bytes = max(used_bytes, activity.peak_bytes)
    return activity._replace(peak_bytes=peak_bytes, peak_until_s=now_s + _PEAK_S)


def _namespace_key(pod: Workload) -> str:
    """What Jobs that are submitted by hand have in common, each with a name of its own."""
    return f"{names.title_of(pod.namespace, '*')} {_stated_bytes(pod)}"


def _stated_bytes(pod: Workload) -> int:
    return pod.ledger.memory_bytes or pod.limits.memory_bytes
