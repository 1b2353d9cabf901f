"""Room made ahead of a priority pod. The node has 8 GiB, and it is noon UTC on a Monday."""

import time
from dataclasses import replace

import pytest

from k3sprio.kube.context import read_schedule
from k3sprio.model.errors import K3sprioError
from k3sprio.model.quantities import GIB, MIB
from k3sprio.model.snapshots import Swap
from k3sprio.model.workloads import Owner
from tests.fast.builders import MONDAY_NOON_AT, QUEUED, WAITING, batch, node, priority, using
from tests.fast.policy.rig import Rig

BY_CRONJOB = {"owners": (Owner("Job", "scan-28401840"), Owner("CronJob", "scan"))}


def full_node(*more, **seen):
    job = batch("job", memory="6Gi")
    return Rig(job, *more, usage={"job": using(1, "6Gi")}, **seen)


def cronjob(schedule="0 13 * * *", memory="4Gi", role="priority", job=None, status=None, **spec):
    container = {"name": "main", "resources": {"requests": {"memory": memory}}}
    template = {
        "metadata": {"labels": {"k3sprio.io/role": role}},
        "spec": {"containers": [container]},
    }
    spec = {"timeZone": "UTC", "schedule": schedule, **spec}
    spec["jobTemplate"] = {"spec": {"template": template, **(job or {})}}
    manifest = {"metadata": {"name": "scan", "namespace": "default"}, "spec": spec}
    return (read_schedule(manifest | {"status": status or {}}),)


def reserved(rig):
    return [each.size_bytes for each in rig.plan.state.reservations.values()]


def endings(rig):
    return [str(why.reason) for why in rig.plan.ended_reservations.values()]


def seconds_until_reserved(rig, most_s=3700):
    while not reserved(rig):
        if rig.now_s > most_s:
            return None
        rig.wait(rig.plan.requeue_after_s)
    return round(rig.now_s)


def swap_out(rig):
    usage, size_bytes = rig.usage["job"], rig["job"].swap_out_bytes
    rig.usage["job"] = using(0, usage.memory_bytes - size_bytes, usage.swap_bytes + size_bytes)
    return rig.wait()


def test_batch_work_that_is_in_the_way_is_paused_and_swapped_out():
    rig = full_node().reserve("4Gi")
    assert rig.verdict("job") == "pause memory-pool"
    assert "with 4.0Gi reserved for priority work" in str(rig["job"].why)
    assert rig.plan.room.missing_bytes == rig["job"].swap_out_bytes > 2 * GIB
    swap_out(rig)
    assert rig.plan.room.missing_bytes == 0
    assert 4 * GIB <= rig.plan.room.free_bytes < 5 * GIB
    assert rig.wait(120).verdict("job") == "pause memory-pool"


def test_batch_work_that_leaves_the_room_runs_on_at_full_speed():
    rig = full_node().reserve("512Mi")
    assert (rig["job"].action, rig.plan.room.missing_bytes) == ("none", 0)


def test_it_works_by_usage_alone():
    rig = full_node(settings="pool: {memory: {requests: {enabled: false}}}").reserve("4Gi")
    assert rig.verdict("job") == "pause memory-usage"
    assert "3.2Gi is left below 90% of the node's RAM, with 4.0Gi reserved" in str(rig["job"].why)


def test_no_queued_pod_is_admitted_into_the_room():
    rig = Rig().reserve("4Gi").add(batch("job", memory="6Gi", **QUEUED))
    assert rig.verdict("job") == "queue no-room"
    assert rig.wait(300).verdict("job") == "none room"


def test_a_turn_takes_none_of_the_room_back():
    rig = swap_out(full_node().reserve("4Gi", for_s=7200))
    assert rig.seconds_until("job", "throttle turn", step_s=10)
    assert rig["job"].memory_cap_bytes <= rig.usage["job"].memory_bytes + 32 * MIB


def test_the_pod_that_arrives_takes_it_over_and_nothing_more_is_moved():
    rig = swap_out(full_node().reserve("4Gi")).add(priority("urgent", memory="4Gi", **WAITING))
    assert (reserved(rig), endings(rig)) == ([], ["taken-over"])
    assert (rig["job"].action, rig["job"].swap_out_bytes) == ("pause", 0)


