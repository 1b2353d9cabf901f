"""How much memory new priority work is about to take, judged by its request and earlier runs."""

from collections import Counter
from collections.abc import Mapping, Sequence

from k3sprio.model import names
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Workload
from k3sprio.policy.values import Case

_PEAK_PERCENT = 110  # of the most that earlier runs have used
_LOADING_S = 5  # after its start. From then on, its growth says what it wants.
_MOST_OWNERS = 256


def owner_key(pod: Workload) -> str:
    """What its runs have in common. With a new request, the old runs say nothing."""
    name = pod.owners[-1].name if pod.owners else pod.name
    return f"{names.title_of(pod.namespace, name)} {_stated_bytes(pod)}"


def _kin_key(pod: Workload) -> str:
    """What Jobs that are submitted by hand have in common, each with a name of its own."""
    return f"{names.title_of(pod.namespace, '*')} {_stated_bytes(pod)}"


def _stated_bytes(pod: Workload) -> int:
    return pod.ledger.memory_bytes or pod.limits.memory_bytes


def peak_bytes(pod: Workload, peaks: Mapping[str, int]) -> int:
    """A little more than its earlier runs have used; 0 if none is known."""
    return _above_peak_bytes(owner_key(pod), peaks)


def _above_peak_bytes(key: str, peaks: Mapping[str, int]) -> int:
    return peaks.get(key, 0) * _PEAK_PERCENT // 100


def expect(case: Case, peaks: Mapping[str, int], now_s: float) -> None:
    """Notes on the track of priority work what it is expected to fill, while it starts."""
    track, pod = case.track, case.workload
    if case.is_starting:
        if not track.expected_bytes:
            kin_bytes = _above_peak_bytes(_kin_key(pod), peaks)
            track.earlier_peak_bytes = peak_bytes(pod, peaks) or kin_bytes
            known = filter(None, (_stated_bytes(pod), track.earlier_peak_bytes))
            track.expected_bytes = min(known, default=0)
        track.expected_until_s = now_s + _LOADING_S
    elif now_s >= track.expected_until_s:
        track.expected_bytes = 0


def track_peaks(claims: Sequence[Case], before: Mapping[str, int]) -> Mapping[str, int]:
    """The most memory that each owner's pods have used together. The latest owners come last."""
    used: Counter[str] = Counter()
    for case in claims:
        if case.why.reason is Reason.ACTIVE:
            pod, used_bytes = case.workload, case.usage.memory_bytes
            used[owner_key(pod)] += used_bytes
            if _stated_bytes(pod):
                used[_kin_key(pod)] = max(used[_kin_key(pod)], used_bytes)
    earlier = [(key, size) for key, size in before.items() if key not in used]
    latest = [(key, max(size, before.get(key, 0))) for key, size in used.items()]
    return dict([*earlier, *latest][-_MOST_OWNERS:])
