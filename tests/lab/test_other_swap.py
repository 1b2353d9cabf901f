"""Swapping with zram alone, within a write budget, and without memory.reclaim."""

import pytest

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.scenarios import PAUSE, REACTION_S, filling, large_batch, warning

BUDGET_MIB = 200
OVERSHOOT_MIB = 200  # what the disk writes until the next reconcile has counted it
# The lab has no kernel from before 5.19, so the service is only kept from seeing the file.
HIDE_MEMORY_RECLAIM = """
from k3sprio.host.cgroup.tree import Cgroup

has = Cgroup.has
Cgroup.has = lambda self, file: file != "memory.reclaim" and has(self, file)
"""


@pytest.fixture(autouse=True)
def nothing_is_killed(lab, ns):
    oom_kills = lab.oom_kills()
    yield
    ns.empty()
    lab.service.remove_traces()
    lab.swap_off()
    assert lab.oom_kills() == oom_kills


def asking_for_most_of_ram():
    """It takes none of it, so only k3sprio's own reclaim can move anything."""
    return pods.priority("asking", worker(requests=resources("500m", "1700Mi")))


def finish_unharmed(batch, identity):
    batch.finish()
    assert batch.identity() == identity


def test_zram_alone_makes_room(lab, ns):
    lab.swap_on(file_mib=0, zram_mib=2048)
    lab.service.start()
    container = worker(mib=900, threads=1, requests=resources("500m", "900Mi"))
    batch = ns.submit(pods.batch("batch", container)).wait_loaded()
    identity = batch.identity()

    urgent = ns.submit(filling(1000)).wait_loaded()

    assert lab.run("swapon --noheadings --show=name") == "/dev/zram0"
    assert batch.swap_mib() > 300
    assert urgent.cgroup("../memory.swap.current") == "0"
    urgent.finish()
    finish_unharmed(batch, identity)


def test_a_spent_write_budget_stops_its_own_swapping_and_not_the_kernels(lab, ns):
    lab.swap_on()
    lab.service.start({"swap": {"daily-write-budget": f"{BUDGET_MIB}Mi"}})
    batch = ns.submit(large_batch(annotations=PAUSE)).wait_loaded()
    identity, before_mib = batch.identity(), lab.swapped_mib()[1]

    def written_mib():
        return lab.swapped_mib()[1] - before_mib

    asking = ns.start(asking_for_most_of_ram())
    wait_for(lambda: written_mib() > BUDGET_MIB / 2, REACTION_S, "swapping")
    holds(lambda: written_mib() < BUDGET_MIB + OVERSHOOT_MIB, 15, "the budget is kept")
    lab.say(f"\n{written_mib():.0f} MiB written on a budget of {BUDGET_MIB}")
    assert f"at {BUDGET_MIB}Mi" in warning(lab, batch, "swap-wear")
    asking.delete()

    urgent = ns.submit(filling(1100)).wait_loaded(240)
    assert batch.swap_mib() > BUDGET_MIB + OVERSHOOT_MIB
    urgent.finish()
    finish_unharmed(batch, identity)


def test_without_memory_reclaim_it_swaps_through_memory_high(lab, ns):
    lab.swap_on()
    lab.put("/etc/k3sprio/python/sitecustomize.py", HIDE_MEMORY_RECLAIM)
    lab.service.set_environment(PYTHONPATH="/etc/k3sprio/python")
    lab.service.start()
    assert "through memory.high" in str(lab.service.status()["notices"])
    batch = ns.submit(large_batch(annotations=PAUSE)).wait_loaded()
    identity = batch.identity()

    asking = ns.start(asking_for_most_of_ram())

    wait_for(lambda: batch.swap_mib() > 300, REACTION_S, "memory to go to swap")
    lab.service.signal("KILL")  # while a memory.high may be lowered
    asking.delete()
    caps = f"cat {batch.cgroup_path()}/{{.,..}}/memory.high"
    wait_for(lambda: lab.run(caps).split() == ["max", "max"], REACTION_S, "no cap to be left")
    finish_unharmed(batch, identity)
