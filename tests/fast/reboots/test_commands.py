"""`drain` and `reboot` against the real service, whose only systemctl is a script."""

import threading
from collections import Counter

import pytest

from k3sprio.cli import drain as cli
from k3sprio.history.reader import History
from k3sprio.kube.client import MERGE_PATCH
from k3sprio.kube.nodes import parse_node
from tests.fast import test_service
from tests.fast.cluster.manifests import pod
from tests.fast.cluster.server import wait_for
from tests.fast.test_service import fake

__all__ = ["fake"]

NODE, PODS = "/api/v1/nodes/box", "/api/v1/namespaces/default/pods"
DRAIN = "k3sprio.io/drain"
SYSTEMCTL = """#!/bin/sh
[ "$1" != reboot ] || echo "$@" >>"${0%/*}/rebooted"
[ "$1" != is-system-running ] || [ ! -e "${0%/*}/rebooted" ] || echo stopping
"""


def annotate(api, annotations):
    metadata = api.objects[NODE]["metadata"]
    merged = {k: v for k, v in (metadata.get("annotations", {}) | annotations).items() if v}
    return api.put(
        "/api/v1/nodes", api.objects[NODE] | {"metadata": metadata | {"annotations": merged}}
    )


@pytest.fixture
def box(fake, monkeypatch):
    api, other_patch = fake.api, fake.api._patch

    def patch(request):
        metadata = request.body.get("metadata", {}) if request.path.startswith(NODE) else {}
        if metadata.get("resourceVersion") not in (
            None,
            api.objects[NODE]["metadata"]["resourceVersion"],
        ):
            return 409, {"message": "it has changed"}
        if (request.path, request.content_type) == (NODE, MERGE_PATCH):
            return 200, annotate(api, metadata["annotations"])
        return other_patch(request)

    api._patch = patch
    (fake.here / "systemctl").write_text(SYSTEMCTL)
    (fake.here / "systemctl").chmod(0o755)
    monkeypatch.setenv("K3SPRIO_SOCKET", str(fake.client.path))
    monkeypatch.setattr(cli, "_POLL_S", 0.02)
    fake.start()
    return fake


def node_of(box):
    return parse_node(box.api.objects[NODE])


def drained(box):
    condition = node_of(box).conditions.get("k3sprio.io/Drained")
    return condition and condition.status


def stop(box):
    test_service.drain(box.systemd)
    box.process.terminate()
    assert box.process.wait(60) == 0


def once_it_waits(box, action):
    """Runs beside the command, and has ended by the time that the command has."""
    threading.Thread(target=lambda: wait_for(lambda: drained(box) == "False") and action()).start()


def test_drain_times_out_goes_on_and_returns_when_the_work_has_ended(box, k3sprio):
    waiting = k3sprio("drain", "--timeout", "0")
    assert (waiting.code, "default/train" in waiting.out) == (1, True)
    box.api.put(
        PODS, pod("late", "batch", "100m", "1Mi", schedulingGates=[{"name": "k3sprio.io/queue"}])
    )
    wait_for(lambda: "draining" in [each["reason"] for each in box.status()["pods"]])
    stop(box)
    box.start()

    once_it_waits(box, lambda: box.api.delete(f"{PODS}/train"))
    done = k3sprio("drain", "--json")
    assert (done.code, done.json["drain"]["waits_for"]) == (0, [])
    wait_for(lambda: drained(box) == "True")
    assert k3sprio("drain", "--timeout", "0").code == 0

    assert "queue is open" in k3sprio("drain", "--cancel").out
    wait_for(
        lambda: not (drained(box) or box.api.objects[f"{PODS}/late"]["spec"]["schedulingGates"])
    )
    assert "not being drained" in k3sprio("drain", "--cancel").out
    stop(box)
    told = Counter(
        r["reason"] for r in History(box.here / "history.db").rows() if r["action"] == "drain"
    )
    assert told == {"draining": 1, "drained": 1, "drain-ended": 1}


def test_the_annotation_is_read_checked_and_ended_by_a_boot(box, k3sprio):
    annotate(box.api, {DRAIN: "soon"})
    wait_for(lambda: "'soon' is not a time" in str(box.status()["notices"]))
    annotate(box.api, {DRAIN: "2199-01-01T00:00:00Z"})
    wait_for(lambda: drained(box) == "False")
    assert "already" in k3sprio("drain", "--timeout", "0").out
    assert node_of(box).drain == "true"

    annotate(box.api, {f"{DRAIN}-began": '{"bootID": "an earlier", "at": 1}'})
    wait_for(lambda: not (drained(box) or node_of(box).drain or box.status()["drain"]))


@pytest.mark.parametrize(("command", "said"), [("drain", "was ended"), ("reboot", "was cancelled")])
def test_removing_the_annotation_ends_the_wait_with_an_error(box, k3sprio, command, said):
    once_it_waits(box, lambda: annotate(box.api, {DRAIN: None}))
    ended = k3sprio(command)
    assert (ended.code, said in ended.err) == (1, True)
    assert not (box.here / "rebooted").exists()


def test_reboot_waits_and_the_shutdown_does_not_wait_for_the_api_server(box, k3sprio):
    assert "or in 2h even if" in box.client.call("reboot", timeout_s=7200)
    stop(box)
    box.start()
    wait_for(lambda: "waits for the batch work default/train" in str(box.status()["notices"]))
    assert not (box.here / "rebooted").exists()

    once_it_waits(box, lambda: box.api.delete(f"{PODS}/train"))
    assert k3sprio("reboot").out.endswith("The node is rebooting.\n")
    assert set((box.here / "rebooted").read_text().splitlines()) == {"reboot"}
    stop(box)
    assert node_of(box).conditions["k3sprio.io/Unavailable"].status == "False"


def test_reboot_now_says_what_it_loses_and_leaves_the_hooks(box, k3sprio):
    train = box.api.objects[f"{PODS}/train"]
    train["spec"]["containers"][0]["lifecycle"] = {"preStop": {"sleep": {"seconds": 0}}}
    box.api.put(PODS, train)
    box.client.refresh()
    assert "loses the work of default/train" in k3sprio("reboot", "--now").out
    stop(box)
    assert "default/train" in (box.here / "pre-stop.json").read_text()


@pytest.mark.parametrize(
    "words", ["drain --cancel --timeout 1h", "reboot --now --timeout 1h", "reboot --timeout 5"]
)
def test_options_that_make_no_sense_are_refused(k3sprio, monkeypatch, words):
    monkeypatch.setenv("K3SPRIO_SOCKET", "/dev/null/nothing")
    assert k3sprio(*words.split()).code == 2
