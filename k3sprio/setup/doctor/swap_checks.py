"""Checks of the node's memory and swap."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from k3sprio.host.features import cgroup_without_writeback, zswap_is_on
from k3sprio.host.memory.swap import FAILURE_FILE, pods_limit_bytes
from k3sprio.host.procfs import PAGE_BYTES, SwapArea
from k3sprio.model.quantities import human_bytes
from k3sprio.setup.doctor.findings import Finding, failure, passed, warning
from k3sprio.setup.install.payload import SWAP_UNIT
from k3sprio.setup.install.record import SwapChoice
from k3sprio.setup.k3s.service import KubeletService
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage

_DAY_S = 86400
_RECLAIM_TAKES_SWAPPINESS = (6, 11)


def check_swap(machine: Machine) -> Iterator[Finding]:
    yield from check_hazards(machine)
    if (areas := machine.procfs.swap_areas()) is None:
        return
    yield _check_size(machine, areas)
    yield from _check_zfs_cache(machine)
    yield from _check_encryption(machine, areas)
    on_disk = storage.disk_swap(machine)
    if not on_disk or machine.container:  # which cannot see the host's devices
        return
    written = _written_per_day(machine)
    if any(storage.is_on_sd_card(machine, path) for path in on_disk):
        fix = "Move it with `k3sprio install --swap-dir DIR`, or set swap.daily-write-budget."
        yield warning("swap-wear", f"Swap is on an SD card, which it wears out. {written}", fix)
    else:
        yield passed("swap-wear", written)


def _check_encryption(machine: Machine, areas: list[SwapArea]) -> Iterator[Finding]:
    name = "swap-encryption"
    plain = ", ".join(str(area.path) for area in storage.plain_areas(machine, areas))
    if why := machine.peek(FAILURE_FILE):
        fix = f"See `journalctl -u {SWAP_UNIT}`, then run `systemctl restart {SWAP_UNIT}`."
        yield failure(name, f"{why}, so pods get no disk swap from it.", fix)
    elif not plain:
        if storage.disk_bytes(areas):
            yield passed(name, "Disk swap is encrypted.")
    elif not storage.barred_areas(machine, areas):
        message = f"As was chosen, pods' memory is swapped to {plain} unencrypted."
        yield warning(name, message, _file_fix(machine, "--encrypt-swap"))
    elif pods_limit_bytes(machine.cgroups):
        yield passed(name, f"Pods are kept out of {plain}, which is not encrypted.")
    else:
        fix = "Run `sudo k3sprio install`, which adds encrypted swap, or add --no-encrypt-swap."
        message = f"Pods get no swap, since the kernel would first use {plain}, unencrypted."
        yield warning(name, message, fix)


def check_hazards(machine: Machine) -> Iterator[Finding]:
    """What would keep pods from being swapped out, or hang the node if they were."""
    for path in storage.disk_swap(machine):
        if kind := storage.swap_hazard(machine, path):
            yield warning(
                "swap",
                f"The swap at {path} is on {kind}, which is known to hang a node under memory "
                "pressure, and k3sprio makes such pressure on purpose.",
                "Turn it off. Use a partition of a local disk, or `k3sprio install --swap-dir DIR` "
                "with a folder on ext4 or XFS.",
            )
    release = re.findall(r"\d+", machine.procfs.read("sys/kernel/osrelease") or "")[:2]
    is_overridable = tuple(map(int, release)) >= _RECLAIM_TAKES_SWAPPINESS
    if machine.procfs.read("sys/vm/swappiness") == "0" and not is_overridable:
        message = "vm.swappiness is 0, so a kernel before Linux 6.11 swaps no paused pod out."
        fix = "Run `sysctl vm.swappiness=1`, and change it in /etc/sysctl.conf or /etc/sysctl.d."
        yield warning("swappiness", message, fix)
    if zswap_is_on(machine.cgroups) and (name := cgroup_without_writeback(machine.cgroups)):
        message = f"memory.zswap.writeback is 0 in the cgroup {name}, so no pod reaches disk swap."
        fix = "Set it to 1 (in systemd, MemoryZSwapWriteback=yes), or turn zswap off."
        yield warning("zswap", message, fix)


def check_etcd(
    machine: Machine, kubelet: KubeletService, paths: Sequence[Path]
) -> Iterator[Finding]:
    if not (folder := kubelet.etcd_dir(machine)) or machine.container:
        return
    under_etcd = storage.layers_under(machine, folder)
    for path in paths:
        if under_etcd & storage.layers_under(machine, path):
            yield warning(
                "swap-etcd",
                f"The swap at {path} shares a disk with etcd, in {folder}. If swapping holds up "
                "etcd's writes for several seconds, k3s exits and restarts; pods keep running.",
                "Put swap on another disk, such as with `k3sprio install --swap-dir DIR`.",
            )


def _file_fix(machine: Machine, flags: str) -> str:
    if machine.container:
        return "Give the container more swap, on its host."
    if obstacle := storage.why_no_swap_file(machine, SwapChoice().folder):
        return f"Run `sudo k3sprio install {flags} --swap-dir DIR` for another disk: {obstacle}."
    return f"Run: sudo k3sprio install {flags}"


def _check_size(machine: Machine, areas: list[SwapArea]) -> Finding:
    memory_bytes, disk_bytes = storage.memory_bytes(machine) or 0, storage.disk_bytes(areas)
    zram_bytes = sum(area.size_bytes or 0 for area in areas) - disk_bytes
    sizes = (
        f"{human_bytes(disk_bytes)} of disk swap and {human_bytes(zram_bytes)} of zram, "
        f"for {human_bytes(memory_bytes)} of RAM."
    )
    fix = _file_fix(machine, f"--swap file:{human_bytes(memory_bytes)}")
    if not areas:
        message = "There is no swap, so batch pods keep their memory requests."
    elif not disk_bytes:
        message = f"{sizes} zram is RAM, so by default batch pods keep their memory requests."
    elif disk_bytes < memory_bytes / 2:
        message = f"{sizes} Batch pods' memory requests are lowered only by what swap can hold."
    elif zram_bytes > memory_bytes / 2:
        message = f"{sizes} Data that compresses badly fills RAM through zram first."
        fix = "Make zram a quarter of RAM or less."
    else:
        return passed("swap", sizes)
    return warning("swap", message, fix)


def _check_zfs_cache(machine: Machine) -> Iterator[Finding]:
    kept_bytes, spare_bytes = machine.procfs.zfs_cache_bytes()
    message = (
        f"ZFS's cache (the ARC) holds {human_bytes(kept_bytes + spare_bytes)}. The batch pool "
        f"counts it as free, but for the {human_bytes(kept_bytes)} that ZFS never gives back."
    )
    if kept_bytes > (storage.memory_bytes(machine) or 0) / 4:
        yield warning("zfs", message, "Lower zfs_arc_min in /etc/modprobe.d/zfs.conf.")
    elif spare_bytes:
        yield passed("zfs", message)


def _written_per_day(machine: Machine) -> str:
    (pages,), uptime = machine.procfs.vmstat("pswpout"), machine.procfs.read("uptime")
    if not uptime:
        return "The amount swapped out is unavailable."
    size_bytes, days = pages * PAGE_BYTES, float(uptime.split()[0]) / _DAY_S
    if days < 1:
        return f"{human_bytes(size_bytes)} was swapped out since boot, less than a day ago."
    return f"{human_bytes(size_bytes / days)} a day was swapped out since boot."
