"""Where a promise cannot be kept for a workload, said before it matters."""

from collections.abc import Iterator, Mapping

from k3sprio.model.plans import Why
from k3sprio.model.quantities import human_bytes, human_duration
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Kind, Phase, Role
from k3sprio.policy.admission import held_requests
from k3sprio.policy.pool import amount_text
from k3sprio.policy.scene import Case, Scene


def exclusive_wants(scene: Scene) -> dict[str, str]:
    """Each device and host port that priority work asks for, with who asks."""
    return {
        name: case.workload.title
        for case in scene.cases
        if case.treatment.role is Role.PRIORITY and case.workload.phase is not Phase.FINISHED
        for name in case.workload.exclusive
    }


def risks(case: Case, scene: Scene, wants: Mapping[str, str]) -> Iterator[Why]:
    workload, treatment = case.workload, case.treatment
    if workload.phase is Phase.FINISHED:
        return
    if treatment.ignored:
        yield Why(Reason.BAD_SETTING, "; ".join(treatment.ignored))
    if treatment.role is not Role.BATCH or workload.kind is Kind.PROCESS:
        return

    if kept := list(_kept(case, scene)):
        yield Why(Reason.REQUESTS_KEPT, "; ".join(kept))
    room_bytes = min(scene.pool.usable_swap_bytes, treatment.swap_bytes or 0)
    if not room_bytes:
        cause = "its swap is off" if not treatment.swap_bytes else "the node has no usable swap"
        yield Why(Reason.NO_SWAP, cause)
    elif max(case.footprint_bytes, workload.given_up.memory_bytes) > room_bytes:
        yield Why(Reason.NO_SWAP, f"it has room for {human_bytes(room_bytes)}")
    if workload.deadline_s:
        yield Why(
            Reason.DEADLINE, f"activeDeadlineSeconds is {human_duration(workload.deadline_s)}"
        )
    if shared := sorted(wants.keys() & workload.exclusive):
        yield Why(Reason.SHARED_DEVICE, f"{wants[shared[0]]} also wants {shared[0]}")
    if any(probe.failure_threshold == 1 for probe in workload.probes):
        yield Why(Reason.FRAGILE_PROBE, "raise its failureThreshold")


def _kept(case: Case, scene: Scene) -> Iterator[str]:
    workload = case.workload
    for resource in held_requests(workload):
        if scene.node.peers:
            cause = "the cluster has several nodes"
        else:
            cause = workload.kept.get(resource, "it has not been resized")
        yield f"{amount_text(resource, workload.requests[resource])}, since {cause}"
