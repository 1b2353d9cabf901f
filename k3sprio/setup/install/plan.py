"""Working out what an install would do on a node. Nothing here changes anything."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from k3sprio import __version__
from k3sprio.config.loading import parse_config
from k3sprio.kube.client import ApiError
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.setup import cluster
from k3sprio.setup.doctor import host_checks, kubelet_checks
from k3sprio.setup.doctor.cluster_checks import check_nodes
from k3sprio.setup.doctor.findings import Finding, Level
from k3sprio.setup.doctor.kernel_checks import check_architecture, check_cgroups, check_features
from k3sprio.setup.install.entries import Change, find_changes, missing_folders
from k3sprio.setup.install.payload import PROGRAM, build_payload, kubelet_dir, own_program, unit_dir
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
    needs_restart,
    reload_warnings,
    settings_after,
)
from k3sprio.setup.k3s.kubelet import COPIED_DIR, NO_SWAP, read_kubelet_settings
from k3sprio.setup.k3s.restart import Target
from k3sprio.setup.k3s.service import KubeletService, find_kubelet, without_us
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import own_swap, storage
from k3sprio.setup.swap.sizing import (
    ASSUMED_MEMORY_BYTES,
    choose_layout,
    describe,
    kept_free_percent,
)
from k3sprio.setup.system.units import DROP_IN


@dataclass(frozen=True, slots=True)
class Request:
    """What is left unset stays as the last install had it."""

    swap: SwapChoice | None = None  # only its mode and size count
    encrypt: bool | None = None
    swap_dir: Path | None = None
    swap_behavior: str = ""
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

    @property
    def swap_summary(self) -> str:
        return describe(self.installation.swap) or "k3sprio adds none"


def require_root(machine: Machine, command: str) -> None:
    if machine.live and not machine.privileged:
        raise K3sprioError(f"`k3sprio {command}` needs root. Run it with sudo.")
    if not machine.live and not os.access(machine.root, os.W_OK):
        _warnings(host_checks.check_writable(machine, [RECORD_FILE]))
        raise K3sprioError(f"Cannot write under {machine.root}. Run as root, or as its owner.")


def plan_install(machine: Machine, request: Request) -> InstallPlan:
    require_root(machine, "install")
    _warnings(check_architecture(machine))
    warnings = _warnings([*check_cgroups(machine), *check_features(machine)])
    if machine.live and not machine.exists("/run/systemd/system"):
        raise K3sprioError("systemd is not running here. To prepare an image, use --root DIR.")
    parse_config(machine.read(names.CONFIG_FILE) or "", str(names.CONFIG_FILE))
    record = load_record(machine)
    last = record.installation if record else None
    kubelet = without_us(machine, locate_kubelet(machine, last, request.unit, request.k3s_version))
    warnings += _warnings(kubelet_checks.check_files(machine, kubelet))

    installation, notes = _installation(machine, request, kubelet, last)
    memory_bytes = storage.memory_bytes(machine) or ASSUMED_MEMORY_BYTES
    program, program_notes = _program(machine)
    free_percent = kept_free_percent(
        _image_gc_percent(machine, kubelet, installation.swap_choice.folder)
    )
    units = unit_dir(machine)
    payload = build_payload(kubelet, installation, memory_bytes, program, units, free_percent)
    installation = installation.model_copy(update={"files": tuple(payload)})
    changes = find_changes(machine, payload | _stale(record, payload))
    _warnings(host_checks.check_writable(machine, _written(machine, installation, changes)))
    findings, behavior = _check_outcome(machine, kubelet, changes, installation)
    warnings += notes + program_notes + _warnings(findings)

    if not machine.live:
        return InstallPlan(record, installation, Steps(changes=changes), False, warnings)
    target = Target(
        kubelet.unit.name,
        machine.api(installation.kubeconfig),
        kubelet.node_name,
        request.timeout_s,
    )
    steps = _live_steps(machine, record, installation, changes)
    owed = bool(record and record.restart_owed)
    restart_owed = (
        _swap_shares_move(steps, behavior)
        or (owed and bool(record and record.unfinished))  # cut short before it was verified
        or needs_restart(machine, kubelet, target, changes, owed=owed)
    )
    if restart_owed and request.restart:
        if not (record and record.unfinished):  # which may be why the node is down
            _require_ready(target)
        steps, restart_owed = replace(steps, restart=target, swap_behavior=behavior), False
    elif restart_owed:
        warnings.append(f"To apply the kubelet's settings, run: systemctl restart {target.unit}")
    with suppress(ApiError):
        warnings += _warnings(check_nodes(target.api, target.node_name))
    warnings += reload_warnings(steps, target.api) + _warnings(host_checks.check_sudo(machine))
    return InstallPlan(record, installation, steps, restart_owed, warnings)


def locate_kubelet(
    machine: Machine, last: Installation | None, unit: str, version: str
) -> KubeletService:
    """An image cannot be asked for its version, so there the record's stands in."""
    version = version or (last.k3s_version if last and not machine.live else "")
    try:
        return find_kubelet(machine, unit or (last.unit if last else ""), version)
    except InputError:
        raise
    except K3sprioError:
        if unit or not last:
            raise
        return find_kubelet(machine, "", version)  # k3s was installed again, under another name


