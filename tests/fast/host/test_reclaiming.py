from itertools import count
from types import SimpleNamespace

import pytest

from k3sprio.host.cgroup.tree import Cgroup
from k3sprio.host.memory import reclaimer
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
