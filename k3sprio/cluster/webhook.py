"""The mutating webhook. It allows every pod; when in any doubt, it changes nothing."""

import base64
import json
import logging
import socket
import ssl
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from k3sprio.cluster import lookups
from k3sprio.cluster.api import Api, ApiError
from k3sprio.cluster.pods import parse_pod
from k3sprio.model.config import Config
from k3sprio.model.quantities import MIB
from k3sprio.model.workloads import Json, Role
from k3sprio.policy import admission
from k3sprio.policy.roles import treatment_of

log = logging.getLogger(__name__)

MAX_REVIEW_BYTES = 8 * MIB  # two pods of the API server's largest size, and some
_MOST_CONNECTIONS = 64
_IDLE_S = 120  # the API server drops an idle connection after 90 s, and should be the one to


def mutate(api: Api, request: Json, config: Config, usable_swap_bytes: int) -> admission.Patch:
    pod = request["object"]
    if request["operation"] == "UPDATE":
        return admission.update_patch(pod, request["oldObject"])
    named = {**pod, "metadata": {**pod["metadata"], "namespace": request["namespace"]}}
    workload = lookups.complete(api, parse_pod(named))
    treatment = treatment_of(workload, config)
    if treatment.role is not Role.BATCH:
        return []
    around = lookups.surroundings(api, workload)
    lowering = admission.lower(pod, workload, treatment, around, usable_swap_bytes)
    return admission.creation_patch(pod, workload, lowering)


def answer(review: Json, patch_for: Callable[[Json], admission.Patch]) -> Json:
    response = {"uid": review["request"]["uid"], "allowed": True}
    try:
        if patch := patch_for(review["request"]):
            response["patchType"] = "JSONPatch"
            response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
    except ApiError as error:
        log.warning("The webhook left a pod as it was: %s", error)
    except Exception:  # the pod is not validated yet, so it can hold anything
        log.exception("The webhook left a pod as it was")
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


class WebhookServer(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128  # a parallel Job creates its pods in bursts

    def __init__(
        self, port: int, tls: ssl.SSLContext, patch_for: Callable[[Json], admission.Patch]
    ) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.calls = 0
        self.patch_for = patch_for
        self._tls = tls
        self._slots = threading.BoundedSemaphore(_MOST_CONNECTIONS)

    def start(self) -> None:
        threading.Thread(target=self._accept, name="webhook", daemon=True).start()

    def _accept(self) -> None:
        while self.fileno() >= 0:
            self.handle_request()  # unlike serve_forever, this sleeps until there is a request

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            request.settimeout(_IDLE_S)
            request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._tls.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            log.debug("A webhook connection ended: %s", error)
        finally:
            self._slots.release()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: WebhookServer

    def do_POST(self) -> None:
        try:
            size_bytes = int(self.headers.get("Content-Length", ""))
            if not 0 < size_bytes <= MAX_REVIEW_BYTES:
                self.send_error(413)
                return
            reply = answer(json.loads(self.rfile.read(size_bytes)), self.server.patch_for)
        except (ValueError, KeyError, TypeError, RecursionError):
            self.send_error(400, "Not an AdmissionReview")
            return
        self.server.calls += 1
        body = json.dumps(reply).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        log.debug(format, *args)
