"""What labels and annotations on a pod, its owners and its namespace do."""

from dataclasses import replace

import pytest

from k3sprio.engine.commands import Command, obey
from k3sprio.engine.transitions import Transitions
from k3sprio.kube.pods import parse_pod
from k3sprio.model.errors import K3sprioError
from k3sprio.model.snapshots import Override
from k3sprio.model.workloads import Metadata
from tests.fast.builders import QUEUED, batch, pod
from tests.fast.cluster import manifests
from tests.fast.policy.rig import Rig


def on(kind, role=None, **annotations):
    return Metadata(kind, role, {key.replace("_", "-"): text for key, text in annotations.items()})


def warnings(rig, uid="job"):
    return " ".join(map(str, rig[uid].warnings))


@pytest.mark.parametrize(
    ("fields", "holder"),
    [
        ({"annotations": {"pause": "true"}}, "pod"),
        ({"inherited": (on("Job", pause="True"),)}, "Job"),
        (
            {"annotations": {"pause": "false"}, "inherited": (on("namespace", pause="true"),)},
            "namespace",
        ),
    ],
)
def test_the_annotation_pauses_until_it_is_removed_and_the_history_says_so(fields, holder):
    rig = Rig(batch("job", **fields), batch("next", **fields, **QUEUED))
    (paused,) = (e for e in Transitions().news(rig.snapshot, rig.plan) if e.verb == "pause")
    assert paused.message.endswith(f"the annotation k3sprio.io/pause on its {holder}")
    assert rig.seconds_until("job", "throttle", step_s=60) is None
    assert rig.verdict("next") == "queue paused-by-hand"
    assert rig.add(batch("job")).verdict("job") == "none room"


@pytest.mark.parametrize(
    "time", ["2024-01-01T12:01:00Z", "2024-01-01t13:01:00.5+01:00", " 2024-01-01 12:01:00z"]
)
def test_it_ends_at_the_given_time(time):
    assert Rig(batch("job", annotations={"pause": time})).seconds_until("job", "none") == 60


@pytest.mark.parametrize("text", ["1h", "2024-01-01T13:00:00", "2024-13-01T12:00:00Z", "yes", ""])
def test_a_bad_time_pauses_nothing_and_is_warned_of(text):
    rig = Rig(batch("job", inherited=(on("Job", pause=text),)))
    assert rig.verdict("job") == "none room"
    assert "on its Job, k3sprio.io/pause: " in warnings(rig)


@pytest.mark.parametrize(
    "fields", [{}, {"role": "priority"}, {"role": "batch", "namespace": "kube-system"}]
)
def test_it_cannot_touch_other_work(fields):
    own = pod("job", annotations={"pause": "true"}, **fields)
    rig = Rig(own, pod("near", inherited=(on("namespace", pause="true"),), **fields))
    assert rig.having("none") == {"job", "near"}
    assert ("pauses only batch work" in warnings(rig), warnings(rig, "near")) == (True, "")


def test_root_on_the_host_overrules_it_for_a_time():
    rig = Rig(batch("job", annotations={"pause": "true"}))
    with pytest.raises(K3sprioError, match=r"on its pod\. Remove that"):
        obey(Command("resume", "root", "job"), {}, rig.plan, 0)
    rig.seen["overrides"] = {"job": Override(False, "root")}
    assert rig.wait().verdict("job") == "none resumed-by-hand"


@pytest.mark.parametrize(
    ("fields", "role", "source"),
    [
        ({"role": "normal"}, "normal", "its label"),
        ({"priority_class": "k3sprio-priority"}, "priority", "rule 1"),
        ({}, "batch", "its Job's label"),
    ],
)
def test_an_owners_role_is_below_the_pods_own_and_above_rules(fields, role, source):
    work = pod("job", inherited=(on("Job", "batch"), on("CronJob", "normal")), **fields)
    rig = Rig(work, settings="rules: [{match: {namespace: default}, role: priority}]")
    assert (rig["job"].settings.role, rig["job"].settings.source) == (role, source)


def test_each_setting_comes_from_the_nearest_that_has_it_but_not_from_the_namespace():
    above = on("Job", max_pause="1h", swap="1Gi"), on("namespace", on_priority="pause")
    rig = Rig(batch("job", annotations={"swap": "off"}, inherited=above))
    settings = rig["job"].settings
    assert (settings.swap_bytes, settings.max_pause_s, settings.on_priority) == (0, 3600, "auto")
    assert "on its namespace, k3sprio.io/on-priority does nothing" in warnings(rig)


@pytest.mark.parametrize(
    ("key", "fix"),
    [
        *(
            (key, "label k3sprio.io/role")
            for key in ("k3sprio/role", "k8sprio.io/role", "k3sprio-role")
        ),
        ("k3sprio.io/roles", "label k3sprio.io/role"),
        ("K3sPrio.io/Role", "label k3sprio.io/role"),
        ("k3sprio.io/pause", "annotation k3sprio.io/pause"),
        ("k3sprio.com/max_pause", "annotation k3sprio.io/max-pause"),
        *((key, "") for key in ("role", "k3sprio.io/state", "k3sprio-test", "example.com/k3sprio")),
    ],
)
def test_a_label_that_is_nearly_ours_is_warned_of(key, fix):
    rig = Rig(replace(parse_pod(manifests.pod(labels={key: "batch"})), uid="job"))
    assert warnings(rig).partition("does nothing. Write the ")[2] == fix


def test_a_pod_that_is_no_longer_batch_is_warned_of_its_lowered_requests():
    relabelled = replace(batch("job", cpu=1, memory="1025Mi"), labels={})
    assert "does not count 1 CPU and 1.0Gi of them; recreate" in warnings(Rig(relabelled))
