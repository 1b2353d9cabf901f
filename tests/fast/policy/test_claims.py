"""What makes batch work give way: priority pods, windows, units, commands and operators."""

import pytest

from k3sprio.model.snapshots import EVERYTHING, Override
from tests.fast.builders import (
    FINISHED,
    QUEUED,
    UNSCHEDULABLE,
    WAITING,
    amounts,
    batch,
    priority,
    unit,
    using,
)
from tests.fast.policy.rig import Rig

HOUR_S = 3600
BUSY = {"active-when": "busy"}


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        (UNSCHEDULABLE, "unschedulable"),
        ({**WAITING, "gated_by_others": True}, "unschedulable"),
        (FINISHED, "finished"),
        ({**WAITING, "deleting": True}, "finished"),
        ({**WAITING, "restarts": 3}, "cannot-start"),
        ({"containers": ()}, "exited"),
        ({"namespace": "kube-system"}, "system"),
    ],
)
def test_priority_pods_that_trigger_nothing(fields, reason):
    rig = Rig(batch("job", memory="1Gi"), priority("urgent", memory="1Gi", **fields))
    assert (rig.verdict("urgent"), rig.verdict("job")) == (f"none {reason}", "none room")
    assert rig["urgent"].charge == amounts(memory="1Gi" if reason == "system" else 0)


def test_a_pod_that_cannot_start_loses_its_claim_after_a_minute_and_regains_it_by_running():
    rig = Rig(batch("job", memory="4Gi"), priority("urgent", memory="7Gi", **WAITING))
    assert rig.seconds_until("job", "none") == 60
    assert rig.verdict("urgent") == "none cannot-start"
    assert rig.start("urgent").verdict("job") == "pause memory-pool"


def test_the_minute_begins_when_it_can_be_scheduled():
    rig = Rig(batch("job"), priority("urgent", **UNSCHEDULABLE)).wait(HOUR_S)
    assert rig.add(priority("urgent", **WAITING)).seconds_until("job", "none") == 60


def test_a_busy_pod_claims_from_its_threshold_until_its_idle_delay_is_over():
    settings = "priority: {busy-cpu: 200m, idle-delay: 20s}"
    server = priority("server", cpu=2, memory="4Gi", annotations=BUSY)
    rig = Rig(batch("job"), server, settings=settings, usage={"server": using("199m", "1Gi")})
    assert (rig.verdict("server"), rig.verdict("job")) == ("none idle", "none room")
    assert rig.plan.pool.others == amounts("199m", "1Gi")

    rig.usage["server"] = using("200m", "1Gi")
    assert rig.wait().verdict("job") == "throttle priority-running"
    assert rig.plan.pool.others == amounts("200m", 11 * 2**30 // 10)

    rig.usage["server"] = using(0, "1Gi")
    assert rig.seconds_until("job", "none") == 21


def test_any_other_priority_pod_claims_while_it_runs():
    assert Rig(priority("server")).wait(HOUR_S)["server"].claims


def test_a_window_keeps_to_its_days_and_its_time_zone():
    """The clock starts on Monday at 12:00 UTC, which is 21:00 in Tokyo."""
    window = "{name: night, days: mon, from: '22:00', to: '06:00', time-zone: Asia/Tokyo}"
    rig = Rig(batch("job"), settings=f"windows: [{window}]")
    assert rig.seconds_until("job", "pause time-window", step_s=600) == HOUR_S
    assert rig["job"].why.detail == "night"
    assert rig.add(batch("new", **QUEUED)).verdict("new") == "queue time-window"
    assert rig.seconds_until("job", "none", step_s=600, most_s=10**6) == 8 * HOUR_S
    assert rig.seconds_until("job", "pause", step_s=HOUR_S, most_s=10**6) == (7 * 24 - 8) * HOUR_S


def test_a_window_may_throttle_instead_but_a_pause_outranks_it():
    throttle = "{from: '11:00', to: '15:00', time-zone: UTC, action: throttle}"
    pause = "{from: '13:00', to: '14:00', time-zone: UTC}"
    rig = Rig(batch("job"), batch("new", **QUEUED), settings=f"windows: [{throttle}, {pause}]")
    assert (rig.verdict("job"), rig.verdict("new")) == ("throttle time-window", "none room")
    assert rig.wait(60)["job"].cpu_cap_millis == rig.config.batch.cpu_floor_millis
    assert rig.wait(HOUR_S).verdict("job") == "pause time-window"


def test_a_prioritized_command_claims_while_it_runs():
    rig = Rig(batch("job"), unit("k3sprio-prioritize-7.scope"))
    assert rig.verdict("job") == "throttle priority-running"
    assert rig.remove("k3sprio-prioritize-7.scope").verdict("job") == "none room"


def test_units_are_priority_or_batch_work_by_rule():
    rules = """rules:
      - {match: {unit: recorder}, role: priority}
      - {match: {unit: backup}, role: batch, on-priority: pause}"""
    units = map(unit, ("recorder.service", "backup.service", "cron.service"))
    rig = Rig(batch("job"), *units, settings=rules)
    assert (rig.having("pause"), rig.having("throttle")) == ({"backup.service"}, {"job"})


def test_an_operators_word_outranks_the_rest():
    holds = {EVERYTHING: Override(False, "root"), "paused": Override(True, "root")}
    pods = batch("paused"), batch("freed", memory="4Gi"), priority("urgent", memory="7Gi")
    rig = Rig(*pods, overrides=holds, node_problem="Hot")
    assert rig.verdict("paused") == "pause paused-by-hand"
    assert rig.verdict("freed") == "none resumed-by-hand"
