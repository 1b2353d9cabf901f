"""The control socket. Its file's mode decides who may read; the peer's UID, who may act."""

import grp
import json
import logging
import os
import pwd
import select
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol, get_args

from k3sprio.control.protocol import DeniedError, ServiceDownError, encode, encode_error
from k3sprio.engine.commands import Command, CommandVerb
from k3sprio.model.errors import K3sprioError, quoted
from k3sprio.model.names import GROUP
from k3sprio.model.printing import printable
from k3sprio.model.quantities import UNLIMITED_BYTES
from k3sprio.model.status import Status, WorkloadStatus
from k3sprio.model.workloads import Json
from k3sprio.runtime.listener import Listener, receive

LONGEST_HOLD_S = 100 * 365 * 86400
_UCRED = struct.Struct("iII")
_NO_LOGIN_UID = 2**32 - 1

log = logging.getLogger(__name__)


class Controlled(Protocol):
    """What the socket needs of the engine. Each is called on a client's own thread."""

    def status(self) -> Status | None: ...

    def explain(self, target: str) -> WorkloadStatus: ...

    def submit(self, order: Command) -> str: ...


@dataclass(frozen=True, slots=True)
class Peer:
    """Who is at the other end of the socket, as the kernel tells it."""

    pid: int
    uid: int

    @classmethod
    def of(cls, connection: socket.socket) -> "Peer":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _UCRED.size)
        pid, uid, _ = _UCRED.unpack(credentials)
        return cls(pid, uid)

    @property
    def may_act(self) -> bool:
        """Root may, and so may whoever runs the engine, as in the demo."""
        return self.uid in (0, os.geteuid())

    def actor(self, sudo_user: str) -> str:
        """Such as `pi as root`. Only those who may act get to name a sudo user."""
        user = _user_name(self.uid)
        person = printable(sudo_user[:64]) or self._login_name() or user
        return user if person == user else f"{person} as {user}"

    def _login_name(self) -> str:
        # The login UID survives su, doas and a root shell.
        with suppress(OSError, ValueError):
            if (uid := int(Path(f"/proc/{self.pid}/loginuid").read_text())) != _NO_LOGIN_UID:
                return _user_name(uid)
        return ""


def _user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


class ControlServer:
    """A handler returns what JSON can hold, or raises `K3sprioError`."""

    def __init__(self, path: Path, engine: Controlled) -> None:
        self._path = path
        self._engine = engine
        self._listener: Listener | None = None
        self._queries: dict[str, Callable[[Json], object]] = {}
        self._commands: dict[str, Callable[[Json, str], object]] = {}
        self.add_look("status", self._status)
        self.add_look("explain", lambda arguments: engine.explain(text_of(arguments, "target")))
        for verb in get_args(CommandVerb):
            self.add_act(verb, partial(self._submit, verb))

    def add_look(self, name: str, handler: Callable[[Json], object]) -> None:
        self._queries[name] = handler

    def add_act(self, name: str, handler: Callable[[Json, str], object]) -> None:
        """The handler takes the arguments and the actor."""
        self._commands[name] = handler

    def start(self) -> None:
        bound = socket.socket(socket.AF_UNIX)
        try:
            self._remove_stale_socket()
            self._path.parent.mkdir(parents=True, exist_ok=True)
            bound.bind(str(self._path))
            self._share_with_group()  # nobody can connect before the listener listens
        except OSError as error:
            bound.close()
            raise K3sprioError(
                f"Cannot listen on {self._path}: {error.strerror or error}"
            ) from None
        busy = encode_error(ServiceDownError("The service has too many clients. Try again"))
        self._listener = Listener(bound, self._answer, busy, lambda peer: Peer.of(peer).may_act)

    def close(self) -> None:
        if self._listener:
            self._path.unlink(missing_ok=True)
            self._listener.close()
            self._listener = None

    def _remove_stale_socket(self) -> None:
        if self._path.is_socket():
            with socket.socket(socket.AF_UNIX) as trial:
                trial.settimeout(1)
                try:
                    trial.connect(str(self._path))
                except ConnectionRefusedError:
                    self._path.unlink()

    def _share_with_group(self) -> None:
        self._path.chmod(0o600)
        if os.geteuid() == 0:
            with suppress(KeyError):
                os.chown(self._path, -1, grp.getgrnam(GROUP).gr_gid)
                self._path.chmod(0o660)

    def _answer(self, connection: socket.socket) -> bytes:
        try:
            request = json.loads(receive(connection, b"\n"))
        except (ValueError, RecursionError) as error:
            return encode_error(K3sprioError(f"The request is not one line of JSON: {error}"))
        if _has_hung_up(connection):  # it was told that its command failed
            return b""
        try:
            return encode({"ok": True, "result": self._handle(request, Peer.of(connection))})
        except K3sprioError as error:
            return encode_error(error)
        except Exception:
            log.exception("A request on the control socket failed")
            return encode_error(K3sprioError("The service failed. See: journalctl -u k3sprio"))

    def _handle(self, request: object, peer: Peer) -> object:
        if not isinstance(request, dict) or not isinstance(request.get("arguments", {}), dict):
            raise K3sprioError("A request and its arguments must be JSON objects")
        name, arguments = text_of(request, "request"), request.get("arguments", {})
        if name in self._queries:
            return self._queries[name](arguments)
        if name not in self._commands:
            raise K3sprioError(
                f"The service does not know the request {quoted(name)}. "
                "After an upgrade, restart it: sudo systemctl restart k3sprio"
            )
        if not peer.may_act:
            raise DeniedError(f"Only root may {name}. Use sudo")
        return self._commands[name](arguments, peer.actor(text_of(request, "sudo_user")))

    def _status(self, _: Json) -> Status:
        if status := self._engine.status():
            return status
        raise ServiceDownError("The service is starting. Try again in a moment")

    def _submit(self, verb: CommandVerb, arguments: Json, actor: str) -> str:
        target, for_s = text_of(arguments, "target"), arguments.get("for_s")
        if verb in ("pause", "resume", "promote") and not target:
            raise K3sprioError(f"Name the pod to {verb}")
        if for_s is not None and not (type(for_s) in (int, float) and 0 < for_s <= LONGEST_HOLD_S):
            raise K3sprioError(f"{quoted(for_s)} is not a number of seconds above zero")
        size_bytes = arguments.get("size_bytes", 0) if verb == "reserve" else 0
        is_size = type(size_bytes) is int and 0 < size_bytes <= UNLIMITED_BYTES
        if verb == "reserve" and not is_size:
            raise K3sprioError(f"{quoted(size_bytes)} is not a number of bytes above zero")
        return self._engine.submit(Command(verb, actor, target, for_s, size_bytes))


def _has_hung_up(connection: socket.socket) -> bool:
    poller = select.poll()
    poller.register(connection, select.POLLHUP)
    return bool(poller.poll(0))


def text_of(arguments: Json, key: str) -> str:
    """An argument that must be text, if it is given."""
    value = arguments.get(key, "")
    if not isinstance(value, str):
        raise K3sprioError(f"{key} must be text")
    return value
