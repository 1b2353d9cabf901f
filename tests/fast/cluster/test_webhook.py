"""The webhook's server, over TLS with the certificate pinned as the API server pins it."""

import base64
import http.client
import json
import socket
import ssl
from contextlib import closing

import pytest
from cryptography import x509
from hypothesis import given
from hypothesis import strategies as st

from k3sprio.admission import certificate, webhook
from k3sprio.config.settings import Config
from k3sprio.kube.pods import parse_pod
from k3sprio.model.quantities import GIB
from tests.fast.cluster.manifests import container, namespace, pod
from tests.fast.cluster.server import patched
from tests.fast.model.fuzzing import damaged, seeded

POD = pod(role="batch", owner="Job/x", initContainers=[container("init", limits={"cpu": 1})])


def review(item, **more):
    request = {"uid": "r1", "operation": "CREATE", "namespace": "default", "object": item}
    return json.dumps({"request": request | more}).encode()


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    path = tmp_path_factory.mktemp("webhook") / "webhook.pem"
    path.write_text("cut short by a power cut")
    certificate.load_or_create(path)
    return path


class Caller:
    def __init__(self, port, identity):
        self.port, self.path = port, identity.secret_path
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=identity.certificate.decode())

    def post(self, body, headers=None):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls)
        with closing(connection):
            connection.request("POST", f"{self.path}?timeout=5s", body, headers or {})
            response = connection.getresponse()
            text = response.read()
        return json.loads(text)["response"] if response.status == 200 else response.status

    def admit(self, item):
        response = self.post(review(item))
        assert (response["uid"], response["allowed"]) == ("r1", True)
        return patched(item, json.loads(base64.b64decode(response.get("patch", "W10="))))


@pytest.fixture
def caller(server, api, pem):
    server.put("/api/v1/namespaces", namespace("default"))
    identity = certificate.load_or_create(pem)
    hook = webhook.WebhookServer(
        0,
        identity.tls,
        identity.secret_path,
        lambda asked: webhook.mutate(api, asked, Config(), GIB),
    )
    crashes = []
    hook.handle_error = lambda *arguments: crashes.append(arguments)
    hook.start()
    yield Caller(hook.server_address[1], identity)
    hook.server_close()
    assert not crashes


def test_making_the_certificate_runs_no_code_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "ssl.py").write_text("raise SystemExit(1)")
    monkeypatch.chdir(tmp_path)

    assert b"BEGIN CERTIFICATE" in certificate.load_or_create(tmp_path / "new.pem")[1]


def test_the_certificate_is_kept_and_is_valid_on_a_box_that_boots_in_1970(pem):
    before = pem.read_bytes()
    pinned = certificate.load_or_create(pem)[1]
    read = x509.load_pem_x509_certificate(pinned)
    assert (read.not_valid_before_utc.year, read.not_valid_after_utc.year) == (1970, 9999)
    assert b"PRIVATE" not in pinned
    assert (pem.read_bytes(), pem.stat().st_mode & 0o777) == (before, 0o600)


def test_a_batch_pod_is_patched(caller):
    assert parse_pod(caller.admit(POD)).gated


def test_a_caller_without_the_secret_path_learns_nothing(server, caller):
    caller.path = "/pods"
    assert (caller.post(review(POD)), server.requests) == (404, [])


def test_a_pod_is_left_as_it_is_when_its_quotas_cannot_be_read(server, caller):
    server.refusals["GET", "/api/v1/namespaces/default/resourcequotas"] = 503
    assert caller.admit(POD) == POD


def test_a_damaged_pod_is_allowed_with_a_patch_that_applies(caller):
    @seeded(120)
    @given(damaged(POD))
    def check(item):
        caller.admit(item)

    check()


def test_what_is_no_review_gets_an_error_which_the_api_server_ignores(caller):
    @seeded(40)
    @given(st.binary(min_size=1) | st.sampled_from([b"[]", b'{"request":7}', b"[" * 100_000]))
    def check(body):
        assert caller.post(body) == 400

    check()
    assert parse_pod(caller.admit(POD)).gated


@pytest.mark.parametrize(
    ("length", "status"), [(webhook.MAX_REVIEW_BYTES + 1, 413), (-1, 413), ("many", 400)]
)
def test_a_bad_length_is_refused_before_the_body_is_read(caller, length, status):
    assert caller.post(None, {"Content-Length": str(length)}) == status


def test_a_review_of_the_largest_size_is_answered(caller):
    assert "patch" in caller.post(review(POD).ljust(webhook.MAX_REVIEW_BYTES))


def test_callers_that_stall_or_speak_no_tls_hold_nobody_up(caller):
    address = "127.0.0.1", caller.port
    with socket.create_connection(address), socket.create_connection(address) as plain:
        plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
        assert parse_pod(caller.admit(POD)).gated
