"""What this kernel can do, found by trying and not by its version."""

from collections.abc import Iterator
from dataclasses import dataclass

from k3sprio.host.cgroup.tree import ROOT, Cgroup, kubepods
from k3sprio.host.procfs import Procfs
from k3sprio.model.errors import K3sprioError


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    consequence: str  # of its absence
    boot_option: str = ""  # that turns it on
    kernel: str = ""  # that has it, where no option does

    @property
    def absence(self) -> str:
        return f"{self.name} is unavailable, so {self.consequence}."

    @property
    def fix(self) -> str:
        return f"Boot with {self.boot_option}." if self.boot_option else f"Use {self.kernel}."


FEATURES = {
    "psi": Feature("pressure", "stalls are estimated from scheduler and fault counters", "psi=1"),
    "cpu_max": Feature(
        "cpu.max",
        "throttled pods get the lowest CPU weight but no CPU cap",
        kernel="a kernel built with CONFIG_CFS_BANDWIDTH",
    ),
    "memory_reclaim": Feature(
        "memory.reclaim", "pods are swapped out through memory.high", kernel="Linux 5.19 or newer"
    ),
    "swap_accounting": Feature(
        "memory.swap.max", "priority work cannot be kept out of swap", "swapaccount=1"
    ),
}


@dataclass(frozen=True, slots=True)
class Features:
    psi: bool
    cpu_max: bool
    memory_reclaim: bool
    swap_accounting: bool

    def availability(self) -> dict[Feature, bool]:
        return {feature: getattr(self, field) for field, feature in FEATURES.items()}

    def fallbacks(self) -> Iterator[str]:
        for feature, available in self.availability().items():
            if not available:
                yield f"Kernel: {feature.absence} {feature.fix}"


def require_cgroup_v2(root: Cgroup = ROOT) -> None:
    controllers = root.read("cgroup.controllers")
    if controllers is None:
        raise K3sprioError(
            "This node uses cgroup v1, and k3sprio needs v2. "
            "Boot with systemd.unified_cgroup_hierarchy=1. `k3sprio doctor` names the file to edit."
        )
    if "memory" not in controllers.split():
        raise K3sprioError(
            "The kernel's memory controller is off. Add cgroup_enable=memory cgroup_memory=1 to "
            "the kernel's command line, and reboot. `k3sprio doctor` names the file to edit."
        )


def zswap_is_on(root: Cgroup = ROOT) -> bool:
    return root.parent.parent.read("module/zswap/parameters/enabled") == "Y"


def cgroup_without_writeback(root: Cgroup = ROOT) -> str:
    """A cgroup above the pods that, while zswap is on, keeps all their pages from swap devices."""
    above = [root, *kubepods(root)]
    above += [each for top in kubepods(root) for each in top.children() if _is_qos_class(each)]
    banning = (group for group in above if group.read("memory.zswap.writeback") == "0")
    return next((group.path.removeprefix(root.path) or "/" for group in banning), "")


def _is_qos_class(group: Cgroup) -> bool:
    return group.name.removesuffix(".slice").endswith(("burstable", "besteffort"))


def probe_features(root: Cgroup = ROOT, proc: str = "/proc") -> Features:
    groups = root.children()  # the root has few of the files

    def offers(file: str, wherever: str) -> bool:
        enabled = [group for group in groups if group.has(wherever)]
        return not enabled or any(group.has(file) for group in enabled)

    return Features(
        psi=Procfs(proc).pressure() is not None,
        cpu_max=offers("cpu.max", "cpu.weight"),
        memory_reclaim=offers("memory.reclaim", "memory.current"),
        swap_accounting=offers("memory.swap.max", "memory.current"),
    )
