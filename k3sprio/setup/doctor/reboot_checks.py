"""Checks for whatever would reboot or drain the node under a running Job."""

import re
from collections.abc import Iterator
from pathlib import Path

from k3sprio.host import apt
from k3sprio.kube.client import Api, ApiError
from k3sprio.kube.upgraders import PLANS, kured_hazards, plan_hazards
from k3sprio.model import names
from k3sprio.setup.doctor.findings import Finding, passed, warning
from k3sprio.setup.install.shutdown import automatic_reboot
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.units import Units, ini_settings

CHECK = "reboots"
_DNF_FILE = Path("/etc/dnf/automatic.conf")
_DNF_TIMER = re.compile(r"dnf5?-automatic(-install)?\.timer")
_INSTEAD = f"and `reboot: {{when-required: true}}` in {names.CONFIG_FILE}"


def check_reboots(machine: Machine, api: Api | None) -> list[Finding]:
    found = [*check_updaters(machine), *(_check_controllers(api) if api else ())]
    if automatic_reboot(machine).is_taken_over:
        found.append(passed(CHECK, "k3sprio has taken over the reboot of unattended-upgrades."))
    return found or [passed(CHECK, "Nothing was found that would reboot under a running Job.")]


def check_updaters(machine: Machine) -> Iterator[Finding]:
    if (settings := automatic_reboot(machine)).asked_in and not settings.is_taken_over:
        yield warning(
            CHECK,
            f"unattended-upgrades would reboot under a running Job, as {settings.asked_in} asks.",
            f'Run `k3sprio install --take-over-reboot`. Or write `{apt.KEY} "false";` there, '
            f"{_INSTEAD}.",
        )
    rows = ini_settings(machine, _DNF_FILE)
    commands = {key: (value, at) for section, key, value, at in rows if section == "commands"}
    when, source = commands.get("reboot", ("never", None))
    waits = when == "never" or "k3sprio" in commands.get("reboot_command", ("",))[0]
    if not waits and any(map(_DNF_TIMER.fullmatch, Units(machine).started())):
        message = f"dnf-automatic would reboot under a running Job, as {source} asks."
        yield warning(CHECK, message, f"Write `reboot = never` there, {_INSTEAD}.")


def _check_controllers(api: Api) -> Iterator[Finding]:
    for path, hazards in (("/apis/apps/v1/daemonsets", kured_hazards), (PLANS, plan_hazards)):
        try:
            yield from (warning(CHECK, *each) for item in api.items(path) for each in hazards(item))
        except ApiError as error:
            if error.status != 404:  # the cluster has no such kind
                raise
