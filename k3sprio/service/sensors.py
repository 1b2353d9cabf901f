"""The node's temperature and power supply, read in a thread since firmware can be slow."""

import time
from collections.abc import Callable
from pathlib import Path

from k3sprio.host.power import read_power
from k3sprio.host.thermal import Sensor, find_sensors, read_temperature
from k3sprio.model.plans import NEVER_S
from k3sprio.model.snapshots import Power, Temperature
from k3sprio.runtime.worker import Worker

_TEMPERATURE_EVERY_S, _POWER_EVERY_S, _SEARCH_EVERY_S = 2, 10, 60


class SensorReader:
    def __init__(self, root: Path, power_changed: Callable[[], None]) -> None:
        self.temperature: Temperature | None = None
        self.power: Power | None = None
        self._root, self._power_changed = root, power_changed
        self._worker = Worker("sensors", self._run)

    def start(self) -> None:
        self._worker.start()

    def _run(self, worker: Worker) -> None:
        sensors: list[Sensor] = []
        searched_s = asked_s = NEVER_S
        while not worker.stopped:
            if searches := (now_s := time.monotonic()) - searched_s >= _SEARCH_EVERY_S:
                sensors, searched_s = find_sensors(self._root), now_s
            self.temperature = read_temperature(sensors)
            if searches or (self.power and now_s - asked_s >= _POWER_EVERY_S):
                before, self.power, asked_s = self.power, read_power(self._root), now_s
                if self.power != before:
                    self._power_changed()
            worker.sleep(_TEMPERATURE_EVERY_S if sensors else _POWER_EVERY_S)
