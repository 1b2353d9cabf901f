"""The kubelet settings that matter to k3sprio: what each comes to, and where it was written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

from k3sprio.files.documents import Document
from k3sprio.model.errors import Fault, InputError, quoted
from k3sprio.setup.k3s.config import Value, is_true, read_mapping
from k3sprio.setup.k3s.service import KubeletService
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.shell import Source

NO_SWAP, LIMITED_SWAP = "NoSwap", "LimitedSwap"


class Field(Enum):
    """Of a KubeletConfiguration, with its default and its flag."""

    FAIL_SWAP_ON = "failSwapOn", True, "fail-swap-on"
    SWAP_BEHAVIOR = "memorySwap.swapBehavior", NO_SWAP, None
    SWAP_GATE = "featureGates.NodeSwap", True, "feature-gates"
    HARD_EVICTION = "evictionHard.memory.available", "100Mi", "eviction-hard"
    SOFT_EVICTION = "evictionSoft.memory.available", None, "eviction-soft"
    HARD_NODEFS = "evictionHard.nodefs.available", "10%", "eviction-hard"
    HARD_IMAGEFS = "evictionHard.imagefs.available", "15%", "eviction-hard"
    SOFT_NODEFS = "evictionSoft.nodefs.available", None, "eviction-soft"
    SOFT_IMAGEFS = "evictionSoft.imagefs.available", None, "eviction-soft"
    CGROUPS_PER_QOS = "cgroupsPerQOS", True, "cgroups-per-qos"
    CGROUP_ROOT = "cgroupRoot", "/", "cgroup-root"
    IMAGE_GC = "imageGCHighThresholdPercent", 85, "image-gc-high-threshold"

    def __init__(self, key: str, default: Any, flag: str | None) -> None:
        self.key, self.path, self.default, self.flag = key, key.split(".", 1), default, flag

    def within(self, config: Any) -> Any:
        for step in self.path:
            config = config.get(step) if isinstance(config, dict) else None
        return config


DISK_EVICTION = (Field.HARD_NODEFS, Field.HARD_IMAGEFS, Field.SOFT_NODEFS, Field.SOFT_IMAGEFS)
_K3S_VALUES = {
    Field.FAIL_SWAP_ON: False,
    Field.HARD_EVICTION: None,
    Field.HARD_NODEFS: "5%",
    Field.HARD_IMAGEFS: "5%",
}
# k3s copies the user's config= and config-dir= to these, and never deletes the copies.
COPIED_FILE, COPIED_DIR = "10-cli-config.conf", "20-cli-config-dir"

_MAX_FOLDER_DEPTH = 8
_REFUSED = "the kubelet would refuse this file"
_NESTING = "Write `memorySwap:`, and `swapBehavior:` indented on the next line."


class SwapSettings(NamedTuple):
    fail_swap_on: bool
    behavior: str

    @classmethod
    def of(cls, config: Any) -> "SwapSettings":
        """From a KubeletConfiguration."""
        behavior = Field.SWAP_BEHAVIOR.within(config) or NO_SWAP
        return cls(bool(Field.FAIL_SWAP_ON.within(config)), behavior)


@dataclass(slots=True)
class KubeletSettings:
    # For each field, every value given, weakest first. A value of None unsets it.
    given: dict[Field, list[Value]] = field(default_factory=dict)
    faults: list[Fault] = field(default_factory=list)  # each would stop the kubelet
    slips: list[Fault] = field(default_factory=list)  # each does nothing

    def __getitem__(self, name: Field) -> Value:
        return self.given[name][-1]

    @property
    def swap(self) -> SwapSettings:
        behavior = self[Field.SWAP_BEHAVIOR].data or NO_SWAP
        return SwapSettings(bool(self[Field.FAIL_SWAP_ON].data), behavior)

    @property
    def image_gc_percent(self) -> int:
        """How full the images' disk may get before unused ones are deleted."""
        text = str(self[Field.IMAGE_GC].data)
        return int(text) if text in map(str, range(1, 101)) else int(Field.IMAGE_GC.default)

    def give(self, name: Field, data: Any, source: Source) -> None:
        self.given.setdefault(name, []).append(Value(data, source))


