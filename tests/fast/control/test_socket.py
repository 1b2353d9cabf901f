import json
import random
import socket
from contextlib import ExitStack, suppress

import pytest

from k3sprio.control.client import Client
from k3sprio.control.protocol import ServiceDownError, encode, socket_path
from k3sprio.control.server import ControlServer, text_of
from k3sprio.model.errors import K3sprioError
from k3sprio.runtime import listener


def connect():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(socket_path()))
    connection.settimeout(30)
    return connection


def exchange(request):
    with connect() as connection, connection.makefile("rb") as replies:
        with suppress(OSError):  # an overlong request is refused before its end
            connection.sendall(request)
            connection.shutdown(socket.SHUT_WR)
        return json.loads(replies.readline())


def test_other_parts_add_requests(service, monkeypatch):
    monkeypatch.setenv("SUDO_USER", "pi\x1b")
    service.server.add_look("echo", lambda arguments: text_of(arguments, "word"))
    service.server.add_act("whoami", lambda arguments, actor: actor)
    assert service.client.call("echo", word="hello") == "hello"
    assert service.client.call("whoami").startswith("pi\\x1b as ")


def test_a_request_of_a_newer_client_says_what_to_do(service):
    with pytest.raises(K3sprioError, match="systemctl restart k3sprio"):
        service.client.call("levitate")


def test_a_handler_that_fails_harms_only_its_request(service, caplog):
    service.server.add_look("divide", lambda arguments: 1 / 0)
    with pytest.raises(K3sprioError, match="journalctl"):
        service.client.call("divide")
    assert "ZeroDivisionError" in caplog.text
    assert service.client.status()["pods"]


@pytest.mark.parametrize("for_s", [0, -1, True, "5", float("nan"), float("inf"), 10**400])
def test_a_hold_must_last_a_real_time(service, for_s):
    with pytest.raises(K3sprioError, match="not a number of seconds"):
        service.client.pause("train", for_s)


def test_every_garbled_request_gets_an_answer_and_none_is_a_surprise(service, caplog):
    dice = random.Random(7)
    values = [None, True, -1, 1e308, "", "train", "\0\udcff", "x" * 3000, [], {}, [[1]], {"a": 1}]
    names = ["status", "explain", "pause", "resume", "release", "refresh"] * 3 + values
    requests = [b"", b"\n", b"[" * 15_000, b"9" * 9000, b"x" * 1_000_000, b"\xff\xfe\0", b"[]"]
    for _ in range(400):
        arguments = {key: dice.choice(values) for key in ("target", "for_s") if dice.random() < 0.7}
        request = {
            "request": dice.choice(names),
            "arguments": dice.choice([arguments] * 30 + values),
            "sudo_user": dice.choice([""] * 20 + values),
        }
        line = bytearray(json.dumps(request).encode())
        for _ in range(dice.choice([0, 0, 1, 3])):
            at = dice.randrange(len(line))
            line[at : at + dice.randrange(3)] = dice.randbytes(dice.randrange(3))
        requests.append(bytes(line))
    replies = [exchange(request) for request in requests]
    assert {reply["ok"] for reply in replies} == {True, False}
    assert all(reply["error"] for reply in replies if not reply["ok"])
    assert not [record for record in caplog.records if record.exc_info]
    service.settle()


def test_clients_that_stall_hold_up_neither_the_loop_nor_others(service):
    service.server.add_look("flood", lambda arguments: "x" * 5_000_000)
    with connect() as mute, connect() as deaf:
        mute.sendall(b'{"request": "sta')
        deaf.sendall(b'{"request": "flood"}\n')
        assert "paused" in service.client.pause("train")
        assert service.box.plan.decisions["uid-0"].action == "pause"


def test_clients_past_the_limit_are_turned_away(service):
    with ExitStack() as stack:
        for _ in range(listener.MAX_CLIENTS):
            stack.enter_context(connect())
        with pytest.raises(ServiceDownError, match="too many clients"):
            service.client.status()


def test_a_trickle_is_cut_off(service, monkeypatch):
    monkeypatch.setattr(listener, "CLIENT_TIMEOUT_S", 0.1)

    def trickle(connection):
        connection.settimeout(0.02)
        for _ in range(1000):
            connection.sendall(b" ")
            with suppress(TimeoutError):
                connection.recv(1)

    with connect() as connection, pytest.raises(ConnectionError):
        trickle(connection)


def test_a_socket_left_by_a_crash_is_replaced_but_a_live_one_is_not(service, directory):
    with pytest.raises(K3sprioError, match="already in use"):
        ControlServer(socket_path(), service.engine).start()
    assert service.client.status()["pods"]

    service.server.close()
    with socket.socket(socket.AF_UNIX) as crashed:
        crashed.bind(str(socket_path()))
    with pytest.raises(ServiceDownError, match="not running"):
        service.client.status()
    service.server.start()
    assert service.client.status()["pods"]


def test_a_service_that_hangs_is_given_up_on(directory):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(socket_path()))
        hung.listen()
        with pytest.raises(ServiceDownError, match="does not answer"):
            Client(timeout_s=0.05).status()


def test_a_command_whose_client_has_given_up_is_not_carried_out(service):
    done = []
    service.server.add_act("note", lambda arguments, actor: done.append(arguments["word"]))
    for word in ("gone", "waiting"):
        client, server = socket.socketpair()
        with client, server:
            client.sendall(encode({"request": "note", "arguments": {"word": word}}))
            if word == "gone":
                client.close()
            service.server._answer(server)
    assert done == ["waiting"]
