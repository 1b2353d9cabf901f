"""Putting the node back as it was. Every step can be taken again, so a cut-short run can too."""

import shutil
import signal
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from k3sprio.admission.restoring import Restoration, plan_restoration
from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.model.workloads import Workload
from k3sprio.setup import cluster
from k3sprio.setup.doctor import kubelet_checks
from k3sprio.setup.doctor.findings import Level
from k3sprio.setup.install import teardown
from k3sprio.setup.install.entries import find_changes, remove_empty_folders, save_record
from k3sprio.setup.install.payload import PROGRAM, SWAP_UNIT
from k3sprio.setup.install.plan import locate_kubelet, require_root
from k3sprio.setup.install.recognition import ENVIRONMENTS, complete_record, unrecognised
from k3sprio.setup.install.record import RECORD_FILE, Fallback, Record, load_record
from k3sprio.setup.install.steps import (
    Say,
    Steps,
    affects_systemd,
    handling,
    needs_restart,
    reload_warnings,
    trying_to,
)
from k3sprio.setup.k3s.restart import Target
from k3sprio.setup.k3s.service import KubeletService, without_us
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import emptying, own_swap

WITHDRAWAL = f"stop {names.UNIT}, resume all batch work, remove the webhook and admit queued pods"
_CERTIFICATES = "*.pem"


@dataclass(slots=True)
class UninstallPlan:
    record: Record | None
    force: bool = False
    pods: list[Workload] = field(default_factory=list)  # that have not finished
    steps: Steps = field(default_factory=Steps)
    last_steps: Steps = field(default_factory=Steps)  # the command stays until it is not needed
    deletions: list[Path] = field(default_factory=list)
    restoration: Restoration = field(default_factory=Restoration)
    kept_classes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    unrecognised: list[str] = field(default_factory=list)  # reported only where the record is gone

    @property
    def described(self) -> list[str]:
        deletions = (f"delete {path}" for path in self.deletions)
        parts = self.restoration, self.steps, self.last_steps
        return [*(step for part in parts for step in part.described), *deletions]

    @property
    def lowered_pods(self) -> list[str]:
        return [pod.title for pod in self.restoration.lowered]

    @property
    def raised_probe_pods(self) -> list[str]:
        return [pod.title for pod in self.restoration.with_raised_probes]


def plan_uninstall(
    machine: Machine, *, purge: bool, force: bool, restart: bool, timeout_s: float
) -> UninstallPlan:
    require_root(machine, "uninstall")
    stored = load_record(machine)
    record = complete_record(machine, stored)
    plan = UninstallPlan(record, force, deletions=_deletions(machine, record, purge=purge))
    if record and not stored:
        plan.warnings.append(
            f"{RECORD_FILE} is gone, so k3sprio's files were found by their paths and content. "
            "A file of yours that the install replaced cannot be put back."
        )
    plan.unrecognised = [] if stored else unrecognised(machine, record)
    if left := ", ".join(plan.unrecognised):
        plan.warnings.append(f"These may be yours, so they stay. If not, remove them: {left}")
    if not record:
        return plan
    changes = find_changes(machine, dict(reversed(record.originals.items())))
    plan.steps = Steps(changes=[change for change in changes if change.path != PROGRAM])
    plan.last_steps = Steps(changes=[change for change in changes if change.path == PROGRAM])
    if not machine.live:
        return plan
    api = machine.api(record.installation.kubeconfig)
    unit, kubelet, hindrance = _unit_to_restart(machine, record)
    obstacles = _check_workloads(machine, api, plan, record, k3s_is_there=bool(unit))
    if obstacles and not force:
        raise K3sprioError("\n".join([*obstacles, "Nothing was changed. To go on anyway: --force"]))

    reload = bool(record.unfinished) or any(affects_systemd(change.path) for change in changes)
    plan.steps = replace(plan.steps, old_swaps=record.swaps, reload=reload)
    plan.warnings += [*obstacles, *reload_warnings(plan.steps, api)]
    target = Target(unit, api, record.installation.node_name, timeout_s)
    if unit and needs_restart(machine, kubelet, target, changes, owed=bool(record.unfinished)):
        if restart and not hindrance:
            plan.steps = replace(plan.steps, restart=target)
        else:
            note = f"{unit} keeps its kubelet settings until it restarts. {hindrance}"
            plan.warnings.append(note.strip())
    return plan


def _unit_to_restart(machine: Machine, record: Record) -> tuple[str, KubeletService | None, str]:
    """k3s's unit and settings, if k3s is still installed, and why a restart would be unwise."""
    try:
        kubelet = without_us(machine, locate_kubelet(machine, record.installation, "", ""))
        findings = list(kubelet_checks.check_files(machine, kubelet))
    except InputError as error:
        return record.installation.unit, None, str(error)
    except K3sprioError:
        return "", None, ""
    unit = kubelet.unit
    if machine.unit_state(unit)["ActiveState"] == "inactive":
        return unit, kubelet, "It is stopped now."
    failures = (str(finding) for finding in findings if finding.level is Level.FAIL)
    return unit, kubelet, " ".join(failures)


