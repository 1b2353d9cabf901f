"""Which swap to add to a node, decided from a few facts about it."""

from dataclasses import dataclass

from k3sprio.host.procfs import SwapArea
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB, MIB, human_bytes
from k3sprio.setup.install.record import NO_LAYOUT, SwapChoice, SwapLayout
from k3sprio.setup.swap.disk_room import DiskThresholds
from k3sprio.setup.swap.storage import disk_bytes

ASSUMED_MEMORY_BYTES = 4 * GIB  # of the node that an image will run on
SMALLEST_FILE_BYTES = 64 * MIB
_SMALLEST_AUTO_BYTES = 256 * MIB
_LARGEST_AUTO_BYTES = 64 * GIB
_AUTO_KEPT_FREE_PERCENT = 20
_AUTO_MARGIN_PERCENT = 4  # for the images that are still to come
# Compressed pages are still RAM, and data that does not compress fills all that it is given.
_ZSWAP_PERCENT = 10
_FRONT_ZRAM_SHARE, _LARGEST_FRONT_ZRAM_BYTES = 8, GIB
_LONE_ZRAM_SHARE = 4


@dataclass(frozen=True, slots=True)
class SwapFacts:
    memory_bytes: int
    areas: list[SwapArea]  # the user's own, where they are safe to use
    barred: list[SwapArea]  # the user's own that pods must stay out of, since they are plain
    obstacle: str  # why no swap file can go in the folder, if none can
    disk_bytes: int
    free_bytes: int
    thresholds: DiskThresholds
    is_encrypted: bool  # the disk, already
    on_sd_card: bool
    has_flash_card: bool  # as `swap.copy-ahead` judges it
    has_zram: bool
    has_zswap: bool
    is_image: bool
    is_container: bool

    @property
    def has_own_zram(self) -> bool:
        return any(area.is_zram for area in self.areas)


def choose_layout(choice: SwapChoice, facts: SwapFacts) -> tuple[SwapLayout, list[str]]:
    """The layout, and what the user should know about it."""
    match choice.mode:
        case "existing" if facts.barred and not facts.areas:
            raise K3sprioError(
                f"The swap at {facts.barred[0].path} is not encrypted, so pods' secrets would "
                "reach the disk in clear. Use --swap auto, or accept that with --no-encrypt-swap."
            )
        case "existing" if not facts.areas:
            raise K3sprioError("This node has no swap to rely on. Use --swap auto.")
        case "existing" | "none":
            return NO_LAYOUT, []
        case "auto" if facts.is_container:
            return NO_LAYOUT, []
        case _ if facts.is_container:
            raise K3sprioError(
                "This node is a container, whose swap is set on its host. Turn swap on there, and "
                "use --swap auto."
            )
        case "zram" if not facts.has_zram:
            raise K3sprioError("This kernel has no zram module. Use --swap file:SIZE.")
        case "zram":
            return _zram_alone(facts), []
        case "file":
            return _asked_file(choice, facts)
        case _:
            return _automatic(choice, facts)


def _asked_file(choice: SwapChoice, facts: SwapFacts) -> tuple[SwapLayout, list[str]]:
    elsewhere = "name another disk with --swap-dir, or use --swap zram."
    if facts.obstacle:
        raise K3sprioError(f"{facts.obstacle}. Either {elsewhere}")
    if choice.file_bytes > (room_bytes := _room_bytes(facts, facts.thresholds.free_percent)):
        raise K3sprioError(
            f"Not enough disk space: {choice.folder} has room for {human_bytes(room_bytes)} of "
            f"swap, not {human_bytes(choice.file_bytes)}, since {facts.thresholds.reason}. "
            f"Ask for less, free some space, {elsewhere}"
        )
    wear = "Swap wears an SD card out. Set swap.daily-write-budget in k3sprio's config."
    return _file(choice, facts, choice.file_bytes), [wear] if facts.on_sd_card else []


