"""Working out what an install would do on a node. It leaves the node as it was."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio import __version__
from k3sprio.config.loading import parse_config
from k3sprio.host.memory.swap import ALLOW_PLAIN_SWAP
from k3sprio.kube.client import ApiError
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import MIB
from k3sprio.setup import cluster
from k3sprio.setup.doctor import host_checks, kubelet_checks, swap_checks
from k3sprio.setup.doctor.cluster_checks import check_nodes
from k3sprio.setup.doctor.findings import Finding, Level
from k3sprio.setup.doctor.platform_checks import check_cgroups, check_platform, check_writable
from k3sprio.setup.doctor.reboot_checks import check_updaters
from k3sprio.setup.install.entries import Change, find_changes, missing_folders
from k3sprio.setup.install.payload import PROGRAM, build_payload, kubelet_dir, own_program
from k3sprio.setup.install.record import (
    NO_LAYOUT,
    RECORD_FILE,
    Entries,
    Installation,
    Record,
    SwapChoice,
    SwapLayout,
    load_record,
)
from k3sprio.setup.install.steps import (
    Steps,
    affects_systemd,
    imagined_after,
    needs_restart,
    reload_warnings,
    settings_after,
)
from k3sprio.setup.k3s.kubelet import COPIED_DIR, NO_SWAP, read_kubelet_settings
from k3sprio.setup.k3s.restart import Target
from k3sprio.setup.k3s.service import KubeletService, find_kubelet, without_us
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import own_swap, storage
from k3sprio.setup.swap.disk_room import DiskThresholds, thresholds_of
from k3sprio.setup.system.units import DROP_IN, Units


@dataclass(frozen=True, slots=True)
class Request:
    """What is left unset stays as the last install had it."""

    swap: SwapChoice | None = None  # only its mode and size count
    encrypt: bool | None = None
    swap_dir: Path | None = None
    swap_behavior: str = ""
    take_over_reboot: bool | None = None
    unit: str = ""
    k3s_version: str = ""
    kubeconfig: Path | None = None
    restart: bool = True
    timeout_s: float = 300


@dataclass(frozen=True, slots=True)
class InstallPlan:
    record: Record | None
    installation: Installation
    steps: Steps
    restart_owed: bool  # after the steps
    warnings: list[str]

    @property
    def changes_anything(self) -> bool:
        settled = self.record and not self.record.unfinished
        return bool(self.steps.described) or not settled


def require_root(machine: Machine, command: str) -> None:
    if machine.live and not machine.privileged:
        raise K3sprioError(f"`k3sprio {command}` needs root. Run it with sudo.")
    if not machine.live and not os.access(machine.root, os.W_OK):
        _warnings(check_writable(machine, [RECORD_FILE]))
        raise K3sprioError(f"Cannot write under {machine.root}. Run as root, or as its owner.")


def plan_install(machine: Machine, request: Request) -> InstallPlan:
    require_root(machine, "install")
    warnings = _warnings(check_platform(machine), check_cgroups(machine))
    parse_config(machine.read(names.CONFIG_FILE) or "", str(names.CONFIG_FILE))
    record = load_record(machine)
    last = record.installation if record else None
    kubelet = without_us(machine, locate_kubelet(machine, last, request.unit, request.k3s_version))
    warnings += _warnings(kubelet_checks.check_files(machine, kubelet))

    settings, choice = read_kubelet_settings(machine, kubelet), _swap_choice(machine, request, last)
    thresholds = thresholds_of(machine, kubelet, settings, choice.folder)
    layout = last.swap if last else NO_LAYOUT
    theirs = [area.path for area in own_swap.split_areas(machine, layout)[1]]
    # What kept a file from being made may be gone, if swap is asked for again.
    is_asked_again = (request.swap or request.swap_dir) and not layout.file
    is_outdated = not last or choice != last.swap_choice
    if is_outdated or is_asked_again or own_swap.falls_short(machine, choice, layout):
        layout, notes = own_swap.plan_layout(machine, choice, layout, thresholds)
        warnings += notes
    warnings += _warnings(
        swap_checks.check_hazards(machine),
        swap_checks.check_etcd(machine, kubelet, [*theirs, *filter(None, [layout.file])]),
    )

    # A node that already lets its pods swap keeps doing so, unless told otherwise.
    behavior = request.swap_behavior or (last.swap_behavior if last else settings.swap.behavior)
    was_allowed = last.may_take_over_reboot if last else True
    take_over = was_allowed if request.take_over_reboot is None else request.take_over_reboot
    installation = Installation(
        k3sprio_version=__version__,
        unit=kubelet.unit,
        k3s_version=kubelet.version,
        kubeconfig=request.kubeconfig or _kubeconfig(machine, kubelet, last),
        node_name=kubelet.node_name,
        swap_behavior=behavior,
        swap_choice=choice,
        swap=layout,
        may_take_over_reboot=take_over,
    )
    program, notes = _program(machine)
    payload = build_payload(machine, kubelet, installation, program, thresholds)
    installation = installation.model_copy(update={"files": tuple(payload)})
    changes = find_changes(machine, payload | _stale(record, payload, kubelet))
    after, settings = settings_after(machine, kubelet, changes)
    warnings += notes + _warnings(
        check_writable(machine, [*(change.path for change in changes), RECORD_FILE]),
        kubelet_checks.check_ours_wins(after, settings, kubelet_dir(kubelet) / DROP_IN, behavior),
        kubelet_checks.check_eviction(settings),
        check_updaters(imagined_after(machine, changes)),
    )
    plan = InstallPlan(record, installation, Steps(changes=changes), False, warnings)
    if not machine.live:
        return plan
    plan = replace(plan, steps=_live_steps(machine, plan, thresholds))
    return _on_running_node(machine, request, plan, kubelet, settings.swap.behavior)


def _on_running_node(
    machine: Machine, request: Request, plan: InstallPlan, kubelet: KubeletService, behavior: str
) -> InstallPlan:
    """With the restart, if one is needed. The swap behaviour is the one that will win."""
    record, steps, warnings = plan.record, plan.steps, [*plan.warnings]
    api = machine.api(plan.installation.kubeconfig)
    target = Target(kubelet.unit, api, kubelet.node_name, request.timeout_s)
    was_owed, resuming = bool(record and record.restart_owed), bool(record and record.unfinished)
    is_owed = (
        # Under LimitedSwap, the kubelet shares out the swap that it found when it started.
        (behavior != NO_SWAP and (bool(steps.old_swaps) or steps.new_swap != NO_LAYOUT))
        or (was_owed and resuming)  # cut short before it was verified
        or needs_restart(machine, kubelet, target, steps.changes, owed=was_owed)
    )
    if is_owed and request.restart:
        if not resuming:  # which may be why the node is down
            _require_ready(target)
        steps, is_owed = replace(steps, restart=target, swap_behavior=behavior), False
    elif is_owed:
        warnings.append(f"To apply the kubelet's settings, run: systemctl restart {target.unit}")
    with suppress(ApiError):
        warnings += _warnings(check_nodes(api, target.node_name))
    warnings += reload_warnings(steps, api) + _warnings(host_checks.check_sudo(machine))
    return replace(plan, steps=steps, restart_owed=is_owed, warnings=warnings)


def locate_kubelet(
    machine: Machine, last: Installation | None, unit: str, version: str
) -> KubeletService:
    """An image cannot be asked for its version, so there the record's stands in."""
    version = version or (last.k3s_version if last and not machine.live else "")
    # k3s may have been installed again, under another name.
    if last and not unit and (not machine.live or last.unit in Units(machine).names):
        unit = last.unit
    return find_kubelet(machine, unit, version)


