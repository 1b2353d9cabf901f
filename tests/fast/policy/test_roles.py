from dataclasses import replace

import pytest

from k3sprio.model import names
from k3sprio.model.quantities import GIB, UNLIMITED_BYTES
from k3sprio.model.workloads import Owner
from k3sprio.policy.roles import settings_of
from tests.fast.builders import amounts, batch, config, pod, priority, unit

CRON_JOB = (Owner("Job", "nightly-db-29000000"), Owner("CronJob", "nightly-db"))


def treat(workload, settings=""):
    return settings_of(workload, config(settings))


@pytest.mark.parametrize(
    ("label", "rule", "priority_class", "role", "source"),
    [
        ("normal", "batch", names.PRIORITY_CLASS, "normal", "its label"),
        (None, "normal", names.PRIORITY_CLASS, "normal", "rule 1"),
        (None, None, names.PRIORITY_CLASS, "priority", "its PriorityClass"),
        (None, None, "another-class", "batch", "its namespace"),
    ],
)
def test_label_beats_rule_beats_class_beats_namespace(label, rule, priority_class, role, source):
    workload = pod("p", label, priority_class=priority_class, namespace_role="batch")
    rules = f"rules: [{{match: {{namespace: '*'}}, role: {rule}}}]" if rule else ""
    found = treat(workload, rules)
    assert (found.role, found.source) == (role, source)


def test_priority_zero_or_being_a_job_does_not_mean_batch():
    assert treat(pod("p", priority=0, owners=CRON_JOB)).role == "normal"


def test_each_setting_comes_from_the_pod_or_else_the_first_rule_that_gives_it():
    rules = """rules:
      - {match: {namespace: default}, max-pause: 1m, on-priority: pause}
      - {match: {namespace: default}, name: second, role: batch, max-pause: 2m, swap: 1Gi}
      - {match: {namespace: default}, role: priority}"""
    found = treat(pod("p", annotations={"on-priority": "throttle"}), rules)
    assert (found.role, found.source) == ("batch", "rule second")
    assert (found.on_priority, found.max_pause_s, found.swap_bytes) == ("throttle", 60, GIB)


@pytest.mark.parametrize(
    ("match", "matches"),
    [
        ("namespace: [web, 'ml-*']", True),
        ("namespace: 'm[l]-train'", False),
        ("labels: {app: 'train*', tier: low}", True),
        ("labels: {app: trainer, absent: '*'}", False),
        ("priority-class: cheap", True),
        ("priority: {min: -5, max: -5}", True),
        ("priority: {min: -4}", False),
        ("owner: job", True),
        ("owner: CronJob/nightly-*", True),
        ("owner: Job/nightly-db", False),
        ("namespace: ml-train, owner: Deployment", False),
        ("unit: '*'", False),
    ],
)
def test_a_rule_matches_when_all_that_it_gives_does(match, matches):
    workload = pod(
        "p",
        namespace="ml-train",
        labels={"app": "trainer", "tier": "low"},
        priority_class="cheap",
        priority=-5,
        owners=CRON_JOB,
    )
    found = treat(workload, f"rules: [{{match: {{{match}}}, role: batch}}]")
    assert (found.role == "batch") is matches


@pytest.mark.parametrize("role", ["batch", "priority"])
@pytest.mark.parametrize(
    "fields",
    [
        {"namespace": "kube-system"},
        {"static": True},
        {"priority": 2_000_000_000},
        {"priority_class": "system-node-critical"},
    ],
)
def test_system_pods_are_normal_whatever_they_say(role, fields):
    found = treat(pod("p", role, annotations={"swap": "1Gi"}, **fields))
    assert (found.role, found.system, found.swap_bytes) == ("normal", True, None)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("backup.service", "batch"),
        ("k3s.service", "normal"),
        ("k3sprio.service", "normal"),
        ("sshd.service", "normal"),
        ("k3sprio-prioritize-42.scope", "priority"),
    ],
)
def test_a_rule_for_all_units_spares_those_that_the_box_depends_on(name, role):
    assert treat(unit(name), "rules: [{match: {unit: '*'}, role: batch}]").role == role


def test_a_rule_for_all_pods_matches_no_unit():
    rule = "rules: [{match: {namespace: '*'}, role: batch}]"
    assert treat(unit("backup.service"), rule).role == "normal"


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "priority"},
        {"priority_class": names.PRIORITY_CLASS},
        {"namespace_role": "priority"},
    ],
)
def test_only_the_listed_namespaces_may_claim_priority(fields):
    settings = "priority: {namespaces: ['prod-*']}"
    assert treat(pod("p", namespace="prod-eu", **fields), settings).role == "priority"
    refused = treat(pod("p", namespace="guest", **fields), settings)
    assert refused.role == "normal"
    assert refused.ignored == ("priority.namespaces does not let guest claim priority",)


@pytest.mark.parametrize(("asked", "given_s"), [("0", 10), ("90s", 90), ("52w", 86400)])
def test_a_pods_max_pause_is_clamped(asked, given_s):
    assert treat(batch("b", annotations={"max-pause": asked})).max_pause_s == given_s


@pytest.mark.parametrize(
    ("workload", "swap_bytes"),
    [
        (pod("normal"), None),
        (pod("normal", annotations={"swap": "2Gi"}), 2 * GIB),
        (pod("normal", annotations={"swap": "unlimited"}), UNLIMITED_BYTES),
        (batch("batch"), UNLIMITED_BYTES),
        (batch("batch", limits=amounts(memory="3Gi")), 3 * GIB),
        (batch("batch", annotations={"swap": "off"}), 0),
        (priority("priority", annotations={"swap": "2Gi"}), 0),
    ],
)
def test_swap_allowance(workload, swap_bytes):
    assert treat(workload).swap_bytes == swap_bytes
    clamped = treat(workload, "swap: {max-per-pod: 1Gi}").swap_bytes
    assert clamped == (swap_bytes and GIB)


@pytest.mark.parametrize(
    ("key", "text", "hint"),
    [
        ("on-priority", "puase", "Did you mean 'pause'?"),
        ("active-when", "", "Write one of running, busy"),
        ("max-pause", "10", "Write it like 30s"),
        ("max-pause", "-5m", "Write it like 30s"),
        ("swap", "lots", "Write off, unlimited"),
        ("keep-requests", "1", "true, false"),
        ("maxpause", "5m", "Did you mean 'max-pause'?"),
        ("role", "priority", "Make it a label"),
    ],
)
def test_a_bad_annotation_leaves_the_default_and_says_how_to_mend_it(key, text, hint):
    found, usual = treat(batch("b", annotations={key: text})), treat(batch("b"))
    (complaint,) = found.ignored
    assert complaint.startswith(names.PREFIX + key)
    assert hint in complaint
    assert replace(found, ignored=()) == usual


def test_annotations_are_read_in_any_case():
    found = treat(batch("b", annotations={"on-priority": " Pause ", "keep-requests": "True"}))
    assert (found.on_priority, found.keep_requests, found.ignored) == ("pause", True, ())


def test_a_misspelt_role_falls_through_to_the_next_source():
    found = treat(pod("p", "Priority", namespace_role="batch"))
    assert found.role == "batch"
    assert "Did you mean 'priority'?" in found.ignored[0]
