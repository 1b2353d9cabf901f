"""How much of a disk restrained batch work gets while priority work uses that disk."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Set

from k3sprio.model.plans import Action, DiskWatch
from k3sprio.model.quantities import MIB
from k3sprio.policy.backoff import SLOW_SWAP_BYTES_PER_S
from k3sprio.policy.values import Case, Restraints, Scene

_IN_USE_REQUESTS_PER_S = 5
_BATCH_PERCENT = 10  # of the highest speed that the disk has shown
_LEAST_CAP_BYTES_PER_S = MIB


def watch_disks(scene: Scene, before: Mapping[str, DiskWatch]) -> Mapping[str, DiskWatch]:
    watches = dict(before)
    for disk, traffic in scene.node.disks.items():
        last = before.get(disk) or DiskWatch(SLOW_SWAP_BYTES_PER_S)
        requests = (c.usage.disks[disk].requests_per_s for c in _users(disk, scene.claims))
        used_s = scene.now_s if sum(requests) >= _IN_USE_REQUESTS_PER_S else last.priority_used_s
        watches[disk] = DiskWatch(max(last.peak_bytes_per_s, traffic.bytes_per_s), used_s)
    return watches


def decide_disk_caps(
    scene: Scene, watches: Mapping[str, DiskWatch], restraints: Restraints, leaving: Set[Case]
) -> Mapping[Case, Mapping[str, int]]:
    """Bytes a second, by disk. `leaving` is what is being swapped out."""
    if (
        not scene.claims
        or scene.starting  # the runtime syncs whole filesystems, and would wait for batch's writes
        or scene.node.swap.out_bytes_per_s  # before Linux 6.12, a cap holds up swapping too
        or scene.config.batch.disk_bytes_per_second
    ):
        return {}
    cases = [
        case
        for case, restraint in restraints.items()
        if restraint.action is not Action.NONE
        and not (case in leaving or case.workload.kept_probes or case.workload.warming_up)
    ]
    caps: dict[Case, dict[str, int]] = defaultdict(dict)
    for disk, watch in watches.items():
        if scene.now_s - watch.priority_used_s <= scene.config.priority.idle_delay_s:
            share = (
                watch.peak_bytes_per_s * _BATCH_PERCENT // 100 // (len(_users(disk, cases)) or 1)
            )
            for case in cases:
                caps[case][disk] = max(_LEAST_CAP_BYTES_PER_S, share // MIB * MIB)
    return dict(caps)


def _users(disk: str, cases: Iterable[Case]) -> list[Case]:
    return [case for case in cases if disk in case.usage.disks]
