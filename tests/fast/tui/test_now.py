import getpass
import threading
from dataclasses import replace

import pytest
from textual.events import Key

from k3sprio.history.records import Filter
from tests.fast.tui.rig import busy_node, dashboard, pod, queued_pod


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_the_first_screen_says_what_is_held_back_and_why(rig, size):
    async with dashboard(rig.source(), size) as operator:
        await operator.sees("default/infer has priority", "Queue · 1", "backfill", "no-room")
        await operator.sees("900Mi/32.0Gi", "Swap out", "12%", "q Quit")
        await operator.sees("Room ", " at once, ")
        row = next(line for line in operator.lines if "train" in line).split()
        assert row[2:7] == ["batch", "paused", "0.00", "100Mi", "900Mi"]
        assert "priority-running" in row[8:10]
        assert operator.order_of("web", "encode", "train") == ["train", "encode", "web"]


async def test_what_yields_the_link_is_shown_while_it_does(rig):
    network = {"yielding": 2, "uplink_bits_per_s": 8_000_000, "downlink_bits_per_s": None}
    rig.engine.add_section("network", network.copy)
    async with dashboard(rig.source()) as operator:
        await operator.sees("Network ↑8Mbit 2 yielding")
        network.update(yielding=0, uplink_bits_per_s=None)
        await operator.loses("Network")


async def test_any_size_of_terminal_will_do(rig):
    async with dashboard(rig.source()) as operator:
        await operator.sees("encode")
        for size, key in (((1, 1), "2"), ((12, 5), "3"), ((30, 8), "4"), ((40, 12), "1")):
            await operator.pilot.resize_terminal(*size)
            await operator.press(key)
        await operator.sees("encode", "throttled")


async def test_sorting_by_key_and_by_mouse(rig):
    async with dashboard(rig.source()) as operator:
        await operator.sees("ROLE▾")
        await operator.press("s", "s")
        await operator.sees("CPU▾")
        assert operator.order_of("train", "web", "encode") == ["encode", "web", "train"]
        await operator.press("S")
        await operator.sees("CPU▴")
        assert operator.order_of("train", "web", "encode") == ["train", "web", "encode"]
        await operator.click("SWAP")
        await operator.sees("SWAP▾")
        await operator.click("SWAP")
        await operator.sees("SWAP▴")
        assert operator.order_of("train", "web") == ["web", "train"]


async def test_the_selection_stays_on_its_workload_as_rows_come_and_go(rig):
    async with dashboard(rig.source()) as operator:
        await operator.click("encode")
        await operator.until(lambda: "encode" in operator.selected)
        rig.place([*busy_node(), *(pod(f"urgent-{n}", "priority") for n in range(20))])
        await operator.sees("Workloads · 24")
        await operator.until(lambda: "encode" in operator.selected)
        rig.place([pod("last-one", "batch")])
        await operator.until(lambda: "last-one" in operator.selected)


async def test_new_priority_work_is_in_sight_if_nobody_has_moved_the_selection(empty_rig):
    empty_rig.place([pod("web")])
    async with dashboard(empty_rig.source()) as operator:
        await operator.sees("web")
        empty_rig.place([pod("web"), *(pod(f"job-{n:02}", "batch") for n in range(30))])
        await operator.sees("Workloads · 31", "job-00")


async def test_the_filter_takes_every_letter_and_escape_clears_it(rig):
    async with dashboard(rig.source()) as operator:
        await operator.sees("web")
        await operator.press("/", *"que", "enter")
        await operator.sees("Workloads · 0 · /que", "Nothing matches", "backfill")
        await operator.press("escape")
        await operator.sees("Workloads · 4 ─", "web")


async def test_keys_that_come_in_one_burst_go_to_the_filter(rig):
    async with dashboard(rig.source()) as operator:
        await operator.sees("web")
        for key, character in (("3", "3"), ("slash", "/"), ("q", "q"), ("slash", "/"), ("1", "1")):
            operator.app.post_message(Key(key, character))
        await operator.sees("History · ", " · /q/1")


async def test_enter_and_a_double_click_explain(rig):
    async with dashboard(rig.source()) as operator:
        await operator.click("train", times=2)
        await operator.sees("(pod uid-train)", "paused, held back")
        await operator.press("escape", "tab", "enter")
        await operator.sees("(pod uid-backfill)", "queued #1")


def commands(rig):
    rig.recorder.flush()
    return [(row["reason"], row["name"]) for row in rig.history.rows(Filter(actions=("command",)))]


async def test_pause_asks_first_and_is_recorded_with_who_asked(rig):
    async with dashboard(rig.source()) as operator:
        await operator.click("encode")
        await operator.press("p")
        await operator.sees("Pause default/encode?")
        await operator.press("enter", "p")  # Enter alone is a no
        await operator.click("Yes (y)")
        await operator.sees("is paused until")
        assert rig.reason_of("encode") == "paused-by-hand"
        await operator.until(lambda: operator.app.now.selected["reason"] == "paused-by-hand")
        await operator.press("r")
        await operator.until(lambda: rig.reason_of("encode") == "priority-running")
    assert commands(rig) == [("pause", "encode"), ("resume", "encode")]
    assert getpass.getuser() in rig.history.newest(Filter(actions=("command",)))[0]["actor"]


async def test_overruling_the_policy_asks_first(rig):
    async with dashboard(rig.source()) as operator:
        await operator.click("train")
        await operator.press("r")
        await operator.sees("Let default/train run freely for 10m?")
        await operator.press("y")
        await operator.until(lambda: rig.reason_of("train") == "resumed-by-hand")
        await operator.press("R")
        await operator.sees("Let all batch work run freely")
        await operator.press("n")
        assert commands(rig) == [("resume", "train")]
        await operator.press("R")
        await operator.sees("Let all batch work run freely")
        await operator.press("y")
        await operator.until(lambda: rig.reason_of("encode") == "resumed-by-hand")


