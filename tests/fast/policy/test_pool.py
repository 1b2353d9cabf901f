"""The pool's size, its two triggers, and who is taken. Koordinator's figures are from its tests."""

import pytest

from k3sprio.config.settings import Trigger
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Override, Swap
from k3sprio.policy.pool import excess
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

G = 10**9
HUNDRED = node(cpu=100, memory="100Gi", swap="400Gi")
EIGHTY_SEVENTY = """pool:
  cpu: &both
    margin-percent: 0
    requests: {upper-percent: 80, lower-percent: 70, priority-threshold: 5999}
  memory: *both"""


def trigger(upper, lower=None):
    return Trigger.model_construct(upper_percent=upper, lower_percent=lower)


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
    assert pool.margin == amounts("200m", 7 * GIB // 20)
    assert pool.system == amounts("500m", "512Mi")  # the kubelet reserved 1Gi of it already
    assert pool.others == amounts("1300m", "3Gi")
    assert pool.size == amounts(2, 3584 * MIB - 7 * GIB // 20)


def test_a_burst_of_the_systems_cpu_holds_nobody_back_and_a_lasting_load_does():
    rig = Rig(batch("one", cpu=1), batch("two", cpu=1))

    rig.node = node(used=amounts(3))

    assert 10 < rig.seconds_until("one", "throttle cpu-pool") < 30


def test_the_pool_is_never_negative():
    assert Rig(pod("large", cpu=4, memory="8Gi")).plan.pool.size == amounts(0, 0)


def test_batch_is_charged_the_largest_of_ledger_floor_and_use_with_swap():
    rig = Rig(
        batch("ledger", cpu=1, memory="1Gi"),
        batch("floor"),
        batch("use", cpu="100m", memory="1Gi"),
        usage={"ledger": using("10m", "1Mi"), "use": using("700m", "1Gi", swap="1Gi")},
    )
    assert rig["ledger"].charge == amounts(1, "1Gi")
    assert rig["floor"].charge == amounts("50m", "32Mi")
    assert rig["use"].charge == amounts("700m", "2Gi")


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


@pytest.mark.parametrize(
    ("requests", "pool", "upper", "lower", "release"),
    [
        (85_000, 100_000, 80, 70, 15_000),
        (85_000, 0, 80, 70, 85_000),
        (50 * GIB, 100 * GIB, 80, 70, 0),
        (85 * GIB, 100 * GIB, 80, 70, 16_106_127_360),
        (50 * GIB, 100 * GIB, 0, 0, 50 * GIB),
        (80_000, 100_000, 80, 70, 0),  # only above the upper percent
        (80_001, 100_000, 80, 70, 10_001),
        (80 * 2**53 + 1, 100 * 2**53, 80, 70, 10 * 2**53 + 1),  # beyond a float
    ],
)
def test_koordinators_release_by_requests(requests, pool, upper, lower, release):
    assert excess(requests, pool, trigger(upper, lower), by_usage=False) == release


@pytest.mark.parametrize(
    ("used", "capacity", "lower", "release"),
    [
        (115 * G, 120 * G, None, 20_400_000_000),
        (115 * G, 120 * G, 80, 18 * G),
        (81_000, 100_000, None, 3000),
        (80_000, 100_000, None, 2000),  # already at the upper percent
        (79_999, 100_000, None, 0),
    ],
)
def test_koordinators_release_by_usage(used, capacity, lower, release):
    assert excess(used, capacity, trigger(80, lower), by_usage=True) == release


def test_koordinators_victim_is_throttled_for_cpu_and_paused_for_memory():
    cpu = hundred(batch("45", cpu=45, priority=5000), batch("40", cpu=40, priority=5000))
    assert (cpu.verdict("45"), cpu.verdict("40")) == ("throttle cpu-pool", "none room")
    memory = hundred(batch("45", memory="45Gi"), batch("40", memory="40Gi"))
    assert (memory.verdict("45"), memory.verdict("40")) == ("pause memory-pool", "none room")
    assert memory["45"].why.detail == (
        "it needs 45.0Gi of memory on top of running batch work's 40.0Gi, "
        "but the pool has 100.0Gi and is limited to 70% of that"
    )


def test_koordinators_victim_order():
    """Lowest priority first, then the largest; none above the threshold, none that has ended."""
    pods = {"a": (100, 11), "b": (100, 10), "c": (120, 20), "d": (120, 10), "e": (120, 5)}
    pods["above"] = (3400, 30)
    settings = """pool: {memory: {requests: {enabled: false}, usage:
        {upper-percent: 80, lower-percent: %d, priority-threshold: 3000}}}"""
    for lower, taken in ((75, "a"), (65, "ab"), (45, "abc"), (35, "abcd"), (1, "abcde")):
        rig = Rig(
            batch("failed", memory="50Gi", **FINISHED),
            *(batch(name, priority=rank) for name, (rank, _) in pods.items()),
            settings=settings % lower,
            on=HUNDRED,
            usage={name: using(memory=gib * GIB) for name, (_, gib) in pods.items()},
        )
        assert rig.having("pause") == set(taken)
        assert rig.verdict("a") == "pause memory-usage"


def test_a_pod_at_the_priority_threshold_is_taken_and_one_above_is_not():
    rig = hundred(batch("at", cpu=1, priority=5999), batch("above", cpu=84, priority=6000))
    assert rig.having("throttle") == {"at"}


def test_cpu_use_triggers_when_it_is_asked_to():
    pods = batch("large"), batch("small")
    more = {"on": HUNDRED, "usage": {"large": using(50), "small": using(31)}}
    assert Rig(*pods, **more).having("throttle") == set()
    rig = Rig(*pods, settings="pool: {cpu: {usage: {upper-percent: 80}}}", **more)
    assert (rig.verdict("large"), rig.verdict("small")) == ("throttle cpu-usage", "none room")
    assert rig["large"].cpu_cap_millis == 78_000 - 31_000


def test_a_pod_that_does_not_help_the_short_resource_is_not_taken():
    rig = Rig(
        batch("no-memory", priority=-10),
        batch("large"),
        batch("small"),
        settings="pool: {memory: {requests: {enabled: false}}}",
        on=HUNDRED,
        usage={"no-memory": using(5), "large": using(1, "60Gi"), "small": using(1, "36Gi")},
    )
    assert rig.having("pause") == {"large"}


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
    "spared", [{"priority": 1}, {"behind_service": True}, {"deadline_s": 3600}, {"created_at": -1}]
)
@pytest.mark.parametrize("names", ["ab", "ba"])
def test_of_two_equal_pods_one_is_spared_for_a_reason(spared, names):
    rig = hundred(batch(names[0], memory="45Gi", **spared), batch(names[1], memory="45Gi"))
    assert rig.having("pause") == {names[1]}


def test_a_pod_that_is_paused_by_hand_anyway_is_taken_first():
    pods = batch("large", memory="50Gi"), batch("by-hand", memory="40Gi")
    assert hundred(*pods, holds={"by-hand": Override(True, "root")}).having("pause") == {"by-hand"}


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


def test_a_throttled_pod_is_let_in_by_what_it_wants_and_not_by_what_its_cap_allows():
    usage = {"held": using(45), "stays": using(40)}
    rig = hundred(batch("held"), batch("stays"), usage=usage)
    rig.usage.update(held=using(9), stays=using(90))
    assert rig.wait()["held"].cpu_cap_millis == 9000
    rig.usage["stays"] = using(40)
    rig.wait(60)
    assert rig.verdict("held") == "throttle cpu-pool"
    rig.usage["held"] = using(1)
    assert rig.wait().verdict("held") == "none room"
