"""kured and the system-upgrade-controller, where they would end a batch Job that is running."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from k3sprio.model.names import title_of
from k3sprio.model.workloads import Json

PLAN_KIND, PLANS = "Plan.upgrade.cattle.io", "/apis/upgrade.cattle.io/v1/plans"
_KURED_IMAGE = re.compile(r"(.*/)?kured([:@].*)?")
_LEAST_DEADLINE_S = 86400
_KURED_FIX = (
    "Give it --reboot-sentinel-command='sh -c \"test -e /run/reboot-required && "
    "/usr/local/bin/k3sprio drain --timeout 0\"'."
)
_PLAN_FIX = (
    "Add `jobActiveDeadlineSecs: 0` and `prepare: {image: 'busybox:1.37', securityContext: "
    "{privileged: true}, command: [chroot, /host, sh, -c], args: ['/usr/local/bin/k3sprio drain && "
    "systemd-run --collect --on-active=10min /usr/local/bin/k3sprio drain --cancel']}`."
)


class Hazard(NamedTuple):
    message: str
    fix: str


def kured_hazards(daemon_set: Json) -> Iterator[Hazard]:
    containers = _at(daemon_set, "spec", "template", "spec", "containers")
    for container in containers if isinstance(containers, list) else ():
        is_kured = _KURED_IMAGE.fullmatch(str(_at(container, "image")))
        if is_kured and "k3sprio" not in _command_of(container):
            message = f"kured ({_title(daemon_set)}) would drain and reboot under a running Job."
            yield Hazard(message, _KURED_FIX)


def plan_hazards(plan: Json) -> Iterator[Hazard]:
    """One that only restarts k3s is harmless, since pods outlive that."""
    name, deadline_s = (
        f"The upgrade Plan {_title(plan)}",
        _at(plan, "spec", "jobActiveDeadlineSecs"),
    )
    drains = _at(plan, "spec", "drain") is not None
    reboots = re.search(r"\breboot\b|\bshutdown\b", _command_of(_at(plan, "spec", "upgrade")))
    if "k3sprio" in _command_of(_at(plan, "spec", "prepare")):
        if not isinstance(deadline_s, int) or not (
            deadline_s == 0 or deadline_s >= _LEAST_DEADLINE_S
        ):
            message = f"{name} waits for batch work, but its deadline may end it first."
            yield Hazard(message, "Add `jobActiveDeadlineSecs: 0`.")
    elif drains or reboots:
        verb = "drain" if drains else "reboot"
        yield Hazard(f"{name} would {verb} the node under a running Job.", _PLAN_FIX)


def _command_of(container: Any) -> str:
    return " ".join(str(_at(container, key)) for key in ("command", "args", "env", "envs"))


def _title(item: Json) -> str:
    return title_of(*(str(_at(item, "metadata", key) or "")[:100] for key in ("namespace", "name")))


def _at(value: Any, *keys: str) -> Any:
    """`plan` reads files that no server has checked."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
