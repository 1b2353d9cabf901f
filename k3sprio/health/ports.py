"""What health needs from the engine."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from k3sprio.engine.commands import Command
from k3sprio.kube.events import NodeEvent
from k3sprio.model.events import Event
from k3sprio.model.status import Status


class Engine(Protocol):
    def record(self, entries: Sequence[Event]) -> None: ...

    def set_node_problem(self, text: str) -> None: ...

    def submit(self, command: Command) -> str: ...

    def status(self) -> Status | None: ...

    def add_section(self, name: str, build: Callable[[], dict[str, Any]], /) -> None: ...


Announce = Callable[[NodeEvent], None]
