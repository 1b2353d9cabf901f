"""Problems that no log tells of: heat, a restart loop, full swap and thrashing."""

import re
import time
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from inotify_simple import INotify, flags

from k3sprio.config.settings import Config
from k3sprio.health.config.builtin import K3S_RESTARTING, MEMORY_STALLED, SWAP_LOW, TOO_HOT
from k3sprio.health.config.definitions import Rule
from k3sprio.host.memory.swap import read_swap
from k3sprio.host.procfs import Procfs
from k3sprio.host.thermal import find_sensors, read_temperature
from k3sprio.policy import guards

PERIOD_S = 15.0
_RESTART_WINDOW_MINUTES = 20
# systemd makes this link anew whenever a unit starts. k3sprio's own unit has no dash.
_K3S_STARTED = re.compile(r"invocation:k3s(-.+)?\.service")


@dataclass(frozen=True, slots=True)
class Threshold:
    """A problem from `high` upwards, once that has lasted, until it is below `low`."""

    high: float
    low: float
    lasting_s: float
    sentence: str


def thresholds(config: Config) -> dict[Rule, Threshold]:
    celsius, stall = config.health.overheating_celsius, config.swap.thrash_percent
    restarts = f"k3s has started {{:.0f}} times in {_RESTART_WINDOW_MINUTES} minutes"
    return {
        TOO_HOT: Threshold(celsius, celsius - 5, 60, "The CPU is at {:.0f} °C"),
        K3S_RESTARTING: Threshold(5, 5, 0, restarts),
        SWAP_LOW: Threshold(90, 85, 0, "Swap is {:.0f}% full"),
        MEMORY_STALLED: Threshold(
            stall, stall / 2, 0, "All work stalled on memory for {:.0f}% of the last minute"
        ),
    }


class Alarm:
    def __init__(self, threshold: Threshold, *, raised: bool) -> None:
        self._threshold = threshold
        self._raised = raised
        self._high_since_s: float | None = None

    def is_raised_by(self, value: float, now_s: float) -> bool:
        if value >= self._threshold.high:
            if self._high_since_s is None:
                self._high_since_s = now_s
            self._raised |= now_s - self._high_since_s >= self._threshold.lasting_s
        else:
            self._high_since_s = None
            self._raised &= value >= self._threshold.low
        return self._raised


class Sensors:
    """Each reading is None where this node cannot tell."""

    def __init__(self, root: Path) -> None:
        self._root, self._proc = root, str(root / "proc")
        self._starts_s: deque[float] = deque(maxlen=1000)
        self._units: INotify | None = None
        with suppress(OSError):
            units = INotify()
            # With the other two between them, the kernel cannot merge one start with the next.
            units.add_watch(
                root / "run/systemd/units", flags.MOVED_TO | flags.CREATE | flags.DELETE
            )
            self._units = units

    def close(self) -> None:
        if self._units:
            self._units.close()

    def read(self, rule: Rule) -> float | None:
        readers = {
            TOO_HOT: self._celsius,
            K3S_RESTARTING: self._k3s_starts,
            SWAP_LOW: self._swap_percent,
            MEMORY_STALLED: self._stall_percent,
        }
        try:
            return readers[rule]()
        except OSError:
            return None

    def _celsius(self) -> float | None:
        temperature = read_temperature(find_sensors(self._root))
        return temperature.celsius if temperature else None

    def _k3s_starts(self) -> float | None:
        if not self._units:
            return None
        now_s = time.monotonic()
        for event in self._units.read(timeout=0):
            if not event.mask & flags.DELETE and _K3S_STARTED.fullmatch(event.name):
                self._starts_s.append(now_s)
        return sum(now_s - at_s < _RESTART_WINDOW_MINUTES * 60 for at_s in self._starts_s)

    def _swap_percent(self) -> float:
        return guards.swap_used_percent(read_swap(self._proc))

    def _stall_percent(self) -> float | None:
        pressure = Procfs(self._proc).pressure("avg60")
        return guards.thrashing_percent(pressure) if pressure else None
