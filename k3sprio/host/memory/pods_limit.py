"""The swap limit that the cgroup of all pods had before k3sprio lowered it.

The lower limit outlives the service, so the original is kept apart from the restraints.
"""

from contextlib import suppress
from pathlib import Path

from k3sprio.files.atomic import write_atomically
from k3sprio.host.cgroup.tree import ROOT, Cgroup, kubepods, read_file
from k3sprio.host.cgroup.writer import SWAP_MAX
from k3sprio.model import names


def _file(root: Cgroup) -> str:
    return f"{root.path.removesuffix(ROOT.path)}{names.RUN_DIR}/kubepods.{SWAP_MAX}"


def saved_limit(root: Cgroup) -> str | None:
    """None if k3sprio has left the limit alone since boot."""
    return read_file(_file(root))


def save_limit(root: Cgroup, limit: str) -> None:
    with suppress(OSError):  # keeping secrets off the disk matters more
        write_atomically(Path(_file(root)), limit.encode())


def own_limit_bytes(root: Cgroup) -> int | None:
    """The one that the operator set, if there is one."""
    found = [top.read(SWAP_MAX) for top in kubepods(root)]  # first, since it is lowered last
    text = saved_limit(root) or found[0] or found[1]
    return int(text) if text and text.isdigit() else None
