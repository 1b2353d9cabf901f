"""The lines of the files with which an install prepares the node for reboots."""

from pathlib import Path

from k3sprio.host import apt
from k3sprio.host.systemd import LOGIND_DROP_IN
from k3sprio.setup.machine import Machine
from k3sprio.setup.system.units import ADMIN_UNITS, DROP_IN

SHUTDOWN_UNIT = "k3sprio-shutdown.service"
SHUTDOWN_FILES: dict[Path, tuple[str, ...]] = {
    ADMIN_UNITS / "cri-containerd-.scope.d" / DROP_IN: (
        "[Unit]",
        "# At a shutdown, a container gets SIGTERM once it has been thawed and k3s has stopped,",
        "# and it keeps swap, the disks and the network until it has ended.",
        "Conflicts=shutdown.target",
        f"Before=shutdown.target {SHUTDOWN_UNIT}",
        "After=sysinit.target swap.target network.target",
    ),
    LOGIND_DROP_IN: (
        "[Login]",
        "# A UPS or a hypervisor may press these keys, and k3sprio's inhibitor must not stop that.",
        "PowerKeyIgnoreInhibited=yes",
        "RebootKeyIgnoreInhibited=yes",
    ),
}
TAKEOVER_LINES = (
    "# k3sprio makes this reboot in its place, once batch work has finished.",
    f'{apt.KEY} "false";',
)


def automatic_reboot(machine: Machine) -> apt.AutomaticReboot:
    if not machine.exists(apt.PROGRAM):
        return apt.AutomaticReboot()
    return apt.read_automatic_reboot(machine.children, machine.read_if_possible)
