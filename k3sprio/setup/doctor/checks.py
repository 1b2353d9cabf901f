"""Every check, in one list. A check that cannot be made says so, and the rest go on."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from k3sprio.config.loading import parse_config
from k3sprio.control.protocol import DeniedError
from k3sprio.kube.client import find_kubeconfig
from k3sprio.model import names
from k3sprio.model.errors import InputError, K3sprioError
from k3sprio.setup import cluster
from k3sprio.setup.doctor import cluster_checks, host_checks, kubelet_checks, swap_checks
from k3sprio.setup.doctor.findings import Finding, Level, failure, of_fault, passed, warning
from k3sprio.setup.doctor.platform_checks import check_cgroups, check_platform
from k3sprio.setup.doctor.reboot_checks import check_reboots
from k3sprio.setup.install.plan import locate_kubelet
from k3sprio.setup.install.record import load_record
from k3sprio.setup.k3s.mistakes import KNOWN_MINOR
from k3sprio.setup.k3s.service import UnknownVersionError
from k3sprio.setup.machine import Machine
from k3sprio.setup.swap import storage


def examine(
    machine: Machine | None = None,
    unit: str = "",
    version: str = "",
    kubeconfig: Path | None = None,
) -> list[Finding]:
    """It changes nothing, and takes a few seconds. Without root, some checks are skipped."""
    machine = machine or Machine()
    found: list[Finding] = []
    last = kubelet = api = status = None

    @contextmanager
    def checking(name: str) -> Iterator[None]:
        try:
            yield
        except K3sprioError as error:
            found.extend(_explain(name, error, privileged=machine.privileged))

    with checking("platform"):
        found += check_platform(machine)
        found += check_cgroups(machine)
    with checking("swap"):
        found += swap_checks.check_swap(machine)
    with checking("config"):
        found.append(_check_config(machine))
    with checking("install"):
        last = record.installation if (record := load_record(machine)) else None
        found += host_checks.check_install(machine, record)
    with checking("k3s"):
        try:
            kubelet = locate_kubelet(machine, last, unit, version)
        except UnknownVersionError:
            version = f"1.{KNOWN_MINOR}"
            message = f"The image's version is unknown, so its files are read as for k3s {version}."
            found.append(warning("k3s", message, "Give it with --k3s-version."))
            kubelet = locate_kubelet(machine, last, unit, version)
    if machine.live:
        with checking("api"):
            known = last.kubeconfig if last else kubelet.kubeconfig(machine) if kubelet else None
            file = find_kubeconfig(kubeconfig or (known if machine.privileged else None))
            api = cluster.reached(machine.api(file))
    if kubelet:
        with checking("k3s-config"):
            found += kubelet_checks.check_files(machine, kubelet)
            found += swap_checks.check_etcd(machine, kubelet, storage.disk_swap(machine))
        with checking("kubelet"):
            found += host_checks.check_protection(machine, kubelet.unit)
            found += kubelet_checks.check_in_force(machine, kubelet, api)
    if machine.live:
        with checking("systemd-oomd"):
            found += host_checks.check_sudo(machine)
            found += host_checks.check_oomd(machine)
        with checking("service"):
            status = machine.service().status()
            found += cluster_checks.check_service(status)
            found += cluster_checks.check_pods(status)
            found += cluster_checks.check_allowances(machine.service(), status)
    if api:
        with checking("webhook"):
            found += cluster_checks.check_webhook(api, kubelet.node_name if kubelet else "")
        with checking("classes"):
            found += cluster_checks.check_classes(api, status)
    with checking("reboots"):
        found += check_reboots(machine, api)
    return list(dict.fromkeys(found))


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


def _check_config(machine: Machine) -> Finding:
    text = machine.read(names.CONFIG_FILE)
    parse_config(text or "", str(names.CONFIG_FILE))
    state = "is absent, so the defaults apply" if text is None else "is valid"
    return passed("config", f"{names.CONFIG_FILE} {state}.")
