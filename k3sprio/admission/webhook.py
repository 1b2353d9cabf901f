"""The mutating webhook. It allows every new pod; when in any doubt, it changes nothing."""

import base64
import hmac
import json
import logging
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from http import HTTPStatus

from k3sprio.admission import http2, lookups, patches
from k3sprio.admission.updates import RefusedError
from k3sprio.config.settings import Config
from k3sprio.kube.client import ApiError, Reader
from k3sprio.kube.pods import parse_pod
from k3sprio.model.workloads import Json, Role, Workload
from k3sprio.policy.roles import settings_of
from k3sprio.runtime.http import Handler, HttpServer
from k3sprio.runtime.precedence import set_niceness, urgently

log = logging.getLogger(__name__)

MAX_REVIEW_BYTES = http2.MAX_BODY_BYTES
_MOST_LARGE_REVIEWS = 8
_NICENESS = -20  # each pod of a burst also makes work for the watch, the loop and the history
_NO_REVIEW = "Not an AdmissionReview"
# When the review that this thread is answering arrived, on the monotonic clock.
ARRIVED_S: ContextVar[float] = ContextVar("arrived_s")


def workload_in(request: Json) -> Workload:
    pod = request["object"]
    return parse_pod({**pod, "metadata": {**pod["metadata"], "namespace": request["namespace"]}})


def mutate(api: Reader, request: Json, config: Config, usable_swap_bytes: int) -> patches.Patch:
    pod = request["object"]
    workload = lookups.complete(api, workload_in(request))
    settings = settings_of(workload, config)
    if settings.role is not Role.BATCH:
        return []
    around = lookups.namespace_constraints(api, workload)
    lowering = patches.lower(pod, workload, settings, around, usable_swap_bytes)
    return patches.creation_patch(pod, workload, lowering)


def answer(review: Json, patch_for: Callable[[Json], patches.Patch]) -> Json:
    response: Json = {"uid": review["request"]["uid"], "allowed": True}
    try:
        if patch := patch_for(review["request"]):
            response["patchType"] = "JSONPatch"
            response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
    except RefusedError as refusal:
        response |= {"allowed": False, "status": {"code": 403, "message": str(refusal)}}
    except ApiError as error:
        log.warning("The webhook let a pod through without queueing it: %s", error)
    except Exception:  # the pod is not validated yet, so it can hold anything
        log.exception("The webhook let a pod through without queueing it")
    return {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}


class WebhookServer(HttpServer):
    # Over HTTP/1.1, the API server opens a connection for each pod that is being created.
    request_queue_size = 1024
    max_connections = 384

    def __init__(
        self, port: int, tls: ssl.SSLContext, path: str, patch_for: Callable[[Json], patches.Patch]
    ) -> None:
        """Any local user can connect, so the path is a secret that only the API server is told."""
        tls.set_alpn_protocols(["h2", "http/1.1"])
        super().__init__("127.0.0.1", port, _Handler, tls)
        self.secret_path, self.patch_for = path.encode(), patch_for
        self.large_reviews = threading.Semaphore(_MOST_LARGE_REVIEWS)  # bounds the memory

    def handle_request(self) -> None:
        set_niceness(_NICENESS)
        with urgently():  # the API server waits only 10 s for a handshake
            super().handle_request()


class _Handler(Handler):
    timeout = 120  # the API server drops an idle connection after 90 s, and should be the one to
    server: WebhookServer
    connection: ssl.SSLSocket

    def handle(self) -> None:
        self.connection.do_handshake()
        if self.connection.selected_alpn_protocol() == "h2":
            http2.Session(self.connection, self._review, self.server.large_reviews).serve()
        else:
            super().handle()

    def do_POST(self) -> None:
        try:
            size_bytes = int(self.headers.get("Content-Length", ""))
        except ValueError:
            self.send_error(HTTPStatus.BAD_REQUEST, _NO_REVIEW)
            return
        if not 0 < size_bytes <= MAX_REVIEW_BYTES:
            self.send_error(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
            return
        with self.server.large_reviews if size_bytes > http2.USUAL_BODY_BYTES else nullcontext():
            body = self.rfile.read(size_bytes)
            with urgently():
                reply = self._review(self.path.encode(), body, time.monotonic())
        self.reply(*reply)

    def _review(self, path: bytes, body: bytes, arrived_s: float) -> tuple[HTTPStatus, str, bytes]:
        if not hmac.compare_digest(path.partition(b"?")[0], self.server.secret_path):
            return HTTPStatus.NOT_FOUND, self.error_content_type, b"Not found\n"
        self.server.note_call(self.connection)
        ARRIVED_S.set(arrived_s)
        try:
            reply = answer(json.loads(body), self.server.patch_for)
        except (ValueError, KeyError, TypeError, RecursionError):
            return HTTPStatus.BAD_REQUEST, self.error_content_type, f"{_NO_REVIEW}\n".encode()
        return HTTPStatus.OK, "application/json", json.dumps(reply).encode()
