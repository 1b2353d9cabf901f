"""The kubelet settings that matter to swap: what each comes to, and where it was written."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from k3sprio.files.documents import Document
from k3sprio.model.errors import Fault, InputError, quoted
from k3sprio.setup.k3s.config import Value, read_mapping
from k3sprio.setup.k3s.service import KubeletService
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.units import Source

Field = tuple[str, ...]

FAIL_SWAP_ON: Field = ("failSwapOn",)
SWAP_BEHAVIOR: Field = ("memorySwap", "swapBehavior")
HARD_EVICTION: Field = ("evictionHard", "memory.available")
SOFT_EVICTION: Field = ("evictionSoft", "memory.available")
SWAP_GATE: Field = ("featureGates", "NodeSwap")
IMAGE_GC_THRESHOLD: Field = ("imageGCHighThresholdPercent",)
NO_SWAP, LIMITED_SWAP = "NoSwap", "LimitedSwap"
# k3s copies the user's config= and config-dir= to these, and never deletes the copies.
COPIED_FILE, COPIED_DIR = "10-cli-config.conf", "20-cli-config-dir"

_DEFAULT = Source("the kubelet's default")
_K3S_DEFAULT = Source("k3s's default")
_K3S_FLAGS = Source("k3s's own flags")
_MAX_FOLDER_DEPTH = 8
_IMAGE_GC_PERCENT = 85
_FIELDS = (FAIL_SWAP_ON, SWAP_BEHAVIOR, SWAP_GATE, HARD_EVICTION, SOFT_EVICTION, IMAGE_GC_THRESHOLD)
_REFUSED = "the kubelet would refuse this file"
_NESTING = "Write `memorySwap:`, and `swapBehavior:` indented on the next line."


class SwapSettings(NamedTuple):
    fail_swap_on: bool
    behavior: str

    @classmethod
    def of(cls, config: Any) -> "SwapSettings":
        """From a KubeletConfiguration."""
        return cls(bool(dig(config, FAIL_SWAP_ON)), dig(config, SWAP_BEHAVIOR) or NO_SWAP)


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
        return SwapSettings(bool(self[FAIL_SWAP_ON].data), self[SWAP_BEHAVIOR].data or NO_SWAP)

    @property
    def image_gc_percent(self) -> int:
        """How full the images' disk may get before unused ones are deleted."""
        text = str(self[IMAGE_GC_THRESHOLD].data)
        return int(text) if text in map(str, range(1, 101)) else _IMAGE_GC_PERCENT

    def give(self, name: Field, data: Any, source: Source) -> None:
        self.given.setdefault(name, []).append(Value(data, source))


def dig(config: Any, name: Field) -> Any:
    for step in name:
        config = config.get(step) if isinstance(config, dict) else None
    return config


def read_kubelet_settings(machine: Machine, kubelet: KubeletService) -> KubeletSettings:
    """What the kubelet would use if it started now."""
    settings = KubeletSettings()
    main_file = kubelet.path_flag("config")
    settings.give(SWAP_BEHAVIOR, NO_SWAP, _DEFAULT)
    settings.give(IMAGE_GC_THRESHOLD, _IMAGE_GC_PERCENT, _DEFAULT)
    settings.give(SWAP_GATE, True, _DEFAULT)
    settings.give(SOFT_EVICTION, None, _DEFAULT)
    settings.give(FAIL_SWAP_ON, not kubelet.k3s, _K3S_DEFAULT if kubelet.k3s else _DEFAULT)
    settings.give(HARD_EVICTION, *((None, _K3S_DEFAULT) if kubelet.k3s else ("100Mi", _DEFAULT)))
    for flag in ("config", "config-dir"):
        path = kubelet.path_flag(flag)
        if path and not machine.exists(path) and not machine.children(path):
            message = f"{flag}={path} does not exist, so the kubelet would not start"
            settings.faults.append(kubelet.flags[flag].source.fault(message, "Remove it."))
    for path in _files(machine, kubelet):
        try:
            _take_file(
                settings, machine, path, is_base=path == main_file and not kubelet.managed_dir
            )
        except InputError as error:
            settings.faults += error.faults
    if kubelet.k3s and not kubelet.managed_dir:
        settings.give(FAIL_SWAP_ON, False, _K3S_FLAGS)
        settings.give(HARD_EVICTION, None, _K3S_FLAGS)
    _take_flags(settings, kubelet.flags)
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
    for name in _FIELDS:
        data = dig(document.data, name)
        # In the main file, any threshold at all replaces every default one.
        if data is not None or (is_base and name == HARD_EVICTION and name[0] in document.data):
            line = document.fault(name, "").line
            settings.give(name, data, Source(str(path), line))
    settings.faults += _fatal_faults(document)
    if SWAP_BEHAVIOR[-1] in document.data:
        settings.slips.append(document.fault(SWAP_BEHAVIOR[-1:], "is ignored here", _NESTING))


def _fatal_faults(document: Document) -> Iterator[Fault]:
    behavior = dig(document.data, SWAP_BEHAVIOR)
    if behavior not in (None, "", NO_SWAP, LIMITED_SWAP):
        why = "was removed in Kubernetes 1.30" if behavior == "UnlimitedSwap" else "is not a choice"
        message = f"{quoted(behavior)} {why}, and a restart of the kubelet can fail on it"
        fix = "Remove it; k3sprio lets batch pods swap without it."
        yield document.fault(SWAP_BEHAVIOR, message, fix)
    if not isinstance(dig(document.data, SWAP_BEHAVIOR[:1]), dict | None):
        yield document.fault(SWAP_BEHAVIOR[:1], _REFUSED, _NESTING)
    if not isinstance(dig(document.data, FAIL_SWAP_ON), bool | None):
        yield document.fault(FAIL_SWAP_ON, _REFUSED, "Write true or false, with no quotes.")
    if document.data.get("kind") != "KubeletConfiguration" or "apiVersion" not in document.data:
        fix = "Add `apiVersion: kubelet.config.k8s.io/v1beta1` and `kind: KubeletConfiguration`."
        yield document.fault((), _REFUSED, fix)


def _take_flags(settings: KubeletSettings, flags: dict[str, Value]) -> None:
    if flag := flags.get("fail-swap-on"):
        settings.give(FAIL_SWAP_ON, _is_true(flag.data), flag.source)
    if flag := flags.get("image-gc-high-threshold"):
        settings.give(IMAGE_GC_THRESHOLD, flag.data, flag.source)
    if (flag := flags.get("feature-gates")) and (gate := _pairs(flag, "=").get(SWAP_GATE[1])):
        settings.give(SWAP_GATE, _is_true(gate), flag.source)
    for name, flag_name in ((HARD_EVICTION, "eviction-hard"), (SOFT_EVICTION, "eviction-soft")):
        if flag := flags.get(flag_name):
            settings.give(name, _pairs(flag, "<").get(name[1]), flag.source)


def _pairs(flag: Value, separator: str) -> dict[str, str]:
    return dict(part.strip().partition(separator)[::2] for part in flag.data.split(","))


def _is_true(text: str) -> bool:
    return text.lower() in ("true", "t", "1")
