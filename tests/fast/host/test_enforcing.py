"""From a plan to cgroup files, and back again."""

import shutil
import subprocess
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from k3sprio.host.cgroup.release import release_restraints
from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.cgroup.writer import CgroupFile, CgroupWriter
from k3sprio.host.features import Features
from k3sprio.host.memory.grants import Grants
from k3sprio.model.plans import State
from k3sprio.model.workloads import Probe
from k3sprio.policy.planner import plan
from k3sprio.service.enforcer import Enforcer
from tests.fast.builders import QUEUED, WAITING, batch, config, pod, priority, snapshot, unit, using
from tests.fast.host.trees import contents, make, place

ALL_FEATURES = Features(True, True, True, True)
PAUSED = batch("paused", annotations={"on-priority": "pause"})
THROTTLED = batch("throttled", annotations={"on-priority": "throttle"})
STALLED = {"urgent": using(4, cpu_stall_percent=50)}
URGENT = priority("urgent", memory="1Gi")


@pytest.fixture
def box(root, tmp_path):
    box = SimpleNamespace(intent=tmp_path / "intent.json", systemd=Mock(), entries=[])
    box.enforcer = Enforcer(root, ALL_FEATURES, box.systemd, box.intent, box.entries.extend)

    def enforce(*workloads):
        box.enforcer.enforce(plan(snapshot(*workloads, usage=STALLED), State(), config()), config())

    box.enforce = enforce
    return box


@pytest.mark.parametrize("driver", ["systemd", "cgroupfs"])
def test_a_pause_freezes_the_container_and_neither_the_pod_nor_its_sandbox(box, root, driver):
    cgroup, container = place(PAUSED, root, driver)
    box.enforce(PAUSED, URGENT)
    assert [each for each in cgroup.tree() if each.read("cgroup.freeze") == "1"] == [container]


@pytest.mark.parametrize("how", ["priority ends", "the service stops", "the service is killed"])
def test_every_file_is_put_back(box, root, how):
    for workload in (PAUSED, THROTTLED, URGENT):
        place(workload, root)
    before = contents(root)
    box.enforce(PAUSED, THROTTLED, URGENT)
    changed = {path.name for path, text in contents(root).items() if text != before[path]}
    assert changed == {"cgroup.freeze", "cpu.max", "cpu.weight", "memory.high", "memory.low"}

    if how == "priority ends":
        box.enforce(PAUSED, THROTTLED)
    elif how == "the service stops":
        box.enforcer.release()
    else:
        assert not release_restraints(box.intent, root).failures

    assert contents(root) == before


def test_a_queued_pod_costs_no_look_at_the_cgroups(box, root, monkeypatch):
    queued = [batch(f"job{number}", memory="5Gi", **QUEUED) for number in range(10)]
    looked_for, granted = [], []
    monkeypatch.setattr(Cgroup, "has", lambda cgroup, _: looked_for.append(cgroup.path))
    monkeypatch.setattr(Grants, "want", lambda _, grants: granted.extend(c.path for c in grants))

    box.enforce(*queued)

    for paths in (looked_for, granted):
        assert [each.uid for each in queued if any(each.uid in path for path in paths)] == ["job0"]


def test_between_a_throttle_and_a_pause_a_pod_never_runs_free(box, root, monkeypatch):
    job, starting = batch("job"), priority("starting", **WAITING)
    cgroup, container = place(job, root)
    box.enforce(job, URGENT)
    write, restrained = CgroupFile.write, []

    def spy(file, value):
        write(file, value)
        capped = not cgroup.read("cpu.max").startswith("max")
        restrained.append(capped or container.read("cgroup.freeze") == "1")

    monkeypatch.setattr(CgroupFile, "write", spy)
    box.enforce(job, URGENT, starting)
    assert (container.read("cgroup.freeze"), cgroup.read("cpu.max")) == ("1", "max 100000")
    box.enforce(job, URGENT)
    assert container.read("cgroup.freeze") == "0"
    assert all(restrained)


