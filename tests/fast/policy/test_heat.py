"""The cap against a model of a fanless case, and the pause on a battery."""

from dataclasses import replace

import pytest

from k3sprio.model.snapshots import Power, Temperature
from tests.fast.builders import QUEUED, batch, node, priority, using
from tests.fast.policy.rig import Rig

CPUS, OWN_LIMIT = 4, 85


def heat_up(rig, room, *, die=15, sink=45, sink_s=120, wants_millis=3500, duration_s=1500):
    """`die` and `sink` are what each gains at full load. Returns each (celsius, batch's CPU)."""
    sink_celsius, millis, readings = room, wants_millis, []
    while rig.now_s < duration_s:
        step_s, load = rig.plan.requeue_after_s, (millis + 200) / (CPUS * 1000)
        sink_celsius += (room + sink * load - sink_celsius) * step_s / sink_s
        celsius = round(sink_celsius + die * load)
        rig.node = replace(rig.node, temperature=Temperature(celsius, OWN_LIMIT - celsius))
        rig.usage |= {"job": using(f"{millis}m"), "camera": using("200m")}
        millis = min(wants_millis, rig.wait(step_s)["job"].cpu_cap_millis or wants_millis)
        readings.append((celsius, millis))
    return readings


def beside_a_camera(settings=""):
    return Rig(batch("job"), priority("camera", cpu=1), settings=settings)


@pytest.mark.parametrize(
    "case",
    [
        {},
        {"die": 3, "sink": 70},
        {"sink_s": 30},
        {"sink_s": 15, "die": 10, "sink": 50},
        {"sink_s": 400, "sink": 70},
        {"sink": 160, "wants_millis": 1000},
    ],
)
def test_the_cpu_is_held_smoothly_under_its_own_limit(case):
    rig = beside_a_camera()
    readings = heat_up(rig, room=40, **case)
    assert max(celsius for celsius, _ in readings) < OWN_LIMIT
    temperatures, millis = zip(*readings[-100:], strict=True)
    assert 76 <= min(temperatures) <= max(temperatures) <= 82
    assert max(millis) - min(millis) <= 450
    assert rig.verdict("job") == "throttle too-hot"


def test_it_lets_go_as_the_cpu_cools_and_keeps_a_floor_in_a_hot_room():
    rig = beside_a_camera()
    assert heat_up(rig, room=80)[-1][1] == pytest.approx(CPUS * 100, rel=0.05)
    heat_up(rig, room=10, duration_s=1800)
    assert (rig.verdict("job"), rig["job"].cpu_cap_millis) == ("throttle priority-running", None)


def test_auto_needs_priority_work_and_a_known_limit_but_a_number_does_not():
    assert heat_up(Rig(batch("job")), room=40)[-1][1] == 3500
    assert heat_up(beside_a_camera("batch: {max-temperature: none}"), room=40)[-1][1] == 3500
    unknown = Rig(batch("job"), priority("camera"), on=node(temperature=Temperature(99)))
    assert unknown.wait()["job"].cpu_cap_millis is None
    rig = Rig(batch("job"), settings="batch: {max-temperature: 65 °C}")
    assert heat_up(rig, room=40)[-1][0] == pytest.approx(65, abs=3)


def in_a_power_cut(settings=""):
    rig = Rig(batch("job"), on=node(power=Power()), settings=settings)
    rig.node = node(power=Power("BAT0"))
    return rig.add(batch("next", **QUEUED))


def test_a_power_cut_pauses_batch_work_and_closes_the_queue():
    rig = in_a_power_cut()
    assert (rig.verdict("job"), rig.verdict("next")) == ("pause on-battery", "queue on-battery")
    assert rig.seconds_until("job", "throttle", step_s=60) is None
    rig.node = node(power=Power())
    assert not rig.wait().having("pause") | rig.having("queue")
    assert in_a_power_cut("batch: {on-battery: run}").verdict("job") == "none room"


def test_a_node_that_lives_on_its_battery_is_not_paused_for_good():
    assert Rig(batch("job"), on=node(power=Power("BAT0"))).wait().verdict("job") == "none room"
    assert in_a_power_cut().wait(86400).verdict("job") == "none room"
