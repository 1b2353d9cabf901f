"""The real `k3sprio top`, on a terminal that does not control it and so sends it no SIGHUP."""

import fcntl
import os
import pty
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

ROWS, COLUMNS = 50, 200


@contextmanager
def top_on_a_terminal(socket_path, history_path):
    """Yields the process, and our end of its terminal."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", ROWS, COLUMNS, 0, 0))
    settings = {
        "TERM": "xterm-256color",
        "LANG": "C.UTF-8",
        "K3SPRIO_SOCKET": socket_path,
        "K3SPRIO_HISTORY": history_path,
    }
    command = [sys.executable, "-m", "k3sprio", "top"]
    process = subprocess.Popen(command, env=settings, stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    with process, os.fdopen(ours, "r+b", buffering=0) as terminal:
        try:
            yield process, terminal
        finally:
            process.kill()
