"""The product with nothing but kubectl and Helm, as a user who has `edit` in one namespace."""

import json
import os
import re
import subprocess

import pytest

from tests.lab.harness import holds, image, network, pods, wait_for
from tests.lab.harness.settings import IMAGE, KUBECONFIG, REPO, RUN
from tests.lab.scenarios import REACTION_S, is_free, stay_alive, wait_event, wait_paused

STATE, PAUSE = "k3sprio.io/state", "k3sprio.io/pause"
CONFIG_MAP = "/api/v1/namespaces/kube-system/configmaps/k3sprio"


class Shell:
    """In a namespace, as the administrator or as a named user."""

    def __init__(self, folder, namespace, user=None):
        config = json.loads(KUBECONFIG.read_text())
        config["contexts"][0]["context"]["namespace"] = namespace
        config["users"][0]["user"] |= {"as": user} if user else {}
        (file := folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        file.chmod(0o600)
        path = f"{RUN / 'bin'}:{image.helm_folder()}:{os.environ['PATH']}"
        self._options = {
            "cwd": folder,
            "env": {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(file)},
        }

    def attempt(self, script):
        command = [*network.ENTER, "bash", "-euo", "pipefail", "-c", script]
        return subprocess.run(command, capture_output=True, text=True, check=False, **self._options)

    def __call__(self, script):
        done = self.attempt(script)
        assert done.returncode == 0, (script, done.stdout, done.stderr)
        return done.stdout

    def states(self):
        found = json.loads(self("kubectl get pods -o json"))["items"]
        return sorted(each["metadata"]["labels"].get(STATE, "") for each in found)

    def wait_states(self, *wanted):
        wait_for(
            lambda: self.states() == list(wanted), REACTION_S, f"the states {wanted}", poll_s=1
        )


@pytest.fixture(autouse=True)
def service(lab):
    if not lab.run("swapon --noheadings"):
        lab.swap_on()
    lab.service.start()
    yield
    lab.api.delete(CONFIG_MAP)
    lab.api.delete("/api/v1/namespaces/kube-system/secrets?labelSelector=owner=helm")


@pytest.fixture
def admin(ns, tmp_path):
    return Shell(tmp_path, ns.name)


@pytest.fixture
def user(ns, admin, tmp_path):
    admin("kubectl create rolebinding editor --clusterrole=edit --user=editor")
    shell = Shell(tmp_path, ns.name, "editor")
    wait_for(lambda: not shell.attempt("kubectl get pods").returncode, 30, "the role to count")
    return shell


def node_condition(lab):
    return next(
        c for c in lab.node()["status"]["conditions"] if c["type"] == "k3sprio.io/Unavailable"
    )


def test_the_page_of_the_manual(lab, ns, user, admin):
    page = (REPO / "docs/usage.md").read_text().replace("image: busybox", f"image: {IMAGE}")
    submit, see, why, pause, pause_until, node, install, fault = re.findall(
        r"```sh\n(.*?)```", page.partition("## Giving notice")[0], re.S
    )

    user(submit)
    assert re.findall(r" (queued|running)$", user(see), re.M) in (
        ["queued", "running"],
        ["running", "queued"],
    )
    assert re.search("no room for it yet: it requests 1.0Gi.* number 1 in the queue", user(why))
    (inside,) = (pod.wait_running() for pod in ns.pods() if not pod.is_gated())
    identity = inside.identity()

    assert re.search(r"1/1 +Running .* paused", user(pause))
    user.wait_states("queued", "running")
    user(pause_until)
    wait_paused(inside)
    holds(inside.is_frozen, 10, "it is paused until its time")
    wait_for(lambda: is_free(inside), REACTION_S, "the pause to end by itself")
    assert inside.identity() == identity
    assert any(f"{PAUSE} on its Job" in entry["message"] for entry in lab.service.history())

    assert "k3sprio is running. The batch pool has" in admin(node)
    admin(install)
    wait_for(
        lambda: lab.service.explain(inside)["settings"]["max-pause"] == "20m",
        REACTION_S,
        "the setting",
    )
    events = admin(fault)
    assert re.search(r"InvalidConfig .*k3sprio:7: batch.max-pause: .*like 30s", events), events
    assert "Applied" in events
    assert lab.service.explain(inside)["settings"]["max-pause"] == "20m"
    assert "batch.max-pause: ConfigMap" in lab.service.cli("config show --sources").stdout

    lab.service.stop()
    assert (user.states(), node_condition(lab)["status"]) == (["", ""], "True")


@pytest.mark.core
def test_that_user_cannot_touch_another_namespace(lab, ns, user):
    settings = {"config.yaml": "priority: {namespaces: cameras}"}
    lab.api.create(
        {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "k3sprio"},
            "data": settings,
        },
        "kube-system",
    )
    other = lab.namespace()
    theirs = other.submit(pods.job(pods.batch("train"))).wait_running()
    ours = ns.submit(pods.job(pods.batch("train"))).wait_running()
    assert [pod.name for pod in ns.pods()] == [ours.name]

    for command in (
        f"annotate -n {other.name} job train {PAUSE}=true",
        f"annotate namespace {other.name} {PAUSE}=true",
        "annotate -n kube-system configmap k3sprio a=b",
    ):
        assert "Forbidden" in user.attempt(f"kubectl {command}").stderr
    user(f"kubectl annotate job train {PAUSE}=true")
    claiming = pods.pod("urgent", role="priority", annotations={PAUSE: "true", "k3sprio/lend": "x"})
    user(f"kubectl apply -f - <<<'{json.dumps(claiming)}'")
    user.wait_states("", "paused")
    assert ours.is_frozen()
    holds(lambda: is_free(theirs), 8, "their pod runs freely")
    warnings = user("kubectl events --for pod/urgent")
    assert "claim priority" in warnings
    assert "pauses only batch work" in warnings
    assert "Write the annotation k3sprio.io/lend" in warnings
    other.delete()


