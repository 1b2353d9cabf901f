"""The webhook as the service runs it: in a burst, and when a part of it fails."""

import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from k3sprio.admission import admitter, certificate, lookups, webhook
from k3sprio.admission.admitter import Admitter
from k3sprio.config.settings import Config
from k3sprio.kube.pods import parse_pod
from k3sprio.model import names
from k3sprio.model.quantities import GIB
from tests.fast.cluster.manifests import deployed, namespace, pod, running, thing
from tests.fast.cluster.server import wait_for
from tests.fast.cluster.test_http2 import Client
from tests.fast.cluster.test_registration import BATCH_CLASS, WEBHOOK
from tests.fast.cluster.test_webhook import Caller, review
from tests.fast.cluster.test_writes import planned

POD = pod(role="batch", owner="Job/wide")
BARE = pod(role="batch")
QUOTAS = "/api/v1/namespaces/default/resourcequotas"


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def peers():
    return []


@pytest.fixture
def hook(server, api, port, peers, tmp_path, monkeypatch):
    monkeypatch.setattr(names, "STATE_DIR", tmp_path)
    monkeypatch.setattr(admitter, "TIMEOUT_S", 60)
    server.put("/api/v1/namespaces", namespace("default"))
    config = Config.model_validate({"webhook": {"port": port}})
    return Admitter(api, lambda: config, peers.__len__, lambda: 4 * GIB)


@pytest.fixture
def caller(hook, port, tmp_path):
    hook.start()
    return Caller(port, certificate.load_or_create(tmp_path / "webhook.pem"))


def test_300_pods_at_once_are_all_queued_and_share_their_lookups(server, hook, caller, monkeypatch):
    together, mutate = threading.Event(), webhook.mutate
    monkeypatch.setattr(webhook, "mutate", lambda *given: together.wait() and mutate(*given))
    with ThreadPoolExecutor(300) as pool:
        admitted = pool.map(caller.admit, [POD] * 300)
        try:
            wait_for(lambda: hook.figures()["webhook_calls"] == 300)
        finally:
            together.set()
        assert sum(parse_pod(each).gated for each in admitted) == 300
    assert sum(request.path == QUOTAS for request in server.requests) < 30


def test_pods_of_many_owners_that_wait_on_one_connection_share_their_lookups(
    server, hook, port, tmp_path, monkeypatch
):
    together, mutate = threading.Event(), webhook.mutate
    monkeypatch.setattr(webhook, "mutate", lambda *given: together.wait() and mutate(*given))
    hook.start()
    client = Client(port, certificate.load_or_create(tmp_path / "webhook.pem"))
    with client.link:
        streams = [client.send(review(pod(role="batch", owner=f"Job/j{n}"))) for n in range(30)]
        together.set()
        assert all("patch" in json.loads(client.reply(each))["response"] for each in streams)
    assert sum(request.path == QUOTAS for request in server.requests) < 10


@pytest.mark.skipif(
    subprocess.getoutput("nice -n -40 nice") != "-20", reason="it needs CAP_SYS_NICE"
)
def test_reviews_come_before_the_other_threads_of_the_service(caller, monkeypatch):
    seen, own = [], os.nice(0)
    monkeypatch.setattr(webhook, "mutate", lambda *_: seen.append(os.nice(0)))
    caller.admit(POD)
    assert (seen, os.nice(0)) == ([-20], own)


@pytest.mark.parametrize(
    ("first", "second", "siblings_s"),
    [(BARE, BARE, 60), (POD, pod(role="batch", owner="Job/other"), 60), (POD, POD, 0)],
    ids=["bare", "another owner", "a sibling, later"],
)
def test_a_quota_made_since_the_last_pod_counts_for_the_next(
    server, caller, monkeypatch, first, second, siblings_s
):
    monkeypatch.setattr(lookups, "_SIBLINGS_S", siblings_s)
    assert parse_pod(caller.admit(first)).requests.cpu_millis < 1000
    server.put(QUOTAS, thing("ResourceQuota", "q", "default", spec={"hard": {"cpu": "9"}}))
    assert parse_pod(caller.admit(second)).requests.cpu_millis == 1000


