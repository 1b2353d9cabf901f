"""Config that is valid and still does nothing, or not what its author meant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from k3sprio.config.health import FALSE, TRUE, Criterion, HealthConfig
from k3sprio.files.documents import Place
from k3sprio.health.config.builtin import builtin_names
from k3sprio.health.config.definitions import LogMonitor, Monitor, Plugin
from k3sprio.health.config.fields import KUBERNETES_CONDITIONS
from k3sprio.health.config.patterns import has_open_alternatives
from k3sprio.model.errors import did_you_mean, quoted

_KUBERNETES_REASONS = {
    "NodeStatusUnknown": "Ready=Unknown,5m",
    "NodeStatusNeverUpdated": "Ready=Unknown,5m",
    "KubeletNotReady": "Ready=False,5m",
    "NotReady": "Ready=False,5m",
    "NodeNotReady": "Ready=False,5m",
    "KubeletHasDiskPressure": "DiskPressure",
    "KubeletHasInsufficientMemory": "MemoryPressure",
    "KubeletHasInsufficientPID": "PIDPressure",
}
_CONTROLLER_TEXT = re.compile("stopped posting node status|NodeStatusUnknown")
_K3S_CONDITIONS = ("EtcdIsVoter",)
SINGLE_NODE_WARNING = (
    "on a single node, a cordon keeps priority pods out too, and evicted pods have nowhere to go"
)


@dataclass(frozen=True, slots=True)
class Advice:
    message: str
    fix: str
    fatal: bool = False


def kubernetes_reason_hint(name: str) -> str:
    meant = _KUBERNETES_REASONS.get(name)
    return f"{name} is a reason, not a condition: write {meant} in a remedy." if meant else ""


def advise_on_pattern(pattern: str, plugin: str, buffer_lines: object) -> Iterator[tuple[str, str]]:
    if plugin == Plugin.KMSG and _CONTROLLER_TEXT.search(pattern):
        message = "it cannot fire: the node controller says this, not the kernel"
        yield message, "Write Ready=Unknown,5m in a remedy instead."
    if buffer_lines != 1 and has_open_alternatives(pattern):
        message = "only its last alternative is anchored, so the others fire again on later lines"
        yield message, "Put the pattern in parentheses."
    if buffer_lines != 1 and pattern.startswith("^"):
        message = f"^ is the start of the last {buffer_lines} lines, not of the newest"
        yield message, "Write (?m)^ instead."


def advise_on_criterion(criterion: Criterion, monitors: Sequence[Monitor]) -> Advice | None:
    """A remedy ignores a condition whose advice is fatal."""
    name = criterion.type
    ours = [healthy.type for monitor in monitors for healthy in monitor.conditions]
    known = [*ours, *KUBERNETES_CONDITIONS]
    if name in known:
        if criterion.status != (TRUE if name == "Ready" else FALSE):
            return None
        meant = "Ready=False,5m or Ready=Unknown,5m" if name == "Ready" else f"{name}=True"
        return Advice(f"{name}={criterion.status} is a healthy node", f"Write {meant}.", fatal=True)
    if meant := _KUBERNETES_REASONS.get(name, ""):
        return Advice(f"{name} is a reason, not a condition", f"Write {meant}.", fatal=True)
    if name in _K3S_CONDITIONS:
        return None
    # Not fatal: another detector may well have a condition of this name.
    rule = next((r for monitor in monitors for r in monitor.rules if r.reason == name), None)
    if rule and rule.condition:
        return Advice(f"{name} is a reason, not a condition", f"Write {rule.condition}.")
    if rule:
        return Advice(f"{name} is an event, not a condition", "Add a permanent rule for it.")
    message = f"no monitor here sets {name}, so it matches only if another detector does"
    return Advice(message, did_you_mean(name, known) or "Check the name.")


def advise_on_config(
    config: HealthConfig, monitors: Sequence[Monitor]
) -> Iterator[tuple[Place, Advice]]:
    for index, remedy in enumerate(config.remedies):
        if not remedy.conditions:
            yield ("remedies", index), Advice("no condition, so it never acts", "Name one.")
        for criterion in remedy.conditions:
            if advice := advise_on_criterion(criterion, monitors):
                yield ("remedies", index, "conditions"), advice
    for name in config.ignore:
        if name not in (known := builtin_names()):
            fix = did_you_mean(name, known) or f"They are: {', '.join(known)}."
            yield ("ignore",), Advice(f"{quoted(name)} is not a built-in rule", fix)
    from_logs = [h.type for m in monitors if isinstance(m, LogMonitor) for h in m.conditions]
    for name in config.expire:
        if name not in ("*", *from_logs):
            fix = did_you_mean(name, from_logs) or "Remove it."
            yield ("expire", name), Advice(f"no log monitor sets {quoted(name)}", fix)
