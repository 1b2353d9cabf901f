"""The service follows an API server that forgets old versions, or changes its certificates."""

import json

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.keys import make_certificates
from tests.lab.harness.settings import KEYS, KUBECONFIG
from tests.lab.scenarios import PAUSE, wait_free, wait_paused

OWN_KUBECONFIG = "/etc/k3sprio/kubeconfig"
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived", "ResponseStarted"],
    "rules": [{"level": "Metadata", "resources": [{"group": "", "resources": ["pods"]}]}],
}
# The kubelet's own watch backs off after the API server restarts.
CATCH_UP_S = 180


@pytest.fixture(autouse=True)
def usual_api_server_afterwards(lab, ns):
    yield
    lab.service.remove_traces()
    lab.restart_api_server()


def begin_an_episode(ns):
    batch = ns.submit(pods.batch("batch", annotations=PAUSE)).wait_running(CATCH_UP_S)
    urgent = ns.start(pods.priority("urgent"))
    wait_paused(batch)
    return batch, urgent


def is_connected(lab):
    return lab.service.status()["sections"]["service"]["api_connected"]


def test_a_watch_that_is_told_410_lists_again_and_keeps_its_restraints(lab, ns, tmp_path):
    policy, log = tmp_path / "policy", tmp_path / "log"
    policy.write_text(json.dumps(AUDIT_POLICY))
    # With no cache there are no bookmarks, so a quiet watch resumes from a version that is gone.
    flags = {"watch-cache": "false", "etcd-compaction-interval": "2s"}
    lab.restart_api_server(flags | {"audit-policy-file": policy, "audit-log-path": log})
    lab.service.start()
    batch, urgent = begin_an_episode(ns)
    pid = lab.service.pid()

    def own_requests(verb):
        events = map(json.loads, log.read_text().splitlines())
        own = (event for event in events if event.get("userAgent") == "k3sprio")
        return [event["requestURI"] for event in own if event["verb"] == verb]

    lists = len(own_requests("list"))

    def has_listed_again():
        assert batch.is_frozen()
        return len(own_requests("list")) > lists

    wait_for(has_listed_again, 180, "a second list", poll_s=1)
    assert '"code":410' in lab.kubectl("get", "--raw", own_requests("watch")[-1])
    holds(lambda: batch.is_frozen() and is_connected(lab), 3, "the pause goes on")
    urgent.delete()
    wait_free(batch)
    assert lab.service.pid() == pid


def test_a_new_ca_and_client_certificate_are_taken_up_without_a_restart(lab, ns, tmp_path):
    """Only the service has the earlier set, so that the rest of the lab need not follow."""
    lab.put(OWN_KUBECONFIG, make_certificates(tmp_path, server_name="earlier"))
    both = tmp_path / "both.crt"
    both.write_text((tmp_path / "ca.crt").read_text() + (KEYS / "ca.crt").read_text())
    by_name = f"{tmp_path}/server.crt,{tmp_path}/server.key:earlier"
    lab.restart_api_server({"client-ca-file": both, "tls-sni-cert-key": by_name})
    lab.service.set_environment(KUBECONFIG=OWN_KUBECONFIG)
    lab.service.start()
    batch, urgent = begin_an_episode(ns)
    pid = lab.service.pid()

    lab.restart_api_server()
    holds(lambda: not is_connected(lab), 5, "the earlier certificates are of no use")
    lab.put(OWN_KUBECONFIG, KUBECONFIG.read_text())

    wait_for(lambda: is_connected(lab), 30, "the service to connect")
    lab.service.wait_for_webhook()
    wait_paused(batch)
    urgent.delete()
    urgent.wait_gone(CATCH_UP_S)
    wait_free(batch)
    assert lab.service.pid() == pid
