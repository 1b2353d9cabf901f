"""One user of the lab at a time, served in order of arrival.

Each user holds an flock on a ticket of its own and waits for every earlier ticket. The kernel
drops the lock when its holder dies, so a killed run blocks nobody.
"""

import contextlib
import fcntl
import os
import shlex
import sys
import time

from .settings import HOME

QUEUE = HOME / "queue"
# Set while the lock is held, so that a child process may use the lab as well.
HELD = "K3SPRIO_LAB_HELD"


@contextlib.contextmanager
def turn(say=print):
    if os.environ.get(HELD):
        yield
        return
    QUEUE.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        with (HOME / "queue.lock").open("w") as door:
            fcntl.flock(door, fcntl.LOCK_EX)
            ahead = users()
            path = QUEUE / f"{time.time_ns()}-{os.getpid()}"
            ticket = stack.enter_context(path.open("w"))
            stack.callback(path.unlink, missing_ok=True)
            fcntl.flock(ticket, fcntl.LOCK_EX)
            command = shlex.join(sys.argv[1:])
            print(f"pid {os.getpid()} at {time.strftime('%X')}: {command}", file=ticket, flush=True)
        for earlier, who in ahead.items():
            say(f"lab: waiting for {who}")
            with contextlib.suppress(FileNotFoundError), earlier.open() as file:
                fcntl.flock(file, fcntl.LOCK_SH)
        os.environ[HELD] = "1"
        stack.callback(os.environ.pop, HELD)
        yield


def users():
    """The live tickets and who took them, the holder's first."""
    live = {}
    for path in sorted(QUEUE.glob("*")):
        with contextlib.suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                live[path] = file.read().strip()
    return live
