"""The README's two manifests do what it says, with default settings."""

import re

from tests.lab.harness import wait_for
from tests.lab.harness.settings import IMAGE, REPO
from tests.lab.scenarios import REACTION_S, in_order


def manifests():
    """With a fiftieth of the work, since the CPUs are emulated."""
    for text in re.findall(r"```yaml\n(.*?)```", (REPO / "README.md").read_text(), re.DOTALL):
        text = text.replace("image: busybox", f"image: {IMAGE}")
        yield re.sub(r"count=(\d+)", lambda match: f"count={int(match[1]) // 50}", text)


def test_the_job_gives_way_to_the_pod_and_both_finish(lab, ns):
    job, pod = manifests()
    lab.swap_on()
    lab.service.start()
    lab.apply(job, "-n", ns.name)
    (checksum,) = wait_for(ns.pods, REACTION_S, "the Job's pod")
    checksum.wait_running()

    lab.apply(pod, "-n", ns.name)

    wait_for(lambda: [each.phase() for each in ns.pods()] == ["Succeeded"] * 2, 300, "both to end")
    assert checksum.restarts() == 0
    actions = [row["action"] for row in lab.service.history() if row["name"] == checksum.name]
    assert in_order(["admit", "throttle", "resume"], actions), actions
