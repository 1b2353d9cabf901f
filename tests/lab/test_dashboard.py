"""The dashboard in tmux, the group's rights and the metrics, against the real service."""

import pytest

from tests.lab.harness import pods, wait_for
from tests.lab.harness.terminal import TMUX, Terminal
from tests.lab.scenarios import PAUSE, wait_paused

MEMBER = "lab-member"
AS_MEMBER = f"runuser -u {MEMBER} --"


@pytest.fixture(scope="module")
def paused(lab):
    lab.run(f"groupadd -f k3sprio && useradd -G k3sprio {MEMBER}")
    try:
        lab.swap_on(512)
        lab.service.start({"metrics": {"pods": True}})
        ns = lab.namespace()
        batch = ns.start(pods.batch("train", pods.worker(mib=50), annotations=PAUSE))
        ns.start(pods.priority("urgent"))
        wait_paused(batch)
        yield batch
    finally:
        lab.attempt(f"{TMUX} kill-server; userdel --force {MEMBER}; groupdel k3sprio")


def test_metrics_and_healthz(lab, paused):
    assert lab.service.fetch("/healthz").strip() == "ok"
    timed = "k3sprio_priority_start_seconds_count 1.0"
    wait_for(lambda: timed in lab.service.fetch("/metrics"), 30, "the start to be timed")
    metrics = lab.service.fetch("/metrics")
    assert 'k3sprio_batch_workloads{state="paused"} 1.0' in metrics
    assert f'k3sprio_pod_swap_bytes{{namespace="{paused.namespace}",pod="train"' in metrics


def test_a_member_of_the_group_looks_and_cannot_act(lab, paused, tmp_path):
    member = Terminal(lab, tmp_path, "member", AS_MEMBER)
    refused = lab.attempt(f"{AS_MEMBER} k3sprio resume train --for 1m")
    assert (refused.returncode, refused.stderr) == (1, "k3sprio: Only root may resume. Use sudo\n")
    stranger = lab.attempt("runuser -u nobody -- k3sprio status")
    assert "join the group k3sprio" in stranger.stderr

    assert "Resume" not in member.sees("read-only", "urgent has priority", "paused", "q Quit")
    member.press("3")
    member.sees("priority-start", "service-start")
    member.press("q")
    member.sees("exit 0")
    assert paused.is_frozen()


def test_root_sees_every_screen_acts_and_outlasts_the_service(lab, paused, tmp_path):
    root = Terminal(lab, tmp_path, "root", "env SUDO_USER=pi")
    root.sees("urgent has priority", "paused", "priority-running")
    root.press("Down Enter")
    root.sees("paused, held back")
    root.press("q")
    root.sees("Pressure and swap traffic")
    root.press("r")
    root.sees("run freely for 10m?")
    root.press("y")
    wait_for(lambda: not paused.is_frozen(), 30, "the thaw")
    root.press("2")
    root.sees("Priority episodes", "train")
    root.press("3")
    root.sees("pi as root")
    root.press("4")
    root.sees("DiskFailing", "Doctor · ")

    lab.service.stop()
    root.press("1")
    root.sees("The service is not running", "service-stop")
    lab.service.start(webhook=False)
    root.sees("● live", "urgent has priority")
