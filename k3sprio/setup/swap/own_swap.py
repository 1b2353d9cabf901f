"""The swap that k3sprio provides, on a real node. The boot script does the work."""

import fcntl
import os
import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from k3sprio.host.cgroup.tree import Cgroup, kubepods, number_after
from k3sprio.host.disks import has_flash_card
from k3sprio.host.features import cgroup_without_writeback
from k3sprio.host.procfs import SwapArea
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import KIB, MIB, human_bytes
from k3sprio.model.workloads import Workload
from k3sprio.setup.install.payload import SWAP_SCRIPT, SWAP_UNIT, shipped, swap_environment
from k3sprio.setup.install.record import NO_LAYOUT, SwapChoice, SwapLayout
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage
from k3sprio.setup.swap.disk_room import DiskThresholds
from k3sprio.setup.swap.sizing import ASSUMED_MEMORY_BYTES, SwapFacts, choose_layout, spare_bytes
from k3sprio.setup.system.distribution import package_command

_MAPPING, _SPARE = "/dev/mapper/k3sprio-swap", "/dev/mapper/k3sprio-spare"
_PARTS = ("", ".2", ".3", ".4")  # what the boot script adds to the name of each
_ZRAM_NUMBER = "/run/k3sprio-swap/zram"
_SLOW_DISK_S = 4 * 3600
_HEADROOM_PERCENT = 5  # of RAM
_SPARE_USABLE_PERCENT = 75
_SWAPOFF_TRIES = 3  # a passing shortage gets it killed, and the next goes on from there
_NOT_ENCRYPTED = "k3sprio's swap could not be encrypted"
_GET_FLAGS, _SET_FLAGS, _IMMUTABLE = 0x80086601, 0x40086602, 0x10  # from linux/fs.h
_SIGNATURE, _LARGEST_PAGE_BYTES = b"SWAPSPACE2", 64 * KIB


def split_areas(machine: Machine, layout: SwapLayout) -> tuple[list[SwapArea], list[SwapArea]]:
    """The areas that are on: ours, and the user's."""
    paths = {machine.resolve(f"{n}{part}") for n in (_MAPPING, layout.file) for part in _PARTS if n}
    paths |= {machine.resolve(_SPARE), _zram(machine)}
    areas = storage.swap_areas(machine)
    return [a for a in areas if a.path in paths], [a for a in areas if a.path not in paths]


def _zram(machine: Machine) -> Path:
    return Path(f"/dev/zram{machine.peek(_ZRAM_NUMBER)}")


def is_on(machine: Machine, layout: SwapLayout) -> bool:
    """Of a file only the first part counts, since the others give way to a full disk."""
    wanted = {_zram(machine)} if layout.zram_mib else set()
    if layout.file:
        wanted.add(machine.resolve(_MAPPING if layout.encrypted else layout.file))
    return wanted <= {area.path for area in storage.swap_areas(machine)}


def files_bytes(machine: Machine, layout: SwapLayout) -> int:
    """What its files take of the disk now."""
    return sum(file.stat().st_size for file in _files(machine, layout))


def _files(machine: Machine, layout: SwapLayout) -> list[Path]:
    files = (machine.locate(f"{layout.file}{part}") for part in _PARTS if layout.file)
    return [file for file in files if file.is_file()]


def falls_short(machine: Machine, choice: SwapChoice, layout: SwapLayout) -> bool:
    """Whether it relies on plain swap that nobody chose, as earlier releases' did."""
    if choice.allow_plain or layout.encrypted:
        return False
    if layout.file:
        return not storage.is_on_encrypted_disk(machine, layout.file)
    return bool(storage.plain_areas(machine, split_areas(machine, layout)[1]))


def plan_layout(
    machine: Machine, choice: SwapChoice, present: SwapLayout, thresholds: DiskThresholds
) -> tuple[SwapLayout, list[str]]:
    """The swap to have in place of the present layout, and what the user should know about it."""
    if not machine.nearest(choice.folder).is_dir():
        raise K3sprioError(f"--swap-dir: {choice.folder} is a file, or under one. Name a folder.")
    facts = _gather_facts(machine, choice, present, thresholds)
    layout, notes = choose_layout(choice, facts)
    if machine.live and layout.file and (refusal := _try_file(machine, layout)):
        obstacle = f"A small swap file was tried in {choice.folder}, and failed ({refusal})"
        layout, notes = choose_layout(choice, replace(facts, obstacle=obstacle))
    if facts.barred and not layout.file:
        notes.append(
            f"The swap at {facts.barred[0].path} is not known to be encrypted, so pods are kept "
            "out of it. To let them use it, add --no-encrypt-swap."
        )
    if layout == NO_LAYOUT and len(facts.barred) == len(split_areas(machine, present)[1]):
        notes.append("With no swap, batch pods keep their memory requests and can be preempted.")
    return layout, notes


