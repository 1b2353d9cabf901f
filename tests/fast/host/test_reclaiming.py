from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import pytest

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.memory import reclaimer
from k3sprio.host.memory.smaps import MemoryMapping
from k3sprio.model.quantities import GIB, MIB
from tests.fast.cluster.server import wait_for
from tests.fast.host.trees import fill


@pytest.mark.parametrize(
    ("goal_mib", "copied", "mib_per_s"), [(64, False, None), (256, False, 32), (256, True, None)]
)
def test_the_speed_is_known_once_enough_has_been_written(
    tmp_path, monkeypatch, goal_mib, copied, mib_per_s
):
    def reclaim(cgroup, size_bytes, anon_first):
        left_bytes = cgroup.read_int("memory.current") - size_bytes
        slots_bytes = 0 if copied else GIB - left_bytes
        fill(cgroup.path, {"memory.swap.current": slots_bytes, "memory.current": left_bytes})

    monkeypatch.setattr(reclaimer, "reclaim", reclaim)
    half_a_second_a_step = SimpleNamespace(monotonic=count(0, 0.5).__next__)
    monkeypatch.setattr(reclaimer, "time", half_a_second_a_step)
    fill(tmp_path, {"memory.current": GIB})
    cgroup, mover = Cgroup(str(tmp_path)), reclaimer.Reclaimer(has_memory_reclaim=True)

    mover.want({cgroup: goal_mib * MIB})

    wait_for(lambda: cgroup.read_int("memory.current") == GIB - goal_mib * MIB)
    assert mover.bytes_per_s == (mib_per_s and mib_per_s * MIB)


@pytest.mark.parametrize(
    ("is_paused", "steps"), [(True, ["drop", "drop", "write"]), (False, ["write"] * 3)]
)
def test_a_paused_pods_copies_go_before_anything_is_written(
    tmp_path, monkeypatch, is_paused, steps
):
    taken, cgroup = [], Cgroup(str(tmp_path))

    def free(how):
        fill(tmp_path, {"memory.current": cgroup.read_int("memory.current") - 16 * MIB})
        taken.append(how)

    mappings = [
        MemoryMapping(range(64 * MIB), True, 32 * MIB, 32 * MIB, 0),  # half of it is dirty
        MemoryMapping(range(GIB, GIB + 32 * MIB), True, 32 * MIB, 0, 0),
    ]
    calls = SimpleNamespace(process=nullcontext, page_out=lambda *_: free("drop"))
    monkeypatch.setattr(reclaimer, "syscalls", calls)
    monkeypatch.setattr(reclaimer, "read_smaps", lambda _: mappings)
    monkeypatch.setattr(reclaimer, "reclaim", lambda *_, **__: free("write"))
    fill(tmp_path, {"memory.current": GIB, "memory.stat": f"swapcached {GIB}", "cgroup.procs": 1})

    mover = reclaimer.Reclaimer(has_memory_reclaim=True)
    mover.want({cgroup: 48 * MIB}, paused=[cgroup] if is_paused else [])

    wait_for(lambda: len(taken) == 3)
    assert taken == steps


def test_it_asks_again_while_the_kernels_writes_are_under_way(tmp_path, monkeypatch):
    writing = {"memory.stat": f"file_writeback {16 * MIB}"}
    outcomes = iter([writing, writing, {"memory.stat": "", "memory.current": GIB - 16 * MIB}])
    monkeypatch.setattr(reclaimer, "reclaim", lambda *_, **__: fill(tmp_path, next(outcomes)))
    fill(tmp_path, {"memory.current": GIB})
    cgroup = Cgroup(str(tmp_path))

    reclaimer.Reclaimer(has_memory_reclaim=True).want({cgroup: 16 * MIB})

    wait_for(lambda: cgroup.read_int("memory.current") == GIB - 16 * MIB)
