"""The webhook over HTTP/2, which is how the API server calls it."""

import json
import socket
import ssl
import threading
from contextlib import ExitStack, suppress

import pytest
from h2 import events
from h2.connection import H2Connection
from h2.exceptions import StreamClosedError

from k3sprio.admission import certificate, http2, webhook
from k3sprio.model.quantities import MIB
from tests.fast.cluster.manifests import pod
from tests.fast.cluster.server import wait_for
from tests.fast.cluster.test_webhook import review

HEAD = {":method": "POST", ":scheme": "https", ":authority": "127.0.0.1", ":path": "/pods"}


class Client:
    """`replies` has a body for each stream that was answered, and None for each refused."""

    def __init__(self, port, identity):
        self.head = HEAD | {":path": identity.secret_path}
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=identity.certificate.decode())
        tls.set_alpn_protocols(["h2", "http/1.1"])
        plain = socket.create_connection(("127.0.0.1", port), 60)
        self.link = tls.wrap_socket(plain, server_hostname="127.0.0.1")
        self.http, self.replies, self.statuses, self._parts = H2Connection(), {}, {}, {}
        self.http.initiate_connection()
        self.sync()

    def send(self, body, *, whole=True):
        stream = self.http.get_next_available_stream_id()
        self.http.send_headers(stream, list(self.head.items()))
        rest = memoryview(body)
        with suppress(StreamClosedError):
            while rest and stream not in self.replies:
                if size := min(self.http.local_flow_control_window(stream), 16384):
                    self.http.send_data(stream, bytes(rest[:size]))
                    rest = rest[size:]
                else:
                    self.read()
            if whole:
                self.http.end_stream(stream)
        self.link.sendall(self.http.data_to_send())
        return stream

    def read(self):
        self.link.sendall(self.http.data_to_send())
        data = self.link.recv(65536)
        assert data, "the server hung up"
        seen = self.http.receive_data(data)
        for event in seen:
            if isinstance(event, events.ResponseReceived):
                self.statuses[event.stream_id] = int(dict(event.headers)[b":status"])
            elif isinstance(event, events.DataReceived):
                self._parts.setdefault(event.stream_id, []).append(event.data)
                self.http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            elif isinstance(event, events.StreamEnded):
                self.replies[event.stream_id] = b"".join(self._parts[event.stream_id])
            elif isinstance(event, events.StreamReset):
                self.replies[event.stream_id] = None
        return seen

    def sync(self):
        """Returns once the server has read all that was sent."""
        self.http.ping(b"12345678")
        while not any(isinstance(event, events.PingAckReceived) for event in self.read()):
            pass

    def reply(self, stream):
        while stream not in self.replies:
            self.read()
        return self.replies[stream]

    def uid_in_reply(self, stream):
        return json.loads(self.reply(stream))["response"]["uid"]


class Reviews:
    """Stands in for the service. It makes no patch until it may go on."""

    def __init__(self):
        self.arrived_s, self.patch, self.may_go_on = {}, [], threading.Event()
        self.may_go_on.set()

    def __call__(self, request):
        self.arrived_s[request["uid"]] = webhook.ARRIVED_S.get()
        self.may_go_on.wait()
        return self.patch


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return tmp_path_factory.mktemp("http2") / "webhook.pem"


@pytest.fixture
def reviews():
    return Reviews()


@pytest.fixture
def connect(pem, reviews):
    identity = certificate.load_or_create(pem)
    hook, crashes = webhook.WebhookServer(0, identity.tls, identity.secret_path, reviews), []
    hook.handle_error = lambda *arguments: crashes.append(arguments)
    hook.start()
    with ExitStack() as cleanup:

        def connect():
            client = Client(hook.server_address[1], identity)
            cleanup.enter_context(client.link)
            return client

        yield connect
    hook.server_close()
    assert not crashes


def asking(uid, size_bytes=0):
    return review(pod(role="batch"), uid=uid).ljust(size_bytes)


def test_300_reviews_share_a_connection_and_are_answered_in_order(connect, reviews):
    client, uids = connect(), [f"r{number}" for number in range(300)]
    streams = [client.send(asking(uid, 4000)) for uid in uids]

    assert [client.uid_in_reply(stream) for stream in streams] == uids
    assert list(reviews.arrived_s) == uids


def test_a_review_that_the_api_server_gave_up_on_is_skipped(connect, reviews):
    client = connect()
    reviews.may_go_on.clear()
    client.send(asking("slow"))
    wait_for(lambda: reviews.arrived_s)
    client.http.reset_stream(client.send(asking("given up")))
    last = client.send(asking("last"))
    reviews.may_go_on.set()

    assert client.uid_in_reply(last) == "last"
    assert list(reviews.arrived_s) == ["slow", "last"]


def test_a_patch_of_several_frames_arrives_whole(connect, reviews):
    reviews.patch = [{"op": "add", "path": "/x", "value": "x" * 30_000}]
    client = connect()
    assert len(json.loads(client.reply(client.send(asking("r"))))["response"]["patch"]) > 40_000


@pytest.mark.parametrize("body", [b"", b"[]", b"[" * 100_000])
def test_what_is_no_review_gets_an_error_and_the_connection_goes_on(connect, body):
    client = connect()
    stream = client.send(body)
    assert (client.reply(stream), client.statuses[stream]) == (b"Not an AdmissionReview\n", 400)
    assert client.uid_in_reply(client.send(asking("next"))) == "next"


def test_the_largest_review_is_answered_and_a_larger_one_refused(connect):
    client = connect()
    assert client.reply(client.send(asking("over", http2.MAX_BODY_BYTES + 1))) is None
    assert client.uid_in_reply(client.send(asking("most", http2.MAX_BODY_BYTES))) == "most"


def test_clients_that_hoard_memory_shut_out_only_other_large_reviews(connect):
    hoarders, client = [connect() for _ in range(8)], connect()
    for each in hoarders:
        each.send(b" " * MIB, whole=False)
        each.sync()

    assert client.reply(client.send(asking("large", MIB))) is None
    assert client.uid_in_reply(client.send(asking("usual"))) == "usual"
    hoarders[0].link.close()
    wait_for(lambda: client.reply(client.send(asking("large", MIB))))


def test_a_client_that_breaks_the_protocol_loses_only_its_own_connection(connect):
    broken, client = connect(), connect()
    broken.link.sendall(b"\0\0\1\0\0\0\0\0\0x")  # data on stream 0
    while broken.link.recv(65536):
        pass
    assert client.uid_in_reply(client.send(asking("r"))) == "r"


def test_a_caller_without_the_secret_path_gets_no_review(connect, reviews):
    client = connect()
    client.head = HEAD
    stream = client.send(asking("guess"))
    while stream not in client.replies:
        client.sync()
    assert (int(client.statuses[stream]), reviews.arrived_s) == (404, {})
