import time
from functools import partial

import pytest

from k3sprio.config.health import DrainConfig
from k3sprio.health.remedies.drainer import why_it_stays
from k3sprio.kube.nodes import Cordon, Drain, parse_node
from k3sprio.kube.timestamps import time_text
from k3sprio.setup.install.teardown import remove_from_node
from tests.fast.health.rig import READ_ONLY, pod, wait_for

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"


def on(action, *conditions, **more):
    return {"action": action, "conditions": conditions or "FilesystemReadOnly", **more}


def start_drain(rig, *pods, **drain):
    rig.api.pods = {each["metadata"]["name"]: each for each in pods}
    rig.start(remedies=[on("drain")], drain={"delay": "0"} | drain)
    rig.log(READ_ONLY)


def test_batch_is_paused_and_resumed_with_the_api_server_away(rig):
    rig.api.down = True
    rig.start(remedies=[on("pause-batch")])
    rig.log(READ_ONLY)
    assert wait_for(lambda: rig.engine.problem) == "FilesystemReadOnly is True (RemountedReadOnly)"

    rig.start(remedies=[on("pause-batch")])
    wait_for(lambda: rig.engine.problem)
    rig.health.clear("", "ana")
    rig.wait_for_remedy("BatchResumed")
    assert not rig.engine.problem
    assert rig.reasons("remedy") == ["BatchPaused", "BatchResumed"]


def test_another_detectors_condition_counts_once_it_has_lasted(rig):
    rig.start(
        remedies=[on("report", "KernelDeadlock=True,1h"), on("pause-batch", "Ready=Unknown,2s")]
    )
    rig.set_foreign("KernelDeadlock", "True", age_s=60)
    rig.set_foreign("Ready", "Unknown")
    wait_for(lambda: rig.engine.problem)  # by a timer: the node does not change again
    assert [remedy["state"] for remedy in rig.status()["remedies"]] == ["waiting", "active"]

    rig.set_foreign("KernelDeadlock", "True", age_s=3601)
    assert rig.wait_for_remedy("Reported") == "KernelDeadlock is True"


@pytest.mark.parametrize(
    "remedy",
    [
        {"action": "drain", "conditions": []},
        {"action": "drain"},
        on("drain", "Ready"),
        on("drain", "DiskFailing=False"),
        on("drain", "NodeStatusUnknown"),
        on("drain", node_labels={"site": "elsewhere"}),
    ],
)
def test_these_match_nothing(rig, remedy):
    rig.start(remedies=[remedy])
    rig.log(READ_ONLY)
    rig.wait_for_status("FilesystemReadOnly", "True")
    rig.settle()
    assert (rig.cordoned, rig.reasons("remedy")) == (False, [])


def test_a_cordon_warns_on_a_single_node_and_is_undone(rig):
    rig.start(remedies=[on("cordon")])
    assert "single node" in rig.status()["notices"][0]
    rig.log(READ_ONLY)
    assert "single node" in rig.wait_for_remedy("CordonSucceeded")
    assert rig.cordoned
    rig.health.clear("", "ana")
    rig.wait_for_remedy("UncordonSucceeded")
    assert (rig.cordoned, rig.note) == (False, {})

    rig.api.watch = partial(rig.health.node_changed, peers=2)  # for the writes under way, too
    rig.api.change({})
    assert rig.status()["notices"] == []


def test_a_cordon_by_hand_just_before_ours_is_not_taken_for_ours(rig):
    def get_then_cordon(path):
        del rig.api.get
        node = rig.api.get(path)
        rig.api.change({"spec": {"unschedulable": True}})
        return node

    rig.api.get = get_then_cordon
    rig.start(remedies=[on("cordon")])
    rig.log(READ_ONLY)
    rig.wait_for_remedy("CordonFound")
    assert rig.note["ours"] is False


def test_a_cordon_by_someone_else_stays(rig):
    rig.api.change({"spec": {"unschedulable": True}})
    start_drain(rig, pod("web"))
    rig.wait_for_remedy("DrainSucceeded")
    rig.health.clear("", "ana")
    rig.wait_for_remedy("CordonKept")
    assert (rig.cordoned, rig.note) == (True, {})


def test_an_uncordon_by_hand_is_respected_until_the_next_time(rig):
    rig.api.guarded = {"web"}
    start_drain(rig, pod("web"))
    wait_for(lambda: rig.api.refusals)
    rig.api.change({"spec": {"unschedulable": None}})
    rig.wait_for_remedy("RemedyOverridden")
    rig.api.guarded = set()

    rig.start(remedies=[on("drain")])
    rig.settle()
    assert (rig.cordoned, rig.steps) == (False, [])
    assert rig.status()["remedies"][0]["state"] == "overridden"

    rig.health.clear("", "ana")
    wait_for(lambda: not rig.note)
    rig.log(READ_ONLY)
    wait_for(lambda: rig.cordoned)


