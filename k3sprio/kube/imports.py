"""Keeping the parts of the `kubernetes` package that the service never uses out of its memory."""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_UNUSED = ("dynamic", "informer", "leaderelection", "stream", "watch")
_OAUTH = "requests_oauthlib"  # only to renew an OIDC token, and it brings `requests` with it
_POOL = "multiprocessing.pool"  # only for asynchronous calls


class _StandIn(ModuleType):
    """Takes a module's place until something is asked of it."""


def defer_unused_imports() -> None:
    """The package imports all its parts, which costs 6 MiB. Each still loads if it is used."""
    if "kubernetes" in sys.modules:
        return
    for name in ("oauthlib", "oauthlib.oauth2", *(f"kubernetes.{part}" for part in _UNUSED)):
        _stand_in(name, __getattr__=partial(_load, name))
    _stand_in(_OAUTH, OAuth2Session=lambda *a, **k: _load(_OAUTH, "OAuth2Session")(*a, **k))
    _stand_in(_POOL, ThreadPool=lambda *a, **k: _load(_POOL, "ThreadPool")(*a, **k))


def _stand_in(name: str, **attributes: Any) -> None:
    sys.modules[name] = _StandIn(name)
    vars(sys.modules[name]).update(attributes)


def _load(name: str, attribute: str) -> Any:
    if isinstance(sys.modules.get(name), _StandIn):
        del sys.modules[name]
    return getattr(import_module(name), attribute)
