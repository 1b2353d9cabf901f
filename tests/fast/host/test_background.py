"""Work in a forked process. The lab shows its weight; here the cgroup is a plain folder."""

import itertools
import os
from pathlib import Path

import pytest

from k3sprio.host.cgroup.background import at_lowest_weight
from tests.fast.host.trees import fill

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def cgroup(root):
    Path((cgroup := root / "k3sprio-background").path).mkdir()
    fill(cgroup.path, {"cgroup.procs": "", "cpu.weight": 100})
    return cgroup


def test_it_runs_in_another_process_that_has_joined_the_cgroup_and_ends_with_the_block(
    root, cgroup
):
    with at_lowest_weight(root, (os.getpid() for _ in itertools.count())) as pids:
        pid = next(pids)
        assert (cgroup.read("cpu.weight"), cgroup.read("cgroup.procs")) == ("1", "0")
    assert pid != os.getpid()
    assert not Path(f"/proc/{pid}").exists()


@pytest.mark.usefixtures("cgroup")
def test_it_holds_none_of_the_services_descriptors(root, tmp_path):
    with (tmp_path / "lock").open("w") as lock:
        held = (int(Path(f"/proc/self/fd/{lock.fileno()}").exists()) for _ in range(1))
        with at_lowest_weight(root, held) as answers:
            assert list(answers) == [0]