def test_a_throttle_returns_after_a_resize_and_ends_at_the_new_limit(box, root):
    cgroup, _ = place(THROTTLED, root)
    box.enforce(THROTTLED, URGENT)
    cgroup.write("cpu.max", "50000 100000")

    box.enforce(THROTTLED, URGENT)
    assert cgroup.read("cpu.max") == "2000 100000"
    box.enforce(THROTTLED)
    assert cgroup.read("cpu.max") == "50000 100000"


def test_a_throttle_never_raises_a_limit(box, root):
    cgroup, _ = place(THROTTLED, root)
    cgroup.write("cpu.max", "1000 100000")
    box.enforce(THROTTLED, URGENT)
    assert cgroup.read("cpu.max") == "1000 100000"


def test_priority_memory_is_protected_all_the_way_up(box, root):
    _, cgroup = place(URGENT, root)
    box.enforce(URGENT)
    while cgroup != root:
        assert cgroup.read_int("memory.low") == 2**30
        cgroup = cgroup.parent


def test_nothing_is_restrained_that_cannot_be_put_on_record(box, root):
    _, container = place(PAUSED, root)
    box.intent.mkdir()
    box.enforce(PAUSED, URGENT)
    assert container.read("cgroup.freeze") == "0"
    assert "No more batch work is paused" in box.enforcer.trouble


def test_a_thaw_needs_no_record(box, root):
    _, container = place(PAUSED, root)
    box.enforce(PAUSED, URGENT)
    box.intent.unlink()
    box.intent.mkdir()
    box.enforce(PAUSED)
    assert container.read("cgroup.freeze") == "0"


def test_a_steady_box_is_not_written_to(box, root, monkeypatch):
    for workload in (PAUSED, THROTTLED, URGENT):
        place(workload, root)
    box.enforce(PAUSED, THROTTLED, URGENT)
    record_inode = box.intent.stat().st_ino
    monkeypatch.setattr(CgroupFile, "write", write := Mock())
    box.enforce(PAUSED, THROTTLED, URGENT)
    write.assert_not_called()
    assert box.intent.stat().st_ino == record_inode


def test_a_stray_freeze_is_undone_and_recorded(box, root):
    cgroup, _ = place(bystander := batch("bystander"), root)
    cgroup.write("cgroup.freeze", "1")
    box.enforce(bystander)
    assert cgroup.read("cgroup.freeze") == "0"
    assert [entry.reason for entry in box.entries] == ["found-frozen"]


def test_a_batch_container_is_checked_for_strays_at_every_look(box, root):
    _, container = place(job := batch("job"), root)
    box.enforce(job)
    container.write("cgroup.freeze", "1")
    box.enforce(job)
    assert container.read("cgroup.freeze") == "0"


@pytest.mark.parametrize("other", [pod("plain"), pod("going", deleting=True), URGENT])
def test_a_freeze_on_a_pod_that_is_not_batch_is_left_alone(box, root, other):
    _, container = place(other, root)
    container.write("cgroup.freeze", "1")
    box.enforce(other)
    assert (container.read("cgroup.freeze"), box.entries) == ("1", [])


@pytest.mark.parametrize("raised", [True, False])
@pytest.mark.parametrize("mode", ["pause", "throttle"])
def test_no_cpu_weight_is_ever_raised(box, root, mode, raised):
    probed = batch("probed", liveness=Probe(raised=raised), annotations={"on-priority": mode})
    cgroup, _ = place(probed, root)
    cgroup.write("cpu.weight", "2")
    for others in ((), (URGENT,)):
        box.enforce(probed, *others)
        assert cgroup.read_int("cpu.weight") <= 2
        assert cgroup.parent.read("cpu.weight") == "39"
    assert "CPUWeight" not in [call.args[1] for call in box.systemd.persist.call_args_list]


@pytest.mark.parametrize("how", ["it stops being batch", "the service stops", "it is killed"])
def test_oom_score_adj_is_put_back(box, root, how):
    _, container = place(job := batch("job"), root)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        score = Path(f"/proc/{process.pid}/oom_score_adj")
        score.write_text("700")
        container.write("cgroup.procs", str(process.pid))
        box.enforce(job)
        assert score.read_text() == "1000\n"
        if how == "it stops being batch":
            box.enforce(pod("job"))
        elif how == "the service stops":
            box.enforcer.release()
        else:
            release_restraints(box.intent, root)
        assert score.read_text() == "700\n"


