"""The installer's whole round on a stock k3s box. The tests run in order, on one box."""

import json

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.k3s_standin import PROGRAM, TOKEN, Box

DROP_INS = "/etc/rancher/k3s/config.yaml.d"
WRITTEN, DEADLINE_S = {"cpu": "1200m", "memory": "1000Mi"}, 3600
ZSWAP_ENABLED = "/sys/module/zswap/parameters/enabled"


@pytest.fixture(scope="module")
def box(any_lab):
    # After a bare flag, k3s would drop an argument of ours.
    box = Box(any_lab).with_k3s(config="kubelet-arg:\n  - serialize-image-pulls\n").with_package()
    box.as_found = box.files()
    return box


def test_broken_input_is_refused_before_anything_changes(box):
    unprivileged = box.k3sprio("install --yes", program=f"runuser -u nobody -- {PROGRAM}")
    too_large = box.k3sprio("install --yes --swap file:100Gi")
    box.lab.put(f"{DROP_INS}/a.yaml", f"debug: true\ntoken={TOKEN}\n")
    bad_yaml = box.k3sprio("install --yes")
    box.lab.run(f"rm -r {DROP_INS}")

    assert "needs root" in unprivileged.stderr
    assert "Not enough disk space" in too_large.stderr
    assert f"{DROP_INS}/a.yaml:2" in bad_yaml.stderr
    assert {done.returncode for done in (unprivileged, too_large, bad_yaml)} == {1}
    assert box.files() == box.as_found


def protection_of_k3s(box):
    files = "/sys/fs/cgroup/system.slice/k3s.service/memory.{swap.max,low}"
    return box.lab.run(f"cat {files}").split()


def test_install_restarts_nothing_and_a_second_changes_nothing(box):
    box.kubectl("apply", "-f", "-", stdin=json.dumps(pods.pod("bystander")))
    box.kubectl("wait", "--for=condition=Ready", "--timeout=90s", "pod/bystander")
    running = box.runs_of("k3s", "containerd")

    first = box.report("install --yes")

    assert (first["changed"], first["restart_needed"], first["warnings"]) == (True, False, [])
    assert box.runs_of("k3s", "containerd") == running
    swap_max, low = protection_of_k3s(box)
    assert (swap_max, int(low) > 256 << 20) == ("0", True)
    (status,) = box.get("pod", "bystander")["status"]["containerStatuses"]
    scope = f"/sys/fs/cgroup/kubepods.slice/*/*/*{status['containerID'].partition('://')[2]}*"
    assert box.lab.run(f"cat {scope}/memory.swap.max") == "0"
    box.kubectl("delete", "pod", "bystander", "--wait=false")

    installed = box.files(), box.runs_of("k3s", "k3sprio")
    assert not box.report("install --yes", program="k3sprio")["changed"]
    assert (box.files(), box.runs_of("k3s", "k3sprio")) == installed


def test_selftest_passes_and_cleans_up(box):
    promises = box.report("selftest")["promises"]
    assert [each["kept"] for promise in promises for each in promise["evidence"]] == [True] * 12
    assert "k3sprio-selftest" not in box.kubectl("get", "namespaces") + box.lab.run("ls /run")


def test_after_a_reboot_batch_has_swap_before_it_fills_memory(box):
    # Over its limit from the start, it lives only if it is granted swap in time.
    worker = pods.worker(mib=150, requests={"cpu": "500m"}, limits={"memory": "80Mi"})
    manifest = pods.batch("early", worker, annotations={"k3sprio.io/swap": "400Mi"})
    manifest["spec"] |= {"restartPolicy": "Always", "priorityClassName": "k3sprio-batch"}
    box.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))

    def swapped():
        sizes = box.lab.run("cat /sys/fs/cgroup/kubepods.slice/*/memory.swap.current").split()
        return max(map(int, sizes)) > 60 << 20

    def restarts():
        return box.get("pod", "early")["status"]["containerStatuses"][0]["restartCount"]

    wait_for(swapped, 90, "the pod to swap", poll_s=1)
    box.lab.reboot(wait_for_node=False)
    config = box.wait_for_kubelet()
    wait_for(swapped, 180, "the pod to swap again", poll_s=1)

    assert wait_for(restarts, 60, "the reboot to be counted") == 1
    assert box.lab.oom_kills() == 0
    assert (config["failSwapOn"], config["memorySwap"]) == (False, {"swapBehavior": "NoSwap"})
    assert list(box.swaps().values()) == [1024] * 4
    assert box.lab.run("systemctl is-active k3sprio-swap-resize") == "active"
    assert box.lab.run(f"cat {ZSWAP_ENABLED}") == "Y"


def test_the_shutdown_logged_no_failure(box):
    said = box.lab.run("journalctl --boot -1 --unit k3sprio --unit 'k3sprio-lift-gates.*'")
    _, stopping, shutdown = said.rpartition("Stopping k3sprio.service")
    assert stopping
    assert "Stopped k3sprio.service" in shutdown
    assert "fail" not in shutdown.lower()
    assert "lift-gates" not in shutdown


def test_doctor_finds_nothing(box):
    checks = box.report("doctor")["checks"]
    assert [check["name"] for check in checks if check["level"] != "pass"] == []
    said = json.dumps(checks)
    assert "swapBehavior is NoSwap, from /var/lib/rancher/k3s/agent/etc/kubelet.conf.d/90-" in said
    assert "default/early main: 400Mi (set by k3sprio)" in said
    assert {"webhook", "protection", "pods", "swap-encryption"} <= {
        check["name"] for check in checks
    }