async def test_a_queued_pod_is_moved_to_the_front_and_stays_queued(rig):
    rig.place([*busy_node(), queued_pod("later")])
    async with dashboard(rig.source()) as operator:
        await operator.sees("later", "s Sort")
        assert "f Front" not in operator.text
        await operator.click("later")
        await operator.sees("f Front", "q Quit")
        await operator.press("f")
        await operator.sees("Move default/later to the front")
        await operator.press("y")
        await operator.until(lambda: rig.engine.explain("later")["queue_position"] == 1)
    assert commands(rig) == [("promote", "later")]


async def test_estimates_and_the_waits_of_priority_work_are_shown(rig, monkeypatch):
    status = rig.client.status()
    figures = {
        "infer": {"waits": {"cpu_s": 3, "memory_s": 0, "io_s": None}, "waits_measured_s": 60},
        "encode": {"ends_in_s": 1190},
        "backfill": {"starts_in_s": 1190, "ends_in_s": 2410},
    }
    status["pods"] = [each | figures.get(each["name"], {}) for each in status["pods"]]
    monkeypatch.setattr(rig.client, "status", lambda: status)
    async with dashboard(rig.source(), (120, 30)) as operator:
        await operator.sees("3.0s (5.0%) for CPU", "should start in about 20m and end in about 40m")
        assert "20m" in next(line for line in operator.lines if "encode" in line).split()
        await operator.click("REASON")  # of the queue, which keeps its order
        await operator.click("SWAP")
        await operator.press("s", "s")
        await operator.sees("ENDS▾")
        assert operator.order_of("train", "encode") == ["encode", "train"]


async def test_a_refusal_is_shown(rig):
    async with dashboard(rig.source()) as operator:
        await operator.click("web")
        await operator.press("p")
        await operator.sees("default/web is normal work")


async def test_read_only_offers_and_does_nothing(rig):
    async with dashboard(rig.source(may_act=False)) as operator:
        await operator.click("train")
        await operator.sees("read-only", "s Sort")
        assert not {"Pause", "Resume", "Release"} & set(operator.lines[-1].split())
        await operator.press("p", "y", "r", "y", "R", "y")
    assert commands(rig) == []


async def test_an_empty_box_points_to_suggest(empty_rig):
    async with dashboard(empty_rig.source()) as operator:
        await operator.sees("sudo k3sprio suggest")
        await operator.press("enter", "p", "r", "down")
        empty_rig.place([pod("first", "batch")])
        await operator.loses("k3sprio suggest")


async def test_with_the_service_down_it_shows_history_and_reconnects(rig):
    async with dashboard(rig.source()) as operator:
        await operator.sees("● live", "throttled")
        rig.server.close()
        await operator.sees("✗ down", "The service is not running", "priority-start", "q Quit")
        assert "throttled" not in operator.text
        rig.server.start()
        await operator.sees("● live", "throttled")
        await operator.press("down")
        await operator.until(lambda: "train" in operator.selected)


async def test_a_service_that_hangs_holds_up_no_key(rig, monkeypatch):
    freed = threading.Event()
    monkeypatch.setattr(rig.client, "status", freed.wait)
    async with dashboard(rig.source()) as operator:
        await operator.sees("Asking the service")
        await operator.press("3")
        await operator.sees("priority-start")
        await operator.press("q")
    assert operator.app.return_code == 0
    freed.set()


async def test_markup_and_escape_codes_stay_text_on_every_screen(empty_rig):
    name, shown = "[red]$x[/]\x1b[2J", r"[red]$x[/]\x1b[2J"
    batch, usage = pod(name, "batch", annotations={"max-pause": "[b]=1\n"})
    empty_rig.notices = (name,)
    empty_rig.place([(replace(batch, uid="u"), usage), pod(f"{name}!", "priority")])
    async with dashboard(empty_rig.source(), (200, 50)) as operator:
        await operator.sees(f"default/{shown}! has priority", f"running: default/{shown}!")
        for keys, text in (
            (["down", "enter"], f"default/{shown} (pod u)"),
            (["escape", "p"], f"Pause default/{shown}?"),
            (["y"], f"default/{shown} is paused"),
            (["2"], f"│ default/{shown}!"),
            (["3"], f"{shown} is paused until"),
            (["5"], f"{shown}!"),
            (["4"], "[b]=1"),
            (["/", *"[/]", "enter"], "· /[/]"),
        ):
            await operator.press(*keys)
            await operator.sees(text)
            assert "\x1b" not in operator.text


async def test_help_and_themes(rig, monkeypatch):
    monkeypatch.setenv("COLORFGBG", "0;15")
    async with dashboard(rig.source()) as operator:

        def brightness():
            return next(iter(operator.strips[10])).style.bgcolor.triplet.red

        await operator.sees("encode")
        assert brightness() > 200
        await operator.press("t")
        await operator.until(lambda: brightness() < 50)
        await operator.press("?")
        await operator.sees("Let all batch work run", "Pressure is the share")
        await operator.pilot.click(offset=(0, 0))
        await operator.loses("Let all batch work run")


async def test_without_colour_the_bars_and_the_selection_still_read(rig, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with dashboard(rig.source()) as operator:
        await operator.sees("█▒", "▒░", "█ priority  ▒ batch  ░ other")
        await operator.until(lambda: "infer" in operator.selected)
        styles = [segment.style for strip in operator.strips for segment in strip if segment.style]
        colours = {colour for style in styles for colour in (style.color, style.bgcolor) if colour}
        assert all(colour.is_default for colour in colours)
