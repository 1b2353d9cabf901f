"""The engine's backend, made of local processes: signals stand in for cgroups.

Its node is the one core that they are pinned to, with memory for them alone, so that decisions
do not depend on the size of the machine, or on what else it is doing.
"""

import threading
import time
from dataclasses import dataclass, field, replace

from k3sprio.config.settings import Config
from k3sprio.demo.jobs import Job, Reading
from k3sprio.model.plans import Action, Plan
from k3sprio.model.quantities import MIB
from k3sprio.model.snapshots import Node, Observation, Pressure, Usage
from k3sprio.model.workloads import Ending, Phase, Resources, Workload

CAPACITY = Resources(cpu_millis=1000, memory_bytes=256 * MIB)
SLICE_S = 0.01  # the kernel counts CPU time no finer
RATE_WINDOW_S = 0.5
_LEAST_WEIGHT_MILLIS = 20  # about what the lowest cpu.weight gets beside busy work


@dataclass(slots=True)
class _Process:
    workload: Workload
    job: Job | None  # None while it waits to start
    reading: Reading | None = None
    usage: Usage = field(default_factory=Usage)
    waiting_percent: float | None = 0.0
    cap_millis: int | None = None  # 0 is paused
    allowed_cpu_s: float = 0.0  # while throttled, it runs until it has used this much


class ProcessBackend:
    def __init__(self) -> None:
        self._processes: dict[str, _Process] = {}
        self._lock = threading.Lock()
        self._duty_cycle: threading.Thread | None = None

    def place(self, workload: Workload, job: Job | None) -> None:
        phase = Phase.RUNNING if job else Phase.WAITING
        process = _Process(replace(workload, phase=phase), job, job.read() if job else None)
        with self._lock:
            self._processes[workload.uid] = process

    def remove(self, uid: str) -> None:
        with self._lock:
            del self._processes[uid]

    def observe(self, config: Config) -> Observation:
        with self._lock:
            for process in self._processes.values():
                _measure(process)
            processes = [replace(process) for process in self._processes.values()]
        # A free worker fills the core: whatever it did not get, some other program took.
        full = any(map(_fills_the_core, processes))
        used = Resources(
            CAPACITY.cpu_millis if full else sum(process.usage.cpu_millis for process in processes),
            sum(process.usage.memory_bytes for process in processes),
        )
        waits = [p.waiting_percent for p in processes if p.waiting_percent is not None]
        # The workers neither page nor do I/O, so only a CPU can keep them waiting.
        pressure = Pressure(max(waits, default=0.0)) if len(waits) == len(processes) else None
        return Observation(
            Node("demo", CAPACITY, CAPACITY, used, pressure=pressure),
            tuple(process.workload for process in processes),
            {process.workload.uid: process.usage for process in processes},
        )

    def enforce(self, plan: Plan, config: Config) -> None:
        with self._lock:
            for uid, process in self._processes.items():
                if decision := plan.decisions.get(uid):
                    caps = {
                        Action.PAUSE: 0,
                        Action.THROTTLE: decision.cpu_cap_millis or CAPACITY.cpu_millis,
                    }
                    _set_cap(process, caps.get(decision.action))
            if self._throttled() and not self._duty_cycle:
                self._duty_cycle = threading.Thread(target=self._cycle, name="duty", daemon=True)
                self._duty_cycle.start()

    def release(self) -> None:
        with self._lock:
            for process in self._processes.values():
                _set_cap(process, None)

    def _throttled(self) -> list[_Process]:
        return [process for process in self._processes.values() if process.cap_millis]

    def _cycle(self) -> None:
        last_s = time.monotonic()
        while True:
            time.sleep(SLICE_S)
            elapsed_s, last_s = time.monotonic() - last_s, time.monotonic()
            with self._lock:
                if not (throttled := self._throttled()):
                    self._duty_cycle = None
                    return
                full = any(map(_fills_the_core, self._processes.values()))
                most_millis = _LEAST_WEIGHT_MILLIS if full else CAPACITY.cpu_millis
                for process in throttled:
                    _throttle(process, elapsed_s, most_millis)


def _fills_the_core(process: _Process) -> bool:
    is_free = process.workload.working and process.cap_millis is None
    return is_free and process.job is not None and not process.job.idle


def _measure(process: _Process) -> None:
    if not process.job:
        return
    if (exit_code := process.job.exit_code) is not None:
        ending = Ending("Failed" if exit_code else "Succeeded", killed=exit_code < 0)
        process.workload = replace(process.workload, phase=Phase.FINISHED, ending=ending)
        process.usage, process.waiting_percent = Usage(cpu_used_s=process.usage.cpu_used_s), 0.0
        return
    before, now = process.reading, process.job.read()
    if not before or not now:
        return
    process.usage = replace(process.usage, memory_bytes=now.memory_bytes, cpu_used_s=now.cpu_s)
    if (elapsed_s := now.at_s - before.at_s) >= RATE_WINDOW_S:
        cpu_millis = round(min(1, (now.cpu_s - before.cpu_s) / elapsed_s) * 1000)
        process.reading, process.usage = now, replace(process.usage, cpu_millis=cpu_millis)
        process.waiting_percent = None
        if now.waited_s is not None and before.waited_s is not None:
            process.waiting_percent = min(100, (now.waited_s - before.waited_s) / elapsed_s * 100)


def _set_cap(process: _Process, cap_millis: int | None) -> None:
    if not process.job:
        return
    if cap_millis and not process.cap_millis and (reading := process.job.read()):
        process.allowed_cpu_s = reading.cpu_s
    process.cap_millis = cap_millis
    if not cap_millis:
        process.job.let_run(cap_millis is None)


def _throttle(process: _Process, elapsed_s: float, most_millis: int) -> None:
    """Time that it overdrew is paid back, but time that it did not get is not saved up."""
    if process.job and process.cap_millis and (reading := process.job.read()):
        earned_s = process.allowed_cpu_s + elapsed_s * min(process.cap_millis, most_millis) / 1000
        process.allowed_cpu_s = min(earned_s, reading.cpu_s + 2 * SLICE_S)
        process.job.let_run(process.allowed_cpu_s > reading.cpu_s)
