"""The selftest's sizing and verdicts. The replay itself needs a real node, and runs in the lab."""

import subprocess
import sys

import pytest

from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.workloads import Role
from k3sprio.setup.selftest.pods import SHARED_DIR, Sizes, choose_image, choose_sizes, pod_manifest
from k3sprio.setup.selftest.scenario import Evidence, judge, run_selftest
from tests.fast.setup.nodes import NODE


@pytest.mark.parametrize("free_millis", [100, 1800, 63_000])
@pytest.mark.parametrize("available_bytes", [128 * MIB, GIB, 500 * GIB])
def test_the_pods_fit_alone_but_not_together(free_millis, available_bytes):
    sizes = choose_sizes(free_millis, available_bytes)
    assert sizes.batch_cpu_millis <= free_millis
    assert sizes.priority_cpu_millis <= free_millis
    assert sizes.batch_cpu_millis + sizes.priority_cpu_millis > free_millis
    assert 2 * sizes.memory_mib * MIB <= min(available_bytes / 4, 512 * MIB)


@pytest.mark.parametrize("room", [(90, GIB), (2000, 100 * MIB)])
def test_a_full_node_is_left_alone(room):
    with pytest.raises(K3sprioError, match="too full"):
        choose_sizes(*room)


def test_the_smallest_image_is_taken_by_its_tag():
    images = [
        {"names": ["traefik:3"], "sizeBytes": 50 * MIB},
        {"names": ["pause@sha256:1", "pause:3.6"], "sizeBytes": MIB},
        {"sizeBytes": 1},
    ]
    assert choose_image({"status": {"images": images}}) == "pause:3.6"


@pytest.mark.parametrize(("listed_at_s", "message"), [(40, "too full"), (999, "lists no image")])
def test_a_node_is_given_time_to_list_its_images(node, monkeypatch, listed_at_s, message):
    world = node({"/proc/meminfo": "MemAvailable: 1 kB"}, status={"pods": []})
    with_images = NODE | {"status": NODE["status"] | {"images": [{"names": ["pause"]}]}}
    monkeypatch.setattr(world, "get", lambda _: with_images if world.now_s >= listed_at_s else NODE)
    with pytest.raises(K3sprioError, match=message):
        run_selftest(world.machine, world, "", "", print)


def test_selinux_lets_the_pods_reach_their_mailbox():
    for role in (Role.BATCH, Role.PRIORITY):
        spec = pod_manifest(role, Sizes(1, 1, 2), "any")["spec"]
        assert spec["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}


def test_the_pods_command_reports_its_memory_intact(tmp_path):
    (container,) = pod_manifest(Role.BATCH, Sizes(1, 1, 2), "any")["spec"]["containers"]
    command = [str(tmp_path) if word == str(SHARED_DIR) else word for word in container["command"]]
    (tmp_path / "batch.finish").touch()
    subprocess.run([sys.executable, *command[1:]], check=True)
    assert {path.suffix for path in tmp_path.iterdir()} == {".ready", ".finish", ".intact"}
    assert [m["mountPath"] for m in container["volumeMounts"] if not m["readOnly"]] == [
        str(SHARED_DIR)
    ]


def test_one_broken_piece_breaks_a_promise_and_an_untested_one_does_not():
    pieces = [(1, True), (1, None), (2, True), (2, False), (3, None)]
    promises = judge([Evidence(number, kept, "") for number, kept in pieces])
    assert [promise.kept for promise in promises] == [True, False, None, None]
