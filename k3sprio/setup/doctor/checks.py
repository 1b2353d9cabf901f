"""Every check, in one list. A check that cannot be made says so, and the rest go on."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from k3sprio.config.loading import parse_config
from k3sprio.control.protocol import DeniedError
from k3sprio.kube.client import Api, find_kubeconfig
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.model.status import Status
from k3sprio.setup import cluster
from k3sprio.setup.doctor import cluster_checks, host_checks, kernel_checks, kubelet_checks
from k3sprio.setup.doctor.findings import Finding, Level, failure, of_fault, passed, warning
from k3sprio.setup.install.plan import locate_kubelet
from k3sprio.setup.install.record import Installation, load_record
from k3sprio.setup.k3s.kubelet import read_kubelet_settings
from k3sprio.setup.k3s.mistakes import KNOWN_MINOR
from k3sprio.setup.k3s.service import KubeletService, UnknownVersionError
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap.swapoff import find_dormant_swapoffs

T = TypeVar("T")


def examine(
    machine: Machine | None = None,
    unit: str = "",
    version: str = "",
    kubeconfig: Path | None = None,
) -> list[Finding]:
    """It changes nothing, and takes a few seconds. Without root, some checks are skipped."""
    doctor = _Doctor(machine or Machine())
    doctor.examine(unit, version, kubeconfig)
    return list(dict.fromkeys(doctor.findings))


class _Doctor:
    def __init__(self, machine: Machine) -> None:
        self.findings: list[Finding] = []
        self._machine = machine

    def examine(self, unit: str, version: str, kubeconfig: Path | None) -> None:
        machine = self._machine
        self._check("architecture", kernel_checks.check_architecture(machine))
        self._check("cgroups", kernel_checks.check_cgroups(machine))
        self._check("kernel", kernel_checks.check_features(machine))
        self._check("swap", host_checks.check_swap(machine))
        self._check("config", _check_config(machine))
        records = self._try("install", lambda: [load_record(machine)]) or []
        for record in records:
            self._check("install", host_checks.check_install(machine, record))
        last = next((record.installation for record in records if record), None)
        kubelet = self._try("k3s", lambda: self._find_kubelet(last, unit, version))
        api = self._try("api", lambda: self._connect(kubeconfig, last, kubelet))
        if kubelet:
            self._check("k3s-config", kubelet_checks.check_files(machine, kubelet))
            self._check("swapoff", find_dormant_swapoffs(machine, kubelet.unit.name))
            self._check("kubelet", _check_kubelet(machine, kubelet, api))
            self._check("protection", host_checks.check_protection(machine, kubelet))
        if machine.live:
            self._check("sudo", host_checks.check_sudo(machine))
            self._check("systemd-oomd", host_checks.check_oomd(machine))
            status = self._try("service", machine.service().status)
            self._examine_cluster(api, status, kubelet.node_name if kubelet else "")

    def _find_kubelet(self, last: Installation | None, unit: str, version: str) -> KubeletService:
        try:
            return locate_kubelet(self._machine, last, unit, version)
        except UnknownVersionError:
            version = f"1.{KNOWN_MINOR}"
            message = f"The image's version is unknown, so its files are read as for k3s {version}."
            self.findings.append(warning("k3s", message, "Give it with --k3s-version."))
            return locate_kubelet(self._machine, last, unit, version)

    def _examine_cluster(self, api: Api | None, status: Status | None, node_name: str) -> None:
        if status:
            self._check("service", cluster_checks.check_service(status))
        if api:
            self._check("webhook", cluster_checks.check_webhook(api, node_name))
            self._check("classes", cluster_checks.check_classes(api, status))
        if status:
            self._check("pods", cluster_checks.check_pods(status))
            self._check(
                "allowances", cluster_checks.check_allowances(self._machine.service(), status)
            )

    def _connect(
        self, given: Path | None, last: Installation | None, kubelet: KubeletService | None
    ) -> Api | None:
        if not self._machine.live:
            return None
        known = last.kubeconfig if last else kubelet.kubeconfig(self._machine) if kubelet else None
        api = self._machine.api(
            find_kubeconfig(given or (known if self._machine.privileged else None))
        )
        cluster.node_names(api)
        return api

    def _check(self, name: str, findings: Iterable[Finding]) -> None:
        self._try(name, lambda: self.findings.extend(findings))

    def _try(self, name: str, step: Callable[[], T]) -> T | None:
        try:
            return step()
        except K3sprioError as error:
            self.findings += _explain(name, error, privileged=self._machine.privileged)
        return None


def _explain(name: str, error: K3sprioError, *, privileged: bool) -> list[Finding]:
    faults = error.faults if isinstance(error, InputError) else ()
    barred = name == "api" or any("Permission denied" in fault.message for fault in faults)
    if isinstance(error, DeniedError) or (barred and not privileged):
        return [warning(name, "Not checked, since it needs root.", "Run: sudo k3sprio doctor")]
    if faults:
        return [of_fault(name, Level.FAIL, fault) for fault in faults]
    what, _, fix = str(error).partition(". ")
    fallback = (
        "Check that k3s runs: systemctl status k3s" if name in ("api", "k3s") else "Run it again."
    )
    return [failure(name, f"{what.rstrip('.')}.", fix or fallback)]


def _check_config(machine: Machine) -> Iterator[Finding]:
    text = machine.read(names.CONFIG_FILE)
    parse_config(text or "", str(names.CONFIG_FILE))
    state = "is absent, so the defaults apply" if text is None else "is valid"
    yield passed("config", f"{names.CONFIG_FILE} {state}.")


def _check_kubelet(machine: Machine, kubelet: KubeletService, api: Api | None) -> Iterator[Finding]:
    settings = read_kubelet_settings(machine, kubelet)
    live = (
        cluster.live_kubelet_config(api, cluster.this_node(api, kubelet.node_name)) if api else None
    )
    if api and not live:
        message = "The kubelet does not show its live config, so only its files were read."
        yield warning("kubelet", message, "Check that it runs, with enableDebuggingHandlers on.")
    yield from kubelet_checks.check_in_force(kubelet, settings, live)
    yield from kubelet_checks.check_eviction(settings)