def test_the_kubelets_own_memory_protection_is_never_lessened(box, root):
    cgroup, container = place(URGENT, root)
    cgroup.parent.write("memory.low", str(3 * 2**30))
    box.enforce(URGENT)
    assert cgroup.parent.read_int("memory.low") == 3 * 2**30
    assert container.read_int("memory.low") == 2**30


def test_under_crun_the_subgroup_is_frozen_and_has_swap(box, root, eventually):
    _, scope = place(PAUSED, root)
    subgroup = make(scope / "container")
    box.enforce(PAUSED, URGENT)
    assert (scope.read("cgroup.freeze"), subgroup.read("cgroup.freeze")) == ("0", "1")
    eventually(lambda: subgroup.read("memory.swap.max") == scope.read("memory.swap.max") == "max")


def test_a_container_has_its_swap_as_it_appears_and_keeps_it(box, root, eventually, monkeypatch):
    monkeypatch.setattr("k3sprio.host.memory.grants._SWEEP_EVERY_S", 3600)  # only inotify can do it
    bursty = pod("bursty", annotations={"swap": "1Gi"})
    make(root / "kubepods.slice")
    box.enforce(bursty)
    cgroup, container = place(bursty, root)
    make(cgroup / "late")  # unlike a cgroup, a folder appears before its files do
    for _ in range(3):
        container.write("memory.swap.max", "0")
        eventually(lambda: container.read_int("memory.swap.max") == 2**30)
    property_call = (container.name, "MemorySwapMax", str(2**30))
    eventually(lambda: property_call in [call.args for call in box.systemd.persist.call_args_list])


def test_a_container_with_a_gpu_gets_no_systemd_property(box, root, eventually):
    trainer = replace(batch("trainer"), exclusive=frozenset({"nvidia.com/gpu"}))
    cgroup, container = place(trainer, root)
    box.enforce(trainer)
    eventually(lambda: box.systemd.persist.called)
    assert container.read("memory.swap.max") == "max"
    assert {call.args[0] for call in box.systemd.persist.call_args_list} == {cgroup.name}


def test_release_thaws_every_pod_even_if_the_record_is_garbage(root, tmp_path):
    _, container = place(PAUSED, root)
    container.write("cgroup.freeze", "1")
    (intent := tmp_path / "intent.json").write_text("{nonsense")
    (failure,) = release_restraints(intent, root).failures
    assert container.read("cgroup.freeze") == "0"
    assert str(intent) in failure


def test_release_leaves_a_new_cgroup_at_an_old_path_alone(root, tmp_path):
    cgroup, intent = make(root / "backup.service"), tmp_path / "intent.json"
    CgroupWriter(intent).apply({CgroupFile(cgroup, "cpu.weight"): "1"})
    shutil.move(cgroup.path, tmp_path / "old")
    make(cgroup).write("cpu.weight", "500")
    release_restraints(intent, root)
    assert cgroup.read("cpu.weight") == "500"


def test_a_unit_whose_cgroup_is_made_anew_between_two_reconciles_is_still_released(root, tmp_path):
    cgroup, intent = make(root / "backup.service"), tmp_path / "intent.json"
    writer, frozen = CgroupWriter(intent), {CgroupFile(cgroup, "cgroup.freeze"): "1"}
    writer.apply(frozen)
    shutil.move(cgroup.path, tmp_path / "old")
    make(cgroup)
    writer.apply(frozen)
    assert cgroup.read("cgroup.freeze") == "1"
    release_restraints(intent, root)
    assert cgroup.read("cgroup.freeze") == "0"


def test_a_batch_unit_gets_no_more_swap_than_all_pods_may(box, root, monkeypatch):
    monkeypatch.setattr("k3sprio.host.memory.grants.pods_limit_bytes", lambda root: 2**20)
    cgroup = make(root / "system.slice/backup.service")
    settings = config("rules: [{name: a, match: {unit: backup.service}, role: batch}]")
    box.enforcer.enforce(plan(snapshot(unit("backup.service")), State(), settings), settings)
    assert cgroup.read_int("memory.swap.max") == 2**20