def _gather_facts(
    machine: Machine, choice: SwapChoice, present: SwapLayout, thresholds: DiskThresholds
) -> SwapFacts:
    disk_bytes, free_bytes = machine.disk_space(choice.folder)
    theirs, is_image = split_areas(machine, present)[1], not machine.live
    barred = [] if choice.allow_plain else storage.plain_areas(machine, theirs)
    folder, disks = str(machine.resolve(choice.folder)), str(machine.locate("/sys/block"))
    has_zswap = is_image or machine.exists("/sys/module/zswap/parameters/enabled")
    has_zram = is_image or machine.exists("/sys/class/zram-control")
    is_encrypted = storage.is_on_encrypted_disk(machine, choice.folder)
    obstacle = storage.why_no_swap_file(machine, choice.folder)
    is_on_btrfs = storage.mount_of(machine, choice.folder).filesystem == "btrfs"
    if is_on_btrfs and not (obstacle or is_encrypted or choice.allow_plain):
        obstacle = (
            f"{choice.folder} is on btrfs, which takes a swap file only with --no-encrypt-swap"
        )
    return SwapFacts(
        memory_bytes=storage.memory_bytes(machine) or ASSUMED_MEMORY_BYTES,
        areas=[a for a in theirs if a not in barred and not storage.swap_hazard(machine, a.path)],
        barred=barred,
        obstacle=obstacle,
        disk_bytes=disk_bytes,
        free_bytes=free_bytes + _freed_bytes(machine, present, choice.folder),
        thresholds=thresholds,
        is_encrypted=is_encrypted,
        on_sd_card=storage.is_on_sd_card(machine, choice.folder),
        has_flash_card=machine.live and has_flash_card(disks, [folder]),
        has_zram=has_zram or machine.succeeds("modprobe", "-n", "zram"),
        # Turning it on would cut the pods off from the file.
        has_zswap=has_zswap and not cgroup_without_writeback(machine.cgroups),
        is_image=is_image,
        is_container=bool(machine.container),
    )


def _freed_bytes(machine: Machine, old: SwapLayout, folder: Path) -> int:
    is_there = old.file and storage.on_one_filesystem(machine, old.file, folder)
    return files_bytes(machine, old) if is_there else 0


