"""How much of its disk the swap must leave free, so that the kubelet does not act on it."""

import math
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from k3sprio.model.quantities import parse_bytes
from k3sprio.setup.k3s.kubelet import DISK_EVICTION, KubeletSettings
from k3sprio.setup.k3s.service import KubeletService
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage

_LEAST_FREE_PERCENT = 10
_EVICTION_MARGIN_PERCENT = 4  # for what is written before the swap has given way
_KUBELET_DIR = Path("/var/lib/kubelet")


@dataclass(frozen=True, slots=True)
class DiskThresholds:
    """The kubelet's, for one disk. Each is 0 if it does not apply there."""

    image_gc_percent: int = 0  # used, from which it deletes images
    eviction_percent: int = 0  # free, below which it evicts pods

    @property
    def low_percent(self) -> int:
        """With less free, swap is given back. Unused images are not worth that."""
        return self.eviction_percent and min(99, self.eviction_percent + _EVICTION_MARGIN_PERCENT)

    @property
    def free_percent(self) -> int:
        """What a new file leaves. It is one more, since the kubelet rounds the disk's use up."""
        return max(_LEAST_FREE_PERCENT, self.low_percent + 1, 101 - (self.image_gc_percent or 100))

    @property
    def reason(self) -> str:
        if self.free_percent == _LEAST_FREE_PERCENT:
            return f"{self.free_percent}% must stay free for the kubelet"
        if self.free_percent == self.low_percent + 1:
            return f"the kubelet evicts pods once less than {self.eviction_percent}% is free"
        return (
            "the kubelet deletes unused images, imported ones too, once the disk is "
            f"{self.image_gc_percent}% full"
        )


def thresholds_of(
    machine: Machine, kubelet: KubeletService, settings: KubeletSettings, folder: Path
) -> DiskThresholds:
    def holds(*paths: Path) -> bool:
        return any(storage.on_one_filesystem(machine, folder, path) for path in paths)

    has_images = holds(*kubelet.image_dirs)
    watched = {
        "nodefs": holds(kubelet.path_flag("root-dir") or _KUBELET_DIR),
        "imagefs": has_images,
    }
    disk_bytes = machine.disk_space(folder)[0]
    percents = (
        _percent(str(settings[name].data), disk_bytes)
        for name in DISK_EVICTION
        if watched[name.path[1].partition(".")[0]]
    )
    return DiskThresholds(settings.image_gc_percent if has_images else 0, max(percents, default=0))


def _percent(threshold: str, disk_bytes: int) -> int:
    """To the kubelet, 100% turns a threshold off."""
    with suppress(ValueError, ArithmeticError):
        if threshold.endswith("%"):
            return math.ceil(float(threshold[:-1])) % 100
        return min(99, math.ceil(100 * parse_bytes(threshold) / disk_bytes))
    return 0
