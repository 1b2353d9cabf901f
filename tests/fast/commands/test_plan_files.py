"""The files that `plan` reads, and those that it refuses."""

import io
import json
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given

from k3sprio.config.settings import Config
from k3sprio.engine.describe import describe
from k3sprio.files.documents import parse_documents
from k3sprio.model.errors import K3sprioError
from k3sprio.simulate.dumps import read_dump
from k3sprio.simulate.forecast import forecast
from tests.fast.cluster.manifests import container, controller, namespace, node, owned, pod, thing
from tests.fast.model.fuzzing import damaged, seeded

BOX = Path(__file__).with_name("box.yaml")
TEXT = BOX.read_text("utf-8")
ITEMS = yaml.safe_load(TEXT)["items"]
ACTIONS = {
    "coredns-64fd4b4794-x7k2p": "none",
    "helm-install-traefik-8zq4m": "none",
    "train": "pause",
    "thumbnails": "throttle",
    "inspect": "none",
}


def actions(outcome):
    return {each["name"]: each["action"] for each in outcome.json["pods"]}


def api_list(kind):
    items = [
        {k: v for k, v in each.items() if k != "kind"} for each in ITEMS if each["kind"] == kind
    ]
    return json.dumps({"kind": f"{kind}List", "items": items})


FORMS = {
    "yaml": TEXT.encode(),
    "powershell": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "json": json.dumps(yaml.safe_load(TEXT), indent=4).encode("utf-8-sig"),
    "documents": yaml.safe_dump_all([None, *ITEMS]).encode(),
    "array": json.dumps(ITEMS).encode(),
    "jq": "\n".join(map(json.dumps, ITEMS)).encode(),
    "raw-api": (api_list("Node") + api_list("Pod")).encode(),
    "twice": f"{TEXT}---\n{TEXT}".encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_answer(k3sprio, form):
    Path("box").write_bytes(FORMS[form])
    outcome = k3sprio("plan", "box", "--json")
    assert actions(outcome) == ACTIONS
    assert len(outcome.json["pods"]) == len(ACTIONS)


def test_standard_input(k3sprio, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(TEXT.encode())))
    assert actions(k3sprio("plan", "-", "--json")) == ACTIONS


def test_an_empty_file_beside_others_gets_a_notice(k3sprio):
    Path("job.yaml").write_text("# the export failed\n")
    assert "job.yaml is empty." in k3sprio("plan", BOX, "job.yaml", "--json").json["notices"]


def test_the_text_has_the_actions_and_the_pools_arithmetic(k3sprio):
    lines = [" ".join(line.split()) for line in k3sprio("plan", BOX).out.splitlines()]
    assert lines[0] == "vision/inspect has priority; batch: 1 paused, 1 throttled."
    assert any(line.startswith("ml/train batch pause 2 5.0Gi memory-pool:") for line in lines)
    start = lines.index("allocatable 4.00 7.8Gi")
    assert lines[start + 1 : start + 5] == [
        "- margin 0.00 400Mi",
        "- system 0.00 0",
        "- other pods 3.10 4.1Gi",
        "= pool 0.90 3.4Gi",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No Node is in the files"),
        ("NAME  READY  STATUS\nweb   1/1    Running\n", "f:1: this is not a Kubernetes object"),
        (TEXT + TEXT, "this key appears twice. Put a line of --- between objects"),
        (TEXT.replace("5Gi", "5GB"), "items[3]: Pod 'train': '5GB' is not a quantity"),
        (TEXT.replace("kind: Pod", "kind: pod"), "'pod' is not a kind. Did you mean 'Pod'?"),
        (json.dumps(thing("Node", "box")), "has no status.allocatable"),
        (json.dumps(controller("Deployment", pod(), replicas=10**9)), "limit of 5,000 pods"),
        (json.dumps(controller("Job", pod()) | {"metadata": {}}), "'name' is missing"),
    ],
    ids=range(8),
)
def test_refuses(k3sprio, text, message):
    Path("f").write_text(text, "utf-8")
    outcome = k3sprio("plan", "f", "--json")
    assert (outcome.code, outcome.json["ok"]) == (1, False)
    assert message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "code"),
    [([], 2), ([BOX, "--swap", "lots"], 2), (["absent"], 1), ([BOX, "--node-name", "other"], 1)],
)
def test_exit_codes(k3sprio, arguments, code):
    assert k3sprio("plan", *arguments).code == code


def plan_of(items):
    dump = read_dump(parse_documents(json.dumps(items), "f"))
    return describe(*forecast(dump, Config(), 0, swap_bytes=1 << 34, node_name=None))


PROBED = container(
    cpu="1",
    limits={"memory": "1Gi", "example.com/gpu": 1},
    livenessProbe={"httpGet": {"port": "web"}},
    ports=[{"name": "web", "containerPort": 80, "hostPort": 80}],
)
CLAIM = {"name": "gpu", "resourceClaimName": "gpu"}
EVERY_KIND = [
    node("edge-1"),
    *ITEMS[4:],
    namespace("default", "batch"),
    controller("CronJob", pod(containers=[PROBED], labels={"a": "b"}, priorityClassName="c")),
    controller("Job", pod("job"), activeDeadlineSeconds=60, parallelism=2),
    thing("Service", "web", spec={"selector": {"a": "b"}}),
    thing("PriorityClass", "c", value=5),
    thing("ResourceQuota", "q", spec={"hard": {"cpu": 9}, "scopes": ["NotTerminating"]}),
    thing("LimitRange", "l", spec={"limits": [{"type": "Container", "min": {"cpu": "10m"}}]}),
    thing("HorizontalPodAutoscaler", "h", spec={"scaleTargetRef": {"kind": "Job", "name": "job"}}),
    owned(thing("Flow", "flow", "default", apiVersion="a.io/v1"), "Service/web"),
    pod("step", owner="a.io/v1/Flow/flow", nodeSelector={}, resourceClaims=[CLAIM]),
    thing("ResourceClaim", "gpu", apiVersion="resource.k8s.io/v1", spec={"devices": {}}),
]


@seeded(400)
@given(damaged(EVERY_KIND))
def test_a_damaged_dump_is_planned_or_refused_with_a_message(items):
    try:
        pods = plan_of(items)["pods"]
    except K3sprioError:
        return
    assert all(each["action"] in ("none", "queue", "throttle", "pause") for each in pods)


def test_the_dump_that_is_damaged_is_sound_itself():
    assert len(plan_of(EVERY_KIND)["pods"]) == 5


@pytest.mark.parametrize(
    "remarks",
    [
        "Pulled: example/app:4.0.0\nDigest: sha256:0123\n" * 2,
        'Release "app" does not exist. Installing it now.\nNAME: app\nHOOKS:\n',
        "NOTES:\n1. Get the URL:\n  export A=$(kubectl get: {)\nthen open it\n",
        "WARNING: the file is group-readable: /a\ncoalesce.go:237: warning: skipped: a\n",
    ],
)
def test_what_tools_print_around_manifests_is_passed_over(k3sprio, remarks):
    Path("f").write_text(f"{remarks}---\n{TEXT}{remarks}---\n{remarks}")
    assert actions(k3sprio("plan", "f", "--json")) == ACTIONS


def test_a_tools_error_is_not_passed_over(k3sprio):
    Path("f").write_text(f"{TEXT}---\nError: template failed\n")
    assert k3sprio("plan", "f").code == 1
