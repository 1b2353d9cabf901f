"""The real `k3sprio top`, on a terminal that does not control it and so sends it no SIGHUP."""

import os
import pty
import signal
import subprocess
import sys


def test_the_dashboard_ends_when_its_terminal_is_gone(rig):
    ours, theirs = pty.openpty()
    settings = {
        "TERM": "xterm-256color",
        "K3SPRIO_SOCKET": rig.client.path,
        "K3SPRIO_HISTORY": rig.history.path,
    }
    command = [sys.executable, "-m", "k3sprio", "top"]
    with subprocess.Popen(command, env=settings, stdin=theirs, stdout=theirs, stderr=theirs) as top:
        os.close(theirs)
        try:
            with os.fdopen(ours, "rb", buffering=0) as terminal:
                drawn = b""
                while b"Workloads" not in drawn:
                    drawn += terminal.read(1 << 16)
            assert top.wait(timeout=30) == 128 + signal.SIGHUP
        finally:
            top.kill()
