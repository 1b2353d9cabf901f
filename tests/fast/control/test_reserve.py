import json
from dataclasses import replace

import pytest

from k3sprio.cli import reserve
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Usage
from k3sprio.model.workloads import Resources


@pytest.fixture
def crowded(service, monkeypatch):
    """Batch work holds 6 GiB. Each time that the command waits, `steps` moves the box on."""
    observe, service.resident_bytes, service.steps = service.box.observe, 6 * GIB, []

    def crowded_observe(config):
        seen = observe(config)
        usage = {"uid-0": Usage(0, service.resident_bytes, 6 * GIB - service.resident_bytes)}
        swap = replace(seen.node.swap, reclaim_bytes_per_s=100 * MIB)
        node = replace(seen.node, used=Resources(0, service.resident_bytes), swap=swap)
        return replace(seen, node=node, usage=usage)

    def sleep(_):
        if service.steps:
            service.steps.pop(0)()
        service.settle()

    service.box.observe = crowded_observe
    monkeypatch.setattr(
        reserve, "time", type("Clock", (), {"monotonic": reserve.time.monotonic, "sleep": sleep})
    )
    service.settle()
    return service


def test_it_returns_once_the_memory_is_free_and_status_shows_it(crowded, k3sprio):
    assert "can have 1.6Gi at once, 6.0Gi more in 1m2s" in k3sprio("status").out
    crowded.steps = [lambda n=n: setattr(crowded, "resident_bytes", n * GIB) for n in (5, 4, 3)]

    outcome = k3sprio("reserve", "4 GiB", "--for", "10m")

    assert (outcome.code, crowded.steps) == (0, [])
    assert outcome.out.startswith("4.0Gi of memory is reserved for 10m.\nThe memory is free, after")
    shown = k3sprio("status").out
    assert shown.startswith("No priority work; 4.0Gi reserved; batch: 1 paused.")
    assert ", expires in 9m" in shown
    assert "reserved-by-hand" in k3sprio("history").out
    cancelled = json.loads(k3sprio("reserve", "--cancel", "--json").out)
    assert cancelled == {"ok": True, "message": "The reservation is cancelled."}
    assert k3sprio("reserve", "--cancel").out == "No memory was reserved by hand.\n"


def test_it_fails_if_the_reservation_ends_first(crowded, k3sprio):
    crowded.steps = [crowded.client.cancel_reservation]
    outcome = k3sprio("reserve", "4Gi")
    assert (outcome.code, "ended before the memory was free" in outcome.err) == (1, True)


def test_it_gives_up_when_nothing_moves(crowded, k3sprio, monkeypatch):
    monkeypatch.setattr(reserve, "_PATIENCE_S", 0)
    outcome = k3sprio("reserve", "4Gi", "--json")
    assert outcome.code == 1
    assert "2.8Gi of the memory is still in use" in json.loads(outcome.out)["error"]


@pytest.mark.parametrize(
    ("arguments", "code", "advice"),
    [
        ([], 2, "such as 2Gi"),
        (["512"], 2, "at least 1Mi"),
        (["512m"], 2, "Write it like 512Mi"),
        (["1Gi", "--cancel"], 2, "takes no size"),
        (["1Ti"], 1, "Cannot reserve 1024.0Gi"),
    ],
)
def test_bad_requests_get_advice_and_reserve_nothing(service, k3sprio, arguments, code, advice):
    outcome = k3sprio("reserve", *arguments)
    assert (outcome.code, advice in outcome.err) == (code, True)
    assert service.client.status()["reservations"] == []


@pytest.mark.parametrize("size", [None, "1Gi", -1, 1.5, True, 10**400])
def test_the_socket_takes_only_a_number_of_bytes(service, size):
    with pytest.raises(K3sprioError, match="not a number of bytes"):
        service.client.reserve(size)