def _warnings(findings: Iterable[Finding]) -> list[str]:
    """The warnings among them. Raises if there is a failure."""
    findings = list(findings)
    if failures := [str(finding) for finding in findings if finding.level is Level.FAIL]:
        raise K3sprioError("\n".join([*failures, "Nothing was changed."]))
    return [str(finding) for finding in findings if finding.level is Level.WARN]


def _installation(
    machine: Machine, request: Request, kubelet: KubeletService, last: Installation | None
) -> tuple[Installation, list[str]]:
    earlier = last.swap_choice if last else SwapChoice()
    sized = request.swap or earlier
    kept_encryption = earlier.encrypt and sized.mode in ("auto", "file")
    choice = SwapChoice(
        mode=sized.mode,
        file_bytes=sized.file_bytes,
        encrypt=kept_encryption if request.encrypt is None else request.encrypt,
        folder=request.swap_dir or earlier.folder,
    )
    layout, notes = _layout(machine, kubelet, choice, last)
    kubeconfig = request.kubeconfig or (last.kubeconfig if last else kubelet.kubeconfig(machine))
    if not kubeconfig:
        raise K3sprioError(
            f"{kubelet.unit.name} runs no API server, so this node has no admin kubeconfig. "
            "Copy one here, and name it with --kubeconfig."
        )
    # A node that already lets its pods swap keeps doing so, unless told otherwise.
    present_behavior = read_kubelet_settings(machine, kubelet).swap.behavior
    copy_dir = replace(kubelet, version="v1.32").managed_dir if not kubelet.managed_dir else None
    installation = Installation(
        k3sprio_version=__version__,
        unit=kubelet.unit.name,
        k3s_version=kubelet.version,
        kubeconfig=kubeconfig,
        node_name=kubelet.node_name,
        swap_behavior=request.swap_behavior or (last.swap_behavior if last else present_behavior),
        swap_choice=choice,
        swap=layout,
        copies=(copy_dir / COPIED_DIR / DROP_IN,) if copy_dir else (),
    )
    return installation, notes


def _image_gc_percent(machine: Machine, kubelet: KubeletService, folder: Path) -> int | None:
    """None if the images are on another disk than this folder."""
    shared = any(storage.on_one_filesystem(machine, folder, each) for each in kubelet.image_dirs)
    return read_kubelet_settings(machine, kubelet).image_gc_percent if shared else None