def test_a_pod_with_no_request_takes_it_over_as_it_grows():
    rig = full_node().reserve("4Gi").add(priority("urgent"))
    assert reserved(rig) == [4 * GIB]
    rig.usage["urgent"] = using(0, "2Gi")
    assert endings(rig.wait()) == ["taken-over"]


def test_earlier_small_and_scheduled_priority_pods_leave_it_alone():
    rig = full_node(priority("camera", memory="2Gi")).reserve("4Gi")
    rig.add(priority("small", memory="100Mi"), priority("scan", memory="3Gi", **BY_CRONJOB))
    assert reserved(rig) == [4 * GIB]


def test_it_expires_and_batch_work_goes_on():
    rig = swap_out(full_node().reserve("4Gi", for_s=60))
    assert (reserved(rig.wait(58)), endings(rig.wait(1))) == ([4 * GIB], ["expired"])
    assert (rig["job"].action, rig["job"].swap_in) == ("none", True)


@pytest.mark.parametrize(
    ("seen", "takes"),
    [
        ({"on": node(swap="1Gi")}, "1.0Gi"),
        ({"on": node(swap=0)}, "0"),
        ({"settings": "swap: {max-per-pod: 500Mi}"}, "500Mi"),
        ({"settings": "swap: {daily-write-budget: 0}"}, "0"),
    ],
)
def test_it_is_refused_if_swap_cannot_back_it(seen, takes):
    with pytest.raises(K3sprioError, match=f"Cannot reserve 4.0Gi.* swap can take {takes} more"):
        full_node(**seen).reserve("4Gi")


@pytest.mark.parametrize(("mib_per_s", "lead_s"), [(None, 63), (20, 156), (500, 8)])
def test_a_cronjob_gets_its_room_as_early_as_the_speed_of_swap_needs(mib_per_s, lead_s):
    on = node(swap=Swap(16 * GIB, reclaim_bytes_per_s=mib_per_s and mib_per_s * MIB))
    rig = full_node(on=on, cronjobs=cronjob())
    assert 3600 - seconds_until_reserved(rig) == lead_s
    assert (reserved(rig), rig.verdict("job")) == ([4 * GIB], "pause memory-pool")
    swap_out(rig).wait(3600 - rig.now_s).add(priority("scan", memory="4Gi", **BY_CRONJOB))
    assert (reserved(rig), endings(rig)) == ([], ["taken-over"])


SIZES = {"small": "1536Mi", "job": "4608Mi"}


def two_in_the_way(mib_per_s=None, **small):
    usage = {name: using(1, size) for name, size in SIZES.items()}
    on = node(swap=Swap(16 * GIB, reclaim_bytes_per_s=mib_per_s and mib_per_s * MIB))
    pods = batch("small", memory=SIZES["small"], **small), batch("job", memory=SIZES["job"])
    return Rig(*pods, on=on, usage=usage, cronjobs=cronjob(memory="7Gi"))


def paused(rig):
    return [name for name in SIZES if rig[name].action == "pause"]


def test_a_pod_runs_on_while_swap_is_busy_with_a_larger_one():
    rig = two_in_the_way(100)
    assert 3600 - seconds_until_reserved(rig) > 65
    assert paused(rig) == ["job"]
    assert rig["job"].swap_out_bytes == 4608 * MIB
    swap_out(rig)
    while paused(rig) == ["job"]:
        rig.wait(rig.plan.requeue_after_s)
    move_s = rig["small"].swap_out_bytes / (100 * MIB)
    assert 10 < move_s < 3600 - rig.now_s < 1.25 * move_s + 2


def test_a_less_important_pod_goes_first_however_small():
    rig = two_in_the_way(100, priority=-1)
    seconds_until_reserved(rig)
    assert paused(rig) == ["small"]


