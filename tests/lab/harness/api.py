"""Plain HTTP to the API server and to pods: cheap enough to poll with."""

import functools
import http.client
import json
import ssl

from . import network
from .settings import API_ADDRESS, API_PORT, KEYS


class ApiError(OSError):
    """An answer other than success."""

    def __init__(self, status, text):
        super().__init__(f"HTTP {status}: {text}")
        self.status = status


def request(method, path, body=None, content_type="application/json"):
    """Call the API server. Returns parsed JSON, or text if that is what came."""
    connection = http.client.HTTPSConnection(API_ADDRESS, API_PORT, timeout=60, context=_tls())
    payload = None if body is None else json.dumps(body)
    text, kind = _exchange(connection, method, path, payload, {"Content-Type": content_type})
    return json.loads(text) if kind == "application/json" else text


def get(path):
    """The object at `path`, or None if there is none."""
    return _unless(404, "GET", path)


def delete(path):
    return _unless(404, "DELETE", path)


def patch(path, changes):
    return request("PATCH", path, changes, "application/strategic-merge-patch+json")


def create(manifest, namespace=None, query=""):
    return request("POST", _collection(manifest, namespace) + query, manifest)


def ensure(manifest, namespace=None):
    """Create an object unless it exists."""
    _unless(409, "POST", _collection(manifest, namespace), manifest)


def fetch(address, port, path, timeout_s=5):
    """GET from a plain HTTP server in the lab."""
    return _exchange(http.client.HTTPConnection(address, port, timeout=timeout_s), "GET", path)[0]


def _collection(manifest, namespace):
    version, kind = manifest["apiVersion"], manifest["kind"].lower()
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"{root}{scope}/{kind}{'es' if kind.endswith('s') else 's'}"


def _unless(status, *arguments):
    try:
        return request(*arguments)
    except ApiError as error:
        if error.status != status:
            raise
        return None


def _exchange(connection, method, path, payload=None, headers=None):
    try:
        network.inside(connection.connect)
        connection.request(method, path, payload, headers or {})
        response = connection.getresponse()
        text = response.read().decode()
    except http.client.HTTPException as error:
        raise ConnectionError(repr(error)) from error
    finally:
        connection.close()
    if response.status >= 300:
        raise ApiError(response.status, text)
    return text, response.getheader("Content-Type")


@functools.cache
def _tls():
    context = ssl.create_default_context(cafile=KEYS / "ca.crt")
    context.load_cert_chain(KEYS / "admin.crt", KEYS / "admin.key")
    return context
