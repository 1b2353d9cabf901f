"""What a path rests on: its filesystem, and the devices under that, down to the disks."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from k3sprio.host.disks import disks_under
from k3sprio.host.memory import swap
from k3sprio.host.procfs import Mount, SwapArea, mount_holding, table_rows
from k3sprio.setup.machine import TOP, Machine
from k3sprio.setup.swap.providers import configured_swap
from k3sprio.setup.system import boot, pi_boot
from k3sprio.setup.system.units import Units

RAM = "RAM"
_ZFS, _NETWORK, _SD_CARD = "ZFS", "network storage", "an SD card"
_KINDS = {
    RAM: r"tmpfs|ramfs|rootfs|z?ram\d+",
    _ZFS: r"zfs|zd\d+",
    _NETWORK: r"nfs4?|cifs|smb3|ceph|(nbd|rbd|drbd)\d+",
}
_PARTITION = re.compile(r"(.*\d)p\d+|((?:[shv]|xv)d[a-z]+)\d+")
_DEV, _BLOCK = Path("/dev"), Path("/sys/class/block")
_EARLY_MOUNTS = {TOP, Path("/usr")}


class Layer(NamedTuple):
    name: str  # of a device, or a mount point
    kind: str  # one of those above, or else what the kernel calls it


def memory_bytes(machine: Machine, name: str = "MemTotal") -> int | None:
    return machine.procfs.memory_bytes(name)


def swap_areas(machine: Machine) -> list[SwapArea]:
    areas = machine.procfs.swap_areas()
    return list(configured_swap(machine)) if areas is None else areas


def disk_swap(machine: Machine) -> list[Path]:
    return [area.path for area in swap_areas(machine) if not area.is_zram]


def disk_bytes(areas: list[SwapArea]) -> int:
    return sum(area.size_bytes or 0 for area in areas if not area.is_zram)


def plain_areas(machine: Machine, areas: list[SwapArea]) -> list[SwapArea]:
    """What an image or a container rests on cannot be seen, so it does not count as encrypted."""
    if machine.live and not machine.container:
        return swap.plain_areas(areas, _top(machine))
    return [area for area in areas if not area.is_zram]


def barred_areas(machine: Machine, areas: list[SwapArea]) -> list[SwapArea]:
    """Those that pods are kept out of now."""
    return [] if machine.exists(swap.ALLOW_PLAIN_SWAP) else plain_areas(machine, areas)


def is_on_encrypted_disk(machine: Machine, path: Path) -> bool:
    disks = disks_under(machine.resolve(path), _top(machine)) if machine.live else []
    return bool(disks) and all(disk.is_encrypted for disk in disks)


def _top(machine: Machine) -> str:
    return str(machine.root).rstrip("/")


def mount_of(machine: Machine, path: Path) -> Mount:
    mounts = [*machine.procfs.mounts()] or _planned_mounts(machine)
    mount = mount_holding(mounts, machine.resolve(path))
    if mount.source == "/dev/root":  # which only its number identifies
        device = machine.resolve(f"/sys/dev/block/{mount.number}")
        return mount._replace(source=str(_DEV / device.name))
    return mount


def on_one_filesystem(machine: Machine, first: Path, second: Path) -> bool:
    """By source, since btrfs subvolumes and bind mounts share their free space."""
    return mount_of(machine, first).source == mount_of(machine, second).source


def is_mounted_late(machine: Machine, path: Path) -> bool:
    """Whether the path is missing when systemd starts: the initrd mounts only / and /usr."""
    points = {mount.point for mount in (*machine.procfs.mounts(), *_planned_mounts(machine))}
    points.add(Path("/var"))  # ostree mounts it with no word in fstab, and links /usr/local there
    return any(map(machine.resolve(path).is_relative_to, points - _EARLY_MOUNTS))


def layers_under(machine: Machine, path: Path) -> set[Layer]:
    layers, rest = set(), [path]
    while rest:
        path = rest.pop()
        layer, below = (_device if path.is_relative_to(_DEV) else _filesystem)(machine, path)
        if layer not in layers:
            layers.add(layer)
            rest += below
    return layers


def rests_on(machine: Machine, path: Path, kind: str) -> bool:
    return any(layer.kind == kind for layer in layers_under(machine, path))


def is_on_sd_card(machine: Machine, path: Path) -> bool:
    """An image for a Raspberry Pi will most likely be written to one."""
    is_pi_image = not any(machine.procfs.mounts()) and bool(pi_boot.cmdline_files(machine))
    return is_pi_image or rests_on(machine, path, _SD_CARD)


def swap_hazard(machine: Machine, path: Path) -> str:
    """What this path rests on that needs memory in order to write, and so can deadlock swap."""
    return next((kind for kind in (_ZFS, _NETWORK) if rests_on(machine, path, kind)), "")


def why_no_swap_file(machine: Machine, folder: Path) -> str:
    """As far as the mounts tell. Only a running kernel can be asked to be sure."""
    mount = mount_of(machine, folder)
    if mount.filesystem not in ("auto", "ext4", "xfs", "btrfs"):
        return f"{folder} is on {mount.filesystem}, and a swap file needs ext4, XFS or btrfs"
    if kind := swap_hazard(machine, folder) or (rests_on(machine, folder, RAM) and RAM):
        return f"{folder} rests on {kind}, which is no place for swap"
    devices, profiles = _btrfs_layout(machine, mount)
    if len(devices) > 1 or profiles:
        layout = " and ".join(profiles) or f"{len(devices)} devices"
        return (
            f"{folder} is on btrfs with {layout}, and the kernel takes a swap file only from btrfs "
            "on one device, with the data profile single"
        )
    return ""


def _kind(name: str) -> str:
    return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), name)


def _filesystem(machine: Machine, path: Path) -> tuple[Layer, list[Path]]:
    mount = mount_of(machine, path)
    kind, below = _kind(mount.filesystem), _btrfs_layout(machine, mount)[0]
    if Path(mount.source).is_relative_to(_DEV):
        below.append(Path(mount.source))
    # An overlay's writes go to its upper folder. One that is out of sight is in the initrd's RAM.
    below += [Path(o.partition("=")[2]) for o in mount.options if o.startswith("upperdir=")]
    if kind == "overlay" and mount.point == TOP and not machine.container:
        kind = kind if any(mount_of(machine, upper) != mount for upper in below) else RAM
    return Layer(str(mount.point), kind), below


def _device(machine: Machine, path: Path) -> tuple[Layer, list[Path]]:
    name = machine.resolve(path).name
    if partition := _PARTITION.fullmatch(name):
        name = partition[1] or partition[2]
    kind, folder = _kind(name), _BLOCK / name
    if path.is_relative_to("/dev/zvol"):
        kind = _ZFS
    elif "/session" in str(machine.resolve(folder)):  # iSCSI
        kind = _NETWORK
    elif name.startswith("mmcblk") and machine.peek(folder / "device/type") != "MMC":
        kind = _SD_CARD
    below = [_DEV / slave.name for slave in machine.children(folder / "slaves")]
    backing_file = machine.peek(folder / "loop/backing_file")
    return Layer(name, kind), [*below, Path(backing_file)] if backing_file else below


def _btrfs_layout(machine: Machine, mount: Mount) -> tuple[list[Path], list[str]]:
    """Its devices, and its data profiles other than single."""
    folders = machine.children("/sys/fs/btrfs") if mount.filesystem == "btrfs" else []
    folders = [folder for folder in folders if folder.name != "features"]
    for folder in folders:
        devices = [_DEV / device.name for device in machine.children(folder / "devices")]
        if len(folders) == 1 or machine.resolve(mount.source) in devices:
            names = (path.name for path in machine.children(folder / "allocation/data"))
            return devices, [name for name in names if name.startswith(("raid", "dup"))]
    return [], []


def _planned_mounts(machine: Machine) -> Iterator[Mount]:
    """Those of the next boot. They have no options, since an image is writable until then."""
    for source, point, filesystem, *_ in table_rows(machine.peek("/etc/fstab")):
        yield Mount(Path(point), filesystem, source)
    units = Units(machine)
    for name in sorted(units.names):
        if name.endswith(".mount") and "Where" in (unit := units.values(name, "Mount")):
            yield Mount(Path(unit["Where"]), unit.get("Type", "auto"), unit.get("What", ""))
    if boot.has_volatile_root(machine):
        yield Mount(TOP, "tmpfs", "tmpfs")
