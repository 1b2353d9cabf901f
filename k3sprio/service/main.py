"""The service: the one place where the parts are wired together."""

import gc
import os
import signal
import threading
import time
from pathlib import Path

from k3sprio.config.loading import load_config
from k3sprio.config.settings import Config
from k3sprio.control.endpoints import MetricsServer
from k3sprio.control.metrics import Metrics
from k3sprio.control.protocol import socket_path
from k3sprio.control.server import ControlServer, text_of
from k3sprio.engine.loop import Engine, Recorder
from k3sprio.health.service import Health
from k3sprio.history.database import history_path
from k3sprio.history.recorder import HistoryRecorder
from k3sprio.host import systemd
from k3sprio.host.alarms import start_alarms
from k3sprio.host.cgroup.release import release_restraints
from k3sprio.host.cgroup.tree import ROOT, Cgroup
from k3sprio.host.cgroup.writer import OwnWeight
from k3sprio.host.features import require_cgroup_v2
from k3sprio.host.lock import require_root, take_lock
from k3sprio.host.syscalls import lock_in_memory, return_free_heap
from k3sprio.kube.client import Api
from k3sprio.kube.events import EventRecorder
from k3sprio.model import names
from k3sprio.model.errors import K3sprioError
from k3sprio.model.plans import Plan
from k3sprio.model.snapshots import Observation
from k3sprio.model.workloads import Json
from k3sprio.runtime import precedence
from k3sprio.runtime.log import LogRecorder, log
from k3sprio.runtime.watchdog import Watchdog
from k3sprio.runtime.worker import Worker
from k3sprio.service.backend import NodeBackend
from k3sprio.service.config_source import ConfigSource
from k3sprio.service.network import Network

_LAST_EVENTS_S, _WITHDRAW_S = 2, 10


def run(kubeconfig: Path, node_name: str | None, config_file: Path | None, dry_run: bool) -> None:
    config = load_config(config_file)
    require_cgroup_v2()
    require_root("run the service")
    take_lock()
    if not dry_run:  # what a crash left behind
        for failure in release_restraints().failures:
            log.error("%s", failure)
    Service(Api(kubeconfig), node_name, config, config_file, dry_run).run()


class Service:
    """The engine and its backend need each other, so this stands in as the engine's `Backend`."""

    def __init__(
        self,
        api: Api,
        node_name: str | None,
        config: Config,
        config_file: Path | None,
        dry_run: bool,
        *,
        root: Cgroup = ROOT,
        proc: str = "/proc",
    ) -> None:
        self._dry_run, self._root = dry_run, root
        self._started_at = time.time()
        self._crashed = self._hung_up = False
        self._watchdog = Watchdog(lambda: systemd.notify("WATCHDOG=1"))

        metrics, self._events = Metrics(), EventRecorder(api)
        self._reloader = Worker("reload", self._reload_when_woken, essential=True)
        events = None if dry_run else self._events
        self._config_source = ConfigSource(api, config, config_file, events, self._reloader.wake)
        config = self._config_source.config
        self._history = None if dry_run else HistoryRecorder(history_path(), config.history)
        recorders: list[Recorder] = [LogRecorder(), metrics]
        recorders += [self._history, self._events] if self._history else []
        self._engine = engine = Engine(
            self,
            config,
            recorders,
            checkpoint_file=None if dry_run else names.CHECKPOINT_FILE,
            heartbeat=self._watchdog.note_step,
        )
        self._health = health = Health(config, api, engine, dry_run=dry_run, events=self._events)
        self._backend = backend = NodeBackend(
            api,
            engine,
            node_name,
            dry_run=dry_run,
            root=root,
            proc=proc,
            node_seen=health.node_changed,
            other_notices=self._notices,
        )
        self._network = network = Network(root, proc, engine.record)
        engine.add_section("service", self._section)
        engine.add_section("network", network.section)
        metrics.registry.register(health.collector)
        self._web = MetricsServer(metrics, engine)
        self._control = ControlServer(socket_path(), engine)
        self._control.add_look(
            "explain", lambda asked: network.explain(backend.explain(text_of(asked, "target")))
        )
        self._control.add_act(
            "health-clear", lambda asked, actor: health.clear(text_of(asked, "condition"), actor)
        )
        if not dry_run:
            self._control.add_act("drain", lambda _, actor: backend.draining.begin(actor))
            self._control.add_act("cancel-drain", lambda _, actor: backend.rebooter.cancel(actor))
            self._control.add_act("reboot", backend.rebooter.ask)
            self._control.add_look("drain-has-ended", lambda _: backend.draining.has_ended())
        engine.add_section("reboot", backend.rebooter.section)
        precedence.listeners.append(OwnWeight(root / "system.slice" / names.UNIT).set_raised)

    def run(self) -> None:
        engine = self._engine
        threading.excepthook = self._thread_died
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: engine.stop())
        signal.signal(signal.SIGHUP, self._hang_up)

        self._control.start()
        try:
            self._web.serve(engine.config.metrics)
            self._backend.start()
            self._health.start()
            self._config_source.start()
            self._reloader.start()
            self._watchdog.start()
            start_alarms(self._root, engine.nudge)
            gc.freeze()  # the imported modules stay for good, and need no more looking through
            return_free_heap()
            lock_in_memory()
            systemd.notify("READY=1")
            engine.run()  # it releases every restraint before it returns or raises
        finally:
            systemd.notify("STOPPING=1")
            self._watchdog.stop()
            self._reloader.stop()
            self._control.close()
            self._health.stop()
            if systemd.is_shutting_down():  # k3s has stopped, and every pod waits for its signal
                self._backend.shutdowns.leave_hooks()
            else:
                if not (self._dry_run or self._crashed):
                    self._backend.states.withdraw(_WITHDRAW_S)
                self._events.flush(_LAST_EVENTS_S)
            if self._history:
                self._history.close()
        if self._crashed:
            raise K3sprioError("A thread failed, so the service exits for systemd to restart it.")

    def observe(self, config: Config) -> Observation:
        return self._backend.observe(config)

    def enforce(self, plan: Plan, config: Config) -> None:
        self._backend.enforce(plan, config)
        if not self._dry_run:
            self._network.follow(plan, config, released=self._engine.released)

    def release(self) -> None:
        self._backend.release()
        self._network.stop()

    def _hang_up(self, *_: object) -> None:
        self._hung_up = True
        self._reloader.wake()

    def _reload_when_woken(self, worker: Worker) -> None:
        """A change to the ConfigMap does not read the host's file, which may be half edited."""
        while worker.wait():
            was_reread = False
            if self._hung_up:
                self._hung_up = False
                was_reread = self._config_source.reread_host_file()
            config = self._config_source.refresh()
            if was_reread or config != self._engine.config:
                self._engine.reload(config)
                self._backend.admitter.refresh()
            if was_reread:
                self._web.serve(config.metrics)
                self._health.reload(config)
                self._backend.rebooter.wake()
                if self._history:
                    self._history.reload(config.history)
            self._engine.nudge()

    def _notices(self) -> list[str]:
        history = self._history.notices() if self._history else []
        own = [*self._config_source.notices(), *self._web.notices()]
        return [*own, *history, *self._network.notices]

    def _section(self) -> Json:
        own = {"pid": os.getpid(), "started_at": self._started_at, "dry_run": self._dry_run}
        return own | self._backend.figures()

    def _thread_died(self, death: threading.ExceptHookArgs) -> None:
        """Going on without a part would look healthy, and not be."""
        log.error(
            "The thread %s failed", death.thread and death.thread.name, exc_info=death.exc_value
        )
        self._crashed = True
        self._engine.stop()
