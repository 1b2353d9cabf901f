"""The lab's processes on the host. They outlive the run that starts them, if it so wishes."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from . import network
from .settings import RUN
from .waiting import wait_for

# Emulation makes the box slow enough without sharing the host's CPUs.
NICENESS = -10


def start(name, *command):
    # The shell exits at once, so the daemon is nobody's child to be waited for.
    detach = f'setsid "$@" </dev/null >>{name}.log 2>&1 & echo $!'
    words = ["sh", "-c", detach, "-", "nice", f"-n{NICENESS}", *network.ENTER, *map(str, command)]
    environment = {"PATH": os.environ["PATH"], "HOME": str(RUN)}
    pid = int(subprocess.check_output(words, cwd=RUN, env=environment))
    (RUN / f"{name}.pid").write_text(f"{pid} {_start_time(pid)}")
    # Where the kernel groups processes by session, niceness counts only for the group.
    with contextlib.suppress(OSError):
        wait_for(lambda: not pid_of(name) or os.getsid(pid) == pid, 5, f"{name}'s session", 0.01)
        Path(f"/proc/{pid}/autogroup").write_text(str(NICENESS))


def pid_of(name):
    """The daemon's process ID, unless it has ended or the ID has passed to another process."""
    try:
        pid, started = (RUN / f"{name}.pid").read_text().split()
    except FileNotFoundError:
        return None
    return int(pid) if _start_time(pid) == int(started) != 0 else None


def stop(*names):
    for pid in filter(None, map(pid_of, names)):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
    wait_for(lambda: not any(map(pid_of, names)), 30, f"the end of {names}", 0.02)


def _start_time(pid):
    try:
        fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return 0
    state, threads, started = fields[0], int(fields[17]), int(fields[19])
    return 0 if state == "Z" and threads == 1 else started
