"""What deciding costs as pods are added, and as they come and go. These need no lab."""

import gc
import time
import tracemalloc

import pytest

from k3sprio.engine.loop import Engine
from k3sprio.model.workloads import Phase
from tests.bench.measuring import ROUNDS, Samples
from tests.fast.builders import (
    QUEUED,
    batch,
    in_phase,
    observation,
    priority,
)
from tests.fast.policy.crowds import CONFIG, FEW, MANY, crowded, decide

MOST_RATIO = 12  # ten times the pods, and sorting them
# A tenth of them has enough priority pods to fill the table of earlier peaks.
LIFETIMES, AT_ONCE = 30_000, 10


@pytest.mark.parametrize("and_tell", [False, True], ids=["plan", "plan and journal"])
@pytest.mark.parametrize("with_priority", [False, True], ids=["no priority", "priority"])
def test_ten_times_the_pods_cost_about_ten_times_as_much(with_priority, and_tell):
    boxes = {count: crowded(count, with_priority=with_priority) for count in (FEW, MANY)}
    for seen in boxes.values():
        actions = {each.action for each in decide(seen, and_tell=and_tell).decisions.values()}
        assert actions == {"none", "queue", "throttle", "pause"}

    cost = Samples("CPU time for one plan" + " and its journal" * and_tell, "ms")
    for _ in range(3 * ROUNDS):
        for count, seen in boxes.items():
            repeats = MANY // count
            gc.collect()
            began_s = time.process_time()
            for _ in range(repeats):
                decide(seen, and_tell=and_tell)
            cost[f"{count} pods"].append((time.process_time() - began_s) * 1000 / (4 * repeats))
    cost.show()
    assert cost.ratio(f"{MANY} pods") <= MOST_RATIO


class Turnover:
    """A box whose pods last for two looks: one before they start, and one after."""

    def __init__(self):
        self.engine = Engine(self, CONFIG, [self])
        self.looks = self.endings = 0
        self.held_bytes = {}

    def observe(self, _):
        generation, started = divmod(self.looks, 2)
        self.looks += 1
        lived = generation * AT_ONCE
        if not started and lived in (LIFETIMES // 10, LIFETIMES):
            gc.collect()
            self.held_bytes[lived] = tracemalloc.get_traced_memory()[0]
        self.engine.stop() if lived == LIFETIMES else self.engine.nudge()
        pods = [batch(f"job-{lived + n}", memory="1Gi", **QUEUED) for n in range(1, AT_ONCE)]
        pods.append(priority(f"urgent-{lived}", memory="4Gi", phase=Phase.WAITING))
        return observation(*(in_phase(each, Phase.RUNNING) if started else each for each in pods))

    def enforce(self, plan, config):
        pass

    def release(self):
        pass

    def record(self, entries):
        self.endings += sum(entry.verb in ("finish", "priority-end") for entry in entries)


def test_the_loop_holds_no_more_memory_after_ten_times_as_many_pods(monkeypatch):
    monkeypatch.setattr("k3sprio.engine.loop._CPU_SHARE", 1000)  # it need not rest
    box = Turnover()
    tracemalloc.start()
    try:
        box.engine.run()
    finally:
        tracemalloc.stop()
    assert box.endings == LIFETIMES

    held = Samples("Memory that the loop holds", "KiB")
    for lived, size_bytes in box.held_bytes.items():
        held[f"after {lived} pods"].append(size_bytes / 1024)
    held.show()
    assert held.ratio(f"after {LIFETIMES} pods") <= 1.1
