import socket
import threading
import time

import pytest

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.cgroup.writer import OwnWeight
from k3sprio.runtime import precedence
from k3sprio.runtime.precedence import give_way, urgent_while_behind, urgently
from tests.fast.host.trees import fill


def seconds_given(timeout_s):
    began_s = time.monotonic()
    give_way(timeout_s)
    return time.monotonic() - began_s


def test_giving_way_lasts_until_the_urgent_work_is_done():
    patient = threading.Thread(target=give_way, args=(60,))
    with urgently():
        patient.start()
        patient.join(0.05)
        assert patient.is_alive()
    patient.join(30)
    assert not patient.is_alive()


def test_giving_way_ends_at_the_timeout():
    with urgently():
        assert 0.05 <= seconds_given(0.05) < 30


def test_urgent_work_that_failed_holds_nothing_up():
    with pytest.raises(KeyError), urgently():
        raise KeyError
    assert seconds_given(60) < 30


@pytest.fixture
def announced(monkeypatch):
    told = []
    monkeypatch.setattr(precedence, "listeners", [told.append])
    return told


@pytest.fixture
def stream():
    sender, receiver = socket.socketpair()
    with sender, receiver:
        chunks = iter(lambda: receiver.recv(1), b"")
        yield sender.sendall, urgent_while_behind(chunks, receiver.fileno())


def test_a_stream_is_urgent_only_while_more_of_it_waits(stream, announced):
    send, chunks = stream
    send(b"a")
    assert (next(chunks), announced) == (b"a", [])
    send(b"bcd")
    assert (next(chunks), next(chunks), announced) == (b"b", b"c", [True])
    assert (next(chunks), announced) == (b"d", [True, False])


def test_a_stream_that_another_thread_drops_holds_nothing_up(stream, announced):
    send, chunks = stream
    send(b"ab")
    next(chunks)
    collector = threading.Thread(target=chunks.close)
    collector.start()
    collector.join()
    assert announced == [True, False]


@pytest.fixture
def own(tmp_path, monkeypatch):
    cgroup = Cgroup(str(tmp_path))
    monkeypatch.setattr(precedence, "listeners", [OwnWeight(cgroup).set_raised])
    return cgroup


def test_the_service_weighs_more_until_the_last_urgent_work_is_done(own):
    def another():
        with urgently():
            pass

    for usual in ("100", "250"):  # the operator may set CPUWeight at any time
        fill(own.path, {"cpu.weight": usual})
        with urgently():
            thread = threading.Thread(target=another)
            thread.start()
            thread.join()
            assert own.read("cpu.weight") == "1000"
        assert own.read("cpu.weight") == usual


def test_urgent_work_needs_no_cpu_controller(own, tmp_path):
    with urgently():
        assert list(tmp_path.iterdir()) == []
