"""The pool's size, its triggers, and who fits."""

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Override, Swap
from tests.fast.builders import (
    FINISHED,
    UNSCHEDULABLE,
    amounts,
    batch,
    config,
    node,
    pod,
    priority,
    using,
)
from tests.fast.policy.rig import Rig

HUNDRED = node(cpu=100, memory="100Gi", swap="400Gi")
EIGHTY_SEVENTY = """pool:
  cpu:
    requests: &trigger {upper-percent: 80, lower-percent: 70, priority-threshold: 5999}
  memory: {margin-percent: 0, requests: *trigger}"""


def hundred(*workloads, **more):
    return Rig(*workloads, settings=EIGHTY_SEVENTY, on=HUNDRED, **more)


def test_the_pool_is_what_margin_system_and_others_leave():
    box = node(cpu=4, memory="8Gi", used=amounts("500m", "1536Mi"), allocatable=amounts(4, "7Gi"))
    rig = Rig(
        pod("asks-more", cpu=1, memory="1Gi"),
        priority("uses-more", cpu="100m", memory="100Mi"),
        pod("done", cpu=1, memory="1Gi", **FINISHED),
        priority("huge", cpu=64, memory="1Ti", **UNSCHEDULABLE),
        batch("batch", cpu=1, memory="1Gi"),
        on=box,
        usage={"asks-more": using("10m", "1Mi"), "uses-more": using("300m", "2Gi")},
    )
    pool = rig.plan.pool
    assert pool.margin == amounts(0, 7 * GIB // 20)
    assert pool.system == amounts(0, "512Mi")  # the kubelet reserved 1Gi of it already
    assert pool.others == amounts("1100m", MIB + 22 * GIB // 10)
    assert pool.size == box.allocatable - pool.margin - pool.system - pool.others


def test_the_pool_is_never_negative():
    assert Rig(pod("large", cpu=4, memory="8Gi")).plan.pool.size == amounts(0, 0)


def test_batch_counts_as_its_cpu_request_and_the_memory_that_it_would_have_in_ram():
    rig = Rig(
        batch("ledger", cpu=1, memory="1Gi"),
        batch("limited", limits=amounts(0, "100Mi")),
        batch("use", cpu="100m", memory="1Gi"),
        usage={
            "limited": using(0, "100Mi", "2Gi"),
            "ledger": using("10m", "1Mi"),
            "use": using("700m", "1Gi", swap="1Gi"),
        },
    )
    assert rig["ledger"].charge == amounts(1, "1Mi")
    assert rig["limited"].charge == amounts(0, "100Mi")
    assert rig["use"].charge == amounts("100m", "2Gi")


@pytest.mark.parametrize(
    ("swap", "zram_ratio", "extra_gib"),
    [
        (Swap(disk_bytes=64 * GIB), 1, 16),
        (Swap(disk_bytes=2 * GIB), 1, 2),
        (Swap(zram_bytes=4 * GIB), 1, 0),
        (Swap(disk_bytes=GIB, zram_bytes=4 * GIB), 4, 4),
    ],
)
def test_overcommit_is_bounded_by_usable_swap(swap, zram_ratio, extra_gib):
    settings = f"""
        pool: {{memory: {{margin-percent: 0, overcommit-ratio: 3}}}}
        swap: {{zram-ratio: {zram_ratio}}}"""
    rig = Rig(settings=settings, on=node(swap=swap))
    assert rig.plan.pool.size.memory_bytes == (8 + extra_gib) * GIB
    assert rig.add(priority("urgent")).plan.pool.size.memory_bytes == 8 * GIB


def test_what_does_not_fit_is_throttled_for_cpu_and_paused_for_memory():
    cpu = hundred(batch("45", cpu=45, priority=5000), batch("40", cpu=40, priority=5001))
    assert (cpu.verdict("45"), cpu.verdict("40")) == ("throttle cpu-pool", "none room")
    memory = hundred(batch("45", memory="45Gi"), batch("40", memory="40Gi", priority=1))
    assert (memory.verdict("45"), memory.verdict("40")) == ("pause memory-pool", "none room")
    assert memory["45"].why.detail == (
        "it needs 45.0Gi of memory on top of running batch work's 40.0Gi, "
        "but the pool has 100.0Gi and is limited to 70% of that"
    )


def test_a_pod_at_the_priority_threshold_is_taken_and_one_above_is_not():
    rig = hundred(batch("at", cpu=1, priority=5999), batch("above", cpu=84, priority=6000))
    assert rig.having("throttle") == {"at"}


@pytest.mark.parametrize("by", ["requests", "usage"])
def test_each_victim_is_credited_what_it_frees_so_neither_one_nor_all_are_taken(by):
    """Of 96Gi in 4Gi pods, 8Gi must go to get to 90% by usage, and 28Gi to 70% by requests."""
    names = [f"pod-{number}" for number in range(24)]
    if by == "requests":
        assert len(hundred(*(batch(n, memory="4Gi") for n in names)).having("pause")) == 7
    else:
        rig = Rig(*map(batch, names), on=HUNDRED, usage=dict.fromkeys(names, using(memory="4Gi")))
        assert len(rig.having("pause")) == 2


def test_victims_that_were_not_needed_are_dropped():
    rig = hundred(
        batch("lowest", memory="5Gi", priority=1),
        batch("low", memory="40Gi", priority=2),
        batch("high", memory="40Gi", priority=3),
    )
    assert rig.having("pause") == {"low"}


@pytest.mark.parametrize(
    "spared",
    [{"priority": 1}, {"behind_service": True}, {"job_deadline_s": 3600}, {"created_at": -1}],
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_of_two_equal_pods_one_is_spared_for_a_reason(spared, names):
    rig = hundred(batch(names[0], memory="45Gi", **spared), batch(names[1], memory="45Gi"))
    assert rig.having("pause") == {names[1]}


def test_a_pod_that_is_paused_by_hand_anyway_is_taken_first():
    pods = batch("large", memory="50Gi"), batch("by-hand", memory="40Gi")
    assert hundred(*pods, overrides={"by-hand": Override(True, "root")}).having("pause") == {
        "by-hand"
    }


def test_a_held_pod_returns_only_below_the_lower_percent():
    rig = hundred(batch("held", memory="45Gi"), batch("stays", memory="25Gi", priority=1))
    rig.add(batch("15", memory="15Gi", priority=1), batch("1", memory="1Gi", priority=1))
    assert rig.remove("15").wait(60).verdict("held") == "pause memory-pool"
    assert rig.remove("1").verdict("held") == "none room"


def test_one_pod_runs_however_large_unless_there_is_priority_work():
    rig = hundred(batch("huge", cpu=99, memory="120Gi"))
    assert rig.verdict("huge") == "none alone"
    assert rig.add(priority("urgent")).verdict("huge") == "pause memory-pool"


@pytest.mark.parametrize("resource", ["cpu", "memory"])
@pytest.mark.parametrize("by", ["requests", "usage"])
def test_a_missing_lower_percent_gets_a_default_and_a_high_one_is_refused(resource, by):
    settings = f"pool: {{{resource}: {{{by}: {{upper-percent: 80, lower-percent: %s}}}}}}"
    assert getattr(getattr(config(settings % "null").pool, resource), by).target_percent == 78
    with pytest.raises(ValueError, match="must be below upper-percent"):
        config(settings % 80)


@pytest.mark.parametrize(("lower", "taken"), [(75, "a"), (65, "ab"), (52, "abc"), (1, "abcde")])
def test_the_usage_trigger_takes_the_lowest_priority_first_and_none_above_its_threshold(
    lower, taken
):
    sizes_gib = {"a": 11, "b": 11, "c": 14, "d": 10, "e": 10, "above": 30}
    settings = f"""pool: {{memory: {{requests: {{enabled: false}}, usage:
        {{upper-percent: 80, lower-percent: {lower}, priority-threshold: 4}}}}}}"""
    pods = (batch(n, memory=gib * GIB, priority=i) for i, (n, gib) in enumerate(sizes_gib.items()))
    rig = Rig(batch("failed", memory="50Gi", **FINISHED), *pods, settings=settings, on=HUNDRED)
    assert (rig.having("pause"), rig.verdict("a")) == (set(taken), "pause memory-usage")
