"""As much of D-Bus as an inhibitor lock needs: calls with strings, a descriptor back, and signals.

systemd-inhibit and `busctl monitor` would be three more processes for as long as a Job runs.
"""

import os
import socket
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

_CALL, _ERROR, _SIGNAL = 1, 3, 4
_PATH, _INTERFACE, _MEMBER, _ERROR_NAME, _REPLY_SERIAL, _DESTINATION, _SIGNATURE = *range(1, 7), 8
_FIXED_BYTES = 16
_TIMEOUT_S = 25  # as libdbus has it


class Peer(NamedTuple):
    name: str
    path: str
    interface: str


class CallError(OSError):
    """The peer answered with an error. Its text is the error's name."""


_BUS = Peer("org.freedesktop.DBus", "/org/freedesktop/DBus", "org.freedesktop.DBus")


class Bus:
    """For one thread. Each method raises OSError if it fails."""

    def __init__(self, link: socket.socket, path: Path, signalled: Callable[[bool], None]) -> None:
        """`signalled` gets the one boolean of each signal that is subscribed to."""
        self._link, self._signalled, self._serial = link, signalled, 0
        link.settimeout(_TIMEOUT_S)
        link.connect(str(path))
        user = str(os.geteuid()).encode().hex()
        for line, answer in (
            (f"\0AUTH EXTERNAL {user}", b"OK"),
            ("NEGOTIATE_UNIX_FD", b"AGREE_UNIX_FD"),
        ):
            link.sendall(f"{line}\r\n".encode())
            if not link.recv(256).startswith(answer):
                raise ConnectionError("D-Bus refused the connection")
        link.sendall(b"BEGIN\r\n")
        self.call(_BUS, "Hello")

    def subscribe(self, peer: Peer, member: str) -> None:
        rule = f"type='signal',sender='{peer.name}',interface='{peer.interface}',member='{member}'"
        self.call(_BUS, "AddMatch", rule)

    def call(self, peer: Peer, member: str, *arguments: str) -> list[int]:
        """Returns the descriptors that come with the answer."""
        self._serial += 1
        signature, fields, body = b"s" * len(arguments), b"", b""
        named = {_PATH: peer.path, _INTERFACE: peer.interface, _MEMBER: member}
        for code, text in (named | {_DESTINATION: peer.name}).items():
            kind = b"o" if code == _PATH else b"s"
            fields += _padded(bytes([code, 1, *kind, 0]) + _string(text), 8)
        fields += bytes([_SIGNATURE, 1, *b"g", 0, len(signature), *signature, 0])
        for text in arguments:
            body = _padded(body, 4) + _string(text)
        fixed = struct.pack("<cBBBIII", b"l", _CALL, 0, 1, len(body), self._serial, len(fields))
        self._link.sendall(fixed + _padded(fields, 8) + body)
        while (descriptors := self.receive()) is None:
            pass
        return descriptors

    def receive(self) -> list[int] | None:
        """Takes one message. None unless it answers the latest call."""
        descriptors: list[int] = []
        fixed = self._read(_FIXED_BYTES, descriptors)
        order = "<" if fixed.startswith(b"l") else ">"
        kind, body_bytes, fields_bytes = struct.unpack(f"{order}xBxxIxxxxI", fixed)
        rest = self._read(fields_bytes + -fields_bytes % 8 + body_bytes, descriptors)
        fields = dict(_fields(rest[:fields_bytes], order))
        if kind not in (_CALL, _SIGNAL) and fields.get(_REPLY_SERIAL) == self._serial:
            if kind == _ERROR:
                raise CallError(fields[_ERROR_NAME])
            return descriptors
        for descriptor in descriptors:
            os.close(descriptor)
        # Anyone can address a signal to us, but only a subscription brings one with no address.
        if kind == _SIGNAL and _DESTINATION not in fields and fields.get(_SIGNATURE) == "b":
            self._signalled(any(rest[-4:]))
        return None

    def _read(self, size_bytes: int, descriptors: list[int]) -> bytes:
        data = b""
        while len(data) < size_bytes:
            more, passed, *_ = socket.recv_fds(self._link, size_bytes - len(data), 1)
            if not more:
                raise ConnectionError("D-Bus closed the connection")
            data += more
            descriptors += passed
        return data


def _string(text: str) -> bytes:
    data = text.encode(errors="replace")
    return struct.pack("<I", len(data)) + data + b"\0"


def _padded(data: bytes, boundary: int) -> bytes:
    return data + bytes(-len(data) % boundary)


def _fields(data: bytes, order: str) -> Iterator[tuple[int, int | str]]:
    """The bus passes on only the standard ones, whose types are these four."""
    while data:
        code, kind = data[0], chr(data[2])
        number, start = (data[4], 5) if kind == "g" else (*struct.unpack(f"{order}I", data[4:8]), 8)
        end = start if kind == "u" else start + number + 1
        yield code, number if kind == "u" else data[start : end - 1].decode()
        data = data[end + -end % 8 :]
