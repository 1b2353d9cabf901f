"""What holds over simulated days. K3SPRIO_SEEDS=200 tries more seeds than the usual few."""

import os
from collections import Counter, defaultdict
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache

import pytest

from k3sprio.engine.transitions import Transitions
from k3sprio.model.plans import Action
from k3sprio.model.quantities import MIB
from k3sprio.model.reasons import Reason
from k3sprio.model.workloads import Phase
from k3sprio.policy.planner import plan
from tests.fast.policy.worlds import DAY_S, HOUR_S, beside_a_camera, busy_days, steady

SEEDS = range(int(os.environ.get("K3SPRIO_SEEDS", "4")))
SEESAW_SEEDS = (5, 8, 34)  # two pods want the same CPU, and could hold each other back by turns
OVERSIZED_SEED = 17  # three pods are each larger than the pool, and swap all through their turns
DAYS = 2
MOST_DAYS = 120  # at a turn's pace, a few hours of work take that long
FREE_CHANGES, CHANGE_EVERY_S = 12, 60

for_each_seed = pytest.mark.parametrize("seed", SEEDS)


@dataclass
class Record:
    """What went wrong in one run, by property, and what the run went through."""

    faults: dict = field(default_factory=lambda: defaultdict(list))
    reasons: set = field(default_factory=set)
    lent_bytes: int = 0


def restrained_non_batch(wanted):
    for uid, each in wanted.decisions.items():
        touched = each.cpu_cap_millis or each.memory_cap_bytes or each.swap_out_bytes or each.evict
        if not uid.startswith("batch") and (touched or each.action is not Action.NONE):
            yield uid


def overpromised_bytes(seen, wanted):
    """The scheduler may hand out all the RAM again, so swap must back all that was given up."""
    node = seen.observed.node
    inside = [
        each.workload
        for each in wanted.decisions.values()
        if each.action is not Action.QUEUE and each.workload.phase is not Phase.UNSCHEDULABLE
    ]
    given_up_bytes = sum(each.given_up.memory_bytes for each in inside)
    promised_bytes = sum(each.ledger.memory_bytes for each in inside if each.working)
    room_bytes = node.allocatable.memory_bytes + node.swap.disk_bytes
    return max(0, given_up_bytes - node.swap.disk_bytes, promised_bytes - room_bytes)


def is_repeatable(seen, state, wanted, config):
    """Planning again, with the pods listed backwards, decides the same and alters nothing."""
    before = deepcopy(state)
    backwards = replace(
        seen, observed=replace(seen.observed, workloads=seen.observed.workloads[::-1])
    )
    again = plan(backwards, state, config)
    return plan(seen, state, config) == wanted == again and state == before


class Flaps:
    """Counts each pod's changes of action since the box was last disturbed."""

    def __init__(self):
        self.actions, self.changes, self.since_s = {}, Counter(), None

    def too_many(self, box, wanted):
        if box.disturbed_s != self.since_s:
            self.changes, self.since_s = Counter(), box.disturbed_s
        before, self.actions = self.actions, {u: d.action for u, d in wanted.decisions.items()}
        self.changes.update(uid for uid, now in self.actions.items() if before.get(uid) != now)
        allowed = FREE_CHANGES + (box.now_s - self.since_s) / CHANGE_EVERY_S
        return [uid for uid, count in self.changes.items() if count > allowed]


@cache
def lived(seed, camera=False):
    world = beside_a_camera(seed) if camera else busy_days(seed, DAYS)
    box, record, flaps = world.simulator(), Record(), Flaps()
    for number, (seen, state, wanted) in enumerate(
        box.run(MOST_DAYS * DAY_S, 10 if camera else 600)
    ):
        record.lent_bytes = max(record.lent_bytes, wanted.pool.lent.memory_bytes)
        found = {
            "restrained": list(restrained_non_batch(wanted)),
            "overpromised": overpromised_bytes(seen, wanted) or box.out_of_memory,
            "unrepeatable": number % 50 == 0 and not is_repeatable(seen, state, wanted, box.config),
            "flapping": flaps.too_many(box, wanted),
        }
        for name, fault in found.items():
            if fault:
                record.faults[name].append((seen.now_s, fault))
        record.reasons.update(each.why.reason for each in wanted.decisions.values())
        if not box.work_is_left() or only_misfits_are_left(box, wanted):
            return record
    record.faults["unfinished"] = [(uid, str(d.why)) for uid, d in wanted.decisions.items()]
    return record


def only_misfits_are_left(box, wanted):
    """Jobs that swap cannot back beside the batch work that never ends."""
    if box.coming:
        return False
    staying_bytes = sum(
        pod.workload.given_up.memory_bytes
        for pod in box.pods
        if pod.workload.endless and not pod.workload.gated
    )
    room_bytes = wanted.pool.usable_swap_bytes - staying_bytes
    jobs = [pod.workload for pod in box.pods if not pod.workload.endless]
    return all(job.gated and job.given_up.memory_bytes > room_bytes for job in jobs)


@for_each_seed
def test_priority_and_normal_pods_are_never_restrained(seed):
    assert lived(seed).faults["restrained"][:3] == []
    assert {Reason.PRIORITY_STARTING, Reason.PRIORITY_RUNNING} <= lived(seed).reasons


@for_each_seed
def test_promised_memory_never_exceeds_ram_plus_usable_swap(seed):
    assert lived(seed).faults["overpromised"][:3] == []


@for_each_seed
def test_every_batch_pod_that_can_fit_finishes(seed):
    assert lived(seed).faults["unfinished"] == []


@for_each_seed
def test_the_same_snapshot_gives_the_same_plan(seed):
    assert lived(seed).faults["unrepeatable"][:3] == []


@for_each_seed
def test_nothing_flaps(seed):
    assert lived(seed).faults["flapping"][:3] == []


@for_each_seed
def test_all_of_that_holds_beside_priority_work_that_takes_its_loan_back_at_full_speed(seed):
    record = lived(seed, camera=True)
    assert {name: faults[:3] for name, faults in record.faults.items()} == {}
    assert record.lent_bytes
    assert Reason.BACKFILL in record.reasons


@pytest.mark.parametrize("seed", sorted({*SEEDS, *SEESAW_SEEDS}))
def test_a_steady_box_gives_no_actions(seed):
    chronicle, orders = Transitions(), set()
    for seen, _, wanted in steady(seed, crowded=False).simulator().run(4 * HOUR_S):
        news = chronicle.news(seen, wanted)
        if seen.now_s > HOUR_S:
            assert news == []
            orders.add(
                tuple(
                    (d.action, d.cpu_cap_millis, d.memory_cap_bytes, d.swap_out_bytes)
                    for d in wanted.decisions.values()
                )
            )
    assert len(orders) == 1


@pytest.mark.parametrize("seed", sorted({*SEEDS, OVERSIZED_SEED}))
def test_a_steady_box_that_is_crowded_spends_little_of_its_time_swapping(seed):
    box, flaps = steady(seed, crowded=True).simulator(), Flaps()
    for _, _, wanted in box.run(6 * HOUR_S):
        assert flaps.too_many(box, wanted) == []
    assert box.node.swap.written_bytes / box.now_s < 25 * MIB  # a quarter of the disk's pace