def _automatic(choice: SwapChoice, facts: SwapFacts) -> tuple[SwapLayout, list[str]]:
    """As much disk swap as there is RAM, so that any batch work that runs can be swapped out.

    It is twice that where memory can be copied ahead, since the kernel keeps copies only while swap
    is under half full.
    """
    with_zram = facts.has_own_zram or (facts.has_zram and not facts.has_zswap)
    rams = 1 if with_zram or facts.has_flash_card else 2
    target_bytes = min(rams * facts.memory_bytes, _LARGEST_AUTO_BYTES)
    enough_bytes = min(facts.memory_bytes, _LARGEST_AUTO_BYTES) / 2
    present_bytes = disk_bytes(facts.areas)
    unmeasured = any(area.size_bytes is None and not area.is_zram for area in facts.areas)
    if unmeasured or present_bytes >= enough_bytes:
        return NO_LAYOUT, []
    size_bytes = -(-(target_bytes - present_bytes) // _SMALLEST_AUTO_BYTES) * _SMALLEST_AUTO_BYTES
    if not facts.is_image:  # whose disk may grow before its first boot makes the file
        free_percent = facts.thresholds.free_percent + _AUTO_MARGIN_PERCENT
        size_bytes = min(size_bytes, _room_bytes(facts, max(free_percent, _AUTO_KEPT_FREE_PERCENT)))
    fix = "Name another disk with --swap-dir"
    obstacle = facts.obstacle
    if facts.on_sd_card and not obstacle:
        obstacle = f"{choice.folder} is on an SD card, which swap wears out"
        fix += ", or opt in with --swap file:SIZE"
    if obstacle:
        layout = _zram_alone(facts) if facts.has_zram else NO_LAYOUT
        return layout, [f"No swap file is made: {obstacle}. {fix}."]
    if size_bytes < _SMALLEST_AUTO_BYTES:
        other = "--no-encrypt-swap for the swap that is there" if facts.barred else "--swap zram"
        raise K3sprioError(
            f"Not enough disk space for swap: {choice.folder} has "
            f"{human_bytes(facts.free_bytes)} free. {fix}, free some space, or use {other}."
        )
    return _file(choice, facts, size_bytes), []


def _room_bytes(facts: SwapFacts, free_percent: int) -> int:
    return max(0, facts.free_bytes - facts.disk_bytes * free_percent // 100)


def _zram_alone(facts: SwapFacts) -> SwapLayout:
    size_mib = facts.memory_bytes // _LONE_ZRAM_SHARE // MIB
    return NO_LAYOUT if facts.has_own_zram else SwapLayout(zram_mib=size_mib)


def _file(choice: SwapChoice, facts: SwapFacts, size_bytes: int) -> SwapLayout:
    needs_front = not facts.has_own_zram
    zram_bytes = min(facts.memory_bytes // _FRONT_ZRAM_SHARE, _LARGEST_FRONT_ZRAM_BYTES)
    return SwapLayout(
        file=choice.folder / "k3sprio-swap/swapfile",
        file_mib=size_bytes // MIB,
        encrypted=not (choice.allow_plain or facts.is_encrypted),
        zswap_percent=_ZSWAP_PERCENT if needs_front and facts.has_zswap else 0,
        zram_mib=zram_bytes // MIB if needs_front and facts.has_zram and not facts.has_zswap else 0,
    )


def spare_bytes(swapped_bytes: int, memory_bytes: int, room_bytes: int) -> int:
    """The swap that holds the pods while the rest is replaced. They go on growing meanwhile."""
    size_bytes = min(swapped_bytes + memory_bytes, room_bytes)
    return size_bytes if size_bytes >= SMALLEST_FILE_BYTES else 0


def describe(layout: SwapLayout) -> str:
    parts = []
    if layout.file:
        kind = "an encrypted swap file" if layout.encrypted else "a swap file"
        parts.append(f"{kind} of {human_bytes(layout.file_mib * MIB)} at {layout.file}")
    if layout.zram_mib:
        parts.append(f"{human_bytes(layout.zram_mib * MIB)} of zram")
    if layout.zswap_percent:
        parts.append(f"zswap in up to {layout.zswap_percent}% of RAM")
    return " behind ".join(parts)
