"""The box has no sensor, so the service reads one that a thermal model writes. NUT is real."""

import time

from tests.lab.harness import holds, pods, wait_for
from tests.lab.harness.pods import resources, worker
from tests.lab.harness.terminal import glance
from tests.lab.scenarios import REACTION_S, wait_event, wait_free, wait_paused

CHIP = "/run/lab-hwmon/hwmon0"
OWN_LIMIT, DIE, SINK, SINK_S = 85, 10, 50, 15
DUMMY_UPS = """
cd /etc/nut
printf '[lab]\\ndriver = dummy-ups\\nport = lab.dev\\npollinterval = 1\\n' >ups.conf
echo 'ups.status: OL' >lab.dev && echo MODE=standalone >nut.conf
chmod 644 lab.dev && mkdir -p /run/nut
systemd-run --collect --unit=lab-ups-driver /usr/lib/nut/dummy-ups -F -u root -a lab
sleep 2 && systemd-run --collect --unit=lab-upsd /usr/lib/nut/upsd -F -u root
"""


def reasons_in_history(lab):
    return {(each["action"], each["reason"]) for each in lab.service.history()}


def test_batch_work_gets_only_the_heat_that_is_left(lab, ns, tmp_path):
    lab.put(f"{CHIP}/name", "coretemp")
    lab.run(f"echo {OWN_LIMIT}000 >{CHIP}/temp1_crit; echo 50000 >{CHIP}/temp1_input")
    mount = "[Service]\nBindReadOnlyPaths=/run/lab-hwmon:/sys/class/hwmon\n"
    lab.put("/run/systemd/system/k3sprio.service.d/hwmon.conf", mount)
    lab.run("systemctl daemon-reload")
    lab.service.start()
    batch = ns.start(pods.batch("transcode", worker(threads=2)))
    ns.start(pods.priority("camera", worker(requests=resources("500m"))))

    def heat_up(room, sink, duration_s):
        readings, last_s, idle_s = [], time.monotonic(), lab.idle_cpu_s()
        for _ in range(duration_s):
            time.sleep(1)
            step_s, last_s = time.monotonic() - last_s, time.monotonic()
            before_s, idle_s = idle_s, lab.idle_cpu_s()
            load = max(0, 1 - (idle_s - before_s) / step_s / 2)
            sink += (room + SINK * load - sink) * step_s / SINK_S
            readings.append(round(sink + DIE * load))
            lab.run(f"cd {CHIP}; echo {readings[-1]}000 >new; mv new temp1_input")
        return readings

    readings = heat_up(room=45, sink=60, duration_s=55)  # it would reach 105 °C
    assert OWN_LIMIT - 12 <= min(readings[-20:]) <= max(readings[-20:]) <= OWN_LIMIT, readings
    assert 0.2 <= batch.cpu_cap() <= 1.5, readings
    assert lab.service.explain(batch)["reason"] == "too-hot"
    assert "°C" in wait_event(batch, "[too-hot]")
    assert "k3sprio_cpu_temperature_celsius" in lab.service.fetch("/metrics")
    print("The CPU's temperature, second by second:", readings)
    lab.run(f"echo 84000 >{CHIP}/temp1_input")
    glance(lab, tmp_path, "Too hot.", "too-hot")
    assert "the CPU is at 84 °C" in lab.service.cli("status").stdout
    lab.run(f"echo 40000 >{CHIP}/temp1_input")
    wait_free(batch)
    assert ("throttle", "too-hot") in reasons_in_history(lab)


def test_batch_work_waits_while_a_ups_is_on_battery(lab, ns, tmp_path):
    def set_status(flags):
        lab.run(f"echo 'ups.status: {flags}' >/etc/nut/lab.dev")

    lab.run(DUMMY_UPS)
    try:
        wait_for(lambda: lab.run("upsc lab ups.status") == "OL", REACTION_S, "upsd")
        lab.service.start()
        batch = ns.start(pods.batch("batch"))
        assert lab.service.status()["node"]["on_battery"] is False
        set_status("OB")
        wait_paused(batch)
        queued = ns.submit(pods.batch("next"))
        assert "UPS lab" in wait_event(queued, "[on-battery]")
        holds(queued.is_gated, 2, "nothing is admitted")
        assert lab.service.status()["summary"].startswith("On battery.")
        assert "k3sprio_on_battery 1" in lab.service.fetch("/metrics")
        assert lab.service.explain(batch)["reason"] == "on-battery"
        glance(lab, tmp_path, "On battery.", "on-battery")
        set_status("OL CHRG")
        wait_free(batch)
        queued.wait_running()
        assert {("pause", "on-battery"), ("queue", "on-battery")} <= reasons_in_history(lab)
    finally:
        lab.run(
            "systemctl stop 'lab-ups*'; : >/etc/nut/ups.conf; echo MODE=none >/etc/nut/nut.conf"
        )
