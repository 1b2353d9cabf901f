"""Who is at the other end of the control socket, as the kernel tells it."""

import os
import pwd
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from k3sprio.model.printing import printable

_UCRED = struct.Struct("iII")
_NO_LOGIN_UID = 2**32 - 1


@dataclass(frozen=True, slots=True)
class Peer:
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
