"""Memory that cannot leave RAM, and what becomes of priority work when it runs out."""

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Swap
from tests.fast.builders import QUEUED, WAITING, amounts, batch, node, pod, priority, using
from tests.fast.policy.rig import Rig

LOCKED = using(1, "5Gi", unswappable_bytes=5 * GIB)


def beside(job_usage, urgent_uses="1Gi", on=None, **fields):
    pods = batch("job", memory="5Gi", **fields), priority("urgent", memory="6Gi")
    return Rig(*pods, usage={"job": job_usage, "urgent": using(1, urgent_uses)}, on=on)


@pytest.mark.parametrize(
    ("rig", "staying_gib"),
    [
        (beside(LOCKED), 5),
        (beside(using(1, "5Gi"), on=node(swap="2Gi")), 3),
        (beside(using(1, "5Gi"), annotations={"swap": "1Gi"}), 4),
        (beside(using(1, "5Gi"), on=node(swap=Swap(16 * GIB, unusable="swapoff"))), 5),
    ],
    ids=["locked", "little swap", "a small allowance", "swapoff"],
)
def test_priority_work_is_slowed_just_short_of_what_batch_work_cannot_leave(rig, staying_gib):
    left_bytes = (8 - staying_gib) * GIB
    assert left_bytes - 600 * MIB < rig["urgent"].growth_limit_bytes < left_bytes - 400 * MIB


def test_it_has_its_whole_request_where_batch_work_can_make_way():
    pods = batch("job", memory="5Gi"), priority("urgent", memory="8Gi", **WAITING)
    assert Rig(*pods, usage={"job": using(1, "5Gi")})["urgent"].growth_limit_bytes == 8 * GIB


def test_it_has_no_limit_with_no_batch_work_to_save():
    rig = Rig(pod("web"), priority("urgent"), usage={"web": using(1, "7Gi")})
    assert [each.growth_limit_bytes for each in rig.plan.decisions.values()] == [None, None]


def test_the_limit_is_ready_before_the_pod_starts():
    rig = Rig(batch("job"), priority("urgent", **WAITING), usage={"job": LOCKED})
    assert rig["urgent"].growth_limit_bytes < 3 * GIB
    assert rig.plan.requeue_after_s < 0.5


def test_at_its_limit_it_is_told_so_and_the_batch_work_in_its_way_runs_to_its_end():
    rig = beside(using(1, "4Gi", unswappable_bytes=4 * GIB))
    rig.usage["urgent"] = using(1, "2Gi", growth_bytes_per_s=GIB)
    assert (rig.wait().verdict("job"), rig["urgent"].warnings) == ("pause memory-pool", ())
    rig.usage["urgent"] = using(1, "3700Mi", memory_stall_percent=90)
    assert rig.wait().verdict("job") == "throttle memory-pool"
    assert rig["job"].memory_cap_bytes == 4 * GIB
    assert [why.reason for why in rig["urgent"].warnings] == ["growth-slowed"]


def test_locked_memory_stays_so_another_pod_goes_in_its_place():
    pods = batch("locks", memory="3Gi"), batch("small", memory="2Gi")
    usage = {"locks": using(1, "3Gi", unswappable_bytes=3 * GIB), "small": using(1, "2Gi")}
    rig = Rig(*pods, priority("urgent", memory="4Gi"), usage=usage)
    assert rig.having("pause") == {"small"}
    assert rig.wait(60).having("pause") == {"small"}


def test_nothing_is_pushed_that_cannot_go():
    rig = beside(using(1, "5Gi", unswappable_bytes=5 * GIB - 100 * MIB), "2800Mi")
    assert rig["job"].swap_out_bytes == pytest.approx(100 * MIB, abs=8 * MIB)


def test_pages_in_zswap_are_charged_once():
    rig = Rig(batch("job"), usage={"job": using(0, "1Gi", "3Gi", zswap_bytes=GIB)})
    assert rig["job"].charge.memory_bytes == 3 * GIB


@pytest.mark.parametrize(
    ("asked", "least_mib", "most_mib"), [("7500Mi", 0, 0), ("5Gi", 2000, 2400)]
)
def test_zswap_gets_only_the_ram_that_priority_work_has_not_asked_for(asked, least_mib, most_mib):
    flash = node(has_flash_card=True)  # elsewhere batch work gets no zswap at all
    rig = Rig(batch("job", memory="5Gi"), priority("urgent", memory=asked), on=flash)
    assert least_mib * MIB <= rig["job"].zswap_cap_bytes <= most_mib * MIB


@pytest.mark.parametrize("asked", ["100Mi", 0])
def test_the_queue_sums_swap_by_use_as_well_as_by_request(asked):
    pods = (batch(name, memory="100Mi") for name in "ab")
    usage = dict.fromkeys("ab", using(0, "400Mi"))
    rig = Rig(*pods, batch("next", memory=asked, **QUEUED), on=node(swap="600Mi"), usage=usage)
    assert rig.verdict("next") == "queue no-swap-room"


def test_a_forged_ledger_counts_only_on_a_batch_pod_and_within_the_node():
    forged = {"requests": amounts(0, "16Mi"), "ledger": amounts(999, "1Pi")}
    rig = Rig(
        batch("a"),
        batch("b"),
        pod("normal", **forged),
        priority("idle", **forged),
        usage=dict.fromkeys(("normal", "idle"), using(0, "16Mi")),
    )
    assert rig.having("pause") == set()
    assert rig["normal"].charge == rig["idle"].charge == amounts(0, "16Mi")
    assert rig["idle"].memory_low_bytes == 16 * MIB
    assert Rig(batch("job", **forged), usage={"job": using()})["job"].charge == node().allocatable