def _warnings(*checks: Iterable[Finding]) -> list[str]:
    """The warnings among them. Raises if there is a failure."""
    findings = [finding for check in checks for finding in check]
    if failures := [str(finding) for finding in findings if finding.level is Level.FAIL]:
        raise K3sprioError("\n".join(failures) + " Nothing was changed.")
    return [str(finding) for finding in findings if finding.level is Level.WARN]


def _swap_choice(machine: Machine, request: Request, last: Installation | None) -> SwapChoice:
    earlier = last.swap_choice if last else SwapChoice()
    sized = request.swap or earlier
    was_allowed = earlier.allow_plain or machine.exists(ALLOW_PLAIN_SWAP)  # as by hand
    return SwapChoice(
        mode=sized.mode,
        file_bytes=sized.file_bytes,
        allow_plain=was_allowed if request.encrypt is None else not request.encrypt,
        folder=request.swap_dir or earlier.folder,
    )


def _kubeconfig(machine: Machine, kubelet: KubeletService, last: Installation | None) -> Path:
    if kubeconfig := last.kubeconfig if last else kubelet.kubeconfig(machine):
        return kubeconfig
    raise K3sprioError(
        f"{kubelet.unit} runs no API server, so this node has no admin kubeconfig. "
        "Copy one here, and name it with --kubeconfig."
    )


