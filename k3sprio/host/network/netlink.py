"""Just enough netlink for queueing and marking. A node may have neither `tc` nor `nft`."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress

ROUTE, NETFILTER = 0, 12
CREATE, EXCLUSIVE, APPEND, DUMP = 0x400, 0x200, 0x800, 0x300
_REQUEST, _ERROR, _DONE, _NESTED, _SO_SNDBUFFORCE = 1, 2, 3, 0x8000, 32
_HEADER = struct.Struct("IHH8x")


def attribute(kind: int, value: bytes | str | int) -> bytes:
    """A number is 32 bits in the host's byte order."""
    if isinstance(value, int):
        value = struct.pack("I", value)
    data = value.encode() + b"\0" if isinstance(value, str) else value
    return struct.pack("HH", 4 + len(data), kind) + data + bytes(-len(data) % 4)


def nested(kind: int, *attributes: bytes) -> bytes:
    return attribute(kind | _NESTED, b"".join(attributes))


def attributes_in(data: bytes) -> dict[int, bytes]:
    return {kind & ~_NESTED: value for kind, value in _split(data, struct.Struct("HH"))}


def message(kind: int, flags: int, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return _HEADER.pack(_HEADER.size + len(body), kind, flags | _REQUEST) + body


def ask(protocol: int, *messages: bytes) -> list[bytes]:
    """The bodies of the answers. Raises OSError."""
    request, answers = b"".join(messages), []
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol) as link:
        with suppress(PermissionError):
            link.setsockopt(socket.SOL_SOCKET, _SO_SNDBUFFORCE, len(request) + 4096)
        link.send(request)
        with suppress(BlockingIOError):  # the kernel answers before `send` returns
            while True:
                for kind, body in _split(link.recv(32768, socket.MSG_DONTWAIT), _HEADER):
                    if kind not in (_ERROR, _DONE):
                        answers.append(body)
                    elif number := -struct.unpack_from("i", body)[0]:
                        raise OSError(number, os.strerror(number))
    return answers


def _split(data: bytes, header: struct.Struct) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at + header.size <= len(data):
        length, kind = header.unpack_from(data, at)[:2]
        yield kind, data[at + header.size : at + length]
        at += max(header.size, length + -length % 4)
