"""Streams of priority Jobs in the simulator, with this policy and with the first release's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bench.measuring import Samples
from tests.lab.harness.service import FIRST_RELEASE, export
from tests.lab.harness.settings import REPO

OURS = "k3sprio"
SCRIPT = Path(__file__).with_name("simulated.py")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    trees = {FIRST_RELEASE: export(FIRST_RELEASE, tmp_path_factory.mktemp("old")), OURS: REPO}
    command = [sys.executable, "-c", SCRIPT.read_text()]
    return {
        name: json.loads(subprocess.check_output(command, cwd=tree)) for name, tree in trees.items()
    }


def compared(results, case, key, title, unit):
    samples = Samples(f"{title} (the priority Job: {case})", unit)
    for name, cases in results.items():
        samples[name].append(cases[case][key])
    samples.show()
    return samples


@pytest.mark.parametrize("case", ["fills", "fills a quarter"])
def test_a_job_of_4_gib_for_20_s_each_minute(results, case):
    written = compared(results, case, "written_gib", "Written to swap", "GiB")
    minutes = compared(results, case, "minutes", "A batch job of one hour", "min")
    written.judge(OURS, target=0.25, regression=1.2)
    minutes.judge(OURS, target=1, regression=1.1)


def test_a_tiny_job_every_4_s(results):
    minutes = compared(results, "tiny", "minutes", "A batch job of ten minutes", "min")
    minutes["alone"].append(10)
    minutes.judge(OURS, target=1.25, regression=1.5, baseline="alone")
