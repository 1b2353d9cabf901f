import random
import re
import socket
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pytest
import yaml
from prometheus_client import Gauge
from prometheus_client.parser import text_string_to_metric_families

from k3sprio.config.settings import MetricsConfig
from k3sprio.control import metrics as metrics_module
from k3sprio.control.endpoints import MetricsServer
from k3sprio.model.events import Event, Verb
from k3sprio.runtime.listener import MAX_REQUEST_BYTES
from tests.fast.history.journals import STORY

DOCS = Path(__file__).parents[3] / "docs"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as trial:
        return trial.getsockname()[1]


@pytest.fixture
def web(service):
    server = MetricsServer(service.metrics, service.engine)
    server.port = free_port()
    server.serve(MetricsConfig(port=server.port, pods=True))
    yield server
    server.close()


def get(port, path, method="GET"):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def scrape(web):
    families = text_string_to_metric_families(get(web.port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    series = {(each.name, *each.labels.values()): each.value for each in samples}
    assert len(series) == len(samples)
    return series


def test_a_scrape_has_the_state_and_the_journal(service, web):
    service.client.pause("train")
    service.metrics.record(STORY[4:5])
    Gauge("extra", "From another part.", registry=service.metrics.registry).set(3)
    series = scrape(web)
    assert series["k3sprio_pod_swap_bytes", "ml", "train", "batch"] == 7 << 20
    assert series["k3sprio_batch_workloads", "paused"] == 1
    assert series["k3sprio_actions_total", "pause"] == 1
    assert series["k3sprio_actions_total", "killed"] == 0
    assert series["k3sprio_priority_start_seconds_sum",] == 4
    assert series["extra",] == 3
    assert not [key for key in series if "pressure" in key[0]]  # unavailable is not zero


def test_pods_are_named_only_if_the_operator_has_asked(web):
    web.serve(MetricsConfig(port=web.port))
    assert "train" not in get(web.port, "/metrics")[1]
    assert MetricsConfig(address="192.0.2.1").names_pods


def test_series_are_bounded_and_leave_with_their_pods(service, web, monkeypatch):
    monkeypatch.setattr(metrics_module, "MAX_PODS", 3)
    for name in ('a"\n\udcff', "train", "b", "c"):
        service.box.add(name)
    service.settle()
    series = scrape(web)
    pods = {key[2] for key in series if key[0] == "k3sprio_pod_swap_bytes"}
    assert (pods, series["k3sprio_pods_omitted",]) == ({"train", 'a"\\n\\udcff'}, 4)
    service.box.workloads.clear()
    service.settle()
    assert not [key for key in scrape(web) if key[0].startswith("k3sprio_pod_")]


def test_healthz_fails_when_the_loop_stands_still(service, web, monkeypatch):
    assert get(web.port, "/healthz?verbose") == (200, "ok\n")
    assert get(web.port, "/healthz", "HEAD") == (200, "")
    monkeypatch.setattr(service.engine, "seconds_since_tick", lambda: 11)
    assert get(web.port, "/healthz") == (503, "no loop for 11 s\n")


def test_other_requests_are_refused(web):
    assert (get(web.port, "/")[0], get(web.port, "/metrics", "DELETE")[0]) == (404, 405)
    dice = random.Random(3)
    for _ in range(50):
        with socket.create_connection(("127.0.0.1", web.port), timeout=30) as connection:
            connection.sendall(dice.randbytes(dice.randrange(200)) + b"\r\n\r\n")
            assert connection.recv(99).startswith(b"HTTP/1.1 40")


def test_a_request_that_is_too_long_is_refused(web):
    with socket.create_connection(("127.0.0.1", web.port), timeout=30) as connection:
        connection.sendall(b"GET /metrics HTTP/1.1\r\nX: ".ljust(MAX_REQUEST_BYTES, b"a"))
        assert connection.recv(99).startswith(b"HTTP/1.1 400")


def test_idle_connections_do_not_shut_out_a_scrape(web):
    with ExitStack() as held:
        for _ in range(30):
            held.enter_context(socket.create_connection(("127.0.0.1", web.port), timeout=30))
        assert get(web.port, "/healthz") == (200, "ok\n")


def test_a_reload_moves_it_and_a_port_in_use_is_a_notice(web):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        config = MetricsConfig(port=taken.getsockname()[1])
        web.serve(config)
        assert "already in use" in web.notices()[0]
    web.serve(config)
    assert (web.notices(), get(config.port, "/healthz")[0]) == ([], 200)
    web.serve(MetricsConfig(enabled=False))
    for port in (web.port, config.port):
        with pytest.raises(ConnectionRefusedError):
            get(port, "/healthz")


@pytest.fixture
def every_series(service, web, monkeypatch):
    service.box.add("urgent", "priority")
    service.client.pause("train")
    status = service.engine.status()
    status["pods"][0]["warnings"] = [{"reason": "no-swap", "message": ""}]
    resources = ("cpu", "memory", "memory_full", "io")
    status["node"]["pressure"] = {f"{resource}_percent": 1 for resource in resources}
    status["node"] |= {"cpu_celsius": 50, "on_battery": False}
    status["pods"][0]["reason"] = "blocks-priority"
    status["priority_waits"] = waits = {"cpu_s": 1, "memory_s": 0, "io_s": 0}
    status["pods"][0] |= {"waits": waits, "ends_in_s": 5}
    monkeypatch.setattr("k3sprio.engine.loop.describe", lambda *_: dict(status))
    section = {"api_connected": True, "webhook_calls": 1, "webhook_missed": 0}
    service.engine.add_section("service", lambda: section)
    network = {"yielding": 1, "uplink_bits_per_s": 8_000_000, "downlink_bits_per_s": None}
    service.engine.add_section("network", lambda: network)
    return set(scrape(web))


def test_the_example_alerts_use_series_that_exist(every_series):
    (group,) = yaml.safe_load((DOCS / "alerts.yaml").read_text())["groups"]
    assert len(group["rules"]) > 5
    for rule in group["rules"]:
        assert {"alert", "expr", "labels", "annotations"} <= set(rule)
        for name, selector in re.findall(r"(k3sprio_\w+)(\{.*?\})?", rule["expr"]):
            for values in re.findall(r'"(.*?)"', selector) or [""]:
                for value in values.split("|"):
                    found = [key for key in every_series if key[0] == name]
                    assert any(not value or value in key for key in found), (name, value)


def test_the_manual_lists_every_metric_and_no_other(every_series):
    names = {re.sub("_(bucket|sum|count)$", "", key[0]) for key in every_series}
    ours = {name for name in names if name.startswith("k3sprio_") and "_created" not in name}
    listed = re.findall(r"^\| `(k3sprio_\w+)", (DOCS / "metrics.md").read_text(), re.MULTILINE)
    assert set(listed) == ours


def test_a_container_that_was_killed_and_restarted_counts_as_a_kill(service, web):
    ends = [(Verb.KILLED, "Evicted"), (Verb.RESTART, "OOMKilled"), (Verb.RESTART, "Error")]
    service.metrics.record([Event(0, verb, reason, "") for verb, reason in ends])
    assert scrape(web)["k3sprio_kills_total",] == 2