def _layout(
    machine: Machine, kubelet: KubeletService, choice: SwapChoice, last: Installation | None
) -> tuple[SwapLayout, list[str]]:
    if last and last.swap_choice == choice:
        return last.swap, []
    if choice.folder != SwapChoice().folder and not machine.locate(choice.folder).is_dir():
        raise K3sprioError(f"--swap-dir: {choice.folder} is not a directory. Make it first.")
    facts = own_swap.gather_facts(machine, choice, last.swap if last else NO_LAYOUT)
    facts = replace(facts, image_gc_percent=_image_gc_percent(machine, kubelet, choice.folder))
    layout, notes = choose_layout(choice, facts)
    if machine.live:
        own_swap.require_tools(machine, layout)
    if layout == NO_LAYOUT and not facts.areas:
        notes.append("With no swap, batch pods keep their memory requests and can be preempted.")
    bare = [a.path for a in facts.areas if not (a.is_zram or storage.is_encrypted(machine, a.path))]
    if choice.encrypt and bare:
        notes.append(f"{bare[0]} is swap too, and stays unencrypted. Turn it off if that matters.")
    return layout, notes


def _program(machine: Machine) -> tuple[Path | None, list[str]]:
    """What the unit's /usr/local/bin/k3sprio should lead to, unless it is the program itself."""
    if machine.root != Path("/") and not machine.live:
        return None, _warnings(host_checks.check_program(machine))
    program = own_program()
    exposed = f"Root will run {program}, which another user can change. Prefer ./install.sh."
    return None if program == PROGRAM else program, [exposed] if program.stat().st_uid else []


def _stale(record: Record | None, payload: Entries) -> Entries:
    """What an earlier install wrote that this one does not, back as it was."""
    originals = reversed(record.originals.items()) if record else ()
    stale = {path: entry for path, entry in originals if path not in {*payload, PROGRAM}}
    moved = any(path.name == DROP_IN and not affects_systemd(path) for path in stale)
    return stale | dict.fromkeys(record.installation.copies if record and moved else ())


def _written(machine: Machine, installation: Installation, changes: list[Change]) -> list[Path]:
    swap_file = installation.swap.file if machine.live else None
    return [*(change.path for change in changes), RECORD_FILE, *filter(None, [swap_file])]


def _check_outcome(
    machine: Machine, kubelet: KubeletService, changes: list[Change], installation: Installation
) -> tuple[list[Finding], str]:
    """Read the node as it would be afterwards. Also returns the swap behaviour that would win."""
    ours = kubelet_dir(kubelet) / DROP_IN
    kubelet, settings = settings_after(machine, kubelet, changes)
    findings = kubelet_checks.check_ours_wins(kubelet, settings, ours, installation.swap_behavior)
    return [*findings, *kubelet_checks.check_eviction(settings)], settings.swap.behavior


def _live_steps(
    machine: Machine, record: Record | None, installation: Installation, changes: list[Change]
) -> Steps:
    layout = installation.swap
    old_swaps = [swap for swap in record.swaps if swap != layout] if record else []
    for old in old_swaps:
        if reason := own_swap.why_it_must_stay(machine, old):
            raise K3sprioError(f"The swap cannot be changed now. {reason} Try again later.")
    swap_is_right = not old_swaps and own_swap.is_on(machine, layout)
    resuming = bool(record and record.unfinished)
    upgraded = not record or record.installation.k3sprio_version != __version__
    touches_service = any(c.path == PROGRAM or names.UNIT in str(c.path) for c in changes)
    return Steps(
        changes=changes,
        old_swaps=old_swaps,
        make_group=not machine.succeeds("getent", "group", names.GROUP),
        reload=resuming or any(affects_systemd(change.path) for change in changes),
        new_swap=NO_LAYOUT if swap_is_right else layout,
        start_service=upgraded or resuming or touches_service or not machine.is_active(names.UNIT),
        relabel=_to_relabel(machine, changes),
    )


def _to_relabel(machine: Machine, changes: list[Change]) -> tuple[Path, ...]:
    if not machine.exists("/sys/fs/selinux/enforce"):
        return ()
    written = {change.path: change.after for change in changes if change.after}
    targets = (Path(entry.link) for entry in written.values() if entry.link)
    return tuple(dict.fromkeys([*missing_folders(machine, written), *written, *targets]))


def _swap_shares_move(steps: Steps, swap_behavior: str) -> bool:
    """Under LimitedSwap, the kubelet shares out the swap that it found when it started."""
    return swap_behavior != NO_SWAP and (bool(steps.old_swaps) or steps.new_swap != NO_LAYOUT)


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
