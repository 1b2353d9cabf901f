"""Whether the distribution asks for a reboot, and whether its packages are being changed."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from k3sprio.host import apt
from k3sprio.host.cgroup.tree import read_file
from k3sprio.model.plans import NEVER_S

_FLAGS = ("run/reboot-required", "run/reboot-needed")  # Debian's and SUSE's
_LOCKS = (
    *("run/unattended-upgrades.lock", "var/lib/dpkg/lock-frontend", "var/lib/dpkg/lock"),
    *("var/lib/rpm/.rpm.lock", "usr/lib/sysimage/rpm/.rpm.lock"),
)
# In a unit of its own, since dnf writes where the service may not, and is as large as all of it.
_ASK_DNF = (
    *("systemd-run", "--quiet", "--collect", "--pipe", "--nice=19", "--setenv=LC_ALL=C"),
    *("/usr/bin/dnf", "--disablerepo=*", "needs-restarting", "-r"),
)
_ASK_DNF_EVERY_S = 3600


class Updates:
    def __init__(self, root: Path, run: Callable[..., str]) -> None:
        self._root, self._run = root, run
        self._dnf_said, self._dnf_asked_s = "", NEVER_S

    def need_reboot(self) -> bool:
        if any((self._root / flag).exists() for flag in _FLAGS):
            return True
        is_due = time.monotonic() - self._dnf_asked_s >= _ASK_DNF_EVERY_S
        if is_due and (self._root / "usr/bin/dnf").exists():
            self._dnf_asked_s = time.monotonic()
            self._dnf_said = self._run(*_ASK_DNF, check=False)
        return "Reboot is required" in self._dnf_said  # it also exits with 1 when it fails

    def are_being_installed(self) -> bool:
        """Debian asks for the reboot before the new kernel is in the boot menu."""
        return any(_is_locked(self._root / lock) for lock in _LOCKS)

    def automatic_reboot(self) -> apt.AutomaticReboot:
        return apt.read_automatic_reboot(
            lambda folder: (folder / each.name for each in self._root.glob(f".{folder}/*")),
            lambda file: read_file(f"{self._root}{file}") or "",
        )

    def are_taken_over(self) -> bool:
        is_there = Path(f"{self._root}{apt.TAKEOVER_FILE}").exists()
        return is_there and self.automatic_reboot().is_taken_over


def _is_locked(path: Path) -> bool:
    """It only asks. To take the lock for an instant could make the package manager fail."""
    with suppress(OSError), path.open("rb") as file:
        try:
            os.lockf(file.fileno(), os.F_TEST, 0)
        except (PermissionError, BlockingIOError):
            return True
    return False
