"""How fast a priority pod fills memory that batch work holds, with notice and without.

Both pods hold over half of the RAM. The priority pod fills it at full speed, the settings are the
defaults, and the swap disk has its speed limit.
"""

import time

import pytest

from tests.bench.measuring import ROUNDS, Samples, timed_start
from tests.lab.scenarios import OVER_HALF_OF_RAM_MIB, large_batch, large_priority

IDLE, UNANNOUNCED, RESERVED = "idle box", "no notice", "with notice"
# Rounds differ much, so a regression is about twice the ratio in docs/figures.md.


@pytest.fixture(scope="module")
def measured(lab):
    starts = Samples("Priority pod, creation to running", "s")
    loads = Samples(f"Priority pod, filling {OVER_HALF_OF_RAM_MIB} MiB", "s")
    waits = Samples("The command `reserve 1200Mi`", "s")
    lab.swap_on()
    ns = lab.namespace()

    def run_priority(setup):
        urgent, start_s = timed_start(ns, large_priority())
        starts[setup].append(start_s)
        loads[setup].append(urgent.wait_loaded().ask()["load_us"] / 1e6)
        urgent.delete()
        urgent.wait_gone()

    run_priority(IDLE)  # The emulator translates code on its first run.
    del starts[IDLE][0], loads[IDLE][0]
    for _ in range(ROUNDS):
        run_priority(IDLE)
        lab.service.start()
        for setup in (UNANNOUNCED, RESERVED):
            # A new pod each time, since one that has been swapped out before may have copies there.
            batch = ns.submit(large_batch()).wait_loaded()
            if setup == RESERVED:
                began_s = time.monotonic()
                lab.service.report("reserve 1200Mi")
                waits[setup].append(time.monotonic() - began_s)
            run_priority(setup)
            assert batch.restarts() == 0
            ns.empty()
        lab.service.stop()
    for samples in (starts, loads, waits):
        samples.show()
    return starts, loads


def test_filling_memory_with_notice(measured):
    measured[1].judge(RESERVED, target=1.1, regression=4)


def test_filling_memory_with_no_notice(measured):
    measured[1].judge(UNANNOUNCED, target=1.25, regression=40)


@pytest.mark.parametrize("setup", [UNANNOUNCED, RESERVED])
def test_creation_to_running(measured, setup):
    measured[0].judge(setup, target=1.1, regression=4)
