"""How much of a disk restrained batch work gets while priority work uses that disk."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from k3sprio.model.plans import Action, DiskWatch
from k3sprio.model.quantities import MIB
from k3sprio.policy.context import Context, Pod, Verdicts

_SLOW_DISK_BYTES_PER_S = 50 * MIB  # until it has shown more
_IN_USE_REQUESTS_PER_S = 5
_BATCH_PERCENT = 10  # of the highest speed that the disk has shown
_LEAST_CAP_BYTES_PER_S = MIB


def watch_disks(context: Context) -> Mapping[str, DiskWatch]:
    watches = dict(context.last.disks)
    for disk, traffic in context.node.disks.items():
        last = watches.get(disk) or DiskWatch(_SLOW_DISK_BYTES_PER_S)
        requests = (c.usage.disks[disk].requests_per_s for c in _users(disk, context.claims))
        used_s = context.now_s if sum(requests) >= _IN_USE_REQUESTS_PER_S else last.priority_used_s
        watches[disk] = DiskWatch(max(last.peak_bytes_per_s, traffic.bytes_per_s), used_s)
    return watches


def decide_disk_caps(
    context: Context, watches: Mapping[str, DiskWatch], verdicts: Verdicts, leaving: Set[Pod]
) -> Mapping[Pod, Mapping[str, int]]:
    """Bytes a second, by disk. `leaving` is what is being swapped out."""
    if (
        not context.claims
        or context.starting  # the runtime syncs whole filesystems, and would wait for capped writes
        or context.node.swap.out_bytes_per_s  # before Linux 6.12, a cap holds up swapping too
        or context.config.batch.disk_bytes_per_second
    ):
        return {}
    pods = [
        pod
        for pod, verdict in verdicts.items()
        if verdict.action is not Action.NONE
        and not (pod in leaving or pod.workload.kept_probes or pod.workload.warming_up)
    ]
    caps: dict[Pod, dict[str, int]] = defaultdict(dict)
    for disk, watch in watches.items():
        if context.now_s - watch.priority_used_s <= context.config.priority.idle_delay_s:
            share = watch.peak_bytes_per_s * _BATCH_PERCENT // 100 // (len(_users(disk, pods)) or 1)
            for pod in pods:
                caps[pod][disk] = max(_LEAST_CAP_BYTES_PER_S, share // MIB * MIB)
    return dict(caps)


def _users(disk: str, pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if disk in pod.usage.disks]
