"""Getting the pods out of k3sprio's swap, for an uninstall."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress

from k3sprio.host.cgroup.tree import Cgroup, kubepods, number_after
from k3sprio.host.cgroup.writer import FREEZE, SWAP_MAX, CgroupFile, set_swap_limit, thaw, try_write
from k3sprio.host.memory.pods_limit import saved_limit
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, human_bytes
from k3sprio.model.workloads import Workload
from k3sprio.setup.install.record import Record
from k3sprio.setup.k3s.restart import wait_until
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import own_swap, storage

_WORTH_KILLING_BYTES = 8 * MIB
_EXIT_WAIT_S = 60


def empty(
    machine: Machine,
    record: Record,
    pods: Sequence[Workload],
    say: Callable[[str], None],
    *,
    force: bool,
) -> None:
    """Turns the swap off. With `force`, the pods that do not fit without it are killed.

    Left to itself, the kernel would kill swapoff and not them.
    """
    layout = record.installation.swap
    _keep_out_of_plain_swap(machine, record)
    if not record.swaps:
        return None
    say("bring what is in swap back into RAM")
    with ExitStack() as afterwards:
        while True:
            victim = _victim(machine) if force else None
            if not (victim and own_swap.why_it_must_stay(machine, layout, ())):
                try:
                    return own_swap.turn_off(machine, record.swaps)
                except K3sprioError:
                    if not (victim := _victim(machine) if force else None):
                        raise
            title, size = own_swap.title_of(victim, pods), human_bytes(_swapped_bytes(victim))
            say(f"kill {title}, which has {size} in swap and does not fit without it")
            # Until the swap is off, or the kubelet would start it again in the room that it left.
            afterwards.callback(thaw, victim.parent)
            try_write(CgroupFile(victim.parent, FREEZE), "1")
            _kill(machine, victim)


def restore_pods_limit(machine: Machine) -> None:
    if limit := saved_limit(machine.cgroups):
        for top in kubepods(machine.cgroups):
            _set_limit(machine, top, limit)


def _keep_out_of_plain_swap(machine: Machine, record: Record) -> None:
    """If no other swap is left, pods go back to having none, as they would without k3sprio."""
    theirs = own_swap.split_areas(machine, record.installation.swap)[1]
    barred = storage.barred_areas(machine, theirs)
    if barred and all(area in barred or area.is_zram for area in theirs):
        for pod in _pods(machine):
            if all(each.read(SWAP_MAX) != "0" for each in pod.children()):
                _set_limit(machine, pod, "0")


def _set_limit(machine: Machine, group: Cgroup, limit: str) -> None:
    set_swap_limit(group, limit)
    if group.unit and group.has(SWAP_MAX):
        with suppress(K3sprioError):  # it has just gone
            values = {"MemorySwapMax": limit.replace("max", "infinity")}
            machine.systemctl.set_properties(group.unit, values)


def _is_pod(group: Cgroup) -> bool:
    return bool(re.search(r"(^|-)pod", group.name))


def _pods(machine: Machine) -> list[Cgroup]:
    return [group for top in kubepods(machine.cgroups) for group in top.tree() if _is_pod(group)]


def _swapped_bytes(group: Cgroup) -> int:
    slots_bytes = group.read_int("memory.swap.current") or 0
    return slots_bytes - number_after("swapcached ", group.read("memory.stat"))


def _victim(machine: Machine) -> Cgroup | None:
    """A container that is over its limit, or else the one that has most in swap."""
    containers = [each for pod in _pods(machine) for each in pod.children() if each.populated()]
    return max(
        (each for each in containers if _swapped_bytes(each) >= _WORTH_KILLING_BYTES),
        key=lambda each: (own_swap.is_over_its_limit(each), _swapped_bytes(each)),
        default=None,
    )


def _kill(machine: Machine, container: Cgroup) -> None:
    def survivors() -> str:
        machine.kill(container.pids())
        return container.name if container.populated() else ""

    if name := wait_until(machine, survivors, _EXIT_WAIT_S):
        raise K3sprioError(f"The processes in {name} do not end.")
