"""Talks to the running service. It imports next to nothing, so commands start quickly."""

import json
import os
import socket
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from k3sprio.control.protocol import ERRORS, DeniedError, ServiceDownError, encode, socket_path
from k3sprio.model.errors import K3sprioError
from k3sprio.model.names import GROUP
from k3sprio.model.status import Status, WorkloadStatus

MAX_REPLY_BYTES = 64 << 20


class Client:
    """Each call makes its own connection, so any thread may call, and a restart is no matter."""

    def __init__(self, path: Path | None = None, timeout_s: float = 15.0) -> None:
        self.path = path or socket_path()
        self._timeout_s = timeout_s

    def status(self) -> Status:
        return cast(Status, self.call("status"))

    def explain(self, target: str) -> WorkloadStatus:
        return cast(WorkloadStatus, self.call("explain", target=target))

    def pause(self, target: str, for_s: float | None = None) -> str:
        return str(self.call("pause", target=target, for_s=for_s))

    def resume(self, target: str, for_s: float | None = None) -> str:
        return str(self.call("resume", target=target, for_s=for_s))

    def promote(self, target: str) -> str:
        return str(self.call("promote", target=target))

    def release(self, for_s: float | None = None) -> str:
        return str(self.call("release", for_s=for_s))

    def reserve(self, size_bytes: int, for_s: float | None = None) -> str:
        """Returns at once. The memory is free when `room.missing_bytes` in the status is 0."""
        return str(self.call("reserve", size_bytes=size_bytes, for_s=for_s))

    def cancel_reservation(self) -> str:
        return str(self.call("cancel-reservation"))

    def refresh(self) -> str:
        return str(self.call("refresh"))

    def call(self, request: str, /, **arguments: object) -> Any:
        sudo_user = os.environ.get("SUDO_USER", "")
        line = self._exchange(
            encode({"request": request, "arguments": arguments, "sudo_user": sudo_user})
        )
        try:
            reply = json.loads(line)
            if reply["ok"]:
                return reply["result"]
            raise ERRORS.get(reply["code"], K3sprioError)(reply["error"])
        except (ValueError, LookupError, TypeError):
            raise ServiceDownError(
                f"The service at {self.path} broke off its answer. Try again"
            ) from None

    def _exchange(self, request: bytes) -> bytes:
        try:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(self._timeout_s)
                connection.connect(str(self.path))
                with suppress(ConnectionError):  # a refusal may come before all is sent
                    connection.sendall(request)
                with connection.makefile("rb") as replies:
                    return replies.readline(MAX_REPLY_BYTES)
        except PermissionError:
            raise DeniedError(
                f"You may not open {self.path}. Use sudo, or join the group {GROUP} and log in "
                f"again: sudo usermod -aG {GROUP} $USER"
            ) from None
        except (FileNotFoundError, ConnectionRefusedError):
            raise ServiceDownError(
                f"The service is not running (nothing listens on {self.path}). "
                "Start it: sudo systemctl start k3sprio"
            ) from None
        except OSError as error:
            raise ServiceDownError(
                f"The service at {self.path} does not answer: {error.strerror or error}. "
                "See: systemctl status k3sprio"
            ) from None
