import time
from dataclasses import replace

from k3sprio.history.reader import History
from k3sprio.setup.doctor.findings import failure, passed
from tests.fast.history.journals import STORY, TRAIN, entry, subject, written
from tests.fast.tui.rig import busy_node, dashboard, pod


def lane(operator, name):
    return next((line for line in operator.lines if line.startswith("│") and name in line), "")


async def test_the_timeline_puts_lanes_under_the_episode_that_caused_them(rig, tmp_path):
    shift_s = time.time() - 800 - STORY[0].at
    history = written(tmp_path / "h.db", [replace(e, at=e.at + shift_s) for e in STORY])
    async with dashboard(rig.source(history=history), (200, 50)) as operator:
        await operator.click("2 Timeline")
        await operator.sees("15m up to now", "ml/train", "ops/urgent")
        episodes, train = lane(operator, "Priority episodes"), lane(operator, "ml/train")
        assert train.index("▆") < train.index("▂") < train.index("▄") < train.rindex("▆")
        assert episodes.index("▇") == train.index("▂")
        assert "··" in lane(operator, "ml/index")

        await operator.press("/", *"index", "enter")
        await operator.loses("ml/train")
        await operator.press("escape", "plus")
        await operator.sees("5m up to now", "No priority or batch work in this period")
        await operator.press(*["left"] * 6)
        await operator.sees("ml/train")
        await operator.press("n", *["minus"] * 7)
        await operator.sees("28d up to now", "ml/train")


async def test_enter_on_a_lane_explains_it_even_once_it_has_gone(rig):
    async with dashboard(rig.source()) as operator:
        await operator.press("2")
        await operator.click("default/train")
        await operator.press("enter")
        await operator.sees("(pod uid-train)", "In its way")
        await operator.press("escape")
        rig.place([])
        await operator.press("enter")
        await operator.sees("It is no longer on this node", "Priority work is running")


async def test_the_report_is_that_of_the_command_for_the_period_chosen(rig, tmp_path):
    shift_s = time.time() - 7200 - STORY[0].at
    entries = [*STORY, entry(900, "killed", subject("lost"), "PowerCut", "It was killed")]
    history = written(tmp_path / "h.db", [replace(e, at=e.at + shift_s) for e in entries])
    async with dashboard(rig.source(history=history, may_act=False)) as operator:
        await operator.click("5 Report")
        await operator.sees("the last 7d", "Avoided", "1 PowerCut", "1 Now", "read-only")
        await operator.press("/", *"power", "enter")
        await operator.loses("Avoided")
        await operator.press("escape", "plus", "plus")
        await operator.sees("the last 1h", "No batch work was killed")


async def test_history_reads_on_page_by_page_and_searches_all_of_it(rig, tmp_path):
    entries = [entry(0, "killed", subject("oldest"), "OOMKilled", "It ran out of memory")]
    entries += [entry(n, "warn", TRAIN, message=f"Number {n}") for n in range(1, 250)]
    async with dashboard(rig.source(history=written(tmp_path / "h.db", entries))) as operator:
        await operator.press("3")
        await operator.sees("History · 100+", "Number 249")
        for count in ("200+", "250 "):
            await operator.press("end")
            await operator.sees(f"History · {count}")
        await operator.press("end")
        await operator.until(lambda: "oldest" in operator.selected)

        await operator.press("/", *"oomk", "enter")
        await operator.sees("History · 1 · /oomk")
        await operator.press("enter")
        await operator.sees("Reason    OOMKilled")
        await operator.press("escape", "escape")
        await operator.sees("History · 100+", "Number 249")


async def test_history_follows_new_entries(rig):
    async with dashboard(rig.source()) as operator:
        await operator.press("3")
        await operator.sees("service-start")
        rig.place([*busy_node(), pod("newcomer", "batch")])
        await operator.until(lambda: "newcomer" in operator.selected)


async def test_a_damaged_history_is_named_and_the_rest_works(rig, tmp_path):
    (tmp_path / "h.db").write_text("not a database" * 100)
    async with dashboard(rig.source(history=History(tmp_path / "h.db")), (200, 50)) as operator:
        await operator.sees("encode", "is damaged")
        for key, title in (("2", "Timeline · "), ("3", "History · "), ("5", "Report · ")):
            await operator.press(key)
            await operator.sees(title, "is damaged", "Move it away")


async def test_health_shows_node_problems_and_the_doctor_worst_first(rig):
    def condition(name, status):
        facts = {"reason": "Hung", "source": "kernel", "since_at": 0, "expires_at": None}
        return {"type": name, "status": status, "message": "A task is blocked", **facts}

    remedy = {"action": "cordon", "condition": "Deadlock=True,0s", "state": "active", "message": ""}
    health = {
        "conditions": [condition("ReadonlyDisk", "False"), condition("Deadlock", "True")],
        "problems": [{"at": 0, "source": "kernel", "reason": "Oops", "message": "BUG", "count": 2}],
        "remedies": [remedy],
        "monitors": [{"source": "kernel", "file": "k.json", "state": "running", "message": ""}],
        "notices": [],
    }
    rig.engine.add_section("health", lambda: health)
    findings = [passed("cgroups", "Version 2."), failure("zswap", "None.", "Add some swap.")]
    async with dashboard(rig.source(examine=lambda: list(findings))) as operator:
        await operator.sees("! 1 of 2 problems (press 4): Deadlock: A task is blocked")
        await operator.press("4")
        await operator.sees("1 fail · 2 warn · 2 pass", "Doctor · 1 fail · 1 pass")
        assert operator.order_of("ReadonlyDisk", "Oops", "Deadlock")[0] == "Deadlock"
        await operator.press("tab", "enter")
        await operator.sees("─ zswap ─", "Add some swap.")
        del findings[1]
        await operator.press("escape", "d")
        await operator.sees("Doctor · 1 pass")
        await operator.press("/", *"oops", "enter")
        await operator.loses("ReadonlyDisk")
