"""One line of JSON each way, on a connection of its own.

    {"request": "pause", "arguments": {"target": "default/train", "for_s": 600}}
    {"ok": true, "result": "..."}  or  {"ok": false, "code": "denied", "error": "..."}

Unknown keys are ignored, so that a client and a service of different releases get along.
"""

import json
import os
from pathlib import Path

from k3sprio.model.errors import AmbiguousError, K3sprioError
from k3sprio.model.names import CONTROL_SOCKET


class ServiceDownError(K3sprioError):
    """Nothing listens, or it does not answer. Trying again later may work."""


class DeniedError(K3sprioError):
    """This user may not do that."""


ERRORS: dict[str, type[K3sprioError]] = {
    "ambiguous": AmbiguousError,
    "denied": DeniedError,
    "unavailable": ServiceDownError,
}


def socket_path() -> Path:
    return Path(os.environ.get("K3SPRIO_SOCKET") or CONTROL_SOCKET)


def encode(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def encode_error(error: K3sprioError) -> bytes:
    code = next((code for code, kind in ERRORS.items() if isinstance(error, kind)), "failed")
    return encode({"ok": False, "code": code, "error": str(error)})
