"""The real engine and history, wired to local processes in a temporary directory."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from k3sprio.config.settings import Config
from k3sprio.control.client import Client
from k3sprio.control.server import ControlServer
from k3sprio.demo import janitor
from k3sprio.demo.backend import RATE_WINDOW_S, ProcessBackend
from k3sprio.demo.jobs import Job
from k3sprio.engine.commands import Command
from k3sprio.engine.loop import Engine
from k3sprio.history.reader import History
from k3sprio.history.recorder import HistoryRecorder
from k3sprio.history.records import Row
from k3sprio.model.errors import K3sprioError
from k3sprio.model.events import SELF
from k3sprio.model.workloads import Workload

# The pool would throttle batch work for an unlabelled neighbour too, and the run that stands for
# a node without k3sprio must see no restraint at all.
SETTINGS = {"pool": {"cpu": {"requests": {"enabled": False}}}}


class Stage:
    def __init__(self, directory: Path, stack: ExitStack) -> None:
        config = Config.model_validate(SETTINGS)
        self.directory = directory
        self.history = History(directory / "history.db")
        self._stack = stack
        self._backend = ProcessBackend()
        self._recorder = stack.enter_context(
            closing(HistoryRecorder(self.history.path, config.history))
        )
        self._engine = Engine(self._backend, config, [self._recorder])
        self._loop = threading.Thread(target=self._engine.run, name="engine", daemon=True)
        self._loop.start()
        stack.callback(self._loop.join)
        stack.callback(self._engine.stop)
        self._reconcile_now()

    def listen(self) -> Client:
        """Open the control socket, for a dashboard."""
        path = self.directory / "control.sock"
        self._stack.enter_context(closing(ControlServer(path, self._engine))).start()
        return Client(path)

    def place(self, workload: Workload, job: Job | None) -> None:
        self._backend.place(workload, job)
        self._reconcile_now()

    def remove(self, workload: Workload) -> None:
        self._backend.remove(workload.uid)
        self._reconcile_now()

    def keep_up(self) -> None:
        """A process that ends tells the engine nothing, so it has to be woken."""
        if not self._loop.is_alive():
            raise K3sprioError("The demo's engine has stopped")
        if self._engine.seconds_since_tick() > RATE_WINDOW_S:
            self._engine.nudge()

    def settled_history(self) -> list[Row]:
        self._reconcile_now()
        self._recorder.flush()
        return list(self.history.rows())

    def _reconcile_now(self) -> None:
        self._engine.submit(Command("refresh", SELF))


@contextmanager
def open_stage() -> Iterator[Stage]:
    if sys.platform != "linux":
        raise K3sprioError("The demo needs Linux, as k3sprio does. Try it in a VM or a container")
    with scratch_directory() as directory, ExitStack() as stack:
        yield Stage(directory, stack)


@contextmanager
def scratch_directory() -> Iterator[Path]:
    """It is removed even if this process is killed."""
    # In a session of its own, a signal to our whole process group does not reach it.
    with subprocess.Popen(
        [sys.executable, "-I", "-S", janitor.__file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        assert child.stdout
        answer = os.fsdecode(child.stdout.readline().rstrip(b"\n"))
        if not Path(answer).is_absolute():
            raise K3sprioError(f"The demo needs a temporary directory: {answer}. Set TMPDIR")
        yield Path(answer)
