"""Trimming, protection, and the guards."""

from dataclasses import replace

import pytest

from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Pressure, Swap
from tests.fast.builders import amounts, batch, node, pod, priority, unit, using
from tests.fast.policy.rig import Rig

BUSY_DISK = Swap(16 * GIB, in_bytes_per_s=50 * MIB, out_bytes_per_s=50 * MIB)
THRASHING = node(swap=BUSY_DISK, pressure=Pressure(memory_full_percent=60))
FULL_SWAP = Swap(10 * GIB, used_bytes=9728 * MIB)


def trimming(settings="swap: {trim: true}", **signs):
    pods = pod("opted-in", annotations={"swap": "1Gi"}), pod("web"), batch("job")
    usage = {each.uid: using(0, "1000Mi", **signs) for each in pods}
    return Rig(*pods, settings=settings, usage=usage)


def pushed(rig):
    return {uid: d.swap_out_bytes for uid, d in rig.plan.decisions.items() if d.swap_out_bytes}


def faulting(on):
    faults = {"web": 9000, "worst": 5000, "bad": 1000, "quiet": 0}
    usage = {uid: using(0, "1Gi", major_faults_per_s=count) for uid, count in faults.items()}
    return Rig(pod("web"), batch("worst"), batch("bad"), batch("quiet"), on=on, usage=usage)


def test_trimming_is_opt_in_and_takes_small_steps_from_pods_that_have_swap():
    assert pushed(trimming("")) == {}
    rig = trimming()
    assert pushed(rig) == {"opted-in": 10 * MIB, "job": 10 * MIB}
    assert pushed(rig.wait(5)) == {}
    assert pushed(rig.wait(5)) != {}
    assert pushed(rig.add(priority("urgent")).wait(60)) == {}


@pytest.mark.parametrize("sign", [{"memory_stall_percent": 1}, {"major_faults_per_s": 5}])
def test_trimming_stops_as_soon_as_it_is_felt(sign):
    assert pushed(trimming(**sign)) == {}


@pytest.mark.parametrize(
    ("setting", "protected"),
    [("priority", {"urgent"}), ("all", {"urgent", "web"}), ("none", set())],
)
def test_a_setting_chooses_whose_requests_become_memory_low(setting, protected):
    pods = priority("urgent", memory="1Gi"), pod("web", memory="1Gi"), batch("job", memory="1Gi")
    rig = Rig(*pods, settings=f"swap: {{memory-low: {setting}}}")
    for each in pods:
        assert rig[each.uid].memory_low_bytes == (GIB if each.uid in protected else 0)


@pytest.mark.parametrize(
    "on", [THRASHING, node(swap=BUSY_DISK, pressure=None)], ids=["PSI", "none"]
)
def test_thrashing_that_lasts_pauses_the_worst_offenders_one_by_one(on):
    rig = faulting(on)
    assert rig.seconds_until("worst", "pause thrashing") == 5
    assert rig.seconds_until("bad", "pause thrashing") == 5
    assert rig.wait(60).having("none") == {"web", "quiet"}
    rig.node = node()
    assert len(rig.wait(29).having("pause")) == 2
    assert len(rig.wait(1).having("pause")) == 1
    assert len(rig.wait(5).having("pause")) == 0


def test_memory_that_comes_back_from_swap_is_not_taken_for_thrashing():
    usage = {
        "back": using(0, swap="2500Mi", major_faults_per_s=5000),
        "bystander": using(major_faults_per_s=1),
    }
    rig = Rig(batch("back"), batch("bystander"), priority("urgent", memory="7Gi"), usage=usage)
    rig.wait(60).remove("urgent").node = THRASHING
    assert rig.seconds_until("back", "pause thrashing") == 15
    assert rig.verdict("bystander") == "none room"


@pytest.mark.parametrize(("system", "paused"), [("7Gi", {"fast"}), ("1Gi", set())])
def test_at_the_hard_limit_the_fastest_grower_is_paused_if_ram_is_short_too(system, paused):
    usage = {"fast": using(growth_bytes_per_s=9 * MIB), "slow": using(growth_bytes_per_s=MIB)}
    on = node(swap=FULL_SWAP, used=amounts(0, system))
    rig = Rig(batch("fast"), batch("slow"), on=on, usage=usage)
    assert {uid for uid in usage if rig.verdict(uid) == "pause swap-full"} == paused


@pytest.mark.parametrize("opted_in", [True, False])
def test_eviction_is_opt_in_and_takes_one_batch_pod_when_ram_and_swap_stay_full(opted_in):
    pods = pod("web"), batch("low"), batch("high", priority=1), unit("backup.service", priority=-1)
    settings = f"""
        swap: {{evict: {opted_in}}}
        rules: [{{match: {{unit: backup}}, role: batch}}]"""
    usage = {each.uid: using(0, "2000Mi") for each in pods}
    rig = Rig(*pods, settings=settings, on=node(swap=FULL_SWAP), usage=usage)

    def evictions(seconds):
        plans = ((rig.wait().now_s, rig.plan) for _ in range(seconds))
        return [(at_s, uid) for at_s, plan in plans for uid, d in plan.decisions.items() if d.evict]

    assert evictions(45) == ([(30, "low")] if opted_in else [])
    rig.add(replace(pods[1], deleting=True))
    assert evictions(90) == []


def test_nothing_is_pushed_to_swap_once_the_days_budget_is_spent():
    rig = Rig(
        batch("job", memory="6Gi"),
        priority("urgent", memory="6Gi"),
        settings="swap: {daily-write-budget: 1Gi}",
        on=node(swap=Swap(16 * GIB, written_bytes=50 * GIB)),
        usage={"job": using(0, "6Gi"), "urgent": using(1, "1900Mi")},
    )
    assert "job" in pushed(rig)
    rig.node = node(swap=Swap(16 * GIB, written_bytes=51 * GIB))
    assert pushed(rig.wait()) == {}
    assert "job" in pushed(rig.wait(86400))
