"""Which role a workload has, and with which settings."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from k3sprio.config.settings import Config, Match, Rule
from k3sprio.model import names
from k3sprio.model.plans import Settings
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.workloads import ActiveWhen, Kind, Role, Workload
from k3sprio.policy.annotations import RULE_SETTINGS, not_a_choice, read_annotations

_SYSTEM_PRIORITY = 2_000_000_000  # system-cluster-critical; users' classes end at half of this
_SYSTEM_CLASSES = ("system-cluster-critical", "system-node-critical")
# Pausing one of these would cut off the cluster, the operator or ourselves.
_SYSTEM_UNITS = (
    *("k3s*", "kubelet.*", "containerd.*", "docker.*", "cri-*", "systemd-*", "dbus*", "ssh*"),
    *("NetworkManager*", "networking.*", "wpa_supplicant*", "tailscaled.*", "*getty*"),
)
_CLASS_ROLES = {names.PRIORITY_CLASS: Role.PRIORITY, names.BATCH_CLASS: Role.BATCH}


def settings_of(workload: Workload, config: Config) -> Settings:
    rules = [
        (number, rule)
        for number, rule in enumerate(config.rules, 1)
        if matches(rule.match, workload)
    ]
    ignored: list[str] = []
    role, source = _role(workload, rules, ignored)
    system = is_system(workload)
    if system:
        role, source = Role.NORMAL, "system workload"
    elif role is Role.PRIORITY and not _may_claim(workload, config):
        ignored.append(f"priority.namespaces does not let {workload.namespace} claim priority")
        role, source = Role.NORMAL, "default"

    batch, (given, pause) = config.batch, read_annotations(workload, ignored)
    if pause and role is not Role.BATCH:
        if pause.holder != names.NAMESPACE and pause.until_at > 0:
            ignored.append(f"{names.PREFIX}pause pauses only batch work")
        pause = None
    if "max_pause_s" in given:
        at_least_s = max(given["max_pause_s"], batch.shortest_max_pause_s)
        given["max_pause_s"] = min(at_least_s, batch.longest_max_pause_s)
    for _, rule in rules:
        for field, _parse in RULE_SETTINGS.values():
            if (value := getattr(rule, field)) is not None:
                given.setdefault(field, value)
    return Settings(
        role=role,
        source=source,
        on_priority=given.get("on_priority", batch.on_priority),
        active_when=given.get("active_when", ActiveWhen.RUNNING),
        max_pause_s=given.get("max_pause_s", batch.max_pause_s),
        swap_bytes=None if system else _swap(workload, role, given.get("swap_bytes"), config),
        keep_requests=given.get("keep_requests", False),
        system=system,
        ignored=tuple(ignored),
        keep_probes=given.get("keep_probes", False),
        keep_deadline=given.get("keep_deadline", False),
        probe_cpu_millis=batch.probe_cpu_floor_millis,
        most_swap_bytes=0 if "swap_bytes" in given else config.swap.max_per_pod_bytes,
        lend=config.pool.memory.lend and given.get("lend", True),
        pause=pause,
    )


def matches(match: Match, workload: Workload) -> bool:
    if workload.kind is Kind.UNIT or match.unit:
        return workload.kind is Kind.UNIT and any_glob(unit_globs(match), workload.name)
    return (
        (not match.namespace or any_glob(match.namespace, workload.namespace))
        and (not match.priority_class or any_glob(match.priority_class, workload.priority_class))
        and (not match.priority or match.priority.min <= workload.priority <= match.priority.max)
        and (not match.owner or any(_owned_by(pattern, workload) for pattern in match.owner))
        and all(
            key in workload.labels and any_glob((value,), workload.labels[key])
            for key, value in match.labels.items()
        )
    )


def any_glob(patterns: Iterable[str], text: str) -> bool:
    """Only `*` and `?` are special."""
    return any(fnmatchcase(text, pattern.replace("[", "[[]")) for pattern in patterns)


def unit_globs(match: Match) -> list[str]:
    """`backup` means `backup.service`, as it does to systemctl."""
    return [
        name if name.endswith((".service", ".scope")) else f"{name}.service" for name in match.unit
    ]


def is_system(workload: Workload) -> bool:
    if workload.kind is Kind.UNIT:
        return any_glob(_SYSTEM_UNITS, workload.name) and not _is_prioritized(workload)
    return (
        workload.namespace == names.SYSTEM_NAMESPACE
        or workload.static
        or workload.priority >= _SYSTEM_PRIORITY
        or workload.priority_class in _SYSTEM_CLASSES
    )


def _is_prioritized(workload: Workload) -> bool:
    return workload.kind is Kind.UNIT and fnmatchcase(workload.name, names.PRIORITIZE_SCOPES)


def _owned_by(pattern: str, workload: Workload) -> bool:
    kind, _, name = pattern.partition("/")
    return any(
        any_glob((kind.lower(),), owner.kind.lower()) and any_glob((name or "*",), owner.name)
        for owner in workload.owners
    )


def _role(
    workload: Workload, rules: list[tuple[int, Rule]], ignored: list[str]
) -> tuple[Role, str]:
    if _is_prioritized(workload):
        return Role.PRIORITY, "k3sprio prioritize"
    if role := _labelled(workload.labels.get(names.ROLE_LABEL), "its", ignored):
        return role, "its label"
    # A PriorityClass is the pod's own word too, and so outranks its owners'.
    for owner in () if workload.priority_class in _CLASS_ROLES else workload.inherited:
        whose = f"its {owner.kind}'s"
        if owner.kind != names.NAMESPACE and (role := _labelled(owner.role, whose, ignored)):
            return role, f"{whose} label"
    for number, rule in rules:
        if rule.role:
            return rule.role, f"rule {rule.name or number}"
    if role := _CLASS_ROLES.get(workload.priority_class):
        return role, "its PriorityClass"
    if role := _labelled(workload.namespace_role, "its namespace's", ignored):
        return role, "its namespace"
    return Role.NORMAL, "default"


def _labelled(label: str | None, whose: str, ignored: list[str]) -> Role | None:
    if label is None:
        return None
    try:
        return Role(label)  # exactly, since the API server's selectors decide by it too
    except ValueError:
        ignored.append(f"{whose} label {names.ROLE_LABEL}: {not_a_choice(label, Role)}")
        return None


def _may_claim(workload: Workload, config: Config) -> bool:
    return workload.kind is not Kind.POD or any_glob(config.priority.namespaces, workload.namespace)


def _swap(workload: Workload, role: Role, asked_bytes: int | None, config: Config) -> int | None:
    if role is Role.PRIORITY:
        return 0
    if asked_bytes is None and role is Role.BATCH:
        asked_bytes = workload.limits.memory_bytes or UNLIMITED_BYTES  # room for all of it
    return None if asked_bytes is None else min(asked_bytes, config.swap.max_per_pod_bytes)
