"""A line in the kernel's log pauses batch work or drains the node, and both are undone."""

import json

import pytest

from tests.lab.harness import holds, pods, wait_for

READ_ONLY = "EXT4-fs (sdz1): Remounting filesystem read-only"


def remedies(*actions, **drain):
    wanted = [{"conditions": ["FilesystemReadOnly"], "action": action} for action in actions]
    return {"health": {"remedies": wanted, "drain": drain}}


def replica_set(name, **more):
    template = pods.pod(name, labels={"app": name}, restartPolicy="Always", **more)
    return {
        "apiVersion": "apps/v1",
        "kind": "ReplicaSet",
        "metadata": template["metadata"],
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": template["metadata"], "spec": template["spec"]},
        },
    }


def drain_state(lab):
    note = lab.node()["metadata"]["annotations"].get("k3sprio.io/cordon")
    return note and json.loads(note)["drain"]


def is_cordoned(lab):
    return lab.node()["spec"].get("unschedulable", False)


def node_events(lab):
    events = lab.api.get("/api/v1/namespaces/default/events?fieldSelector=involvedObject.kind=Node")
    return {event["metadata"]["name"]: event for event in events["items"]}


def clear(lab):
    done = lab.service.cli("health clear FilesystemReadOnly")
    assert (done.returncode, done.stdout) == (0, "Cleared FilesystemReadOnly.\n"), done


@pytest.fixture(autouse=True)
def clean_kernel_log(lab):
    lab.run("dmesg --clear")
    yield
    lab.run("dmesg --clear")


def test_batch_is_paused_until_the_condition_is_cleared(lab, ns):
    lab.service.start(remedies("pause-batch"))
    batch = ns.start(pods.batch("batch")).wait_ready()
    identity = batch.identity()

    lab.run(f"echo '{READ_ONLY}' >/dev/kmsg")
    wait_for(batch.is_frozen, 30, "the pause")
    clear(lab)
    wait_for(lambda: not batch.is_frozen(), 30, "the thaw")

    assert batch.identity() == identity
    history = [(row["action"], row["reason"]) for row in lab.service.report("history")["entries"]]
    for entry in (
        ("problem", "RemountedReadOnly"),
        ("remedy", "BatchPaused"),
        ("pause", "node-problem"),
        ("problem-cleared", "RemountedReadOnly"),
    ):
        assert entry in history


def test_a_drain_honours_a_budget_outlasts_a_restart_and_is_undone(lab, ns):
    earlier_events = node_events(lab)
    lab.service.start(
        remedies("pause-batch", "drain", delay="5s", protected_pod_annotations=["keep=yes"])
    )
    plain = ns.submit(replica_set("plain"))
    guarded = ns.submit(replica_set("guarded"))
    protected = ns.submit(replica_set("protected", annotations={"keep": "yes"}))
    scratch = ns.submit(replica_set("scratch", volumes=[{"name": "tmp", "emptyDir": {}}]))
    batch = ns.submit(replica_set("batch", role="batch"))
    bare = ns.submit(pods.pod("bare"))
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    ns.create(kind | {"metadata": {"name": "guard"}, "spec": budget})
    for pod in (plain, guarded, protected, scratch, batch, bare):
        pod.wait_ready()
    staying = {pod: pod.identity() for pod in (protected, scratch, bare)}

    lab.run(f"echo '{READ_ONLY}' >/dev/kmsg")
    wait_for(batch.is_frozen, 30, "the pause")
    wait_for(lambda: is_cordoned(lab), 30, "the cordon")
    plain.wait_gone()
    batch.wait_gone()

    def is_held():
        deleting = "deletionTimestamp" in guarded.get()["metadata"]
        return not deleting and is_cordoned(lab) and drain_state(lab) == "running"

    def is_waiting_for_the_budget():
        assert is_held()
        return "disruption budget" in json.dumps(lab.service.status()["sections"]["health"])

    wait_for(is_waiting_for_the_budget, 30, "the drain to meet the budget")
    first_pid = lab.service.pid()
    lab.service.signal("KILL")
    wait_for(lambda: is_held() and lab.service.pid() not in (0, first_pid), 120, "the restart")
    lab.service.wait_for_webhook()
    wait_for(is_waiting_for_the_budget, 60, "the drain to go on")
    holds(is_held, 6, "the budget holds")

    lab.api.delete(f"/apis/policy/v1/namespaces/{ns.name}/poddisruptionbudgets/guard")
    guarded.wait_gone()
    wait_for(lambda: drain_state(lab) == "done", 30, "the drain to end")
    assert {pod: pod.identity() for pod in staying} == staying

    clear(lab)
    wait_for(lambda: not is_cordoned(lab) and not drain_state(lab), 30, "the uncordon")

    def our_events():
        new = [event for name, event in node_events(lab).items() if name not in earlier_events]
        ours = [e["reason"] for e in new if e["source"].get("component") == "k3sprio"]
        return "UncordonSucceeded" in ours and ours

    reasons = wait_for(our_events, 30, "the last event")
    once = ("BatchPaused", "CordonSucceeded", "DrainStarting", "DrainSucceeded")
    assert [reasons.count(reason) for reason in once] == [1] * len(once), reasons
    assert reasons.count("Evicted") == 3