def _program(machine: Machine) -> tuple[Path | None, list[str]]:
    """What the unit's /usr/local/bin/k3sprio should lead to, unless it is the program itself."""
    if machine.root != Path("/") and not machine.live:
        return None, _warnings(host_checks.check_program(machine))
    program = own_program()
    exposed = f"Root will run {program}, which another user can change. Prefer ./install.sh."
    return None if program == PROGRAM else program, [exposed] if program.stat().st_uid else []


def _stale(record: Record | None, payload: Entries, kubelet: KubeletService) -> Entries:
    """What an earlier install wrote that this one does not, back as it was."""
    originals = reversed(record.originals.items()) if record else ()
    stale = {path: entry for path, entry in originals if path not in {*payload, PROGRAM}}
    if ALLOW_PLAIN_SWAP not in payload:  # even if the user made it
        stale[ALLOW_PLAIN_SWAP] = None
    if kubelet.managed_dir:  # after an upgrade to 1.32, k3s has copied our old drop-in there
        stale[kubelet.managed_dir / COPIED_DIR / DROP_IN] = None
    return stale


def _live_steps(machine: Machine, plan: InstallPlan, thresholds: DiskThresholds) -> Steps:
    record, layout, changes = plan.record, plan.installation.swap, plan.steps.changes
    old_swaps = [swap for swap in record.swaps if swap != layout] if record else []
    swap_is_right = not old_swaps and own_swap.is_on(machine, layout)
    spare = NO_LAYOUT
    if old_swaps or any(change.path == ALLOW_PLAIN_SWAP for change in changes):
        spare = own_swap.plan_spare(machine, [*old_swaps, NO_LAYOUT][0], layout, thresholds)
    _require_room(machine, plan, old_swaps, min(spare.file_mib, layout.file_mib) * MIB)
    resuming = bool(record and record.unfinished)
    upgraded = not record or record.installation.k3sprio_version != __version__
    touches_service = any(c.path == PROGRAM or names.UNIT in str(c.path) for c in changes)
    return Steps(
        changes=changes,
        spare=spare,
        old_swaps=old_swaps,
        make_group=not machine.succeeds("getent", "group", names.GROUP),
        reload=resuming or any(affects_systemd(change.path) for change in changes),
        new_swap=NO_LAYOUT if swap_is_right else layout,
        remove_spare=spare != NO_LAYOUT or bool(own_swap.spare_in_use_bytes(machine)),
        start_service=upgraded or resuming or touches_service or not machine.is_active(names.UNIT),
        relabel=_to_relabel(machine, changes),
    )


def _require_room(
    machine: Machine, plan: InstallPlan, old_swaps: list[SwapLayout], coming_bytes: int
) -> None:
    for old in old_swaps:
        if reason := own_swap.why_it_must_stay(machine, old, (), coming_bytes):
            raise K3sprioError(f"The swap cannot be changed now. {reason} Try again later.")
    chosen, areas = plan.installation, storage.swap_areas(machine)
    is_barred = not chosen.swap_choice.allow_plain and storage.plain_areas(machine, areas) == areas
    if is_barred and chosen.swap == NO_LAYOUT and (why := own_swap.why_swap_is_needed(machine, ())):
        raise K3sprioError(
            f"The node's swap is not encrypted, so pods would lose it. {why} Use --swap auto, "
            "add --no-encrypt-swap, or try again later."
        )


def _to_relabel(machine: Machine, changes: list[Change]) -> tuple[Path, ...]:
    if not machine.exists("/sys/fs/selinux/enforce"):
        return ()
    written = {change.path: change.after for change in changes if change.after}
    targets = (Path(entry.link) for entry in written.values() if entry.link)
    return tuple(dict.fromkeys([*missing_folders(machine, written), *written, *targets]))


def _require_ready(target: Target) -> None:
    try:
        node = cluster.this_node(target.api, target.node_name)
        problem = "" if cluster.is_ready(target.api, node) else f"The node {node} is not Ready."
    except ApiError as error:
        problem = str(error)
    if problem:
        raise K3sprioError(
            f"{problem}\nA restart of {target.unit} could not be verified, so nothing was changed. "
            "Get it running first, or use --no-restart."
        )
