"""Whether a pause is worth it while priority work starts."""

from dataclasses import replace

from k3sprio.model.plans import Starts
from k3sprio.policy.values import Scene

_QUIET_PER_START, _LONGEST_QUIET_S = 9, 30  # so pauses for short starts take a tenth of the time
_FREQUENT_FROM = 3  # starts in a row, each before the quiet after the last was over
_START_MILLIS, _START_PERCENT = 2000, 90  # what the kubelet and the runtime can use for a start
_DISK_WAIT_PERCENT = 5


def watch_starts(
    last: Starts, since_s: float | None, now_s: float, timeout_s: float, *, starting: bool
) -> Starts:
    """`since_s` is when the starts that overlap began, as of the last plan."""
    if since_s is not None and not starting:
        quiet_s = min(_QUIET_PER_START * (now_s - since_s), _LONGEST_QUIET_S)
        return replace(last, quiet_until_s=now_s + quiet_s)
    if since_s is not None:  # one start cannot outlast its timeout, so there have been several
        return replace(last, count=_FREQUENT_FROM) if now_s - since_s > timeout_s else last
    count = last.count if now_s < last.quiet_until_s else 0
    return replace(last, count=min(count + starting, _FREQUENT_FROM))


def are_frequent(starts: Starts) -> bool:
    return starts.count >= _FREQUENT_FROM


def batch_slows_a_start(scene: Scene) -> bool:
    node = scene.node
    start_millis = min(_START_MILLIS, node.capacity.cpu_millis * _START_PERCENT // 100)
    batch_millis = sum(case.usage.cpu_millis for case in scene.admitted)
    pods_millis = sum(case.usage.cpu_millis for case in scene.cases if not case.is_starting)
    short_of_cpu = batch_millis > 0 and node.capacity.cpu_millis - pods_millis < start_millis
    busy_disk = node.pressure.io_percent >= _DISK_WAIT_PERCENT if node.pressure else node.disks
    # What a pod uses says nothing once it is paused, or before it is measured.
    unknown = any(
        case.track.paused_for_start or (case.workload.working and not case.footprint_bytes)
        for case in scene.admitted
    )
    return bool(short_of_cpu or busy_disk or unknown)
