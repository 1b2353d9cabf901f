"""What is read from the kernel."""

from unittest.mock import Mock

import pytest

from k3sprio.host.features import probe_features, require_cgroup_v2
from k3sprio.host.lock import take_lock
from k3sprio.host.memory.swap import read_swap
from k3sprio.host.meters import NodeMeter, Rates, measure_workload
from k3sprio.host.units import find_units
from k3sprio.model.errors import K3sprioError
from k3sprio.model.plans import State
from k3sprio.model.quantities import MIB
from k3sprio.policy.planner import plan
from k3sprio.service.observer import Observer
from tests.fast.builders import batch, config, pod, priority, snapshot
from tests.fast.host.trees import PROC, fill, make, place


@pytest.fixture
def proc(tmp_path):
    fill(tmp_path / "proc", PROC)
    return str(tmp_path / "proc")


def test_the_node_is_measured_by_its_idle_time_and_available_memory(proc):
    meter = NodeMeter(proc)
    meter.measure(10)
    fill(proc, {"stat": PROC["stat"].replace("cpu  0 0 0 0 0", "cpu  0 0 0 80 20")})
    node = meter.measure(12)
    assert (node.capacity.cpu_millis, node.used.cpu_millis) == (2000, 1500)
    assert node.used.memory_bytes == 2048 * MIB
    assert node.pressure is None


def test_zram_is_counted_apart_from_disk(proc):
    fill(proc, {"swaps": PROC["swaps"] + "\n/dev/zram0 partition 262144 2048 100"})
    swap = read_swap(proc)
    assert (swap.disk_bytes, swap.zram_bytes, swap.used_bytes) == (1024 * MIB, 256 * MIB, 3 * MIB)


def test_neither_page_cache_nor_swap_cache_is_charged(root):
    cgroup = make(root / "pod")
    stat = "inactive_file 100\nactive_file 200\nswapcached 50"
    fill(cgroup.path, {"memory.current": 1000, "memory.swap.current": 400, "memory.stat": stat})
    usage = measure_workload(cgroup, Rates(), 1, stalls=False)
    assert (usage.memory_bytes, usage.swap_bytes) == (700, 350)


@pytest.mark.parametrize(("throttled_us", "percent"), [(0, 30), (200_000, 10)])
def test_waiting_for_its_own_limit_is_no_stall(root, throttled_us, percent):
    cgroup, rates = make(root / "pod"), Rates()
    fill(cgroup.path, {"cpu.pressure": "some total=0\nfull total=0"})
    measure_workload(cgroup, rates, 1, stalls=True)
    pressure, stat = "some total=900000\nfull total=300000", f"throttled_usec {throttled_us}"
    fill(cgroup.path, {"cpu.pressure": pressure, "cpu.stat": stat})
    usage = measure_workload(cgroup, rates, 2, stalls=True)
    assert usage.cpu_stall_percent == pytest.approx(percent)


def test_without_psi_a_stall_is_time_in_the_run_queue(root, proc):
    cgroup, rates = make(root / "pod"), Rates()
    fill(cgroup.path, {"cgroup.threads": 7})
    measure_workload(cgroup, rates, 1, stalls=True, proc=proc)
    fill(proc, {"7/schedstat": "750000000 250000000 9"})
    fill(cgroup.path, {"cpu.stat": "usage_usec 750000"})
    usage = measure_workload(cgroup, rates, 2, stalls=True, proc=proc)
    assert (usage.cpu_stall_percent, usage.memory_stall_percent) == (25, None)


def test_the_kernel_corrects_a_stale_api(root, proc):
    exited, running, rebooted = priority("exited"), priority("running"), batch("rebooted")
    place(running, root)
    fill(place(exited, root)[1].path, {"cgroup.events": "populated 0"})
    observer = Observer(root, proc)
    observer.follow(plan(snapshot(exited, running, rebooted), State(), config()))
    seen = observer.observe([exited, running, rebooted])
    assert [each.name for each in seen.workloads if each.working] == ["running"]


def test_only_units_with_a_rule_and_a_process_are_workloads(root):
    for name in ("backup.service", "backup-ended.service", "cron.service"):
        make(root / "system.slice" / name)
    fill(f"{root.path}/system.slice/backup-ended.service", {"cgroup.events": "populated 0"})
    rules = config("rules: [{match: {unit: 'backup*'}, role: batch}]")
    assert [unit.name for unit in find_units(rules, root, ())] == ["backup.service"]


@pytest.mark.parametrize(
    ("files", "fix"),
    [({}, "systemd.unified_cgroup_hierarchy=1"), ({"cgroup.controllers": "cpu"}, "cgroup_enable")],
)
def test_an_unfit_kernel_is_refused_with_the_fix(root, files, fix):
    fill(root.path, files)
    with pytest.raises(K3sprioError, match=fix):
        require_cgroup_v2(root)


def test_missing_features_are_found_by_looking(root, proc):
    fill(f"{root.path}/system.slice", {"memory.current": 0, "memory.swap.max": 0, "cpu.weight": 1})
    found = probe_features(root, proc)
    assert (found.psi, found.cpu_max, found.memory_reclaim) == (False, False, False)
    assert found.swap_accounting


def test_a_second_instance_is_refused(tmp_path):
    take_lock(tmp_path / "lock")
    with pytest.raises(K3sprioError, match="already running"):
        take_lock(tmp_path / "lock")


def test_the_cpu_of_a_pod_that_has_just_gone_is_not_put_down_to_the_system(root, proc, monkeypatch):
    place(staying := batch("staying"), root)
    observer = Observer(root, proc)
    monkeypatch.setattr("k3sprio.service.observer.time", Mock(monotonic=iter([10, 11]).__next__))
    observer.observe([staying])
    fill(f"{root.path}/kubepods.slice", {"cpu.stat": "usage_usec 1800000"})
    assert observer.observe([staying]).node.used.cpu_millis == 200


@pytest.mark.parametrize(
    ("after_s", "moved", "surveyed"),
    [
        (5, {}, False),
        (30, {}, True),
        (5, {"proc/meminfo": "MemTotal: 8388608 kB\nMemAvailable: 6000000 kB"}, True),
        (5, {"cgroup/kubepods.slice/cpu.stat": "usage_usec 500000"}, True),
    ],
    ids=["nothing", "time", "memory", "cpu"],
)
def test_normal_pods_are_measured_again_only_when_something_has_moved(
    root, proc, tmp_path, monkeypatch, after_s, moved, surveyed
):
    workloads = pod("web"), pod("swaps", annotations={"swap": "1Gi"}), batch("job")
    cgroups = [place(each, root)[0] for each in workloads]
    observer, clock = Observer(root, proc), iter([10, 10 + after_s])
    monkeypatch.setattr("k3sprio.service.observer.time", Mock(monotonic=clock.__next__))
    observer.observe(workloads)
    observer.follow(plan(snapshot(*workloads), State(), config()))

    for cgroup in cgroups:
        fill(cgroup.path, {"memory.current": MIB})
    fill(tmp_path, moved)

    fresh = [uid for uid, use in observer.observe(workloads).usage.items() if use.memory_bytes]
    assert fresh == (["web", "swaps", "job"] if surveyed else ["swaps", "job"])
