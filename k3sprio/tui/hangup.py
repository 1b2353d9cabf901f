"""Ends the dashboard with its terminal, also where no SIGHUP comes, as under setsid.

Textual would go on reading the end of its input, on a whole CPU. It cannot exit in order either,
since that writes to the terminal.
"""

import os
import select
import signal
import sys
import threading


def exit_on_hangup() -> None:
    threading.Thread(target=_await_hangup, name="hangup", daemon=True).start()


def _await_hangup() -> None:
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os._exit(128 + signal.SIGHUP)