def _check_workloads(
    machine: Machine, api: Api, plan: UninstallPlan, record: Record, *, k3s_is_there: bool
) -> list[str]:
    """What speaks against uninstalling now. What stays behind in the cluster goes in the plan."""
    obstacles = []
    try:
        items = list(cluster.unfinished_pods(api))
        pods, plan.restoration = list(map(parse_pod, items)), plan_restoration(api, items)
        classes = cluster.classes_in_use(api)
    except ApiError as error:
        pods, classes = [], {}
        if k3s_is_there and not record.unfinished:  # else it may be down because of us
            obstacles.append(f"{error}\nQueued pods would stay queued. Start k3s first.")
    # With its requests back, a queued pod waits for the scheduler, and needs no room yet.
    admitted = [pod for pod in pods if not pod.gated]
    if reason := own_swap.why_it_must_stay(machine, record.installation.swap, admitted):
        ending = "Wait for some pods to finish, or delete them."
        if plan.force:
            ending = "The pods with most in swap are killed until the rest fits."
        obstacles.append(f"{reason} {ending}")
    plan.pods, plan.kept_classes = pods, sorted(classes)
    for name, user in classes.items():
        plan.warnings.append(f"The PriorityClass {name} stays: {user} uses it.")
    advice = "Wait for them to finish, or delete them."
    if lowered := ", ".join(plan.lowered_pods):
        obstacles.append(
            "These pods cannot be given their requests back, so the scheduler would place other "
            f"pods in memory that they use: {lowered}. {advice}"
        )
    if raised := ", ".join(plan.raised_probe_pods):
        obstacles.append(
            "These pods would keep a raised failureThreshold, so nothing would restart them if "
            f"they hang: {raised}. {advice}"
        )
    return obstacles


def _deletions(machine: Machine, record: Record | None, *, purge: bool) -> list[Path]:
    state = [path for path in machine.children(names.STATE_DIR) if path != RECORD_FILE]
    caches = (
        path for path in state if path.match(_CERTIFICATES) or path.name == names.KEPT_CONFIG_MAP
    )
    paths = state if purge else list(caches if record else ())
    if not record:
        return paths
    environments = machine.resolve(ENVIRONMENTS)
    if PROGRAM in record.originals and machine.resolve(PROGRAM).is_relative_to(environments):
        paths.append(ENVIRONMENTS)
    if not machine.live:  # an image that has been booted
        files = (swap.file for swap in record.swaps if swap.file)
        paths += [file.parent for file in files if machine.exists(file.parent)]
    return paths


@trying_to("finish uninstalling")
def uninstall(machine: Machine, plan: UninstallPlan, say: Say) -> list[str]:
    """Returns warnings."""
    warnings = []
    with handling(signal.SIG_IGN, signal.SIGHUP):
        if record := plan.record:
            warnings = _take_down(machine, plan, record, say)
        for path in plan.deletions:
            say(f"delete {path}")
            with trying_to(f"delete {path}"):
                _delete(machine.locate(path, follow=False))
        if record:
            teardown.forget(machine, record)
        else:
            remove_empty_folders(machine, [names.STATE_DIR])
    return warnings


def _take_down(machine: Machine, plan: UninstallPlan, record: Record, say: Say) -> list[str]:
    installation = record.installation
    unfinished = record.unfinished or Fallback(installation=installation, files={})
    try:
        save_record(
            machine, record.model_copy(update={"unfinished": unfinished, "restart_owed": True})
        )
    except OSError:
        say("go on without updating the record")  # a full disk may be why the swap has to go
    left = not machine.live or teardown.withdraw(machine, installation, say)
    # Here the service has stopped, and pods run freely and still have their swap.
    _empty_swap(machine, plan, record, say)
    try:
        plan.steps.take(machine, say)
    except K3sprioError as error:
        raise K3sprioError(f"{error}\nRun `k3sprio uninstall` again to finish.") from None
    if not left:
        left = teardown.leave_cluster(machine, installation, say)
    plan.last_steps.take(machine, say)
    if left:
        return []
    return [
        "The API server was not reached. If the cluster is still in use, run `kubectl delete "
        f"mutatingwebhookconfiguration {names.WEBHOOK_CONFIGURATION}`, and recreate queued pods."
    ]


def _empty_swap(machine: Machine, plan: UninstallPlan, record: Record, say: Say) -> None:
    """No file has changed yet, so if this fails, the service can take over again."""
    if not machine.live:
        for layout in record.swaps:
            own_swap.wipe_in_image(machine, layout)
        return
    try:
        emptying.empty(machine, record, plan.pods, say, force=plan.force)
    except K3sprioError as error:
        say(f"turn the swap on again, and start {names.UNIT}")
        for unit in (SWAP_UNIT, names.UNIT):
            with suppress(K3sprioError):
                machine.systemctl.restart(unit)
        advice = "Free some memory" if plan.force else "Wait for pods to finish, or add --force"
        raise K3sprioError(
            f"{error}\nThe swap could not be turned off, so k3sprio was started again. "
            f"{advice}, and run `k3sprio uninstall` again."
        ) from None


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