def test_pods_that_a_job_makes_one_after_another_share_their_lookups(server, caller, monkeypatch):
    monkeypatch.setattr(lookups, "_SIBLINGS_S", 60)
    assert all(parse_pod(caller.admit(POD)).gated for _ in range(10))
    assert sum(request.path == QUOTAS for request in server.requests) == 1


def test_idle_connections_give_way_oldest_first(caller, port, monkeypatch):
    monkeypatch.setattr(webhook.WebhookServer, "max_connections", 10)
    with ExitStack() as held:
        address = "127.0.0.1", port
        idle = [held.enter_context(socket.create_connection(address, 60)) for _ in range(50)]
        assert parse_pod(caller.admit(POD)).gated
        assert idle[0].recv(100)[:1] in (b"", b"\x15")  # the end, or a TLS alert before it


def test_a_certificate_that_cannot_be_made_is_a_notice(server, hook, monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    hook.start()
    wait_for(lambda: BATCH_CLASS in server.objects)
    (trouble,) = hook.troubles()
    assert trouble.startswith("The webhook has no certificate")
    assert WEBHOOK not in server.objects


def test_a_port_in_use_is_a_notice(hook, port):
    with socket.create_server(("127.0.0.1", port)):
        hook.start()
    assert f"cannot listen on port {port}" in hook.troubles()[0]


def test_each_batch_pod_that_missed_it_is_counted_logged_and_shown_until_adopted(
    hook, caller, caplog
):
    missed = [running(pod("a", "batch")), deployed(pod("b", "batch", cpu=None, memory=None))]
    others = [
        deployed(caller.admit(pod("admitted", "batch"))),
        deployed(caller.admit(pod("bare", "batch", cpu=None, memory=None))),
        running(pod("system", "batch", namespace="kube-system")),
    ]
    hook.note(planned(*missed, *others, running(pod("relabelled"))))
    hook.note(planned(*missed, *others, running(pod("relabelled", "batch"))))

    assert hook.figures()["webhook_missed"] == 2
    assert caplog.messages == [hook.misses.notice]
    assert hook.misses.notice.startswith("2 batch pods missed the webhook")
    assert "default/a, default/b." in hook.misses.notice

    hook.note(planned(running(caller.admit(pod("a", "batch")))))
    assert (hook.figures()["webhook_missed"], hook.misses.notice) == (2, "")


def test_with_several_nodes_pods_are_left_alone_and_none_counts_as_missed(hook, caller, peers):
    peers.append("other")
    assert caller.admit(POD) == POD
    hook.note(planned(running(POD)))
    assert hook.figures()["webhook_missed"] == 0


@pytest.mark.parametrize(
    ("owner", "path"),
    [
        ("Job/web", "/apis/batch/v1/namespaces/default/jobs"),
        ("Job/web-29000000", "/apis/batch/v1/namespaces/default/cronjobs"),
        ("ReplicaSet/web-abc", "/apis/apps/v1/namespaces/default/deployments"),
        ("StatefulSet/web", "/apis/apps/v1/namespaces/default/statefulsets"),
    ],
)
def test_a_pod_is_queued_for_its_owners_label(server, caller, owner, path):
    owned = pod(owner=owner, labels={"pod-template-hash": "abc"})
    assert not parse_pod(caller.admit(owned)).gated
    server.put(path, thing("Owner", "web", "default", {names.ROLE_LABEL: "batch"}, spec={}))
    assert parse_pod(caller.admit(pod())).gated is False  # and the next has no shared reading
    assert parse_pod(caller.admit(owned)).gated


def test_a_pod_that_is_not_batch_does_not_wait_behind_one_that_is(server, api, port, monkeypatch):
    entered, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(webhook, "mutate", lambda *_: (entered.set(), go_on.wait(), ["late"])[2])
    hook = Admitter(api, Config, lambda: 0, lambda: GIB, lambda known: known)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(hook.patch_for, json.loads(review(POD))["request"])
        entered.wait()
        try:
            assert hook.patch_for(json.loads(review(pod(owner="ReplicaSet/web")))["request"]) == []
        finally:
            go_on.set()
    assert batch.result() == ["late"]