@pytest.mark.parametrize(
    "hurry",
    [
        lambda rig: rig.reserve("1Mi"),
        lambda rig: rig.add(priority("scan", memory="7Gi", **BY_CRONJOB, **WAITING)),
        lambda rig: rig.wait(3598 - rig.now_s),
    ],
)
def test_nobody_runs_on_once_the_memory_is_wanted_at_once(hurry):
    rig = two_in_the_way()
    seconds_until_reserved(rig)
    assert paused(rig) == ["job"]
    assert paused(hurry(rig)) == ["small", "job"]


@pytest.mark.parametrize(
    ("schedule", "zone"),
    [("0 8 * * MON", "America/New_York"), ("30 18 ? * *", "Asia/Kolkata"), ("@hourly", "UTC")],
)
def test_schedules_are_read_in_their_time_zones(schedule, zone):
    assert seconds_until_reserved(full_node(cronjobs=cronjob(schedule, timeZone=zone))) == 3537


def test_a_schedule_with_no_zone_is_in_the_nodes_own(monkeypatch):
    with monkeypatch.context() as changed:
        changed.setenv("TZ", "JST-9")
        time.tzset()
        found_s = seconds_until_reserved(full_node(cronjobs=cronjob("0 22 * * *", timeZone=None)))
    time.tzset()
    assert found_s == 3537


@pytest.mark.parametrize(
    "fields",
    [
        {"role": "batch"},
        {"suspend": True},
        {"concurrencyPolicy": "Forbid", "status": {"active": [{"name": "scan-1"}]}},
        {"schedule": "@every 1h"},
        {"schedule": "0 0 31 2 *"},
        {"timeZone": "Nowhere/Known"},
    ],
    ids=str,
)
def test_a_run_that_is_not_priority_work_or_will_not_come_reserves_nothing(fields):
    assert seconds_until_reserved(full_node(cronjobs=cronjob(**fields))) is None


def test_a_cronjob_reserves_for_all_its_pods_but_no_more_than_can_be_freed():
    wide = cronjob(memory="1Gi", job={"parallelism": 9, "completions": 3})
    for on, size_bytes in ((node(), 3 * GIB), (node(swap="512Mi"), 2 * GIB + 102 * MIB)):
        rig = full_node(on=on, cronjobs=wide)
        assert seconds_until_reserved(rig)
        assert reserved(rig) == [pytest.approx(size_bytes, abs=MIB)]


@pytest.mark.parametrize(("used", "then"), [("100Mi", [110 * MIB]), ("3000Mi", [3300 * MIB])])
def test_what_its_pods_really_used_counts_and_not_their_request(used, then):
    rig = Rig(cronjobs=cronjob(), usage={"scan": using(0, used)})
    rig.add(priority("scan", memory="4Gi", **BY_CRONJOB)).remove("scan")
    rig.usage["job"] = using(1, "6Gi")
    seconds_until_reserved(rig.add(batch("job", memory="6Gi")))
    assert reserved(rig) == then


def test_batch_work_keeps_half_of_each_period_and_a_missed_run_expires():
    slow = replace(node().swap, reclaim_bytes_per_s=MIB)
    rig = full_node(on=node(swap=slow), cronjobs=cronjob("*/10 * * * *"))
    assert seconds_until_reserved(rig) == 300
    assert (reserved(rig.wait(329)), endings(rig.wait(1))) == ([4 * GIB], ["expired"])
    assert seconds_until_reserved(rig) == 900


def test_a_run_that_fits_has_its_reservation_too_which_holds_nobody_back():
    rig = full_node(cronjobs=cronjob(memory="512Mi"))
    assert (seconds_until_reserved(rig), rig.verdict("job")) == (3598, "none room")


def test_a_run_that_comes_early_by_the_nodes_clock_is_not_reserved_for_twice():
    rig = full_node(cronjobs=cronjob())
    seconds_until_reserved(rig)
    run = priority("scan", memory="4Gi", created_at=MONDAY_NOON_AT + 3600, **BY_CRONJOB, **WAITING)
    assert endings(rig.wait(3599 - rig.now_s).add(run)) == ["taken-over"]
    assert reserved(rig) == reserved(rig.wait(0.5)) == []