def test_a_cordon_by_hand_after_an_uncordon_by_hand_is_not_ours(rig):
    rig.start(remedies=[on("cordon")])
    rig.log(READ_ONLY)
    wait_for(lambda: rig.cordoned)
    rig.api.change({"spec": {"unschedulable": None}})
    rig.wait_for_remedy("RemedyOverridden")
    rig.api.change({"spec": {"unschedulable": True}})
    rig.health.clear("", "ana")
    rig.wait_for_remedy("CordonKept")
    assert rig.cordoned


@pytest.mark.parametrize(
    "change",
    [
        {"spec": {"unschedulable": None}},
        {"status": {"conditions": [{"type": "KernelDeadlock", "status": "False"}]}},
    ],
)
def test_the_node_is_read_again_before_each_eviction(rig, change):
    def change_unseen_by_the_watch(_):
        rig.api.watch = lambda _: None
        rig.api.change(change)

    rig.api.pods = {name: pod(name) for name in ("first", "second")}
    rig.api.on_eviction = change_unseen_by_the_watch
    rig.start(remedies=[on("drain", "KernelDeadlock")], drain={"delay": "0"})
    rig.set_foreign("KernelDeadlock", "True")
    wait_for(lambda: {"RemedyOverridden", "UncordonSucceeded"} & set(rig.reasons("remedy")))
    assert (rig.steps, rig.cordoned) == (["evict first"], False)


def test_a_fault_that_clears_before_the_drain_evicts_nothing(rig):
    start_drain(rig, pod("web"), delay="1h")
    rig.wait_for_remedy("DrainScheduled")
    rig.health.clear("", "ana")
    rig.wait_for_remedy("UncordonSucceeded")
    assert (rig.steps, rig.note) == ([], {})


def test_a_drain_keeps_a_pause_made_by_hand(rig):
    rig.engine.paused, rig.api.guarded = {"uid-db", "uid-job"}, {"db"}
    rig.engine.reasons = dict.fromkeys(rig.engine.paused, "paused-by-hand")
    start_drain(rig, pod("job", "Job"), pod("db"))
    wait_for(lambda: rig.api.refusals > 1)
    assert rig.steps == ["evict job"]


def test_a_drain_thaws_first_waits_for_a_budget_and_outlasts_a_restart(rig):
    rig.engine.paused, rig.api.guarded = {"uid-job"}, {"db"}
    replacement = pod("replacement")
    replacement["metadata"]["creationTimestamp"] = time_text(time.time() + 60)
    pods = pod("job", "Job"), pod("db"), pod("logs", "DaemonSet"), pod("orphan", "DaemonSet")
    start_drain(rig, *pods, replacement)
    wait_for(lambda: rig.api.refusals > 1)
    assert rig.steps == ["resume uid-job", "evict job", "evict orphan"]
    wait_for(lambda: "apps/db (held by its disruption budget)" in str(rig.status()["remedies"]))

    rig.stop()
    rig.api.guarded = set()
    rig.start(remedies=[on("drain")])

    assert "apps/logs (DaemonSet)" in rig.wait_for_remedy("DrainSucceeded")
    assert list(rig.api.pods) == ["logs", "replacement"]
    assert [reason for reason in rig.reasons("remedy") if reason != "Evicted"] == [
        "CordonSucceeded",
        "DrainScheduled",
        "DrainStarting",
        "DrainSucceeded",
    ]


def test_a_drain_gives_up_and_names_the_pod(rig):
    rig.api.guarded = {"db"}
    start_drain(rig, pod("db"), max_grace_period="50ms", eviction_headroom="50ms")
    assert "apps/db" in rig.wait_for_remedy("DrainFailed")
    assert (rig.cordoned, rig.note["drain"]) == (True, "failed")


def test_the_next_drain_waits_for_the_buffer_even_after_a_restart(rig):
    start_drain(rig, pod("web"))
    rig.wait_for_remedy("DrainSucceeded")
    rig.health.clear("", "ana")
    rig.wait_for_remedy("UncordonSucceeded")

    start_drain(rig, pod("web"))
    wait_for(lambda: rig.note.get("drain") == "scheduled")
    assert rig.note["drain_at"] == pytest.approx(time.time() + 600, abs=60)


