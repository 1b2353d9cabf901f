"""Run a custom plugin: exit 0 is healthy, 1 is a problem, and anything else is Unknown."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from k3sprio.config.health import FALSE, TRUE, UNKNOWN
from k3sprio.health.config.definitions import ScriptRule
from k3sprio.health.config.scripts import ScriptError, check_script
from k3sprio.host.systemd import child_environment
from k3sprio.model.quantities import KIB, duration_text
from k3sprio.runtime.worker import Worker

_READ_BYTES = 4 * KIB
_PIPE_BYTES = 64 * KIB
_POLL_S = 0.05
_STATUSES = {0: FALSE, 1: TRUE}


@contextmanager
def run_plugin(rule: ScriptRule, max_bytes: int, worker: Worker) -> Iterator[tuple[str, str]]:
    """Gives the status and the message. It is left only once the process is gone.

    So a script that is stuck in the kernel, as on a dead disk, is reported but never doubled.
    """
    try:
        check_script(Path(rule.path), rule.args)  # it may have changed hands since it was loaded
        child = subprocess.Popen(
            [rule.path, *rule.args],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=child_environment(),
            start_new_session=True,
        )
    except (ScriptError, OSError, ValueError) as error:
        yield UNKNOWN, f"Not run: {error}"
        return
    try:
        _reset_priority(child.pid)
        output = _collect(child, rule.timeout_s, worker)
    finally:
        if (code := child.poll()) is None:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    if code is None:
        yield UNKNOWN, f"{rule.path} timed out after {duration_text(rule.timeout_s)}"
    else:
        message = output.strip()[:max_bytes].decode(errors="ignore")
        fallback = f"{rule.path} ended with status {code}" if code else ""
        yield _STATUSES.get(code, UNKNOWN), message or fallback
    while child.poll() is None and worker.sleep(_POLL_S * 10):
        pass


def _reset_priority(pid: int) -> None:
    """The service is spared by the OOM killer and has a high priority. A script gets neither."""
    with suppress(OSError):
        Path(f"/proc/{pid}/oom_score_adj").write_text("0")
    with suppress(OSError):
        os.setpriority(os.PRIO_PGRP, pid, 0)


def _collect(child: "subprocess.Popen[bytes]", timeout_s: float, worker: Worker) -> bytes:
    """Until it exits, not until the pipe closes: what it left in the background may hold that."""
    assert child.stdout
    output, deadline_s = b"", time.monotonic() + timeout_s
    with child.stdout as pipe:
        os.set_blocking(pipe.fileno(), False)
        while True:
            over = child.poll() is not None or time.monotonic() >= deadline_s
            chunk = pipe.read(_PIPE_BYTES) or b""
            output += chunk[: _READ_BYTES - len(output)]
            if over or not worker.sleep(_POLL_S / 10 if chunk else _POLL_S):
                return output
