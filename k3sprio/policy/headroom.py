"""How much more memory priority work can take before the kernel has to kill for it.

The kernel would kill batch work first, even if all of it is in swap and that frees nothing. So
priority work gets a `memory.high` just short of that point, past which the kernel slows its growth.
"""

from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Phase, Role
from k3sprio.policy.values import Case, Scene

# The kernel slows a cgroup by how far it is over, as a share. This leaves it that much to be over.
_RESERVE_PERCENT = 5
_KUBELET_BYTES = 128 * MIB  # its code counts as available, and without it the node is NotReady
_STEP_BYTES = 16 * MIB  # less is noise
_LEAST_LIMIT_BYTES = 64 * MIB


def limit_growth(scene: Scene) -> dict[Case, int]:
    if not any(case.footprint_bytes for case in scene.admitted):
        return {}  # nobody to save
    headroom_bytes, in_the_way, limits = _headroom_bytes(scene), stuck_bytes(scene), {}
    for case in scene.cases:
        if case.treatment.role is Role.PRIORITY and case.workload.phase is not Phase.FINISHED:
            limit_bytes = (case.usage.memory_bytes + headroom_bytes) // _STEP_BYTES * _STEP_BYTES
            request_bytes = 0 if in_the_way else case.workload.requests.memory_bytes
            limits[case] = max(limit_bytes, request_bytes, _LEAST_LIMIT_BYTES)
    return limits


def is_used_up(scene: Scene) -> bool:
    """Whether priority work is at its limit, with batch work's memory in the way."""
    return bool(scene.claims and stuck_bytes(scene)) and _headroom_bytes(scene) < 2 * _STEP_BYTES


def stuck_bytes(scene: Scene) -> int:
    """Batch work's memory that cannot leave RAM."""
    resident_bytes = sum(c.usage.memory_bytes - c.usage.zswap_bytes for c in scene.admitted)
    return (resident_bytes - movable_bytes(scene)) // _STEP_BYTES * _STEP_BYTES


def movable_bytes(scene: Scene) -> int:
    allowed_bytes = sum(
        min(c.usage.swappable_bytes, max(0, c.swap_left_bytes)) for c in scene.admitted
    )
    return min(allowed_bytes, max(0, scene.pool.usable_swap_bytes - scene.node.swap.used_bytes))


def _headroom_bytes(scene: Scene) -> int:
    reserve_bytes = scene.node.capacity.memory_bytes * _RESERVE_PERCENT // 100
    reserve_bytes += min(stuck_bytes(scene), _KUBELET_BYTES)
    return scene.node.available_bytes + movable_bytes(scene) - reserve_bytes