def test_a_dry_run_only_tells(rig):
    rig.api.pods = {"web": pod("web"), "bare": pod("bare", owner=None)}
    rig.start(remedies=[on("drain", dry_run=True), on("pause-batch", dry_run=True)])
    rig.log(READ_ONLY)
    wait_for(lambda: rig.reasons("remedy") == ["DryRun"] * 3)
    told = "A drain would evict apps/web. It would leave apps/bare (unreplicated)"
    assert told in [entry.message for entry in rig.engine.entries]
    assert (rig.cordoned, rig.steps, rig.engine.problem) == (False, [], "")


def test_a_dry_run_of_the_service_writes_nothing(rig):
    rig.start(dry_run=True, remedies=[on("drain")])
    rig.log(READ_ONLY)
    rig.wait_for_remedy("DryRun")
    rig.stop()
    assert rig.api.writes == []
    assert not (rig.root / "health.json").exists()


@pytest.mark.parametrize("how", ["turned off", "uninstalled"])
def test_all_is_taken_off_the_node(rig, how):
    start_drain(rig)
    rig.wait_for_remedy("DrainSucceeded")
    if how == "turned off":
        rig.start(enabled=False, remedies=[on("drain")])
    else:
        rig.stop()
        assert remove_from_node(rig.api, "box")[0] == "Uncordoned box"
        assert rig.api.node["metadata"]["annotations"] == {}
        assert remove_from_node(rig.api, "box") == []
    wait_for(lambda: not rig.cordoned and len(rig.api.node["status"]["conditions"]) == 1)


def test_the_first_stored_format_is_read():
    note = (
        '{"version": 1, "conditions": ["Pump"], "ours": true, "overridden": false,'
        ' "drain": "running", "drain_at": 1700000000.5}'
    )
    node = parse_node({"metadata": {"name": "box", "annotations": {"k3sprio.io/cordon": note}}})
    assert node.cordon == Cordon(("Pump",), True, False, Drain.RUNNING, 1700000000.5)


@pytest.mark.parametrize("note", ["", "yes", "[]", '{"version": 2}', "[" * 5000])
def test_a_note_that_cannot_be_read_is_left_alone(rig, note):
    marks = {"annotations": {"k3sprio.io/cordon": note}}
    rig.api.change({"metadata": marks, "spec": {"unschedulable": True}})
    rig.start(remedies=[on("cordon")])
    rig.settle()
    assert rig.cordoned
    assert "cannot be read" in rig.status()["notices"][-1]


@pytest.mark.parametrize(
    ("candidate", "why", "switch"),
    [
        (pod("a"), "", None),
        (pod("a", annotations={"kubernetes.io/config.mirror": "1"}), "static", None),
        (pod("a", annotations={SAFE_TO_EVICT: "false"}), "protected", None),
        (pod("a", annotations={SAFE_TO_EVICT: "true"}), "", None),
        (pod("a", annotations={"keep": ""}), "protected", None),
        (pod("a", annotations={"tier": "gold"}), "protected", None),
        (pod("a", annotations={"tier": "tin"}), "", None),
        (pod("a", volumes=[{"emptyDir": {}}]), "emptyDir", "evict-emptydir-pods"),
        (pod("a", owner=None), "unreplicated", "evict-unreplicated-pods"),
        (pod("a", owner=None, phase="Succeeded"), "", None),
        (pod("a", "DaemonSet"), "DaemonSet", "evict-daemonset-pods"),
        (pod("a", "StatefulSet"), "StatefulSet", "evict-statefulset-pods"),
        (pod("orphan", "StatefulSet"), "", None),
    ],
)
def test_which_pods_stay(candidate, why, switch):
    def ask(keys):
        config = DrainConfig.model_validate(
            {"protected-pod-annotations": ["keep", "tier=gold"]} | keys
        )
        return why_it_stays(candidate, config, lambda _, name: name != "orphan")

    assert ask({}) == why
    if switch:
        assert ask({switch: True}) == ""


@pytest.mark.parametrize(("own_s", "granted_s"), [(5, 5), (3600, 480), (0, 1)])
def test_the_grace_period_is_capped(rig, own_s, granted_s):
    start_drain(rig, pod("a", terminationGracePeriodSeconds=own_s))
    wait_for(lambda: rig.api.evictions)
    options = {"gracePeriodSeconds": granted_s, "preconditions": {"uid": "uid-a"}}
    assert [eviction["deleteOptions"] for eviction in rig.api.evictions] == [options]
