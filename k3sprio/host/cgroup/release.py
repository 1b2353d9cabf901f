"""Undoing every restraint on record, with nothing else running.

This runs as the unit's ExecStopPost, so it imports next to nothing.
"""

from dataclasses import dataclass, field
from pathlib import Path

from k3sprio.host.cgroup.background import remove_background_cgroup
from k3sprio.host.cgroup.tree import ROOT, Cgroup, kubepods
from k3sprio.host.cgroup.writer import FREEZE, CgroupFile, read_intent, try_write
from k3sprio.host.network import cake
from k3sprio.model import names

INTENT_FILE = names.RUN_DIR / "restraints.json"


@dataclass(slots=True)
class Released:
    restored: list[str] = field(default_factory=list)  # paths of cgroup files and network devices
    failures: list[str] = field(default_factory=list)


def release_restraints(intent_file: Path = INTENT_FILE, root: Cgroup = ROOT) -> Released:
    """Put back all that is on record, and thaw every pod, on record or not."""
    result = Released()
    wanted = {CgroupFile(each, FREEZE): "0" for top in kubepods(root) for each in top.tree()}
    try:
        for file, original in read_intent(intent_file).items():
            if file.cgroup.inode() == original.inode:
                wanted[file] = original.value
    except FileNotFoundError:
        pass
    except (OSError, ValueError, KeyError, TypeError) as error:
        result.failures.append(
            f"{intent_file} is unreadable ({error}), so CPU caps may remain. "
            "To clear them, run: sudo systemctl daemon-reload"
        )
    for file, value in wanted.items():
        if file.read() in (value, None):
            continue
        if failure := try_write(file, value):
            result.failures.append(failure)
        else:
            result.restored.append(file.path)
    remove_background_cgroup(root)
    _stop_shaping(root.parent.parent / "class/net", result)
    if not result.failures and intent_file.exists():
        intent_file.unlink()
    return result


def _stop_shaping(devices: Cgroup, result: Released) -> None:
    if found := [(devices / name).path for name in cake.DEVICES if devices.has(name)]:
        try:
            cake.remove()
            result.restored += found
        except OSError as error:
            result.failures.append(
                f"Cannot remove the shaping of the uplink: {error.strerror}. A reboot removes it."
            )
