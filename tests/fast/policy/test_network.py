"""Which batch work yields the link, and the settings for that."""

import pytest
from pydantic import ValidationError

from k3sprio.config.settings import Config
from k3sprio.model.snapshots import Override
from k3sprio.policy.network import NetworkPlan, plan_network
from tests.fast.builders import FINISHED, WAITING, batch, config, pod, priority, using
from tests.fast.policy.rig import Rig

RATES = "network: {uplink: 8Mbit}"


def planned(rig, released=False):
    return plan_network(rig.plan, rig.config.network, released=released)


def names(workloads):
    return {each.name for each in workloads}


def test_tcp_yields_only_while_there_is_priority_work():
    rig = Rig(batch("backup"), batch("new", **WAITING), pod("web"))
    assert not planned(rig).backing_off
    rig.add(priority("camera", **WAITING))
    assert names(planned(rig).backing_off) == {"backup", "new"}
    rig.add(priority("camera", **FINISHED))
    assert not planned(rig).backing_off


def test_priority_work_that_uses_no_cpu_counts():
    camera = priority("camera", annotations={"active-when": "busy"})
    rig = Rig(batch("backup"), camera, usage={"camera": using()}).wait(600).wait(600)
    assert not rig["camera"].claims
    assert names(planned(rig).backing_off) == {"backup"}


def test_what_runs_freely_or_has_ended_does_not_yield():
    """The address of a pod that has ended may be another pod's by now."""
    others = batch("done", **FINISHED), batch("going", deleting=True), batch("let")
    overrides = {"let": Override(False, "root", None)}
    rig = Rig(batch("backup"), *others, priority("camera"), settings=RATES, overrides=overrides)
    assert names(planned(rig).backing_off) == names(planned(rig).bulk) == {"backup"}


def test_the_rates_need_neither_priority_work_nor_yield():
    settings = "network: {yield: false, downlink: 20Mbit}"
    for workloads in ([], [priority("camera")]):
        found = planned(Rig(batch("backup"), *workloads, settings=settings))
        assert (found.backing_off, names(found.bulk)) == ((), {"backup"})
        assert (found.uplink_bits_per_s, found.downlink_bits_per_s) == (None, 20_000_000)


def test_release_lifts_the_shaping_too():
    rig = Rig(batch("backup"), priority("camera"), settings=RATES)
    assert planned(rig, released=True) == NetworkPlan()


@pytest.mark.parametrize(
    ("text", "bits_per_s"),
    [
        ("20Mbit", 20_000_000),
        ("20 mbit/s", 20_000_000),
        ("1.5Mbps", 1_500_000),
        ("20M", 20_000_000),
        ("512Kbit", 512_000),
        ("99.999999Gbit", 99_999_999_000),
        ("none", None),
    ],
)
def test_a_rate_is_read_and_written_back(text, bits_per_s):
    read = config(f"network: {{uplink: {text}}}")
    assert read.network.uplink_bits_per_s == bits_per_s
    written = read.model_dump(mode="json", by_alias=True)
    assert Config.model_validate(written).network == read.network


@pytest.mark.parametrize(
    "text", ["20", "20MB", "20MB/s", "20MBps", "20Mi", "-1Mbit", "1kbit", "0M"]
)
def test_a_rate_that_may_mean_something_else_is_refused(text):
    with pytest.raises(ValidationError, match=r"Write .*kbit"):
        config(f"network: {{uplink: {text}}}")
