"""When batch memory may be copied ahead, and how much of it."""

from dataclasses import replace

import pytest

from k3sprio.engine.describe import describe
from k3sprio.model.quantities import GIB, MIB, UNLIMITED_BYTES
from k3sprio.model.snapshots import Swap
from k3sprio.render.status import room_text
from tests.fast.builders import WAITING, amounts, batch, node, priority, using
from tests.fast.policy.rig import Rig

LIMITED = {"limits": amounts(0, "4Gi")}


def rig_of(*others, job=None, usage=None, **more):
    job, usage = batch("job", memory="4Gi", **job or {}), usage or using(1, "4Gi")
    return Rig(job, *others, usage={"job": usage}, **more)


def may_copy_bytes(rig):
    return min(rig["job"].copy_bytes, rig.plan.copy_budget.size_bytes)


@pytest.mark.parametrize(
    ("mode", "on", "copied"),
    [
        ("auto", node(), True),
        ("auto", node(has_flash_card=True), False),
        ("always", node(has_flash_card=True), True),
        ("never", node(), False),
        ("always", node(swap=0), False),
        ("always", node(swap=Swap(16 * GIB, zram_bytes=GIB)), False),
        ("always", node(swap=Swap(16 * GIB, unusable="swapoff is running")), False),
    ],
)
def test_which_nodes_copy(mode, on, copied):
    rig = rig_of(on=on, settings=f"swap: {{copy-ahead: {mode}}}", job=LIMITED)
    assert (may_copy_bytes(rig) > 3 * GIB, rig.plan.copy_budget.keeps_copies) == (copied, copied)
    assert rig["job"].swap_max_bytes == (8 if copied else 4) * GIB
    assert rig["job"].zswap_cap_bytes == (0 if copied else None)


def test_nothing_is_copied_beside_priority_work_or_a_reservation_but_the_limit_stays():
    for rig in (rig_of(priority("urgent"), job=LIMITED), rig_of(job=LIMITED).reserve("1Gi")):
        assert (rig["job"].copy_bytes, rig.plan.copy_budget.keeps_copies) == (0, False)
        assert rig["job"].swap_max_bytes == 8 * GIB


@pytest.mark.parametrize(
    "case", [{"usage": using(1, "50Mi")}, {"job": {"deleting": True}}], ids=["small", "deleted"]
)
def test_what_is_not_worth_copying(case):
    assert rig_of(**case)["job"].copy_bytes == 0


@pytest.mark.parametrize(
    ("job", "settings", "limit_bytes"),
    [
        ({}, "", UNLIMITED_BYTES),
        (LIMITED | {"annotations": {"swap": "3Gi"}}, "", 3 * GIB),
        (LIMITED | {"annotations": {"swap": "off"}}, "", 0),
        (LIMITED, "swap: {max-per-pod: 5Gi}", 5 * GIB),
    ],
)
def test_a_limit_that_somebody_set_is_not_raised_and_is_never_half_filled(
    job, settings, limit_bytes
):
    decision = rig_of(job=job, settings=settings)["job"]
    assert decision.swap_max_bytes == limit_bytes
    assert 0.45 * limit_bytes <= decision.copy_bytes <= limit_bytes / 2


def test_a_raised_limit_stays_while_the_pod_depends_on_it():
    never = "swap: {copy-ahead: never}"
    rig = rig_of(job=LIMITED, usage=using(1, "4Gi", "5Gi"), settings=never)
    assert rig["job"].swap_max_bytes == 8 * GIB


def test_khugepaged_is_left_alone_for_a_pod_that_has_no_swap():
    assert not rig_of(job={"annotations": {"swap": "off"}}).plan.copy_budget.keeps_copies


def test_copies_leave_swap_under_half_full():
    on = node(swap=Swap(8 * GIB, used_bytes=GIB, cached_bytes=2 * GIB))
    assert 0.8 * GIB < may_copy_bytes(rig_of(on=on)) < GIB


@pytest.mark.parametrize(
    ("settings", "written_gib", "left_gib"),
    [
        ("", 31, 1),
        ("", 40, 0),
        ("swap: {daily-write-budget: 10Gi}", 3, 2),
        ("swap: {daily-write-budget: 10Gi, copy-ahead: always}", 6, 0),
    ],
)
def test_copies_stop_at_half_the_write_budget_or_else_at_four_times_the_ram(
    settings, written_gib, left_gib
):
    rig = rig_of(settings=settings)
    rig.node = replace(rig.node, swap=replace(rig.node.swap, written_bytes=written_gib * GIB))
    assert may_copy_bytes(rig.wait()) == left_gib * GIB
    assert may_copy_bytes(rig.wait(86400)) > 3 * GIB


def test_what_is_copied_counts_as_room_at_once():
    on = node(swap=Swap(16 * GIB, reclaim_bytes_per_s=64 * MIB))
    rig = rig_of(on=on, usage=using(1, "4Gi", copied_bytes=3 * GIB))
    assert room_text(describe(rig.snapshot, rig.plan)["room"]) == "6.6Gi at once, 1.0Gi more in 16s"


def test_a_pod_that_is_on_its_way_back_from_swap_is_left_alone():
    rig = rig_of(priority("urgent", memory="6Gi", **WAITING), usage=using(1, "1Gi", "3Gi"))
    rig.remove("urgent").wait(10)
    assert (rig["job"].swap_in, rig["job"].copy_bytes) == (True, 0)
