"""Many requests on one connection. The API server speaks HTTP/2 to a webhook on the loopback.

Over HTTP/1.1 it opens a connection for each pod of a burst, and a handshake costs more than twice
as much as a review.
"""

import select
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.exceptions import H2Error, StreamClosedError
from h2.settings import SettingCodes

from k3sprio.model.quantities import KIB, MIB
from k3sprio.runtime.precedence import urgently

MAX_BODY_BYTES = 8 * MIB  # two pods of the API server's largest size, and some
USUAL_BODY_BYTES = 256 * KIB  # to hold more, a connection needs one of a few places
_LONGEST_PATH = 256
_MAX_STREAMS = 1024  # beyond this the API server opens more connections

# From a path, a body and its monotonic time of arrival, to a status, a content type and a body.
Answer = Callable[[bytes, bytes, float], tuple[HTTPStatus, str, bytes]]


class Session:
    """Answers in order of arrival. It reads ahead, to skip what the client has given up on."""

    def __init__(self, link: ssl.SSLSocket, answer: Answer, places: threading.Semaphore) -> None:
        self._link, self._answer, self._places = link, answer, places
        self._has_place = False
        self._bodies: dict[int, bytearray] = {}  # by stream
        self._paths: dict[int, bytes] = {}
        self._arrived_s: dict[int, float] = {}  # those that are whole
        self._poller = select.poll()
        self._poller.register(link, select.POLLIN)
        # Of the headers only the path matters, and checking them takes time.
        unchecked = H2Configuration(
            client_side=False,
            validate_inbound_headers=False,
            validate_outbound_headers=False,
            normalize_inbound_headers=False,
        )
        self._http = H2Connection(unchecked)

    def serve(self) -> None:
        """Until the client leaves or breaks the protocol. Raises OSError if it stalls."""
        self._http.initiate_connection()
        self._http.update_settings({SettingCodes.MAX_CONCURRENT_STREAMS: _MAX_STREAMS})
        self._http.increment_flow_control_window(MAX_BODY_BYTES)
        try:
            with suppress(H2Error, EOFError):
                self._flush()
                while True:
                    self._receive()
                    self._answer_all()
        finally:
            self._bodies.clear()
            self._leave_place_if_small()

    def _answer_all(self) -> None:
        with urgently():
            while self._arrived_s:
                if self._held_bytes() <= USUAL_BODY_BYTES and self._poller.poll(0):
                    self._receive()
                else:
                    self._respond(next(iter(self._arrived_s)))
                    self._flush()

    def _receive(self) -> None:
        # More than a TLS record, so that nothing waits where `poll` cannot see it.
        if not (data := self._link.recv(64 * KIB)):
            raise EOFError
        for event in self._http.receive_data(data):
            self._take(event)
        self._flush()

    def _flush(self) -> None:
        self._leave_place_if_small()
        if outgoing := self._http.data_to_send():
            self._link.sendall(outgoing)

    def _take(self, event: events.Event) -> None:
        if isinstance(event, events.RequestReceived):
            self._bodies[event.stream_id] = bytearray()
            self._paths[event.stream_id] = dict(event.headers).get(b":path", b"")[:_LONGEST_PATH]
        elif isinstance(event, events.DataReceived):
            self._http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            if event.stream_id in self._bodies:
                self._bodies[event.stream_id] += event.data
                if not self._has_room():
                    self._refuse(event.stream_id)
        elif isinstance(event, events.StreamEnded) and event.stream_id in self._bodies:
            self._arrived_s[event.stream_id] = time.monotonic()
        elif isinstance(event, events.StreamReset):
            self._bodies.pop(event.stream_id, None)
            self._paths.pop(event.stream_id, None)
            self._arrived_s.pop(event.stream_id, None)

    def _respond(self, stream: int) -> None:
        asked = bytes(self._bodies.pop(stream))
        status, content_type, body = self._answer(
            self._paths.pop(stream), asked, self._arrived_s.pop(stream)
        )
        if len(body) > self._http.local_flow_control_window(stream):
            self._refuse(stream)  # the API server's window is larger than any pod
            return
        head = [(":status", str(status.value)), ("content-type", content_type)]
        self._http.send_headers(stream, head)
        frame_bytes = self._http.max_outbound_frame_size
        for start in range(0, len(body), frame_bytes):
            last = start + frame_bytes >= len(body)
            self._http.send_data(stream, body[start : start + frame_bytes], end_stream=last)

    def _refuse(self, stream: int) -> None:
        self._bodies.pop(stream, None)
        self._paths.pop(stream, None)
        with suppress(StreamClosedError):
            self._http.reset_stream(stream, ErrorCodes.ENHANCE_YOUR_CALM)

    def _held_bytes(self) -> int:
        return sum(map(len, self._bodies.values()))

    def _has_room(self) -> bool:
        if (held_bytes := self._held_bytes()) <= USUAL_BODY_BYTES or self._arrived_s:
            return True  # nothing more is read until the whole ones have been answered
        self._has_place = self._has_place or self._places.acquire(blocking=False)
        return self._has_place and held_bytes <= MAX_BODY_BYTES

    def _leave_place_if_small(self) -> None:
        if self._has_place and self._held_bytes() <= USUAL_BODY_BYTES:
            self._has_place = False
            self._places.release()
