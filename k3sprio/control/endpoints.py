"""/metrics and /healthz. prometheus-client's own server bounds neither threads nor time."""

import logging
import threading
from collections.abc import Callable
from http import HTTPStatus
from io import BytesIO
from typing import Protocol

from prometheus_client import generate_latest

from k3sprio.config.settings import MetricsConfig
from k3sprio.control.metrics import Metrics, StatusCollector
from k3sprio.model.status import Status
from k3sprio.runtime.http import Handler, HttpServer
from k3sprio.runtime.listener import CLIENT_TIMEOUT_S, receive

STALLED_AFTER_S = 10  # the loop runs at least every 5 s
_TEXT = "text/plain; version=0.0.4; charset=utf-8"

log = logging.getLogger(__name__)


class Watched(Protocol):
    def status(self) -> Status | None: ...

    def seconds_since_tick(self) -> float: ...


class MetricsServer:
    def __init__(self, metrics: Metrics, engine: Watched) -> None:
        self._registry = metrics.registry
        self._collector = StatusCollector(engine.status, engine.seconds_since_tick)
        self._registry.register(self._collector)
        self._engine = engine
        self._config: MetricsConfig | None = None
        self._server: _Server | None = None
        self._trouble = ""
        self._scraping = threading.Lock()  # one at a time bounds the memory

    def serve(self, config: MetricsConfig) -> None:
        """Start, move or stop, as the config says. A port in use is a notice, not a failure."""
        if config == self._config and not self._trouble:
            return
        self.close()
        self._config, self._trouble = config, ""
        self._collector.names_pods = config.names_pods
        if not config.enabled:
            return
        try:
            self._server = _Server(str(config.address), config.port, _Handler)
        except OSError as error:
            self._trouble = (
                f"Metrics are not served on port {config.port} of {config.address}: "
                f"{error.strerror}. Change metrics.address or metrics.port, and reload"
            )
            log.error("%s", self._trouble)
        else:
            self._server.page = self._page
            self._server.start()

    def notices(self) -> list[str]:
        return [self._trouble] if self._trouble else []

    def close(self) -> None:
        if self._server:
            self._server.server_close()
        self._server = self._config = None

    def _page(self, path: str) -> tuple[HTTPStatus, bytes]:
        if path == "/metrics":
            with self._scraping:
                return HTTPStatus.OK, generate_latest(self._registry)
        if path != "/healthz":
            return HTTPStatus.NOT_FOUND, b"Try /metrics or /healthz\n"
        if (idle_s := self._engine.seconds_since_tick()) > STALLED_AFTER_S:
            return HTTPStatus.SERVICE_UNAVAILABLE, b"no loop for %.0f s\n" % idle_s
        return HTTPStatus.OK, b"ok\n"


class _Server(HttpServer):
    page: Callable[[str], tuple[HTTPStatus, bytes]]


class _Handler(Handler):
    """It may face a network, so it takes one small request, which must come in time."""

    server: _Server

    def handle(self) -> None:
        try:
            head = receive(self.connection, b"\r\n\r\n").lstrip()
        except ValueError:  # too long
            head = b""
        self.connection.settimeout(CLIENT_TIMEOUT_S)
        self.raw_requestline, _, headers = head.partition(b"\n")
        self.rfile = BytesIO(headers)
        if not head:
            self.send_error(HTTPStatus.BAD_REQUEST)
        elif self.parse_request():
            status, body = self._answer()
            self.reply(status, _TEXT, body, Allow="GET, HEAD", Connection="close")

    def _answer(self) -> tuple[HTTPStatus, bytes]:
        if self.command not in ("GET", "HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b""
        try:
            return self.server.page(self.path.partition("?")[0])
        except Exception:
            log.exception("A metrics request failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, b""
