"""A small API server on loopback: TLS with client certificates, lists, watches and patches."""

import base64
import copy
import json
import queue
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timezone
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from k3sprio.kube.client import JSON_PATCH, STRATEGIC_PATCH


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not (outcome := condition()):
        assert time.monotonic() < deadline_s, "it never happened"
        time.sleep(0.002)
    return outcome


def patched(document, patch):
    """The JSON Patch operations that k3sprio sends. A parent that is missing is an error."""
    document = copy.deepcopy(document)
    for operation in patch:
        *parents, last = (step.replace("~1", "/") for step in operation["path"].split("/")[1:])
        holder = document
        for step in parents:
            holder = holder[int(step) if isinstance(holder, list) else step]
        if operation["op"] == "test":
            assert holder[last] == operation["value"]
        elif operation["op"] == "remove":
            del holder[last]
        else:
            assert operation["op"] == "add"
            holder[last] = operation["value"]
    return document


def _identity():
    """One self-signed pair stands for the authority, the server and the client."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "api")])
    address = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(datetime(2000, 1, 1, tzinfo=timezone.utc))
        .not_valid_after(datetime(2200, 1, 1, tzinfo=timezone.utc))
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return certificate.public_bytes(pem), key.private_bytes(
        pem, pkcs8, serialization.NoEncryption()
    )


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: object
    content_type: str


class FakeApi:
    def __init__(self, directory):
        self.kubeconfig = directory / "kubeconfig"
        self.objects = {}  # by path
        self.requests = []
        self.refusals = {}  # (method, path) -> status
        self._events = []
        self._watches = []
        self._lock = threading.RLock()
        self.port = 0
        self.start()
        self.rotate()

    def start(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.api, self._server.connections = self, []
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()

    def stop(self):
        """As a kill does: connections break in the middle."""
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections:
            with suppress(OSError):
                socket.socket.shutdown(connection, socket.SHUT_RDWR)
        self.end_watches()

    def rotate(self):
        certificate, key = _identity()
        pair = self.kubeconfig.with_name("pair.pem")
        pair.write_bytes(key + certificate)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(pair)
        self.tls.load_verify_locations(pair)
        self.tls.verify_mode = ssl.CERT_REQUIRED
        certificate, key = (base64.b64encode(each).decode() for each in (certificate, key))
        cluster = {
            "server": f"https://127.0.0.1:{self.port}",
            "certificate-authority-data": certificate,
        }
        user = {"client-certificate-data": certificate, "client-key-data": key}
        config = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": [{"name": "a", "user": user}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def put(self, collection, item, *, kind=None, silently=False):
        """`silently` is a change that no watch ever hears of."""
        with self._lock:
            name, version = item["metadata"]["name"], str(len(self._events) + 1)
            metadata = {"uid": f"uid-{name}", **item["metadata"], "resourceVersion": version}
            path, item = f"{collection}/{name}", {**item, "metadata": metadata}
            kind = kind or ("MODIFIED" if path in self.objects else "ADDED")
            self.objects[path] = item
            if kind == "DELETED":
                del self.objects[path]
            self._events.append(("" if silently else collection, {"type": kind, "object": item}))
            if not silently:
                self.send(collection, self._events[-1][1])
            return item

    def delete(self, path, **how):
        return self.put(path.rpartition("/")[0], self.objects[path], kind="DELETED", **how)

    def send(self, collection, event):
        with self._lock:
            for watched, events in self._watches:
                if _within(collection, watched):
                    events.put(event)

    def end_watches(self):
        with self._lock:
            while self._watches:
                self._watches.pop()[1].put(None)

    def watched(self, collection):
        return any(watched == collection for watched, _ in list(self._watches))

    def writes(self):
        return [request for request in self.requests if request.method != "GET"]

    def watch(self, request):
        events = queue.SimpleQueue()
        with self._lock:
            for collection, event in self._events[int(request.query["resourceVersion"]) :]:
                if _within(collection, request.path):
                    events.put(event)
            self._watches.append((request.path, events))
        return iter(events.get, None)

    def answer(self, request):
        with self._lock:
            if status := self.refusals.get((request.method, request.path)):
                return status, {"message": "refused on purpose"}
            return getattr(self, f"_{request.method.lower()}")(request)

    def _get(self, request):
        if request.path in self.objects:
            return 200, self.objects[request.path]
        if "limit" not in request.query:
            return 404, {"message": "not found"}
        name = request.query.get("fieldSelector", "").partition("metadata.name=")[2]
        items = [
            item
            for path, item in self.objects.items()
            if _within(path.rpartition("/")[0], request.path)
            and name in ("", item["metadata"]["name"])
        ]
        start = int(request.query.get("continue") or 0)
        end = start + int(request.query["limit"])
        more = {"continue": str(end)} if end < len(items) else {}
        metadata = {"resourceVersion": str(len(self._events)), **more}
        return 200, {"metadata": metadata, "items": items[start:end]}

    def _post(self, request):
        if f"{request.path}/{request.body['metadata']['name']}" in self.objects:
            return 409, {"message": "already exists"}
        return 201, self.put(request.path, request.body)

    def _delete(self, request):
        return (200, self.delete(request.path)) if request.path in self.objects else (404, {})

    def _patch(self, request):
        path = request.path.removesuffix("/resize").removesuffix("/status")
        before = self.objects.get(path)
        if request.content_type in (JSON_PATCH, STRATEGIC_PATCH) and not before:
            return 404, {"message": "not found"}
        if request.content_type == JSON_PATCH:
            after = patched(before, request.body)
        elif request.content_type == STRATEGIC_PATCH and "status" in request.body:
            after = _with_status(before, request.body)
        elif request.content_type == STRATEGIC_PATCH:  # to take a gate off
            gone = {gate["name"] for gate in request.body["spec"]["schedulingGates"]}
            gates = [each for each in before["spec"]["schedulingGates"] if each["name"] not in gone]
            after = {**before, "spec": {**before["spec"], "schedulingGates": gates}}
        else:
            after = {**request.body, **({"metadata": before["metadata"]} if before else {})}
        return 200, before if after == before else self.put(path.rpartition("/")[0], after)


def _with_status(item, patch):
    """Conditions are merged by their type, and labels by their name."""
    status = item.get("status") or {}
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    for each in patch["status"]["conditions"]:
        conditions[each["type"]] = conditions.get(each["type"], {}) | each
    labels = item["metadata"].get("labels", {}) | patch.get("metadata", {}).get("labels", {})
    return item | {
        "metadata": item["metadata"] | {"labels": {k: v for k, v in labels.items() if v}},
        "status": status | {"conditions": [c for c in conditions.values() if "$patch" not in c]},
    }


def _within(collection, asked):
    """/api/v1/pods holds /api/v1/namespaces/x/pods."""
    group, _, rest = collection.partition("/namespaces/")
    return asked in (collection, f"{group}/{rest.partition('/')[2]}")


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def process_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secured = self.api.tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        self.connections.append(secured)
        super().process_request(secured, client_address)

    def finish_request(self, request, client_address):
        with suppress(OSError):  # the client went away, or refused our certificate
            super().finish_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def _serve(self):
        api, url = self.server.api, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "null")
        query = dict(parse_qsl(url.query))
        request = Request(self.command, url.path, query, body, self.headers["Content-Type"])
        api.requests.append(request)
        status, answer = (200, None) if "watch" in query else api.answer(request)
        if answer is None and (refusal := api.refusals.get(("WATCH", url.path))):
            status, answer = refusal, {"message": "refused on purpose"}
        self.send_response(status)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for each in api.watch(request) if answer is None else [answer]:
            line = each if isinstance(each, bytes) else json.dumps(each).encode() + b"\n"
            for chunk in (line[:9], line[9:]):  # a chunk need not end with the line
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass
