"""The swap that k3sprio provides, on a real node. The boot script does the work."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, kubepods, number_after
from k3sprio.host.disks import has_flash_card
from k3sprio.host.features import cgroup_without_writeback
from k3sprio.host.procfs import SwapArea
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB, human_bytes
from k3sprio.model.workloads import Workload
from k3sprio.setup.install.payload import SWAP_UNIT, shipped, swap_environment
from k3sprio.setup.install.record import NO_LAYOUT, SwapChoice, SwapLayout
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage
from k3sprio.setup.swap.sizing import ASSUMED_MEMORY_BYTES, SwapFacts, choose_layout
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


def plan_layout(
    machine: Machine, choice: SwapChoice, present: SwapLayout, image_gc_percent: int | None
) -> tuple[SwapLayout, list[str]]:
    """The swap to have in place of the present layout, and what the user should know about it."""
    if not machine.nearest(choice.folder).is_dir():
        raise K3sprioError(f"--swap-dir: {choice.folder} is a file, or under one. Name a folder.")
    facts = _gather_facts(machine, choice, present, image_gc_percent)
    layout, notes = choose_layout(choice, facts)
    if machine.live and layout.file and (refusal := _try_file(machine, layout)):
        obstacle = f"A small swap file was tried in {choice.folder}, and failed ({refusal})"
        layout, notes = choose_layout(choice, replace(facts, obstacle=obstacle))
    theirs = split_areas(machine, present)[1]
    if layout == NO_LAYOUT and not theirs:
        notes.append("With no swap, batch pods keep their memory requests and can be preempted.")
    for area in theirs if choice.encrypt else ():
        if not (area.is_zram or storage.rests_on(machine, area.path, storage.ENCRYPTED)):
            notes.append(
                f"{area.path} is swap too, and stays unencrypted. Turn it off if that matters."
            )
    return layout, notes


def _gather_facts(
    machine: Machine, choice: SwapChoice, present: SwapLayout, image_gc_percent: int | None
) -> SwapFacts:
    disk_bytes, free_bytes = machine.disk_space(choice.folder)
    old = present.file
    if old and machine.exists(old) and storage.on_one_filesystem(machine, old, choice.folder):
        free_bytes += present.file_mib * MIB
    theirs, is_image = split_areas(machine, present)[1], not machine.live
    folder, disks = str(machine.nearest(choice.folder)), str(machine.locate("/sys/block"))
    has_zswap = is_image or machine.exists("/sys/module/zswap/parameters/enabled")
    has_zram = is_image or machine.exists("/sys/class/zram-control")
    return SwapFacts(
        memory_bytes=storage.memory_bytes(machine) or ASSUMED_MEMORY_BYTES,
        areas=[area for area in theirs if not storage.swap_hazard(machine, area.path)],
        obstacle=storage.why_no_swap_file(machine, choice.folder),
        disk_bytes=disk_bytes,
        free_bytes=free_bytes,
        image_gc_percent=image_gc_percent,
        on_sd_card=storage.is_on_sd_card(machine, choice.folder),
        has_flash_card=machine.live and has_flash_card(disks, [folder]),
        has_zram=has_zram or machine.succeeds("modprobe", "-n", "zram"),
        # Turning it on would cut the pods off from the file.
        has_zswap=has_zswap and not cgroup_without_writeback(machine.cgroups),
        is_image=is_image,
        is_container=bool(machine.container),
    )


def _try_file(machine: Machine, layout: SwapLayout) -> str:
    """Why the kernel takes no swap file there. Empty if it does. Nothing is left behind."""
    assert layout.file
    tools = {"mkswap": "util-linux"} | ({"cryptsetup": "cryptsetup"} if layout.encrypted else {})
    if storage.mount_of(machine, layout.file).filesystem == "btrfs":
        tools["btrfs"] = "btrfs-progs"
    for tool, package in tools.items():
        if not machine.succeeds(tool, "--version"):
            command = package_command(machine, package)
            raise K3sprioError(f"This swap needs {tool}. Install it: {command}")
    try:
        machine.run("sh", str(shipped("swap")), "try", environment=swap_environment(layout))
    except K3sprioError as error:
        return str(error).rpartition(": ")[2]
    return ""


def why_it_must_stay(machine: Machine, layout: SwapLayout, pods: Sequence[Workload]) -> str:
    """Why turning this swap off would kill work. Empty if it would not."""
    ours, theirs = split_areas(machine, layout)
    queued_bytes = sum(pod.ledger.memory_bytes for pod in pods if pod.gated)
    # Copies need no room, but those in the user's own swap say nothing of ours.
    cached_bytes = storage.memory_bytes(machine, "SwapCached") or 0
    copies_bytes = max(0, cached_bytes - sum(area.used_bytes for area in theirs))
    swapped_bytes = max(0, sum(area.used_bytes for area in ours) - copies_bytes)
    spare_bytes = sum((a.size_bytes or 0) - a.used_bytes for a in theirs if not a.is_zram)
    headroom_bytes = (storage.memory_bytes(machine) or 0) * _HEADROOM_PERCENT // 100
    available_bytes = machine.procfs.available_bytes() - headroom_bytes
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
