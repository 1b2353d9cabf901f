"""The swap that k3sprio provides, on a real node. The boot script does the work."""

from collections.abc import Sequence
from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, kubepods, number_after
from k3sprio.host.disks import has_flash_card
from k3sprio.host.procfs import SwapArea
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, human_bytes
from k3sprio.model.workloads import Workload
from k3sprio.setup.install.payload import SWAP_UNIT, shipped, swap_environment
from k3sprio.setup.install.record import NO_LAYOUT, SwapChoice, SwapLayout
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage
from k3sprio.setup.swap.sizing import ASSUMED_MEMORY_BYTES, SwapFacts
from k3sprio.setup.system.distribution import package_command

_MAPPING = "/dev/mapper/k3sprio-swap"
_ZRAM_NUMBER = "/run/k3sprio-swap/zram"
_SLOW_DISK_S = 4 * 3600
_HEADROOM_PERCENT = 5  # of RAM


def split_areas(machine: Machine, layout: SwapLayout) -> tuple[list[SwapArea], list[SwapArea]]:
    """The areas that are on: ours, and the user's."""
    paths = {machine.resolve(_MAPPING), Path(f"/dev/zram{machine.peek(_ZRAM_NUMBER)}")}
    paths |= {machine.resolve(layout.file)} if layout.file else set()
    areas = storage.swap_areas(machine)
    return [a for a in areas if a.path in paths], [a for a in areas if a.path not in paths]


def is_on(machine: Machine, layout: SwapLayout) -> bool:
    return len(split_areas(machine, layout)[0]) == bool(layout.file) + bool(layout.zram_mib)


def gather_facts(machine: Machine, choice: SwapChoice, present: SwapLayout) -> SwapFacts:
    """As they would be with the present layout gone."""
    mount = storage.mount_of(machine, choice.folder)
    disk_bytes, free_bytes = machine.disk_space(choice.folder)
    old = present.file
    if old and machine.exists(old) and storage.mount_of(machine, old) == mount:
        free_bytes += present.file_mib * MIB
    return SwapFacts(
        memory_bytes=storage.memory_bytes(machine) or ASSUMED_MEMORY_BYTES,
        areas=split_areas(machine, present)[1],
        filesystem=mount.filesystem if mount else None,
        disk_bytes=disk_bytes,
        free_bytes=free_bytes,
        on_sd_card=storage.is_on_sd_card(machine, choice.folder),
        has_zram=not machine.live or _has_zram(machine),
        has_zswap=not machine.live or machine.exists("/sys/module/zswap/parameters/enabled"),
        is_image=not machine.live,
        has_flash_card=machine.live
        and has_flash_card(str(machine.locate("/sys/block")), [str(mount.point)] if mount else ()),
    )


def _has_zram(machine: Machine) -> bool:
    return machine.exists("/sys/class/zram-control") or machine.succeeds("modprobe", "-n", "zram")


def require_tools(machine: Machine, layout: SwapLayout) -> None:
    packages = {"mkswap": "util-linux"} if layout != NO_LAYOUT else {}
    if layout.encrypted:
        packages["cryptsetup"] = "cryptsetup-bin"
    mount = layout.file and storage.mount_of(machine, layout.file)
    if mount and mount.filesystem == "btrfs":
        packages["btrfs"] = "btrfs-progs"
    for tool, package in packages.items():
        if not machine.succeeds(tool, "--version"):
            command = package_command(machine, package)
            raise K3sprioError(f"This swap needs {tool}. Install it: {command}")


def why_it_must_stay(machine: Machine, layout: SwapLayout, pods: Sequence[Workload] = ()) -> str:
    """Why turning this swap off would kill work. Empty if it would not."""
    ours, theirs = split_areas(machine, layout)
    queued_bytes = sum(pod.ledger.memory_bytes for pod in pods if pod.gated)
    # Copies need no room, but those in the user's own swap say nothing of ours.
    cached_bytes = storage.memory_bytes(machine, "SwapCached") or 0
    copies_bytes = max(0, cached_bytes - sum(area.used_bytes for area in theirs))
    swapped_bytes = max(0, sum(area.used_bytes for area in ours) - copies_bytes)
    spare_bytes = sum((a.size_bytes or 0) - a.used_bytes for a in theirs if not a.is_zram)
    headroom_bytes = (storage.memory_bytes(machine) or 0) * _HEADROOM_PERCENT // 100
    available_bytes = (storage.memory_bytes(machine, "MemAvailable") or 0) - headroom_bytes
    room_bytes = max(0, available_bytes) + spare_bytes
    if swapped_bytes + queued_bytes > room_bytes:
        needs = ((swapped_bytes, "in swap"), (queued_bytes, "of queued pods"))
        listed = " and ".join(f"{human_bytes(size)} {what}" for size, what in needs if size)
        return f"{listed} will not fit in the {human_bytes(room_bytes)} of free RAM and other swap."
    if swapped_bytes > spare_bytes and (group := _over_its_limit(machine)):
        titles = (pod.title for pod in pods if pod.uid in group.path.replace("_", "-"))
        title = next(titles, "A pod")
        return f"{title} is over its memory limit, and would be OOM-killed without swap."
    return ""


def _over_its_limit(machine: Machine) -> Cgroup | None:
    for top in kubepods(machine.cgroups):
        for group in top.tree():
            limit_bytes, swap_bytes = map(group.read_int, ("memory.max", "memory.swap.current"))
            if limit_bytes and swap_bytes and _unbacked_bytes(group) + swap_bytes > limit_bytes:
                return group
    return None


def _unbacked_bytes(group: Cgroup) -> int:
    """Its anonymous memory that has no slot in swap. `anon` counts only what is mapped."""
    stat = group.read("memory.stat")
    mapped, active, inactive, cached = (
        number_after(f"{key} ", stat)
        for key in ("anon", "active_anon", "inactive_anon", "swapcached")
    )
    return max(mapped, active + inactive) - cached


def turn_on(machine: Machine, layout: SwapLayout) -> None:
    _run_script(machine, "create", layout)
    machine.systemctl.restart(SWAP_UNIT, timeout_s=660)


def remove(machine: Machine, layout: SwapLayout) -> None:
    _run_script(machine, "remove", layout)
    machine.systemctl.try_stop(SWAP_UNIT)
    machine.systemctl.try_reset_failed(SWAP_UNIT)


def _run_script(machine: Machine, verb: str, layout: SwapLayout) -> None:
    script, environment = str(shipped("swap")), swap_environment(layout)
    machine.run("sh", script, verb, environment=environment, timeout_s=_SLOW_DISK_S, progress=True)
