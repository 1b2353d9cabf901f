"""Takes the dashboard's pictures.

python -m docs.screenshot --demo                timeline.svg, from the demo
tests/run lab hold python -m docs.screenshot    dashboard.svg, from the service on the lab's node
"""

import asyncio
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from k3sprio.control.client import Client
from k3sprio.demo.stage import open_stage
from k3sprio.history.reader import History
from k3sprio.model.names import HISTORY_FILE
from k3sprio.tui.app import Dashboard
from k3sprio.tui.narrated import NarratedDashboard
from k3sprio.tui.source import Source
from tests.lab.harness import pods
from tests.lab.harness.lab import Lab
from tests.lab.harness.live import Namespace
from tests.lab.harness.machine import CONTROL_SOCKET

DOCS = Path(__file__).parent
SIZE = 116, 34
# Under emulation the system takes most of the CPU pool, which would keep all but one pod queued.
CONFIG = {"pool": {"cpu": {"requests": {"enabled": False}}}}


def play(lab):
    """An urgent pod arrives on a full box."""

    def worker(mib, cpu, threads=1):
        requests = pods.resources(cpu, f"{mib + 20}Mi")
        return pods.worker(mib=mib, threads=threads, requests=requests)

    ns = Namespace("default")
    ns.submit(pods.pod("web", worker(40, "50m", threads=0)))
    ns.submit(pods.batch("thumbnails", worker(60, "250m")))
    ns.start(pods.batch("train-model", worker(900, "1"))).wait_loaded()
    time.sleep(10)
    urgent = ns.start(pods.priority("detect-defects", worker(900, "1")))
    ns.submit(pods.batch("nightly-report", worker(700, "500m")))
    urgent.wait_loaded()
    time.sleep(5)


def copy_history(lab, folder):
    """The box lends its control socket to this machine, but not its files."""
    packed = lab.spawn(f"cd {HISTORY_FILE.parent} && tar c history.db*", stdout=subprocess.PIPE)
    subprocess.run(["tar", "x", "-C", folder], input=packed.communicate()[0], check=True)


def save(app, name):
    """A README loads no web font, so name common ones, at the size that fills a cell."""
    picture = re.sub(r"@font-face \{.*?\}\s*", "", app.export_screenshot(), flags=re.DOTALL)
    picture = picture.replace("Fira Code", "DejaVu Sans Mono, Menlo, Consolas")
    picture = picture.replace("font-size: 20px", "font-size: 20.27px")
    (DOCS / name).write_text(picture.replace("<svg ", '<svg xml:space="preserve" ', 1))


async def photograph(lab, folder):
    history = History(Path(folder, HISTORY_FILE.name))
    app = Dashboard(Source(Client(CONTROL_SOCKET), history, may_act=True), theme="dark")
    async with app.run_test(size=SIZE) as pilot:
        await asyncio.to_thread(play, lab)
        copy_history(lab, folder)
        await pilot.pause(3)
        save(app, "dashboard.svg")


async def photograph_demo(stage):
    app = NarratedDashboard(stage)
    async with app.run_test(size=(SIZE[0], 16)) as pilot:
        while not app.results:
            await pilot.pause(0.1)
        await pilot.pause(2)
        save(app, "timeline.svg")


def main():
    if "--demo" in sys.argv:
        with open_stage() as stage:
            asyncio.run(photograph_demo(stage))
        return
    lab = Lab()
    lab.swap_on()
    lab.service.start(CONFIG)
    try:
        with tempfile.TemporaryDirectory() as folder:
            asyncio.run(photograph(lab, folder))
    finally:
        lab.end_pods()


if __name__ == "__main__":
    main()