def owners(release="1"):
    """With the role on their own metadata, and none on their pods."""
    small = pods.worker(requests=pods.resources("100m", "64Mi"))
    job, cron = (pods.job(pods.pod(name, small)) for name in ("job", "cron"))
    schedule = {
        "schedule": "* * * * *",
        "concurrencyPolicy": "Forbid",
        "jobTemplate": {"spec": cron["spec"]},
    }
    deployment = pods.deployment(pods.pod("web", small))
    stateful = pods.deployment(pods.pod("store", small)) | {"kind": "StatefulSet"}
    made = [job, cron | {"kind": "CronJob", "spec": schedule}, deployment, stateful]
    for each in made:
        each["metadata"]["labels"] = {pods.ROLE: "batch", "release": release}
    return "\n---\n".join(map(json.dumps, made))


@pytest.mark.parametrize("tool", ["helm", "apply"])
def test_applying_again_while_paused_finds_no_drift_and_restarts_nothing(
    lab, ns, user, admin, tmp_path, tool
):
    (tmp_path / "work/templates").mkdir(parents=True)
    (tmp_path / "work/Chart.yaml").write_text("apiVersion: v2\nname: work\nversion: 1.0.0\n")
    commands = {
        "helm": ("helm upgrade --install work work", "helm get manifest work | kubectl diff -f -"),
        "apply": (
            "kubectl apply --server-side -f work/templates",
            "kubectl diff --server-side -f work/templates",
        ),
    }
    deliver, drift = commands[tool]
    (tmp_path / "work/templates/all.yaml").write_text(owners("1"))
    user(deliver)
    wait_for(lambda: len(ns.pods()) == 4, 90, "the CronJob's run")
    identities = {pod: pod.wait_running().identity() for pod in ns.pods()}
    assert all("Admitted" in wait_event(pod, "admitted") for pod in identities)  # by the webhook

    admin(f"kubectl annotate namespace {ns.name} {PAUSE}=true")
    user.wait_states(*["paused"] * 4)
    assert user(drift) == ""
    (tmp_path / "work/templates/all.yaml").write_text(owners("2"))
    user(deliver)
    assert user(drift) == ""
    assert len(user("kubectl get job,cj,deploy,sts -l release=2 -o name").split()) == 4
    stay_alive(identities, 5)
    assert all(pod.is_frozen() for pod in identities)


def test_a_pause_outlives_a_reboot_and_a_killed_service_leaves_no_state_for_good(lab, ns, user):
    server = ns.submit(pods.deployment(pods.batch("web"))).wait_running()
    user(f"kubectl annotate pod {server.name} {PAUSE}=true")
    user.wait_states("paused")
    lab.reboot()
    lab.service.start()
    wait_for(lambda: server.restarts() and server.is_frozen(), 120, "it to be paused again")
    user.wait_states("paused")

    lab.service.signal("KILL")
    lab.service.stop()
    assert lab.service.cli("release --gates").returncode == 0  # as the timer does
    assert (user.states(), node_condition(lab)["status"]) == ([""], "True")