def test_uninstall_refuses_while_a_pod_lives_on_swap(box):
    refused = box.k3sprio("uninstall --yes")
    box.kubectl("delete", "pod", "early")
    assert refused.returncode == 1
    assert "default/early is over its memory limit" in refused.stderr
    assert "--force" in refused.stderr
    assert box.swaps()


def test_uninstall_puts_everything_back(box):
    def phase(name):
        return box.get("pod", name)["status"]["phase"]

    def apply(manifest):
        box.kubectl("apply", "-f", "-", stdin=json.dumps(manifest))

    def submit(name, **spec):
        apply(pods.batch(name, pods.worker(requests=WRITTEN), **spec))

    def servers():
        return [each["spec"] for each in box.get("pods", "-l", "app=server")["items"]]

    probed = pods.worker(livenessProbe=pods.probe("tcp") | {"timeoutSeconds": 20})
    apply(pods.deployment(pods.batch("server", probed)))
    apply(pods.batch("probed", probed))
    submit("frozen", priorityClassName="k3sprio-batch", activeDeadlineSeconds=DEADLINE_S)
    wait_for(lambda: phase("frozen") == "Running", 60, "the first pod")
    submit("queued")
    assert box.k3sprio("pause frozen").returncode == 0
    frozen = "grep -rl --include=cgroup.freeze 1 /sys/fs/cgroup/kubepods.slice || :"
    wait_for(lambda: box.lab.run(frozen), 30, "the pause")
    assert box.get("pod", "queued")["spec"]["schedulingGates"]
    running = box.runs_of("k3s", "containerd")

    def states_shown():
        everything = json.dumps(box.get("nodes,pods"))
        return [
            f'"k3sprio.io/{name}"' in everything for name in ("state", "Restrained", "Unavailable")
        ]

    wait_for(lambda: all(states_shown()), 30, "the states to be shown")

    refused = box.k3sprio("uninstall --yes")
    assert (refused.returncode, "if they hang: default/probed." in refused.stderr) == (1, True)
    box.kubectl("delete", "pod", "probed")

    report = box.report("uninstall --yes", program="k3sprio")

    assert not any(states_shown())
    assert box.runs_of("k3s", "containerd") == running
    assert report["lowered_pods"] == report["raised_probe_pods"] == []
    spec = box.get("pod", "frozen")["spec"]
    assert spec["containers"][0]["resources"]["requests"] == WRITTEN
    assert DEADLINE_S < spec["activeDeadlineSeconds"] < DEADLINE_S + 300
    scores = box.lab.run("for p in $(pgrep -f '^work -m'); do cat /proc/$p/oom_score_adj; done")
    assert 400 < min(map(int, scores.split())) < 600  # it asked for half of the RAM
    (server,) = wait_for(lambda: len(servers()) == 1 and servers(), 60, "one server")
    assert server["containers"][0]["livenessProbe"]["failureThreshold"] == 3
    # As on stock, the scheduler keeps out what does not fit beside the request.
    apply(pods.pod("normal", pods.worker(requests={"memory": "1200Mi"})))
    assert report["kept_classes"] == ["k3sprio-batch"]
    classes = box.kubectl("get", "priorityclasses")
    assert "k3sprio-batch" in classes
    assert "k3sprio-priority" not in classes
    assert box.get("mutatingwebhookconfigurations")["items"] == []
    assert not box.lab.run(frozen)
    holds(lambda: phase("normal") == phase("queued") == "Pending", 10, "they wait", poll_s=1)
    assert not any(box.get("pod", name)["spec"].get("nodeName") for name in ("normal", "queued"))
    box.kubectl("delete", "pod/normal", "pod/frozen", "deployment/server")
    wait_for(lambda: phase("queued") == "Running", 60, "the queued pod")
    assert box.files() == box.as_found
    assert box.swaps() == {}
    assert box.lab.run(f"cat {ZSWAP_ENABLED}") == "N"
    assert not box.lab.run("systemctl list-units --no-legend 'k3sprio*'")
    assert protection_of_k3s(box) == ["max", "0"]
    assert box.lab.run("cat /sys/fs/cgroup/system.slice/memory.low") == "0"
    kept = box.lab.run("ls /var/lib/k3sprio").split()
    assert "history.db" in kept
    assert all(name.startswith("history.db") for name in kept)


def test_uninstall_needs_no_record(box):
    box.kubectl("delete", "pods", "--all", "--wait=false")
    box.report("install --yes --swap file:128Mi --swap-dir /srv --no-encrypt-swap")
    override = "/etc/systemd/system/k3sprio.service.d/override.conf"
    box.lab.put(override, "[Service]\nNice=0\n")
    box.lab.run("rm /var/lib/k3sprio/install.json")

    report = box.report("uninstall --yes")

    # The link leads to a program that pip might have installed.
    assert report["unrecognised"] == [override, "/usr/local/bin/k3sprio"]
    box.lab.run(f"rm -r $(dirname {override}) /usr/local/bin/k3sprio")
    assert all(
        line.split()[1] == "d" and "k3sprio" not in line for line in box.files() ^ box.as_found
    )
    assert box.swaps() == {}
    assert not box.lab.run("losetup; systemctl list-units --no-legend 'k3sprio*'")
    assert box.get("mutatingwebhookconfigurations")["items"] == []