def read_kubelet_settings(machine: Machine, kubelet: KubeletService) -> KubeletSettings:
    """What the kubelet would use if it started now."""
    settings = KubeletSettings()
    main_file = kubelet.path_flag("config")
    for name in Field:
        if kubelet.k3s and name in _K3S_VALUES:
            settings.give(name, _K3S_VALUES[name], Source("k3s's default"))
        else:
            settings.give(name, name.default, Source("the kubelet's default"))
    for flag in ("config", "config-dir"):
        path = kubelet.path_flag(flag)
        if path and not machine.exists(path) and not machine.children(path):
            message = f"{flag}={path} does not exist, so the kubelet would not start"
            settings.faults.append(kubelet.flags[flag].source.fault(message, "Remove it."))
    for path in _files(machine, kubelet):
        is_base = path == main_file and not kubelet.managed_dir
        try:
            _take_file(settings, machine, path, is_base=is_base)
        except InputError as error:
            settings.faults += error.faults
    if kubelet.k3s and not kubelet.managed_dir:
        for name, data in _K3S_VALUES.items():
            settings.give(name, data, Source("k3s's own flags"))
    for name in Field:
        if name.flag and (value := kubelet.flags.get(name.flag)):
            _take_flag(settings, name, value)
    return settings


def _files(machine: Machine, kubelet: KubeletService) -> list[Path]:
    """In the order that they are merged."""
    main_file, folder = kubelet.path_flag("config"), kubelet.path_flag("config-dir")
    drop_ins = list(_walk(machine, folder)) if folder else []
    if not (managed := kubelet.managed_dir):
        return [main_file, *drop_ins] if main_file else drop_ins
    originals = {path: path for path in _walk(machine, managed)}
    if main_file and not main_file.is_relative_to(managed):
        originals[managed / COPIED_FILE] = main_file
    if folder and not folder.is_relative_to(managed):
        originals |= {managed / COPIED_DIR / path.relative_to(folder): path for path in drop_ins}
    return [originals[copy] for copy in sorted(originals, key=lambda path: path.parts)]


def _walk(machine: Machine, folder: Path, depth: int = 0) -> Iterator[Path]:
    for path in machine.children(folder):
        if machine.locate(path).is_dir():
            if depth < _MAX_FOLDER_DEPTH:
                yield from _walk(machine, path, depth + 1)
        elif path.suffix == ".conf":
            yield path


def _take_file(settings: KubeletSettings, machine: Machine, path: Path, *, is_base: bool) -> None:
    if (text := machine.read(path)) is None:
        return
    document = read_mapping(text, str(path))
    for name in Field:
        data = name.within(document.data)
        # In the main file, any threshold at all replaces every default one.
        is_reset = is_base and name.path[0] == "evictionHard" and name.path[0] in document.data
        if data is not None or is_reset:
            settings.give(name, data, Source(str(path), document.fault(name.path, "").line))
    settings.faults += _fatal_faults(document)
    if "swapBehavior" in document.data:
        settings.slips.append(document.fault(["swapBehavior"], "is ignored here", _NESTING))
    for place, _ in document.duplicates:
        message = "is given twice, and only the last counts"
        settings.slips.append(document.fault(place, message, "Merge the two."))


def _fatal_faults(document: Document) -> Iterator[Fault]:
    behavior = Field.SWAP_BEHAVIOR.within(document.data)
    if behavior not in (None, "", NO_SWAP, LIMITED_SWAP):
        why = "was removed in Kubernetes 1.30" if behavior == "UnlimitedSwap" else "is not a choice"
        message = f"{quoted(behavior)} {why}, and a restart of the kubelet can fail on it"
        fix = "Remove it; k3sprio lets batch pods swap without it."
        yield document.fault(Field.SWAP_BEHAVIOR.path, message, fix)
    if not isinstance(document.data.get("memorySwap"), dict | None):
        yield document.fault(["memorySwap"], _REFUSED, _NESTING)
    for name in Field:
        if name.default is True and not isinstance(name.within(document.data), bool | None):
            yield document.fault(name.path, _REFUSED, "Write true or false, with no quotes.")
    if document.data.get("kind") != "KubeletConfiguration" or "apiVersion" not in document.data:
        fix = "Add `apiVersion: kubelet.config.k8s.io/v1beta1` and `kind: KubeletConfiguration`."
        yield document.fault((), _REFUSED, fix)


def _take_flag(settings: KubeletSettings, name: Field, value: Value) -> None:
    text = value.data
    if name.path[1:]:  # the flag is a list, such as `A=true,B=false` or `a<1Gi,b<5%`
        pairs = (part.strip().replace("<", "=").partition("=") for part in text.split(","))
        text = {key: said for key, _, said in pairs}.get(name.path[1])
    if name.default is not True:
        settings.give(name, text, value.source)
    elif text is not None:  # gates add to the files', whereas thresholds replace them
        settings.give(name, is_true(text), value.source)
