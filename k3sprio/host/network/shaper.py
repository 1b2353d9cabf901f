"""Keeping cake in place as the rates, the routes and the pods change."""

import time
from contextlib import suppress

from k3sprio.host.network import cake, marks
from k3sprio.host.network.routes import find_uplink
from k3sprio.model.errors import K3sprioError

_RETRY_S = 300  # each try adds and removes a network device, which other daemons log


class Shaper:
    def __init__(self) -> None:
        self.shape: cake.Shape | None = None  # in force
        self.trouble = ""
        self._tried: cake.Shape | None = None
        self._tried_s = 0.0
        self._inventory: object = None
        self._addresses: frozenset[str] = frozenset()

    def want(self, bits_per_s: dict[str, int], bulk_addresses: frozenset[str]) -> None:
        try:
            uplink = find_uplink() if bits_per_s else None
            wanted = cake.Shape(uplink, bits_per_s) if uplink else None
            if wanted != self._tried or (wanted and self._needs_repair()):
                self._replace(wanted, bulk_addresses)
            elif self.shape and bulk_addresses != self._addresses:
                marks.mark_as_bulk(bulk_addresses, self.shape.uplink.index)
            self._addresses = bulk_addresses
            if not wanted:
                self.trouble = _unshaped("The node has no default route.") if bits_per_s else ""
        except (OSError, K3sprioError) as error:
            self.shape = None
            refusal = isinstance(error, OSError) and f"The kernel refused: {error.strerror}."
            self.trouble = _unshaped(refusal or str(error))
            with suppress(OSError):
                cake.remove()

    def _needs_repair(self) -> bool:
        if self.shape:
            return cake.inventory(self.shape) != self._inventory
        return time.monotonic() - self._tried_s >= _RETRY_S

    def _replace(self, wanted: cake.Shape | None, bulk_addresses: frozenset[str]) -> None:
        self._tried, self._tried_s = wanted, time.monotonic()
        cake.remove()
        if wanted:
            self.trouble = cake.install(wanted, bulk_addresses)
            self._inventory = cake.inventory(wanted)
        self.shape = wanted


def _unshaped(why: str) -> str:
    return f"The link is not shaped to network.uplink and network.downlink. {why}"