def plan_spare(
    machine: Machine, old: SwapLayout, new: SwapLayout, thresholds: DiskThresholds
) -> SwapLayout:
    """Encrypted swap for the time between the old and the new, as far as the disk has room."""
    if not (new.file and new.encrypted and storage.swap_areas(machine)):
        return NO_LAYOUT
    disk_bytes, free_bytes = machine.disk_space(new.file)
    free_bytes -= max(0, new.file_mib * MIB - _freed_bytes(machine, old, new.file))
    size_bytes = spare_in_use_bytes(machine) or spare_bytes(
        sum(area.used_bytes for area in split_areas(machine, old)[0]),
        storage.memory_bytes(machine) or 0,
        free_bytes - disk_bytes * thresholds.free_percent // 100,
    )
    spare = SwapLayout(file=new.file, file_mib=size_bytes // MIB, encrypted=True)
    return spare if size_bytes else NO_LAYOUT


def spare_in_use_bytes(machine: Machine) -> int:
    spare = machine.resolve(_SPARE)
    return storage.disk_bytes([area for area in storage.swap_areas(machine) if area.path == spare])


def _try_file(machine: Machine, layout: SwapLayout) -> str:
    """Why the kernel takes no swap file there. Empty if it does. Nothing is left behind."""
    assert layout.file
    tools = {"mkswap": "util-linux"} | ({"dmsetup": "device-mapper"} if layout.encrypted else {})
    if storage.mount_of(machine, layout.file).filesystem == "btrfs":
        tools["btrfs"] = "btrfs-progs"
    for tool, package in tools.items():
        if not machine.succeeds(tool, "--help"):
            command = package_command(machine, package)
            raise K3sprioError(f"This swap needs {tool}. Install it: {command}")
    try:
        machine.run("sh", str(shipped("swap")), "try", environment=swap_environment(layout))
    except K3sprioError as error:
        if why := str(error).partition(_NOT_ENCRYPTED)[2]:
            raise K3sprioError(
                f"Swap in {layout.file.parent.parent} cannot be encrypted{why}. Use --swap-dir or "
                "--swap zram, or accept that pods' secrets reach the disk with --no-encrypt-swap."
            ) from None
        return str(error).rpartition(": ")[2]
    return ""


def why_it_must_stay(
    machine: Machine, layout: SwapLayout, pods: Sequence[Workload], coming_bytes: int = 0
) -> str:
    """Why turning this swap off would kill work, with so much coming in its place. Or empty."""
    ours, theirs = split_areas(machine, layout)
    queued_bytes = sum(pod.ledger.memory_bytes for pod in pods if pod.gated)
    # Copies need no room, but those in the user's own swap say nothing of ours.
    cached_bytes = storage.memory_bytes(machine, "SwapCached") or 0
    copies_bytes = max(0, cached_bytes - sum(area.used_bytes for area in theirs))
    swapped_bytes = max(0, sum(area.used_bytes for area in ours) - copies_bytes)
    barred = storage.barred_areas(machine, theirs)
    others = [area for area in theirs if not area.is_zram and area not in barred]
    other_bytes = sum((area.size_bytes or 0) - area.used_bytes for area in others)
    other_bytes += coming_bytes * _SPARE_USABLE_PERCENT // 100
    headroom_bytes = (storage.memory_bytes(machine) or 0) * _HEADROOM_PERCENT // 100
    available_bytes = machine.procfs.available_bytes() - headroom_bytes
    room_bytes = max(0, available_bytes) + other_bytes
    if swapped_bytes + queued_bytes > room_bytes:
        needs = ((swapped_bytes, "in swap"), (queued_bytes, "of queued pods"))
        listed = " and ".join(f"{human_bytes(size)} {what}" for size, what in needs if size)
        return f"{listed} will not fit in the {human_bytes(room_bytes)} of free RAM and other swap."
    return why_swap_is_needed(machine, pods) if swapped_bytes > other_bytes else ""


def why_swap_is_needed(machine: Machine, pods: Sequence[Workload]) -> str:
    """Empty unless a pod lives on it."""
    groups = (group for top in kubepods(machine.cgroups) for group in top.tree())
    if group := next(filter(is_over_its_limit, groups), None):
        title = title_of(group, pods)
        return f"Since {title} is over its memory limit, it would be OOM-killed without swap."
    return ""


def title_of(group: Cgroup, pods: Sequence[Workload]) -> str:
    titles = (f"the pod {pod.title}" for pod in pods if pod.uid in group.path.replace("_", "-"))
    return next(titles, "a pod")


def is_over_its_limit(group: Cgroup) -> bool:
    limit_bytes, swap_bytes = map(group.read_int, ("memory.max", "memory.swap.current"))
    return bool(limit_bytes and swap_bytes and _unbacked_bytes(group) + swap_bytes > limit_bytes)


def _unbacked_bytes(group: Cgroup) -> int:
    """Its anonymous memory that has no slot in swap. `anon` counts only what is mapped."""
    stat = group.read("memory.stat")
    mapped, active, inactive, cached = (
        number_after(f"{key} ", stat)
        for key in ("anon", "active_anon", "inactive_anon", "swapcached")
    )
    return max(mapped, active + inactive) - cached


def turn_on(machine: Machine, layout: SwapLayout) -> None:
    _run_script(machine, "create", layout, SWAP_SCRIPT)  # which a rollback has made the old one
    machine.systemctl.restart(SWAP_UNIT, timeout_s=660)


def turn_off(machine: Machine, layouts: Sequence[SwapLayout]) -> None:
    machine.systemctl.try_stop(SWAP_UNIT)  # and with it, the resizing
    for layout in layouts:
        _run_script(machine, "off", layout)
    remove_spare(machine)


def remove(machine: Machine, layout: SwapLayout) -> None:
    machine.systemctl.try_stop(SWAP_UNIT)
    _run_beside_spare(machine, "remove", layout)
    machine.systemctl.try_reset_failed(SWAP_UNIT)


def start_spare(machine: Machine, layout: SwapLayout) -> None:
    _run_script(machine, "start-spare", layout)


def remove_spare(machine: Machine) -> None:
    if machine.exists(_SPARE) or spare_in_use_bytes(machine):
        _run_beside_spare(machine, "remove-spare", NO_LAYOUT)


def wipe_in_image(machine: Machine, layout: SwapLayout) -> None:
    """The boot script does this on a node that runs."""
    for file in _files(machine, layout):
        with file.open("rb") as opened, suppress(OSError):  # the script has made it immutable
            (flags,) = struct.unpack("I4x", fcntl.ioctl(opened, _GET_FLAGS, bytes(8)))
            fcntl.ioctl(opened, _SET_FLAGS, struct.pack("I4x", flags & ~_IMMUTABLE))
        with file.open("r+b") as opened:
            if _SIGNATURE in opened.read(_LARGEST_PAGE_BYTES):
                size_bytes = file.stat().st_size
                for offset in reversed(range(0, size_bytes, MIB)):
                    os.pwrite(opened.fileno(), bytes(min(MIB, size_bytes - offset)), offset)
                os.fsync(opened.fileno())


def _run_beside_spare(machine: Machine, verb: str, layout: SwapLayout) -> None:
    for _ in range(_SWAPOFF_TRIES - 1 if spare_in_use_bytes(machine) else 0):
        with suppress(K3sprioError):
            return _run_script(machine, verb, layout)
    return _run_script(machine, verb, layout)


def _run_script(
    machine: Machine, verb: str, layout: SwapLayout, script: Path | None = None
) -> None:
    command, environment = ("sh", str(script or shipped("swap")), verb), swap_environment(layout)
    machine.run(*command, environment=environment, timeout_s=_SLOW_DISK_S, progress=True)
